"""Estimators that commit c741e19 pickled load whole, predict the same and can be refitted."""

import inspect
import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import InconsistentVersionWarning

pytestmark = pytest.mark.once

FIXTURE_PATH = Path(__file__).parent / "fixtures" / "estimators-c741e19.pkl"
COVARIANCES = "identity channels constant diagonal groups low_rank spatial data matrix"
NAMES = [
    "tagger",
    *(f"{kind}_{name}" for kind in ("logistic", "ridge") for name in COVARIANCES.split()),
    "ridge_default",
]


def load_case(name):
    """Return a fitted estimator, its training data, and one method's recorded output on it."""
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        return pickle.loads(FIXTURE_PATH.read_bytes())[name]


def assert_recorded_output(estimator, case, tolerance):
    outputs = [getattr(estimator, case["method"])(case["X"]), case["expected"]]
    if case["method"] == "predict_marginals":
        outputs = [[list(token.values()) for row in output for token in row] for output in outputs]
    np.testing.assert_allclose(*outputs, atol=tolerance)


@pytest.mark.parametrize("name", [*NAMES, "logistic_default"])
def test_pickle_has_all_parameters_and_same_predictions(name):
    case = load_case(name)
    estimator = case["estimator"]
    assert set(inspect.signature(type(estimator)).parameters) <= set(vars(estimator))
    assert_recorded_output(estimator, case, 1e-12)
    assert_recorded_output(pickle.loads(pickle.dumps(estimator)), case, 1e-12)


@pytest.mark.parametrize("name", NAMES)
def test_refit_reproduces_predictions(name):
    case = load_case(name)
    tolerance = 1e-3 if name == "tagger" else 1e-6  # The stored tagger stopped at `tol=1e-4`.
    for estimator in (clone(case["estimator"]), case["estimator"]):
        assert_recorded_output(estimator.fit(case["X"], case["y"]), case, tolerance)


def test_refit_with_previous_automatic_strengths_reproduces_predictions():
    case = load_case("logistic_default")
    estimator = case["estimator"]
    estimator.set_params(lam=estimator.lam_, C=estimator.C_).fit(case["X"], case["y"])
    assert_recorded_output(estimator, case, 5e-3)  # The stored estimator stopped at `tol=1e-4`.
