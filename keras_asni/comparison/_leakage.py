"""Removal of held-out rows from the sets that a model learns from."""

import numpy as np
from numpy.typing import NDArray

from keras_asni.comparison._data import Arrays, Data
from keras_asni.comparison._partitions import label_duplicates


def find_held_out_rows(
    sets: dict[str, Data], hashes: dict[str, NDArray[np.uint64]]
) -> tuple[dict[str, NDArray[np.bool_]], list[str]]:
    """Return which rows of each set occur in a later set, and a note on each overlap.

    The sets are in the order `x`, `validation_data`, `test_data`. A held-out set that contains all
    of `x` is missing from the result, so that it is split from `x` instead.
    """
    if len(sets) == 1:
        return {"x": np.zeros(len(sets["x"]), bool)}, []
    boundaries = np.cumsum([len(values) for values in hashes.values()])[:-1]
    all_labels = label_duplicates(np.concatenate(list(hashes.values())))
    labels = dict(zip(sets, np.split(all_labels, boundaries), strict=True))
    notes = []
    for name in list(sets)[1:]:
        # Two passes over one augmented dataset have no row in common.
        is_same_stream = getattr(sets[name], "dataset", False) is getattr(
            sets["x"], "dataset", None
        )
        is_superset = np.isin(labels["x"], labels[name]).all()
        if is_same_stream or is_superset or _are_identical(hashes["x"], hashes[name]):
            del labels[name]
            notes.append(f"Every row of `x` is also in `{name}`, which is therefore not used.")
    if len(labels) == 3 and _are_identical(hashes["validation_data"], hashes["test_data"]):
        raise ValueError(
            "`validation_data` and `test_data` are identical. Pass disjoint datasets, or omit one "
            "so that `compare` splits it from `x`."
        )
    overlaps = {}
    for index, name in enumerate(labels):
        overlaps[name] = np.zeros(len(labels[name]), bool)
        for later_name in list(labels)[index + 1 :]:
            overlap = np.isin(labels[name], labels[later_name])
            text = (
                f"{overlap.sum()} of the {len(overlap)} rows of `{name}` are also in `{later_name}`"
            )
            if overlap.any() and isinstance(sets[name], Arrays):
                overlaps[name] |= overlap
                notes.append(f"{text}, and were removed from `{name}`.")
            elif overlap.any():
                notes.append(f"{text}, so the scores are optimistic. Remove them from the stream.")
        if overlaps[name].all():
            raise ValueError(
                f"Every row of `{name}` is also in another held-out set. Pass disjoint datasets."
            )
    return overlaps, notes


def _are_identical(first: NDArray[np.uint64], second: NDArray[np.uint64]) -> bool:
    return np.array_equal(first[np.lexsort(first.T)], second[np.lexsort(second.T)])
