"""A run's digest is equal if nothing has changed, and differs otherwise."""

import tempfile
from functools import partial
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers

from keras_asni import ASNI, SNI
from keras_asni.comparison._data import read_data
from keras_asni.comparison._fingerprint import compute_fingerprint
from keras_asni.comparison._folds import create_folds
from keras_asni.comparison._model_source import ModelSource
from keras_asni.comparison._regularizers import Regularizers
from keras_asni.comparison._runs import Experiment
from keras_asni.comparison._search import RunDigests
from keras_asni.comparison._tuning import PlannedRun, Setting
from tests.comparison.small_task import X, Y
from tests.support import require_backend, run_python

RUN = PlannedRun(Setting.from_lam("mine", 0.1), 0)
DECAY = 0.5


def compute_learning_rate(epoch):
    return DECAY**epoch


def build_model(
    activation="relu",
    rate=0.5,
    learning_rate=0.1,
    loss="mse",
    frozen=False,
    power=2,
    skip=0,
    seed=0,
    decay=0.0,
    modify=lambda model: None,
):
    class Power(keras.Layer):
        def call(self, x):
            return x**power

    keras.utils.set_random_seed(seed)
    inputs = keras.Input((6,))
    dense = layers.Dense(
        6, activation, trainable=not frozen, kernel_regularizer=keras.regularizers.L2(decay)
    )
    x = dense(inputs)
    y = Power()(layers.Dropout(rate)(x))
    model = keras.Model(inputs, layers.Add()([layers.Add()([x, y]), [x, y][skip]]))
    optimizer = keras.optimizers.SGD(learning_rate, weight_decay=1e-6)
    model.compile(optimizer, loss, metrics=[keras.metrics.MeanAbsoluteError()], run_eagerly=True)
    modify(model)
    return model


def compute_digest(
    model=None, x=X, y=Y, weight=None, method=ASNI, run=RUN, builder=None, sites=None, **options
):
    (fold,), _ = create_folds({"x": read_data("x", (x, y[:, None], weight))[0]})
    callbacks = [
        keras.callbacks.LearningRateScheduler(compute_learning_rate),
        keras.callbacks.EarlyStopping(),
    ]
    source = ModelSource(builder or build_model(**model or {}), (X[:4], X[:4, :1]), 2, sites)
    regularizers = Regularizers(source.sites, {"mine": method}, 10)
    experiment = Experiment(
        source, regularizers, {"epochs": 2, "callbacks": callbacks, **options}, "", ""
    )
    with tempfile.TemporaryDirectory() as directory:
        return RunDigests(experiment, [fold, fold], Path(directory)).compute_digest(run)


@pytest.fixture(scope="module")
def digest():
    return compute_digest()


def test_digest_is_equal_across_processes(digest):
    assert compute_digest() == digest
    code = "from tests.comparison.test_run_digests import compute_digest; print(compute_digest())"
    assert run_python(code).strip() == digest


@pytest.mark.once
@pytest.mark.parametrize(
    "change",
    [
        {"model": {"activation": "tanh"}},
        {"model": {"rate": 0.4}},
        {"model": {"learning_rate": 0.2}},
        {"model": {"loss": "mae"}},
        {"model": {"frozen": True}},
        {"model": {"power": 3}},
        {"model": {"skip": 1}},
        {"model": {"seed": 1}},
        {"model": {"decay": 0.1}},
        {"x": np.where(np.arange(96)[:, None] == 50, 0, X)},
        {"model": {"modify": lambda m: m.optimizer.exclude_from_weight_decay(None, ["bias"])}},
        {
            "model": {
                "modify": lambda m: setattr(m.weights[1], "regularizer", keras.regularizers.L2())
            }
        },
        {"sites": ["input"]},
        {"y": 1 - Y},
        {"weight": np.ones(96)},
        {"method": SNI},
        {"method": partial(ASNI, normalize=True)},
        {"run": PlannedRun(Setting.from_lam("mine", 0.2), 0)},
        {"run": RUN._replace(seed=1)},
        {"epochs": 3},
        {"class_weight": {0: 1, 1: 2}},
        {
            "callbacks": [
                keras.callbacks.LearningRateScheduler(compute_learning_rate),
                keras.callbacks.EarlyStopping(patience=1),
            ]
        },
    ],
    ids=lambda change: str(change)[:30].partition(" at ")[0],
)
def test_each_change_alters_the_digest(digest, change):
    assert compute_digest(**change) != digest


def test_global_variable_of_user_code_alters_the_digest(digest, monkeypatch):
    monkeypatch.setitem(globals(), "DECAY", 0.6)
    assert compute_digest() != digest


def test_file_that_the_model_reads_alters_the_digest(tmp_path):
    def compute_loss(y_true, y_pred):
        return float((tmp_path / "scale.txt").read_text()) * (y_true - y_pred)

    digests = []
    for scale in ("1", "1", "2"):
        (tmp_path / "scale.txt").write_text(scale)
        digests.append(compute_digest({"loss": compute_loss}))
    assert digests[0] == digests[1] != digests[2]


def test_code_with_the_same_name_alters_the_digest():
    expected = compute_digest({"loss": lambda y, p: y - p})
    assert compute_digest({"loss": lambda y, p: y - p}) == expected
    assert compute_digest({"loss": lambda y, p: y + p}) != expected


@require_backend("tensorflow")
def test_adapted_vocabulary_alters_the_fingerprint():
    def compute_adapted_fingerprint(text):
        layer = layers.TextVectorization()
        layer.adapt([text])
        return compute_fingerprint(layer)

    assert (
        compute_adapted_fingerprint("a b")
        == compute_adapted_fingerprint("a b")
        != compute_adapted_fingerprint("a c")
    )


def test_attribute_of_a_subclassed_model_alters_the_digest():
    class Net(keras.Model):
        def __init__(self, noise, factor):
            super().__init__()
            self.noise, self.head, self._factor = noise(), layers.Dense(1), factor

        def call(self, x, training=False):
            return self.head(self.noise(x)) * self._factor

    def build_subclassed_model(factor, noise):
        model = Net(noise, factor)
        model.compile("sgd", "mse", run_eagerly=True)
        return model

    expected = compute_digest(builder=partial(build_subclassed_model, 2))
    assert compute_digest(builder=partial(build_subclassed_model, 2)) == expected
    assert compute_digest(builder=partial(build_subclassed_model, 3)) != expected
