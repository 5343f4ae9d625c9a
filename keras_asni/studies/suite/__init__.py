"""Structured noise against tuned dropout and weight decay, on seven ordinary models."""

from pathlib import Path

from keras_asni._trials.runner import TrialRunner
from keras_asni._trials.store import TrialStore
from keras_asni.studies._recorded import open_recorded
from keras_asni.studies.suite._protocol import compare_methods
from keras_asni.studies.suite._result import SuiteResult
from keras_asni.studies.suite._tasks import TASKS

PROFILES = {"quick": ("madelon", "wine", "spambase"), "paper": tuple(TASKS)}


def run(profile: str, out: Path | None = None, n_jobs: int | None = None) -> dict[str, SuiteResult]:
    for name in PROFILES[profile]:  # Unavailable data raises its error before any training.
        TASKS[name].load_data()
    with TrialRunner(TrialStore(out, "suite"), n_jobs, description="suite") as runner:
        return _collect_results(runner, profile)


def recorded() -> dict[str, SuiteResult]:
    """Return the results of the `paper` profile, from the records that ship with the package."""
    return _collect_results(open_recorded("suite"), "paper")


def _collect_results(runner: TrialRunner, profile: str) -> dict[str, SuiteResult]:
    records = {name: compare_methods(TASKS[name], runner) for name in PROFILES[profile]}
    return {"suite": SuiteResult(records)}
