"""The text form of a comparison's summary."""

import math

import pandas as pd

from keras_asni._trials.statistics import Estimate
from keras_asni.comparison._methods import IID, NONE


def format_summary(summary: pd.DataFrame, metric: str, best_iid: str) -> pd.DataFrame:
    rows = {
        method: {
            "lam": "" if math.isnan(row["lam"]) else f"{row['lam']:g}",
            f"test {metric}": _format_column(row, "score", sign=""),
            "gain over none": "" if method == NONE else _format_column(row, "gain"),
            f"gain over {best_iid}": "" if method == best_iid else _format_column(row, "vs_iid"),
        }
        for method, row in summary.iterrows()
    }
    return pd.DataFrame.from_dict(rows, orient="index")


def describe_summary(
    summary: pd.DataFrame, runs: pd.DataFrame, winner: str, best_iid: str, seed_count: int
) -> list[str]:
    """Return the sentences of the verdict. `seed_count` is the number of scored seeds."""
    if runs["diverged"].all():
        return ["Every run diverged. Check the learning rate and the scale of the data."]
    lam = summary.at[winner, "lam"]
    lines = [f"Best on validation: {winner}{'' if math.isnan(lam) else f' at lam = {lam:g}'}."]
    for method, row in summary.iterrows():
        if not math.isnan(row["lam"]) and (method == best_iid or method not in IID):
            lines.append(_describe_difference(row, "gain", "no noise"))
        if method not in (NONE, *IID):
            lines.append(_describe_difference(row, "vs_iid", f"the best i.i.d. noise ({best_iid})"))
    for method, row in summary.iterrows():
        method_runs = runs[runs["method"] == method]
        if row["at_edge"]:
            edge = "largest" if row["lam"] == method_runs["lam"].max() else "smallest"
            edge = "only one" if method_runs["lam"].nunique() == 1 else edge
            lines.append(
                f"The best lam for {method}, {row['lam']:g}, is at the edge of its grid (the "
                f"{edge} tried), so a wider grid may do better."
            )
        if row["diverged"]:
            lams = method_runs[method_runs["diverged"]]["lam"].dropna().unique()
            suffix = f", at lam = {', '.join(f'{lam:g}' for lam in lams)}" if len(lams) else ""
            lines.append(
                f"{method} diverged in {row['diverged']} of {len(method_runs)} runs{suffix}."
            )
    if seed_count < 2:
        return [*lines, "One seed gives no intervals. Use more to tell methods apart."]
    return [
        *lines,
        f"Intervals are 95 %, over {seed_count} paired seeds, each comparison taken alone. They "
        "leave out the test set's own sampling error.",
    ]


def _describe_difference(row: pd.Series, column: str, baseline: str) -> str:
    difference = Estimate.from_columns(row, column)
    if math.isnan(difference.value):
        return f"{row.name} cannot be compared with {baseline}: a run has no finite score."
    relation = "cannot be told apart from"
    if difference.low > 0:
        relation = "is better than"
    elif difference.high < 0:
        relation = "is worse than"
    return f"{row.name} {relation} {baseline}: {_format_column(row, column)}."


def format_estimate(estimate: Estimate, score: float, sign: str = "+") -> str:
    """Use the number of decimals that gives `score` four significant digits."""
    magnitude = abs(score) if abs(score) > 0 else 1.0
    return f"{estimate:{sign}.{max(0, 3 - math.floor(math.log10(magnitude)))}f}"


def _format_column(row: pd.Series, column: str, sign: str = "+") -> str:
    return format_estimate(Estimate.from_columns(row, column), row["score"], sign)
