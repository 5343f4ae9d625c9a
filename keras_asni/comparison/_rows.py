"""Row operations on nested structures of arrays, sparse matrices and DataFrames."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from keras import tree
from numpy.typing import NDArray

from keras_asni._structures import get_leaves

type Indices = NDArray[np.integer[Any]]


def take_rows(structure: Any, row_indices: Indices | slice) -> Any:
    def take_leaf_rows(leaf: Any) -> Any:
        if isinstance(leaf, pd.DataFrame):
            return leaf.iloc[row_indices]
        return None if leaf is None else leaf[row_indices]

    return tree.map_structure(take_leaf_rows, structure)


def concatenate_rows(structures: Sequence[Any]) -> Any:
    def concatenate_leaves(*leaves: Any) -> Any:
        if isinstance(leaves[0], pd.DataFrame):
            return pd.concat(leaves)
        if scipy.sparse.issparse(leaves[0]):
            return scipy.sparse.vstack(leaves, format="csr")
        return None if leaves[0] is None else np.concatenate(leaves)

    return tree.map_structure(concatenate_leaves, *structures)


def hash_rows(structure: Any) -> NDArray[np.uint64]:
    """Return a 64-bit hash of each row's values."""
    rows = zip(*map(_iterate_row_bytes, get_leaves(structure)), strict=True)
    digests = (hashlib.sha256(b"".join(row)).digest()[:8] for row in rows)
    return np.frombuffer(b"".join(digests), "<u8")


def get_array_bytes(array: NDArray[Any]) -> Any:
    """Return a buffer that identifies an array's values."""
    if array.dtype.kind == "O":
        return repr(array.tolist()).encode()
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _iterate_row_bytes(leaf: Any) -> Iterator[Any]:
    if scipy.sparse.issparse(leaf):
        leaf = leaf.sorted_indices()
        for start, stop in zip(leaf.indptr[:-1], leaf.indptr[1:], strict=True):
            yield leaf.indices[start:stop].tobytes() + leaf.data[start:stop].tobytes()
        return
    if isinstance(leaf, pd.DataFrame):
        leaf = pd.util.hash_pandas_object(leaf, index=False).to_numpy()
    if leaf.dtype.kind == "O":
        yield from (get_array_bytes(leaf[index : index + 1]) for index in range(len(leaf)))
    else:
        yield from (row.tobytes() for row in leaf[:, None])
