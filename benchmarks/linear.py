"""Time MarginalizedLogisticRegression against LogisticRegression and against sampled dropout.

python -m benchmarks.linear [--sets NAME ...] [--tables NAME ...]

NumPy and scikit-learn run on one thread. Settings are chosen on a quarter of the training rows.
"""

import argparse
import math
import time
import tracemalloc
import warnings
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

from benchmarks import estimator_defaults
from benchmarks.sampled_dropout import KerasDropout, SampledDropout
from keras_asni.linear import MarginalizedLogisticRegression
from keras_asni.studies import corpora
from keras_asni.studies._baseline import create_l2_logistic

ACCURACY_TOLERANCE = 0.001  # An accuracy counts as reached within this much, for every method.
ITERATION_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 100, 200)
MAX_REPEAT_COUNT = 50
LARGE_SHAPES = [(7_500, 500_000), (75_000, 5_000_000)]
TEXT_LOADERS = {"imdb": corpora.load_imdb, "newsgroups": corpora.load_newsgroups}
TABLE_NAMES = {
    "wine": "wine",
    "OJ": "ISLR/OJ",
    "fgl": "MASS/fgl",
    "cells": "modeldata/cells",
    "breast_cancer": "breast_cancer",
    "digits": "digits",
}
SYNTHETIC_OPTIONS: dict[str, dict[str, int]] = {
    "medium": {"n_samples": 4_000, "n_features": 400},
    "tall": {"n_samples": 66_667, "n_features": 200, "n_redundant": 0},
    "tall_correlated": {"n_samples": 66_667, "n_features": 200, "n_informative": 50},
}


class Dataset(NamedTuple):
    x: Any
    x_test: Any
    y: Any
    y_test: Any

    @classmethod
    def split(cls, x: Any, y: Any) -> "Dataset":
        return cls(*train_test_split(x, y, random_state=0))


def load_table(name: str) -> tuple[Any, Any]:
    """Return the features and targets of a table that `estimator_defaults` lists."""
    _, *columns = ChainMap(*estimator_defaults.GROUPS.values())[name]
    return estimator_defaults.load_dataset(name, tuple(columns))


@cache
def load_dataset(name: str) -> Dataset:
    if name in TABLE_NAMES:
        x, y = load_table(TABLE_NAMES[name])
        return Dataset.split(scale(x), np.unique(y, return_inverse=True)[1])
    if name in SYNTHETIC_OPTIONS:
        options = SYNTHETIC_OPTIONS[name]
        return Dataset.split(*datasets.make_classification(random_state=0, **options))
    x, y, part = TEXT_LOADERS[name]()
    x = x[:, np.unique(x[part == 0].indices)]  # The training set's own vocabulary.
    return Dataset(x[part == 0], x[part == 1], y[part == 0], y[part == 1])


def time_fits(models: list[Any], data: Dataset, duration: float = 2.0) -> list[tuple[float, float]]:
    """Return each model's median seconds, over interleaved fits, and its test score."""
    rounds: list[list[float]] = []
    while np.sum(rounds) < duration and len(rounds) < MAX_REPEAT_COUNT:
        rounds.append([])
        for model in models:
            start = time.process_time()
            model.fit(data.x, data.y)
            rounds[-1].append(time.process_time() - start)
    scores = [model.score(data.x_test, data.y_test) for model in models]
    return list(zip(np.median(rounds, axis=0).tolist(), scores, strict=True))


def time_fit(model: Any, data: Dataset) -> tuple[float, float]:
    return time_fits([model], data, duration=0.15)[0]


def format_milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:,.{2 if seconds < 0.01 else 1 if seconds < 0.1 else 0}f}"


def format_shape(data: Dataset) -> list[str]:
    return [f"{size:,}" for size in data.x.shape]


def print_table(header: str, rows: Iterable[str]) -> None:
    print(f"\n| {header} |\n{'| --- ' * (header.count('|') + 1)}|")
    for row in rows:
        print(f"| {row} |", flush=True)


def select_best_value(
    create_model: Callable[..., Any], data: Dataset, name: str, values: tuple[float, ...]
) -> float:
    x, x_test, y, y_test = Dataset.split(data.x, data.y)
    return max(
        values, key=lambda value: create_model(**{name: value}).fit(x, y).score(x_test, y_test)
    )


def time_to_accuracy(
    accuracy: float, create_model: Callable[..., Any], data: Dataset, timeout: float
) -> float:
    """Return the seconds of the shortest fit that is this accurate, or infinity past `timeout`."""
    for steps in ITERATION_COUNTS:
        model = create_model(max_iter=steps)
        seconds, test_accuracy = time_fit(model, data)
        if test_accuracy >= accuracy - ACCURACY_TOLERANCE:
            return seconds
        if seconds > timeout or np.max(model.n_iter_) < steps:
            break
    return math.inf


def time_to_converge(create_model: Callable[..., Any], data: Dataset, timeout: float) -> float:
    """Return the seconds of a fit that meets its default tolerance, or infinity past `timeout`."""
    steps, seconds = 3, 0.0
    while seconds <= timeout:
        model = create_model(max_iter=steps)
        seconds = time_fit(model, data)[0]
        if np.max(model.n_iter_) < steps:
            return seconds
        steps = math.ceil(1.3 * steps * timeout / seconds)
    return math.inf


def compare_default_fits(data: Dataset) -> list[str]:
    """data | rows | features | peer, ms | ours, ms | speedup | peer, % | ours, %"""
    times, scores = zip(
        *time_fits([LogisticRegression(), MarginalizedLogisticRegression()], data), strict=True
    )
    return [
        *format_shape(data),
        *map(format_milliseconds, times),
        f"{times[0] / times[1]:.1f}",
        *(f"{100 * score:.2f}" for score in scores),
    ]


def compare_solvers(data: Dataset) -> list[str]:
    """data | accuracy, % | ours, ms | speedup over converged | speedup over stopped early"""
    grid = (0.03, 0.1, 0.3, 1, 3)
    # The same optimum, faster.
    c = select_best_value(partial(MarginalizedLogisticRegression, 0), data, "C", grid)
    seconds, accuracy = time_fit(create_l2_logistic(C=c, solver="newton-cg"), data)
    options: dict[str, Any] = {
        name: {"solver": name} for name in ("newton-cg", "lbfgs", "sag", "saga")
    }
    if len(set(data.y)) == 2:
        options["liblinear"] = {"solver": "liblinear"}
        options["liblinear dual"] = {"solver": "liblinear", "dual": True}
    if not sparse.issparse(data.x):
        options["newton-cholesky"] = {"solver": "newton-cholesky"}
    converged = stopped_early = seconds
    for name, solver in options.items():
        create_model = partial(create_l2_logistic, C=c, random_state=0, **solver)
        stopped_early = min(
            stopped_early, time_to_accuracy(accuracy, create_model, data, stopped_early)
        )
        if name != "newton-cg":
            converged = min(converged, time_to_converge(create_model, data, converged))
    c = select_best_value(MarginalizedLogisticRegression, data, "C", grid)
    marginalized = time_to_accuracy(
        accuracy, partial(MarginalizedLogisticRegression, C=c), data, 10 * seconds
    )
    return _format_cells(accuracy, marginalized, [(converged, ""), (stopped_early, "")])


def compare_sampling(data: Dataset) -> list[str]:
    """data | accuracy, % | ours, ms | speedup over Keras | speedup over NumPy"""
    learning_rate = select_best_value(
        SampledDropout, data, "learning_rate", (0.003, 0.01, 0.03, 0.1)
    )
    curve = list(_generate_learning_curve(SampledDropout(learning_rate), data))
    accuracy = float(np.mean([test_accuracy for _, test_accuracy in curve[-5:]]))
    marginalized = time_to_accuracy(
        accuracy, partial(MarginalizedLogisticRegression, 1.0), data, curve[-1][0]
    )

    def find_first_success(curve: Iterable[tuple[float, float]]) -> tuple[float, str]:
        for seconds, test_accuracy in curve:
            if test_accuracy >= accuracy - ACCURACY_TOLERANCE:
                return seconds, ""
            if seconds > max(15 * marginalized, 2):
                break
        return seconds, "over "

    return _format_cells(
        accuracy,
        marginalized,
        [
            find_first_success(_generate_learning_curve(KerasDropout(learning_rate), data)),
            find_first_success(curve),
        ],
    )


def _generate_learning_curve(model: SampledDropout, data: Dataset) -> Iterator[tuple[float, float]]:
    """Yield the seconds of training so far, and the test accuracy."""
    seconds, steps = 0.0, model.iterate_training(data.x, data.y)
    next(steps)  # Exclude initialization.
    start = time.process_time()
    for _ in steps:
        seconds += time.process_time() - start
        yield seconds, model.score(data.x_test, data.y_test)
        start = time.process_time()


def _format_cells(
    accuracy: float, marginalized: float, others: list[tuple[float, str]]
) -> list[str]:
    cells = [f"{note}{seconds / marginalized:.1f}" for seconds, note in others]
    return [f"{100 * accuracy:.2f}", format_milliseconds(marginalized), *cells]


def measure_large_fits() -> Iterator[str]:
    """documents | features | entries | seconds | iterations | peak memory, GiB"""
    for row_count, feature_count in LARGE_SHAPES:
        rng = np.random.default_rng(0)
        y, words = (
            np.arange(row_count) % 2,
            (feature_count ** rng.random((row_count, 500))).astype(np.int32),
        )
        words[:, :20] += (words[:, :20] + y[:, None]) % 2  # Parity correlates with the class.
        starts = np.arange(0, words.size + 1, 500, dtype=np.int32)
        x = sparse.csr_array(
            (np.ones(words.size), words.ravel() % feature_count, starts), (row_count, feature_count)
        )
        x.sum_duplicates()
        x.data[:] = 1
        tracemalloc.start()
        x, unlabeled, start = x[: row_count // 3], x[row_count // 3 :], time.process_time()
        model = MarginalizedLogisticRegression().fit(x, y[: row_count // 3], X_unlabeled=unlabeled)
        seconds, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1] / 2**30
        tracemalloc.stop()
        entries = x.nnz + unlabeled.nnz
        cells = f"{entries:,} | {seconds:.1f} | {model.n_iter_} | {peak:.2f}"
        yield f"{row_count:,} | {feature_count:,} | {cells}"


def main() -> None:
    sets = [*TEXT_LOADERS, *TABLE_NAMES, *SYNTHETIC_OPTIONS]
    tables: dict[str, Any] = {
        "default": compare_default_fits,
        "solvers": compare_solvers,
        "sampling": compare_sampling,
        "size": measure_large_fits,
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks.linear", description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=sets, default=sets)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)  # Fits are truncated deliberately.
    warnings.filterwarnings("ignore", ".*(liblinear|dual)", FutureWarning)  # Deprecated in 1.10.
    with threadpool_limits(1):
        for table in map(tables.get, arguments.tables):
            rows = (" | ".join([name, *table(load_dataset(name))]) for name in arguments.sets)
            print_table(
                table.__doc__, measure_large_fits() if table is measure_large_fits else rows
            )


if __name__ == "__main__":
    main()
