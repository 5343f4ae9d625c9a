"""A weighted least-squares problem, whose products the ridge solver and its tuning share."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from keras_asni.linear._matrices import (
    Array,
    Matrix,
    compute_feature_moments,
    compute_gram,
    replace_values,
    to_dense,
)


class LeastSquares:
    """The rows `x` less their `mean`, and `targets` less their `offset`.

    `mean` and `offset` are the weighted means if `fit_intercept` is true, and 0 otherwise.
    """

    def __init__(self, x: Matrix, weights: Array, targets: Array, fit_intercept: bool) -> None:
        self.x, self.weights, self.fit_intercept = x, weights, fit_intercept
        self.moments = compute_feature_moments(x, weights)
        self.mean = self.moments.means * fit_intercept
        self.offset = (weights / weights.sum() * fit_intercept) @ targets
        self.targets = targets - self.offset

    @cached_property
    def gram(self) -> Array:
        return compute_gram(self.x, self.weights, self.mean)

    @cached_property
    def right_side(self) -> Array:
        """The right-hand side of the normal equations, with one column for each target."""
        return self.backproject(self.targets)

    def backproject(self, residuals: Array) -> Array:
        """Return the weighted product of the centered columns and `residuals`."""
        weighted = self.weights[:, None] * residuals
        return np.asarray(self.x.T @ weighted - self.mean[:, None] * weighted.sum(axis=0))

    def compute_row_products(self, scales: Array) -> Array:
        """Return the inner products of the centered, weighted rows, with each column scaled."""
        x, (columns, block) = self.x, self._dense_block
        block = block * scales[columns]
        products = block @ block.T
        if sparse.issparse(x):
            scales = np.where(columns, 0, scales)
            scaled, mean = replace_values(x, x.data * scales[x.indices]), self.mean * scales
            offsets = scaled @ mean - 0.5 * mean @ mean
            products += to_dense(scaled @ scaled.T)
            products -= offsets
            products -= offsets[:, None]
        roots = np.sqrt(self.weights)
        products *= roots
        products *= roots[:, None]
        return np.asarray(products)

    @cached_property
    def _dense_block(self) -> tuple[Any, Array]:
        """The mostly nonzero columns, and their centered values. Their means may be large."""
        columns: Any = slice(None)
        if sparse.issparse(self.x):
            columns = 2 * np.bincount(self.x.indices, minlength=len(self.mean)) > len(self.weights)
        return columns, to_dense(self.x[:, columns]) - self.mean[columns]

    def select_rows(self, indices: NDArray[np.intp]) -> "LeastSquares":
        parts = self.x[indices], self.weights[indices], self.targets[indices]
        return LeastSquares(*parts, self.fit_intercept)
