"""Validation of targets against a model's loss. On JAX, an invalid class index raises no error."""

from typing import Any

import keras
import numpy as np
from keras import losses

from keras_asni._structures import get_leaves

_SPARSE, _BINARY = "sparse_categorical_crossentropy", "binary_crossentropy"
_CATEGORICAL = "categorical_crossentropy"


def validate_label_type(name: str, y: Any) -> None:
    for leaf in get_leaves(y):
        if leaf.dtype.kind in "OUS":
            raise ValueError(
                f"`{name}` must hold numeric targets. Encode them, for example with scikit-learn's "
                f"`LabelEncoder`. Received: {leaf.flat[0]!r}"
            )


def validate_labels(name: str, y: Any, loss: Any, outputs: Any) -> None:
    """Raise if `loss` cannot compare `y` with `outputs`, the model's outputs for one batch."""
    if not isinstance(y, np.ndarray) or not isinstance(outputs, np.ndarray) or outputs.ndim < 2:
        return
    loss_name, unit_count = _get_loss_name(loss), outputs.shape[-1]
    config = loss.get_config() if loss_name and isinstance(loss, losses.Loss) else {}
    if config.get("axis", -1) != -1:
        return
    is_one_hot = y.ndim == outputs.ndim and y.shape[-1] > 1
    if (loss_name == _SPARSE and is_one_hot) or (loss_name == _CATEGORICAL and not is_one_hot):
        expected = "class indices" if is_one_hot else f"one-hot rows of size {unit_count}"
        raise ValueError(
            f"`{name}` must hold {expected}, as {loss_name} requires. Received: shape {y.shape}"
        )
    if loss_name == _SPARSE:
        expected = f"class indices from 0 to {unit_count - 1}"
        is_invalid = ((y < 0) | (y >= unit_count) | (y % 1 != 0)) & (
            y != config.get("ignore_class")
        )
    elif loss_name in (_BINARY, _CATEGORICAL):
        expected, is_invalid = "values from 0 to 1", (y < 0) | (y > 1)
    else:
        return
    if is_invalid.any():
        raise ValueError(
            f"`{name}` must hold {expected}, as the model's outputs and {loss_name} require. "
            f"Received: {y[is_invalid][0]} in row {np.argwhere(is_invalid)[0, 0]}"
        )


def _get_loss_name(loss: Any) -> str | None:
    classes = {
        _SPARSE: losses.SparseCategoricalCrossentropy,
        _BINARY: losses.BinaryCrossentropy,
        _CATEGORICAL: losses.CategoricalCrossentropy,
    }
    if isinstance(loss, str):
        loss = keras.losses.get(loss)
    matches = (
        name for name, cls in classes.items() if type(loss) is cls or loss is losses.get(name)
    )
    return next(matches, None)
