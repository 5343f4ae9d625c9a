"""Fast products with a centered batch, `U.T = (x - mean(x)) / sqrt(sample_count)`."""

import math
from typing import Any

from keras import ops

from keras_asni._namespaces import KERAS as xp
from keras_asni._types import Residuals, Tensor
from keras_asni.covariances.base import flatten_units, pad_rows, reshape_units

# A unit counts as constant if its variance is below `MIN_VARIANCE` or, under `normalize`, below
# `MIN_RELATIVE_VARIANCE` times its squared mean. Below those, float32 would overflow in the
# gradient or normalize rounding error.
MIN_VARIANCE = 1e-24
MIN_RELATIVE_VARIANCE = 1e-11


class CenteredBatch:
    """The factor `U` of the covariance of a batch `x`, which has its samples along the first axis.

    The centered batch is never formed. Centering the coefficients or the product instead saves
    passes over `x`, forward and backward. A constant `origin` is still subtracted from each unit,
    which changes nothing in exact arithmetic and prevents cancellation at a large mean.

    The residual `buffer` is None or a tensor of the size of `x` whose values are unneeded.
    `multiply` sets it for the caller to reuse, and the caller sets it for `backpropagate`.

    Args:
        mask: None, or booleans that broadcast to `x`. Each unit's statistics come from the samples
            in which it is unmasked.
        sample_count: `len(x)`: an integer, or a scalar tensor in a graph.
        partition_count: If over 1, `multiply` takes that many rows. Each row combines its own
            contiguous partition of the samples, so the rows' covariances sum to `U @ U.T`. One
            normal variate per sample then serves all rows.
        blockwise: Multiply each partition separately, which avoids a
            `(partition_count, sample_count)` matrix.
        normalize: Scale each unit to variance 1.
    """

    def __init__(
        self,
        mask: Tensor,
        sample_count: Any,
        partition_count: int,
        blockwise: bool,
        normalize: bool,
    ) -> None:
        self.mask, self.normalize = mask, normalize
        self.partition_count, self.blockwise = partition_count, blockwise
        self.sample_count = count = sample_count
        self.rank = (count + partition_count - 1) // partition_count  # Samples per partition.
        self._has_equal_partitions = isinstance(count, int) and count % partition_count == 0
        self._scales_units = mask is not None or normalize
        self._centers_product = self._scales_units or blockwise

    def multiply(self, normals: Tensor, x: Tensor, weight: float, residuals: Residuals) -> Tensor:
        """Return `sqrt(weight) * normals @ U.T`, for `normals` with `rank` columns."""
        scale = math.sqrt(weight)
        if not self._scales_units:
            scale = scale * self._get_divisor(x) ** -0.5
        if self._centers_product:
            return self._multiply_then_center(normals * scale, x, residuals)
        # The fewest operations, if all units have one count and one scale.
        matrix = self._expand_block_diagonal(normals, scale)
        residuals["matrix"] = matrix = matrix - xp.mean(matrix, axis=1, keepdims=True)
        residuals["buffer"] = shifted = x - xp.stop_gradient(x[:1])
        return reshape_units(matrix @ flatten_units(shifted), xp.shape(x)[1:])

    def backpropagate(self, d_draws: Tensor, x: Tensor, residuals: Residuals) -> Tensor:
        """Return the gradient of `multiply` with respect to `x`. This can overwrite `d_draws`."""
        matrix, buffer = residuals["matrix"], residuals["buffer"]
        if not self._centers_product:
            d_rows = xp.matmul_into(xp.transpose(matrix), flatten_units(d_draws), buffer)
            return reshape_units(d_rows, xp.shape(x)[1:])
        d_products = d_draws
        if self._scales_units:
            d_products *= residuals["unit_scale"]
        d_total = _sum_samples(d_products * residuals["centering"])
        if self.normalize:  # `slope` is twice the gradient with respect to `squares`.
            slope = -_sum_samples(d_products * residuals["draws"]) * residuals["unit_scale"]
            d_total -= slope * residuals["mean"]
        d_x = self._multiply_transposed(matrix, d_products, d_total, buffer)
        if self.normalize:
            d_x = xp.add_product(d_x, x - residuals["origin"], slope, overwrite=True)
        return d_x if self.mask is None else xp.zero_masked(d_x, self.mask, overwrite=True)

    def compute_variances(self, x: Tensor) -> Tensor:
        """Return each unit's variance before normalization, with a leading axis of size 1."""
        mask = self.mask
        if mask is None:
            count = self._get_divisor(x)
            x = x - xp.stop_gradient(_sum_samples(x[:1]))
            x = x - _sum_samples(x) / count
        else:
            count = _replace_zeros(_sum_samples(xp.cast(mask, x.dtype)))
            x = xp.zero_masked(x - _sum_samples(xp.zero_masked(x, mask)) / count, mask)
        return xp.sum_squares(x) / count

    def average_units(self, values: Tensor) -> Tensor:
        """Return the mean of `values` over the units that are unmasked in at least one sample."""
        if self.mask is None:
            return xp.mean(values)
        is_present = xp.cast(xp.any(self.mask, axis=0), values.dtype)
        return xp.mean(values * is_present) / _replace_zeros(xp.mean(is_present))

    def _get_divisor(self, x: Tensor) -> Any:
        if isinstance(self.sample_count, int):
            return self.sample_count
        # A replica's shard of the last batch can be empty.
        return _replace_zeros(ops.cast(self.sample_count, x.dtype))

    def _multiply_then_center(
        self, coefficients: Tensor, x: Tensor, residuals: Residuals
    ) -> Tensor:
        """Center the product, which lets each unit have its own count and scale."""
        mask, detached, matrix = self.mask, xp.stop_gradient(x), self._append_ones(coefficients)
        if mask is None:
            count = self._get_divisor(x)
            coefficient_sums = self._sum_coefficients(coefficients, matrix, len(x.shape))
            # The first sample costs no pass, but if it is an outlier, `squares` below cancels.
            origin = (
                _sum_samples(detached) / count if self.normalize else _sum_samples(detached[:1])
            )
            x = x - origin
        else:
            coefficient_sums, count = self._multiply_and_sum(matrix, xp.cast(mask, x.dtype))
            count = _replace_zeros(count)
            origin = _sum_samples(xp.zero_masked(detached, mask)) / count
            x = xp.zero_masked(x - origin, mask, overwrite=True)
        products, total = self._multiply_and_sum(matrix, x)
        centering = coefficient_sums / -count
        draws = xp.add_product(products, centering, total)
        residuals.update(matrix=matrix, centering=centering, buffer=x)
        if not self._scales_units:
            return draws
        if not self.normalize:
            residuals["unit_scale"] = unit_scale = count**-0.5
            return draws * unit_scale
        mean = total / count
        squares = xp.sum_squares(x, overwrite=True) - total * mean
        has_variance = squares > (origin * origin * MIN_RELATIVE_VARIANCE + MIN_VARIANCE) * count
        unit_scale = xp.where(has_variance, squares, math.inf) ** -0.5
        draws = draws * unit_scale
        residuals.update(unit_scale=unit_scale, draws=draws, origin=origin, mean=mean)
        return draws

    def _sum_coefficients(self, coefficients: Tensor, matrix: Tensor, ndim: int) -> Tensor:
        """Sum each row over its partition. The last partitions may use only part of their row."""
        unit_shape = (1,) * (ndim - 1)
        if self._has_equal_partitions:
            return reshape_units(xp.sum(coefficients, axis=1, keepdims=True), unit_shape)
        ones = xp.ones((self.sample_count, *unit_shape), matrix.dtype)
        return self._multiply_and_sum(matrix, ones)[0]

    def _expand_block_diagonal(self, coefficients: Tensor, scale: Any) -> Tensor:
        """Return a column per sample: each row is nonzero only on its own partition."""
        if self.partition_count == 1:
            return coefficients * scale
        identity = xp.get_identity(self.partition_count, scale, like=coefficients)
        matrix = flatten_units(identity * coefficients)
        return matrix if self._has_equal_partitions else matrix[:, : self.sample_count]

    def _append_ones(self, coefficients: Tensor) -> Tensor:
        """Return the `matrix` of `_multiply_and_sum`, whose rows of ones sum the samples."""
        if self.blockwise:
            return xp.stack([coefficients, xp.ones_like(coefficients)], axis=1)
        return pad_rows(self._expand_block_diagonal(coefficients, 1.0), 1, value=1.0)

    def _multiply_and_sum(self, matrix: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the block-diagonal product with `x`, and the sum of its samples, in one pass."""
        rows, shape = flatten_units(x), xp.shape(x)[1:]
        if not self.blockwise:
            product = matrix @ rows
            return reshape_units(product[:-1], shape), reshape_units(product[-1:], shape)
        if not self._has_equal_partitions:
            rows = pad_rows(rows, self.partition_count * self.rank - self.sample_count)
        product = matrix @ xp.reshape(rows, (self.partition_count, self.rank, math.prod(shape)))
        total = _sum_samples(product[:, 1])
        return reshape_units(product[:, 0], shape), reshape_units(total, shape)

    def _multiply_transposed(
        self, matrix: Tensor, d_products: Tensor, d_total: Tensor, buffer: Tensor
    ) -> Tensor:
        """Return the gradient of `_multiply_and_sum` with respect to `x`."""
        shape = xp.shape(d_products)[1:]
        d_products, d_total = flatten_units(d_products), flatten_units(d_total)
        if not self.blockwise:
            d_product = xp.concatenate([d_products, d_total])
            return reshape_units(xp.matmul_into(xp.transpose(matrix), d_product, buffer), shape)
        d_product = xp.stack([d_products, xp.broadcast_to(d_total, d_products.shape)], axis=1)
        d_x = xp.reshape(xp.matmul_into(xp.swapaxes(matrix, 1, 2), d_product, buffer), (-1, *shape))
        return d_x if self._has_equal_partitions else d_x[: self.sample_count]


def _sum_samples(x: Tensor) -> Tensor:
    return xp.sum(x, axis=0, keepdims=True)


def _replace_zeros(count: Tensor) -> Tensor:
    """Return `count` with 1 in place of 0, for use as a divisor."""
    return xp.where(count > 0, count, 1.0)
