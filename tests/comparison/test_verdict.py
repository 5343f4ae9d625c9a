"""The search, the intervals and the recommendation, on scores whose interpretation is known."""

import math

import numpy as np
import pandas as pd
import pytest
import scipy.stats

from benchmarks import verdicts
from keras_asni._trials.selection import Criterion
from keras_asni.comparison import ModelComparison
from keras_asni.comparison._claims import Findings
from keras_asni.comparison._intervals import ScoreSample, compute_influences
from keras_asni.comparison._planning import group_seeds, list_tested_pairs
from keras_asni.comparison._tuning import LamSearch, propose_lam

pytestmark = pytest.mark.once

GRID = (0.03, 0.1, 0.3, 1.0, 3.0)


def list_tried_lams(compute_error, grid=GRID):
    ranks = {}
    while (lam := propose_lam(grid, ranks, (0, compute_error(0.0), 0))) is not None:
        ranks[lam] = 0, compute_error(lam), 0
    return list(ranks)


@pytest.mark.parametrize(
    ("best_lam", "expected"),
    [
        (0.0, [0.3, 0.1, 0.03]),
        (0.1, [0.3, 0.1, 0.03]),
        (0.3, [0.3, 1.0, 0.1]),
        (0.02, [0.3, 0.1, 0.03, 0.009]),
        (9.0, [0.3, 1.0, 3.0, 9.0, 30.0]),
        (1e3, [0.3, 1.0, 3.0, 9.0, 30.0]),
    ],
)
def test_search_skips_hopeless_lams_and_extends_the_grid(best_lam, expected):
    assert list_tried_lams(lambda lam: abs(lam - best_lam)) == expected


def test_single_lam_is_not_extended():
    assert list_tried_lams(lambda lam: -lam, grid=(0.5,)) == [0.5]


def create_result(get_validation, get_test, seed_count=5):
    """Run a search over 5 folds. Both functions take the method, `lam` and the fold."""
    grids = dict.fromkeys(["dropout", "asni", "input_dropout"], GRID)
    groups, criterion = group_seeds(seed_count, seed_count, None), Criterion("score", True)
    search = LamSearch(
        ["none", "original"], grids, (["input_dropout"], ["dropout", "asni"]), groups, criterion
    )
    records = {}
    while runs := search.propose_runs(records):
        for run in runs:
            arguments = run.setting.method, run.setting.lam or 0.0, run.seed
            records[run] = {
                **dict(
                    zip(
                        ("method", "lam", "seed"),
                        (arguments[0], run.setting.lam, run.seed),
                        strict=True,
                    )
                ),
                "diverged": math.isnan(get_validation(*arguments)),
                "validation": {"score": get_validation(*arguments), "loss": 1.0},
                "test": {"score": get_test(*arguments)},
                "blocks": [2 * run.seed, 2 * run.seed + 1],
                "influences": {"score": [0.01, -0.01]},
            }
    findings = Findings(search, records, 1000, list_tested_pairs(search))
    return ModelComparison(
        search, records, findings, [], lambda s: repr(s.lams), lambda *a: (a, None), []
    )


def test_each_fold_chooses_its_lam_from_its_own_validation_rows():
    best_lams = [0.1, 1.0, 1.0, 3.0, 0.3]

    def get_validation(method, lam, fold):
        return 0.5 + (method == "asni") * (0.4 - 0.01 * abs(lam - best_lams[fold]))

    result = create_result(get_validation, lambda method, lam, fold: 0.5 + 0.1 * (method == "asni"))
    selected = result.runs.query("selected and method == 'asni'").sort_values("seed")
    assert selected["lam"].tolist() == best_lams
    assert result.summary().loc["asni", ["lam", "significant", "at_edge"]].tolist() == [
        1,
        True,
        False,
    ]
    assert result.recommendation.startswith("Use asni: (('asni', 1.0),) (test score gains +0.1000")
    assert "asni is better than dropout" in str(result)
    run, refit = result.best_model(refit=True)
    assert (run.setting.lam, refit) == (1.0, True)
    assert len(result.plot().axes) == 2


def test_claim_allows_for_the_number_of_comparisons():
    result = create_result(lambda *_: 0.5, lambda method, *_: 0.5 + 0.0026 * (method == "asni"))
    assert result.summary().at["asni", "vs_original_low"] > 0
    assert result.recommendation.startswith("Keep your model: no method is significantly better")


def test_single_seed_gives_no_claim():
    result = create_result(lambda *_: 0.5, lambda method, *_: float(method == "asni"), seed_count=1)
    assert "one seed gives no intervals" in result.recommendation


def test_every_run_diverges():
    result = create_result(lambda *_: math.nan, lambda *_: math.nan)
    assert result.recommendation.startswith("Every run diverged")
    assert "n/a" in result._repr_html_()
    with pytest.raises(RuntimeError, match="diverged"):
        result.best_model()


def test_interval_reduces_to_students_over_rows_or_over_seeds():
    values = np.random.default_rng(0).normal(size=12)
    expected = scipy.stats.ttest_1samp(values, 0).confidence_interval()
    influences = compute_influences((values.sum() - values) / 11, np.ones(12))
    over_rows = ScoreSample(np.full(3, values.mean()), np.tile(influences, (3, 1)))
    assert over_rows.estimate_mean()[1:] == pytest.approx(expected)
    assert ScoreSample(values, np.zeros((12, 2))).estimate_mean()[1:] == pytest.approx(expected)


@pytest.mark.parametrize("metric", verdicts.METRICS)
def test_simulated_intervals_cover_the_population_gain(metric):
    outcomes = pd.DataFrame(verdicts.iterate_outcomes(metric, 200, repeat_count=4), dtype=float)
    assert outcomes["coverage"].mean() >= 0.88
    assert outcomes["half-width"].mean() < 4 * math.sqrt(outcomes["squared error"].mean())
