"""Noise that is added to the input, with the batch's own covariance."""

from typing import Any

import keras

from keras_asni._types import Tensor
from keras_asni._validation import validate_float
from keras_asni.covariances._batch import ScaledCovariance
from keras_asni.covariances.base import Covariance
from keras_asni.layers._adaptive import AdaptiveLayer
from keras_asni.layers._layout import Axis


@keras.saving.register_keras_serializable(package="keras_asni")
class AdditiveASNI(AdaptiveLayer):
    """Adds Gaussian noise with the covariance of the batch.

    In training, `outputs = inputs + e`, where `e` has mean 0 and covariance
    `lam * ((1 - shrinkage) * Sigma + shrinkage * diag(min(mean(v), 4 * v)))`. `Sigma` is the
    covariance of the units over the batch, and `v` is its diagonal. Gradients flow through both.
    Outside training the layer is the identity.

    The noise is proportional to the input's scale, so a network cannot reduce it by scaling its
    activations. A unit's noise variance is at most `4 * lam` times its own variance, so features
    need no common scale.

    Args:
        lam: The noise's strength. It can be reassigned during training.
        shrinkage: The weight of the diagonal term, from 0 to 1.
        axis: The axis or axes that hold the units; positions along the others are further
            samples. None means all but the batch axis.
        seed: Makes the noise repeatable.
        shared: Give the whole batch one noise vector.
        independent: Draw a vector for each example, at a cost quadratic in their number.

    Example:

    >>> hidden = keras.layers.Dense(64, "relu")
    >>> model = keras.Sequential([hidden, AdditiveASNI(0.3), keras.layers.Dense(1)])
    """

    _is_additive = True

    def __init__(
        self,
        lam: float,
        shrinkage: float = 0.75,
        axis: Axis = None,
        seed: int | None = None,
        shared: bool = False,
        independent: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(lam, shared, axis, seed, independent, **kwargs)
        self.shrinkage = validate_float("shrinkage", shrinkage, maximum=1)

    def _get_covariance(
        self, x: Tensor, mask: Tensor, partition_count: int
    ) -> tuple[Covariance, Tensor]:
        batch, running_factor = self._create_factors(x, mask, partition_count)
        return ScaledCovariance(batch, running_factor, self.shrinkage), x

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "shrinkage": self.shrinkage}
