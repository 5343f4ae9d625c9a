"""Statistics of a layer's activations, given with examples along the first axis."""

import math
from typing import Any, NamedTuple

import keras
import numpy as np
from numpy.typing import NDArray

from keras_asni._validation import validate_finite_array, validate_float

_BLOCK_SIZE = 1024


class Correlation(NamedTuple):
    """How redundant a layer's units are.

    Attributes:
        norm: The Frobenius norm of the non-constant units' correlation matrix. For `n` such
            units it ranges from `sqrt(n)`, if they are uncorrelated, to `n`, if all are copies.
        dead: The number of constant units. These lower `norm` too, so read both.
        units: The total number of units.
    """

    norm: float
    dead: int
    units: int


def convert_to_matrix(activations: Any) -> NDArray[np.float64]:
    """Return a copy with one row per example, and every other position as a unit."""
    if keras.ops.is_tensor(activations):
        activations = keras.ops.convert_to_numpy(activations)
    array = validate_finite_array("activations", activations)
    if array.ndim < 2 or len(array) < 2:
        raise ValueError(
            "`activations` must have shape (examples, ...), with at least 2 examples. "
            f"Received: shape {array.shape}"
        )
    return array.reshape(len(array), -1)


def correlation(activations: Any) -> Correlation:
    """Measure the correlation between units, in memory proportional to the input's.

    Example:

    >>> correlation([[1.0, 2.0, 0.0], [3.0, 6.0, 0.0], [2.0, 4.0, 0.0]]).dead
    1
    """
    x = convert_to_matrix(activations)
    ranges = np.ptp(x, axis=0)
    is_constant = ranges == 0
    x /= np.where(is_constant, np.inf, ranges)  # Zeroes constant units, and prevents overflow.
    x -= x.mean(axis=0)
    x /= np.where(is_constant, 1.0, np.sqrt(np.einsum("ij,ij->j", x, x)))
    # Both Gram matrices have the same norm. Compute the smaller one, block by block.
    rows = x if len(x) < x.shape[1] else x.T
    blocks = (
        rows[start : start + _BLOCK_SIZE] @ rows.T for start in range(0, len(rows), _BLOCK_SIZE)
    )
    norm = np.sqrt(sum(np.vdot(block, block) for block in blocks))
    return Correlation(float(norm), dead=int(is_constant.sum()), units=x.shape[1])


def sparsity(activations: Any, tolerance: float = 0.0) -> float:
    """Return the fraction of the activations that are within `tolerance` of zero."""
    tolerance = validate_float("tolerance", tolerance)
    x = convert_to_matrix(activations)
    return float(np.count_nonzero(np.abs(x, out=x) <= tolerance) / x.size)


def summarize_activations(activations: NDArray[Any]) -> dict[str, float]:
    """Return the correlation's fields and the sparsity, for a table."""
    if not np.isfinite(activations).all():  # Training has diverged, which need not be fatal.
        return {"norm": math.nan}
    return {**correlation(activations)._asdict(), "sparsity": sparsity(activations)}


def histogram(activations: Any, bins: Any = 50) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the fraction of the activations in each bin, and the bins' edges.

    `bins` is a number of bins, or their edges: equal edges make two models comparable.
    """
    x = convert_to_matrix(activations)
    counts, edges = np.histogram(x, bins)
    return counts / x.size, edges
