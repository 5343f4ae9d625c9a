"""Newton steps for logistic regression with few parameters and little noise."""

import numpy as np
from scipy.linalg import lapack

from keras_asni.linear._matrices import Array, FeatureMoments, to_dense
from keras_asni.linear._noise import DiagonalNoise
from keras_asni.linear._objective import LogisticObjective
from keras_asni.linear._preconditioner import factor_regularized

MAX_NOISE_VARIANCE = 0.05
"""Maximum variance of the noise. The Hessian omits the penalty's dependence on the scores."""

MAX_NEWTON_STEPS = 15
"""Slower convergence than this indicates an inexact Hessian, which L-BFGS then corrects."""

_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_PARAMETER = 2048, 25


def is_newton_efficient(objective: LogisticObjective) -> bool:
    """Return whether the Hessian is nearly exact, and costs about as much as an evaluation."""
    noise, (row_count, feature_count) = objective.noise, objective.noise.x.shape
    if objective.lam and not isinstance(noise, DiagonalNoise):
        return False
    size = (feature_count + 1) * objective.output_count
    hessian_flops = (row_count // _select_stride(objective) + size) * size**2
    evaluation_flops = 1e7 + 40 * noise.x.size * objective.output_count  # Of equal duration.
    is_weak = objective.lam * noise.diagonal.max() <= MAX_NOISE_VARIANCE
    return bool(is_weak and hessian_flops <= evaluation_flops)


def _select_stride(objective: LogisticObjective) -> int:
    size = (objective.noise.x.shape[1] + 1) * objective.output_count
    sample_count = max(_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_PARAMETER * size)
    return max(1, len(objective.labels) // sample_count)


class NewtonPreconditioner:
    """Solves with the Hessian at the objective's last point, estimated on a sample of the rows.

    The sample is centered, so that large feature means cause no cancellation. It grows whenever
    the line search rejects a step, which indicates an inaccurate estimate.
    """

    def __init__(self, objective: LogisticObjective, moments: FeatureMoments, dtype: type) -> None:
        self.objective, self.moments, self.dtype = objective, moments, dtype
        self.mean, self.total_weight = (
            moments.means * objective.fit_intercept,
            objective.weights.sum(),
        )
        # The penalty's diagonal, per unit of mean curvature.
        self.penalties = (
            objective.lam * self.total_weight * objective.noise.diagonal * moments.mean_squares
        )
        self._evaluation_count = 0
        self._sample_rows(_select_stride(objective))

    def is_sample_representative(self) -> bool:
        """Return False if rare features or outliers make the sample misestimate a variance."""
        if self.rows.step == 1:
            return True
        moments, squares = self.moments, self.design[:, :-1] ** 2
        spreads = moments.variances if self.objective.fit_intercept else moments.mean_squares
        expected, sampled = self.total_weight * spreads, squares.sum(axis=0)
        is_accurate = (sampled < 2 * expected) & (expected < 2 * sampled)
        is_spread = squares.max(axis=0) < 0.1 * sampled  # No row dominates.
        return bool(((is_accurate & is_spread) | (expected <= self.objective.l2)).all())

    def _sample_rows(self, stride: int) -> None:
        objective = self.objective
        self.rows = slice(0, len(objective.labels), stride)
        x, weights = to_dense(objective.noise.x[self.rows]), objective.weights[self.rows]
        self.fractions = weights / (weights.sum() or 1)
        self.design: Array = np.full((len(x), x.shape[1] + 1), objective.fit_intercept, self.dtype)
        np.subtract(x, self.mean, out=self.design[:, :-1])
        self.design *= np.sqrt(self.total_weight * self.fractions).astype(self.dtype)[:, None]
        self._factored_at: Array | None = None

    def __call__(self, gradient: Array) -> Array:
        objective = self.objective
        if self.rows.step > 1 and objective.evaluation_count > self._evaluation_count + 1:
            self._sample_rows(max(1, self.rows.step // 4))
        self._evaluation_count, p = objective.evaluation_count, objective.probabilities[self.rows]
        if self._factored_at is None or self._has_drifted(p, self._factored_at):
            self._factored_at, self._factor = p, self._factor_hessian(p)
        right_side = gradient.reshape(-1, objective.output_count).T.astype(np.float64, order="C")
        right_side[:, :-1] -= right_side[:, -1:] * self.mean
        step = lapack.dpotrs(self._factor, right_side.ravel(), lower=True)[0]
        step = step.reshape(right_side.shape)
        step[:, -1] -= step[:, :-1] @ self.mean
        if objective.output_count > 1:  # The optimum sums to 0 over the classes.
            step -= step.sum(axis=0) / len(step)
        return step.T.astype(gradient.dtype).ravel()

    def _has_drifted(self, p: Array, previous: Array) -> bool:
        """Return whether the relative change of the curvatures may exceed the Hessian's error."""
        tolerance = 0.1 if self.rows.step == 1 else 0.3
        return bool(np.abs(p - previous).sum() > tolerance * np.vdot(p, 1 - p))

    def _factor_hessian(self, p: Array) -> Array:
        """Return the Cholesky factor, with the parameters ordered by output and then by feature."""
        design, output_count, curvatures = self.design, p.shape[1], p * (1 - p) + 1e-10
        if output_count == 1:
            scaled = design * np.sqrt(curvatures)
            hessian = scaled.T @ scaled
        else:  # The sum over rows of `kron(diag(p) - outer(p, p), outer(x, x))`.
            scaled = (p[:, :, None] * design[:, None]).reshape(len(p), -1)
            hessian = -(scaled.T @ scaled)
            blocks = hessian.reshape(output_count, -1, output_count, design.shape[1])
            for output in range(output_count):
                blocks[output, :, output] = (design.T * curvatures[:, output]) @ design
        if self.rows.step > 1:
            # The inverse of a sample's Hessian is too large, by the Marchenko-Pastur law.
            row_weights = self.fractions * curvatures.sum(axis=1)
            aspect_ratio = (
                design.shape[1] * (row_weights @ row_weights) / (row_weights.sum() ** 2 or 1)
            )
            hessian /= (1 - min(aspect_ratio * (1 - 1 / self.rows.step), 0.3)) ** 2
        diagonal = np.zeros((output_count, design.shape[1]))
        diagonal[:, :-1] = (self.fractions @ curvatures)[:, None] * self.penalties
        diagonal[:, :-1] += self.objective.l2
        return factor_regularized(hessian, diagonal.ravel())
