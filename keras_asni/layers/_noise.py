"""The Keras contract that the noise layers share."""

from typing import Any

import keras
from keras import ops

from keras_asni import _sampling
from keras_asni._namespaces import KERAS as xp
from keras_asni._seeds import ReplicaSeedGenerator, derive_seed
from keras_asni._types import Shape, Tensor
from keras_asni._validation import validate_integer
from keras_asni.covariances.base import Covariance
from keras_asni.layers._layout import Axis, Layout, standardize_axis
from keras_asni.layers._masking import MaskConsumer, validate_mask
from keras_asni.layers._state import LamLayer, get_dtype
from keras_asni.layers._torch_checkpointing import CheckpointedCalls


class NoiseLayer(MaskConsumer, LamLayer):
    """Perturbs its input in training: by default, multiplies it by noise from `N(1, lam * Sigma)`.

    A subclass defines `Sigma`. The layer has no weights, so that weights move freely between
    a model that uses it and the same model with `Dropout`.
    """

    _is_additive = False
    """If True, noise from `N(0, lam * Sigma)` is added to the input instead."""

    def __init__(
        self,
        lam: float,
        shared: bool,
        axis: Axis,
        seed: int | None,
        independent: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(lam, **kwargs)
        if shared and independent:
            raise ValueError("`shared` and `independent` cannot both be True.")
        self.shared, self.independent = bool(shared), bool(independent)
        self.axis = standardize_axis(axis)
        self.seed = None if seed is None else validate_integer("seed", seed, minimum=0)
        self.seed_generator = ReplicaSeedGenerator(
            None if self.seed is None else derive_seed(self.seed)
        )
        self._checkpointed_calls = CheckpointedCalls()
        self.supports_masking = True

    def _get_covariance(
        self, x: Tensor, mask: Tensor, partition_count: int
    ) -> tuple[Covariance, Tensor]:
        """Return `Sigma` for `x` of shape `(samples, *units)`, and its array as a tensor.

        If `partition_count` is over 1, that many draws are made and summed, so a
        `BatchCovariance` can take each from its own partition of the samples.
        """
        raise NotImplementedError

    def build(self, input_shape: Shape) -> None:
        Layout(self.axis, len(input_shape))

    def rematerialized_call(self, layer_call: Any, *args: Any, **kwargs: Any) -> Any:
        """Exclude the layer from rematerialization, which would update its state a second time."""
        return layer_call

    def call(self, inputs: Tensor, training: bool = False, mask: Tensor = None) -> Tensor:
        training, seed = self._checkpointed_calls.record_or_replay(training, self.seed_generator)
        if not training or inputs.shape[0] == 0:
            return inputs
        # Half precision overflows in the statistics, and its normal variates are biased. Float64
        # is used if Keras's ops preserve it, which depends on the backend and its settings.
        input_dtype = self._validate_input_dtype(inputs)
        dtype = get_dtype(ops.convert_to_tensor(inputs)) if input_dtype == "float64" else "float32"
        shape, layout = xp.shape(inputs), Layout(self.axis, len(inputs.shape))
        x = layout.gather(inputs if input_dtype == dtype else ops.cast(inputs, dtype))
        self._validate_mask_propagation(mask, training)
        if mask is not None:
            validate_mask(self, inputs, mask)
            mask = layout.gather_mask(mask, shape)
        with xp.disable_autocast(x):
            outputs = layout.scatter(self._inject_noise(x, mask, seed), shape)
        return outputs if input_dtype == dtype else ops.cast(outputs, input_dtype)

    def _inject_noise(self, x: Tensor, mask: Tensor, seed: keras.random.SeedGenerator) -> Tensor:
        """Perturb each sample of `x` with noise of covariance `lam * Sigma`."""
        sample_count = xp.shape(x)[0]
        is_small_batch = isinstance(sample_count, int) and sample_count <= _sampling.DRAW_COUNT
        is_mixed = not (self.shared or self.independent or is_small_batch)
        covariance, array = self._get_covariance(x, mask, _sampling.DRAW_COUNT if is_mixed else 1)
        noise = _sampling.Noise(covariance, self._read_state("scale", like=x), self._is_additive)
        if is_mixed:
            return noise.inject_mixed(x, mask, array, seed)
        return noise.inject_independent(x, mask, array, seed, 1 if self.shared else sample_count)

    def _validate_input_dtype(self, inputs: Tensor) -> str:
        """Return the dtype of `inputs`, if it is a dense floating-point tensor."""
        validate_dense_input(self, inputs)
        dtype = get_dtype(inputs)
        if "float" not in dtype:
            raise TypeError(
                f"{type(self).__name__} takes floating-point inputs, not integer or boolean ones. "
                "Cast them, or put it after the Embedding or Rescaling layer. "
                f"Received: dtype {dtype}"
            )
        return dtype

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        names = ("shared", "axis", "seed", "independent")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


def validate_dense_input(layer: LamLayer, inputs: Tensor) -> None:
    input_type, name = type(inputs).__name__, type(layer).__name__
    if input_type == "RaggedTensor":
        raise TypeError(f"{name} does not take ragged inputs. Pad them, and use a mask.")
    if input_type in ("SparseTensor", "BCOO", "BCSR") or getattr(inputs, "is_sparse", False):
        raise TypeError(
            f"{name} does not take sparse inputs. Make them dense, or put it after the first "
            "Dense layer."
        )
