"""Gaussian noise with a given covariance, in time linear in the number of samples.

A name `d_v` is the gradient of the loss with respect to `v`.
"""

import math
from typing import Any

from keras_asni._namespaces import KERAS as xp
from keras_asni._types import Residuals, Tensor
from keras_asni.covariances._batch import BatchCovariance
from keras_asni.covariances.base import Covariance, flatten_units, pad_rows, reshape_units

DRAW_COUNT = 16
"""The number of draws from which a step's noise is mixed.

Fewer draws reduce accuracy under strong noise before batch normalization; more take longer.
"""

LARGE_BATCH_THRESHOLD = 512
"""Minimum `sample_count` for blockwise sampling, which avoids a draws x samples matrix."""


def is_large_batch(x: Tensor) -> bool:
    """Return whether to sample blockwise. For an unknown `sample_count`, decide by the width."""
    if x.shape[0] is None:
        return _get_static_width(x) < LARGE_BATCH_THRESHOLD // 2
    return x.shape[0] >= LARGE_BATCH_THRESHOLD


class Noise:
    """Noise `e ~ N(0, scale**2 * Sigma)`, injected as `x + e` or as `x * (1 + e)`.

    In the methods, `x` has shape `(samples, *units)`, `e` is 0 where `mask` is false, and `array`
    is the argument of `Covariance.apply`.
    """

    def __init__(self, covariance: Covariance, scale: Tensor, is_additive: bool) -> None:
        self.covariance, self.scale, self.is_additive = covariance, scale, is_additive

    def inject_independent(
        self, x: Tensor, mask: Tensor, array: Tensor, seed: Any, draw_count: Any
    ) -> Tensor:
        """Inject `draw_count` independent draws: one for each sample, or one for all."""
        shape = xp.shape(x)[1:]
        normals = xp.sample_normal((draw_count, self.covariance.get_rank(shape)), seed, like=x)
        return self._inject(x, self.covariance.apply(normals, shape, array) * self.scale, mask, {})

    def inject_mixed(self, x: Tensor, mask: Tensor, array: Tensor, seed: Any) -> Tensor:
        """Inject uncorrelated noise for each sample, mixed from `DRAW_COUNT` draws."""
        covariance, shape = self.covariance, xp.shape(x)[1:]
        rank = covariance.get_rank(shape)
        if not isinstance(covariance, BatchCovariance):  # The noise does not depend on `x`.
            mixer = _Mixer(x, rank, self.scale * DRAW_COUNT**-0.5, seed)
            draws = covariance.apply(mixer.normals, shape, array)
            return self._inject(x, mixer.mix(draws), mask, {})
        mixer = _Mixer(x, rank, self.scale, seed)  # The covariances of its draws sum to `Sigma`.

        def forward(x: Tensor, residuals: Residuals) -> Tensor:
            residuals["x"] = x
            draws = covariance.draw(mixer.normals, x, residuals)
            return self._inject(x, mixer.mix(draws, residuals.pop("buffer")), mask, residuals)

        def backward(d_outputs: Tensor, residuals: Residuals) -> Tensor:
            d_noise = self._backpropagate(d_outputs, residuals["x"], mask)
            residuals["buffer"] = None if d_noise is d_outputs else d_noise
            d_x = covariance.backpropagate(mixer.backpropagate(d_noise), residuals["x"], residuals)
            if self.is_additive:
                d_x += d_outputs
                return d_x
            return xp.add_product(d_x, d_outputs, residuals["multiplier"], overwrite=True)

        return xp.call_fused(forward, backward, x)

    def _inject(self, x: Tensor, noise: Tensor, mask: Tensor, residuals: Residuals) -> Tensor:
        """Overwrite `noise` on PyTorch, where allocating a tensor costs more than filling it."""
        has_input_shape = tuple(noise.shape) == tuple(x.shape)
        if mask is not None:
            noise = xp.zero_masked(noise, mask, overwrite=has_input_shape)
        if self.is_additive and not has_input_shape:
            return x + noise
        if self.is_additive:
            noise += x
            return noise
        noise += xp.get_constant(1.0, like=noise)
        residuals["multiplier"] = noise
        return x * noise

    def _backpropagate(self, d_outputs: Tensor, x: Tensor, mask: Tensor) -> Tensor:
        """Return the gradient with respect to the `noise` of `_inject`."""
        d_noise = d_outputs if self.is_additive else d_outputs * x
        if mask is None:
            return d_noise
        return xp.zero_masked(d_noise, mask, overwrite=not self.is_additive)


class _Mixer:
    """One step's random numbers, which turn `DRAW_COUNT` draws into noise for each sample of `x`.

    The draws must be independent Gaussian vectors whose covariances sum to `Sigma`. Each sample
    sums them with its own random signs, times `scale`. The sum has covariance `scale**2 * Sigma`
    for any signs, and the signs make different samples uncorrelated.

    A block of narrow samples is laid out as one wide row. A sample's sign is the product of its
    block's sign and its offset's sign, so any two samples still have independent signs.

    Attributes:
        normals: The variates for the draws, of shape `(DRAW_COUNT, rank)`.
    """

    def __init__(self, x: Tensor, rank: Any, scale: Tensor, seed: Any) -> None:
        self._sample_count = sample_count = xp.shape(x)[0]
        block_size = min(32, max(1, 512 // _get_static_width(x))) if is_large_batch(x) else 1
        block_count = (sample_count + block_size - 1) // block_size
        self._block_size, self._block_count = block_size, block_count
        self._has_full_blocks = isinstance(sample_count, int) and sample_count % block_size == 0
        # One call to the generator serves the draws and the signs, as a call has a high fixed cost.
        normals = xp.sample_normal((DRAW_COUNT, rank + block_size + block_count), seed, like=x)
        self.normals = normals[:, :rank]
        self._block_signs = xp.copysign(scale, normals[:, rank + block_size :])
        if block_size > 1:
            self._offset_signs = xp.sign(normals[:, rank : rank + block_size, None])

    def mix(self, draws: Tensor, buffer: Tensor = None) -> Tensor:
        """Return each sample's noise."""
        rows, shape = flatten_units(draws), xp.shape(draws)[1:]
        if self._block_size > 1:
            rows = flatten_units(self._offset_signs * rows[:, None, :])
        noise = xp.matmul_into(xp.transpose(self._block_signs), rows, buffer)
        if self._block_size == 1:
            return reshape_units(noise, shape)
        noise = xp.reshape(noise, (-1, *shape))
        return noise if self._has_full_blocks else noise[: self._sample_count]

    def backpropagate(self, d_noise: Tensor) -> Tensor:
        """Return the gradient with respect to the `draws` of `mix`."""
        d_rows, shape = flatten_units(d_noise), xp.shape(d_noise)[1:]
        if self._block_size == 1:
            return reshape_units(self._block_signs @ d_rows, shape)
        if not self._has_full_blocks:
            d_rows = pad_rows(d_rows, self._block_count * self._block_size - self._sample_count)
        d_rows = self._block_signs @ xp.reshape(d_rows, (self._block_count, -1))
        d_rows = xp.reshape(d_rows, (DRAW_COUNT, self._block_size, -1))
        return reshape_units(xp.sum(self._offset_signs * d_rows, axis=1), shape)


def _get_static_width(x: Tensor) -> int:
    return math.prod(size or 1 for size in x.shape[1:])
