"""The tables and figures of the text studies, from their test records."""

import itertools
from collections.abc import Callable
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from keras_asni._trials.plots import draw_intervals
from keras_asni._trials.statistics import (
    Estimate,
    estimate_mean,
    estimate_mean_from_moments,
    tabulate_verdicts,
)
from keras_asni.figures import panels
from keras_asni.studies._text.runs import METHODS, TextRecord

_COLORS = dict(zip(METHODS, sns.color_palette("colorblind"), strict=False))
_CURVE_LABELS = {"train": "labelled", "unlabeled": "unlabeled"}
_COLUMNS = ["score", "low", "high", "gain", "gain low", "gain high"]


class TextResult:
    """Each method's test score on each dataset, in percent, and its paired gain over L2.

    Intervals are over the random splits. With one fixed split, they are over its test rows.
    """

    def __init__(self, records: list[TextRecord], published: dict[str, dict[str, float]]) -> None:
        self.records, self.published = records, published
        self._datasets = _group_records(records, lambda record: record["data"])

    def summary(self) -> pd.DataFrame:
        rows = {
            (name, method): (*_summarize_method(records, method), self.published[name].get(method))
            for name, records in self._datasets.items()
            for method in METHODS
        }
        index = pd.MultiIndex.from_tuples(rows, names=["data", "method"])
        return pd.DataFrame(list(rows.values()), index, [*_COLUMNS, "slides"])

    def verdicts(self) -> pd.DataFrame:
        """Judge the published ranking on each dataset by paired differences."""
        return tabulate_verdicts(
            {
                f"{name}: {method} beats {baseline}": _estimate_gain(records, method, baseline)
                for name, records in self._datasets.items()
                for baseline, method in itertools.pairwise(METHODS)
            }
        )

    def plot(self) -> Figure:
        size = 1.5 + 2.7 * len(self._datasets), 2.6
        with panels(1, len(self._datasets), size, sharey=True) as (figure, axes):
            for ax, (name, records) in zip(axes, self._datasets.items(), strict=True):
                rows = {method: {method: _estimate_score(records, method)} for method in METHODS}
                draw_intervals(ax, rows, _COLORS, "test score (%), 95 % interval", mark_zero=False)
                published = [self.published[name].get(method) for method in METHODS]
                ax.plot(published, range(len(METHODS)), "kx", label="published")
                ax.set_title(name.replace("_", " "))
            axes[0].legend(loc="upper right")
        return figure

    def __str__(self) -> str:
        return _format_table(self.summary())


class LearningCurves:
    """Test accuracy by the number of unlabeled or labeled rows. Intervals are over subsets."""

    def __init__(self, records: list[TextRecord]) -> None:
        self.records = records

    def summary(self) -> pd.DataFrame:
        points = _group_records(self.records, lambda r: (r["curve"], r["rows"][r["curve"]]))
        rows = {
            (*point, method): _summarize_method(records, method)
            for point, records in points.items()
            for method in METHODS
        }
        index = pd.MultiIndex.from_tuples(rows, names=["curve", "rows", "method"])
        return pd.DataFrame(list(rows.values()), index, _COLUMNS)

    def verdicts(self) -> pd.DataFrame:
        """Judge whether each curve of the method `+unlabeled` ends higher than it starts."""
        claims = {}
        for curve, records in _group_records(self.records, lambda r: r["curve"]).items():
            first, *_, last = _group_records(records, lambda r: tuple(r["sizes"])).values()
            gains = _get_scores(last, "+unlabeled") - _get_scores(first, "+unlabeled")
            claims[f"more {_CURVE_LABELS[curve]} reviews help"] = estimate_mean(gains)
        return tabulate_verdicts(claims)

    def plot(self) -> Figure:
        curves = self.summary().reset_index().groupby("curve", sort=False)
        with panels(1, len(curves), (4.6 * len(curves), 3.6)) as (figure, axes):
            for ax, (curve, table) in zip(axes, curves, strict=True):
                style = {"hue": "method", "palette": _COLORS, "marker": "o"}
                sns.lineplot(table, x="rows", y="score", ax=ax, legend=ax is axes[-1], **style)
                for method, line in table.groupby("method"):
                    band = line["rows"], line["low"], line["high"]
                    ax.fill_between(*band, color=_COLORS[method], alpha=0.15, linewidth=0)
                ax.set(xlabel=f"{_CURVE_LABELS[curve]} reviews", ylabel="test accuracy (%)")
                ax.locator_params(axis="x", nbins=5)
        return figure

    def __str__(self) -> str:
        return _format_table(self.summary())


def _summarize_method(records: list[TextRecord], method: str) -> tuple[float, ...]:
    return *_estimate_score(records, method), *_estimate_gain(records, method, "L2")


def _estimate_score(records: list[TextRecord], method: str) -> Estimate:
    if len(records) > 1:
        return estimate_mean(_get_scores(records, method))
    score = records[0]["scores"][method]  # Each row scores 100 or 0.
    return estimate_mean_from_moments(score, 100 * score, records[0]["rows"]["test"])


def _estimate_gain(records: list[TextRecord], method: str, baseline: str) -> Estimate:
    if len(records) > 1:
        return estimate_mean(_get_scores(records, method) - _get_scores(records, baseline))
    row_count, wins = records[0]["rows"]["test"], records[0]["wins"]
    won, lost = wins[method][baseline] / row_count, wins[baseline][method] / row_count
    return estimate_mean_from_moments(100 * (won - lost), 100**2 * (won + lost), row_count)


def _get_scores(records: list[TextRecord], method: str) -> pd.Series:
    return pd.Series([record["scores"][method] for record in records])


def _format_table(table: pd.DataFrame) -> str:
    return str(table.to_string(float_format="{:.2f}".format, na_rep=""))


def _group_records(
    records: list[TextRecord], get_group: Callable[[TextRecord], Any]
) -> dict[Any, list[TextRecord]]:
    groups: dict[Any, list[TextRecord]] = {}
    for record in records:
        groups.setdefault(get_group(record), []).append(record)
    return groups
