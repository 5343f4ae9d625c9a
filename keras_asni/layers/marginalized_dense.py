"""An output layer that adds the expected loss increase of input noise, without sampling it."""

import math
from typing import Any

import keras
from keras import losses, ops

from keras_asni import _penalties
from keras_asni._namespaces import KERAS as xp
from keras_asni._types import Shape, Tensor
from keras_asni._validation import validate_integer
from keras_asni.covariances._serialization import is_input_covariance
from keras_asni.covariances.base import flatten_units
from keras_asni.layers import _score_noise
from keras_asni.layers._layout import Layout
from keras_asni.layers._masking import validate_mask
from keras_asni.layers._noise import validate_dense_input
from keras_asni.layers._output_layer import OutputLayer
from keras_asni.layers._state import StructuredLayer, get_dtype
from keras_asni.layers._training_step import TrainingStep

_LOSSES_BY_ACTIVATION = {
    "linear": [losses.MeanSquaredError],
    "sigmoid": [losses.BinaryCrossentropy],
    "softmax": [losses.CategoricalCrossentropy, losses.SparseCategoricalCrossentropy],
}


@keras.saving.register_keras_serializable(package="keras_asni")
class MarginalizedDense(OutputLayer, StructuredLayer):
    """A model's last `Dense` layer, with the noise of `SNI` or `ASNI` on its input marginalized.

    The outputs are those of `Dense`. In training, the layer also adds to the loss what multiplying
    its input by noise from `N(1, lam * Sigma)` would add on average: exactly for squared error, and
    to second order for cross-entropy. `fit` weights each row's penalty like its loss. To
    learn from unlabeled rows too, compile with `LabelledLoss`.

    Args:
        units: The number of outputs.
        activation: None for squared error, `"sigmoid"` for binary cross-entropy, or `"softmax"` for
            categorical cross-entropy.
        lam: The noise's strength. It can be reassigned during training.
        covariance: `Sigma`: what `SNI` takes, or `"batch"` for that of `ASNI`.
        axis: -1 acts on the last axis, as `Dense` does. None acts on whole examples, as `Flatten`
            and `Dense` do.
        use_bias: As in `Dense`. The bias gets no noise.
        kernel_initializer: As in `Dense`.
        bias_initializer: As in `Dense`.
        kernel_regularizer: As in `Dense`.

    Example:

    >>> head = MarginalizedDense(10, "softmax", lam=0.5)
    >>> model = keras.Sequential([keras.layers.Dense(64, "relu"), head])
    >>> model.compile("adam", "sparse_categorical_crossentropy")

    Reference: Wager, Wang and Liang (2013), Dropout training as adaptive regularization.
    """

    def __init__(
        self,
        units: int,
        activation: Any = None,
        *,
        lam: float,
        covariance: Any = None,
        axis: int | None = -1,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(lam, **kwargs)
        self.activation = keras.activations.get(activation)
        self._activation_name = next(
            (n for n in _LOSSES_BY_ACTIVATION if keras.activations.get(n) is self.activation), ""
        )
        if not self._activation_name:
            raise ValueError(
                '`activation` must be None, "sigmoid" or "softmax", because the layer must be the '
                f"model's last. Received: activation={activation!r}"
            )
        if axis not in (-1, None):
            raise ValueError(f"`axis` must be -1 or None. Received: axis={axis!r}")
        self.units = validate_integer(
            "units", units, minimum=2 if self._activation_name == "softmax" else 1
        )
        self.axis, self.use_bias = axis, bool(use_bias)
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.bias_initializer = keras.initializers.get(bias_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self._is_adaptive = is_input_covariance(covariance, "batch")
        self._set_covariance(None if self._is_adaptive else covariance, axis)
        self.supports_masking = True

    @property
    def covariance(self) -> Any:
        """The structure that the noise follows, or `"batch"`."""
        return "batch" if self._is_adaptive else self._get_loaded_covariance()

    def build(self, input_shape: Shape) -> None:
        shape = Layout(self.axis, len(input_shape)).get_unit_shape(input_shape)
        if len(input_shape) < 2 or None in shape:
            raise ValueError(
                f"MarginalizedDense needs a batch of inputs of known size along axis={self.axis}. "
                f"Received: shape {input_shape}"
            )
        self._structure.validate_shape(shape)
        self.input_spec = keras.InputSpec(min_ndim=2, axes=dict(enumerate(shape, -len(shape))))
        self.kernel = self.add_weight(
            name="kernel",
            shape=(math.prod(shape), self.units),
            initializer=self.kernel_initializer,
            regularizer=self.kernel_regularizer,
        )
        if self.use_bias:
            self.bias = self.add_weight(
                name="bias", shape=(self.units,), initializer=self.bias_initializer
            )

    def call(self, inputs: Tensor, training: bool = False, mask: Tensor = None) -> Tensor:
        validate_dense_input(self, inputs)
        validate_mask(self, inputs, mask)
        self._validate_mask_propagation(mask, training)
        scores = ops.matmul(inputs if self.axis else flatten_units(inputs), self.kernel)
        if self.use_bias:
            scores = ops.add(scores, self.bias)
        if training and inputs.shape[0] != 0:
            step = TrainingStep.find(self)
            step.validate_loss(_LOSSES_BY_ACTIVATION[self._activation_name])
            with xp.disable_autocast(scores):
                penalties = self._compute_penalties(inputs, scores, mask)
            self.add_loss(step.reduce_penalties(penalties, self.compute_mask(inputs, mask)))
        return self.activation(scores)

    def _compute_penalties(self, inputs: Tensor, scores: Tensor, mask: Tensor) -> Tensor:
        """Return each row's penalty, in at least float32 because the squares overflow float16."""
        dtype = "float64" if get_dtype(scores) == "float64" else "float32"
        layout = Layout(self.axis, len(inputs.shape))
        x, kernel = layout.gather(xp.cast(inputs, dtype)), ops.cast(self.kernel, dtype)
        p = self.activation(xp.reshape(xp.cast(scores, dtype), (-1, self.units)))
        if mask is not None:
            mask = layout.gather_mask(mask, xp.shape(inputs))
            x = xp.zero_masked(x, mask)
        if self._is_adaptive:
            noise: Any = _score_noise.create_adaptive_noise(x, mask)
        else:
            noise = _score_noise.create_structured_noise(x, *self._get_covariance_and_array(x))
        kernel = kernel * self._read_state("scale", like=x)
        variances = noise.compute_score_variances(kernel)
        if self._activation_name == "softmax":
            shared_variances = noise.compute_row_variances(p @ xp.transpose(kernel))
            penalties = _penalties.compute_softmax_penalty(xp, p, variances, shared_variances)
        # Keras averages these two losses over the outputs.
        elif self._activation_name == "sigmoid":
            penalties = _penalties.compute_logistic_penalty(xp, p, variances) / self.units
        else:
            penalties = _penalties.compute_squared_error_penalty(xp, variances) / self.units
        return xp.reshape(penalties, xp.shape(scores)[:-1])

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor) -> Tensor:
        return previous_mask if self.axis else None

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[: self.axis or 1], self.units)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            **({"covariance": "batch"} if self._is_adaptive else {}),
            **{name: getattr(self, name) for name in ("units", "axis", "use_bias")},
            "activation": self._activation_name,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
            "bias_initializer": keras.initializers.serialize(self.bias_initializer),
            "kernel_regularizer": keras.regularizers.serialize(self.kernel_regularizer),
        }
