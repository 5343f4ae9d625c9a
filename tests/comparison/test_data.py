"""Splits are disjoint, stratified and repeatable, for every input format."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from keras import ops
from sklearn import model_selection

from keras_asni.comparison import _streams
from keras_asni.comparison._data import read_data
from keras_asni.comparison._folds import create_folds
from tests.comparison.small_task import X, Y
from tests.support import require_backend

pytestmark = pytest.mark.once


def get_folds(x, y=None, weight=None, validation=None, test=None, **options):
    """Return the three sets of each fold, and the notes as one string."""
    data = {
        "x": x if y is None else (x, y, weight),
        "validation_data": validation,
        "test_data": test,
    }
    sets = {name: read_data(name, value)[0] for name, value in data.items() if value is not None}
    folds, notes = create_folds(sets, **options)
    return [list(vars(fold.load_splits()).values()) for fold in folds], " ".join(notes)


def get_splits(*arguments, **options):
    return get_folds(*arguments, **options)[0][0]


def compute_digests(*arguments):
    return [split.compute_digest() for split in get_splits(*arguments)]


@given(st.lists(st.integers(0, 3), min_size=12, max_size=200), st.booleans())
def test_splits_are_disjoint_and_stratified(labels, one_hot):
    labels, rows = np.array(labels), np.arange(len(labels))
    train, validation, test = get_splits(rows, np.eye(4)[labels] if one_hot else labels, 2.0 * rows)
    assert sorted([*train.x, *validation.x, *test.x]) == list(rows)
    for split in (validation, test):
        np.testing.assert_array_equal(split.sample_weight, 2 * split.x)
        counts = np.bincount(labels[split.x], minlength=4)
        assert np.abs(counts - np.bincount(labels, minlength=4) / 6).max() < 1


@given(st.integers(30, 200), st.integers(2, 7))
def test_cross_validation_tests_every_row_once(row_count, fold_count):
    rows = np.arange(row_count)
    folds, _ = get_folds(rows, rows % 2, cv=fold_count)
    assert sorted(row for _, _, test in folds for row in test.x) == list(rows)
    assert len({len(train) for train, _, _ in folds}) == 1
    for fold in folds:
        assert sorted(row for split in fold for row in split.x) == list(rows)


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
@pytest.mark.parametrize(
    "cv", [None, 4, model_selection.GroupKFold(3), model_selection.StratifiedKFold(3)], ids=str
)
def test_groups_and_duplicates_stay_on_one_side(cv):
    x, groups = np.r_[np.arange(90), np.arange(0, 90, 15)], np.r_[np.arange(90) // 3, range(30, 36)]
    folds, notes = get_folds(x, x % 2, cv=cv, groups=groups)
    assert "6 rows of `x` are duplicates" in notes
    for fold in folds:
        sides = [set(split.x // 3) for split in fold]
        assert sum(map(len, sides)) == len(set().union(*sides))
        assert all(sides)


def test_time_series_is_validated_on_its_latest_training_rows():
    rows = np.arange(60)
    for fold in get_folds(rows, rows % 2, cv=model_selection.TimeSeriesSplit(3))[0]:
        train, validation, test = (split.x for split in fold)
        assert train.max() < validation.min() <= validation.max() < test.min()


@pytest.mark.parametrize("cv", [None, 5])
def test_row_order_changes_no_split(cv):
    x, y, order = np.r_[X, X[:9]], np.r_[Y, Y[:9]], np.random.default_rng(0).permutation(105)
    first, second = (get_folds(x[rows], y[rows], cv=cv)[0] for rows in (slice(None), order))
    digests = [[s.compute_digest() for fold in folds for s in fold] for folds in (first, second)]
    assert digests[0] == digests[1]


def test_repeated_discrete_inputs_are_not_duplicates():
    x = np.arange(300) % 20
    (fold,), notes = get_folds(x, x % 2)
    assert ([len(split) for split in fold], notes) == ([200, 50, 50], "")


def test_held_out_rows_are_removed_from_training():
    (fold,), notes = get_folds(X[:80], Y[:80], None, (X[70:90], Y[70:90]), (X[85:], Y[85:]))
    for split, expected in zip(fold, np.split(X[:, 0], [70, 85]), strict=True):
        assert sorted(split.x[:, 0]) == sorted(expected)
    assert "10 of the 80 rows of `x` are also in `validation_data`" in notes


def test_test_set_that_is_the_training_set_is_replaced():
    (fold,), notes = get_folds(X, Y, test=(X, Y))
    assert [split.compute_digest() for split in fold] == compute_digests(X, Y)
    assert "also in `test_data`" in notes


def test_given_test_set_is_kept():
    train, validation, test = get_splits(X, Y, test=(X[:5] + 1, Y[:5]))
    assert (len(train), len(validation)) == (80, 16)
    np.testing.assert_array_equal(test.x, X[:5] + 1)


@pytest.mark.parametrize(
    "convert",
    [
        lambda x, y: (x.astype("float64"), y),
        lambda x, y: (x.tolist(), y.tolist()),
        lambda x, y: (np.asfortranarray(x), y),
        lambda x, y: (ops.convert_to_tensor(x), y),
        lambda x, y: (pd.DataFrame(x, index=range(200, 104, -1)), pd.Series(y)),
        lambda x, y: (
            pd.DataFrame(x).astype({0: "Float32", 1: object}),
            pd.Series(y, dtype="category"),
        ),
    ],
    ids=["float64", "lists", "fortran", "tensor", "frame", "mixed-frame"],
)
def test_input_formats_give_equal_splits(convert):
    assert compute_digests(*convert(X, Y)) == compute_digests(X, Y)


def test_sparse_and_text_inputs_stay_aligned_with_their_targets():
    train = get_splits(scipy.sparse.coo_matrix(X), X[:, 0])[0]
    np.testing.assert_array_equal(train.x.toarray()[:, 0], train.y)
    train = get_splits([str(v) for v in X[:, 0]], X[:, 0])[0]
    assert train.x.tolist() == [str(v) for v in train.y]


@require_backend("tensorflow")
class TestDatasets:
    @pytest.fixture
    def rows(self):
        import tensorflow as tf

        return tf.data.Dataset.from_tensor_slices((X, Y))

    def test_reshuffling_dataset_has_a_reproducible_split(self, rows):
        dataset = rows.shuffle(96).batch(10)
        assert compute_digests(dataset) == compute_digests(dataset)
        assert sorted(v for split in get_splits(dataset) for v in split.x[:, 0]) == sorted(X[:, 0])

    def test_dataset_with_varying_shapes_is_streamed(self, rows):
        dataset = rows.batch(32).enumerate().map(lambda i, b: (b[0][:, : i + 1], b[1]))
        assert _streams.read_dataset("x", dataset).reason == "its batches differ in shape"

    def test_large_dataset_is_streamed(self, rows, monkeypatch):
        monkeypatch.setattr(_streams, "MAX_BYTES_IN_MEMORY", 1000)
        with pytest.raises(ValueError, match=r"larger than.*`validation_data` and `test_data`"):
            get_splits(rows.batch(8))

    @pytest.mark.parametrize(
        ("transform", "message"),
        [
            (lambda rows: rows, "batches"),
            (lambda rows: rows.batch(8).repeat(), "is infinite"),
            (lambda rows: rows.batch(8).take(0), "empty"),
            (lambda rows: rows.batch(8).map(lambda x, y: x), r"\(x, y\)"),
        ],
    )
    def test_invalid_dataset_is_rejected(self, rows, transform, message):
        with pytest.raises(ValueError, match=message):
            get_splits(transform(rows))
