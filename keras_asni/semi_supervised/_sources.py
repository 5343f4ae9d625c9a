"""Endless NumPy batches from arrays, `tf.data`, `PyDataset`, `DataLoader` and generators."""

import itertools
import math
import random
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from keras_asni._structures import get_leaves

type Batch = tuple[Any, Any, Any]
"""`(x, y, sample_weight)`, as structures of arrays. The last two can be None."""

SAMPLE_ROW_COUNT = 256
_SAMPLE_BATCH_COUNT = 4


class ArraySource:
    """Cuts reshuffled passes over arrays into full batches, so that every batch has one shape.

    Only a batch's rows are read, so an array can be a `numpy.memmap` that is larger than memory.
    """

    def __init__(self, name: str, arrays: Batch, batch_size: int, shuffle: bool) -> None:
        self._arrays = map_arrays(_wrap_array, tuple(map(_convert_list, arrays)))
        row_counts = {array.shape[0] for array in get_leaves(self._arrays)}
        if len(row_counts) != 1 or 0 in row_counts:
            raise ValueError(
                f"The arrays of {name} must have one positive number of rows. "
                f"Received: row counts {sorted(row_counts)}"
            )
        (self.row_count,) = row_counts
        self._batch_size, self._shuffle = batch_size, shuffle
        self._seed = _draw_seed()

    def split_validation(self, fraction: float) -> Batch:
        """Remove the last `fraction` of the rows, as Keras does, and return them."""
        train_count = math.floor(self.row_count * (1.0 - fraction))
        if not 0 < train_count < self.row_count:
            raise ValueError(
                f"validation_split={fraction} leaves no training or no validation rows out of "
                f"{self.row_count}."
            )
        validation = self._read_rows(np.arange(train_count, self.row_count))
        self.row_count = train_count
        return validation

    def count_batches(self) -> int:
        return math.ceil(self.row_count / self._batch_size)

    def read_samples(self) -> list[Batch]:
        count = min(self.row_count, SAMPLE_ROW_COUNT)
        return [self._read_rows(np.random.default_rng(0).choice(self.row_count, count, False))]

    def list_shape_examples(self) -> list[Batch]:
        return [self._arrays]

    def iterate_batches(self) -> Iterator[Batch]:
        generator, pending = np.random.default_rng(self._seed), np.empty(0, np.intp)
        create_order: Any = generator.permutation if self._shuffle else np.arange
        while True:
            if pass_count := max(0, math.ceil((self._batch_size - len(pending)) / self.row_count)):
                orders = [create_order(self.row_count) for _ in range(pass_count)]
                pending = np.concatenate([pending, *orders])
            yield self._read_rows(pending[: self._batch_size])
            pending = pending[self._batch_size :]

    def _read_rows(self, row_indices: NDArray[np.intp]) -> Batch:
        return map_arrays(lambda array: _convert_to_numpy(array[row_indices]), self._arrays)


class StreamSource:
    """Repeats a stream of batches. It holds a few batches in memory at a time."""

    def __init__(self, name: str, stream: Any, shuffle: bool) -> None:
        self._name, self._stream, self._shuffle = name, stream, shuffle
        self._seed = _draw_seed()
        first_pass = self._iterate_pass(np.random.default_rng(self._seed))
        self._samples = list(itertools.islice(first_pass, _SAMPLE_BATCH_COUNT))
        if not self._samples:
            raise ValueError(f"{name} must yield at least one batch. Received an empty stream.")

    def count_batches(self) -> int:
        if isinstance(self._stream, keras.utils.PyDataset):
            count = self._stream.num_batches
        elif hasattr(self._stream, "cardinality"):  # -1 is infinite, and -2 unknown.
            count = int(self._stream.cardinality())
            count = sum(1 for _ in self._stream) if count == -2 else count
        else:
            try:
                count = len(self._stream)
            except TypeError:
                count = None
        if count is None or count < 0:
            raise ValueError(f"{self._name} has no finite length. Pass `steps_per_epoch`.")
        return int(count)

    def read_samples(self) -> list[Batch]:
        return self._samples

    def list_shape_examples(self) -> list[Batch]:
        """Return structures whose leaves' shapes differ, or are None, where a size can vary."""
        spec = getattr(self._stream, "element_spec", None)
        return [keras.utils.unpack_x_y_sample_weight(spec)] if spec else self._samples

    def iterate_batches(self) -> Iterator[Batch]:
        if isinstance(self._stream, Iterator):  # It does not yield the samples again.
            yield from self._samples
        generator = np.random.default_rng(self._seed)
        while first_batch := next(batches := self._iterate_pass(generator), None):
            yield first_batch
            yield from batches
        raise ValueError(
            f"{self._name} ran out of batches and cannot be restarted. Pass an endless generator, "
            "or a dataset that can be iterated again."
        )

    def _iterate_pass(self, generator: np.random.Generator) -> Iterator[Batch]:
        stream = self._stream
        if isinstance(stream, keras.utils.PyDataset):
            stream = _iterate_py_dataset(stream, generator if self._shuffle else None)
        for batch in stream:
            yield map_arrays(_convert_to_numpy, keras.utils.unpack_x_y_sample_weight(batch))


type Source = ArraySource | StreamSource


def create_source(name: str, data: Batch, batch_size: int, shuffle: bool) -> Source:
    x, y, sample_weight = data
    is_array = isinstance(x, list | tuple | dict) or hasattr(x, "shape")
    if is_array:
        return ArraySource(name, data, batch_size, shuffle)
    if not isinstance(x, Iterable | keras.utils.PyDataset) or isinstance(x, str):
        raise TypeError(
            f"{name} must be arrays, a `tf.data.Dataset`, a `PyDataset`, a `DataLoader` or a "
            f"generator. Received: {type(x).__name__}"
        )
    if y is not None or sample_weight is not None:
        raise ValueError(f"{name} is a stream of batches, so `y` and `sample_weight` must be None.")
    return StreamSource(name, x, shuffle)


def map_arrays(function: Any, structure: Any) -> Any:
    return keras.tree.map_structure(lambda a: None if a is None else function(a), structure)


def _draw_seed() -> int:
    return random.getrandbits(32)  # `keras.utils.set_random_seed` seeds this stream.


def _iterate_py_dataset(
    dataset: keras.utils.PyDataset, generator: np.random.Generator | None
) -> Iterator[Any]:
    count = dataset.num_batches
    indices: Any = itertools.count() if count is None else range(count)
    dataset.on_epoch_begin()
    for index in generator.permutation(count) if generator and count else indices:
        yield dataset[int(index)]
    dataset.on_epoch_end()


def _convert_list(value: Any) -> Any:
    """Return a nested list of scalars as one array. A list of arrays is a structure."""
    is_scalar_list = isinstance(value, list) and all(map(np.isscalar, keras.tree.flatten(value)))
    return np.asarray(value) if is_scalar_list else value


def _wrap_array(array: Any) -> Any:
    """Return `array` in a form that an array of row indices can index."""
    if hasattr(array, "tocsr"):
        return array.tocsr()
    if hasattr(array, "to_numpy"):  # As in Keras, a pandas Series is one column.
        return array.to_numpy().reshape(len(array), -1)
    return array if isinstance(array, np.ndarray) else _convert_to_numpy(array)


def _convert_to_numpy(array: Any) -> NDArray[Any]:
    if hasattr(array, "toarray"):
        array = array.toarray()
    array = np.asarray(array.detach().cpu() if hasattr(array, "detach") else array)
    if array.dtype.kind == "U" or (
        array.dtype == object and isinstance(array.flat[0], str | bytes)
    ):
        return array.astype(object)
    if array.dtype == np.int64 and keras.backend.backend() == "jax":  # It warns of int64.
        return array.astype(np.int32)
    return array.astype(keras.config.floatx()) if array.dtype in (np.float64, object) else array
