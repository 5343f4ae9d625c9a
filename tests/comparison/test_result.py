"""Selection, intervals and the verdict, on scores whose correct interpretation is known."""

import numpy as np
import pytest
import scipy.stats

from keras_asni._trials.selection import Criterion
from keras_asni.comparison import Comparison

pytestmark = pytest.mark.once

SEED_EFFECT = np.array([0.0, 0.1, -0.1, 0.05])
JITTER = np.array([0.001, -0.002, 0.0, 0.001])


def create_result(table, higher_is_better=True):
    """`table` maps (method, lam) to validation and test scores by seed. NaN is a diverged run."""
    records = [
        {
            "method": method,
            "lam": lam,
            "seed": seed,
            "diverged": bool(np.isnan(v)),
            "validation": {"score": v},
            "test": {"score": t},
        }
        for (method, lam), scores in table.items()
        for seed, (v, t) in enumerate(zip(*np.broadcast_arrays(*scores), strict=True))
    ]
    return Comparison(records, Criterion("score", higher_is_better), lambda run: run, [])


def create_scores(asni, sign=1):
    test = 0.7 + SEED_EFFECT
    table = {
        ("none", None): (0.5, test),
        ("dropout", 0.1): (0.6, test + 0.01 - JITTER),
        ("dropout", 1.0): (0.55, test + 0.2),  # Best on the test set, which must not count.
        ("gaussian", 0.1): (0.52, test + 0.2),
        ("gaussian", 1.0): (0.58, test + 0.2),
        ("asni", 0.01): (0.5, test),
        ("asni", 0.1): (0.7 + SEED_EFFECT, test + asni),
        ("asni", 1.0): (0.5, test + 0.2),
    }
    return {key: (sign * v, sign * t) for key, (v, t) in table.items()}


@pytest.mark.parametrize("sign", [1, -1])
def test_selection_uses_validation_and_intervals_are_paired(sign):
    result = create_result(create_scores(0.03 + JITTER, sign), higher_is_better=sign == 1)
    row = result.summary().loc["asni"]
    assert (result.winner, result.best_iid, row["lam"]) == ("asni", "dropout", 0.1)
    assert result.best_model() == ("asni", 0.1, 1)
    for column, other in {"gain": 0, "vs_iid": 0.01 - JITTER}.items():
        test = scipy.stats.ttest_rel(SEED_EFFECT + 0.03 + JITTER, SEED_EFFECT + other)
        assert (row[f"{column}_low"], row[f"{column}_high"]) == pytest.approx(
            test.confidence_interval()
        )
    assert result.summary()["at_edge"].to_dict() == {
        "none": False,
        "dropout": True,
        "gaussian": True,
        "asni": False,
    }


@pytest.mark.parametrize(
    ("gain", "relation"),
    [(0.03, "is better than"), (0.011, "cannot be told apart from"), (-0.01, "is worse than")],
)
def test_verdict_follows_the_interval(gain, relation):
    verdict = create_result(create_scores(gain + JITTER)).verdict()
    assert f"asni {relation} the best i.i.d. noise (dropout)" in verdict
    assert "dropout, 0.1, is at the edge of its grid (the smallest" in verdict
    assert "gaussian, 1, is at the edge of its grid (the largest" in verdict


def test_lams_are_compared_on_common_seeds_only():
    table = create_scores(0.0) | {
        ("asni", 0.01): ([0.6], [0.5]),
        ("asni", 0.1): ([0.7, 0.1, 0.1, 0.1], 0.5),
        ("asni", 1.0): ([0.6], [0.5]),
    }
    assert create_result(table).summary().at["asni", "lam"] == 0.1


def test_lam_that_diverges_on_one_seed_is_not_selected():
    table = create_scores(0.0) | {("asni", 1.0): ([0.99, 0.99, 0.99, np.nan], 0.99)}
    assert create_result(table).summary().loc["asni", ["lam", "diverged"]].tolist() == [0.1, 1]


def test_method_that_always_diverges_has_no_score():
    table = create_scores(0.0) | {("asni", lam): ([np.nan] * 4, np.nan) for lam in (0.01, 0.1, 1.0)}
    result = create_result(table)
    assert np.isnan(result.summary().at["asni", "score"])
    assert result.winner == "dropout"
    assert "asni diverged in 12 of 12 runs" in str(result)
    assert len(result.plot().axes) == 2


def test_best_model_raises_if_every_run_diverged():
    result = create_result(dict.fromkeys(create_scores(0.0), ([np.nan] * 2, np.nan)))
    assert "Every run diverged" in str(result)
    assert len(result.plot().axes) == 2
    with pytest.raises(RuntimeError, match="diverged"):
        result.best_model()


def test_single_seed_gives_no_significant_difference():
    verdict = create_result(
        {key: (0.5, t[:1]) for key, (_, t) in create_scores(0.2).items()}
    ).verdict()
    assert "One seed gives no intervals" in verdict
    assert "better than" not in verdict


def test_method_name_is_escaped(tmp_path):
    name = r"<b>$\oops$"
    result = create_result(
        {(name if m == "asni" else m, lam): s for (m, lam), s in create_scores(0.1).items()}
    )
    assert "<b>" not in result._repr_html_()
    figure = result.plot()
    figure.savefig(tmp_path / "figure.png")
    assert figure.axes[1].get_yticklabels()[-1].get_text() == f"{name}\nlam = 0.1"
