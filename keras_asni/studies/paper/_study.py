"""Running the experiments of a study, or reading their shipped records."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from pathlib import Path

import keras
from sklearn.utils import gen_batches

from keras_asni._trials.grid_search import Run
from keras_asni._trials.records import get_accelerator_names
from keras_asni._trials.runner import TrialGroup, TrialRunner
from keras_asni._trials.store import TrialStore
from keras_asni.comparison.training import clear_model_cache
from keras_asni.studies._recorded import open_recorded
from keras_asni.studies.paper import runs as paper_runs
from keras_asni.studies.paper._config import ExperimentConfig
from keras_asni.studies.paper._reproduction import Reproduction
from keras_asni.studies.paper.runs import PaperRecord


def run_study(
    name: str,
    configs: Sequence[ExperimentConfig],
    output_directory: Path | None,
    n_jobs: int | None,
) -> dict[str, Reproduction]:
    """Train the runs that `output_directory` lacks, and return each experiment's result by name."""
    with TrialRunner(TrialStore(output_directory, name), n_jobs, description=name) as runner:
        return search_experiments(runner, configs)


def load_study(name: str, configs: Sequence[ExperimentConfig]) -> dict[str, Reproduction]:
    """Return each experiment's result by name, from the records that ship with the package."""
    return search_experiments(open_recorded(name), configs)


def search_experiments(
    runner: TrialRunner, configs: Sequence[ExperimentConfig]
) -> dict[str, Reproduction]:
    """Advance all searches one round at a time, so that their runs can be executed in parallel."""
    records: dict[str, list[PaperRecord]] = {config.name: [] for config in configs}
    while new_records := execute_runs(
        runner, [(c, c.create_search().propose_runs(records[c.name])) for c in configs]
    ):
        for record in new_records:
            records[record["setting"]].append(record)
    return {config.name: Reproduction(config, records[config.name]) for config in configs}


def execute_runs(
    runner: TrialRunner, requests: Sequence[tuple[ExperimentConfig, Sequence[Run]]]
) -> list[PaperRecord]:
    """Return the record of each run of each experiment, in no particular order."""
    records: list[PaperRecord] = []
    groups: list[TrialGroup[PaperRecord]] = []
    for config, runs in requests:
        stored = {run: runner.find_record(config.get_key(run)) for run in runs}
        records += [record for record in stored.values() if record]
        groups += _group_runs(config, [run for run in runs if not stored[run]])
    runner.count_reused(len(records))
    try:
        return records + runner.run_groups(groups)
    finally:
        clear_model_cache()


def can_vectorize() -> bool:
    return keras.backend.backend() == "jax" and bool(get_accelerator_names())


def _group_runs(config: ExperimentConfig, runs: list[Run]) -> Iterator[TrialGroup[PaperRecord]]:
    # The runs of one seed are adjacent, because its data can be expensive to generate.
    runs = sorted(runs, key=lambda run: run.seed)
    groups: dict[tuple[Callable[..., list[PaperRecord]], Hashable], list[Run]] = defaultdict(list)
    for run in runs:
        if run.method in config.solvers:
            groups[_execute_sequentially, run.seed].append(run)
        elif can_vectorize():
            from keras_asni.studies.paper._vectorized import get_group_key

            groups[paper_runs.execute_vectorized, get_group_key(config, run)].append(run)
        else:
            groups[_execute_sequentially, run].append(run)
    for (execute, _), group in groups.items():
        seeds = sorted({run.seed for run in group})
        for seed_slice in gen_batches(len(seeds), config.max_group_seed_count):
            batch = [run for run in group if run.seed in seeds[seed_slice]]
            yield TrialGroup([config.get_key(r) for r in batch], partial(execute, config, batch))


def _execute_sequentially(config: ExperimentConfig, runs: Sequence[Run]) -> list[PaperRecord]:
    return [paper_runs.execute(config, run) for run in runs]
