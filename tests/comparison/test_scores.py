"""The deciding metric, and its direction."""

import keras
import numpy as np
import pytest
from keras import ops

from keras_asni._trials.selection import Criterion
from keras_asni.comparison._data import Arrays
from keras_asni.comparison._evaluation import evaluate_blocks
from keras_asni.comparison._scores import resolve_criterion
from tests.support import sample_normal


@pytest.mark.parametrize(
    ("metrics", "arguments", "expected"),
    [
        (None, (None, None), ("loss", False)),
        (["mse", "binary_accuracy"], (None, None), ("mse", False)),
        (["mse", "binary_accuracy"], ("binary_accuracy", None), ("binary_accuracy", True)),
        (["mse"], ("loss", "max"), ("loss", True)),
    ],
)
def test_criterion_defaults_to_the_first_compiled_metric(metrics, arguments, expected):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mae", metrics=metrics)
    model.test_on_batch(sample_normal(4, 1), sample_normal(4, 1))
    assert resolve_criterion(model, *arguments) == Criterion(*expected)


def test_criterion_is_not_a_count():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, "sigmoid")])
    metrics = [keras.metrics.FalseNegatives(name="fn"), keras.metrics.AUC(name="auc")]
    model.compile("sgd", "mae", metrics=metrics)
    model.test_on_batch(sample_normal(4, 1), np.ones((4, 1)))
    assert resolve_criterion(model, None, None) == Criterion("auc", True)


class LargestError(keras.Metric):
    """Its state is not a sum over batches."""

    def __init__(self):
        super().__init__(name="largest")
        self.largest = self.add_variable((), "zeros")

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.largest.assign(ops.maximum(self.largest, ops.max(ops.abs(y_true - y_pred))))

    def result(self):
        return self.largest.value


@pytest.mark.parametrize("create_metric", [keras.metrics.AUC, LargestError])
def test_influences_equal_those_from_evaluating_without_each_block(create_metric):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, "sigmoid")])
    model.compile("sgd", "mse", metrics=[create_metric()], steps_per_execution=2)
    x, blocks = sample_normal(24, 2), np.arange(24) % 3
    data = Arrays(x, (x[:, :1] > 0).astype("float32"), None)
    scores, _, influences = evaluate_blocks(model, data, blocks, batch_size=4)

    def evaluate_rows(rows):
        return np.array(model.evaluate(x[rows], data.y[rows], batch_size=4, verbose=0))

    np.testing.assert_allclose(list(scores.values()), evaluate_rows(blocks >= 0), rtol=1e-5)
    partial_scores = np.array([evaluate_rows(blocks != block) for block in range(3)])
    expected = np.sqrt(2 / 3) * (partial_scores.mean(axis=0) - partial_scores)
    np.testing.assert_allclose(list(influences.values()), expected.T, atol=1e-6)
