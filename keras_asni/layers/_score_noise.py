"""The variance that input noise adds to dense scores. `x` has shape `(samples, *units)`."""

import math
from collections.abc import Callable

from keras_asni import _penalties
from keras_asni._namespaces import KERAS as xp
from keras_asni._types import Tensor
from keras_asni.covariances import Covariance, Diagonal, Identity
from keras_asni.covariances.base import MAX_DENSE_UNITS, flatten_units, reshape_units

MAX_ELEMENT_COUNT = 2**28
"""Maximum size of correlated noise's `(samples, outputs, units)` tensor: 1 GiB in float32."""


class IndependentNoise:
    """Noise with a diagonal covariance, where `squares = x**2 * diag(Sigma)`."""

    def __init__(self, squares: Tensor) -> None:
        self.squares = squares

    def compute_score_variances(self, kernel: Tensor) -> Tensor:
        """Return the variance of each row's scores."""
        return _penalties.compute_independent_variances(self.squares, kernel)

    def compute_row_variances(self, weights: Tensor) -> Tensor:
        """Return the variance of each row's product with its own row of `weights`."""
        return xp.sum(self.squares * weights * weights, axis=1)


class CorrelatedNoise:
    """Any noise, where `quadratic_form` returns `w @ Sigma @ w` for each row `w` of a matrix."""

    def __init__(self, x: Tensor, quadratic_form: Callable[[Tensor], Tensor]) -> None:
        self.x, self.quadratic_form = flatten_units(x), quadratic_form

    def compute_score_variances(self, kernel: Tensor) -> Tensor:
        sample_count, (unit_count, output_count) = self.x.shape[0] or 1, kernel.shape
        if sample_count * output_count * unit_count > MAX_ELEMENT_COUNT:
            raise ValueError(
                f"The penalty of correlated noise is limited to {MAX_ELEMENT_COUNT} values, "
                f"and needs {sample_count} samples x {output_count} outputs x {unit_count} units. "
                "Use a smaller batch, `covariance=None`, or `SNI` or `ASNI` before a `Dense` layer."
            )
        products = self.x[:, None, :] * xp.transpose(kernel)
        return xp.reshape(
            self.quadratic_form(xp.reshape(products, (-1, unit_count))), (-1, output_count)
        )

    def compute_row_variances(self, weights: Tensor) -> Tensor:
        return self.quadratic_form(self.x * weights)


def create_structured_noise(
    x: Tensor, covariance: Covariance, array: Tensor
) -> IndependentNoise | CorrelatedNoise:
    if isinstance(covariance, Identity | Diagonal):
        squares = flatten_units(x * x)
        return IndependentNoise(squares if array is None else squares * array)
    unit_shape = tuple(x.shape[1:])
    return CorrelatedNoise(
        x, lambda weights: covariance.compute_variance(reshape_units(weights, unit_shape), array)
    )


def create_adaptive_noise(x: Tensor, mask: Tensor) -> CorrelatedNoise:
    """Return the noise of `ASNI`. `x` is 0 wherever `mask` is false."""
    rows = flatten_units(x)
    is_unmasked = (
        xp.ones_like(rows)
        if mask is None
        else flatten_units(xp.ones_like(x) * xp.cast(mask, x.dtype))
    )
    unmasked_count = xp.maximum(xp.sum(is_unmasked, axis=0), 1.0)
    # U.T
    factor = (rows - xp.sum(rows, axis=0) / unmasked_count) * is_unmasked * unmasked_count**-0.5
    unit_count = math.prod(x.shape[1:])
    # Use the factor if it is smaller than the `(units, units)` covariance matrix.
    if unit_count > MAX_DENSE_UNITS or unit_count > (x.shape[0] or 512):
        return CorrelatedNoise(x, lambda w: xp.sum(xp.square(w @ xp.transpose(factor)), axis=1))
    sigma = xp.transpose(factor) @ factor
    return CorrelatedNoise(x, lambda w: xp.sum((w @ sigma) * w, axis=1))
