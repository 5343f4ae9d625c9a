"""The study's tables, verdict and figure."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from keras_asni._trials.plots import GRAY, draw_intervals
from keras_asni._trials.statistics import Estimate, estimate_mean, estimate_ratio
from keras_asni.figures import panels
from keras_asni.studies.semi_supervised._runs import SearchRecord
from keras_asni.studies.semi_supervised._tasks import CHECK_TASKS, DESIGN_TASKS

ERROR_TOLERANCE = 5.0
"""The verdict lists the cases where the error exceeds tuned dropout's by more, in %."""

_CASE = ["task", "label_count"]
_TASK_GROUPS = {"design": DESIGN_TASKS, "check": CHECK_TASKS, "all": DESIGN_TASKS + CHECK_TASKS}
_DESCRIPTIONS = {
    "none": "no noise",
    "dropout": "dropout",
    "semi-isotropic": "unlabeled rows, isotropic noise",
    "semi-local": "unlabeled rows, LocalASNI",
}
_CONTRASTS = {
    "Unlabeled rows with LocalASNI, over dropout": ("semi-local", "dropout"),
    "  due to the unlabeled rows (isotropic noise, over dropout)": ("semi-isotropic", "dropout"),
    "  due to the noise's structure (LocalASNI, over isotropic)": ("semi-local", "semi-isotropic"),
}


class SemiSupervisedResult:
    """Test scores at the setting and checkpoint that each seed's validation rows select.

    Attributes:
        runs: One row for each task, label count, method and seed. `error` is in %. `gain` is its
            fall from that seed with no noise, in % of the mean error with no noise. If the methods
            were tuned, the method `untuned` is `semi-local` at its first setting and last step.
    """

    def __init__(self, records: Sequence[SearchRecord]) -> None:
        runs = pd.DataFrame(row for record in records for row in _extract_rows(record))
        runs["error"] *= 100
        baseline = runs["error"].where(runs["method"] == "none")
        by_seed, by_case = (
            baseline.groupby([runs[c] for c in k]) for k in ([*_CASE, "seed"], _CASE)
        )
        runs["gain"] = 100 * (by_seed.transform("mean") - runs["error"]) / by_case.transform("mean")
        self.runs = runs

    def summary(self) -> pd.DataFrame:
        """Return the means over seeds, with 95 % intervals in `_low` and `_high`."""
        rows: dict[Any, dict[str, float]] = {}
        for key, runs in self.runs.groupby([*_CASE, "method"], sort=False):
            rows[key] = {}
            for name in ("error", "log_loss", "gain"):
                rows[key] |= estimate_mean(runs[name]).to_columns(name)
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis([*_CASE, "method"])

    def tabulate_means(self, name: str = "error") -> pd.DataFrame:
        """Return the mean of a column of `runs`, by task and label count, and by method."""
        return self.runs.pivot_table(name, _CASE, "method", sort=False)

    def compute_seed_means(self, name: str = "gain", group: str = "all") -> pd.DataFrame:
        """Return the mean over the `design`, `check` or `all` tasks, by seed and method."""
        runs = self.runs[self.runs["task"].isin([task.name for task in _TASK_GROUPS[group]])]
        return runs.pivot_table(name, "seed", "method", sort=False)

    def estimate_gain_ratio(self, method: str, group: str = "all") -> Estimate:
        """Return the mean gain of `method` divided by that of dropout."""
        gains = self.compute_seed_means("gain", group)
        return estimate_ratio(gains[method], gains["dropout"])

    def verdict(self) -> str:
        errors, lines = self.compute_seed_means("error"), ["Fall in test error, in points:"]
        for label, (method, baseline) in _CONTRASTS.items():
            lines.append(f"{label}: {estimate_mean(errors[baseline] - errors[method]):+.1f}")
        if "untuned" in errors:
            means = self.tabulate_means()
            for method in ("semi-local", "untuned"):
                is_worse = means[method] > means["dropout"] * (1 + ERROR_TOLERANCE / 100)
                cases = ", ".join(f"{task} ({count})" for task, count in means.index[is_worse])
                lines.append(
                    f"{method}: {self.estimate_gain_ratio(method):.1f} times dropout's mean gain. "
                    f"Over {ERROR_TOLERANCE:g} % more error than dropout on {cases or 'no task'}."
                )
        return "\n".join(lines)

    def plot(self) -> Figure:
        summary, cases = self.summary(), self.tabulate_means().index
        colors = dict(
            zip(_DESCRIPTIONS.values(), [GRAY, *sns.color_palette("colorblind")], strict=False)
        )

        def get_estimates(case: Any, name: str, methods: Sequence[str]) -> dict[str, Estimate]:
            return {
                _DESCRIPTIONS[m]: Estimate.from_columns(summary.loc[*case, m], name)
                for m in methods
            }

        if len(cases) == 1:
            errors = get_estimates(cases[0], "error", list(_DESCRIPTIONS))
            with panels(1, 1, (7, 2.4)) as (figure, (axes,)):
                rows = {method: {method: error} for method, error in errors.items()}
                label = "test error on {} with {} labels, %".format(*cases[0])
                draw_intervals(axes, rows, colors, label, mark_zero=False)
                axes.set_xlim(left=0)
            return figure
        rows = {
            "{}, {}".format(*c): get_estimates(c, "gain", list(_DESCRIPTIONS)[1:]) for c in cases
        }
        with panels(1, 1, (9, 1 + 0.36 * len(rows))) as (figure, (axes,)):
            draw_intervals(axes, rows, colors, "fall in test error from no noise, %")
            axes.set_ylabel("task, labels")
        return figure

    def __repr__(self) -> str:
        summary = self.summary()
        if len(self.tabulate_means()) > 1:
            table = self.tabulate_means().to_string(float_format="{:.1f}".format)
            return f"Test error, %\n{table}\n\n{self.verdict()}"
        rows = {
            _DESCRIPTIONS.get(method, method): {
                "test error, %": f"{Estimate.from_columns(row, 'error'):.1f}",
                "log loss": f"{Estimate.from_columns(row, 'log_loss'):.2f}",
            }
            for (_, _, method), row in summary.iterrows()
        }
        task, count, _ = summary.index[0]
        heading = f"{task}: {count} labels, and {count} more to select the checkpoint"
        return f"{heading}\n{pd.DataFrame(rows).T.to_string()}\n\n{self.verdict()}"


def _extract_rows(record: SearchRecord) -> Iterator[dict[str, Any]]:
    key = {"task": record["task"], "label_count": record["label_count"], "seed": record["seed"]}
    yield {**key, "method": record["method"], **min(record["selected"], key=lambda s: s["brier"])}
    if record["method"] == "semi-local" and len(record["selected"]) > 1:
        yield {**key, "method": "untuned", **record["untuned"]}
