"""A low-rank estimate of recent batches' covariance, for batches of one sample."""

from typing import Any

import keras

from keras_asni._namespaces import KERAS as xp
from keras_asni._types import Tensor
from keras_asni.covariances.base import flatten_units, reshape_units

RUNNING_RANK = 16
"""The number of draws that are stored."""

UPDATE_RATE = 0.25
"""The weight of a new draw's covariance in the exponential moving average."""


class RunningFactor:
    """One call's access to the stored factor `U.T = draws / sqrt(sum(weights))`.

    Draws from different steps are independent, so `sqrt(1 - r) * old + sqrt(r) * new` is a draw
    whose covariance is the moving average, at rate `r`, of their covariances. `weights` is the
    same average of ones, which corrects for the initial zeros.

    Args:
        draws: Shape `(RUNNING_RANK, unit_count)`.
        weights: Shape `(RUNNING_RANK,)`.
        sample_count: The size of the current batch: an integer, or a scalar tensor in a graph.

    Attributes:
        rank: The number of stored draws that this call uses: 0 unless `sample_count` is 1.
    """

    def __init__(self, draws: keras.Variable, weights: keras.Variable, sample_count: Any) -> None:
        self.draws, self.weights, self.sample_count = draws, weights, sample_count
        self._is_static = isinstance(sample_count, int)
        is_single = sample_count == 1 if self._is_static else xp.cast(sample_count == 1, "int32")
        self.rank = RUNNING_RANK * is_single
        self._is_read = not self._is_static or is_single
        self._needs_update = not self._is_static or sample_count > 1

    def update_or_draw(
        self, batch_draws: Tensor, scale: float, normals: Tensor, offset: Any
    ) -> Tensor:
        """Store and return `batch_draws`. At one sample they are 0: return stored noise instead.

        A graph that does not know `sample_count` runs both parts, one of them with no effect.
        `batch_draws` are `scale` times draws with the batch's covariance. `normals` holds the
        `rank` variates for each draw from column `offset` on.
        """
        if self._needs_update:
            self._needs_update = False  # A second derivative repeats the forward pass.
            self._update(flatten_units(xp.stop_gradient(batch_draws)), scale)
        if not self._is_read:
            return batch_draws
        draws = (normals[:, offset:] * scale) @ self._get_factor(batch_draws.dtype)
        return batch_draws + reshape_units(draws, xp.shape(batch_draws)[1:])

    def add_variances(self, batch_variances: Tensor) -> Tensor:
        """Return `batch_variances`. At one sample they are 0: return the stored ones instead."""
        if not self._is_read:
            return batch_variances
        variances = xp.sum(self._get_factor(batch_variances.dtype) ** 2, axis=0)
        return batch_variances + xp.reshape(variances, xp.shape(batch_variances))

    def _get_factor(self, dtype: Any) -> Tensor:
        total_weight = xp.maximum(xp.sum(self.weights.value), UPDATE_RATE)
        return xp.cast(self.draws.value[: self.rank] * total_weight**-0.5, dtype)

    def _update(self, new_draws: Tensor, scale: float) -> None:
        rate: Any = UPDATE_RATE
        if not self._is_static:
            rate = rate * xp.cast(self.sample_count > 1, self.draws.dtype)
        if keras.backend.standardize_dtype(new_draws.dtype) != self.draws.dtype:
            new_draws = xp.cast(new_draws, self.draws.dtype)
        if new_draws.shape[0] == RUNNING_RANK:
            xp.update_variable(self.draws, (1 - rate) ** 0.5, new_draws, rate**0.5 / scale)
            xp.update_variable(self.weights, 1 - rate, rate)
            return
        # The rows form a queue: the least recently updated ones are updated and move to the end.
        draws, weights, new_draws = self.draws.value, self.weights.value, new_draws[:RUNNING_RANK]
        count = xp.shape(new_draws)[0]
        updated = draws[:count] * (1 - rate) ** 0.5 + new_draws * (rate**0.5 / scale)
        self.draws.assign(xp.concatenate([draws[count:], updated]))
        self.weights.assign(xp.concatenate([weights[count:], weights[:count] * (1 - rate) + rate]))
