"""The suite's tables, verdict and figure."""

from collections.abc import Mapping

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from keras_asni._trials.plots import draw_intervals
from keras_asni._trials.statistics import Estimate, estimate_mean, estimate_ratio
from keras_asni.comparison._methods import NONE
from keras_asni.figures import panels
from keras_asni.studies.suite._runs import SuiteRecord
from keras_asni.studies.suite._tasks import CHECK_TASKS, SEARCH_TASKS

ERROR_TOLERANCE = 2.0
"""The verdict lists the tasks where the recipe's error exceeds a baseline's by more, in %."""

_TASK_GROUPS = {"search": SEARCH_TASKS, "check": CHECK_TASKS, "all": SEARCH_TASKS + CHECK_TASKS}
_REPORTED_METHODS = ("dropout", "decay", "asni", "recipe")


class SuiteResult:
    """Test scores of each method's best noise plan. Print it for the tables and the verdict.

    `dropout` is the best of the Bernoulli, Gaussian and spatial kinds on validation data, and
    `baseline` the better of that and `decay`.

    Attributes:
        runs: One row for each task, method and seed. `error` is in %; for a regression it is the
            squared error, in % of the training targets' variance. `gain` is its fall from that seed
            with no noise, in % of the mean error with no noise. `vs_dropout` and `vs_baseline` are
            likewise, so positive is always better. A run that diverged has no scores.
    """

    def __init__(self, records_by_task: Mapping[str, Mapping[str, list[SuiteRecord]]]) -> None:
        self.runs = pd.concat(
            [_tabulate_task(*item) for item in records_by_task.items()], ignore_index=True
        )

    def summary(self) -> pd.DataFrame:
        """Return the means over seeds, with 95 % intervals in `_low` and `_high`."""
        rows = {}
        for key, runs in self.runs.groupby(["task", "method"], sort=False):
            rows[key] = {"trial": runs["trial"].iloc[0]}
            for name in ("error", "log_loss", "gain", "vs_dropout", "vs_baseline"):
                rows[key] |= estimate_mean(runs[name]).to_columns(name)
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["task", "method"])

    def ratios(self) -> pd.DataFrame:
        """Return each method's mean gain over each group of tasks, and the recipe's ratios.

        The intervals are the delta method's, over paired seeds. The tasks count as fixed.
        """
        gains = self.runs.pivot(index=["task", "seed"], columns="method", values="gain")
        rows = {}
        for group, tasks in _TASK_GROUPS.items():
            group_gains = gains[gains.index.isin([task.name for task in tasks], level="task")]
            if group_gains.empty:
                continue
            seed_gains = group_gains.groupby("seed").agg(lambda gain: gain.mean(skipna=False))
            means = seed_gains.mean(skipna=False)
            rows[group] = {name: means[name] for name in (*_REPORTED_METHODS, "baseline")}
            for baseline in ("dropout", "baseline"):
                ratio = estimate_ratio(seed_gains["recipe"], seed_gains[baseline])
                rows[group] |= ratio.to_columns(f"over_{baseline}")
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("tasks")

    def verdict(self) -> str:
        ratios, recipe = self.ratios().loc["all"], self.summary().xs("recipe", level="method")
        lines = []
        for baseline in ("dropout", "baseline"):
            ratio = Estimate.from_columns(ratios, f"over_{baseline}")
            worse_tasks = recipe.index[~(recipe[f"vs_{baseline}"] >= -ERROR_TOLERANCE)]
            lines.append(
                f"The recipe's mean gain is {ratio:.2f} times that "
                f"of {baseline}. Its error is over {ERROR_TOLERANCE:g} % higher on "
                f"{', '.join(worse_tasks) or 'no task'}."
            )
        return "\n".join(lines)

    def plot(self) -> Figure:
        colors = dict(zip(_REPORTED_METHODS, sns.color_palette("colorblind"), strict=False))
        summary = self.summary()
        rows = {
            task: {
                m: Estimate.from_columns(summary.loc[task, m], "gain") for m in _REPORTED_METHODS
            }
            for task in self.runs["task"].unique()
        }
        with panels(1, 1, (7.5, 1.2 + 0.6 * len(rows))) as (figure, (axes,)):
            draw_intervals(axes, rows, colors, "fall in test error from no noise, %")
        return figure

    def __repr__(self) -> str:
        rows = {
            key: {
                "trial": row["trial"],
                "error, %": _format_column(row, "error", ".2f"),
                "log loss": _format_column(row, "log_loss", ".3f"),
                "gain, %": "" if key[1] == NONE else _format_column(row, "gain", "+.1f"),
                "over dropout, %": _format_column(row, "vs_dropout", "+.1f")
                * (key[1] != "dropout"),
            }
            for key, row in self.summary().drop("baseline", level="method").iterrows()
        }
        table = pd.DataFrame.from_dict(rows, orient="index").to_string()
        gains = self.ratios()[[*_REPORTED_METHODS, "baseline"]].to_string(
            float_format="{:.1f}".format
        )
        return f"{table}\n\nMean gain, %\n{gains}\n\n{self.verdict()}"


def _tabulate_task(task: str, records_by_method: Mapping[str, list[SuiteRecord]]) -> pd.DataFrame:
    runs = pd.DataFrame(
        {
            "task": task,
            "method": method,
            "seed": record["seed"],
            "trial": ", ".join(f"{site} {kind} {lam:g}" for site, kind, lam in record["trial"]),
            **({} if record["diverged"] else record["test"]),
        }
        for method, records in records_by_method.items()
        for record in records
    ).reindex(columns=["task", "method", "seed", "trial", "error", "log_loss"])
    runs["error"] *= 100
    for name, method in {"gain": NONE, "vs_dropout": "dropout", "vs_baseline": "baseline"}.items():
        baseline = runs[runs["method"] == method].set_index("seed")["error"]
        runs[name] = (
            100 * (runs["seed"].map(baseline) - runs["error"]) / baseline.mean(skipna=False)
        )
    return runs


def _format_column(row: pd.Series, name: str, format_spec: str) -> str:
    return format(Estimate.from_columns(row, name), format_spec)
