"""The user's data, converted to arrays or to a stream."""

import hashlib
from dataclasses import dataclass
from typing import Any, Self

import keras
import numpy as np
import pandas as pd
import scipy.sparse
from keras import tree
from numpy.typing import NDArray

from keras_asni._structures import get_leaves
from keras_asni.comparison import _rows
from keras_asni.comparison._streams import DatasetStream, is_dataset, read_dataset

_PREPROCESSOR_HINT = "For categories or missing values, pass a transformer as `preprocessor`."


@dataclass(frozen=True)
class Arrays:
    """Examples in memory. Each field is an array, a nested structure of arrays, or None."""

    x: Any
    y: Any
    sample_weight: Any

    def __len__(self) -> int:
        return int(self.get_leaves()[0].shape[0])

    def get_leaves(self) -> list[Any]:
        return get_leaves(self.to_fit_argument())

    def to_fit_argument(self) -> tuple[Any, Any, Any]:
        return self.x, self.y, self.sample_weight

    def take_rows(self, row_indices: _rows.Indices | slice) -> Self:
        return type(self)(*_rows.take_rows(self.to_fit_argument(), row_indices))

    def get_first_batch(self, batch_size: int) -> tuple[Any, ...]:
        return self.take_rows(slice(batch_size)).to_dense_batch()

    def to_dense_batch(self) -> tuple[Any, ...]:
        """Return `(x, y)` or `(x, y, sample_weight)`, as a step function takes them."""
        fields = tuple(field for field in self.to_fit_argument() if field is not None)
        return tree.map_structure(lambda a: a.toarray() if scipy.sparse.issparse(a) else a, fields)

    def hash_rows(self) -> NDArray[np.uint64]:
        """Return hashes of shape `(rows, 2)`: of each row's inputs, and of its targets."""
        return np.stack([_rows.hash_rows(self.x), _rows.hash_rows(self.y)], axis=1)

    def compute_digest(self) -> str:
        digest = hashlib.sha256(
            repr(tree.map_structure(lambda _: 0, self.to_fit_argument())).encode()
        )
        for leaf in self.get_leaves():
            if isinstance(leaf, pd.DataFrame):
                leaf = _rows.hash_rows(leaf)
            is_sparse = scipy.sparse.issparse(leaf)
            for array in (leaf.data, leaf.indices, leaf.indptr) if is_sparse else (leaf,):
                digest.update(repr((leaf.shape, array.dtype)).encode())
                digest.update(_rows.get_array_bytes(array))
        return digest.hexdigest()


type Data = Arrays | DatasetStream


@dataclass(frozen=True)
class Splits:
    train: Data
    validation: Data
    test: Data


def read_data(name: str, data: Any, has_preprocessor: bool = False) -> tuple[Data, int | None]:
    """Convert the argument `name`. Also return its batch size, if it is a dataset in memory."""
    batch_size = None
    if is_dataset(data):
        contents = read_dataset(name, data)
        if isinstance(contents, DatasetStream):
            return contents, None
        data, batch_size = contents
    if not isinstance(data, tuple | list) or len(data) not in (2, 3):
        raise TypeError(
            f"`{name}` must be a dataset or a tuple `(x, y)` or `(x, y, sample_weight)`. "
            f"Received: {type(data).__name__}"
        )
    x, y, sample_weight = (*data, None)[:3]
    if x is None or y is None:
        raise ValueError(f"`compare` needs inputs and targets, but `{name}` lacks one of them.")
    is_separate = name == "x" and batch_size is None
    arrays = Arrays(
        convert_inputs(name, x, has_preprocessor),
        _convert_to_arrays("y" if is_separate else name, y),
        _convert_to_arrays("sample_weight" if is_separate else name, sample_weight),
    )
    row_counts = [leaf.shape[0] for leaf in arrays.get_leaves()]
    if len(set(row_counts)) > 1 or not row_counts[0]:
        raise ValueError(
            f"The arrays of `{name}` must have the same, positive number of rows. "
            f"Received: {row_counts}"
        )
    return arrays, batch_size


def convert_inputs(name: str, x: Any, has_preprocessor: bool = False) -> Any:
    """Return `x` as arrays that a model takes, or with its values intact for a preprocessor."""
    if not has_preprocessor:
        return _convert_to_arrays(name, x, _PREPROCESSOR_HINT)
    if isinstance(x, pd.DataFrame):
        return x
    return scipy.sparse.csr_matrix(x) if scipy.sparse.issparse(x) else np.asarray(x)


def _convert_to_arrays(name: str, field: Any, hint: str = "") -> Any:
    if field is None:
        return None
    if isinstance(field, dict):
        return {key: _convert_to_arrays(name, field[key], hint) for key in sorted(field)}
    if isinstance(field, tuple | list) and field and all(_is_array(item) for item in field):
        return tuple(_convert_to_arrays(name, item, hint) for item in field)  # Several inputs.
    if scipy.sparse.issparse(field):
        return scipy.sparse.csr_matrix(field, dtype=keras.config.floatx())
    array = keras.ops.convert_to_numpy(field) if keras.ops.is_tensor(field) else np.asarray(field)
    if array.ndim == 0:
        raise TypeError(
            f"`{name}` must hold arrays, or be a tf.data.Dataset, a PyDataset or a DataLoader. "
            f"Received: {type(field).__name__}"
        )
    # Strings are not converted. A DataFrame with mixed column types also has dtype object.
    if array.dtype.kind in "OUS" and all(isinstance(item, str | bytes) for item in array.flat):
        return array.astype(object)
    if array.dtype.kind in "Of":
        try:
            array = array.astype(keras.config.floatx(), copy=False)  # As `fit` would.
        except (TypeError, ValueError) as error:
            raise ValueError(f"`{name}` has a non-numeric value: {error}. {hint}") from error
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        row = np.argwhere(~np.isfinite(array))[0, 0]
        raise ValueError(f"`{name}` has NaN or infinity in row {row}. {hint}")
    return array


def _is_array(item: Any) -> bool:
    return len(getattr(item, "shape", ())) > 0
