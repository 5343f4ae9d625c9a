"""`X_unlabeled` in pipelines, wrappers and cross-validation."""

import joblib
import numpy as np
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn import datasets, preprocessing
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.model_selection import GridSearchCV, cross_validate, train_test_split
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline, make_pipeline

from keras_asni.linear import MarginalizedLogisticRegression, MarginalizedRidge
from keras_asni.linear._unlabeled import _compute_ks_distances, validate_preprocessing
from tests.linear.cases import make_documents

pytestmark = pytest.mark.once
each_estimator = pytest.mark.parametrize(
    "estimator_class", [MarginalizedLogisticRegression, MarginalizedRidge]
)

X, U, Y, _ = train_test_split(*datasets.load_wine(return_X_y=True), train_size=89, random_state=0)
TABLE, TEXT = (X, Y, U), make_documents(200)
COUNTS = sparse.csr_array(TEXT[0][:100]), TEXT[1][:100], sparse.csr_array(TEXT[0][100:])
TRANSFORMERS = {
    "standard": (preprocessing.StandardScaler(), TABLE),
    "min-max": (preprocessing.MinMaxScaler(), TABLE),
    "robust": (preprocessing.RobustScaler(), TABLE),
    "normalizer": (preprocessing.Normalizer(), TABLE),
    "log": (preprocessing.FunctionTransformer(np.log), TABLE),
    "pca": (PCA(), TABLE),
    "one-column": (
        make_column_transformer((preprocessing.StandardScaler(), [0]), remainder="passthrough"),
        TABLE,
    ),
    "tf-idf": (TfidfTransformer(), COUNTS),
    "binarizer": (preprocessing.Binarizer(), COUNTS),
}


@each_estimator
@pytest.mark.parametrize("name", TRANSFORMERS)
def test_pipeline_transforms_unlabeled_rows_or_raises(estimator_class, name):
    transformer, (x, y, unlabeled) = TRANSFORMERS[name]
    steps = [("transform", sklearn.clone(transformer)), ("model", estimator_class(0.5))]
    with pytest.raises(ValueError, match="transform_input"):
        Pipeline(steps).fit(x, y, model__X_unlabeled=unlabeled)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = Pipeline(steps, transform_input=["X_unlabeled"]).fit(x, y, X_unlabeled=unlabeled)
    x, unlabeled = map(pipeline[0].transform, (x, unlabeled))
    expected = estimator_class(0.5).fit(x, y, X_unlabeled=unlabeled)
    np.testing.assert_allclose(pipeline[-1].coef_, expected.coef_, atol=1e-6)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_untransformed_rows_raise_in_wrapper_and_worker(n_jobs):
    x, unlabeled = 100 * np.random.default_rng(0).normal(size=(2, 60, 5))  # Only the scale differs.
    classifier = OneVsRestClassifier(MarginalizedLogisticRegression(1.0), n_jobs=n_jobs)
    pipeline = make_pipeline(preprocessing.StandardScaler(), classifier)
    with (
        sklearn.config_context(enable_metadata_routing=True),
        joblib.parallel_config("threading"),
        pytest.raises(ValueError, match="transform_input"),
    ):
        pipeline.fit(x, x[:, :3].argmax(axis=1), X_unlabeled=unlabeled)


@each_estimator
def test_check_can_be_disabled_for_intended_shift(estimator_class):
    shifted = U + 100 * (np.arange(13) == 4)
    with pytest.raises(ValueError, match=r"feature 4 .*check_unlabeled=False"):
        estimator_class(0.5).fit(X, Y, X_unlabeled=shifted)
    model = estimator_class(0.5, check_unlabeled=False).fit(X, Y, X_unlabeled=shifted)
    assert not np.allclose(model.coef_, estimator_class(0.5).fit(X, Y).coef_)


@pytest.mark.parametrize("row_count", [1, 5, 30, 300])
def test_samples_of_one_population_pass_with_different_class_priors(row_count):
    x, y = datasets.load_breast_cancer(return_X_y=True)
    for seed in range(5):
        labeled, unlabeled, _, labels = train_test_split(
            x, y, train_size=row_count, random_state=seed
        )
        validate_preprocessing(labeled, unlabeled)
        validate_preprocessing(labeled, unlabeled.repeat(3 - 2 * labels, axis=0))
    with pytest.raises(ValueError, match="distributed differently"):
        validate_preprocessing(x[::2], x[1::2] + 3 * x.std(axis=0))


def test_float32_rounding_of_constant_column_passes():
    x = np.full((100, 2), 0.1)
    validate_preprocessing(x, x.astype("float32").astype("float64"))
    with pytest.raises(ValueError, match="distributed differently"):
        validate_preprocessing(x, 2 * x)


@given(st.integers(0, 999))
def test_distances_match_scipy_with_ties(seed):
    first, second = np.split(np.random.default_rng(seed).integers(4, size=(30, 3)) * 1.0, [11])
    distances = _compute_ks_distances(first, second, np.full(3, 1e-6))
    np.testing.assert_allclose(distances, stats.ks_2samp(first, second).statistic, atol=1e-12)


@each_estimator
def test_cross_validation_slices_only_matrix_of_equal_length(estimator_class):
    folds = [(np.arange(60), np.arange(60, 89))]
    for argument, rows in [(U, U[:60]), ((U,), U), (U[:70], U[:70]), ((U[:9], U[9:]), U)]:
        options = {"cv": folds, "params": {"X_unlabeled": argument}, "return_estimator": True}
        (actual,) = cross_validate(estimator_class(0.5), X, Y, **options)["estimator"]
        expected = estimator_class(0.5).fit(X[:60], Y[:60], X_unlabeled=rows)
        np.testing.assert_allclose(actual.coef_, expected.coef_, atol=1e-8)


@each_estimator
def test_grid_search_over_pipeline(estimator_class):
    steps = [("scale", preprocessing.StandardScaler()), ("model", estimator_class())]
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = Pipeline(steps, transform_input=["X_unlabeled"])
        search = GridSearchCV(pipeline, {"model__lam": [0.5, 1e6]}, cv=3, error_score="raise")
        search.fit(X, Y, X_unlabeled=(U,))
        expected = pipeline.set_params(**search.best_params_).fit(X, Y, X_unlabeled=U)
    np.testing.assert_allclose(search.best_estimator_[-1].coef_, expected[-1].coef_, atol=1e-8)
