"""Reading a model's activations, once or periodically during training."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
from keras import tree
from numpy.typing import NDArray

from keras_asni._keras_internals import get_sublayers
from keras_asni._validation import validate_integer
from keras_asni.diagnostics.measures import summarize_activations

if TYPE_CHECKING:
    import pandas as pd

_BATCH_SIZE = 256


def activations(model: keras.Model, layers: str | Sequence[str], x: Any) -> dict[str, NDArray[Any]]:
    """Return the outputs of the named layers on `x`, by name, with noise turned off.

    The layers may be at any depth of a Sequential, Functional or subclassed model.
    """
    monitored = {
        name: _find_layer(model, name) for name in ([layers] if isinstance(layers, str) else layers)
    }
    x = tree.map_structure(np.asarray, x)
    outputs: dict[str, list[NDArray[Any]]] = {name: [] for name in monitored}
    batch_offsets = range(0, len(tree.flatten(x)[0]), _BATCH_SIZE)
    instance_calls = {name: vars(layer).get("call") for name, layer in monitored.items()}
    try:
        for name, layer in monitored.items():
            vars(layer)["call"] = _wrap_with_recorder(layer.call, outputs[name])
        for offset in batch_offsets:
            model(tree.map_structure(lambda a, i=offset: a[i : i + _BATCH_SIZE], x), training=False)
    finally:
        for name, layer in monitored.items():
            vars(layer).pop("call", None)
            vars(layer).update({"call": instance_calls[name]} if instance_calls[name] else {})
    for name, batches in outputs.items():
        if len(batches) != len(batch_offsets):
            raise ValueError(
                f"The model must call layer {name!r} exactly once per batch. "
                f"Received: {len(batches)} calls for {len(batch_offsets)} batches"
            )
    return {name: np.concatenate(batches) for name, batches in outputs.items()}


def _find_layer(model: keras.Model, name: str) -> keras.Layer:
    layers = get_sublayers(model, recursive=True)
    matches = [layer for layer in layers if layer.name == name]
    if len(matches) != 1:
        raise ValueError(
            f"The model has {len(matches)} layers named {name!r}, and must have one. Its layers: "
            f"{[layer.name for layer in layers]}"
        )
    return matches[0]


def _wrap_with_recorder(
    call: Callable[..., Any], batches: list[NDArray[Any]]
) -> Callable[..., Any]:
    def record_outputs(*args: Any, **kwargs: Any) -> Any:
        outputs = call(*args, **kwargs)
        # A recurrent layer that returns its state has its output first.
        batches.append(keras.ops.convert_to_numpy(tree.flatten(outputs)[0]))
        return outputs

    return record_outputs


class ActivationMonitor(keras.callbacks.Callback):
    """Records the correlation norm, dead units and sparsity of some layers during `fit`.

    Args:
        layers: The layers' names.
        x: The inputs to measure on. About a thousand examples are enough.
        every: Steps between measurements. The first is taken before training.
        max_points: When there would be more measurements than this, every other one is dropped and
            `every` doubles, so memory is bounded however long training runs.
    """

    def __init__(
        self, layers: str | Sequence[str], x: Any, every: int = 100, max_points: int = 1000
    ) -> None:
        super().__init__()
        self.layers, self.x = layers, x
        self.every = validate_integer("every", every, minimum=1)
        self.max_points = validate_integer("max_points", max_points, minimum=2)
        self._measurements: list[list[dict[str, Any]]] = []
        self._step = self._epoch_start = self._last_measured_step = 0

    def frame(self) -> "pd.DataFrame":
        """Return one row per step and layer: `norm`, `dead`, `units` and `sparsity`."""
        import pandas as pd

        columns = ["step", "layer", "norm", "dead", "units", "sparsity"]
        return pd.DataFrame(
            [row for measurement in self._measurements for row in measurement], columns=columns
        )

    def on_train_begin(self, logs: Any = None) -> None:
        if not self._measurements:  # A second `fit` continues the count.
            self._record_measurement()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch_start = self._step

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        # Under `steps_per_execution`, the last call of an epoch reports a full set of steps.
        self._step = self._epoch_start + min(batch + 1, self.params.get("steps") or batch + 1)
        if self._step // self.every > self._last_measured_step // self.every:
            self._record_measurement()

    def _record_measurement(self) -> None:
        self._last_measured_step = self._step
        outputs = activations(self.model, self.layers, self.x)
        self._measurements.append(
            [
                {"step": self._step, "layer": name, **summarize_activations(values)}
                for name, values in outputs.items()
            ]
        )
        if len(self._measurements) > self.max_points:
            self._measurements, self.every = self._measurements[::2], 2 * self.every
