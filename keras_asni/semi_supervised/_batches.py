"""Training batches that pair labeled rows with unlabeled ones."""

from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from keras_asni._structures import get_leaves
from keras_asni.semi_supervised._sources import Batch, Source

LABELED, UNLABELED = "keras_asni_labeled", "keras_asni_unlabeled"
"""The keys of a paired batch's `x`."""


def is_paired(x: Any) -> bool:
    return isinstance(x, Mapping) and UNLABELED in x


def create_paired_batches(
    labeled: Source, unlabeled: Source, class_weight: Mapping[int, float] | None
) -> Any:
    """Return an endless input for `fit`."""
    samples = labeled.read_samples()
    allows_nan = any(map(has_nonfinite_values, get_leaves([x for x, _, _ in samples])))

    def pair_batches(labeled_batch: Batch, unlabeled_batch: Batch) -> tuple[Any, ...]:
        (x, y, weights), x_unlabeled = labeled_batch, get_leaves(unlabeled_batch[0])
        if not allows_nan and any(map(has_nonfinite_values, x_unlabeled)):
            raise ValueError("`x_unlabeled` contains NaN or infinity. Impute or drop those rows.")
        arrays = zip(x_unlabeled, get_leaves(x), strict=True)
        x_unlabeled = [array.astype(like.dtype, copy=False) for array, like in arrays]
        if class_weight is not None:
            weights = _apply_class_weight(y, weights, class_weight)
        x = {LABELED: x, UNLABELED: keras.tree.pack_sequence_as(x, x_unlabeled)}
        return (x, y) if weights is None else (x, y, weights)

    def iterate_batches() -> Iterator[tuple[Any, ...]]:
        yield from map(pair_batches, labeled.iterate_batches(), unlabeled.iterate_batches())

    sample = pair_batches(samples[0], unlabeled.read_samples()[0])
    if keras.backend.backend() != "tensorflow":
        return iterate_batches()
    import tensorflow as tf

    def create_specs(source: Source, index: int, like: Any) -> Any:
        examples = [get_leaves(batch[index]) for batch in source.list_shape_examples()]
        specs = [
            tf.TensorSpec(_merge_shapes(arrays), tf.string if a.dtype == object else a.dtype)
            for a, *arrays in zip(get_leaves(like), *examples, strict=True)
        ]
        return keras.tree.pack_sequence_as(like, specs)

    x, y, *weights = sample
    signature = (
        {
            LABELED: create_specs(labeled, 0, x[LABELED]),
            UNLABELED: create_specs(unlabeled, 0, x[LABELED]),
        },
        create_specs(labeled, 1, y),
        *(tf.TensorSpec([None] * array.ndim, array.dtype) for array in weights),
    )
    return tf.data.Dataset.from_generator(iterate_batches, output_signature=signature).prefetch(2)


def has_nonfinite_values(array: NDArray[Any]) -> bool:
    return array.dtype.kind == "f" and not np.isfinite(array).all()


def _merge_shapes(arrays: list[Any]) -> list[int | None]:
    """Return the shape of a batch, with None for the batch axis and for a size that varies."""
    sizes = zip(*(array.shape[1:] for array in arrays), strict=True)
    return [None, *(values[0] if len(set(values)) == 1 else None for values in sizes)]


def _apply_class_weight(
    y: NDArray[Any], sample_weight: NDArray[Any] | None, class_weight: Mapping[int, float]
) -> NDArray[np.float32]:
    """Return each row's weight. As in Keras, a class that `class_weight` lacks has weight 1."""
    classes = y
    if y.ndim > 1:
        classes = y[..., 0] if y.shape[-1] == 1 else y.argmax(axis=-1)
    weights = np.ones(classes.shape, np.float32)
    for class_index, weight in class_weight.items():
        weights[np.round(classes) == int(class_index)] = weight
    return weights if sample_weight is None else weights * sample_weight.reshape(weights.shape)
