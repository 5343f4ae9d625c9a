"""The records that ship with the package are complete and reproducible."""

import pytest

from keras_asni._trials.coordinate_search import SiteNoise
from keras_asni.comparison.training import Run
from keras_asni.studies import cifar10, cifar100, madelon, mnist
from keras_asni.studies._recorded import open_recorded
from keras_asni.studies.paper.runs import execute
from keras_asni.studies.suite._methods import NOISE_KINDS
from keras_asni.studies.suite._runs import execute_plan
from keras_asni.studies.suite._tasks import TASKS

pytestmark = pytest.mark.once


@pytest.mark.parametrize(
    ("name", "study"),
    {"madelon": madelon, "mnist": mnist, "cifar10": cifar10, "cifar100": cifar100}.items(),
)
def test_shipped_records_are_exactly_those_of_the_profiles(name, study):
    results = [*study.recorded().values(), *getattr(study, "load_confirmed", dict)().values()]
    used_count = sum(len(result.records) for result in results)
    assert used_count == len(open_recorded(name).store.records)


@pytest.mark.parametrize("study", [madelon, mnist])
def test_confirmations_share_no_backend_or_seed_with_their_study(study):
    results = study.recorded()
    for name, confirmed in study.load_confirmed().items():
        for field in ("backend", "seed"):
            values = {record[field] for record in results[name].records}
            assert values.isdisjoint(record[field] for record in confirmed.records)


def test_recorded_madelon_runs_are_reproducible():
    result = madelon.recorded()["madelon-100-0"]
    seed = result.setting.first_scored_seed
    for record in (record for record in result.chosen if record["seed"] == seed):
        repeated = execute(result.setting, Run(record["method"], record["lam"], seed))
        # Each backend draws different weights and noise from a seed. The solvers draw nothing.
        tolerance = 1e-3 if record["method"] in madelon.SOLVERS else 0.03
        assert repeated["test"] == pytest.approx(record["test"], abs=tolerance)


def test_recorded_suite_run_is_reproducible():
    plan = (SiteNoise("input", "both", 2.7),)
    record = open_recorded("suite").find_record({"task": "madelon", "trial": plan, "seed": 1})
    repeated = execute_plan(TASKS["madelon"], NOISE_KINDS, plan, 1)
    # Another processor may round differently. Dropout's error is 0.02 higher.
    assert repeated["test"]["error"] == pytest.approx(record["test"]["error"], abs=0.012)
