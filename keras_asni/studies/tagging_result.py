"""A tagging study's result: selection on the development set, and a paired bootstrap."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from keras_asni._trials.plots import draw_intervals
from keras_asni._trials.statistics import Estimate, estimate_by_bootstrap, tabulate_verdicts
from keras_asni.figures import panels
from keras_asni.studies._tagging import ItemCounts, TaggingRecord

BASELINE = "L2"


class TaggingResult:
    """The methods on one test set, each with the hyperparameters that are best on all dev sets.

    Attributes:
        runs: Every run's method, hyperparameters, development score and cost.
    """

    def __init__(
        self, records: list[TaggingRecord], set_name: str, title: str, metric: str
    ) -> None:
        self.title, self.metric = title, metric
        self.runs = pd.DataFrame(
            {
                "method": record["method"],
                "settings": ", ".join(f"{k}={v:g}" for k, v in record["settings"].items()),
                "dev": _compute_pooled_f1(record["dev"].values()),
                "iterations": record["iterations"],
                "cpu_seconds": record["cpu_seconds"],
            }
            for record in records
        )
        self._best_rows = self.runs.groupby("method", sort=False)["dev"].idxmax()
        self._dev = {m: records[row]["dev"][set_name] for m, row in self._best_rows.items()}
        self._test = {m: records[row]["test"][set_name] for m, row in self._best_rows.items()}

    def summary(self, baseline: str = BASELINE) -> pd.DataFrame:
        """Return each method's scores and its test `gain` over `baseline`, with 95 % intervals.

        The intervals come from resampling the test sentences, the same ones for every method.
        """
        rows = {}
        for method, row in self._best_rows.items():
            counts = np.array(self._test[method]["groups"])
            paired_counts = np.vstack([counts, self._test[baseline]["groups"]])
            rows[method] = {
                "settings": self.runs.loc[row, "settings"],
                "dev": _compute_pooled_f1([self._dev[method]]),
                **estimate_by_bootstrap(_compute_f1, counts).to_columns("test"),
                **estimate_by_bootstrap(_compute_f1_gain, paired_counts).to_columns("gain"),
            }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")

    def by_tag(self) -> pd.DataFrame:
        """Return each method's precision, recall and F1 on the test set, for each kind of item."""
        tables = {}
        for method, test in self._test.items():
            counts = pd.DataFrame(test["kinds"]).T
            counts.loc["overall"] = counts.sum()
            correct, predicted, true = (counts[column] for column in counts)
            tables[method] = pd.DataFrame(
                {
                    "precision": 100 * correct / predicted.clip(lower=1),
                    "recall": 100 * correct / true.clip(lower=1),
                    "F1": _compute_f1(correct, predicted, true),
                }
            )
        return pd.concat(tables, axis=1)

    def plot(self) -> Figure:
        """Draw the test scores, and the paired gains over L2."""
        summary = self.summary()
        labels = {"test": f"test {self.metric} (%)", "gain": f"gain over {BASELINE} (points)"}
        colors = dict.fromkeys(summary.index, "C0")
        with panels(1, 2, (8, 1.2 + 0.35 * len(summary)), sharey=True) as (figure, axes):
            for ax, (column, label) in zip(axes, labels.items(), strict=True):
                rows = {m: {m: Estimate.from_columns(row, column)} for m, row in summary.iterrows()}
                draw_intervals(ax, rows, colors, label, mark_zero=column == "gain")
            figure.suptitle(f"{self.title}, with 95 % intervals")
        return figure

    def __str__(self) -> str:
        table = self.summary().to_string(float_format="{:.2f}".format, index_names=False)
        return f"{self.title}: {self.metric} in %, with 95 % bootstrap intervals\n{table}"


def verdicts(claims: Mapping[str, tuple[TaggingResult, str, str]]) -> pd.DataFrame:
    """Judge claims of the form `(result, method, baseline)`: `method` beats `baseline`."""
    return tabulate_verdicts(
        {
            claim: Estimate.from_columns(result.summary(baseline).loc[method], "gain")
            for claim, (result, method, baseline) in claims.items()
        }
    )


def _compute_f1(correct_count: Any, predicted_count: Any, true_count: Any) -> Any:
    """Return F1 in percent. It equals the accuracy if each token is one item."""
    return 200 * correct_count / np.maximum(predicted_count + true_count, 1)


def _compute_f1_gain(*counts: Any) -> Any:
    return _compute_f1(*counts[:3]) - _compute_f1(*counts[3:])


def _compute_pooled_f1(sets: Iterable[ItemCounts]) -> float:
    rows = [row for counts in sets for row in counts["kinds"].values()]
    return float(_compute_f1(*np.sum(rows, axis=0)))
