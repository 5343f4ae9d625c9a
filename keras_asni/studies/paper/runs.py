"""Runs of the paper's protocol, and their records."""

import itertools
import time
from collections.abc import Sequence
from typing import Any, NotRequired

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from keras_asni import diagnostics
from keras_asni._trials.grid_search import Run
from keras_asni._trials.random_state import isolate_random_state
from keras_asni._trials.records import RunRecord, create_record
from keras_asni.comparison.training import get_initial_model
from keras_asni.diagnostics.measures import summarize_activations
from keras_asni.studies.paper._config import ExperimentConfig
from keras_asni.studies.paper._trainer import SingleRunTrainer, Trainer, create_context

DIAGNOSTIC_ROW_COUNT = 1000
"""The number of test examples on which the watched layers are measured."""

HISTOGRAM_EDGES = np.geomspace(1e-3, 1e2, 21)

_MEASUREMENT_COUNT = 25  # The approximate number of measurements of a watched layer in one run.


class PaperRecord(RunRecord):
    """A run of the protocol, with the fields of `ExperimentConfig.get_key`.

    `validation` and `test` are from `step`, the checkpoint with the best validation accuracy.
    `cpu_seconds` is this run's share of the CPU time of the runs that were trained together.
    """

    setting: str
    step: int
    checkpoints: dict[str, list[float]]
    layers: NotRequired[dict[str, dict[str, Any]]]
    cpu_seconds: float


def execute(setting: ExperimentConfig, run: Run) -> PaperRecord:
    """Train one run, and return its record."""
    splits: Any = setting.load_data(run.seed)
    start_time = time.process_time()
    with isolate_random_state():
        if run.method in setting.solvers:
            estimator = train_model(setting, run, setting.step_count)
            curves = {"step": [setting.step_count]} | {
                name: [round(estimator.score(split.x, split.y), 5)]
                for name, split in {"validation": splits.validation, "test": splits.test}.items()
            }
            results = [{"diverged": False, "checkpoints": curves}]
        else:
            model = get_initial_model(create_context(setting, splits), run)
            results = _train_and_measure(setting, [run], SingleRunTrainer(setting, run, model))
    return _create_records(setting, [run], results, start_time)[0]


def execute_vectorized(config: ExperimentConfig, runs: Sequence[Run]) -> list[PaperRecord]:
    """Train runs together on JAX's default device, and return their records."""
    import jax

    from keras_asni.studies.paper._vectorized import VectorizedTrainer

    start_time = time.process_time()
    # Building and measuring a model take many small operations, which are faster on the CPU.
    with isolate_random_state(), jax.default_device(jax.devices("cpu")[0]):
        trainer = VectorizedTrainer(config, runs, jax.devices()[0])
        results = _train_and_measure(config, runs, trainer)
    return _create_records(config, runs, results, start_time)


def train_model(config: ExperimentConfig, run: Run, step_count: int) -> Any:
    """Return the model of `run` after `step_count` steps, or its fitted solver."""
    splits: Any = config.load_data(run.seed)
    if run.method in config.solvers:
        estimator = config.solvers[run.method].create_estimator(run.lam)
        return estimator.fit(splits.train.x, splits.train.y)
    with isolate_random_state():
        model = create_context(config, splits).build_model(run)
        checkpoints = SingleRunTrainer(config, run, model).train_to_checkpoints()
        for _ in itertools.islice(checkpoints, step_count // config.checkpoint_interval):
            pass
    model.train_function = None  # It was traced with `steps_per_execution=checkpoint_interval`.
    return model


def _create_records(
    config: ExperimentConfig, runs: Sequence[Run], results: list[dict[str, Any]], start_time: float
) -> list[PaperRecord]:
    cpu_seconds, records = round((time.process_time() - start_time) / len(runs), 1), []
    for run, result in zip(runs, results, strict=True):
        curves = result["checkpoints"]
        best_index = int(np.argmax(curves["validation"]))
        scores = {name: {"accuracy": curves[name][best_index]} for name in ("validation", "test")}
        fields = {**config.get_key(run), **scores, "step": curves["step"][best_index], **result}
        records.append(create_record(**fields, cpu_seconds=cpu_seconds))
    return records


def _train_and_measure(
    config: ExperimentConfig, runs: Sequence[Run], trainer: Trainer
) -> list[dict[str, Any]]:
    """Return the `diverged`, `checkpoints` and `layers` fields of each run."""
    keys, interval = [config.get_key(run) for run in runs], config.checkpoint_interval
    measurement_interval = interval * max(1, config.step_count // interval // _MEASUREMENT_COUNT)
    measurements: list[dict[str, list[Any]]] = [{name: [] for name in k["watched"]} for k in keys]

    def compute_activations(index: int) -> dict[str, NDArray[Any]]:
        x = trainer.get_splits(index).test.x[:DIAGNOSTIC_ROW_COUNT]
        return diagnostics.activations(trainer.get_model(index), keys[index]["watched"], x)

    def measure_layers(step: int) -> None:
        for index, rows_by_layer in enumerate(measurements):
            for name, values in compute_activations(index).items() if rows_by_layer else ():
                rows_by_layer[name].append({"step": step, **summarize_activations(values)})

    measure_layers(0)
    steps, accuracies = range(interval, config.step_count + 1, interval), []
    for step, _ in zip(steps, trainer.train_to_checkpoints(), strict=True):
        accuracies.append(trainer.compute_accuracies())
        if step % measurement_interval == 0 or step == steps[-1]:
            measure_layers(step)

    results = []
    for index, key in enumerate(keys):
        diverged = not all(np.isfinite(w).all() for w in trainer.get_model(index).get_weights())
        layers = {
            name: pd.DataFrame(rows).round(3).to_dict("list")
            for name, rows in measurements[index].items()
        }
        if key["embedded"] and not diverged:
            labels = trainer.get_splits(index).test.y[:DIAGNOSTIC_ROW_COUNT]
            for name, values in compute_activations(index).items():
                store_points = key["pictured"] and name == key["watched"][0]
                layers[name] |= _embed_activations(values, labels, store_points)
        validation, test = np.round(accuracies, 5)[:, index].T
        curves = {"step": list(steps), "validation": validation, "test": test}
        results.append({"diverged": diverged, "checkpoints": curves, "layers": layers})
    return results


def _embed_activations(
    values: NDArray[Any], labels: NDArray[Any], store_points: bool
) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "histogram": diagnostics.histogram(values, HISTOGRAM_EDGES)[0].round(4)
    }
    if not np.ptp(values, axis=0).any():  # Every unit is constant.
        return fields
    separation = diagnostics.separation(values, labels)
    fields["class_silhouette"] = round(separation.class_silhouette, 3)
    fields["cluster_silhouette"] = round(separation.cluster_silhouette, 3)
    if store_points:
        fields |= {"points": separation.points.astype(float).round(1), "labels": labels}
    return fields
