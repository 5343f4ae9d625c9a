"""Other ways to beat dropout, on the suite's search tasks. No test label is read.

python -m benchmarks.ideas [--tasks NAME ...] [--out DIR]

Each idea gets the suite's tuning, and its best plan is validated again on new seeds. A cell is the
fall in error from tuned dropout's, in % of that error. It needs TensorFlow as the backend.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
import pandas as pd

from benchmarks import idea_layers
from benchmarks.idea_layers import FunctionNoise
from keras_asni import ASNI, SNI, AdditiveASNI, LabelledLoss, MarginalizedDense, covariances
from keras_asni._keras_internals import get_sublayers
from keras_asni._trials.coordinate_search import NoisePlan, SiteNoise, select_best_plan
from keras_asni._trials.random_state import isolate_random_state
from keras_asni._trials.records import create_record
from keras_asni._trials.runner import TrialRunner
from keras_asni._trials.statistics import estimate_mean
from keras_asni._trials.store import TrialStore
from keras_asni.comparison._data import Arrays
from keras_asni.studies.suite import _runs
from keras_asni.studies.suite._methods import (
    ADDITIVE_LAM_RATIO,
    INITIAL_LAMS,
    NOISE_KINDS,
    append_dropout,
)
from keras_asni.studies.suite._protocol import TaskRunner
from keras_asni.studies.suite._tasks import SEARCH_TASKS, Task

SEEDS = range(11, 16)


def _precede_dropout(create_layer: Callable[[float], keras.Layer]) -> Any:
    return lambda lam, rank: append_dropout(create_layer(ADDITIVE_LAM_RATIO * lam), lam)


KINDS = {
    **NOISE_KINDS,
    "normalized": lambda lam, rank: ASNI(lam, normalize=True),
    "shrunk": lambda lam, rank: ASNI(lam, normalize=True, shrinkage=0.5),
    "channels": lambda lam, rank: ASNI(lam, normalize=True, axis=-1),
    "smooth": lambda lam, rank: SNI(lam, covariances.Spatial(2)),
    "stopped": lambda lam, rank: FunctionNoise(idea_layers.apply_detached_noise, lam),
    "binary": lambda lam, rank: FunctionNoise(idea_layers.apply_binary_noise, lam),
    "isotropic": lambda lam, rank: AdditiveASNI(lam, shrinkage=1),
    "normalized+": _precede_dropout(partial(ASNI, normalize=True)),
    "isotropic+": _precede_dropout(partial(AdditiveASNI, shrinkage=1)),
    "within+": _precede_dropout(partial(FunctionNoise, idea_layers.add_within_class_noise)),
    "averaged+": _precede_dropout(idea_layers.AveragedNoise),
    "learned+": _precede_dropout(idea_layers.LearnedNoise),
}

# Each idea's kinds of noise, by site, in the order in which they are tuned.
MLP_IDEAS = {
    "the recipe": {"input": "both", "dense": "additive"},
    "`ASNI(normalize=True)`": {"input": "normalized", "dense": "normalized"},
    "the same with `shrinkage=0.5`": {"input": "shrunk", "dense": "shrunk"},
    "the same with no gradient through the covariance": {"input": "stopped", "dense": "stopped"},
    "the same ahead of dropout": {"input": "normalized+", "dense": "normalized+"},
    "binary masks with the batch's correlation": {"input": "binary", "dense": "binary"},
    "`AdditiveASNI` alone": {"input": "additive", "dense": "additive"},
    "the recipe with no structure, `shrinkage=1`": {"input": "isotropic+", "dense": "isotropic"},
    "the recipe with the covariance within classes": {"input": "within+", "dense": "additive"},
    "the recipe with that of the last 512 examples": {"input": "averaged+", "dense": "additive"},
    "the recipe with a learned covariance": {"input": "learned+", "dense": "additive"},
    "the recipe with `lam` rising from 0": {"input": "rising", "dense": "additive"},
    "the recipe with `lam` falling to 0": {"input": "falling", "dense": "additive"},
    "input dropout and a `MarginalizedDense` head": {"input": "dropout", "head": "labelled"},
    "the same with unlabeled rows": {"input": "dropout", "head": "unlabeled"},
}
CONVNET_IDEAS = {
    "the recipe": {"dense": "additive", "maps": "dropout"},
    "the recipe with no structure, `shrinkage=1`": {"dense": "isotropic", "maps": "dropout"},
    "dense dropout, `ASNI(normalize=True)` on maps": {"dense": "dropout", "maps": "normalized"},
    "dense dropout, the channels' correlation on maps": {"dense": "dropout", "maps": "channels"},
    "dense dropout, `Spatial(2)` on maps": {"dense": "dropout", "maps": "smooth"},
    "dense dropout, `Spatial(2)` on pixels": {"dense": "dropout", "input": "smooth"},
}


def validate_plan(task: Task, plan: NoisePlan, seed: int) -> _runs.SuiteRecord:
    """Train a plan that can include a marginalized head, and score it on validation data only."""
    splits: Any = task.load_data()
    head = next((noise for noise in plan if noise.site == "head"), None)
    with isolate_random_state():
        model = _runs.build_model(task, KINDS | _create_schedules(task.step_count), plan, seed)
        if head:
            model = _replace_head(model, task, head.lam)
        _expose_labels(model)
        data, row_indices = (
            splits.train,
            _runs.draw_batches(len(splits.train), task.step_count, seed),
        )
        if head and head.kind == "unlabeled":  # Each batch gets as many of the test set's inputs.
            missing = np.full((len(splits.test), *data.y.shape[1:]), np.nan)
            y = np.concatenate([data.y, missing], dtype="float32")
            unlabeled_indices = _runs.draw_batches(len(splits.test), task.step_count, seed)
            row_indices = np.hstack([row_indices, len(data) + unlabeled_indices])
            data = Arrays(np.concatenate([data.x, splits.test.x]), y, None)
        _runs.train_model(model, data, row_indices, seed)
        error = _runs.evaluate_model(model, splits.validation)["error"]
    key = _runs.get_key(task, plan, seed)
    return create_record(**key, diverged=not np.isfinite(error), validation={"error": error})


def _replace_head(model: keras.Model, task: Task, lam: float) -> keras.Model:
    dense, is_classifier = model.layers[-1], task.output_count > 1
    head = MarginalizedDense(task.output_count, "softmax" if is_classifier else None, lam=lam)
    marginalized = keras.Model(model.input, head(dense.input))
    head.set_weights(dense.get_weights())
    loss = LabelledLoss("sparse_categorical_crossentropy" if is_classifier else "mse")
    marginalized.compile(model.optimizer, loss)
    return marginalized


def _expose_labels(model: keras.Model) -> None:
    step, layers = model.train_step, get_sublayers(model, recursive=True)

    def train_step(data: Any) -> Any:
        for layer in layers:
            if isinstance(layer, FunctionNoise):
                object.__setattr__(layer, "labels", keras.ops.reshape(data[1], (-1,)))
        return step(data)

    model.train_step = train_step


def _create_schedules(step_count: int) -> dict[str, Any]:
    def apply_schedule(weight: Any) -> Any:
        return lambda lam, rank: idea_layers.ScheduledNoise(
            KINDS["both"](lam, rank), weight, step_count
        )

    return {
        "rising": apply_schedule(lambda t: 2 * t),
        "falling": apply_schedule(lambda t: 2 * (1 - t)),
    }


def compare_ideas(task: Task, runner: TrialRunner) -> dict[str, str]:
    """Return the table column of `task`: each idea's relative gain over dropout."""
    ideas = CONVNET_IDEAS if "maps" in task.sites else MLP_IDEAS
    initial_plans = {
        name: tuple(
            SiteNoise(site, kind, INITIAL_LAMS.get(site, 0.3)) for site, kind in idea.items()
        )
        for name, idea in {"dropout": dict.fromkeys(task.sites, "dropout"), **ideas}.items()
    }
    task_runner = TaskRunner(task, runner, partial(validate_plan, task))
    histories = task_runner.search_plans(initial_plans)
    best_plans = {name: select_best_plan(history) for name, history in histories.items()}
    errors = pd.DataFrame(
        {
            name: [record["validation"]["error"] for record in records]
            for name, records in task_runner.run_plans(best_plans, SEEDS).items()
        }
    )
    gains = errors[list(ideas)].rsub(errors["dropout"], axis=0) * 100 / errors["dropout"].mean()
    return {name: f"{estimate_mean(gains[name]):+.0f}" for name in ideas}


def main() -> None:
    tasks = {task.name: task for task in SEARCH_TASKS}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ideas", description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=list(tasks))
    parser.add_argument("--out", default="results/ideas", help="stores the runs, for resuming")
    arguments = parser.parse_args()
    if keras.backend.backend() != "tensorflow":
        parser.error("set KERAS_BACKEND=tensorflow")
    with TrialRunner(TrialStore(arguments.out, "ideas")) as runner:
        columns = {name: compare_ideas(tasks[name], runner) for name in arguments.tasks}
    print(f"| | {' | '.join(columns)} |\n" + "| --- " * (len(columns) + 1) + "|")
    for idea in MLP_IDEAS | CONVNET_IDEAS:
        print(f"| {idea} | {' | '.join(cells.get(idea, '') for cells in columns.values())} |")


if __name__ == "__main__":
    main()
