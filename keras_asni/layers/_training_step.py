"""The sample weights, losses and model structure that a penalty depends on.

`add_loss` receives neither the sample weights nor the loss, and Keras has no hook that passes them
to a layer, so they are read from the running `Model.train_step`. A custom training loop has no
`train_step`, and gives all rows the same weight.
"""

from collections.abc import Collection
from itertools import pairwise
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_asni import _keras_internals as internals
from keras_asni._namespaces import KERAS as xp
from keras_asni._structures import get_leaves
from keras_asni._types import Tensor
from keras_asni.layers._masking import is_graph_model
from keras_asni.layers.labelled import LabelledLoss, align_sample_weight, resolve_loss

_MEAN_REDUCTIONS = ("sum_over_batch_size", "mean")
_VALUE_PRESERVING_OPERATIONS = ("Cast", "ExpandDims", "Flatten", "Identity", "Reshape", "Squeeze")


class TrainingStep(NamedTuple):
    """The running `train_step`, as seen by `layer`. The lists are empty if there is none."""

    layer: keras.Layer
    losses: list[Any]
    labels: list[Tensor]
    sample_weights: list[Tensor]

    @classmethod
    def find(cls, layer: keras.Layer) -> "TrainingStep":
        """Return the step that is calling `layer`, if `layer` produces an output of its model."""
        model, batch = internals.find_train_step_arguments() or (None, ())
        # JAX's trainer bypasses the model's `__call__`, so the model may not be an enclosing layer.
        _validate_is_last([model, *internals.get_enclosing_layers()], layer)
        if not isinstance(batch, tuple | list) or len(batch) > 3:
            raise ValueError(
                f"{_describe_layer(layer)} cannot find the sample weights. The last argument of "
                "`train_step` must be `(x, y)` or `(x, y, sample_weight)`, and must not be "
                f"reassigned or deleted before the forward pass. Received: {type(batch).__name__}"
            )
        _, labels, sample_weights = (*batch, None, None, None)[:3]
        structures = getattr(model, "loss", None), labels, sample_weights
        losses, labels, sample_weights = map(get_leaves, structures)
        return cls(layer, [resolve_loss(loss) for loss in losses], labels, sample_weights)

    def validate_loss(self, loss_classes: Collection[type]) -> None:
        """Raise if the mean penalty for one of `loss_classes` would be wrong in this step."""
        description = _describe_layer(self.layer)
        if len(self.sample_weights) > 1:
            raise ValueError(
                f"{description} cannot determine which output's sample weights apply to it. To "
                "weight a model with several outputs, use `SNI` or `ASNI` before a `Dense` layer."
            )
        losses = [loss.loss if isinstance(loss, LabelledLoss) else loss for loss in self.losses]
        compatible = [
            loss for loss in losses if type(loss) in loss_classes or not _is_builtin_loss(loss)
        ]
        if losses and not compatible:
            expected = " or ".join(loss_class.__name__ for loss_class in loss_classes)
            raise ValueError(
                f"{description} adds the penalty for {expected}. Its `activation` selects the "
                'penalty: None for squared error, "sigmoid" or "softmax" for cross-entropy. '
                f"Received: loss={self.losses}"
            )
        reductions = [getattr(loss, "reduction", "mean") for loss in compatible]
        if reductions and not any(reduction in _MEAN_REDUCTIONS for reduction in reductions):
            raise ValueError(
                f"{description} adds a mean over the batch, so the loss must keep its default "
                f"`reduction`. Received: reduction={reductions[0]!r}"
            )

    def reduce_penalties(self, penalties: Tensor, mask: Tensor) -> Tensor:
        """Reduce the per-row `penalties` as Keras reduces per-row losses."""
        if self.sample_weights:
            weights = align_sample_weight(self.sample_weights[0], like=penalties)
            weight_count, row_count = weights.shape[0], penalties.shape[0]
            if None not in (weight_count, row_count) and weight_count != row_count:
                raise ValueError(
                    f"{_describe_layer(self.layer)} needs one input row for each `sample_weight` "
                    f"of the batch. Received: {row_count} rows and {weight_count} weights"
                )
            penalties = penalties * weights
        mask = xp.ones_like(penalties) if mask is None else ops.cast(mask, penalties.dtype)
        mean = xp.sum(penalties * mask) / ops.maximum(xp.sum(mask), 1.0)
        if len(self.labels) == 1 and self.losses and all(map(_is_builtin_loss, self.losses)):
            # A built-in loss may cast a NaN label to class 0 with no error, so propagate the NaN.
            has_nan = xp.any(ops.isnan(ops.cast(self.labels[0], "float32")))
            mean = mean + ops.cast(ops.where(has_nan, float("nan"), 0.0), mean.dtype)
        return mean


def _validate_is_last(enclosing_layers: list[Any], layer: keras.Layer) -> None:
    """Raise unless each graph model in `enclosing_layers` returns the output of the next one."""
    for parent, child in pairwise([*enclosing_layers, layer]):
        if isinstance(parent, keras.layers.TimeDistributed):
            raise ValueError(
                "TimeDistributed would add the penalty once for each step. Remove it: "
                f"{_describe_layer(layer)} already applies to each position of a sequence."
            )
        if not (is_graph_model(parent) and child in parent.layers):
            continue
        outputs = getattr(parent, "outputs", None)  # An unbuilt Sequential model has none.
        output_layers = map(_find_output_producer, outputs) if outputs else parent.layers[-1:]
        if child not in output_layers:
            raise ValueError(
                f"{_describe_layer(layer)} must be the last layer, because its penalty assumes "
                f"that the loss receives its output, but model {parent.name!r} transforms that "
                "output. Remove the later layers, or use `SNI` or `ASNI` before a `Dense` layer."
            )


def _find_output_producer(tensor: keras.KerasTensor) -> Any:
    """Return the last operation that changes the values of `tensor`."""
    producer, inputs = internals.get_producer(tensor)
    if type(producer).__name__ in _VALUE_PRESERVING_OPERATIONS:
        return _find_output_producer(inputs[0])
    return producer


def _describe_layer(layer: keras.Layer) -> str:
    return f"{type(layer).__name__} layer {layer.name!r}"


def _is_builtin_loss(loss: Any) -> bool:
    return str(getattr(loss, "__module__", "")).startswith("keras.")
