"""A comparison from run records alone, with intervals over seeds."""

import html
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import keras
import pandas as pd

from keras_asni._trials.grid_search import Run
from keras_asni._trials.selection import (
    Criterion,
    select_best,
    select_best_lams,
    select_common_seeds,
    tabulate_runs,
)
from keras_asni._trials.statistics import estimate_mean
from keras_asni.comparison._methods import IID, NONE
from keras_asni.comparison._verdict import describe_summary, format_summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Comparison:
    """Methods compared on one test set. Print it for the table and the verdict.

    The studies use this class, as their records have no per-row data. `compare` returns the
    subclass `ModelComparison`, whose intervals also include the test rows' sampling error.

    Attributes:
        records: Every run, as the JSON data that is stored.
        runs: A DataFrame of them: method, lam, seed, diverged, validation and test score.
        metric: The name of the score.
        winner: The method with the best validation score, even if its lead is not significant.
        best_iid: The better of `"dropout"` and `"gaussian"` on validation data.
    """

    def __init__(
        self,
        records: list[Any],
        criterion: Criterion,
        train_model: Callable[[Run], keras.Model],
        notes: list[str],
        first_scored_seed: int = 0,
    ) -> None:
        self.records, self.metric = records, criterion.metric
        self.runs = runs = tabulate_runs(records, criterion)
        self._criterion, self._train_model, self._notes = criterion, train_model, notes
        self._best_model: keras.Model | None = None
        best_lams = runs["method"].map(select_best_lams(runs, criterion))
        has_best_lam = runs["lam"].isna() | (runs["lam"] == best_lams)
        self._scored_runs = scored = runs[has_best_lam & (runs["seed"] >= first_scored_seed)]
        self.winner = str(select_best(scored, "method", criterion))
        self.best_iid = str(select_best(scored[scored["method"].isin(IID)], "method", criterion))

    def summary(self) -> pd.DataFrame:
        """Return one row per method, at the `lam` that was best on validation data.

        `score` is the mean test score over seeds. `gain` is the paired difference from no noise and
        `vs_iid` from the best i.i.d. noise; in both, positive means better, also for a loss. Each
        has a 95 % interval, in `_low` and `_high`. `at_edge` flags a `lam` at either end of its
        grid, and `diverged` counts runs over the whole grid.
        """
        scores = self._scored_runs.pivot(index="seed", columns="method", values="test")
        rows = {}
        for method, runs in self._scored_runs.groupby("method", sort=False):
            method_runs = self.runs[self.runs["method"] == method]
            row = {
                "lam": runs["lam"].iloc[0],
                "validation": runs["validation"].agg(self._criterion.aggregate, skipna=False),
                **estimate_mean(scores[method]).to_columns("score"),
            }
            for column, baseline in {"gain": NONE, "vs_iid": self.best_iid}.items():
                # Adding 0.0 turns -0.0 into 0.0.
                gains = self._criterion.sign * (scores[method] - scores[baseline]) + 0.0
                row |= estimate_mean(gains).to_columns(column)
            row["at_edge"] = row["lam"] in (method_runs["lam"].min(), method_runs["lam"].max())
            row["diverged"] = int(method_runs["diverged"].sum())
            rows[method] = row
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")

    def verdict(self) -> str:
        """Describe which differences are significant, and the limits of the comparison."""
        seed_count = self._scored_runs["seed"].nunique()
        lines = describe_summary(self.summary(), self.runs, self.winner, self.best_iid, seed_count)
        return "\n".join(lines + self._notes)

    def plot(self) -> "Figure":
        """Draw validation score against `lam`, and each method's gain on the test set."""
        from keras_asni.comparison._plots import plot_comparison

        return plot_comparison(select_common_seeds(self.runs), self.summary(), self._criterion)

    def best_model(self) -> keras.Model:
        """Return the winner, trained at its `lam` and its best seed on validation data.

        Records hold no weights, so the first call repeats that run.
        """
        if self._best_model is None:
            runs = self._scored_runs[self._scored_runs["method"] == self.winner]
            if runs["diverged"].all():
                raise RuntimeError("Every run diverged, so there is no model to return.")
            seed, lam = int(select_best(runs, "seed", self._criterion)), float(runs["lam"].iloc[0])
            run = Run(self.winner, None if math.isnan(lam) else lam, seed)
            self._best_model = self._train_model(run)
        return self._best_model

    def __repr__(self) -> str:
        table = format_summary(self.summary(), self.metric, self.best_iid)
        return f"{table.to_string()}\n\n{self.verdict()}"

    def _repr_html_(self) -> str:
        table = format_summary(self.summary(), self.metric, self.best_iid)
        lines = map(html.escape, self.verdict().splitlines())
        return f"{table.to_html()}<p>{'<br>'.join(lines)}</p>"
