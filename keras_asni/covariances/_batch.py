"""The covariance of a batch and its shrinkage, as factors. No units x units matrix is formed."""

import math
from typing import Any

from keras_asni._namespaces import KERAS as xp
from keras_asni._types import Residuals, Shape, Tensor
from keras_asni.covariances._centered_batch import MIN_VARIANCE, CenteredBatch
from keras_asni.covariances._running_factor import RunningFactor
from keras_asni.covariances.base import Covariance, reshape_units

MAX_VARIANCE_RATIO = 4.0
"""Upper bound on a unit's shrinkage target in `ScaledCovariance`, relative to its variance."""


class BatchCovariance(Covariance):
    """`Sigma = (1 - shrinkage) * C + shrinkage * I`, with `C` the covariance of a batch `x`.

    The factor has a block of columns for each term. `apply` takes `x` as its `array`, and
    gradients flow through `C`. If `batch` has several partitions, there is one draw for each, and
    the covariances of the draws sum to `Sigma`.

    Args:
        batch: The factor of `C`.
        running_factor: Supplies `C` if the batch has one sample, and is updated by larger batches.
        shrinkage: The weight of the diagonal term.
    """

    def __init__(
        self, batch: CenteredBatch, running_factor: RunningFactor | None, shrinkage: float
    ) -> None:
        self.batch, self.running_factor, self.shrinkage = batch, running_factor, shrinkage

    def get_rank(self, shape: Shape) -> Any:
        running_rank = self.running_factor.rank if self.running_factor else 0
        return self.batch.rank + self._get_diagonal_rank(shape) + running_rank

    def apply(self, normals: Tensor, shape: Shape, array: Tensor) -> Tensor:
        return self.draw(normals, array, {})

    def draw(self, normals: Tensor, x: Tensor, residuals: Residuals) -> Tensor:
        """Return `normals @ U.T`, and save the `residuals` for `backpropagate`."""
        draws = self._draw_correlated(normals, x, 1 - self.shrinkage, residuals)
        if not self.shrinkage:
            return draws
        stddev = math.sqrt(self.shrinkage / self.batch.partition_count)
        return draws + self._draw_uncorrelated(normals, x) * stddev

    def backpropagate(self, d_draws: Tensor, x: Tensor, residuals: Residuals) -> Tensor:
        """Return the gradient of `draw` with respect to `x`, for a batch of several partitions.

        This can overwrite `d_draws`.
        """
        return self.batch.backpropagate(d_draws, x, residuals)

    def _get_diagonal_rank(self, shape: Shape) -> Any:
        return math.prod(shape) if self.shrinkage else 0

    def _draw_correlated(
        self, normals: Tensor, x: Tensor, weight: float, residuals: Residuals
    ) -> Tensor:
        """Return draws with covariance `weight * C`."""
        draws = self.batch.multiply(normals[:, : self.batch.rank], x, weight, residuals)
        if self.running_factor is None:
            return draws
        offset = self.batch.rank + self._get_diagonal_rank(xp.shape(x)[1:])
        return self.running_factor.update_or_draw(
            draws, self.batch.partition_count**-0.5, normals, offset
        )

    def _draw_uncorrelated(self, normals: Tensor, x: Tensor) -> Tensor:
        """Return draws with covariance `I`."""
        shape, offset = xp.shape(x)[1:], self.batch.rank
        return reshape_units(normals[:, offset : offset + math.prod(shape)], shape)


class ScaledCovariance(BatchCovariance):
    """`Sigma = (1 - shrinkage) * C + shrinkage * diag(min(mean(v), MAX_VARIANCE_RATIO * v))`.

    `v` is the diagonal of `C`, so `Sigma` is proportional to the batch's scale.
    """

    def draw(self, normals: Tensor, x: Tensor, residuals: Residuals) -> Tensor:
        correlated = self._draw_correlated(normals, x, 1.0, residuals)
        if not self.shrinkage:
            return correlated
        variances = self._estimate_variances(correlated, x)
        bound, mean_variance = variances * MAX_VARIANCE_RATIO, self.batch.average_units(variances)
        target = xp.minimum(bound, mean_variance)
        is_positive = target > MIN_VARIANCE  # The square root has no finite gradient at 0.
        weight = self.shrinkage / self.batch.partition_count
        stddev = xp.where(is_positive, xp.where(is_positive, target * weight, 1.0) ** 0.5, 0.0)
        uncorrelated = self._draw_uncorrelated(normals, x)
        residuals.update(
            correlated=correlated,
            uncorrelated=uncorrelated,
            stddev=stddev,
            is_bounded=bound < mean_variance,
        )
        draws = correlated * math.sqrt(1 - self.shrinkage)
        return xp.add_product(draws, uncorrelated, stddev)

    def backpropagate(self, d_draws: Tensor, x: Tensor, residuals: Residuals) -> Tensor:
        if not self.shrinkage:
            return self.batch.backpropagate(d_draws, x, residuals)
        stddev, weight = residuals["stddev"], self.shrinkage / self.batch.partition_count
        d_stddev = xp.sum(d_draws * residuals["uncorrelated"], axis=0, keepdims=True)
        # These three are twice the gradient: the factors of a square and of its root cancel.
        d_target = xp.where(stddev > 0, d_stddev * weight / stddev, 0.0)
        d_bound = d_target * residuals["is_bounded"]
        d_variances = d_bound * MAX_VARIANCE_RATIO + self.batch.average_units(d_target - d_bound)
        d_draws *= math.sqrt(1 - self.shrinkage)
        d_correlated = xp.add_product(d_draws, residuals["correlated"], d_variances, overwrite=True)
        return self.batch.backpropagate(d_correlated, x, residuals)

    def _estimate_variances(self, draws: Tensor, x: Tensor) -> Tensor:
        if self.batch.partition_count > 1:  # Unbiased, and needs no pass over the batch.
            return xp.sum_squares(draws)
        variances = self.batch.compute_variances(x)  # There may be as little as one draw.
        if self.running_factor is None:
            return variances
        return self.running_factor.add_variances(variances)
