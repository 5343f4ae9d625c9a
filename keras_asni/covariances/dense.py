"""Covariances given by an explicit factor, and functions that compute one."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from keras_asni._namespaces import KERAS as xp
from keras_asni._validation import validate_finite_array
from keras_asni.covariances.base import (
    Covariance,
    Shape,
    Tensor,
    flatten_units,
    reshape_units,
    validate_dense_size,
)

# Relative error that is attributed to rounding. Sufficient for a matrix computed in float32.
_RELATIVE_TOLERANCE = 1e-5


class LowRank(Covariance):
    """`Sigma = factor @ factor.T`. A draw takes time proportional to the factor's size.

    Args:
        factor: A matrix of shape `(units, rank)`.
    """

    array: NDArray[np.float64]

    def __init__(self, factor: ArrayLike) -> None:
        self.array = np.ascontiguousarray(validate_finite_array("factor", factor))
        if self.array.ndim != 2:
            raise ValueError(
                f"`factor` must have shape (units, rank). Received: shape {self.array.shape}"
            )

    def get_rank(self, shape: Shape) -> Any:
        return self.array.shape[1]

    def apply(self, normals: Tensor, shape: Shape, array: Tensor) -> Tensor:
        # Transposing the draws costs less than transposing the factor.
        return reshape_units(xp.transpose(array @ xp.transpose(normals)), shape)

    def project(self, weights: Tensor, array: Tensor) -> Tensor:
        return flatten_units(weights) @ array

    def factor(self, shape: int | tuple[int, ...]) -> NDArray[np.float64]:
        self.validate_shape((shape,) if isinstance(shape, int) else tuple(shape))
        return self.array


def from_matrix(covariance: ArrayLike) -> LowRank:
    """Factor a symmetric positive semidefinite matrix, singular or not.

    `SNI` calls this when it is given an array.

    Example:

    >>> from_matrix([[4.0, 2.0], [2.0, 1.0]])
    LowRank(<array of shape (2, 1)>)
    """
    shape = np.shape(covariance)
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(
            f"`covariance` must be a square matrix. Received: shape {shape}. For a vector of "
            "variances use `covariances.Diagonal`, and for a data set `covariances.from_data`."
        )
    validate_dense_size(shape[0])
    matrix = validate_finite_array("covariance", covariance)

    # Factor the correlation matrix, so that rounding error is relative to each unit's variance.
    std = np.sqrt(np.abs(np.diag(matrix)))
    scale = np.where(std > 0, std, std.max() or 1.0)
    correlation = matrix / scale / scale[:, None]
    asymmetry = np.abs(correlation - correlation.T)
    if asymmetry.max() > _RELATIVE_TOLERANCE:
        i, j = np.unravel_index(asymmetry.argmax(), shape)
        raise ValueError(
            f"`covariance` must be symmetric, but entry ({i}, {j}) is {matrix[i, j]:g} and entry "
            f"({j}, {i}) is {matrix[j, i]:g}."
        )
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    if eigenvalues[0] < -_RELATIVE_TOLERANCE * eigenvalues[-1]:
        raise ValueError(
            "`covariance` must be positive semidefinite, but is indefinite: scaled to unit "
            f"variances, it has the eigenvalue {eigenvalues[0]:.3g}."
        )
    is_significant = eigenvalues >= 1e-12 * eigenvalues[-1]
    return LowRank(
        std[:, None] * eigenvectors[:, is_significant] * np.sqrt(eigenvalues[is_significant])
    )


def from_data(x: ArrayLike, normalize: bool = False) -> LowRank:
    """Return the covariance of a data set: what `ASNI` would use if `x` were its batch.

    Args:
        x: Examples along the first axis. Every other position is a unit.
        normalize: Use the correlation matrix. Constant units get no noise either way.
    """
    shape = np.shape(x)
    if len(shape) < 2 or shape[0] < 2:
        raise ValueError(
            f"`x` must have shape (examples, ...), with at least 2 examples. Received: {shape}"
        )
    row_count, unit_count = shape[0], math.prod(shape[1:])
    if row_count > unit_count:
        validate_dense_size(unit_count)
    centered = validate_finite_array("x", x).reshape(row_count, unit_count)
    centered -= centered[0].copy()  # Makes constant units exactly zero, which the mean may not.
    centered -= centered.mean(axis=0)
    norm = np.linalg.norm(centered, axis=0) if normalize else np.sqrt(row_count)
    centered /= np.where(norm > 0, norm, 1.0)
    return from_matrix(centered.T @ centered) if row_count > unit_count else LowRank(centered.T)
