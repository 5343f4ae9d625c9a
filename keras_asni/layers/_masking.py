"""Mask propagation and validation for the layers that read a mask.

In Keras 3.16, recurrent layers and `TimeDistributed` can compute an output mask, but they set
`supports_masking = False`, so Keras discards it. `MaskConsumer` sets that public property to True
on the instances that precede it, and `StrictMaskConsumer` on convolutions too. No Keras class is
modified.
"""

import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import keras
from keras import layers

from keras_asni import _keras_internals as internals
from keras_asni._types import Tensor

_SEQUENCE_LAYER_TYPES = (layers.RNN, layers.Bidirectional, layers.TimeDistributed)
_WINDOW_LAYER_TYPES = (
    layers.AveragePooling1D,
    layers.Conv1D,
    layers.DepthwiseConv1D,
    layers.MaxPooling1D,
    layers.SeparableConv1D,
)
_INSPECTED_MODELS: "weakref.WeakSet[keras.Layer]" = weakref.WeakSet()


class MaskConsumer(keras.layers.Layer):
    """Base class of a layer that must receive the mask of its input, even after a recurrent layer.

    A subclass's `call` takes `mask`, and passes it to `validate_mask` and to
    `_validate_mask_propagation`. The latter raises only in training, so a stored model always loads
    and predicts.
    """

    _missing_mask_cause: str | None = None
    _invalid_mask_cause: str | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        inputs = args[0] if args else kwargs.get("inputs")
        if is_symbolic := isinstance(inputs, keras.KerasTensor):  # A new graph.
            self._missing_mask_cause = self._invalid_mask_cause = None
        if kwargs.get("mask") is None and _is_sequence(inputs):
            if is_symbolic:
                self._inspect_graph(inputs)
            else:
                _enable_masking_in_subclassed_model(self)
        return super().__call__(*args, **kwargs)

    def _inspect_graph(self, inputs: keras.KerasTensor) -> None:
        self._invalid_mask_cause = _enable_masking_in_graph(inputs, _discards_mask)

    def _validate_mask_propagation(self, mask: Tensor, training: bool) -> None:
        """Raise in training if `mask` does not mark the steps that the model masks."""
        cause = self._invalid_mask_cause or (mask is None and self._missing_mask_cause)
        if not cause or internals.is_tracing_shapes():
            return
        # `fit` does not pass `training` to a subclassed model whose `call` has no such parameter.
        if training or internals.find_train_step_arguments():
            raise ValueError(
                f"{cause}, so {type(self).__name__} layer {self.name!r} would train on padding. "
                "Call it with `mask=`, of shape (batch, steps) and False at its input's padding, "
                "in a Functional or subclassed model: `layer(x, mask=ops.not_equal(tokens, 0))`."
            )


class StrictMaskConsumer(MaskConsumer):
    """Base class of a layer that refuses to train if any operation discards its model's mask."""

    _masks_through_windows = True
    """False in a layer that version 0.1 stored, whose predictions must not change."""

    def _inspect_graph(self, inputs: keras.KerasTensor) -> None:
        def can_enable_masking(layer: keras.Layer) -> bool:
            return _discards_mask(layer) or (self._masks_through_windows and _keeps_steps(layer))

        reversal_cause = _enable_masking_in_graph(inputs, can_enable_masking)
        self._missing_mask_cause = _describe_missing_mask(_find_upstream_layers(inputs))
        self._invalid_mask_cause = reversal_cause or _describe_overwritten_mask(inputs)

    def _validate_mask_propagation(self, mask: Tensor, training: bool) -> None:
        if mask is None and not self._missing_mask_cause:
            # A subclassed model has no graph, and a nested model's graph ends at its own input.
            parents = [layer for layer in internals.get_enclosing_layers() if layer is not self]
            if parents and not (is_graph_model(parents[0]) and self in parents[0].layers):
                self._missing_mask_cause = _describe_missing_mask(_iterate_layers(parents[0]))
        super()._validate_mask_propagation(mask, training)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "masks_through_windows": self._masks_through_windows}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        arguments = dict(config)
        masks_through_windows = arguments.pop("masks_through_windows", False)
        layer = cls(**arguments)
        layer._masks_through_windows = masks_through_windows
        return layer


def validate_mask(layer: keras.Layer, inputs: Tensor, mask: Tensor) -> None:
    """Raise unless `mask` is None or its shape equals the leading dimensions of `inputs`."""
    if mask is None:
        return
    input_shape, mask_shape = tuple(inputs.shape), tuple(mask.shape)
    if len(mask_shape) > len(input_shape) or any(
        isinstance(expected, int) and isinstance(actual, int) and expected != actual
        for expected, actual in zip(input_shape, mask_shape, strict=False)
    ):
        raise ValueError(
            f"The `mask` of layer {layer.name!r} must match the leading dimensions of `inputs`. "
            f"Received: mask.shape={mask_shape}, inputs.shape={input_shape}"
        )


def is_graph_model(layer: keras.Layer) -> bool:
    """Return whether `layer` is a Functional or Sequential model."""
    return isinstance(layer, keras.Function | keras.Sequential)


def _iterate_upstream(
    inputs: keras.KerasTensor, is_traversable: Callable[[Any], bool]
) -> Iterator[tuple[Any, list[keras.KerasTensor]]]:
    """Yield the operation and the inputs of each node on a path of sequences to `inputs`."""
    pending, visited = [inputs], set()
    while pending:
        tensor = pending.pop()
        if id(tensor) in visited or not _is_sequence(tensor):
            continue
        visited.add(id(tensor))
        producer, producer_inputs = internals.get_producer(tensor)
        yield producer, producer_inputs
        if is_traversable(producer):
            pending += producer_inputs


def _find_upstream_layers(
    inputs: keras.KerasTensor, is_traversable: Callable[[Any], bool] = lambda _: True
) -> list[keras.Layer]:
    """Return the layers on a path of sequences to `inputs`, with their sublayers."""
    return [
        layer
        for producer, _ in _iterate_upstream(inputs, is_traversable)
        if isinstance(producer, keras.Layer)
        for layer in _iterate_layers(producer)
    ]


def _enable_masking_in_graph(
    inputs: keras.KerasTensor, can_enable_masking: Callable[[keras.Layer], bool]
) -> str | None:
    """Enable masking on each path that can carry a mask to `inputs`, or return why it is wrong."""
    upstream_layers = _find_upstream_layers(
        inputs, lambda producer: _can_propagate_mask(producer) or can_enable_masking(producer)
    )
    if _find_mask_source(upstream_layers):
        for layer in upstream_layers:
            if getattr(layer, "go_backwards", False):
                return (
                    f"Layer {layer.name!r} has `go_backwards=True`, which reverses its output but "
                    "not the mask"
                )
    for layer in filter(can_enable_masking, upstream_layers):
        layer.supports_masking = True
    return None


def _describe_missing_mask(model_layers: Iterable[keras.Layer]) -> str | None:
    if (source := _find_mask_source(model_layers)) is None:
        return None
    return f"A later layer or operation discards the mask of layer {source.name!r}"


def _describe_overwritten_mask(inputs: keras.KerasTensor) -> str | None:
    """Describe a `Concatenate` of masked and unmasked features, whose output mask is all True."""
    for producer, branches in _iterate_upstream(inputs, _can_propagate_mask):
        if isinstance(producer, layers.Concatenate) and producer.axis in (-1, 2):
            branch_layers = (_find_upstream_layers(x, _can_propagate_mask) for x in branches)
            if len({_find_mask_source(branch) is None for branch in branch_layers}) > 1:
                return f"Layer {producer.name!r} has an unmasked input, which unmasks every step"
    return None


def _enable_masking_in_subclassed_model(consumer: keras.Layer) -> None:
    """Enable masking in the whole running model, because a subclassed `call` has no graph.

    This takes effect from the next call, so it is valid only while Keras builds the model on
    placeholders. In a call on data, the mask is already lost.
    """
    enclosing_layers = internals.get_enclosing_layers()
    if all(map(is_graph_model, enclosing_layers)) or enclosing_layers[0] in _INSPECTED_MODELS:
        return
    model_layers = list(_iterate_layers(enclosing_layers[0]))
    for layer in filter(_discards_mask, model_layers):
        if getattr(layer, "go_backwards", False):
            continue  # The model must reverse this output, and its mask, in its own code.
        if not internals.is_tracing_shapes() and _find_mask_source(model_layers):
            raise ValueError(
                f"Layer {layer.name!r} discards its mask, so layer {consumer.name!r} would treat "
                f"padding as data. Set `supports_masking = True` on layer {layer.name!r} after "
                f"creating it, or pass `mask=` to layer {consumer.name!r}."
            )
        layer.supports_masking = True
    _INSPECTED_MODELS.add(enclosing_layers[0])


def _iterate_layers(layer: keras.Layer) -> Iterator[keras.Layer]:
    """Yield `layer` and its sublayers, except those that a sequence layer wraps."""
    yield layer
    if not isinstance(layer, _SEQUENCE_LAYER_TYPES):
        for sublayer in internals.get_sublayers(layer, recursive=False):
            yield from _iterate_layers(sublayer)


def _is_sequence(tensor: Tensor) -> bool:
    return len(getattr(tensor, "shape", ())) >= 3


def _discards_mask(layer: keras.Layer) -> bool:
    """Return whether `layer` keeps the time axis of its input but discards the mask."""
    if not isinstance(layer, _SEQUENCE_LAYER_TYPES) or layer.supports_masking:
        return False
    wrapped = layer.layer if isinstance(layer, layers.TimeDistributed) else layer
    return bool(getattr(wrapped, "return_sequences", True))


def _keeps_steps(layer: keras.Layer) -> bool:
    """Return whether `layer` is a convolution or pooling whose output step t is input step t."""
    return (
        isinstance(layer, _WINDOW_LAYER_TYPES)
        and layer.data_format == "channels_last"
        and tuple(layer.strides) == (1,)
        and (layer.padding != "valid" or getattr(layer, "kernel_size", None) == (1,))
    )


def _can_propagate_mask(operation: Any) -> bool:
    """Return whether `operation` is a layer that supports masking, or whose sublayers may."""
    return isinstance(operation, keras.Layer) and (
        operation.supports_masking or len(list(_iterate_layers(operation))) > 1
    )


def _find_mask_source(model_layers: Iterable[keras.Layer]) -> keras.Layer | None:
    sources = (
        layer
        for layer in model_layers
        if isinstance(layer, layers.Masking) or getattr(layer, "mask_zero", False)
    )
    return next(sources, None)
