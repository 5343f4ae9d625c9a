"""Dropout whose rate is a variable, so that one traced step serves every rate."""

from typing import Any

import keras
from keras import layers, ops

from keras_asni._types import Tensor
from keras_asni.layers._state import LamLayer

_SPATIAL_RANKS = {
    layers.SpatialDropout1D: 1,
    layers.SpatialDropout2D: 2,
    layers.SpatialDropout3D: 3,
}
DROPOUT_TYPES = (layers.Dropout, layers.GaussianDropout, *_SPATIAL_RANKS)


class TunableDropout(LamLayer):
    """Draws from the distribution of `layer`, one of `DROPOUT_TYPES`, with an assignable `lam`."""

    def __init__(self, layer: keras.Layer) -> None:
        super().__init__(layer.rate / (1 - layer.rate), name=layer.name, dtype=layer.dtype_policy)
        self.is_gaussian = isinstance(layer, layers.GaussianDropout)
        self.noise_shape = _get_noise_shape(layer)
        self.seed_generator = keras.random.SeedGenerator()
        self.supports_masking = True

    @property
    def rate(self) -> float:
        return self.lam / (1 + self.lam)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not training:
            return inputs
        shape = list(ops.shape(inputs))
        for axis, size in enumerate(self.noise_shape, -len(self.noise_shape)):
            shape[axis] = shape[axis] if size is None else size
        # Half precision would quantize the rate.
        scale = self._read_state("scale", like=ops.zeros((), "float32"))
        if self.is_gaussian:
            noise = 1 + scale * keras.random.normal(
                shape, dtype="float32", seed=self.seed_generator
            )
        else:
            gain = 1 + scale * scale  # The reciprocal of the probability of keeping a unit.
            uniform = keras.random.uniform(shape, dtype="float32", seed=self.seed_generator)
            noise = ops.where(uniform * gain < 1, gain, 0.0)
        return inputs * ops.cast(noise, inputs.dtype)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        structure = {"is_gaussian": self.is_gaussian, "noise_shape": self.noise_shape}
        return {"dtype": self.dtype_policy.name, **structure}


def _get_noise_shape(layer: keras.Layer) -> tuple[int | None, ...]:
    if (rank := _SPATIAL_RANKS.get(type(layer))) is None:
        return tuple(getattr(layer, "noise_shape", None) or ())
    if getattr(layer, "data_format", None) == "channels_first":
        return (None, None, *[1] * rank)
    return (None, *[1] * rank, None)
