"""One run of the suite: a task's network, trained with a noise plan."""

import random
import time
from collections.abc import Callable, Mapping
from typing import Any, NotRequired

import keras
import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from keras_asni._seeds import derive_seed, reseed_model
from keras_asni._trials.coordinate_search import NoisePlan
from keras_asni._trials.random_state import isolate_random_state
from keras_asni._trials.records import Record, create_record
from keras_asni.comparison._data import Arrays
from keras_asni.studies._training import predict_in_batches, train_in_chunks
from keras_asni.studies.suite._tasks import Task

BATCH_SIZE, LEARNING_RATE = 64, 2e-3

type NoiseKinds = Mapping[str, Callable[[float, int], keras.Layer]]
"""Functions from `lam` and the rank of the input to a new noise layer, by name."""


class SuiteRecord(Record):
    """A run of the suite, with the fields of `get_key`. `trial` is its noise plan."""

    trial: list[list[Any]]
    seed: int
    diverged: bool
    validation: dict[str, float]
    test: NotRequired[dict[str, float]]
    cpu_seconds: float


def get_key(task: Task, plan: NoisePlan, seed: int) -> dict[str, Any]:
    """Return the record fields that identify a run."""
    training = {"steps": task.step_count, "batch_size": BATCH_SIZE, "learning_rate": LEARNING_RATE}
    return {"task": task.name, **training, "trial": plan, "seed": seed}


def execute_plan(task: Task, kinds: NoiseKinds, plan: NoisePlan, seed: int) -> SuiteRecord:
    """Train one run. Seed 0 is for the search, so it is not evaluated on the test set."""
    splits: Any = task.load_data()
    start_time = time.process_time()
    with isolate_random_state():
        model = build_model(task, kinds, plan, seed)
        train_model(
            model, splits.train, draw_batches(len(splits.train), task.step_count, seed), seed
        )
        split_names = ("validation", "test") if seed else ("validation",)
        scores = {name: evaluate_model(model, getattr(splits, name)) for name in split_names}
    return create_record(
        **get_key(task, plan, seed),
        diverged=not all(np.isfinite(split_scores["error"]) for split_scores in scores.values()),
        **scores,
        cpu_seconds=round(time.process_time() - start_time, 1),
    )


def build_model(task: Task, kinds: NoiseKinds, plan: NoisePlan, seed: int) -> keras.Model:
    """Return the compiled model. Its initial weights depend on `seed` alone.

    At the site `"weights"`, `lam` is the optimizer's decoupled weight decay.
    """

    def apply_noise(site: str, x: Any) -> Any:
        state = random.getstate()  # Keras seeds noise layers and initializers from one stream.
        for noise in plan:
            if noise.site == site:
                x = kinds[noise.kind](noise.lam, len(x.shape))(x)
        random.setstate(state)
        return x

    examples: Any = task.load_data().train
    keras.utils.set_random_seed(derive_seed(seed))
    inputs = keras.Input(examples.x.shape[1:], dtype=examples.x.dtype.name)
    outputs = keras.layers.Dense(task.output_count)(task.apply_network(inputs, apply_noise))
    model = keras.Model(inputs, outputs)
    optimizer = keras.optimizers.Adam(
        keras.optimizers.schedules.CosineDecay(LEARNING_RATE, task.step_count),
        weight_decay=next((noise.lam for noise in plan if noise.site == "weights"), None),
    )
    optimizer.exclude_from_weight_decay(var_names=["bias", "beta", "gamma"])
    if task.output_count > 1:
        model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    else:
        model.compile(optimizer, keras.losses.MeanSquaredError())
    return model


def draw_batches(row_count: int, step_count: int, seed: int) -> NDArray[Any]:
    """Return row indices of shape `(step_count, BATCH_SIZE)`, from shuffled epochs."""
    generator, index_count = np.random.default_rng(derive_seed(seed)), step_count * BATCH_SIZE
    epochs = [generator.permutation(row_count) for _ in range(-(-index_count // row_count))]
    return np.concatenate(epochs)[:index_count].reshape(step_count, BATCH_SIZE)


def train_model(model: keras.Model, data: Arrays, row_indices: NDArray[Any], seed: int) -> None:
    reseed_model(model, seed)
    for _ in train_in_chunks(model, data, row_indices[None]):
        pass


def evaluate_model(model: keras.Model, split: Arrays) -> dict[str, float]:
    """Return the error and the log loss of a classifier, or the squared error of a regression."""
    outputs = predict_in_batches(model, split.x).astype(float)
    if outputs.shape[1] == 1:
        return {"error": round(float(np.mean((outputs - split.y) ** 2)), 5)}
    log_loss = -log_softmax(outputs, axis=1)[np.arange(len(split)), split.y].mean()
    error = np.mean(outputs.argmax(axis=1) != split.y) if np.isfinite(log_loss) else np.nan
    return {"error": round(float(error), 5), "log_loss": round(float(log_loss), 5)}
