"""The CPU time of a default `compare` call, against KerasTuner's `GridSearch` on the same folds.

KERAS_BACKEND=jax python -m benchmarks.comparison [--tuner-folds N] [--tuner-lams N]

The tuner searches the same methods and grids. Its folds and its values of `lam` cost the same, so
the time for `--tuner-folds` and `--tuner-lams` of them is scaled to all.
"""

import argparse
import tempfile
import time
from functools import partial
from typing import Any

import keras
import keras_tuner
import numpy as np
from keras import layers
from sklearn.datasets import load_digits

from keras_asni import compare
from keras_asni.comparison._data import read_data
from keras_asni.comparison._folds import Fold, create_folds
from keras_asni.comparison._methods import (
    DEFAULT_INPUT_METHODS,
    INPUT_METHODS,
    METHODS,
    WEIGHT_DECAY,
    resolve_grids,
)

FOLD_COUNT, EPOCH_COUNT, BATCH_SIZE, LEARNING_RATE = 5, 10, 64, 0.01
GRIDS = resolve_grids([*METHODS, *DEFAULT_INPUT_METHODS, WEIGHT_DECAY], None)
GRID_SIZE = len(GRIDS[WEIGHT_DECAY])


def build_model(method: str = "dropout", lam: float = 1.0) -> keras.Model:
    stack = [keras.Input((64,)), *(INPUT_METHODS[method](lam) if method in INPUT_METHODS else [])]
    stack += [layers.Dense(64, "relu"), *([METHODS[method](lam)] if method in METHODS else [])]
    model = keras.Sequential([*stack, layers.Dense(10, "softmax")])
    weight_decay = 1.6 * lam if method == WEIGHT_DECAY else None  # `compare`'s scale for this run.
    optimizer = keras.optimizers.Adam(LEARNING_RATE, weight_decay=weight_decay)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def build_tuned_model(lam_count: int, hyperparameters: Any) -> keras.Model:
    method = hyperparameters.Choice("method", list(GRIDS))
    index = hyperparameters.Choice("lam_index", list(range(lam_count)))
    return build_model(method, GRIDS[method][index])


def run_tuner(fold: Fold, lam_count: int) -> tuple[float, float]:
    """Return the search's CPU time on `fold`, and the test accuracy of its choice."""
    train, validation, test = (s.to_fit_argument()[:2] for s in vars(fold.load_splits()).values())
    with tempfile.TemporaryDirectory() as directory:
        tuner = keras_tuner.GridSearch(
            partial(build_tuned_model, lam_count), "val_accuracy", directory=directory, seed=0
        )
        options = {"epochs": EPOCH_COUNT, "batch_size": BATCH_SIZE, "verbose": 0}
        start_time = time.process_time()
        tuner.search(*train, validation_data=validation, **options)
        seconds = time.process_time() - start_time
        assert len(tuner.oracle.trials) == len(GRIDS) * lam_count
        return seconds, tuner.get_best_models()[0].evaluate(*test, verbose=0)[1]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.comparison", description=__doc__)
    parser.add_argument("--tuner-folds", type=int, default=FOLD_COUNT)
    parser.add_argument("--tuner-lams", type=int, default=GRID_SIZE)
    arguments = parser.parse_args()
    x, y = load_digits(return_X_y=True)
    x = x.astype("float32") / 16
    build_model().fit(x, y, verbose=0)  # Neither side pays for lazy imports.

    start_time = time.process_time()
    options = {"epochs": EPOCH_COUNT, "batch_size": BATCH_SIZE, "verbose": False}
    runs = compare(build_model, x, y, seeds=FOLD_COUNT, **options).runs
    compare_seconds = time.process_time() - start_time
    selected = runs[runs["selected"]]
    scores = selected.loc[selected.groupby("seed")["validation"].idxmax(), "test"]
    print(f"compare: {len(runs)} runs, {compare_seconds:.0f} s", flush=True)

    folds = create_folds({"x": read_data("x", (x, y))[0]}, FOLD_COUNT)[0][: arguments.tuner_folds]
    seconds, tuner_scores = zip(
        *(run_tuner(fold, arguments.tuner_lams) for fold in folds), strict=True
    )
    scale = FOLD_COUNT / len(folds) * GRID_SIZE / arguments.tuner_lams
    tuner_seconds = scale * sum(seconds)
    print(f"GridSearch: {tuner_seconds:.0f} s, {tuner_seconds / compare_seconds:.1f} times as long")
    print(
        f"Test accuracy of the choice on {len(folds)} folds: compare "
        f"{scores.iloc[: len(folds)].mean():.4f}, GridSearch {np.mean(tuner_scores):.4f}"
    )


if __name__ == "__main__":
    main()
