"""The ASNI paper's Tables 1 and 2: logistic regression on Guyon's MADELON simulation."""

from functools import partial
from pathlib import Path
from typing import Any

import keras

from keras_asni.comparison._methods import METHODS, NONE
from keras_asni.comparison._model_factory import NoiseFactory
from keras_asni.linear import MarginalizedLogisticRegression
from keras_asni.studies._baseline import create_l2_logistic
from keras_asni.studies._datasets.simulation import ROW_COUNTS, Problem, generate_madelon
from keras_asni.studies.paper import Reproduction
from keras_asni.studies.paper._config import (
    ExperimentConfig,
    Solver,
    compile_classifier,
    create_dense,
)
from keras_asni.studies.paper._confirmation import load_confirmation, run_confirmation
from keras_asni.studies.paper._study import load_study, run_study

# No noise, Gaussian dropout and ASNI. The first three rows are Table 1, and the last two Table 2,
# whose own first row repeats the wrong row of Table 1.
TABLES = {
    Problem(100, 0): (66.6, 68.3, 68.0),
    Problem(1_000, 0): (68.1, 68.6, 68.9),
    Problem(10_000, 0): (55.6, 54.9, 56.2),
    Problem(1_000, 100): (65.8, 67.6, 68.2),
    Problem(1_000, 800): (68.9, 69.1, 71.6),
}

_TRAINING = {"step_count": 2_000, "lams": (1e-3, 1e-2, 0.1, 1.0, 10.0)}
_HELD_OUT_SEEDS = {**_TRAINING, "seed_count": 150, "search_seed_count": 10, "first_scored_seed": 10}
_ALL_PROBLEMS = {
    **dict.fromkeys(TABLES, _HELD_OUT_SEEDS),
    Problem(10_000, 0): {**_HELD_OUT_SEEDS, "seed_count": 80},
}

# The arguments of each problem's `ExperimentConfig`. For `confirm`, each experiment's seed count.
PROFILES: dict[str, dict[Any, Any]] = {
    "quick": {Problem(1_000, 800): {**_TRAINING, "seed_count": 5, "search_seed_count": 5}},
    "paper": _ALL_PROBLEMS,
    "gpu": _ALL_PROBLEMS,
    "confirm": {"madelon-1000-100": 140, "madelon-1000-800": 40},
}

_MAX_GROUP_FEATURE_COUNT = 50_000  # Summed over the seeds of one group: 2.2 GB of data.


def build_model(feature_count: int, noise: NoiseFactory) -> keras.Model:
    return compile_classifier([keras.Input((feature_count,)), noise(), create_dense(2)])


def _create_l2_estimator(lam: float) -> Any:
    """Return a model that minimizes the mean log loss plus `lam / 2` times the squared weights."""
    return create_l2_logistic(C=1 / (lam * ROW_COUNTS["train"]), max_iter=1000)


SOLVERS = {
    "asni-marginalized": Solver(
        partial(MarginalizedLogisticRegression, covariance="data"), (1e-4, 1e-3, 1e-2, 0.1, 1.0)
    ),
    "l2": Solver(_create_l2_estimator, (1e-3, 0.1, 10.0, 1e3, 1e5)),
}


def create_configs(profile: str) -> list[ExperimentConfig]:
    return [
        ExperimentConfig(
            f"madelon-{problem.feature_count}-{problem.redundant_count}",
            partial(build_model, problem.feature_count),
            partial(generate_madelon, problem),
            batch_size=32,
            checkpoint_interval=min(200, options["step_count"]),
            methods={name: METHODS[name] for name in ("gaussian", "asni")},
            solvers=SOLVERS,
            max_group_seed_count=_MAX_GROUP_FEATURE_COUNT // problem.feature_count,
            published_accuracies=dict(
                zip((NONE, "gaussian", "asni"), TABLES[problem], strict=True)
            ),
            **options,
        )
        for problem, options in PROFILES[profile].items()
    ]


def run(
    profile: str, out: Path | None = None, n_jobs: int | None = None
) -> dict[str, Reproduction]:
    if profile == "confirm":
        return run_confirmation("madelon", recorded(), PROFILES[profile], out, n_jobs)
    return run_study("madelon", create_configs(profile), out, n_jobs)


def recorded() -> dict[str, Reproduction]:
    return load_study("madelon", create_configs("paper"))


def load_confirmed() -> dict[str, Reproduction]:
    """Return the shipped results of the `confirm` profile: new seeds, on a second backend."""
    return load_confirmation("madelon", recorded(), PROFILES["confirm"])
