"""Noise whose covariance is the batch's own."""

from typing import Any

import keras

from keras_asni._types import Tensor
from keras_asni._validation import validate_float
from keras_asni.covariances._batch import BatchCovariance
from keras_asni.covariances.base import Covariance
from keras_asni.layers._adaptive import AdaptiveLayer
from keras_asni.layers._layout import Axis


@keras.saving.register_keras_serializable(package="keras_asni")
class ASNI(AdaptiveLayer):
    """Adaptive structured noise injection: a dropout whose noise is correlated like the units.

    In training, `outputs = inputs * r` with `r ~ N(1, lam * Sigma)`, where `Sigma` is the
    covariance of the units over the batch. Gradients flow through `Sigma`. Outside training the
    layer is the identity.

    Each example's noise has exactly that distribution. Different examples' noise is uncorrelated,
    but is mixed from 16 draws, which keeps time and memory linear in the input's size. A batch of
    one example uses the covariance of recent batches.

    Args:
        lam: The noise's strength. It can be reassigned during training.
        shared: Give the whole batch one noise vector.
        normalize: Use the correlation matrix. The noise's variance is then `lam`, as in dropout at
            rate `lam / (1 + lam)`, whatever the scale of the inputs.
        shrinkage: Use `(1 - shrinkage) * Sigma + shrinkage * I`.
        axis: The axis or axes that hold the units; positions along the others are further
            samples. None means all but the batch axis.
        seed: Makes the noise repeatable.
        independent: Draw each example's noise independently, at a cost quadratic in their number.

    Example:

    >>> model = keras.Sequential([keras.layers.Dense(64, "relu"), ASNI(0.1), keras.layers.Dense(1)])
    >>> model.layers[1].lam = 0.05

    Reference: Khalfaoui, Boyd and Vert (2019), Adaptive structured noise injection for shallow and
    deep neural networks.
    """

    def __init__(
        self,
        lam: float,
        shared: bool = False,
        normalize: bool = False,
        shrinkage: float = 0.0,
        axis: Axis = None,
        seed: int | None = None,
        independent: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(lam, shared, axis, seed, independent, **kwargs)
        self.normalize = bool(normalize)
        self.shrinkage = validate_float("shrinkage", shrinkage, maximum=1)

    @property
    def _requires_batch_covariance(self) -> bool:
        return self.shrinkage < 1

    def _get_covariance(
        self, x: Tensor, mask: Tensor, partition_count: int
    ) -> tuple[Covariance, Tensor]:
        batch, running_factor = self._create_factors(x, mask, partition_count, self.normalize)
        return BatchCovariance(batch, running_factor, self.shrinkage), x

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "normalize": self.normalize, "shrinkage": self.shrinkage}
