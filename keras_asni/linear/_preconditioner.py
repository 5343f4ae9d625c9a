"""An inexpensive approximation of a linear model's inverse Hessian."""

import numpy as np
from scipy.linalg import lapack

from keras_asni.linear._matrices import Array, compute_gram, to_dense
from keras_asni.linear._noise import InputNoise

MAX_FULL_FEATURES = 256
"""Maximum feature count for a full matrix. Above it, the preconditioner is diagonal."""

SAMPLE_ROW_COUNT = 4096
"""Approximate number of rows from which the full matrix is estimated."""


class Preconditioner:
    """Approximately inverts the Hessian of a penalized, weighted least squares.

    All outputs share one matrix. It is computed on centered features, which decouples the
    intercept. `loss_weights` and `penalty_weights` have one value per row.
    """

    def __init__(
        self,
        noise: InputNoise,
        loss_weights: Array,
        penalty_weights: Array,
        l2: float,
        fit_intercept: bool,
    ) -> None:
        x, total = noise.x, loss_weights.sum()
        sums = loss_weights @ x
        self.mean = sums / total if fit_intercept else np.zeros_like(sums)
        self.intercept_step = 1 / total if fit_intercept else 0.0
        stride = x.shape[0] // SAMPLE_ROW_COUNT
        if x.shape[1] <= MAX_FULL_FEATURES and stride < 2:
            gram = compute_gram(x, loss_weights, self.mean)
            hessian = compute_hessian(noise, loss_weights, penalty_weights, self.mean, gram)
            self.inverse = _invert_regularized(hessian, l2)
            return
        moments = sums if noise.squares is x else loss_weights @ noise.squares
        centered_moments = np.maximum(moments - total * self.mean**2, 1e-12 * moments)
        ratio = _compute_weight_ratio(loss_weights, penalty_weights)
        penalty_moments = penalty_weights @ noise.squares if ratio is None else ratio * moments
        diagonal = centered_moments + noise.diagonal * penalty_moments
        if x.shape[1] <= MAX_FULL_FEATURES:
            rows = to_dense(x[::stride])
            matrix = compute_gram(rows, loss_weights[::stride], self.mean)
            matrix = stride * (
                matrix + noise.multiply_covariance(compute_gram(rows, penalty_weights[::stride]))
            )
            np.fill_diagonal(matrix, np.maximum(matrix.diagonal(), diagonal))  # For rare features.
            self.inverse = _invert_regularized(matrix, l2)
        else:
            self.inverse = 1 / np.where(diagonal + l2 > 0, diagonal + l2, 1.0)

    def __call__(self, gradient: Array) -> Array:
        """Precondition a kernel stacked on a row of intercepts, flattened or not."""
        matrix = gradient.reshape(len(self.mean) + 1, -1)
        step = np.empty_like(matrix)
        kernel = np.multiply(self.mean[:, None], -matrix[-1], out=step[:-1])
        kernel += matrix[:-1]
        if self.inverse.ndim == 2:
            kernel[:] = self.inverse @ kernel
        else:
            kernel *= self.inverse[:, None]
        step[-1] = self.intercept_step * matrix[-1] - self.mean @ kernel
        return step.reshape(gradient.shape)


def compute_hessian(
    noise: InputNoise, loss_weights: Array, penalty_weights: Array, mean: Array, gram: Array
) -> Array:
    """Return the Hessian in the kernel, without L2.

    `mean` is 0 or the loss-weighted mean, and `gram` is the loss-weighted Gram matrix about it.
    """
    ratio = _compute_weight_ratio(loss_weights, penalty_weights)
    if ratio is None:
        return gram + noise.multiply_covariance(compute_gram(noise.x, penalty_weights))
    return gram + noise.multiply_covariance(
        ratio * (gram + np.outer(loss_weights.sum() * mean, mean))
    )


def _compute_weight_ratio(loss_weights: Array, penalty_weights: Array) -> float | None:
    """Return the weights' constant ratio, or None if unlabeled rows make it vary."""
    return (
        None
        if penalty_weights[loss_weights == 0].any()
        else float(penalty_weights.sum() / loss_weights.sum())
    )


def factor_regularized(matrix: Array, l2: Array | float) -> Array:
    """Return the lower Cholesky factor of `matrix + diag(l2)`, in float64.

    Diagonal jitter covers the rounding error of `matrix`. If it does not suffice, the result is
    the factor of the diagonal alone.
    """
    diagonal = (matrix.diagonal() + l2) * (1 + (1e-5 if matrix.dtype == np.float32 else 1e-9))
    diagonal[~(diagonal > 0)] = 1
    matrix = matrix.astype(np.float64)
    np.fill_diagonal(matrix, diagonal)
    factor, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
    return np.asarray(np.diag(np.sqrt(diagonal)) if failed else factor)


def _invert_regularized(matrix: Array, l2: float) -> Array:
    root = lapack.dtrtri(factor_regularized(matrix, l2), lower=True)[0]
    return np.asarray(root.T @ root)
