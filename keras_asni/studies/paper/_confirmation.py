"""Repeating a study's selected settings on new seeds, as an independent check of its claims."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from keras_asni._trials.grid_search import Run
from keras_asni._trials.runner import TrialRunner
from keras_asni._trials.store import TrialStore
from keras_asni.comparison._methods import NONE
from keras_asni.studies._recorded import open_recorded
from keras_asni.studies.paper._config import ExperimentConfig
from keras_asni.studies.paper._reproduction import Reproduction
from keras_asni.studies.paper._study import execute_runs
from keras_asni.studies.paper.tables import Results

FIRST_SEED = 1000
"""The first seed of a confirmation. No other profile reaches it."""


def run_confirmation(
    name: str,
    results: Results,
    seed_counts: Mapping[str, int],
    output_directory: Path | None,
    n_jobs: int | None,
) -> dict[str, Reproduction]:
    """Train no noise, the best i.i.d. noise and ASNI, each at the `lam` that `results` selected.

    `seed_counts` has the number of new seeds for each experiment to confirm.
    """
    with TrialRunner(TrialStore(output_directory, name), n_jobs, description=name) as runner:
        return _confirm_experiments(runner, results, seed_counts)


def load_confirmation(
    name: str, results: Results, seed_counts: Mapping[str, int]
) -> dict[str, Reproduction]:
    """Return the result of `run_confirmation`, from the records that ship with the package."""
    return _confirm_experiments(open_recorded(name), results, seed_counts)


def _confirm_experiments(
    runner: TrialRunner, results: Results, seed_counts: Mapping[str, int]
) -> dict[str, Reproduction]:
    requests = [_plan_runs(results[name], count) for name, count in seed_counts.items()]
    records = execute_runs(runner, requests)
    return {
        config.name: Reproduction(config, [r for r in records if r["setting"] == config.name])
        for config, _ in requests
    }


def _plan_runs(result: Reproduction, seed_count: int) -> tuple[ExperimentConfig, list[Run]]:
    seeds, methods = range(FIRST_SEED, FIRST_SEED + seed_count), (result.best_iid, "asni")
    config = replace(
        result.setting,
        seed_count=seeds.stop,
        first_scored_seed=seeds.start,
        methods={method: result.setting.methods[method] for method in methods},
        solvers={},
    )
    lams = {record["method"]: record["lam"] for record in result.chosen}
    return config, [Run(m, lams[m], seed) for m in (NONE, *methods) for seed in seeds]
