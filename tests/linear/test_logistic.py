"""MarginalizedLogisticRegression against scikit-learn."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from keras_asni.linear import MarginalizedLogisticRegression
from keras_asni.studies._baseline import create_l2_logistic
from tests.linear.cases import make_documents, make_table

pytestmark = pytest.mark.once


@pytest.mark.parametrize("make_data", [make_table, make_documents])
@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize(
    "options", [{}, {"fit_intercept": False}, {"class_weight": {0: 3.0}}], ids=str
)
def test_zero_noise_matches_scikit_learn(make_data, class_count, options):
    (x, y), weights = make_data(60, class_count), np.linspace(0, 2, 60)
    model = MarginalizedLogisticRegression(0, C=0.5, tol=1e-14, **options).fit(x, y, weights)
    reference = create_l2_logistic(C=0.5, solver="newton-cg", tol=1e-10, **options).fit(
        x, y, weights
    )
    np.testing.assert_allclose(model.coef_, reference.coef_, atol=1e-5)
    np.testing.assert_allclose(model.predict_proba(x), reference.predict_proba(x), atol=1e-5)
    np.testing.assert_allclose(
        model.decision_function(x), reference.decision_function(x), atol=1e-4
    )


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_tall_data_with_rare_large_feature_converges_quickly(convert):
    x, y = make_table(9000)
    x[:, 2] += 100 * x[:, 0]
    x[:, 3] = 1e4 * (np.arange(9000) % 90 == 1)  # In no row that the preconditioner samples.
    model = MarginalizedLogisticRegression(0, C=1, tol=1e-12).fit(convert(x), y)
    reference = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(x, y)
    np.testing.assert_allclose(model.predict_proba(x), reference.predict_proba(x), atol=1e-4)
    assert model.n_iter_ < 20


def make_tall_problem(name, class_count):
    """Large enough for float32 and for a Hessian on sampled rows."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(24_000, 12))
    if name.startswith("rare"):
        x[:, :4] *= 5 * (rng.random((len(x), 4)) < 0.001)
    scores = x @ rng.normal(size=(12, class_count)) + rng.gumbel(size=(len(x), class_count))
    if name == "rare difference":
        x[:, :4] += x[:, 4:8]
    if name == "collinear":
        x[:, 0] = 1e-4 * x[:, 0] + x[:, 1]
        x *= 1e4
    if name == "outlier":
        x[0, :3] *= 300
    return x + {"offset": 5, "large offset": 1e5}.get(name, 0), scores.argmax(axis=1)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize(
    "name", ["normal", "rare", "rare difference", "collinear", "outlier", "offset", "large offset"]
)
def test_default_fit_on_tall_data_reaches_minimum(name, class_count):
    x, y = make_tall_problem(name, class_count)
    model = MarginalizedLogisticRegression().fit(x, y)
    centered = x - x.mean(axis=0)
    reference = create_l2_logistic(C=model.C_, solver="newton-cholesky", tol=1e-9).fit(centered, y)
    actual, expected = (
        log_loss(y, fitted.predict_proba(rows), normalize=False)
        + 0.5 * np.sum(fitted.coef_**2) / model.C_
        for fitted, rows in [(model, x), (reference, centered)]
    )
    assert actual == pytest.approx(expected, rel=1e-4)
    assert model.coef_.dtype == model.intercept_.dtype == np.float64
    assert model.n_iter_ < (8 if name == "normal" else 25)


@pytest.mark.parametrize("class_count", [2, 3])
def test_float32_fit_under_strong_noise_matches_float64_fit(class_count):
    x, y = make_tall_problem("normal", class_count)
    actual, expected = (
        MarginalizedLogisticRegression(1.0, tol=tol).fit(x, y).coef_ for tol in (1e-5, 1e-12)
    )
    np.testing.assert_allclose(actual, expected, atol=5e-3)


def test_balanced_class_weight_equalizes_totals():
    x, y = make_table(40, 4)
    y = y > 0
    balanced = MarginalizedLogisticRegression(class_weight="balanced").fit(x, y)
    np.testing.assert_allclose(
        balanced.coef_, MarginalizedLogisticRegression().fit(x, y, np.where(y, 2 / 3, 2)).coef_
    )


@pytest.mark.parametrize(
    "names", [[-1, 1], [2, 5, 9], [3, 40], ["ham", "spam"], [False, True], [-2, -1, 7]], ids=str
)
def test_accepts_label_types(names):
    x, y = make_table(40, len(names))
    labels = np.array(names)
    actual = MarginalizedLogisticRegression().fit(x, labels[y]).predict(x)
    np.testing.assert_array_equal(
        actual, labels[MarginalizedLogisticRegression().fit(x, y).predict(x)]
    )
    assert set(actual) == set(names)


@pytest.mark.parametrize(
    "labels",
    [np.array(names) for names in ([-1, 0], [-1, 0, 1], [-1.0, 1.0, 2.0], ["-1", "ham", "spam"])]
    + [np.array([-1, "ham", "spam"], object)],
    ids=str,
)
def test_ambiguous_label_minus_one_raises(labels):
    x, y = make_table(40, len(labels))
    with pytest.raises(ValueError, match=r"-1 in `y` is ambiguous.*X_unlabeled.*LabelEncoder"):
        MarginalizedLogisticRegression().fit(x, labels[y])


def test_intercept_is_not_penalized():
    x, y = make_table(40, 4)
    model = MarginalizedLogisticRegression(1e6, tol=1e-12).fit(x, y > 0)
    np.testing.assert_allclose(model.predict_proba(x)[:, 1], 0.75, atol=1e-3)


def test_non_convergence_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert MarginalizedLogisticRegression(max_iter=1).fit(*make_documents(60)).n_iter_ == 1


def test_sparse_rows_stay_sparse():
    rng, row_count, feature_count = np.random.default_rng(0), 3000, 1_000_000
    indices = (
        np.repeat(np.arange(row_count), 30),
        (feature_count ** rng.random(30 * row_count)).astype(int),
    )
    x = sparse.csr_array((np.ones(30 * row_count), indices), (row_count, feature_count))
    tracemalloc.start()
    try:
        MarginalizedLogisticRegression().fit(x[:1000], np.arange(1000) % 2, X_unlabeled=x[1000:])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 50 * feature_count  # A few vectors. The history of L-BFGS alone would take more.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"C": 0}, "`C` must be positive"),
        ({"C": "best"}, '`C` must be a number or "auto"'),
        ({"max_iter": 1.5}, "`max_iter` must be an integer"),
        ({"tol": -1}, "`tol` must be finite and non-negative"),
        ({"class_weight": {0: 0}}, "at least 2 classes of positive weight"),
        ({"class_weight": {0: -1}}, "`class_weight` must be finite and non-negative"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        MarginalizedLogisticRegression(**options).fit(*make_table(10))
