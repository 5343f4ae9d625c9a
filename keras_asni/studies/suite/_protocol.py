"""The runs of a task: every method's search on one seed, then the best plans on further seeds."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from keras_asni._trials.coordinate_search import (
    NoisePlan,
    SearchHistory,
    propose_plan,
    select_best_plan,
)
from keras_asni._trials.runner import Trial, TrialRunner
from keras_asni.comparison._methods import NONE
from keras_asni.studies.suite._methods import METHOD_GROUPS, NOISE_KINDS, create_initial_plans
from keras_asni.studies.suite._runs import SuiteRecord, execute_plan, get_key
from keras_asni.studies.suite._tasks import Task

SCORED_SEEDS = range(1, 6)
"""Seed 0 is for the search."""


def compare_methods(task: Task, runner: TrialRunner) -> dict[str, list[SuiteRecord]]:
    """Tune every method, and return the scored records of each method group's best plan."""
    task_runner = TaskRunner(task, runner, partial(execute_plan, task, NOISE_KINDS))
    histories = task_runner.search_plans(create_initial_plans(task))
    best_plans = {
        name: select_best_plan([entry for method in group for entry in histories.get(method, ())])
        for name, group in METHOD_GROUPS.items()
    }
    return task_runner.run_plans({NONE: (), **best_plans}, SCORED_SEEDS)


@dataclass(frozen=True)
class TaskRunner:
    """Runs noise plans on one task. `execute` trains one plan with one seed."""

    task: Task
    runner: TrialRunner
    execute: Callable[[NoisePlan, int], SuiteRecord]

    def run_plans(
        self, plans: Mapping[str, NoisePlan], seeds: range
    ) -> dict[str, list[SuiteRecord]]:
        """Return each plan's record for each seed. Equal plans share their runs."""
        runs = list(dict.fromkeys((plan, seed) for plan in plans.values() for seed in seeds))
        trials = [Trial(get_key(self.task, *run), partial(self.execute, *run)) for run in runs]
        records = dict(zip(runs, self.runner.run_trials(trials), strict=True))
        return {name: [records[plan, seed] for seed in seeds] for name, plan in plans.items()}

    def search_plans(self, initial_plans: Mapping[str, NoisePlan]) -> dict[str, SearchHistory]:
        """Return each method's search history. Each round runs one plan of every method."""
        histories: dict[str, list[tuple[NoisePlan, float]]] = {name: [] for name in initial_plans}
        for _ in range(1 + self.task.trial_count):
            plans = {
                name: propose_plan(initial_plans[name], self.task.trial_count, history)
                for name, history in histories.items()
            }
            for name, (record,) in self.run_plans(plans, range(1)).items():
                error = math.inf if record["diverged"] else record["validation"]["error"]
                histories[name].append((plans[name], error))
        return dict(histories)
