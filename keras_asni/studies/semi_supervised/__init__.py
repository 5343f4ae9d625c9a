"""`SemiSupervisedModel` against supervised and scikit-learn baselines, with few labels."""

import dataclasses
from pathlib import Path

from keras_asni._trials.runner import TrialRunner
from keras_asni._trials.store import TrialStore
from keras_asni.studies._recorded import open_recorded
from keras_asni.studies.semi_supervised._methods import ESTIMATOR_GRIDS, NETWORK_METHODS
from keras_asni.studies.semi_supervised._protocol import Profile, run_searches
from keras_asni.studies.semi_supervised._result import SemiSupervisedResult
from keras_asni.studies.semi_supervised._tasks import TASKS

_NAME = "semi_supervised"

PROFILES = {
    "quick": Profile(
        tasks=[dataclasses.replace(TASKS["digits"], label_counts=(50,))],
        method_names=["none", "dropout", "semi-isotropic", "semi-local"],
        seed_count=5,
        setting_count=1,
    ),
    "paper": Profile(
        tasks=list(TASKS.values()),
        method_names=[*NETWORK_METHODS, *ESTIMATOR_GRIDS],
        seed_count=4,
        setting_count=4,
    ),
}


def run(
    profile: str, out: Path | None = None, n_jobs: int | None = None
) -> dict[str, SemiSupervisedResult]:
    for task in PROFILES[profile].tasks:  # Unavailable data raises its error before any training.
        task.load_pool()
    with TrialRunner(TrialStore(out, _NAME), n_jobs, description=_NAME) as runner:
        return {_NAME: SemiSupervisedResult(run_searches(PROFILES[profile], runner))}


def recorded() -> dict[str, SemiSupervisedResult]:
    """Return the results of the `paper` profile, from the records that ship with the package."""
    return {_NAME: SemiSupervisedResult(run_searches(PROFILES["paper"], open_recorded(_NAME)))}
