"""The paper's tables with the reproduced figures beside them, and verdicts on its claims."""

from collections.abc import Mapping

import pandas as pd

from keras_asni._trials.statistics import estimate_mean, estimate_median, tabulate_verdicts
from keras_asni.studies.paper._reproduction import Reproduction

type Results = Mapping[str, Reproduction]


def accuracy(results: Results) -> pd.DataFrame:
    """Return test accuracy in %: the paper's, selected as in the paper, and held out."""
    rows = {}
    for name, result in results.items():
        summary, accuracies = result.summary(), result.measure()
        rows[name, "paper"] = (100 * summary["paper"]).map("{:.1f}".format, na_action="ignore")
        rows[name, "as published"] = (100 * summary["as_published"]).map("{:.1f}".format)
        rows[name, "held out"] = _format_means(accuracies, ".1f")
        rows[name, "median"] = accuracies.median().map("{:.1f}".format)
        rows[name, "lam"] = summary["lam"].dropna().map("{:g}".format)
    return _create_table(rows)


def silhouettes(results: Results, layer: str) -> pd.DataFrame:
    """Return a layer's t-SNE silhouette: the paper's, by k-means cluster, and by true class."""
    rows = {}
    for name, result in results.items():
        rows[name, "paper"] = pd.Series(result.setting.published_silhouettes).map("{:.2f}".format)
        for kind in ("cluster", "class"):
            values = result.measure(f"{kind}_silhouette", layer)
            rows[name, f"by {kind}"] = _format_means(values, ".2f")
    return _create_table(rows)


def activations(results: Results, layer: str) -> pd.DataFrame:
    """Return a layer's correlation norm, dead units and sparsity at the end of training."""
    rows = {
        (name, measure): _format_means(result.measure(measure, layer), format_spec)
        for name, result in results.items()
        for measure, format_spec in {"norm": ".1f", "dead": ".0f", "sparsity": ".2f"}.items()
    }
    return _create_table(rows)


def verdicts(
    claims: Mapping[str, pd.Series],
    yes: str = "supported",
    confirmations: Mapping[str, pd.Series] | None = None,
) -> pd.DataFrame:
    """Judge claims that a difference is positive, by the 95 % interval of its mean over seeds.

    The `median` column shows whether a few outlying seeds determine that mean. `confirmations` has
    the differences of some claims on new seeds and a second backend. A positive claim among them is
    "reproduced" if its confirmation is positive too, and otherwise "not confirmed".
    """
    table = tabulate_verdicts({claim: estimate_mean(v) for claim, v in claims.items()}, yes)
    table.insert(0, "seeds", [len(values) for values in claims.values()])
    table.insert(2, "median", [f"{estimate_median(values):+.2f}" for values in claims.values()])
    if confirmations:
        table.insert(3, "second backend", "")
        table.insert(4, "its median", "")
        for claim in claims.keys() & confirmations.keys():
            estimate = estimate_mean(confirmations[claim])
            table.loc[claim, "its median"] = f"{estimate_median(confirmations[claim]):+.2f}"
            table.loc[claim, "second backend"] = f"{estimate:+.2f}"
            if table.loc[claim, "verdict"] == yes:
                table.loc[claim, "verdict"] = "reproduced" if estimate.low > 0 else "not confirmed"
    return table


def _create_table(rows: dict[tuple[str, str], pd.Series]) -> pd.DataFrame:
    methods = dict.fromkeys(method for row in rows.values() for method in row.index)
    return pd.DataFrame(rows).T.reindex(columns=list(methods)).fillna("")


def _format_means(values: pd.DataFrame, format_spec: str) -> pd.Series:
    return values.apply(lambda column: format(estimate_mean(column), format_spec))
