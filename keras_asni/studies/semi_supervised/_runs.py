"""One method's search on one split, and its record."""

import time
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keras_asni._trials.random_state import isolate_random_state
from keras_asni._trials.records import Record, create_record
from keras_asni.studies.semi_supervised import _estimators
from keras_asni.studies.semi_supervised._methods import ESTIMATOR_GRIDS, NETWORK_METHODS
from keras_asni.studies.semi_supervised._networks import get_network
from keras_asni.studies.semi_supervised._tasks import Splits, Task

MIN_PROBABILITY = 1e-7
"""Bounds a row's log loss, as Keras does. Label spreading can predict a probability of 0."""


class SearchRecord(Record):
    """A search, with the fields of `get_key`. Scores are `brier`, `error` and `log_loss`.

    Attributes:
        selected: For each setting of `grid`, the checkpoint with the lowest validation `brier`.
            Its other scores are on the test set.
        untuned: The scores of the first setting's last checkpoint.
    """

    task: str
    label_count: int
    method: str
    seed: int
    selected: list[dict[str, float]]
    untuned: dict[str, float]
    cpu_seconds: float


def get_key(
    task: Task, label_count: int, method_name: str, seed: int, setting_count: int
) -> dict[str, Any]:
    """Return the record fields that identify a search over the first `setting_count` settings."""
    grid = ESTIMATOR_GRIDS.get(method_name) or NETWORK_METHODS[method_name].grid
    return {
        "task": task.name,
        "label_count": label_count,
        "method": method_name,
        "seed": seed,
        "steps": task.step_count,
        "grid": grid[:setting_count],
    }


def execute_search(task: Task, key: dict[str, Any]) -> SearchRecord:
    splits, method_name, seed = (
        task.split_pool(key["label_count"], key["seed"]),
        key["method"],
        key["seed"],
    )
    start_time = time.process_time()
    predictions: Iterable[Iterable[NDArray[Any]]]
    if method_name in ESTIMATOR_GRIDS:
        features = _estimators.extract_features(splits)
        predictions = (
            [_estimators.fit_and_predict(method_name, setting, features, splits)]
            for setting in key["grid"]
        )
    else:
        predictions = (
            get_network(task, method_name, s.weight_decay).train_and_predict(s, splits, seed)
            for s in key["grid"]
        )
    with isolate_random_state():
        curves = [[score_predictions(p, splits) for p in run] for run in predictions]
    return create_record(
        **key,
        selected=[min(curve, key=lambda scores: scores["brier"]) for curve in curves],
        untuned=curves[0][-1],
        cpu_seconds=round(time.process_time() - start_time, 1),
    )


def score_predictions(probabilities: NDArray[Any], splits: Splits) -> dict[str, float]:
    """Return the validation rows' Brier score, and the test rows' error and log loss."""
    validation, test = np.split(probabilities, [len(splits.validation.y)])
    residuals = validation - np.eye(validation.shape[1])[splits.validation.y]
    likelihoods = test[np.arange(len(test)), splits.test.y]
    scores = {
        "brier": np.square(residuals).sum(axis=1).mean(),
        "error": np.mean(test.argmax(axis=1) != splits.test.y),
        "log_loss": -np.log(np.maximum(likelihoods, MIN_PROBABILITY)).mean(),
    }
    return {name: round(float(value), 5) for name, value in scores.items()}
