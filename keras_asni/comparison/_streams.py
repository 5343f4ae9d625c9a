"""Reading a `tf.data.Dataset`, a `PyDataset` or a `DataLoader`.

A dataset is read into memory if that is equivalent, and is otherwise passed to Keras as a stream.
"""

import hashlib
import sys
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
from keras import tree
from numpy.typing import NDArray

from keras_asni._structures import get_leaves
from keras_asni.comparison._rows import concatenate_rows, hash_rows, take_rows

MAX_BYTES_IN_MEMORY = 2**31


@dataclass(frozen=True)
class DatasetStream:
    """A dataset that is passed to Keras unchanged."""

    dataset: Any
    reason: str  # Why it is not in memory.
    row_hashes: NDArray[np.uint64]  # Of shape `(rows, 2)`: the inputs and the targets.
    batch_count: int
    digest: str

    def __len__(self) -> int:
        return len(self.row_hashes)

    def to_fit_argument(self) -> Any:
        return self.dataset

    def get_first_batch(self, batch_size: int) -> tuple[Any, ...]:
        return next(iterate_batches(self.dataset))

    def hash_rows(self) -> NDArray[np.uint64]:
        return self.row_hashes

    def compute_digest(self) -> str:
        return self.digest


def is_dataset(data: Any) -> bool:
    torch = sys.modules.get("torch")  # An instance can exist only if its library is imported.
    is_loader = torch is not None and isinstance(data, torch.utils.data.DataLoader)
    return is_loader or is_tf_dataset(data) or isinstance(data, keras.utils.PyDataset)


def is_tf_dataset(data: Any) -> bool:
    tf = sys.modules.get("tensorflow")
    return tf is not None and isinstance(data, tf.data.Dataset)


def iterate_batches(dataset: Any) -> Iterator[Any]:
    """Yield the batches of one epoch, as NumPy arrays."""
    if is_tf_dataset(dataset):
        yield from dataset.as_numpy_iterator()
    elif isinstance(dataset, keras.utils.PyDataset):
        dataset.on_epoch_begin()
        yield from (_convert_batch(dataset[index]) for index in range(dataset.num_batches))
        dataset.on_epoch_end()
    else:
        yield from map(_convert_batch, dataset)


def read_dataset(name: str, dataset: Any) -> DatasetStream | tuple[Any, int]:
    """Return the dataset's arrays and batch size, or else a `DatasetStream`."""
    _validate_dataset(name, dataset)
    first = _scan_dataset(name, dataset, MAX_BYTES_IN_MEMORY)
    second = _scan_dataset(name, dataset, 0)
    hashes, second_hashes = (np.concatenate(scan.row_hashes) for scan in (first, second))
    order, second_order = np.lexsort(hashes.T), np.lexsort(second_hashes.T)
    description = repr((first.batch_sizes, sorted(first.shapes))).encode()
    digest = hashlib.sha256(hashes.tobytes() + description).hexdigest()
    if not np.array_equal(hashes[order], second_hashes[second_order]):
        reason = "its examples differ from one pass to the next, as under random augmentation"
        digest = uuid.uuid4().hex  # No stored run can match.
    elif not first.batches:
        reason = f"it is larger than {MAX_BYTES_IN_MEMORY / 2**30:g} GiB"
    elif len(first.shapes) > 1:
        reason = "its batches differ in shape"
    else:
        arrays = concatenate_rows(first.batches)
        if not np.array_equal(hashes, second_hashes):  # Sorting makes a shuffle reproducible.
            arrays = take_rows(arrays, order)
        return arrays, max(first.batch_sizes)
    return DatasetStream(dataset, reason, hashes[:, :2], len(first.batch_sizes), digest)


def _convert_batch(batch: Any) -> Any:
    def convert_leaf(leaf: Any) -> Any:
        if hasattr(leaf, "detach"):  # A PyTorch tensor, on any backend.
            leaf = leaf.detach().cpu()
        array = None if leaf is None else np.asarray(leaf)
        if array is not None and array.dtype.kind == "f":
            return array.astype(keras.config.floatx())
        return None if array is None else array.copy()  # A dataset can reuse its buffers.

    return tree.lists_to_tuples(tree.map_structure(convert_leaf, batch))


def _validate_dataset(name: str, dataset: Any) -> None:
    if isinstance(dataset, keras.utils.PyDataset) and dataset.num_batches is None:
        raise ValueError(f"The dataset `{name}` is infinite. Define its `__len__`.")
    if is_tf_dataset(dataset):
        import tensorflow as tf

        if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise ValueError(f"The dataset `{name}` is infinite. Remove its `.repeat()`.")
        if not all(isinstance(leaf, tf.TensorSpec) for leaf in tree.flatten(dataset.element_spec)):
            raise TypeError(f"The dataset `{name}` must yield dense tensors, not sparse or ragged.")


@dataclass
class _Scan:
    """One pass over a dataset. `batches` is empty if they exceed the byte limit."""

    row_hashes: list[NDArray[np.uint64]] = field(default_factory=list)
    batch_sizes: list[int] = field(default_factory=list)
    shapes: set[str] = field(default_factory=set)
    batches: list[Any] = field(default_factory=list)


def _scan_dataset(name: str, dataset: Any, byte_limit: int) -> _Scan:
    scan, byte_count = _Scan(), 0
    for batch in iterate_batches(dataset):
        if not isinstance(batch, tuple) or len(batch) not in (2, 3):
            raise ValueError(
                f"The dataset `{name}` must yield `(x, y)` or `(x, y, sample_weight)`."
            )
        leaves = get_leaves(batch)
        if len(row_counts := {np.shape(leaf)[:1] for leaf in leaves}) > 1 or () in row_counts:
            raise ValueError(
                f"The dataset `{name}` must yield batches, whose arrays have the same number of "
                f"rows. Received shapes: {[np.shape(leaf) for leaf in leaves]}"
            )
        fields = [hash_rows(field) for field in batch if field is not None]
        scan.row_hashes.append(np.stack(fields, axis=1))
        scan.batch_sizes.append(len(leaves[0]))
        scan.shapes.add(repr(tree.map_structure(lambda leaf: str(np.shape(leaf)[1:]), batch)))
        byte_count += sum(leaf.nbytes for leaf in leaves)
        if byte_count <= byte_limit:
            scan.batches.append(batch)
        else:
            scan.batches.clear()
    if not scan.batch_sizes:
        raise ValueError(f"The dataset `{name}` is empty.")
    return scan
