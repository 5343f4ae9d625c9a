"""The semi-supervised study's splits, training, scores and tables."""

import dataclasses

import numpy as np
import pytest
from sklearn import metrics

from keras_asni.studies.semi_supervised import _estimators, _networks, _runs
from keras_asni.studies.semi_supervised._methods import ESTIMATOR_GRIDS, NETWORK_METHODS
from keras_asni.studies.semi_supervised._result import SemiSupervisedResult
from keras_asni.studies.semi_supervised._tasks import TASKS
from tests.support import require_backend

TASK = dataclasses.replace(TASKS["digits"], step_count=16)


@pytest.mark.once
def test_splits_are_disjoint_and_stratified():
    splits = TASK.split_pool(50, seed=0)
    assert len(np.unique(np.concatenate([split.x for split in splits]), axis=0)) == 1_797
    assert [np.bincount(split.y).tolist() for split in splits[:2]] == [[5] * 10] * 2


@pytest.mark.once
def test_tuned_methods_have_equal_grids():
    grids = [m.grid for name, m in NETWORK_METHODS.items() if name != "none"]
    assert {len(set(grid)) for grid in [*grids, *ESTIMATOR_GRIDS.values()]} == {4}


@require_backend("jax")
def test_jax_loop_equals_fit_on_reused_model():
    network, splits = _networks.Network(TASK, "semi-local", None), TASK.split_pool(50, seed=0)
    setting, other_setting = NETWORK_METHODS["semi-local"].grid[2:]
    expected = network.train_and_predict(setting, splits, seed=0)
    network._train_with_jax = network._train_with_fit
    network.train_and_predict(other_setting, splits, seed=1)
    np.testing.assert_allclose(network.train_and_predict(setting, splits, 0), expected, atol=1e-4)


@pytest.mark.once
@pytest.mark.parametrize("method_name", ESTIMATOR_GRIDS)
def test_estimator_scores_equal_sklearn_metrics(method_name):
    splits = TASK.split_pool(50, seed=0)
    features, setting = _estimators.extract_features(splits), ESTIMATOR_GRIDS[method_name][2]
    probabilities = _estimators.fit_and_predict(method_name, setting, features, splits)
    scores, test = _runs.score_predictions(probabilities, splits), probabilities[50:]

    brier = 10 * metrics.mean_squared_error(np.eye(10)[splits.validation.y], probabilities[:50])
    error = metrics.zero_one_loss(splits.test.y, test.argmax(axis=1))
    expected = {"brier": brier, "error": error, "log_loss": metrics.log_loss(splits.test.y, test)}
    assert scores == pytest.approx(expected, rel=0.02)
    assert error < 0.2


@pytest.mark.once
def test_result_selects_by_validation_score():
    def create_record(method, seed, error):
        selected = [{"brier": 0.2, "error": 0.0, "log_loss": 1}]
        selected.append({"brier": 0.1, "error": error, "log_loss": 1})
        fields = {"task": "digits", "label_count": 50, "method": method, "seed": seed}
        return {**fields, "selected": selected, "untuned": {**selected[0], "error": 0.16}}

    errors = {"none": (0.1, 0.3), "dropout": (0.08, 0.28), "semi-local": (0.05, 0.15)}
    result = SemiSupervisedResult(
        [create_record(m, *item) for m, values in errors.items() for item in enumerate(values)]
    )
    expected = {"none": 0, "dropout": 10, "semi-local": 50, "untuned": 20}
    assert result.tabulate_means("gain").iloc[0].to_dict() == pytest.approx(expected)
    assert result.estimate_gain_ratio("semi-local").value == pytest.approx(5)
