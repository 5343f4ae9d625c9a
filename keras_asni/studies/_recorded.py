"""The records of the `paper` profiles, which ship with the package."""

from pathlib import Path

from keras_asni._trials.runner import TrialRunner
from keras_asni._trials.store import TrialStore

RECORDED_DIRECTORY = Path(__file__).with_name("recorded")


def open_recorded(study_name: str) -> TrialRunner:
    """Return a runner that reads the shipped records of a study and executes nothing."""
    return TrialRunner(TrialStore(RECORDED_DIRECTORY, study_name), read_only=True)
