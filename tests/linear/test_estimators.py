"""scikit-learn's estimator contract, input formats and validation, for both linear models."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.utils.estimator_checks import check_estimator

from keras_asni import covariances
from keras_asni.linear import MarginalizedLogisticRegression, MarginalizedRidge
from tests.linear.cases import STRUCTURES, make_documents, make_table

pytestmark = [
    pytest.mark.once,
    pytest.mark.parametrize("estimator_class", [MarginalizedLogisticRegression, MarginalizedRidge]),
]

X, Y = make_table(30)
U = 1.2 * make_table(30, seed=1)[0]


def assert_same_coefficients(first, second):
    np.testing.assert_allclose(first.coef_, second.coef_, atol=1e-8)


@pytest.mark.parametrize("covariance", [None, "data"])
def test_passes_scikit_learn_estimator_checks(estimator_class, covariance):
    check_estimator(estimator_class(covariance=covariance), on_skip=None)


def make_duplicate_entries(x):
    """Return `x` as unsorted CSR, with each entry split into two duplicates."""
    x = sparse.csr_array(x[:, ::-1])
    columns = x.shape[1] - 1 - x.indices
    return sparse.csr_array(
        (np.repeat(x.data / 2, 2), np.repeat(columns, 2), 2 * x.indptr), x.shape
    )


CONVERTERS = {
    "csr": sparse.csr_matrix,
    "csc": sparse.csc_array,
    "coo": sparse.coo_array,
    "duplicates": make_duplicate_entries,
    "uint8": lambda x: sparse.csr_array(x.astype("uint8")),
    "float32": lambda x: np.asfortranarray(x, "float32"),
    "int64": lambda x: x.astype("int64"),
    "nullable-frame": lambda x: pd.DataFrame(x).astype("Int64"),
    "list": np.ndarray.tolist,
    "frame": lambda x: pd.DataFrame(x).add_prefix("word"),
}


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=list(CONVERTERS))
def test_input_formats_give_same_fit_without_mutation(estimator_class, convert):
    x, y = make_documents(60, 3)
    x *= 10  # Its squares overflow uint8.
    converted, unlabeled = convert(x[:40]), convert(x[40:])
    stored = converted.data.copy() if sparse.issparse(converted) else np.array(converted)
    actual = estimator_class().fit(converted, y[:40], X_unlabeled=unlabeled)
    expected = estimator_class().fit(x[:40], y[:40], X_unlabeled=x[40:])
    assert_same_coefficients(actual, expected)
    np.testing.assert_allclose(actual.predict(unlabeled), expected.predict(x[40:]))
    np.testing.assert_array_equal(
        converted.data if sparse.issparse(converted) else converted, stored
    )


@pytest.mark.parametrize("name", STRUCTURES)
def test_weighted_sparse_rows_match_repeated_dense_rows(estimator_class, name):
    model, counts = (lambda: estimator_class(0.5, STRUCTURES[name][0])), np.arange(30) % 3
    weighted = model().fit(sparse.csr_array(X), Y, counts, X_unlabeled=U)
    assert_same_coefficients(
        weighted, model().fit(X.repeat(counts, axis=0), Y.repeat(counts), X_unlabeled=U)
    )


def test_zero_unlabeled_weight_affects_only_covariance(estimator_class):
    assert_same_coefficients(
        estimator_class(0.5, unlabeled_weight=0).fit(X, Y, X_unlabeled=U),
        estimator_class(0.5).fit(X, Y),
    )
    pooled = covariances.from_data(np.vstack([X, U]))
    assert_same_coefficients(
        estimator_class(0.5, "data", unlabeled_weight=0).fit(X, Y, X_unlabeled=U),
        estimator_class(0.5, pooled).fit(X, Y),
    )


@pytest.mark.parametrize(
    ("covariance", "message"),
    [("data", "TruncatedSVD"), (covariances.Spatial(2), "Use `LowRank`, `Groups`")],
)
def test_oversized_covariance_raises(estimator_class, covariance, message):
    with pytest.raises(ValueError, match=message):
        estimator_class(covariance=covariance).fit(
            sparse.eye_array(1000, 100_000), np.arange(1000) % 2
        )


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"lam": -1}, {}, "`lam` must be finite and non-negative"),
        ({"lam": "best"}, {}, '`lam` must be a number or "auto"'),
        ({"unlabeled_weight": np.nan}, {}, "`unlabeled_weight` must be finite"),
        ({"covariance": "batch"}, {}, 'must be "data"'),
        ({"covariance": np.eye(3)}, {}, "wrong size: 3 units"),
        ({"covariance": covariances.Groups([1, 2])}, {}, "wrong size: 2 units"),
        ({"covariance": covariances.Diagonal([1])}, {}, "wrong size: 1 units"),
        ({}, {"X_unlabeled": U[:, :3]}, "`X_unlabeled` must be data like `X`.*3 features"),
        ({}, {"X_unlabeled": np.nan * U}, "`X_unlabeled` must be data like `X`.*NaN"),
        ({}, {"X_unlabeled": 1e200 * U}, "overflow. Scale the data down"),
        ({}, {"sample_weight": Y - 0.5}, "`sample_weight` must be non-negative"),
    ],
)
def test_invalid_arguments_raise(estimator_class, options, arguments, message):
    with pytest.raises(ValueError, match=message):
        estimator_class(**options).fit(X, Y, **arguments)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_non_finite_rows_raise(estimator_class, convert, value, message):
    with pytest.raises(ValueError, match=f"X contains {message}"):
        estimator_class().fit(convert(np.where(X.max() == X, value, X)), Y)


def test_reordered_unlabeled_columns_raise(estimator_class):
    frame = pd.DataFrame(X).add_prefix("x")
    with pytest.raises(ValueError, match=r"(?s)`X_unlabeled`.*same order"):
        estimator_class().fit(frame, Y, X_unlabeled=frame.iloc[:, ::-1])
