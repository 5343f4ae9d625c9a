"""The automatic strengths, against scikit-learn's untuned estimators and a dense likelihood."""

import numpy as np
import pytest
from scipy import linalg, sparse
from sklearn import datasets
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import ShuffleSplit, cross_val_score
from sklearn.preprocessing import scale

from keras_asni.linear import MarginalizedLogisticRegression, MarginalizedRidge, _evidence
from tests.linear.cases import STRUCTURES, make_documents, make_table

pytestmark = pytest.mark.once


def make_text(transform=lambda x: x):
    x, y = make_documents(700, 3, word_count=3000)
    return sparse.csr_array(transform(x)), y


def make_regression(row_count, feature_count):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, feature_count)) * (rng.random((row_count, feature_count)) < 0.4)
    y = x @ rng.normal(size=feature_count) + 2 * rng.normal(size=row_count)
    return x * np.geomspace(0.1, 10, feature_count), y


CLASSIFICATION_SETS = {
    "iris": lambda: datasets.load_iris(return_X_y=True),
    "wine": lambda: datasets.load_wine(return_X_y=True),
    "cancer": lambda: datasets.load_breast_cancer(return_X_y=True),
    "scaled wine": lambda: (scale(datasets.load_wine().data), datasets.load_wine().target),
    "wide": lambda: datasets.make_classification(
        700, 1000, n_informative=100, n_redundant=100, random_state=0
    ),
    "counts": make_text,
    "tf-idf": lambda: make_text(TfidfTransformer().fit_transform),
    "counts and a large column": lambda: make_text(lambda x: np.c_[x, 300 * x.sum(axis=1)]),
}


@pytest.mark.parametrize("name", CLASSIFICATION_SETS)
def test_untuned_classifier_converges_and_matches_logistic_regression(name, recwarn):
    (x, y), splits = CLASSIFICATION_SETS[name](), ShuffleSplit(5, train_size=100, random_state=0)
    actual = cross_val_score(MarginalizedLogisticRegression(), x, y, cv=splits).mean()
    assert not recwarn.list
    assert actual > cross_val_score(LogisticRegression(), x, y, cv=splits).mean() - 0.01


@pytest.mark.parametrize("transform", [np.asarray, scale, lambda x: x + 1000])
@pytest.mark.parametrize("row_count", [30, 300])
def test_untuned_regressor_matches_ridge(transform, row_count):
    x, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    splits = ShuffleSplit(5, train_size=row_count, random_state=0)
    actual, expected = (
        cross_val_score(model, transform(x), y, cv=splits).mean()
        for model in (MarginalizedRidge(), Ridge())
    )
    assert actual > expected - 0.01


@pytest.mark.parametrize("name", STRUCTURES)
@pytest.mark.parametrize("offset", [37, 1e6])
def test_automatic_noise_variance_is_independent_of_feature_means(name, offset):
    x, y = make_table(12)
    centered, shifted = (
        MarginalizedRidge(covariance=STRUCTURES[name][0]).fit(x + shift, y) for shift in (0, offset)
    )
    assert (shifted.lam_, shifted.alpha_) == pytest.approx((centered.lam_, centered.alpha_), 1e-5)
    if name in ("identity", "diagonal"):
        np.testing.assert_allclose(shifted.coef_, centered.coef_, atol=1e-5)


def test_classifier_keeps_informative_feature_with_large_mean():
    x = np.random.default_rng(0).normal(size=(5100, 50))
    y, shifted = x[:, 0] > 0, x + 37 * (np.arange(50) == 0)
    actual, expected = (
        model.fit(shifted[:100], y[:100]).score(shifted[100:], y[100:])
        for model in (
            MarginalizedLogisticRegression(),
            LogisticRegression(solver="newton-cholesky"),
        )
    )
    assert actual > expected - 0.02


@pytest.mark.parametrize("covariance", [None, "data"])
@pytest.mark.parametrize("unit", [0.0, 1e-9, 1e9])
def test_automatic_strengths_follow_data_scale(unit, covariance):
    x, y = make_table(200)
    score = (
        MarginalizedLogisticRegression(covariance=covariance).fit(unit * x, y).score(unit * x, y)
    )
    assert score == pytest.approx(LogisticRegression().fit(x, y).score(x, y) if unit else 0.5, 0.03)
    score = MarginalizedRidge(covariance=covariance).fit(unit * x, y).score(unit * x, y)
    assert score == pytest.approx(Ridge().fit(x, y).score(x, y) if unit else 0, abs=0.01)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(40, 10), (25, 30)], ids=["tall", "wide"])
def test_ridge_strengths_maximize_dense_marginal_likelihood(shape, convert):
    x, y = make_regression(*shape)
    x[:, 0] += 1e4
    model = MarginalizedRidge().fit(convert(x), y)
    precisions = model.lam_ * len(y) * x.var(axis=0) + model.alpha_
    contrasts = linalg.null_space(np.ones((1, len(y)))).T  # Eliminates the intercept.
    design, target = contrasts @ x, contrasts @ y

    def compute_deviance(multiple):
        covariance = np.eye(len(target)) + design / (multiple * precisions) @ design.T
        residual = target @ np.linalg.solve(covariance, target)
        return len(target) * np.log(residual) + np.linalg.slogdet(covariance)[1]

    assert compute_deviance(1) < min(map(compute_deviance, [0.01, 0.5, 2, 100]))
    expected = np.linalg.solve(design.T @ design + np.diag(precisions), design.T @ target)
    np.testing.assert_allclose(model.coef_, expected, atol=1e-7)


@pytest.mark.parametrize(("size", "rank"), [(1, 1), (2, 1), (30, 30), (30, 12)])
@pytest.mark.parametrize("column_count", [1, 9])
def test_tridiagonal_form_matches_dense_solves(size, rank, column_count):
    rng, shifts = np.random.default_rng(0), np.array([1e-4, 1, 50])
    factor, right_side = rng.normal(size=(size, rank)), rng.normal(size=(size, column_count))
    reduced = _evidence._Tridiagonal(factor @ factor.T, right_side)
    forms, log_determinants = reduced.solve_shifted(shifts)
    shifted = factor @ factor.T + shifts[:, None, None] * np.eye(size)
    np.testing.assert_allclose(forms, (right_side * np.linalg.solve(shifted, right_side)).sum(1))
    expected = np.linalg.slogdet(shifted / shifts[:, None, None])[1]
    np.testing.assert_allclose(log_determinants, expected)
    assert reduced.compute_rank() == rank


def test_ridge_strengths_from_row_sample_predict_as_well(monkeypatch):
    x, y = make_regression(600, 80)
    expected = MarginalizedRidge().fit(x[:200], y[:200]).score(x[200:], y[200:])
    monkeypatch.setattr(_evidence, "MAX_SPECTRUM_SIZE", 70)
    assert MarginalizedRidge().fit(x[:200], y[:200]).score(x[200:], y[200:]) > expected - 0.03


def test_automatic_noise_is_zero_only_on_very_tall_data():
    assert MarginalizedLogisticRegression().fit(*make_table(80)).lam_ == pytest.approx(0.1**2)
    assert MarginalizedLogisticRegression().fit(*make_table(801)).lam_ == 0


def test_numeric_strengths_are_used_unchanged():
    x, y = make_regression(40, 10)
    model = MarginalizedRidge(0.5).fit(x, y)
    assert (model.lam_, model.alpha_) == (0.5, 0)
    assert MarginalizedRidge(alpha=3).fit(x, y).alpha_ == 3


def test_automatic_ridge_fits_constant_and_noiseless_targets():
    x = make_regression(40, 10)[0]
    for y in (np.full(40, 0.1), x.sum(axis=1), np.c_[x[:, 0], np.zeros(40)]):
        np.testing.assert_allclose(MarginalizedRidge().fit(x, y).predict(x), y, atol=1e-3)
