"""Argument validation. Errors name the argument, the expected value and the received value."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def validate_float(name: str, value: Any, maximum: float = math.inf) -> float:
    """Return `value` as a float, if it is a finite number from 0 to `maximum`."""
    if getattr(value, "shape", None) == ():  # A scalar tensor, as a schedule returns.
        value = float(value)
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"`{name}` must be a number. Received: {name}={value!r}")
    if not (math.isfinite(value) and 0 <= float(value) <= maximum):
        bounds = "non-negative" if maximum == math.inf else f"between 0 and {maximum:g}"
        raise ValueError(f"`{name}` must be finite and {bounds}. Received: {name}={value!r}")
    return float(value)


def validate_integer(name: str, value: Any, minimum: int) -> int:
    """Return `value` as an int, if it is an integer of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(
            f"`{name}` must be an integer of at least {minimum}. Received: {name}={value!r}"
        )
    return int(value)


def validate_finite_array(name: str, values: ArrayLike) -> NDArray[np.float64]:
    """Return a float64 copy of `values`, if they are a non-empty array of finite real numbers."""
    try:
        array = np.asarray(values)
        if array.dtype.kind == "c":
            raise TypeError("complex values")
        array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"`{name}` must be a dense array of real numbers. Received: {type(values).__name__}"
        ) from error
    if array.size == 0:
        raise ValueError(f"`{name}` is empty. Received: shape {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"`{name}` must be finite, but holds NaN or infinity.")
    return array
