"""The marginal likelihood of ridge regression, as a function of the penalty's strength."""

import math

import numpy as np
from scipy.linalg import lapack

from keras_asni.linear._least_squares import LeastSquares
from keras_asni.linear._matrices import (
    Array,
    generate_blocks,
    sample_indices,
)

MAX_SPECTRUM_SIZE = 1000
"""Maximum order of the Gram matrix whose spectrum selects the ridge strengths."""

_RELATIVE_STRENGTHS = np.logspace(3, -7, 61)  # Of the penalty, over the mean positive eigenvalue.


class Evidence:
    """The marginal likelihood, with the residual variance profiled out.

    If both dimensions of `x` exceed `MAX_SPECTRUM_SIZE`, it uses that many rows. The prior does
    not depend on the row count, so the selected precision applies to all rows.
    """

    def __init__(self, problem: LeastSquares) -> None:
        indices, feature_count = np.flatnonzero(problem.weights), problem.x.shape[1]
        if feature_count > MAX_SPECTRUM_SIZE:
            indices = indices[sample_indices(len(indices), MAX_SPECTRUM_SIZE)]
        self.is_wide = feature_count >= len(indices)
        if self.is_wide and len(indices) < len(problem.weights):
            problem = problem.select_rows(indices)
        self.problem, self.totals = problem, problem.weights @ problem.targets**2
        row_count = max(float(problem.weights.sum()), len(indices))
        self.degrees_of_freedom = row_count - problem.fit_intercept

    def maximize(self, precisions: Array) -> tuple[float, float]:
        """Return the minimum deviance over the multiples of `precisions`, and that multiple."""
        problem, scales = self.problem, np.where(precisions > 0, precisions, np.inf) ** -0.5
        if self.is_wide:
            matrix = problem.compute_row_products(scales)
            right_side = np.sqrt(problem.weights)[:, None] * problem.targets
        else:
            matrix, right_side = problem.gram * scales, scales[:, None] * problem.right_side
            matrix *= scales[:, None]
        trace, is_varying = matrix.trace(), self.totals > 0
        if not (trace > 0 and is_varying.any()):
            return math.inf, 1.0
        reduced = _Tridiagonal(matrix, right_side[:, is_varying] / np.sqrt(self.totals[is_varying]))
        strengths = _RELATIVE_STRENGTHS * (trace / reduced.compute_rank())
        forms, log_determinants = reduced.solve_shifted(strengths)
        residuals = strengths[:, None] * forms if self.is_wide else 1 - forms
        deviances = self.degrees_of_freedom * np.log(np.maximum(residuals, 1e-15)).mean(axis=1)
        deviances += log_determinants
        index = deviances.argmin()
        return float(deviances[index]), float(strengths[index])


class _Tridiagonal:
    """A positive semidefinite `A` and columns `b`, in a basis where `A` is tridiagonal.

    That takes a third of the time of an eigendecomposition, and each shift of `A` is then solved
    in linear time. `matrix` is overwritten.
    """

    def __init__(self, matrix: Array, right_side: Array) -> None:
        if len(matrix) == 1:  # The LAPACK wrappers require an off-diagonal element.
            matrix, right_side = np.pad(matrix, (0, 1)), np.pad(right_side, [(0, 1), (0, 0)])
        reflectors, self.diagonal, self.off_diagonal, factors, _ = lapack.dsytrd(
            matrix.T, lower=True, lwork=12 * len(matrix), overwrite_a=True
        )
        column_count = right_side.shape[1]
        work_size = column_count if column_count < 8 else 64 * (column_count + 65)  # Blocked.
        rotated = lapack.dormqr("L", "T", reflectors[1:, :-1], factors, right_side[1:], work_size)[
            0
        ]
        self.right_side = np.vstack([right_side[:1], rotated])

    def compute_rank(self) -> int:
        """Return the number of eigenvalues above 1e-11 of the largest, by Sturm sequences."""
        size, bands = len(self.diagonal), (self.diagonal, self.off_diagonal)
        scale = self.diagonal.max()  # Within a factor of 3 of the largest eigenvalue.
        largest = lapack.dstebz(*bands, 2, 0, 0, size, size, 1e-3 * scale, "E")[1][0]
        return int(lapack.dstebz(*bands, 1, 1e-11 * largest, 4 * scale, 0, 0, 8 * scale, "E")[0])

    def solve_shifted(self, shifts: Array) -> tuple[Array, Array]:
        """Return `b @ inv(A + s * I) @ b` by shift `s` and column, and `logdet(I + A / s)`."""
        size, column_count = self.right_side.shape
        forms, log_determinants = np.empty((len(shifts), column_count)), np.empty(len(shifts))
        for block in generate_blocks(len(shifts), self.right_side.size):
            column = shifts[block, None]
            # The shifted matrices form one block-diagonal system.
            pivots, _, solution, _ = lapack.dptsv(
                (self.diagonal + column).ravel(),
                np.tile(np.append(self.off_diagonal, 0), len(column))[:-1],
                np.tile(self.right_side, (len(column), 1)),
            )
            solution = solution.reshape(-1, size, column_count)
            forms[block] = np.einsum("sik,ik->sk", solution, self.right_side)
            log_determinants[block] = np.log(pivots.reshape(-1, size) / column).sum(axis=1)
        return forms, log_determinants
