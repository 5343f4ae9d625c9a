"""The forward passes of one training step."""

from typing import Any

import keras
from keras import ops

from keras_asni._types import Tensor


class ForwardPasses:
    """Runs a clean pass on the unlabeled rows, and a noisy pass on all rows."""

    def __init__(self) -> None:
        self._read_mask, self._attach_mask = _MaskReader(), _MaskWriter()

    def run(
        self, model: keras.Model, labeled: Any, unlabeled: Any, training: bool
    ) -> dict[str, Tensor]:
        """Return the outputs `clean`, `labeled` and `unlabeled`, and any masks of the last two."""
        # The scope discards the clean pass's losses and updates, and records no gradient.
        with keras.StatelessScope([(v, ops.stop_gradient(v.value)) for v in model.variables]):
            clean = ops.stop_gradient(model(unlabeled, training=False))
        clean, unlabeled = _replace_undefined_rows(clean, unlabeled)
        results = {"clean": clean}
        if _can_concatenate(labeled, unlabeled):
            # One pass gives batch normalization and the noise layers one batch of both sets.
            inputs = keras.tree.map_structure(lambda *x: ops.concatenate(x), labeled, unlabeled)
            outputs = model(inputs, training=training)
            row_count = ops.shape(keras.tree.flatten(labeled)[0])[0]
            results |= {"labeled": outputs[:row_count], "unlabeled": outputs[row_count:]}
            if masks := self._read_mask(outputs):
                results["labeled_mask"] = masks[0][:row_count]
                results["unlabeled_mask"] = masks[0][row_count:]
                results["labeled"] = self._attach_mask([results["labeled"], masks[0][:row_count]])
            return results
        for name, inputs in {"labeled": labeled, "unlabeled": unlabeled}.items():
            results[name] = model(inputs, training=training)
            if masks := self._read_mask(results[name]):
                results[f"{name}_mask"] = masks[0]
        return results


def _replace_undefined_rows(outputs: Tensor, inputs: Any) -> Any:
    """Replace each row whose output is NaN by another row, so that it cannot reach the weights.

    An empty text is such a row: the mean over its unmasked tokens is 0 / 0.
    """
    is_undefined = ops.any(ops.isnan(ops.reshape(outputs, (ops.shape(outputs)[0], -1))), axis=1)
    substitute = ops.argmin(ops.cast(is_undefined, "int32"))
    indices = ops.where(is_undefined, substitute, ops.arange(ops.shape(outputs)[0], dtype="int32"))
    return keras.tree.map_structure(lambda x: ops.take(x, indices, axis=0), (outputs, inputs))


def _can_concatenate(labeled: Any, unlabeled: Any) -> bool:
    """Return False for sequences that may be padded to different lengths."""
    pairs = zip(keras.tree.flatten(labeled), keras.tree.flatten(unlabeled), strict=True)
    shapes = [(tuple(a.shape[1:]), tuple(b.shape[1:])) for a, b in pairs]
    return all(first == second and None not in first for first, second in shapes)


class _MaskLayer(keras.layers.Layer):
    """Keras passes masks to layers only, so reading or setting one needs a layer."""

    def __init__(self) -> None:
        super().__init__(autocast=False)
        self.built = True


class _MaskReader(_MaskLayer):
    def call(self, inputs: Tensor, mask: Tensor = None) -> list[Tensor]:
        return [] if mask is None else [mask]

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor = None) -> None:
        return None


class _MaskWriter(_MaskLayer):
    def call(self, inputs: list[Tensor]) -> Tensor:
        return inputs[0]

    def compute_mask(self, inputs: list[Tensor], previous_mask: Tensor = None) -> Tensor:
        return inputs[1]
