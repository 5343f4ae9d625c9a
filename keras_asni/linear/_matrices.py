"""Operations on dense and sparse matrices."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

type Array = NDArray[np.floating]
type Matrix = Any
"""A floating-point array, or a `csr_array` with no duplicate entries."""

MAX_BLOCK_SIZE = 2**21
"""Maximum element count of a temporary array."""


def generate_blocks(
    item_count: int, item_size: int, max_size: int = MAX_BLOCK_SIZE
) -> Iterator[slice]:
    """Yield slices of at least one item, and otherwise of at most `max_size` elements."""
    step = max(1, max_size // max(item_size, 1))
    return (slice(start, min(start + step, item_count)) for start in range(0, item_count, step))


def sample_indices(row_count: int, max_count: int) -> NDArray[np.intp]:
    """Return all row indices, or a reproducible sorted sample of `max_count` of them."""
    if row_count <= max_count:
        return np.arange(row_count)
    return np.sort(np.random.default_rng(0).choice(row_count, max_count, replace=False))


def to_dense(x: Matrix) -> Array:
    return np.asarray(x.toarray() if sparse.issparse(x) else x)


def replace_values(x: Matrix, values: Array) -> Matrix:
    """Return a sparse matrix that shares the pattern of `x`."""
    return sparse.csr_array((values, x.indices, x.indptr), shape=x.shape)


def square_entries(x: Matrix) -> Matrix:
    if not sparse.issparse(x):
        return x * x
    return x if (x.data == 1).all() else replace_values(x, x.data * x.data)


class FeatureMoments(NamedTuple):
    """Each column's weighted moments. A constant column has variance 0."""

    means: Array
    mean_squares: Array
    variances: Array


def compute_feature_moments(x: Matrix, weights: Array) -> FeatureMoments:
    fractions = weights / weights.sum()
    means = fractions @ x
    if sparse.issparse(x):
        squares = square_entries(x)
        mean_squares = means if squares is x else fractions @ squares
    elif weights.min() == weights.max():
        mean_squares = np.einsum("ij,ij->j", x, x) / len(x)
    else:
        mean_squares = np.einsum("i,ij,ij->j", fractions, x, x)
    variances = mean_squares - means**2
    inexact = np.flatnonzero(variances < 1e-6 * mean_squares)  # The subtraction canceled.
    if len(inexact):
        variances[inexact] = fractions @ (to_dense(x[:, inexact]) - means[inexact]) ** 2
    variances[variances <= 1e-24 * mean_squares] = 0
    return FeatureMoments(means, mean_squares, variances)


def compute_gram(x: Matrix, weights: Array, mean: Array | None = None) -> Array:
    """Return the weighted sum of the outer products of the rows, less their weighted `mean`."""
    row_count, width = x.shape
    uncentered = None
    if sparse.issparse(x):
        if x.nnz < 0.02 * row_count * width:
            uncentered = to_dense(x.T @ (x * weights[:, None]))
    elif weights.min() == weights.max() and (mean is None or _is_nearly_centered(x, mean)):
        uncentered = x.T @ x * weights[0]  # No copy of `x`.
    if uncentered is not None:
        if mean is None:
            return uncentered
        if (weights.sum() * mean**2 <= 0.999 * uncentered.diagonal()).all():  # Little cancellation.
            return np.asarray(uncentered - np.outer(weights.sum() * mean, mean))
    total = np.zeros((width, width), x.dtype)
    for block_slice in generate_blocks(row_count, width):
        block = to_dense(x[block_slice]) - (0 if mean is None else mean)
        block *= np.sqrt(weights[block_slice, None])
        total += block.T @ block
    return total


def _is_nearly_centered(x: Array, mean: Array) -> bool:
    """Return whether, on a few rows, each column's mean is within 10 standard deviations of 0."""
    deviations = x[:: len(x) // 64 + 1] - mean
    return bool((mean**2 <= 100 / len(deviations) * (deviations**2).sum(axis=0)).all())


def sum_duplicates(x: Matrix) -> Matrix:
    """Return `x` with duplicate entries summed, as squaring requires. `x` is not modified."""
    if x.has_canonical_format:
        return x
    columns = x.tocsc()  # A copy, and sorted in linear time.
    columns.sum_duplicates()
    return x if columns.nnz == x.nnz else columns.tocsr()
