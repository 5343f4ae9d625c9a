"""MarginalizedRidge against Lemmas 1 and 2, sampled noise, and scikit-learn."""

import numpy as np
import pytest
from scipy import linalg, sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, Ridge

from keras_asni import ASNI, covariances
from keras_asni.linear import MarginalizedRidge, ridge
from tests.linear.cases import STRUCTURES, compute_covariance, make_documents, make_table
from tests.support import repeat_training_call

pytestmark = pytest.mark.once

X = make_table(30)[0]
Y = X[:, :2] - X[:, 2:4] + 3 + np.random.default_rng(0).normal(size=(30, 2))


@pytest.fixture(params=["cholesky", "conjugate-gradient"])
def select_solver(request, monkeypatch):
    if request.param == "conjugate-gradient":
        monkeypatch.setattr(ridge, "MAX_DIRECT_FEATURES", 0)


def solve_lemma_1(x, y, weights, penalty):
    design = np.column_stack([x, np.ones(len(x))])
    matrix = design.T * weights @ design + linalg.block_diag(penalty, 0)
    return np.linalg.solve(matrix, design.T * weights @ y)


@pytest.mark.usefixtures("select_solver")
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("name", STRUCTURES)
def test_lemma_1_with_weights_and_unlabeled_rows(name, convert):
    x_unlabeled, w = make_table(10, seed=1)[0], np.linspace(0, 3, 30)
    model = MarginalizedRidge(0.7, STRUCTURES[name][0], alpha=0.1, unlabeled_weight=0.5)
    model.fit(convert(X), Y, w, convert(x_unlabeled))
    moment = (X.T * w @ X + 0.5 * x_unlabeled.T @ x_unlabeled) * w.sum() / (w.sum() + 5)
    matrix = compute_covariance(name, np.vstack([X, x_unlabeled]), np.append(w, np.ones(10)))
    expected = solve_lemma_1(X, Y, w, 0.7 * moment * matrix + 0.1 * np.eye(8))
    np.testing.assert_allclose(np.vstack([model.coef_.T, model.intercept_]), expected, atol=1e-8)


@pytest.mark.usefixtures("select_solver")
def test_lemma_1_on_wide_text():
    x, y = make_documents(30)
    model, used = MarginalizedRidge(1.0).fit(sparse.csr_array(x), y), x.any(axis=0)
    expected = solve_lemma_1(x[:, used], y, np.ones(30), np.diag(np.sum(x[:, used] ** 2, axis=0)))
    np.testing.assert_allclose(np.append(model.coef_[used], model.intercept_), expected, atol=1e-8)
    assert not model.coef_[~used].any()


@pytest.mark.parametrize("zero_variance_count", [0, 2])
def test_lemma_1_on_dense_wide_rows(zero_variance_count):
    rng, w = np.random.default_rng(0), np.linspace(0, 3, 10)
    x, x_unlabeled = np.split(rng.normal(3, size=(14, 40)), [10])
    x[:, -1] = x_unlabeled[:, -1] = 0.1
    variances = rng.random(40) * (np.arange(40) >= zero_variance_count)
    model = MarginalizedRidge(0.7, covariances.Diagonal(variances), unlabeled_weight=1)
    model.fit(x, Y[:10], w, x_unlabeled)
    moments = (w @ x**2 + (x_unlabeled**2).sum(axis=0)) * w.sum() / (w.sum() + 4)
    expected = solve_lemma_1(x, Y[:10], w, np.diag(0.7 * moments * variances))
    np.testing.assert_allclose(np.vstack([model.coef_.T, model.intercept_]), expected, atol=1e-8)


def test_lemma_2_shared_noise_is_ridge_on_whitened_data():
    x = X - X.mean(axis=0)
    whiten = linalg.inv(linalg.sqrtm(x.T @ x / 30))
    model = MarginalizedRidge(0.7, covariances.Constant()).fit(x, Y)
    reference = Ridge(alpha=0.7 * 30).fit(x @ whiten, Y)
    np.testing.assert_allclose(model.coef_, reference.coef_ @ whiten, atol=1e-10)


def test_matches_least_squares_on_sampled_noise():
    copies = repeat_training_call(ASNI(0.5, seed=1), X.astype("float32"), 2000).reshape(-1, 8)
    sampled = LinearRegression().fit(copies, np.tile(Y, (2000, 1)))
    model = MarginalizedRidge(0.5, "data").fit(X, Y)
    np.testing.assert_allclose(model.coef_, sampled.coef_, atol=0.02)
    assert np.abs(model.coef_ - LinearRegression().fit(X, Y).coef_).max() > 0.3


@pytest.mark.usefixtures("select_solver")
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("alpha", [0.0, 2.0])
def test_zero_noise_matches_scikit_learn(alpha, intercept):
    options = {"alpha": alpha, "fit_intercept": intercept}
    model, reference = MarginalizedRidge(0, **options).fit(X, Y), Ridge(**options).fit(X, Y)
    np.testing.assert_allclose(model.predict(X + 1), reference.predict(X + 1), atol=1e-7)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_zero_noise_handles_duplicate_constant_and_offset_features(convert):
    x = np.column_stack([X[:, 0] + 1e6, 1e-6 * X[:, 1:], X[:, 1], np.full(30, 0.1), np.zeros(30)])
    actual = MarginalizedRidge(0).fit(convert(x), Y)
    np.testing.assert_allclose(
        actual.predict(x), LinearRegression().fit(X, Y).predict(X), atol=1e-6
    )
    assert not actual.coef_[:, -2:].any()


def test_non_convergence_warns(monkeypatch):
    monkeypatch.setattr(ridge, "MAX_DIRECT_FEATURES", 0)
    monkeypatch.setattr(ridge, "MAX_ITER", 1)
    with pytest.warns(ConvergenceWarning, match="Increase `lam`"):
        MarginalizedRidge(1.0).fit(*make_documents(200, word_count=3000))
