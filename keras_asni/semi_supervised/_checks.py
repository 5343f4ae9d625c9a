"""Checks of the base model and of the unlabeled rows, before any training."""

from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray

from keras_asni._structures import get_leaves
from keras_asni.semi_supervised._sources import Batch, map_arrays

MAX_SCALE_RATIO = 3.0
"""The largest accepted ratio between the two sets' spreads, for the median feature."""

MAX_MEAN_DISTANCE = 1.5
"""The largest accepted distance between their means, in spreads, for the median feature."""

MAX_MEDIAN_DISTANCE = 10.0
"""The largest accepted distance between their medians, in ranges, for any one feature."""

_MIN_ROW_COUNT, _PROBE_ROW_COUNT = 8, 32
_STATISTICS: tuple[Any, ...] = (np.mean, np.std, np.median, np.ptp)


def validate_base_model(base_model: keras.Model, x: Any) -> Any:
    """Raise unless `base_model` has one output, which is random in training. Return that output."""
    x = map_arrays(lambda array: _convert_to_tensor(array[:_PROBE_ROW_COUNT]), x)
    if not base_model.built:
        base_model(x)
    with keras.StatelessScope():  # The scope discards updates of seeds and moving statistics.
        first, second = (base_model(x, training=True) for _ in range(2))
    if keras.tree.is_nested(first):
        raise ValueError(
            "`base_model` must return one tensor of class scores. "
            f"Received: {len(keras.tree.flatten(first))} outputs in a {type(first).__name__}"
        )
    values, repeated = (ops.convert_to_numpy(ops.cast(v, "float32")) for v in (first, second))
    # An output layer that is initialized to zeros hides the noise, and returns equal rows.
    if np.array_equal(values, repeated) and (values != values[0]).any():
        raise ValueError(
            "`base_model` has no noise: two calls with `training=True` gave the same output. Add a "
            "line such as `keras_asni.LocalASNI(0.2)` after its input, or "
            "`keras.layers.Dropout(0.3)` after a hidden layer."
        )
    return first


def validate_unlabeled(
    labeled: list[Batch], unlabeled: list[Batch], input_specs: list[Any] | None
) -> None:
    """Raise if samples of the two sets differ in structure, shape, dtype or scale."""
    paths, unlabeled_paths = (
        [path for path, _ in keras.tree.flatten_with_path(batches[0][0])]
        for batches in (labeled, unlabeled)
    )
    if paths != unlabeled_paths:
        raise ValueError(
            "`x_unlabeled` must have the inputs that `x` has. Received: inputs at "
            f"{unlabeled_paths} in `x_unlabeled`, and at {paths} in `x`"
        )
    # A model with no declared inputs may accept any length.
    allows_any_length = input_specs is None or any(None in s.shape[1:] for s in input_specs)
    for index, path in enumerate(paths):
        name = "`x_unlabeled" + "".join(f"[{key!r}]" for key in path) + "`"
        expected, received = (
            [get_leaves(x)[index] for x, _, _ in batches] for batches in (labeled, unlabeled)
        )
        _validate_shape(name, expected[0], received[0], allows_any_length)
        _validate_dtype(name, expected[0], received[0])
        if object not in (expected[0].dtype, received[0].dtype):
            _validate_scale(name, expected, received)


def _validate_shape(
    name: str, expected: NDArray[Any], received: NDArray[Any], allows_any_length: bool
) -> None:
    is_sequence = expected.ndim > 2 or expected.dtype.kind in "iu"
    if allows_any_length and is_sequence:
        has_same_features = expected.ndim < 3 or expected.shape[-1] == received.shape[-1]
        is_valid = expected.ndim == received.ndim and has_same_features
    else:
        is_valid = expected.shape[1:] == received.shape[1:]
    if not is_valid:
        raise ValueError(
            f"The rows of {name} must have the shape of the labeled rows, {expected.shape[1:]}. "
            f"Received: {received.shape[1:]}"
        )


def _validate_dtype(name: str, expected: NDArray[Any], received: NDArray[Any]) -> None:
    is_valid = (expected.dtype == object) == (received.dtype == object)
    if is_valid and expected.dtype.kind in "biu":
        with np.errstate(invalid="ignore"):
            is_valid = np.array_equal(received.astype(expected.dtype), received)
    if not is_valid:
        raise TypeError(
            f"The values of {name} must fit the labeled rows' dtype, {expected.dtype}. Apply the "
            f"same preprocessing to both. Received: dtype {received.dtype}"
        )


def _validate_scale(name: str, expected: list[NDArray[Any]], received: list[NDArray[Any]]) -> None:
    """Compare the features of a table, or the channels of an input with more axes."""
    is_table = expected[0].ndim == 2 and expected[0].dtype.kind == "f"
    width = expected[0].shape[-1] if is_table or expected[0].ndim > 2 else 1
    samples = [
        np.concatenate([array.reshape(-1, width) for array in arrays], dtype=np.float64)
        for arrays in (expected, received)
    ]
    if min(map(len, samples)) < _MIN_ROW_COUNT:
        return
    statistics = np.array([[f(s, axis=0) for s in samples] for f in _STATISTICS])
    varies = (statistics[-1] > 0).all(axis=0)  # False for a feature with NaN.
    if not varies.any():
        return
    means, spreads, medians, ranges = statistics[..., varies]
    ratio = np.median(spreads[1] / spreads[0])
    mean_distances = np.abs(means[1] - means[0]) / spreads.mean(axis=0)
    median_distances = np.abs(medians[1] - medians[0]) / ranges.min(axis=0)
    if (
        max(ratio, 1 / ratio) > MAX_SCALE_RATIO
        or np.median(mean_distances) > MAX_MEAN_DISTANCE
        or median_distances.max() > MAX_MEDIAN_DISTANCE
    ):
        index = int(median_distances.argmax())
        raise ValueError(
            f"{name} is not on the scale of the labeled rows. Feature "
            f"{np.flatnonzero(varies)[index]} has mean {means[1, index]:.3g} and standard "
            f"deviation {spreads[1, index]:.3g}, where the labeled rows have {means[0, index]:.3g} "
            f"and {spreads[0, index]:.3g}. Apply the same preprocessing to both."
        )


def _convert_to_tensor(array: NDArray[Any]) -> Any:
    return ops.convert_to_tensor(array, "string" if array.dtype == object else None)
