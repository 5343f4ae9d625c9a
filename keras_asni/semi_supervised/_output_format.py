"""How a classifier's outputs and labels map to categorical distributions."""

from typing import Any, NamedTuple, Self

import keras
from keras import losses, ops

from keras_asni._types import Tensor
from keras_asni.layers.labelled import resolve_loss

_CATEGORICAL_LOSSES = (
    losses.SparseCategoricalCrossentropy,
    losses.CategoricalCrossentropy,
    losses.CategoricalFocalCrossentropy,
)
_BINARY_LOSSES = (losses.BinaryCrossentropy, losses.BinaryFocalCrossentropy)


class OutputFormat(NamedTuple):
    """Converts outputs of shape `(..., width)` to the shape `(rows, groups, classes)`.

    A softmax output is one group of `width` classes. A sigmoid output is `width` groups of two.
    """

    is_binary: bool
    from_logits: bool

    @classmethod
    def infer(cls, compiled_loss: Any, base_model: keras.Model) -> Self:
        """Read the format from a cross-entropy loss, or from the activation under a custom loss."""
        (loss,) = map(resolve_loss, keras.tree.flatten(compiled_loss))
        if getattr(loss, "reduction", None) == "sum" or getattr(loss, "axis", -1) != -1:
            raise ValueError(
                "SemiSupervisedModel needs a loss that is a mean over the batch, with the classes "
                f"on the last axis. Received: loss={loss.get_config()}"
            )
        if isinstance(loss, _CATEGORICAL_LOSSES + _BINARY_LOSSES):
            return cls(isinstance(loss, _BINARY_LOSSES), loss.get_config()["from_logits"])
        activation = getattr(base_model.layers[-1], "activation", None)
        is_custom = not str(getattr(loss, "__module__", "keras.")).startswith("keras.")
        if is_custom and activation in (keras.activations.sigmoid, keras.activations.softmax):
            return cls(activation is keras.activations.sigmoid, from_logits=False)
        raise ValueError(
            "SemiSupervisedModel trains classifiers, and does not support regression. Compile it "
            "with a binary or categorical cross-entropy, or with a custom loss on a last layer "
            f"whose activation is sigmoid or softmax. Received: loss={compiled_loss!r}"
        )

    def convert_to_logits(self, outputs: Tensor) -> Tensor:
        values = ops.reshape(ops.cast(outputs, "float32"), (-1, get_width(outputs)))
        if not self.from_logits:
            return ops.log(ops.maximum(self.expand_groups(values), keras.config.epsilon()))
        return self.expand_groups(values / 2 if self.is_binary else values, total=0.0)

    def convert_to_indicators(self, labels: Tensor, outputs: Tensor) -> Tensor:
        """Return one-hot `labels`. A class index outside the output's range gives only zeros."""
        width = get_width(outputs)
        is_dense = len(labels.shape) == len(outputs.shape) and labels.shape[-1] == width
        if self.is_binary or is_dense:
            return self.expand_groups(ops.reshape(ops.cast(labels, "float32"), (-1, width)))
        indices = ops.reshape(ops.cast(labels, "int32"), (-1, 1, 1))
        return ops.cast(indices == ops.arange(width, dtype="int32"), "float32")

    def expand_groups(self, values: Tensor, total: Any = 1.0) -> Tensor:
        """Map `(..., width)` to `(..., groups, classes)`. A binary group sums to `total`."""
        if self.is_binary:
            return ops.stack([total - values, values], axis=-1)
        return ops.expand_dims(values, -2)

    def collapse_groups(self, values: Tensor) -> Tensor:
        """Invert `expand_groups`."""
        return values[..., 1] if self.is_binary else values[..., 0, :]


def get_width(outputs: Tensor) -> int:
    """Return the number of outputs for each row or token."""
    return int(outputs.shape[-1]) if len(outputs.shape) > 1 else 1
