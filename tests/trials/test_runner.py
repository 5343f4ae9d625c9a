"""The runner executes exactly the trials that have no reusable record."""

from functools import partial

import pytest

from keras_asni._trials import records
from keras_asni._trials.runner import MissingRecordError, Trial, TrialGroup, TrialRunner
from keras_asni._trials.store import TrialStore

pytestmark = pytest.mark.once


def run_seeds(directory, seeds, **options):
    """Return the seeds of the records, and the seeds that were executed."""
    executed = []

    def execute(seed):
        executed.append(seed)
        return records.create_record(seed=seed)

    with TrialRunner(TrialStore(directory, "study"), **options) as runner:
        result = runner.run_trials([Trial({"seed": s}, partial(execute, s)) for s in seeds])
    return [record["seed"] for record in result], sorted(executed)


def test_resumed_call_executes_only_missing_trials_and_keeps_their_order(tmp_path):
    assert run_seeds(tmp_path, [1, 3]) == ([1, 3], [1, 3])
    assert run_seeds(tmp_path, [4, 3, 2, 1], n_jobs=2, use_threads=True) == ([4, 3, 2, 1], [2, 4])


@pytest.mark.parametrize("library", ["keras_asni", "keras", "scikit-learn"])
def test_record_of_another_version_is_readable_but_not_reused(library, tmp_path, monkeypatch):
    run_seeds(tmp_path, [0])
    monkeypatch.setitem(records.get_software()["versions"], library, "99")
    assert run_seeds(tmp_path, [0], read_only=True) == ([0], [])
    assert run_seeds(tmp_path, [0]) == ([0], [0])


def test_read_only_runner_names_the_missing_key(tmp_path):
    with pytest.raises(MissingRecordError, match="'seed': 7"):
        run_seeds(tmp_path, [7], read_only=True)


def test_partly_stored_group_adds_no_duplicate(tmp_path):
    run_seeds(tmp_path, [0])
    keys = [{"seed": 0}, {"seed": 1}]
    with TrialRunner(TrialStore(tmp_path, "study")) as runner:
        runner.run_groups([TrialGroup(keys, lambda: [records.create_record(**k) for k in keys])])
    assert [record["seed"] for record in TrialStore(tmp_path, "study").records] == [0, 1]
