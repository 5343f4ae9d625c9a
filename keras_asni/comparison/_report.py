"""The result of `compare`."""

import html
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

import keras
import pandas as pd

from keras_asni._trials.selection import tabulate_runs
from keras_asni.comparison._claims import Findings
from keras_asni.comparison._methods import NONE, ORIGINAL, SEMI_SUPERVISED_PREFIX
from keras_asni.comparison._result import Comparison
from keras_asni.comparison._tuning import LamSearch, PlannedRun, Records, Setting, pool_settings
from keras_asni.comparison._verdict import format_estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ModelTrainer(Protocol):
    def __call__(self, run: PlannedRun, refit: bool) -> tuple[keras.Model, Any]:
        """Return the trained model of `run`, and its fitted preprocessor or None."""


class ModelComparison(Comparison):
    """The result of `compare`. Print it for the table and the recommendation.

    Attributes:
        recommendation: One sentence: the change to make, with its code, or to keep the model.
        winner: The recommended method. If there is none, the best on validation data.
        best_iid: The better of `"dropout"` and `"gaussian"` on validation data.
        sites: The names of the layers where the noise went, and `"input"` for the inputs.
        metric: The name of the score.
        runs: A DataFrame of every run. `selected` marks those that the summary is made of.
        records: Every run, as the JSON data that is stored.
    """

    def __init__(
        self,
        search: LamSearch,
        records: Records,
        findings: Findings,
        sites: list[str],
        describe_setting: Callable[[Setting], str],
        train_model: ModelTrainer,
        notes: list[str],
    ) -> None:
        self._search, self._records, self._findings = search, records, findings
        self._criterion, self._trainer, self._notes = search.criterion, train_model, notes
        self._trained: dict[bool, tuple[keras.Model, Any]] = {}
        self._settings = {
            method: pool_settings([run.setting for run in runs])
            for method, runs in findings.selected_runs.items()
        }
        self.records, self.metric, self.sites = (
            list(records.values()),
            search.criterion.metric,
            sites,
        )
        self.runs = tabulate_runs(self.records, search.criterion)
        self.runs["selected"] = [
            run in findings.selected_runs[run.setting.method] for run in records
        ]
        self.winner, self.best_iid = findings.recommended or findings.ranking[0], findings.best_iid
        self.recommendation = self._write_recommendation(describe_setting)

    def summary(self) -> pd.DataFrame:
        """Return one row per method, at the `lam` that was best on validation data.

        `score` is the mean test score. `gain` is the paired difference from no noise, `vs_iid` from
        the best i.i.d. noise and `vs_original` from the model as given; in each, positive means
        better, also for a loss. Each has a 95 % interval, in `_low` and `_high`. `significant`
        marks the methods that beat the model as given, allowing for the number of comparisons.
        """
        findings, rows = self._findings, {}
        baselines = {"gain": NONE, "vs_iid": self.best_iid, "vs_original": findings.reference}
        for method, runs in self.runs.groupby("method", sort=False):
            lam = self._settings[method].lam
            lams = {*runs["lam"].dropna(), *self._search.grids.get(method, ())}
            row = {
                "lam": math.nan if lam is None else lam,
                "validation": runs.loc[runs["selected"], "validation"].mean(skipna=False),
                **findings.estimate_score(method).to_columns("score"),
            }
            for column, baseline in baselines.items():
                row |= findings.estimate_gain(method, baseline).to_columns(column)
            row["significant"] = (method, findings.reference) in findings.claims
            row["at_edge"] = lam is not None and lam in (min(lams), max(lams))
            rows[method] = row | {"diverged": int(runs["diverged"].sum())}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")

    def verdict(self) -> str:
        """Return the recommendation, any other significant difference, and notes on the runs."""
        findings, lines = self._findings, [self.recommendation]
        for method, baseline in findings.claims:
            if baseline != findings.reference and not method.startswith(SEMI_SUPERVISED_PREFIX):
                lines.append(
                    f"{method} is better than {baseline}: {self._format(method, baseline)}."
                )
        if semi_supervised := [m for m in findings.ranking if m.startswith(SEMI_SUPERVISED_PREFIX)]:
            baseline = findings.best_supervised
            better = [method for method in semi_supervised if (method, baseline) in findings.claims]
            method = (better or semi_supervised)[0]
            lines.append(
                f"The unlabeled rows {'help' if better else 'give no significant gain'}: {method} "
                f"gains {self._format(method, baseline)} over {baseline}, the best without them."
            )
        for method, runs in self.runs.groupby("method", sort=False):
            if count := runs["diverged"].sum():
                lams = ", ".join(
                    f"{lam:g}" for lam in runs[runs["diverged"]]["lam"].dropna().unique()
                )
                suffix = f", at lam = {lams}" if lams else ""
                lines.append(f"{method} diverged in {count} of {len(runs)} runs{suffix}.")
        return "\n".join(lines + self._notes)

    def plot(self) -> "Figure":
        """Draw validation score against `lam`, and each method's gain on the test set."""
        from keras_asni.comparison._plots import plot_comparison

        # Folds try different values of `lam`, so each seed's own level is removed from the curves.
        runs = self.runs.copy()
        levels = runs[runs["method"] == NONE].set_index("seed")["validation"]
        runs["validation"] -= runs["seed"].map(levels - levels.mean()).fillna(0)
        return plot_comparison(runs, self.summary(), self._criterion)

    def best_model(self, refit: bool = False) -> keras.Model:
        """Return the winner, trained. Records hold no weights, so the first call trains it.

        Args:
            refit: Train on all rows, the held-out ones included, at the `lam` of the summary. With
                callbacks, the validation rows stay held out. If False, repeat the winner's best run
                on validation data.
        """
        return self._train_winner(refit)[0]

    def best_preprocessor(self, refit: bool = False) -> Any:
        """Return the fitted preprocessor whose `transform` gives the inputs of `best_model`."""
        return self._train_winner(refit)[1]

    def _train_winner(self, refit: bool) -> tuple[keras.Model, Any]:
        if refit not in self._trained:
            runs = self._findings.selected_runs[self.winner]
            run = min(runs, key=lambda run: self._search.rank_runs([run], self._records))
            if self._records[run]["diverged"]:
                raise RuntimeError("Every run diverged, so there is no model to return.")
            run = run._replace(setting=self._settings[self.winner]) if refit else run
            self._trained[refit] = self._trainer(run, refit)
        return self._trained[refit]

    def _write_recommendation(self, describe_setting: Callable[[Setting], str]) -> str:
        findings = self._findings
        if self.runs["diverged"].all():
            return "Every run diverged: check the learning rate and the scale of the data."
        reference = "your model" if findings.reference == ORIGINAL else "no noise"
        if method := findings.recommended:
            return (
                f"Use {method}: {describe_setting(self._settings[method])} (test {self.metric} "
                f"gains {self._format(method, findings.reference)} over {reference})."
            )
        keep = "Keep your model" + (
            "" if findings.reference == ORIGINAL else ", with no added noise"
        )
        if len(findings.selected_runs[NONE]) < 2:
            return f"{keep}: one seed gives no intervals, so use more to tell methods apart."
        if self.runs[self.runs["method"] == findings.reference]["diverged"].any():
            return (
                f"The baseline diverged, so no gain is measured; {self.winner} is best on "
                f"validation data: {describe_setting(self._settings[self.winner]) or 'no change'}."
            )
        others = [method for method in findings.ranking if method != findings.reference]
        best = [
            f" ({m}, best on validation, gains {self._format(m, findings.reference)})"
            for m in others[:1]
        ]
        return f"{keep}: no method is significantly better{''.join(best)}."

    def _format(self, method: str, baseline: str | None = None) -> str:
        """Format the score of `method`, or its gain over `baseline`."""
        score = self._findings.estimate_score(method)
        if baseline is None:
            return format_estimate(score, score.value, sign="")
        return format_estimate(self._findings.estimate_gain(method, baseline), score.value)

    def _format_table(self) -> pd.DataFrame:
        rows = {}
        for method, setting in self._settings.items():
            lams = ", ".join(f"{lam:g}" for _, lam in setting.lams)
            rows[method] = {"lam": lams, f"test {self.metric}": self._format(method)}
            for baseline in (NONE, self._findings.reference, self.best_iid):
                gain = "" if method == baseline else self._format(method, baseline)
                rows[method][f"gain over {baseline}"] = gain
        return pd.DataFrame.from_dict(rows, orient="index")

    def __repr__(self) -> str:
        return f"{self._format_table().to_string()}\n\n{self.verdict()}"

    def _repr_html_(self) -> str:
        lines = map(html.escape, self.verdict().splitlines())
        return f"{self._format_table().to_html()}<p>{'<br>'.join(lines)}</p>"
