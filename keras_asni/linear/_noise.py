"""Moments of a linear model's scores under input noise, with their gradients."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from keras_asni import _penalties
from keras_asni.linear._matrices import (
    MAX_BLOCK_SIZE,
    Array,
    Matrix,
    generate_blocks,
    replace_values,
    square_entries,
)

_MAX_BATCH_ENTRIES = 8192  # Bounds the gathered weights, so that they fit in the cache.


class ScoreMoments(NamedTuple):
    variances: Array
    """The variance of each row's scores `s`."""
    covariances: Any
    """The covariance of each score with `p @ s`, or 0 if no `p` was given."""
    gradient: Array
    """The kernel gradient of `0.5 * sum(h * (variances - covariances))`, at fixed `h` and `p`."""


class InputNoise(ABC):
    """Noise of covariance `Sigma` on the rows `x`."""

    x: Matrix
    diagonal: Array
    multiplicities: Any = 1
    """The number of input columns that were merged into each column of `x`."""

    @abstractmethod
    def compute_moments(self, kernel: Array, h: Array, p: Array | None = None) -> ScoreMoments:
        """`h` and `p` have a value for each score. Each row of `h` is a multiple of that of `p`."""

    @abstractmethod
    def multiply_covariance(self, matrix: Array) -> Array:
        """Return the elementwise product of `Sigma` and a matrix."""

    @abstractmethod
    def rescale(self, scales: Array) -> "InputNoise":
        """Return this noise with each column's standard deviation multiplied by its scale."""

    @cached_property
    def squares(self) -> Matrix:
        return square_entries(self.x)


class DiagonalNoise(InputNoise):
    """A diagonal `Sigma`."""

    def __init__(self, x: Matrix, diagonal: Array, multiplicities: Any = 1) -> None:
        self.x, self.diagonal, self.multiplicities = x, diagonal, multiplicities

    def compute_moments(self, kernel: Array, h: Array, p: Array | None = None) -> ScoreMoments:
        std = self._std
        kernel = kernel * std
        variances = _penalties.compute_independent_variances(self.squares, kernel)
        gradient, covariances = kernel * (self.squares.T @ h), 0.0
        if p is not None:
            means = self._compute_mean_weights(kernel, p)
            gradient -= means.T @ h
            covariances = means @ kernel
        gradient *= std
        return ScoreMoments(variances, covariances, gradient)

    def multiply_covariance(self, matrix: Array) -> Array:
        return np.diag(self.diagonal * matrix.diagonal())

    def rescale(self, scales: Array) -> InputNoise:
        return DiagonalNoise(self.x, self.diagonal * scales**2, self.multiplicities)

    @cached_property
    def _std(self) -> Array:
        return np.sqrt(self.diagonal)[:, None]

    def _compute_mean_weights(self, kernel: Array, p: Array) -> Matrix:
        """Return `squares * (p @ kernel.T)`, computed only where `x` has entries."""
        if not sparse.issparse(self.x):
            means = p @ kernel.T
            return np.multiply(means, self.squares, out=means)
        values = np.empty(self.x.nnz)
        for rows, entries, columns in self._batches:
            values[entries] = (kernel.take(columns, axis=0) @ p[rows, :, None])[..., 0]
        values *= self.squares.data
        return replace_values(self.x, values)

    @cached_property
    def _batches(self) -> list[tuple[Any, Any, Any]]:
        """Batches of rows with equal entry counts, each of which takes one dense product."""
        starts, lengths = self.x.indptr, np.diff(self.x.indptr)
        order = np.argsort(lengths)
        batches = []
        for row_indices in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1):
            length = lengths[row_indices[0]]
            for block in generate_blocks(len(row_indices), int(length), _MAX_BATCH_ENTRIES):
                entries = starts[row_indices[block], None] + np.arange(length)
                batches.append((row_indices[block], entries, self.x.indices[entries]))
        return batches


class FactoredNoise(InputNoise):
    """`Sigma = factor @ factor.T`. Each column of the factor is a source of noise."""

    def __init__(self, x: Matrix, factor: Array) -> None:
        self.x, self.factor, self.diagonal = x, factor, np.einsum("jr,jr->j", factor, factor)

    def compute_moments(self, kernel: Array, h: Array, p: Array | None = None) -> ScoreMoments:
        variances, covariances, gradient = np.zeros_like(h), np.zeros_like(h), np.zeros_like(kernel)
        for block in generate_blocks(self.factor.shape[1], max(h.size, kernel.size)):
            factor = self.factor[:, block]
            weighted_factor = (kernel[:, :, None] * factor[:, None, :]).reshape(len(kernel), -1)
            # The effect of each noise source on each score.
            effects = (self.x @ weighted_factor).reshape(*h.shape, -1)
            variances += np.einsum("ikr,ikr->ik", effects, effects)
            if p is not None:
                mean = p[:, None, :] @ effects
                covariances += (effects @ mean.mT)[..., 0]
                effects -= mean
            effects *= h[:, :, None]
            backprojection = (self.x.T @ effects.reshape(len(h), -1)).reshape(*kernel.shape, -1)
            gradient += np.einsum("jkr,jr->jk", backprojection, factor)
        return ScoreMoments(variances, covariances, gradient)

    def multiply_covariance(self, matrix: Array) -> Array:
        return np.asarray(matrix * self._matrix)

    def rescale(self, scales: Array) -> InputNoise:
        return FactoredNoise(self.x, self.factor * scales[:, None])

    @cached_property
    def _matrix(self) -> Array:
        return self.factor @ self.factor.T


class GroupedNoise(InputNoise):
    """One source of noise for each group of columns. Time is linear in the entries of `x`."""

    def __init__(self, x: Matrix, groups: Any, scales: Array) -> None:
        self.x, self.groups, self.scales, self.diagonal = x, groups, scales, scales**2
        entries, group_count = sparse.coo_array(x), int(groups.max()) + 1
        keys = entries.row.astype(np.int64) * group_count + groups[entries.col]
        keys, pairs = np.unique(keys, return_inverse=True)
        # A row for each pair of a row of `x` and a group that it has entries in.
        self._split = sparse.csr_array(
            (entries.data * scales[entries.col], (pairs, entries.col)), (len(keys), len(groups))
        )
        self._rows = keys // group_count

    def compute_moments(self, kernel: Array, h: Array, p: Array | None = None) -> ScoreMoments:
        variances, covariances, gradient = np.zeros_like(h), np.zeros_like(h), np.zeros_like(kernel)
        for block in generate_blocks(len(self._rows), h.shape[1], max(MAX_BLOCK_SIZE, kernel.size)):
            split, rows = self._split[block], self._rows[block]
            ones, row_pointers = np.ones(len(rows)), np.arange(len(rows) + 1)
            summation = sparse.csc_array((ones, rows, row_pointers), (len(h), len(rows)))
            effects = split @ kernel
            variances += summation @ (effects * effects)
            if p is not None:
                mean = np.einsum("ek,ek->e", effects, p[rows])[:, None]
                covariances += summation @ (effects * mean)
                effects -= mean
            gradient += split.T @ (effects * h[rows])
        return ScoreMoments(variances, covariances, gradient)

    def multiply_covariance(self, matrix: Array) -> Array:
        is_same_group = self.groups[:, None] == self.groups
        return np.asarray(matrix * is_same_group * np.outer(self.scales, self.scales))

    def rescale(self, scales: Array) -> InputNoise:
        return GroupedNoise(self.x, self.groups, self.scales * scales)
