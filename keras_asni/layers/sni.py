"""Noise with a fixed covariance."""

from typing import Any

import keras
from numpy.typing import ArrayLike

from keras_asni._types import Shape, Tensor
from keras_asni.covariances import Covariance
from keras_asni.layers._layout import Axis, Layout
from keras_asni.layers._noise import NoiseLayer
from keras_asni.layers._state import StructuredLayer


@keras.saving.register_keras_serializable(package="keras_asni")
class SNI(NoiseLayer, StructuredLayer):
    """Structured noise injection: a dropout whose noise has a covariance that you choose.

    In training, `outputs = inputs * r` with `r ~ N(1, lam * Sigma)`. Outside training the layer is
    the identity.

    Each example's noise has exactly that distribution. Different examples' noise is uncorrelated,
    but is mixed from 16 draws, so `Sigma` is sampled only 16 times per step.

    Args:
        lam: The noise's strength. It can be reassigned during training.
        covariance: `Sigma`: a structure from `keras_asni.covariances`, a positive semidefinite
            matrix over the flattened units, or None for the identity.
        shared: Give the whole batch one noise vector.
        axis: The axis or axes that hold the units; positions along the others are further
            samples. None means all but the batch axis.
        seed: Makes the noise repeatable.
        independent: Draw each example's noise independently.

    Example:

    >>> import numpy as np
    >>> from keras_asni import covariances
    >>> layer = SNI(0.2, covariances.Spatial(length_scale=4))
    >>> tuple(layer(np.ones((8, 32, 32, 3), "float32"), training=True).shape)
    (8, 32, 32, 3)

    Reference: Khalfaoui, Boyd and Vert (2019), Adaptive structured noise injection for shallow and
    deep neural networks.
    """

    def __init__(
        self,
        lam: float,
        covariance: Covariance | ArrayLike | None = None,
        shared: bool = False,
        axis: Axis = None,
        seed: int | None = None,
        independent: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(lam, shared, axis, seed, independent, **kwargs)
        self._set_covariance(covariance, axis)

    def build(self, input_shape: Shape) -> None:
        self._structure.validate_shape(
            Layout(self.axis, len(input_shape)).get_unit_shape(input_shape)
        )

    def _get_covariance(
        self, x: Tensor, mask: Tensor, partition_count: int
    ) -> tuple[Covariance, Tensor]:
        return self._get_covariance_and_array(x)
