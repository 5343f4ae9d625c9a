"""The figure of a comparison."""

import math
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from keras_asni._trials.plots import GRAY, draw_intervals
from keras_asni._trials.selection import Criterion
from keras_asni._trials.statistics import Estimate
from keras_asni.comparison._methods import NONE
from keras_asni.comparison._tuning import COMBINED
from keras_asni.figures import panels


def plot_comparison(runs: pd.DataFrame, summary: pd.DataFrame, criterion: Criterion) -> Figure:
    tuned_methods = summary.index[summary["lam"].notna()]
    colors = dict.fromkeys(summary.index, GRAY)
    colors |= zip(tuned_methods, sns.color_palette("colorblind", len(tuned_methods)), strict=True)
    gains = {
        method + ("" if math.isnan(row["lam"]) else f"\nlam = {row['lam']:g}"): {
            method: Estimate.from_columns(row, "gain")
        }
        for method, row in summary.drop(NONE).iterrows()
    }
    direction = "rise" if criterion.higher_is_better else "fall"
    with panels(1, 2, (10, max(3.8, 0.55 * len(gains)))) as (figure, (left, right)):
        _draw_validation_curves(left, runs, summary, colors, criterion)
        draw_intervals(right, gains, colors, f"{direction} in test {criterion.metric}")
        right.set_title("Gain over no noise (95 % intervals)")
    return figure


def _draw_validation_curves(
    axes: Axes,
    runs: pd.DataFrame,
    summary: pd.DataFrame,
    colors: dict[str, Any],
    criterion: Criterion,
) -> None:
    tuned = runs.dropna(subset=["lam", "validation"])
    if len(tuned):
        style = {"hue": "method", "palette": colors, "marker": "o", "errorbar": ("pi", 100)}
        sns.lineplot(
            tuned, x="lam", y="validation", estimator=criterion.aggregate, ax=axes, **style
        )
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.tick_params(axis="x", which="minor", labelbottom=False)
        # Limit the y-axis, so that one very poor `lam` does not compress the other points.
        points = tuned.groupby(["method", "lam"])["validation"].agg(criterion.aggregate)
        scores = criterion.sign * pd.concat([points, summary["validation"].dropna()])
        top, bottom = scores.max(), min(scores.median(), scores.iloc[len(points) :].min())
        if scores.min() < bottom - 4 * (top - bottom) < top:
            limits = (bottom - 3 * (top - bottom), top + 0.6 * (top - bottom))
            axes.set_ylim(*sorted(criterion.sign * limit for limit in limits))
    for method, row in summary[summary["lam"].isna()].iterrows():
        linestyle = {NONE: "--", COMBINED: "-."}.get(method, ":")
        axes.axhline(row["validation"], color=colors[method], linestyle=linestyle, label=method)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=3, frameon=False)
    axes.set(
        title="Choosing lam (bands: range over seeds)", ylabel=f"validation {criterion.metric}"
    )
