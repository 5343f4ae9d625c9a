"""The paper's protocol: its training, its selection and its reports."""

import dataclasses
import math

import keras
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_asni import diagnostics
from keras_asni._trials.selection import Criterion
from keras_asni.comparison._data import Arrays, Splits
from keras_asni.comparison._methods import PAPER_METHODS
from keras_asni.comparison.training import Run, clear_model_cache, get_initial_model
from keras_asni.studies import paper
from keras_asni.studies._training import train_in_chunks
from keras_asni.studies.paper import _study, runs
from keras_asni.studies.paper._config import ExperimentConfig, compile_classifier, create_dense
from keras_asni.studies.paper._confirmation import run_confirmation
from keras_asni.studies.paper._trainer import create_context
from tests.support import require_backend, sample_normal


def build_model(noise):
    hidden = create_dense(8, "relu", "first")
    return compile_classifier([keras.Input((6,)), hidden, noise(), create_dense(2)])


def load_data(seed):
    inputs = (30 * sample_normal(60, 6, seed=3 * seed + i) for i in range(3))
    return Splits(*(Arrays(x, (x[:, 0] > 0).astype(int), None) for x in inputs))


CONFIG = ExperimentConfig(
    "small", build_model, load_data, 30, 16, 10, lams=(0.1,), seed_count=2, search_seed_count=1
)


def simulate_search(get_validation, get_test_curve=lambda run: [0.5], **changes):
    """Return the result of a search whose scores are given by functions of the run."""
    config, records = dataclasses.replace(CONFIG, **changes), []
    while proposed := config.create_search().propose_runs(records):
        records += [
            {
                **run._asdict(),
                "validation": {"accuracy": get_validation(run)},
                "test": {"accuracy": get_test_curve(run)[0]},
                "diverged": False,
                "checkpoints": {"test": get_test_curve(run)},
            }
            for run in proposed
        ]
    return paper.Reproduction(config, records)


@pytest.mark.once
@given(st.lists(st.integers(-9, 9), min_size=3, max_size=3))
def test_grid_is_extended_until_best_lam_is_interior_or_at_a_limit(exponents):
    peaks = dict(zip(PAPER_METHODS, exponents, strict=True))

    def get_validation(run):
        return 1 - abs(math.log10(run.lam) - peaks[run.method]) / 20 if run.lam else 0

    result = simulate_search(get_validation, lams=(0.01, 0.1, 1.0), seed_count=3)
    summary = result.summary()
    for method, peak in peaks.items():
        assert summary.at[method, "lam"] == pytest.approx(10.0 ** np.clip(peak, -6, 6))
        assert summary.at[method, "at_edge"] == (abs(peak) >= 6)
    assert len(result.chosen) == 4 * 3
    assert not result.runs.duplicated(["method", "lam", "seed"]).any()


@pytest.mark.once
def test_held_out_score_ignores_the_test_set_and_as_published_maximizes_over_it():
    result = simulate_search(
        lambda run: 0.9 if run.lam == 0.1 else 0.8,
        lambda run: [0.5, 0.75] if run.lam == 1 else [0.6, 0.99 if run.seed else 0.65],
        lams=(0.01, 0.1, 1.0),
        published_accuracies={"asni": 70.0},
    )
    asni = result.summary().loc["asni", ["score", "as_published", "paper"]]
    assert asni.tolist() == pytest.approx([0.6, 0.75, 0.7])
    cells = paper.tables.accuracy({"small": result})["asni"].tolist()
    assert cells == ["70.0", "75.0", "60.0 ± 0.0", "60.0", "0.1"]


@pytest.mark.once
def test_median_selection_ignores_a_stuck_run_and_search_seeds_are_not_scored():
    def get_accuracy(run):
        if run.seed >= 3:
            return 0.7
        return 0.8 if run.lam != 0.1 else 0.9 if run.seed else 0.1

    result = simulate_search(
        get_accuracy,
        lambda run: [get_accuracy(run)],
        lams=(0.01, 0.1, 1.0),
        seed_count=5,
        search_seed_count=3,
        first_scored_seed=3,
        criterion=Criterion("accuracy", True, "median"),
    )
    assert result.summary().loc["asni", ["lam", "score"]].tolist() == pytest.approx([0.1, 0.7])
    assert result.measure().index.tolist() == [3, 4]
    assert "over 2 paired seeds" in result.verdict()


@pytest.mark.once
def test_stuck_run_counts_unless_excluded():
    def get_accuracy(run):
        return 0.1 if (run.method, run.seed) == ("asni", 1) else 0.8 if run.lam else 0.7

    result = simulate_search(get_accuracy, lambda run: [get_accuracy(run)])
    leads = result.without_stuck().lead("asni", "none")
    assert leads.tolist() == pytest.approx([10, math.nan], nan_ok=True)
    assert result.lead("asni", "none").tolist() == pytest.approx([10, -60])


@pytest.mark.once
def test_verdict_requires_an_interval_that_excludes_zero():
    claims = {"up": [1, 2, 1.5], "down": [-1, -2, -1.5], "mixed": [1, 2, -0.5], "one seed": [9]}
    table = paper.tables.verdicts({name: pd.Series(values) for name, values in claims.items()})
    assert table["verdict"].tolist() == ["supported", "not supported", *["within noise"] * 2]
    assert table.at["up", "difference"] == "+1.50 ± 1.24"  # 4.303 * 0.5 / sqrt(3)
    assert table.at["mixed", "median"] == "+1.00"


@pytest.mark.once
def test_claim_is_reproduced_only_if_its_confirmation_is_positive_too():
    up, mixed = pd.Series([1, 2, 1.5]), pd.Series([1, 2, -0.5])
    claims = {"both": up, "first": up, "second": mixed, "unconfirmed": up}
    table = paper.tables.verdicts(claims, confirmations={"both": up, "first": mixed, "second": up})
    assert table["verdict"].tolist() == ["reproduced", "not confirmed", "within noise", "supported"]


@pytest.mark.once
def test_confirmation_trains_the_selected_settings_on_new_seeds(tmp_path):
    scores = {("gaussian", 0.1): 0.9, ("asni", 0.01): 0.8}
    result = simulate_search(lambda run: scores.get(run[:2], 0.5), lams=(0.001, 0.01, 0.1, 1.0))
    confirmed = run_confirmation("small", {"small": result}, {"small": 2}, tmp_path, None)["small"]
    expected = [(*setting, seed) for setting in [("none", None), *scores] for seed in (1000, 1001)]
    assert [(r["method"], r["lam"], r["seed"]) for r in confirmed.chosen] == expected
    assert confirmed.lead("asni", "iid").index.tolist() == [1000, 1001]
    assert "asni" in str(confirmed)
    assert confirmed.plot().axes


def test_train_in_chunks_equals_train_on_batch():
    model, reference = build_model(keras.layers.Identity), build_model(keras.layers.Identity)
    reference.set_weights(model.get_weights())
    train, row_indices = load_data(0).train, np.random.default_rng(0).integers(60, size=(2, 5, 16))
    for chunk, _ in zip(row_indices, train_in_chunks(model, train, row_indices), strict=True):
        for batch in chunk:
            reference.train_on_batch(train.x[batch], train.y[batch])
        for actual, expected in zip(model.get_weights(), reference.get_weights(), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    methods = {name: PAPER_METHODS[name] for name in ("gaussian", "asni")}
    options = {"methods": methods, "watched_layers": ("first",), "embed_activations": True}
    config, directory = dataclasses.replace(CONFIG, **options), tmp_path_factory.mktemp("out")
    return config, directory, _study.run_study("small", [config], directory, None)["small"]


def test_record_describes_the_retrained_model(trained):
    config, _, result = trained
    run, test = Run("asni", 0.1, 1), load_data(1).test
    (record,) = (r for r in result.chosen if config.get_key(run).items() <= r.items())
    assert record["test"]["accuracy"] > 0.7
    assert record["validation"]["accuracy"] == max(record["checkpoints"]["validation"])
    logits = runs.train_model(config, run, record["step"]).predict(test.x, verbose=0)
    accuracy = np.mean(logits.argmax(axis=1) == test.y)
    assert accuracy == pytest.approx(record["test"]["accuracy"], abs=1e-5)

    values = diagnostics.activations(runs.train_model(config, run, 30), "first", test.x)["first"]
    norm = np.linalg.norm(np.corrcoef(values[:, values.any(axis=0)].T))
    assert result.measure("norm", "first").at[1, "asni"] == pytest.approx(norm, abs=1e-3)
    assert result.curves("first")["step"].unique().tolist() == [0, 10, 20, 30]


@pytest.mark.once
def test_seeds_share_a_traced_model_when_methods_alternate():
    context = create_context(CONFIG, load_data(0))
    try:
        first, second = (
            [get_initial_model(context, Run(method, 0.1, seed)) for method in PAPER_METHODS]
            for seed in (0, 1)
        )
    finally:
        clear_model_cache()
    assert first == second


def test_noise_changes_the_training(trained):
    norms = trained[2].measure("norm", "first")
    assert (norms["gaussian"] != norms["none"]).all()


@pytest.mark.parametrize(
    "change",
    [{"step_count": 40}, {"batch_size": 8}, {"checkpoint_interval": 15}, {"watched_layers": ()}],
)
def test_study_resumes_unless_its_protocol_changes(trained, change, monkeypatch):
    config, directory, result = trained
    for name in ("execute", "execute_vectorized"):
        monkeypatch.setattr(runs, name, lambda *_: pytest.fail("trained"))
    assert _study.run_study("small", [config], directory, None)["small"].records == result.records
    with pytest.raises(pytest.fail.Exception, match="trained"):
        _study.run_study("small", [dataclasses.replace(config, **change)], directory, None)


@require_backend("jax")
def test_vectorized_runs_equal_single_runs_with_stock_layers(monkeypatch):
    config = dataclasses.replace(CONFIG, watched_layers=("first",))
    requested = [Run(m, lam, seed) for m in PAPER_METHODS for lam, seed in [(0.5, 0), (3.0, 1)]]
    monkeypatch.setattr(_study, "can_vectorize", lambda: True)
    groups = list(_study._group_runs(config, [*requested, Run("none", None, 0)]))
    assert sorted(len(group.keys) for group in groups) == [1, 2, 2, 2]
    for record in (record for group in groups for record in group.execute()):
        expected = runs.execute(config, Run(record["method"], record["lam"], record["seed"]))
        assert record["checkpoints"] == expected["checkpoints"]
        for name, values in expected["layers"]["first"].items():
            assert record["layers"]["first"][name] == pytest.approx(values, abs=2e-3)
