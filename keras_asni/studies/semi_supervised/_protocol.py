"""The searches that a profile consists of."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from keras_asni._trials.runner import Trial, TrialRunner
from keras_asni.studies.semi_supervised._networks import get_network
from keras_asni.studies.semi_supervised._runs import SearchRecord, execute_search, get_key
from keras_asni.studies.semi_supervised._tasks import Task


class Profile(NamedTuple):
    """Every method runs on every split of every task, with its first `setting_count` settings."""

    tasks: Sequence[Task]
    method_names: Sequence[str]
    seed_count: int
    setting_count: int


def run_searches(profile: Profile, runner: TrialRunner) -> list[SearchRecord]:
    trials = [
        Trial(key, partial(execute_search, task, key))
        for task in profile.tasks
        for name in profile.method_names  # One method's runs are adjacent, and share a model.
        for label_count in task.label_counts
        for seed in range(profile.seed_count)
        if (key := get_key(task, label_count, name, seed, profile.setting_count))
    ]
    try:
        return runner.run_trials(trials)
    finally:
        get_network.cache_clear()
