"""The data of a comparison as folds: one for a held-out test set, or those of cross-validation."""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from keras import tree

from keras_asni._structures import get_leaves
from keras_asni.comparison import _partitions
from keras_asni.comparison._data import Arrays, Data, Splits, convert_inputs
from keras_asni.comparison._leakage import find_held_out_rows
from keras_asni.comparison._partitions import RowTable
from keras_asni.comparison._preprocessing import (
    FittedPreprocessor,
    fit_preprocessor,
    get_output_columns,
)
from keras_asni.comparison._rows import Indices, concatenate_rows, hash_rows
from keras_asni.comparison._streams import DatasetStream, is_dataset

MAX_CROSS_VALIDATION_ROWS = 5000
"""With more rows, a sixth of them is a precise enough test set."""

_ARGUMENT_NAMES = ("x", "validation_data", "test_data")


class Subset(NamedTuple):
    """Rows of `data`, or all of it. They are copied only while a run needs them."""

    data: Data
    rows: Indices | None = None

    def load(self) -> Data:
        if self.rows is None or isinstance(self.data, DatasetStream):
            return self.data
        return self.data.take_rows(self.rows)

    def count_rows(self) -> int:
        return len(self.data if self.rows is None else self.rows)


@dataclass(frozen=True)
class Fold:
    """The data of one run.

    Attributes:
        blocks: The block index of each test row, or None if the test set is a stream.
        unlabeled: Inputs without targets: a `Subset`, a dataset, or None.
    """

    train: Subset
    validation: Subset
    test: Subset
    blocks: Indices | None
    unlabeled: Any = None
    preprocessor: FittedPreprocessor | None = None

    def load_splits(self) -> Splits:
        return Splits(self.train.load(), self.validation.load(), self.test.load())

    def load_unlabeled(self) -> Any:
        data: Any = self.unlabeled.load() if isinstance(self.unlabeled, Subset) else None
        return self.unlabeled if data is None else data.x

    def merge_held_out_rows(self, keep_validation: bool) -> "Fold":
        """Return a fold that also trains on the test rows, and on the validation rows if asked."""
        splits = self.load_splits()
        sets: list[Any] = [splits.train, splits.test] + [splits.validation] * (not keep_validation)
        for data in sets:
            if isinstance(data, DatasetStream):
                raise ValueError(f"`refit=True` cannot merge a dataset, because {data.reason}.")
        x, y = concatenate_rows([(data.x, data.y) for data in sets])
        weights = None
        if (example := splits.train.sample_weight) is not None:  # type: ignore[union-attr]
            weights = concatenate_rows([_get_weights(data, example) for data in sets])
        return dataclasses.replace(self, train=Subset(Arrays(x, y, weights)))


def _get_weights(data: Arrays, example: Any) -> Any:
    if data.sample_weight is not None:
        return data.sample_weight
    return tree.map_structure(lambda a: np.ones((len(data), *a.shape[1:]), a.dtype), example)


def create_folds(
    sets: dict[str, Data],
    cv: Any = None,
    groups: Any = None,
    default_fold_count: int | None = None,
    keep_order: bool = False,
) -> tuple[list[Fold], list[str]]:
    """Return the folds, and notes on duplicated rows.

    Args:
        sets: `x`, and `validation_data` and `test_data` if the user passed them.
        cv: The user's number of folds or splitter, or None.
        groups: The group of each row of `x`, or None.
        default_fold_count: The value of `cv` if `x` is small and there is no held-out set.
        keep_order: Keep the training rows in the user's order.
    """
    x = sets["x"]
    if cv is not None and len(sets) > 1:
        raise ValueError(f"`cv` splits `x`, so remove `{'` and `'.join(list(sets)[1:])}`.")
    if groups is not None and (groups := np.asarray(groups)).shape != (len(x),):
        raise ValueError(
            f"`groups` must have shape ({len(x)},), with a value for each row of `x`. "
            f"Received: shape {groups.shape}"
        )
    hashes = {name: data.hash_rows() for name, data in sets.items()}
    overlaps, notes = find_held_out_rows(sets, hashes)
    rows = {name: np.flatnonzero(~overlap) for name, overlap in overlaps.items()}
    missing = [name for name in _ARGUMENT_NAMES if name not in rows]
    if missing and isinstance(x, DatasetStream):
        raise ValueError(
            f"`compare` cannot split this dataset, because {x.reason}. Pass "
            f"{' and '.join(f'`{name}`' for name in missing)}."
        )

    x_hashes, y = hashes["x"][rows["x"]], getattr(x, "y", None)
    y = y[rows["x"]] if isinstance(y, np.ndarray) else None
    table = RowTable.from_hashes(x_hashes, y, None if groups is None else groups[rows["x"]])
    duplicate_count = len(x_hashes) - len(set(_partitions.label_duplicates(x_hashes).tolist()))
    if missing and duplicate_count:
        notes.append(f"{duplicate_count} rows of `x` are duplicates. No split separates them.")
    if cv is None and len(missing) == 2 and len(x) <= MAX_CROSS_VALIDATION_ROWS:
        cv = default_fold_count
    if cv is None:
        needs = "validation_data" in missing, "test_data" in missing
        partitions = [_partitions.split_holdout(table, *needs)]
    else:
        assert isinstance(x, Arrays)
        partitions = _partitions.split_folds(table, cv, get_leaves(x.x)[0], groups)
    blocks = _partitions.assign_blocks(table, [partition.test for partition in partitions])

    folds = []
    for partition in partitions:
        subsets = {}
        for name, indices in zip(_ARGUMENT_NAMES, partition, strict=True):
            if name != "x" and name in rows:
                subsets[name] = Subset(sets[name], rows[name] if overlaps[name].any() else None)
            elif name == "x" and not missing and not overlaps[name].any():
                subsets[name] = Subset(x)
            else:
                is_ordered = name == "x" and keep_order
                subsets[name] = Subset(
                    x, rows["x"][indices if is_ordered else table.sort_rows(indices)]
                )
        test_blocks: Indices | None = blocks[table.sort_rows(partition.test)]
        if "test_data" in rows:
            test_blocks = _assign_held_out_blocks(sets["test_data"], hashes["test_data"])
        train, validation, test = subsets.values()
        folds.append(Fold(train, validation, test, test_blocks))
    return folds, notes


def _assign_held_out_blocks(data: Data, hashes: Any) -> Indices | None:
    if isinstance(data, DatasetStream):
        return None
    return _partitions.assign_blocks(RowTable.from_hashes(hashes, None), [np.arange(len(data))])


def add_unlabeled(folds: list[Fold], x_unlabeled: Any, has_preprocessor: bool) -> list[Fold]:
    """Return `folds` with unlabeled rows. Rows in memory exclude those that a fold holds out."""
    if is_dataset(x_unlabeled):
        if has_preprocessor:
            raise ValueError("`preprocessor` needs `x_unlabeled` in memory, not as a dataset.")
        return [dataclasses.replace(fold, unlabeled=x_unlabeled) for fold in folds]
    data = Arrays(convert_inputs("x_unlabeled", x_unlabeled, has_preprocessor), None, None)
    hashes, results = hash_rows(data.x), []
    for fold in folds:
        held_out = [subset.load().hash_rows()[:, 0] for subset in (fold.validation, fold.test)]
        rows = np.flatnonzero(~np.isin(hashes, np.concatenate(held_out)))
        if not len(rows):
            raise ValueError("`x_unlabeled` must have rows that are in no validation or test set.")
        results.append(dataclasses.replace(fold, unlabeled=Subset(data, rows)))
    return results


def get_preprocessor_columns(transformer: Any, sets: dict[str, Data]) -> Any:
    """Return the names of the transformer's outputs on all rows of `x`. No fitted value is kept."""
    for name, data in sets.items():
        if isinstance(data, DatasetStream):
            raise ValueError(f"`preprocessor` needs `{name}` in memory, but {data.reason}.")
    assert isinstance(sets["x"], Arrays)
    return get_output_columns(fit_preprocessor(transformer, sets["x"]).transformer)


def preprocess_fold(fold: Fold, transformer: Any, columns: Any) -> Fold:
    """Return `fold` with its inputs transformed by a copy that is fitted on its training rows."""
    if transformer is None:
        return fold
    sets: list[Any] = list(vars(fold.load_splits()).values())
    preprocessor = fit_preprocessor(transformer, sets[0], columns)
    train, validation, test = (
        Subset(dataclasses.replace(data, x=preprocessor.transform(data.x))) for data in sets
    )
    unlabeled = None if fold.unlabeled is None else preprocessor.transform(fold.load_unlabeled())
    return Fold(train, validation, test, fold.blocks, unlabeled, preprocessor)
