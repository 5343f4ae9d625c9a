"""Model selection on validation scores."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from keras_asni._trials.records import RunRecord


@dataclass(frozen=True)
class Criterion:
    """The metric that decides, its direction, and how its values are combined over seeds."""

    metric: str
    higher_is_better: bool
    aggregate: Literal["mean", "median"] = "mean"

    @property
    def sign(self) -> int:
        return 1 if self.higher_is_better else -1


def tabulate_runs(records: Iterable[RunRecord], criterion: Criterion) -> pd.DataFrame:
    """Return one row per run. The scores of a diverged run are NaN."""
    rows = [
        {
            "method": record["method"],
            "lam": record["lam"],
            "seed": record["seed"],
            "diverged": record["diverged"],
            "validation": None if record["diverged"] else record["validation"][criterion.metric],
            "test": None if record["diverged"] else record["test"][criterion.metric],
        }
        for record in records
    ]
    return pd.DataFrame(rows).astype(dict.fromkeys(("lam", "validation", "test"), float))


def select_common_seeds(runs: pd.DataFrame) -> pd.DataFrame:
    """Keep the seeds on which a method has a run at every `lam` of its grid."""
    lam_counts = runs.groupby(["method", "seed"])["seed"].transform("size")
    return runs[lam_counts == lam_counts.groupby(runs["method"]).transform("max")]


def select_best(runs: pd.DataFrame, column: str, criterion: Criterion) -> Any:
    """Return the value of `column` that diverges least, then validates best, then comes first."""
    groups = runs.groupby(column, sort=False)
    failure_counts = groups["diverged"].sum()
    scores = groups["validation"].agg(criterion.aggregate) * criterion.sign
    # Rounding makes equal accuracies tie, whatever their order of summation.
    ranks = {
        value: (failure_counts[value], -float(f"{np.nan_to_num(score):.7g}"))
        for value, score in scores.items()
    }
    return min(ranks, key=ranks.__getitem__)


def select_best_lams(runs: pd.DataFrame, criterion: Criterion) -> dict[str, float]:
    """Return the best `lam` of each method that has one. A tie goes to the smaller `lam`."""
    tuned = select_common_seeds(runs).dropna(subset="lam").sort_values("lam", kind="stable")
    return {
        method: float(select_best(method_runs, "lam", criterion))
        for method, method_runs in tuned.groupby("method")
    }
