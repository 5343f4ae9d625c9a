"""Parallel, resumable execution of trials."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import joblib
from tqdm.auto import tqdm

from keras_asni._trials.records import get_software
from keras_asni._trials.store import Key, TrialStore


@dataclass(frozen=True)
class Trial[R]:
    """A unit of work. `execute` returns a record that has the fields of `key`."""

    key: Key
    execute: Callable[[], R]


@dataclass(frozen=True)
class TrialGroup[R]:
    """Trials that are faster to execute together. `execute` returns one record for each key."""

    keys: Sequence[Key]
    execute: Callable[[], list[R]]


class MissingRecordError(LookupError):
    """A read-only `TrialRunner` was given a trial that its store has no record of."""


class TrialRunner:
    """Returns the records of trials, and executes only the trials that `store` lacks.

    A stored record is reused if it has the trial's key, this process's backend and its library
    versions. Use the runner as a context manager, which closes its progress bar.

    Args:
        store: Receives each record as soon as its trial finishes.
        n_jobs: The number of joblib workers.
        description: The label of the progress bar.
        verbose: Whether to show the progress bar. None shows it on a terminal only.
        trial_count: The total number of trials, if it is known in advance.
        use_threads: Prefer threads to processes, for trials that share large data.
        read_only: Execute nothing, and accept records from any backend and version.
    """

    def __init__(
        self,
        store: TrialStore,
        n_jobs: int | None = None,
        *,
        description: str | None = None,
        verbose: bool | None = None,
        trial_count: int = 0,
        use_threads: bool = False,
        read_only: bool = False,
    ) -> None:
        self.store, self._n_jobs, self._read_only = store, n_jobs, read_only
        self._prefer = "threads" if use_threads else None
        self._software = {} if read_only else get_software()
        disable = read_only or (None if verbose is None else not verbose)
        self._progress = tqdm(desc=description, total=trial_count, unit="run", disable=disable)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._progress.close()

    def find_record(self, key: Key) -> Any:
        """Return the reusable record for `key`, or None."""
        return self.store.find_record({**key, **self._software})

    def count_reused(self, trial_count: int) -> None:
        """Advance the progress bar by trials that needed no execution."""
        self._progress.total = max(self._progress.total, self._progress.n + trial_count)
        self._progress.update(trial_count)

    def run_trials[R](self, trials: Sequence[Trial[R]]) -> list[R]:
        """Return the record of each trial, in order."""
        groups = [TrialGroup([t.key], partial(_execute_as_list, t.execute)) for t in trials]
        return self.run_groups(groups)

    def run_groups[R](self, groups: Sequence[TrialGroup[R]]) -> list[R]:
        """Return the record of each key of each group, in order."""
        records = [[self.find_record(key) for key in group.keys] for group in groups]
        pending = [index for index, stored in enumerate(records) if None in stored]
        if pending and self._read_only:
            key = groups[pending[0]].keys[records[pending[0]].index(None)]
            raise MissingRecordError(f"No stored record has the key {key}.")

        self.count_reused(sum(len(stored) for stored in records if None not in stored))
        progress = self._progress
        progress.total = max(progress.total, progress.n + sum(len(records[i]) for i in pending))
        tasks = [joblib.delayed(_execute_indexed)(i, groups[i].execute) for i in pending]
        parallel = joblib.Parallel(
            self._n_jobs, prefer=self._prefer, return_as="generator_unordered", batch_size=1
        )
        for index, new_records in parallel(tasks) if tasks else ():
            records[index] = [
                self.store.save_record({**key, **self._software}, record)
                for key, record in zip(groups[index].keys, new_records, strict=True)
            ]
            progress.update(len(new_records))
        return [record for stored in records for record in stored]


def _execute_as_list[R](execute: Callable[[], R]) -> list[R]:
    return [execute()]


def _execute_indexed[R](index: int, execute: Callable[[], list[R]]) -> tuple[int, list[R]]:
    return index, execute()
