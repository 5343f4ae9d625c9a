"""The loss that trains a CRF layer, and how it finds that layer's scores."""

import weakref
from typing import Any

import keras
from keras import ops

from keras_asni._keras_internals import is_tracing_shapes
from keras_asni._namespaces import KERAS
from keras_asni._types import Tensor
from keras_asni.layers._crf_lattice import Lattice

# The lattice is an attribute of the CRF's output, like a Keras mask. The loss therefore needs no
# reference to the layer, and can be saved and cloned.
_LATTICE_ATTRIBUTE = "_keras_asni_lattice"
_LATTICES_BY_TENSOR_ID: dict[int, Lattice] = {}  # For tensors that reject attributes.


def attach_lattice(outputs: Tensor, lattice: Lattice) -> None:
    """Make `lattice` available to a `CRFLoss` that receives `outputs`."""
    try:
        setattr(outputs, _LATTICE_ATTRIBUTE, lattice)
    except AttributeError:
        _LATTICES_BY_TENSOR_ID[id(outputs)] = lattice
        weakref.finalize(outputs, _LATTICES_BY_TENSOR_ID.pop, id(outputs), None)


@keras.saving.register_keras_serializable(package="keras_asni")
class CRFLoss(keras.losses.Loss):
    """Each sequence's negative log-likelihood under a `CRF` layer, plus its penalty in training.

    `y_true` holds tag indices of shape `(batch, steps)`, or one-hot tags. A sequence whose tags are
    all negative is unlabeled, and has the penalty alone. `y_pred` is the layer's own output.
    `sample_weight` has one weight for each sequence, which scales both terms.

    Args:
        reduction: As for any Keras loss. The default is the mean over the sequences.
        name: The loss's name.
        dtype: The dtype of the result.
    """

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str = "crf_loss",
        dtype: Any = None,
    ) -> None:
        super().__init__(reduction=reduction, name=name, dtype=dtype)

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Tensor:
        lattice = getattr(y_pred, _LATTICE_ATTRIBUTE, None) or _LATTICES_BY_TENSOR_ID.get(
            id(y_pred)
        )
        if lattice is None and is_tracing_shapes():  # Keras builds each loss on placeholders.
            return super().__call__(y_true, ops.sum(y_pred, axis=(1, 2)))
        if lattice is None:
            raise ValueError(
                "`y_pred` must be the direct output of a `CRF` layer. Put no layer after the CRF, "
                "and outside `fit` and `evaluate` pass `model(x)`, not `model.predict(x)`. "
                f"Received: y_pred of type {type(y_pred).__name__}"
            )
        if sample_weight is not None:
            sample_weight = ops.convert_to_tensor(sample_weight)
            if tuple(sample_weight.shape)[1:] not in ((), (1,)):
                raise ValueError(
                    "A CRF scores whole sequences, so it takes one weight for each, and no "
                    "`class_weight`. To exclude steps, mask them. Received: `sample_weight` of "
                    f"shape {tuple(sample_weight.shape)}"
                )
        # The base class would apply the step mask of `y_pred` to these per-sequence losses.
        with KERAS.disable_autocast(y_pred):
            losses = lattice.compute_losses(y_true)
        return super().__call__(losses, losses, sample_weight)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return y_pred
