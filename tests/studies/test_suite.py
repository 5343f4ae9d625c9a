"""The suite: its search, its runs and its arithmetic."""

import dataclasses
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_asni._trials.coordinate_search import SiteNoise, select_best_plan
from keras_asni._trials.records import convert_to_json
from keras_asni.cli import main
from keras_asni.comparison import load_records
from keras_asni.comparison._data import Arrays, Splits
from keras_asni.studies import suite
from keras_asni.studies._datasets.suite import load_spambase, load_wine
from keras_asni.studies.suite import _protocol
from keras_asni.studies.suite._methods import METHOD_GROUPS, NOISE_KINDS, create_initial_plans
from keras_asni.studies.suite._result import SuiteResult
from keras_asni.studies.suite._runs import build_model, execute_plan
from keras_asni.studies.suite._tasks import TASKS

pytestmark = pytest.mark.once


class FakeRunner:
    """Trains nothing. `get_error` maps a noise plan to its validation error."""

    def __init__(self, get_error):
        self.get_error, self.keys = get_error, []

    def run_trials(self, trials):
        keys = [convert_to_json(trial.key) for trial in trials]
        self.keys += keys
        scores = [{"error": self.get_error(key["trial"])} for key in keys]
        return [
            {**key, "diverged": score["error"] is None, "validation": score, "test": score}
            for key, score in zip(keys, scores, strict=True)
        ]


def simulate_search(get_error, task=TASKS["mnist"]):
    runner = _protocol.TaskRunner(task, FakeRunner(get_error), lambda *_: pytest.fail("trained"))
    return runner.search_plans(create_initial_plans(task))


@given(st.floats(0.05, 2), st.floats(0.05, 2))
def test_search_approaches_the_best_lam_at_each_site(first, second):
    best = {"input": first, "dense": second, "weights": first}
    history = simulate_search(
        lambda plan: sum(math.log(lam / best[s]) ** 2 - 50 for s, _, lam in plan)
    )
    plan = select_best_plan(history["dropout"])
    assert [noise.site for noise in plan] == ["input", "dense"]
    assert all(1 / 1.5 < noise.lam / best[noise.site] < 1.5 for noise in plan)


def test_harmful_or_diverging_site_gets_no_noise():
    def get_error(plan):
        sites = [site for site, _, _ in plan]
        return None if "weights" in sites else sites.count("input") - sites.count("dense")

    histories = simulate_search(get_error)
    assert [noise.site for noise in select_best_plan(histories["recipe"])] == ["dense"]
    assert select_best_plan(histories["decay"]) == ()


@pytest.mark.parametrize("task", TASKS.values(), ids=list(TASKS))
def test_every_method_gets_the_same_trial_count_and_sites(task):
    histories = simulate_search(lambda plan: -len(plan), task)
    assert {len(history) for history in histories.values()} == {1 + task.trial_count}
    for name in histories.keys() - {"decay"}:
        assert tuple(noise.site for noise in select_best_plan(histories[name])) == task.sites


def test_baseline_is_selected_on_the_search_seed():
    gains = {"dropout": 1, "gaussian": 2, "spatial": 4, "decay": 6, "additive": 9}
    runner = FakeRunner(lambda plan: -sum(gains.get(kind, 0) for _, kind, _ in plan))
    chosen = _protocol.compare_methods(TASKS["imdb"], runner)
    kinds = {name: [kind for _, kind, _ in records[0]["trial"]] for name, records in chosen.items()}
    assert kinds["dropout"] == ["dropout", "spatial"]
    assert kinds["baseline"] == ["decay"]
    assert kinds["recipe"] == ["additive", "dropout"]
    assert [record["seed"] for record in chosen["none"]] == [1, 2, 3, 4, 5]
    scored_keys = [repr(key) for key in runner.keys if key["seed"]]
    assert len(scored_keys) == len(set(scored_keys))


def create_small_task(name, shape, dtype="float32"):
    """A task's own network, on random data."""
    task, rng = TASKS[name], np.random.default_rng(0)
    x = rng.integers(0, 9, (80, *shape)).astype(dtype)
    y = rng.integers(0, task.output_count, 80) if task.output_count > 1 else x[:, :1] / 9
    split = Arrays(x, y, None)
    return dataclasses.replace(
        task, load_data=lambda: Splits(split, split, split), step_count=3, trial_count=2
    )


SMALL_TASKS = [
    create_small_task("wine", (11,)),
    create_small_task("cifar10", (8, 8, 3)),
    create_small_task("cifar100", (8, 8, 3)),
    create_small_task("imdb", (7,), "int32"),
]


@pytest.mark.parametrize("task", SMALL_TASKS, ids=lambda task: task.name)
def test_methods_share_initial_weights_and_search_runs_skip_the_test_set(task):
    expected = build_model(task, NOISE_KINDS, (), 1).get_weights()
    for plan in create_initial_plans(task).values():
        for a, b in zip(
            build_model(task, NOISE_KINDS, plan, 1).get_weights(), expected, strict=True
        ):
            np.testing.assert_array_equal(a, b)
    record = execute_plan(task, NOISE_KINDS, create_initial_plans(task)["recipe"], 0)
    assert record["validation"]["error"] > 0
    assert "test" not in record


def test_run_is_reproducible_and_depends_on_the_noise():
    task = SMALL_TASKS[0]

    def get_error(*plan):
        return execute_plan(task, NOISE_KINDS, plan, 1)["test"]["error"]

    kinds = ("dropout", "both")
    errors = [get_error(), get_error(SiteNoise("weights", "decay", 30.0))]
    errors += [get_error(SiteNoise("input", kind, 1.0)) for kind in kinds]
    assert len(set(errors)) == 4
    assert get_error(SiteNoise("input", "both", 1.0)) == errors[-1]


def create_records(**errors):
    return {
        method: [
            {"seed": seed, "trial": [], "diverged": error is None, "test": {"error": error}}
            for seed, error in enumerate(values)
        ]
        for method, values in errors.items()
    }


BASELINE_ERRORS = {name: [0.30, 0.50] for name in ("none", "asni", "decay")}
BASELINE_ERRORS |= dict.fromkeys(("dropout", "baseline"), (0.26, 0.46))


def test_gains_are_relative_and_paired():
    result = SuiteResult(
        {
            "wine": create_records(**BASELINE_ERRORS, recipe=[0.15, 0.33]),
            "imdb": create_records(**BASELINE_ERRORS, recipe=[0.28, 0.48]),
        }
    )
    row = result.summary().loc["wine", "recipe"]
    assert row[["error", "gain", "vs_dropout"]].tolist() == pytest.approx([24, 40, 100 / 3])
    assert row["gain_high"] - row["gain"] == pytest.approx(12.706 * 2.5, rel=1e-4)
    ratios = result.ratios()
    assert ratios["over_dropout"].to_dict() == pytest.approx(
        {"search": 4, "check": 0.5, "all": 2.25}
    )
    assert ratios.at["all", "over_dropout_high"] == pytest.approx(2.25 + 12.706 / 8, rel=1e-4)
    assert result.verdict().endswith("over 2 % higher on imdb.")


def test_diverged_run_makes_the_ratio_nan():
    result = SuiteResult(
        {
            "wine": create_records(**BASELINE_ERRORS, recipe=[0.1, None]),
            "imdb": create_records(**BASELINE_ERRORS, recipe=[0.1, 0.1]),
        }
    )
    assert np.isnan(result.ratios().at["all", "over_dropout"])
    assert result.verdict().endswith("higher on wine.")


@pytest.mark.parametrize(
    ("load", "name", "shape", "options"),
    [
        (load_wine, "winequality-white.csv", (4_898, 12), {"sep": ";"}),
        (load_spambase, "spambase.data", (4_601, 58), {"header": False}),
    ],
)
def test_tables_are_deduplicated_and_standardized_on_training_rows(
    load, name, shape, options, data_directory
):
    rows = np.resize(np.random.default_rng(0).integers(0, 50, (3_500, shape[1])), shape)
    (data_directory / "datasets").mkdir()
    pd.DataFrame(rows).to_csv(data_directory / "datasets" / name, index=False, **options)
    splits = load.__wrapped__()
    x = np.concatenate([split.x for split in vars(splits).values()])
    assert len(np.unique(x, axis=0)) == len(x) == 3_500
    np.testing.assert_allclose(splits.train.x.mean(axis=0), 0, atol=1e-5)
    assert np.abs(splits.test.x.mean(axis=0)).max() > 1e-2


def test_command_writes_table_and_figure_and_resumes(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(suite.PROFILES, "quick", ("wine",))
    monkeypatch.setitem(
        TASKS, "wine", dataclasses.replace(SMALL_TASKS[0], sites=("input",), trial_count=1)
    )
    monkeypatch.setattr(_protocol, "SCORED_SEEDS", range(1, 3))
    main(["study", "suite", "--out", str(tmp_path)])
    printed, count = capsys.readouterr().out, len(load_records(tmp_path))
    assert "times that of dropout" in printed
    assert set(pd.read_csv(tmp_path / "suite-quick.csv")["method"]) == {"none", *METHOD_GROUPS}
    assert (tmp_path / "suite-quick.png").read_bytes().startswith(b"\x89PNG")
    main(["study", "suite", "--out", str(tmp_path)])
    assert (capsys.readouterr().out, len(load_records(tmp_path))) == (printed, count)
