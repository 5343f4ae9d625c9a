"""Which rows train, validate and test in each fold. Rows of one cluster are never separated."""

import heapq
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import check_cv

from keras_asni.comparison._rows import Indices

HOLDOUT_PART_COUNT = 6
"""Without cross-validation, one of this many parts validates and one tests."""

HOLDOUT_BLOCK_COUNT, CROSS_VALIDATION_BLOCK_COUNT = 20, 40
"""The number of blocks of test rows, over all folds, from which sampling error is estimated."""

_VALIDATION_PART_COUNT = 5  # In cross-validation, one of this many parts of a training set.
_MIN_CLUSTER_COUNT = 2 * HOLDOUT_PART_COUNT
_MAX_MEAN_COPY_COUNT = 10
_MAX_MOVED_ROW_COUNT = 2


class Partition(NamedTuple):
    train: Indices
    validation: Indices
    test: Indices


@dataclass(frozen=True)
class RowTable:
    """What splitting needs to know of each row.

    Attributes:
        keys: A hash of the row. It is the pseudorandom order, so row order affects no split.
        strata: The class, or the target's value.
        clusters: Equal for duplicated rows, and for rows of one group.
    """

    keys: NDArray[np.uint64]
    strata: NDArray[Any]
    clusters: Indices

    @classmethod
    def from_hashes(cls, hashes: NDArray[np.uint64], y: Any, groups: Any = None) -> "RowTable":
        strata: NDArray[Any] = np.zeros(len(hashes))
        if isinstance(y, np.ndarray) and y.ndim <= 2:
            strata = y.ravel() if y.size == len(y) else y.argmax(axis=1)
        clusters = label_duplicates(hashes)
        if groups is not None:
            clusters = _merge_labels(clusters, pd.factorize(groups, use_na_sentinel=False)[0])
        # Copies of a row get unrelated keys, from their rank among those copies.
        keys = hashes[:, 0] ^ (hashes[:, 1] >> np.uint64(1))
        ranks = pd.Series(keys).groupby(keys).cumcount().to_numpy(np.uint64)
        return cls(pd.util.hash_array(keys + ranks), strata, clusters)

    def sort_rows(self, rows: Indices) -> Indices:
        return rows[np.argsort(self.keys[rows], kind="stable")]

    def assign_parts(self, rows: Indices, part_count: int, stratify: bool = True) -> Indices:
        """Return a part index for each of `rows`, such that the parts have similar sizes."""
        order = np.argsort(self.keys[rows], kind="stable")
        _, first, inverse, sizes = np.unique(
            self.clusters[rows[order]], return_index=True, return_inverse=True, return_counts=True
        )
        strata = self.strata[rows[order[first]]] if stratify else np.zeros(len(first))
        # The offset prevents the smallest targets from always being in the held-out parts.
        heap = [(0, (part + part_count // 2 - 1) % part_count, part) for part in range(part_count)]
        heapq.heapify(heap)
        cluster_parts = np.empty(len(first), np.int64)
        for cluster in np.lexsort((first, strata, -sizes if stratify else strata)).tolist():
            size, rank, part = heap[0]
            heapq.heapreplace(heap, (size + int(sizes[cluster]), rank, part))
            cluster_parts[cluster] = part
        parts = np.empty(len(rows), np.int64)
        parts[order] = cluster_parts[inverse]
        return parts

    def remove_clusters(self, rows: Indices, held_out_rows: Indices) -> Indices:
        return rows[~np.isin(self.clusters[rows], self.clusters[held_out_rows])]

    def count_clusters(self) -> int:
        return len(np.unique(self.clusters))


def label_duplicates(hashes: NDArray[np.uint64]) -> Indices:
    """Return a label for each row, equal for copies of one example.

    Equal inputs are separate observations, not copies, if their targets differ or if the inputs
    take few distinct values.
    """
    row_indices = np.arange(len(hashes))
    _, first, inverse = np.unique(hashes[:, 0], return_index=True, return_inverse=True)
    if len(first) < max(_MIN_CLUSTER_COUNT, len(hashes) / _MAX_MEAN_COPY_COUNT):
        return row_indices
    has_conflict = np.bincount(inverse, hashes[:, 1] != hashes[first[inverse], 1]) > 0
    return np.where(has_conflict[inverse], row_indices, first[inverse])


def split_holdout(table: RowTable, needs_validation: bool, needs_test: bool) -> Partition:
    """Hold out one part for each set that is needed. The other set is empty."""
    rows = np.arange(len(table.keys))
    if not (needs_validation or needs_test):
        return Partition(rows, rows[:0], rows[:0])
    _validate_cluster_count(table, HOLDOUT_PART_COUNT)
    parts = table.assign_parts(rows, HOLDOUT_PART_COUNT)
    is_validation, is_test = (parts == 0) & needs_validation, (parts == 1) & needs_test
    return Partition(rows[~(is_validation | is_test)], rows[is_validation], rows[is_test])


def split_folds(table: RowTable, cv: Any, x: Any = None, groups: Any = None) -> list[Partition]:
    """Return a partition for each fold of `cv`, with validation rows from its training rows."""
    rows = np.arange(len(table.keys))
    if isinstance(cv, int):
        _validate_cluster_count(table, cv)
        parts = table.assign_parts(rows, cv)
        pairs = [(rows[parts != part], rows[parts == part]) for part in range(cv)]
    else:
        splits = check_cv(cv).split(x, table.strata, groups)
        pairs = [(rows[train], rows[test]) for train, test in splits]
    is_chronological = not isinstance(cv, int) and all(
        train.max(initial=0) < test.min(initial=len(rows)) for train, test in pairs
    )
    partitions = []
    for train, test in pairs:
        train = table.remove_clusters(train, test)
        if is_chronological:
            validation = np.array_split(np.sort(train), _VALIDATION_PART_COUNT)[-1]
        else:
            validation = train[table.assign_parts(train, _VALIDATION_PART_COUNT) == 0]
        partitions.append(Partition(table.remove_clusters(train, validation), validation, test))
    sizes = [tuple(map(len, partition)) for partition in partitions]
    if not sizes or min(map(min, sizes)) == 0:
        raise ValueError(
            "Each fold of `cv` needs training, validation and test rows, after the groups of the "
            f"held-out rows are removed from training. Received sizes: {sizes}"
        )
    return partitions if is_chronological else _equalize_training_sizes(table, partitions)


def _equalize_training_sizes(table: RowTable, partitions: list[Partition]) -> list[Partition]:
    """Move a few rows to validation, since JAX compiles a step for each size of the last batch."""
    sizes = [len(partition.train) for partition in partitions]
    if max(sizes) - min(sizes) > _MAX_MOVED_ROW_COUNT:
        return partitions
    is_single = np.bincount(table.clusters)[table.clusters] == 1
    equalized = []
    for train, validation, test in partitions:
        moved = table.sort_rows(train[is_single[train]])[: len(train) - min(sizes)]
        equalized.append(Partition(np.setdiff1d(train, moved), np.union1d(validation, moved), test))
    return equalized


def assign_blocks(table: RowTable, test_sets: list[Indices]) -> Indices:
    """Return a block index for each row in `test_sets`. Blocks are independent random samples."""
    block_count = HOLDOUT_BLOCK_COUNT
    if len(test_sets) > 1:
        block_count = max(2, math.ceil(CROSS_VALIDATION_BLOCK_COUNT / len(test_sets)))
    blocks = np.full(len(table.keys), -1)
    for index, rows in enumerate(test_sets):
        rows = rows[blocks[rows] < 0]
        blocks[rows] = index * block_count + table.assign_parts(rows, block_count, stratify=False)
    return blocks


def _validate_cluster_count(table: RowTable, part_count: int) -> None:
    minimum = max(part_count, HOLDOUT_PART_COUNT)
    if len(table.keys) < _MIN_CLUSTER_COUNT:
        raise ValueError(
            f"{len(table.keys)} examples are too few to split: the minimum is {_MIN_CLUSTER_COUNT}."
        )
    if table.count_clusters() < minimum:
        raise ValueError(
            f"{table.count_clusters()} distinct rows or `groups` are too few to split: the "
            f"minimum is {minimum}. Lower `cv`, or pass a splitter as `cv`."
        )


def _merge_labels(first: Indices, second: Indices) -> Indices:
    """Return labels that are equal for rows connected through either labeling."""
    size = len(first)
    edges = scipy.sparse.coo_array((np.ones(size), (first, size + second)), (2 * size, 2 * size))
    return connected_components(edges, directed=False)[1][first]
