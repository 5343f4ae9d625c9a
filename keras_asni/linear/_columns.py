"""Column reduction that preserves the optimum. Most text features occur in at most one row."""

import numpy as np
from scipy import sparse

from keras_asni.linear._matrices import Array, Matrix


def merge_singleton_columns(x: Matrix) -> tuple[Matrix, Array, Matrix]:
    """Drop the empty columns of a sparse `x`, and merge those whose only entry is the same.

    Under i.i.d. noise and L2, c equal columns share one weight `w`. They act as one column
    `sqrt(c)` times as large, with weight `sqrt(c) * w` and noise of variance `1 / c`.

    Returns:
        The merged matrix, each column's multiplicity c, and the matrix that maps weights on the
        merged columns to weights on the columns of `x`.
    """
    counts = np.bincount(x.indices, minlength=x.shape[1])
    singletons = np.flatnonzero((counts == 1).take(x.indices))
    rows, values = np.searchsorted(x.indptr, singletons, side="right"), x.data[singletons]
    order = np.lexsort((values, rows))
    singletons, rows, values = singletons[order], rows[order], values[order]
    is_first = np.ones(len(singletons), bool)
    is_first[1:] = (rows[1:] != rows[:-1]) | (values[1:] != values[:-1])

    common = np.flatnonzero(counts > 1)
    old_indices = np.concatenate([common, x.indices[singletons]])
    new_indices = np.concatenate([np.arange(len(common)), len(common) - 1 + np.cumsum(is_first)])
    multiplicities = np.bincount(new_indices)
    merged = x[:, np.concatenate([common, x.indices[singletons[is_first]]])]
    merged.data *= np.sqrt(multiplicities).take(merged.indices)
    expansion = sparse.coo_array(
        (multiplicities[new_indices] ** -0.5, (old_indices, new_indices)),
        shape=(x.shape[1], len(multiplicities)),
    )
    return merged, multiplicities.astype(np.float64), expansion
