"""Bad input is refused before any weight changes."""

import keras
import numpy as np
import pytest
from keras import layers
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.preprocessing import scale

from keras_asni import SemiSupervisedModel
from keras_asni.semi_supervised._checks import validate_unlabeled

pytestmark = pytest.mark.once

DIGITS, LABELS = load_digits(return_X_y=True)
X, Y, UNLABELED = DIGITS[:50] / 16, LABELS[:50], DIGITS[50:] / 16


def create_model(*stack, loss="sparse_categorical_crossentropy"):
    stack = stack or (layers.Dropout(0.5), layers.Dense(10, "softmax"))
    model = SemiSupervisedModel(keras.Sequential([keras.Input((64,)), *stack]))
    model.compile("adam", loss)
    return model


@pytest.mark.parametrize(
    ("x_unlabeled", "message"),
    [
        (UNLABELED[:, :60], r"shape of the labeled rows, \(64,\)\. Received: \(60,\)"),
        (UNLABELED.reshape(-1, 8, 8), "shape of the labeled rows"),
        (UNLABELED * 16, "not on the scale"),
        (UNLABELED / 16, "not on the scale"),
        (UNLABELED - 1, "not on the scale"),
        (DIGITS.astype("uint8"), "not on the scale"),
        (UNLABELED.astype(str), "must fit the labeled rows' dtype"),
        (np.where(UNLABELED > 0.9, np.nan, UNLABELED), "NaN or infinity"),
        ({"pixels": UNLABELED}, "must have the inputs that `x` has"),
        (UNLABELED[:0], "positive number of rows"),
        (iter([]), "empty stream"),
        (None, "must be arrays"),
    ],
)
def test_bad_unlabeled_rows_are_refused(x_unlabeled, message):
    model = create_model()
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(X, Y, x_unlabeled=x_unlabeled)
    assert not model.optimizer.built


def test_scale_check_accepts_other_classes_and_refuses_one_raw_column():
    x, y = load_breast_cancer(return_X_y=True)

    def validate(labeled, unlabeled):
        validate_unlabeled([(labeled, None, None)], [(unlabeled, None, None)], [])

    validate(x[::20], x[y == 0])
    validate(X[:10], UNLABELED[LABELS[50:] == 1])
    with pytest.raises(ValueError, match="Feature 3 has mean 655"):
        validate(scale(x)[::20], np.where(np.arange(30) == 3, x, scale(x)))
    with pytest.raises(TypeError, match="dtype, int64"):
        validate(LABELS[:, None], LABELS[:, None] / 2)


@pytest.mark.parametrize("layer", [layers.Dropout(0.0), layers.BatchNormalization()])
def test_model_without_noise_is_refused(layer):
    model = create_model(layer, layers.Dense(10, "softmax"))
    with pytest.raises(ValueError, match=r"has no noise.*Dropout\(0.3\)"):
        model.fit(X, Y, x_unlabeled=UNLABELED)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        ("mse", "does not support regression"),
        (keras.losses.Huber(), "does not support regression"),
        (keras.losses.SparseCategoricalCrossentropy(reduction="sum"), "mean over the batch"),
    ],
)
def test_unsupported_loss_is_refused(loss, message):
    with pytest.raises(ValueError, match=message):
        create_model(loss=loss).fit(X, Y, x_unlabeled=UNLABELED)


def test_model_with_two_outputs_is_refused():
    inputs = keras.Input((64,))
    outputs = [layers.Dense(10, "softmax")(layers.Dropout(0.5)(inputs)) for _ in range(2)]
    model = SemiSupervisedModel(keras.Model(inputs, outputs))
    model.compile("adam", ["sparse_categorical_crossentropy"] * 2)
    with pytest.raises(ValueError, match="one tensor of class scores"):
        model.fit(X, [Y, Y], x_unlabeled=UNLABELED)
