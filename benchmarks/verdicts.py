"""The coverage, false claims and power of `compare`'s verdict, by simulation.

python -m benchmarks.verdicts [--repeats N] [--keras]

A noisy ridge regression stands in for the network, because its score on the population has a closed
form. The splits, the search, the intervals and the claims are those of `compare`. With `--keras`,
`compare` itself trains a linear model.
"""

import argparse
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr

from keras_asni import compare
from keras_asni._trials.selection import Criterion
from keras_asni._trials.statistics import estimate_mean
from keras_asni.comparison._claims import Findings
from keras_asni.comparison._data import Arrays
from keras_asni.comparison._folds import Fold, create_folds
from keras_asni.comparison._intervals import compute_influences
from keras_asni.comparison._methods import (
    DEFAULT_INPUT_METHODS,
    METHODS,
    NONE,
    ORIGINAL,
    WEIGHT_DECAY,
)
from keras_asni.comparison._planning import group_seeds, list_tested_pairs
from keras_asni.comparison._tuning import LamSearch, PlannedRun

type Array = NDArray[Any]

ROW_COUNTS = (100, 300, 1000, 10_000)
METRICS = ("accuracy", "auc", "squared_error")
FEATURE_COUNT, SIGNAL_COUNT, SEED_COUNT = 30, 5, 5
GRID = (0.03, 0.1, 0.3, 1.0, 3.0)
EFFECTIVE_METHOD = "additive"
SIGNAL = 0.45 * (np.arange(FEATURE_COUNT) < SIGNAL_COUNT)
SEED_NOISE = 0.08
"""The standard deviation of the gradient noise that a seed adds to each weight."""

_DRAWS = np.random.default_rng(0).normal(size=(300, FEATURE_COUNT))


def sample_data(metric: str, row_count: int, rng: np.random.Generator) -> Arrays:
    """Return a linear regression with unit noise, or Gaussian classes at -SIGNAL and +SIGNAL."""
    x = rng.normal(size=(row_count, FEATURE_COUNT))
    if metric == "squared_error":
        return Arrays(x, x @ SIGNAL + rng.normal(size=row_count), None)
    y = rng.choice([-1.0, 1.0], row_count)
    return Arrays(x + y[:, None] * SIGNAL, y, None)


def compute_population_score(metric: str, weights: Array) -> Array:
    if metric == "squared_error":
        return 1 + np.square(weights - SIGNAL).sum(axis=-1)
    margin = weights @ SIGNAL / np.linalg.norm(weights, axis=-1)
    return ndtr(margin * (np.sqrt(2) if metric == "auc" else 1))


def compute_scores(metric: str, y: Array, predictions: Array, masks: Array) -> Array:
    """Return the score on the rows that each row of `masks` selects."""
    if metric != "auc":
        values = y * predictions > 0 if metric == "accuracy" else np.square(y - predictions)
        return masks @ values / masks.sum(axis=1)
    order = np.argsort(predictions)
    positives, negatives = (masks[:, order] * (y[order] == label) for label in (1, -1))
    pair_counts = np.maximum(positives.sum(axis=1) * negatives.sum(axis=1), 1)
    return (positives * negatives.cumsum(axis=1)).sum(axis=1) / pair_counts


@dataclass
class SimulatedFold:
    """Trains and scores the stand-in learner on one fold.

    Every setting penalizes a different random subset of the irrelevant features, so all have the
    same expected score. If `has_gain`, `EFFECTIVE_METHOD` also penalizes all of them, by its `lam`.
    """

    metric: str
    fold: Fold
    has_gain: bool
    key: int

    def __post_init__(self) -> None:
        train, self.validation, self.test = vars(self.fold.load_splits()).values()
        self.gram, self.moments = train.x.T @ train.x / len(train), train.x.T @ train.y / len(train)

    def fit_weights(self, run: PlannedRun, draw_count: int = 0) -> Array:
        """Return the weights of `run`, followed by those of `draw_count` other seeds."""
        setting_key = zlib.crc32(repr(run.setting).encode())
        penalties = np.full(FEATURE_COUNT, 0.1)
        pattern = 0.1 + 0.5 * (np.arange(FEATURE_COUNT - SIGNAL_COUNT) % 2)
        penalties[SIGNAL_COUNT:] = np.random.default_rng([self.key, setting_key]).permutation(
            pattern
        )
        if self.has_gain and run.setting.method == EFFECTIVE_METHOD:
            penalties += run.setting.lams[0][1] * np.where(SIGNAL > 0, 0.1, 5.0)
        # Part of the noise is common to the runs of one seed, as their initial weights are. That
        # part differs by method, so the variance of a difference does too.
        angle = np.pi / 2 * zlib.crc32(f"{self.key} {run.setting.method}".encode()) / 2**32
        shared, own = (
            np.random.default_rng([self.key, run.seed, *keys]).normal(size=FEATURE_COUNT)
            for keys in ([1], [2, setting_key])
        )
        noise = np.vstack([np.cos(angle) * shared + np.sin(angle) * own, _DRAWS[:draw_count]])
        return (self.moments + SEED_NOISE * noise) @ np.linalg.inv(self.gram + np.diag(penalties))

    def validate_run(self, run: PlannedRun) -> dict[str, Any]:
        predictions, y = self.validation.x @ self.fit_weights(run)[0], self.validation.y
        (score,) = compute_scores(self.metric, y, predictions, np.ones((1, len(y))))
        loss = np.square(y - predictions).mean()
        return {"diverged": False, "validation": {self.metric: score, "loss": loss}}

    def test_run(self, run: PlannedRun) -> dict[str, Any]:
        """Return the test fields of a record, and the population score averaged over seeds."""
        weights = self.fit_weights(run, draw_count=len(_DRAWS))
        blocks, sizes = np.unique(self.fold.blocks, return_counts=True)
        masks = (self.fold.blocks != np.append(-1, blocks)[:, None]).astype(float)
        scores = compute_scores(self.metric, self.test.y, self.test.x @ weights[0], masks)
        return {
            "test": {self.metric: scores[0]},
            "blocks": blocks.tolist(),
            "influences": {self.metric: compute_influences(scores[1:], sizes)},
            "expected": compute_population_score(self.metric, weights[1:]).mean(),
        }


def simulate_comparison(
    metric: str, row_count: int, has_gain: bool, repeat: int
) -> tuple[Findings, dict[str, dict[str, Array]]]:
    """Return the findings of a default call, and each method's test and population scores."""
    rng = np.random.default_rng([METRICS.index(metric), row_count, has_gain, repeat])
    data, key = sample_data(metric, row_count, rng), int(rng.integers(2**31))
    folds = create_folds({"x": data}, default_fold_count=SEED_COUNT)[0]
    learners = [SimulatedFold(metric, fold, has_gain, key) for fold in folds] * SEED_COUNT
    search = LamSearch(
        [NONE, ORIGINAL],
        dict.fromkeys([*METHODS, *DEFAULT_INPUT_METHODS, WEIGHT_DECAY], GRID),
        (list(DEFAULT_INPUT_METHODS), list(METHODS)),
        group_seeds(SEED_COUNT, len(folds), None),
        Criterion(metric, higher_is_better=metric != "squared_error"),
    )
    records: dict[PlannedRun, Any] = {}
    while runs := search.propose_runs(records):
        records |= {run: learners[run.seed].validate_run(run) for run in runs}
    scores = {}
    for method, runs in search.select_runs(records).items():
        for run in runs:
            records[run] |= learners[run.seed].test_run(run)
        pairs = [(records[run]["test"][metric], records[run]["expected"]) for run in runs]
        scores[method] = dict(
            zip(("test", "expected"), search.criterion.sign * np.transpose(pairs), strict=True)
        )
    test_row_count = sum(fold.test.count_rows() for fold in folds)
    return Findings(search, records, test_row_count, list_tested_pairs(search)), scores


def iterate_outcomes(metric: str, row_count: int, repeat_count: int) -> Iterator[dict[str, float]]:
    """Yield the outcome of each interval and of each verdict."""
    for repeat in range(repeat_count):
        for has_gain in (False, True):
            findings, scores = simulate_comparison(metric, row_count, has_gain, repeat)
            for method in scores.keys() - {ORIGINAL}:
                gain = (scores[method]["expected"] - scores[ORIGINAL]["expected"]).mean()
                estimate = findings.estimate_gain(method, ORIGINAL)
                over_seeds = estimate_mean(
                    pd.Series(scores[method]["test"] - scores[ORIGINAL]["test"])
                )
                yield {
                    "coverage": estimate.low <= gain <= estimate.high,
                    "coverage over seeds only": over_seeds.low <= gain <= over_seeds.high,
                    "half-width": estimate.high - estimate.value,
                    "squared error": (estimate.value - gain) ** 2,
                    "gain": gain if has_gain and method == EFFECTIVE_METHOD else np.nan,
                }
            if has_gain:
                yield {"power": findings.recommended == EFFECTIVE_METHOD}
            else:
                yield {"false claim": bool(findings.claims)}


def summarize_outcomes(outcomes: Iterator[dict[str, float]]) -> dict[str, str]:
    means = pd.DataFrame(outcomes, dtype=float).mean()
    rates = ("coverage over seeds only", "coverage", "false claim", "power")
    return {name: f"{100 * means[name]:.1f} %" for name in rates} | {
        "gain": f"{means['gain']:.3f}",
        # The ideal interval is 1.96 times the estimate's actual standard error.
        "width / ideal": f"{means['half-width'] / (1.96 * np.sqrt(means['squared error'])):.2f}",
    }


class PopulationScorer(keras.callbacks.Callback):
    """Logs the population's squared error, which thereby reaches the record's history."""

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        weights = self.model.get_weights()[0][:, 0]
        logs["population"] = float(compute_population_score("squared_error", weights))


def measure_keras_coverage(repeat_count: int, row_count: int = 200) -> str:
    """Return how often the intervals of `compare` cover the population gain of its own models."""

    def build_model() -> keras.Model:
        stack = [keras.layers.Dropout(0.5), keras.layers.Dense(1, use_bias=False)]
        model = keras.Sequential([keras.Input((FEATURE_COUNT,)), *stack])
        model.compile(keras.optimizers.SGD(0.1), "mse")
        return model

    options = {"epochs": 3, "lams": [0.3], "callbacks": [PopulationScorer()], "verbose": False}
    methods = dict.fromkeys(["gaussian", "asni", "additive", "input_additive"])
    is_covered = []
    for repeat in range(repeat_count):
        data = sample_data("squared_error", row_count, np.random.default_rng(repeat))
        result = compare(build_model, data.x, data.y, methods=methods, **options)
        errors = pd.Series([record["history"]["population"][-1] for record in result.records])
        errors = errors.groupby(result.runs["method"]).mean()
        summary = result.summary().drop(NONE)
        gains = errors[NONE] - errors[summary.index]
        is_covered += gains.between(summary["gain_low"], summary["gain_high"]).tolist()
    return f"{sum(is_covered)} of {len(is_covered)} intervals cover the population gain."


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.verdicts", description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--keras", action="store_true")
    arguments = parser.parse_args()
    if arguments.keras:
        print(measure_keras_coverage(arguments.repeats))
        return
    for index, (metric, row_count) in enumerate((m, n) for m in METRICS for n in ROW_COUNTS):
        cells = summarize_outcomes(iterate_outcomes(metric, row_count, arguments.repeats))
        if index == 0:
            print(f"| metric | rows | {' | '.join(cells)} |\n" + "| --- " * (len(cells) + 2) + "|")
        print(f"| {metric} | {row_count:,} | {' | '.join(cells.values())} |", flush=True)


if __name__ == "__main__":
    main()
