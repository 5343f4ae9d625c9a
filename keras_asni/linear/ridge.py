"""Least squares under input noise."""

import warnings
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array

from keras_asni.linear._base import MarginalizedLinearModel
from keras_asni.linear._defaults import resolve_ridge_strengths
from keras_asni.linear._least_squares import LeastSquares
from keras_asni.linear._matrices import Array, compute_feature_moments
from keras_asni.linear._noise import DiagonalNoise, InputNoise
from keras_asni.linear._preconditioner import MAX_FULL_FEATURES, Preconditioner, compute_hessian
from keras_asni.linear._structures import build_input_noise
from keras_asni.linear._training_data import (
    build_training_data,
    validate_labeled,
    validate_sample_weight,
)

MAX_DIRECT_FEATURES = 2048
"""Maximum feature count for which the normal equations are formed and factored."""

MAX_DUAL_ROWS = 1000
"""Maximum row count for which dense, wide data is solved in the dual."""

MAX_ITER, TOLERANCE = 10_000, 1e-10


class MarginalizedRidge(MultiOutputMixin, RegressorMixin, MarginalizedLinearModel):
    """Least squares on rows multiplied by noise from `N(1, lam * Sigma)`, in exact expectation.

    It minimizes `|y - X @ w - b|**2 + lam * w @ (X.T @ X * Sigma) @ w + alpha * |w|**2`. Unlabeled
    rows help to estimate `X.T @ X` in the penalty. The intercept gets no noise and no L2.

    Args:
        lam: The noise's strength. Dropout at rate `p` has `lam = p / (1 - p)`. `"auto"` selects
            it by marginal likelihood, and scales each feature's noise by its standard deviation
            over its root mean square, so that a large mean adds no noise.
        covariance: `Sigma`: None for the identity, a structure from `keras_asni.covariances`, a
            matrix, or `"data"` for the covariance of the labeled and unlabeled rows.
        alpha: The strength of L2, as in `Ridge`. `"auto"` selects it jointly with
            `lam="auto"`, and is 0 with a numeric `lam`.
        unlabeled_weight: An unlabeled row's weight in the penalty, relative to a labeled row's.
        fit_intercept: Whether to learn an intercept.
        check_unlabeled: Whether to reject an `X_unlabeled` whose distribution differs grossly
            from that of `X`, as it does when a `Pipeline` transforms only `X`.

    Attributes:
        coef_: Of shape `(features,)`, or `(targets, features)` if `y` is a matrix.
        intercept_: One for each target.
        lam_: The `lam` that was used.
        alpha_: The `alpha` that was used.

    Example:

    >>> MarginalizedRidge(lam=1.0).fit([[-1.0], [1.0]], [-4.0, 4.0]).coef_.round(6)
    array([2.])

    Reference: Khalfaoui, Boyd and Vert (2019), Adaptive structured noise injection for shallow and
    deep neural networks, Lemma 1.
    """

    def __init__(
        self,
        lam: float | str = "auto",
        covariance: Any = None,
        *,
        alpha: float | str = "auto",
        unlabeled_weight: float = 0.3,
        fit_intercept: bool = True,
        check_unlabeled: bool = True,
    ) -> None:
        self.lam = lam
        self.covariance = covariance
        self.alpha = alpha
        self.unlabeled_weight = unlabeled_weight
        self.fit_intercept = fit_intercept
        self.check_unlabeled = check_unlabeled

    def fit(self, X: Any, y: Any, sample_weight: Any = None, X_unlabeled: Any = None) -> Self:
        """Fit to dense or sparse rows. The arguments are those of the logistic regression."""
        X, y = validate_labeled(self, X, y, multi_output=True, y_numeric=True)
        if not (isinstance(y, np.ndarray) and y.dtype == np.float64):
            y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        data = build_training_data(
            self, X, validate_sample_weight(sample_weight, len(y)), X_unlabeled
        )
        noise, expansion = build_input_noise(data, self.covariance)

        targets = np.zeros((len(data.loss_weights), y[0].size))
        targets[: len(y)] = y.reshape(len(y), -1)
        problem = LeastSquares(noise.x, data.loss_weights, targets, bool(self.fit_intercept))
        noise, self.lam_, self.alpha_ = resolve_ridge_strengths(
            self.lam, self.alpha, noise, problem
        )
        penalty_weights = self.lam_ * data.penalty_weights
        kernel = _NormalEquations(problem, noise, penalty_weights, self.alpha_).solve()
        intercept = problem.offset - problem.mean @ kernel
        coef = (kernel if expansion is None else expansion @ kernel).T
        self.coef_, self.intercept_ = (coef, intercept) if y.ndim > 1 else (coef[0], intercept[0])
        return self

    def predict(self, X: Any) -> Array:
        """Return the predictions, without noise."""
        return self._compute_scores(X)


class _NormalEquations:
    """The penalized normal equations for the kernel."""

    def __init__(
        self, problem: LeastSquares, noise: InputNoise, penalty_weights: Array, l2: float
    ) -> None:
        self.problem, self.noise, self.penalty_weights, self.l2 = (
            problem,
            noise,
            penalty_weights,
            l2,
        )
        self.penalty_diagonal = None  # The noise's whole penalty matrix, if that is diagonal.
        if isinstance(noise, DiagonalNoise):
            has_unlabeled = penalty_weights[problem.weights == 0].any()
            moments = (
                compute_feature_moments(noise.x, penalty_weights)
                if has_unlabeled
                else problem.moments
            )
            self.penalty_diagonal = penalty_weights.sum() * moments.mean_squares * noise.diagonal

    def solve(self) -> Array:
        problem = self.problem
        feature_count = problem.x.shape[1]
        if (solution := self._solve_dual()) is not None:
            return solution
        # On wide rows under i.i.d. noise, conjugate gradients converge in few iterations.
        is_wide = feature_count > max(MAX_FULL_FEATURES, problem.targets.size)
        prefers_iteration = (
            is_wide and self.penalty_diagonal is not None and self.penalty_weights.any()
        )
        if feature_count <= MAX_DIRECT_FEATURES and not prefers_iteration:
            return self._solve_cholesky()
        preconditioner = Preconditioner(
            self.noise, problem.weights, self.penalty_weights, self.l2, bool(problem.mean.any())
        )
        return np.column_stack(
            [self._solve_conjugate_gradient(b, preconditioner) for b in problem.right_side.T]
        )

    def _solve_dual(self) -> Array | None:
        """Solve one equation for each row, or return None where that is slower or inaccurate."""
        problem, moments = self.problem, self.problem.moments
        row_count, feature_count = problem.x.shape
        is_efficient = not sparse.issparse(problem.x) and row_count <= min(
            feature_count // 2, MAX_DUAL_ROWS
        )
        if self.penalty_diagonal is None or not is_efficient:
            return None
        spreads = moments.variances if problem.fit_intercept else moments.mean_squares
        precisions = np.where(spreads > 0, self.penalty_diagonal + self.l2, np.inf)
        # The dual matrix's trace bounds its condition number.
        if not (precisions.all() and problem.weights.sum() * (spreads / precisions).sum() < 1e10):
            return None
        matrix, roots = (
            problem.compute_row_products(precisions**-0.5),
            np.sqrt(problem.weights)[:, None],
        )
        matrix[np.diag_indices(row_count)] += 1
        dual = linalg.lapack.dposv(matrix.T, roots * problem.targets, lower=True, overwrite_a=True)[
            1
        ]
        return problem.backproject(dual / np.where(roots > 0, roots, 1)) / precisions[:, None]

    def _solve_cholesky(self) -> Array:
        problem = self.problem
        if self.penalty_diagonal is None:
            matrix = compute_hessian(
                self.noise, problem.weights, self.penalty_weights, problem.mean, problem.gram
            )
            diagonal = matrix.diagonal() + self.l2
        else:
            matrix, diagonal = (
                problem.gram,
                problem.gram.diagonal() + self.penalty_diagonal + self.l2,
            )
        # A constant feature's spread is rounding error, which must not be scaled up.
        is_varying = diagonal > 1e-24 * problem.weights.sum() * problem.mean**2
        scale = np.where(is_varying, diagonal, np.inf)[:, None] ** -0.5
        matrix, right_side = matrix * scale, scale * problem.right_side
        matrix *= scale.T
        np.fill_diagonal(matrix, 1)
        factor, failed = linalg.lapack.dpotrf(matrix.T, lower=True, clean=False)
        if failed or factor.diagonal().min() < 1e-6:  # Singular: use the minimum-norm solution.
            return np.asarray(scale * (linalg.pinvh(matrix, rtol=1e-13) @ right_side))
        return np.asarray(scale * linalg.lapack.dpotrs(factor, right_side, lower=True)[0])

    def _solve_conjugate_gradient(self, right_side: Array, preconditioner: Preconditioner) -> Array:
        def multiply(w: Array) -> Array:
            problem, w = self.problem, w[:, None]
            if self.penalty_diagonal is None:
                penalty = self.noise.compute_moments(w, self.penalty_weights[:, None]).gradient
            else:
                penalty = self.penalty_diagonal[:, None] * w
            return problem.backproject(problem.x @ w - problem.mean @ w) + penalty + self.l2 * w

        def create_operator(function: Any) -> LinearOperator:
            return LinearOperator((len(right_side),) * 2, function, dtype=np.float64)

        inverse = create_operator(lambda r: preconditioner(np.append(r, 0.0))[:-1])
        w, failed = cg(
            create_operator(multiply), right_side, rtol=TOLERANCE, maxiter=MAX_ITER, M=inverse
        )
        if failed:
            warnings.warn(
                f"Conjugate gradients failed to converge after {MAX_ITER} iteration(s). Increase "
                "`lam` or `alpha`.",
                ConvergenceWarning,
                stacklevel=4,
            )
        return np.asarray(w)
