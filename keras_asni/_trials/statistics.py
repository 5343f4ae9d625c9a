"""Estimates with confidence intervals, and verdicts on claims about them."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.stats
from numpy.typing import NDArray

CONFIDENCE = 0.95
RESAMPLE_COUNT = 10_000


class Estimate(NamedTuple):
    """A point estimate and the bounds of its confidence interval. Unknown values are NaN.

    >>> f"{Estimate(1.0, 0.5, 1.5):+.2f}, {Estimate(1.0, 0.8, 1.5):.1f}"
    '+1.00 ± 0.50, 1.0 (0.8 to 1.5)'
    """

    value: float
    low: float
    high: float

    @classmethod
    def from_columns(cls, row: Any, name: str) -> "Estimate":
        return cls(row[name], row[f"{name}_low"], row[f"{name}_high"])

    def to_columns(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}

    def __format__(self, format_spec: str) -> str:
        if math.isnan(self.value):
            return "n/a"
        text, half_width = format(self.value, format_spec), self.high - self.value
        if math.isnan(half_width):
            return text
        if math.isclose(half_width, self.value - self.low, rel_tol=1e-6, abs_tol=1e-12):
            return f"{text} ± {half_width:{format_spec.lstrip('+')}}"
        return f"{text} ({self.low:{format_spec}} to {self.high:{format_spec}})"


def estimate_mean(values: pd.Series) -> Estimate:
    """Return the mean with Student's interval. One NaN in `values` makes the estimate NaN."""
    mean = float(values.mean(skipna=False))
    if len(values) < 2:
        return Estimate(mean, math.nan, math.nan)
    quantile = scipy.stats.t.ppf((1 + CONFIDENCE) / 2, len(values) - 1)
    half_width = quantile * values.sem(skipna=False)
    return Estimate(mean, mean - half_width, mean + half_width)


def estimate_mean_from_moments(mean: float, mean_square: float, row_count: int) -> Estimate:
    """Return the mean of a value over `row_count` test rows, with the normal interval."""
    quantile = scipy.stats.norm.ppf((1 + CONFIDENCE) / 2)
    half_width = quantile * math.sqrt((mean_square - mean**2) / row_count)
    return Estimate(mean, mean - half_width, mean + half_width)


def estimate_median(values: pd.Series) -> Estimate:
    """Return the median with its distribution-free interval, which needs at least 6 values."""
    if values.isna().any():
        return Estimate(math.nan, math.nan, math.nan)
    low, high = scipy.stats.quantile_test(values).confidence_interval(CONFIDENCE)
    return Estimate(float(values.median()), float(low), float(high))


def estimate_ratio(numerators: pd.Series, denominators: pd.Series) -> Estimate:
    """Return the ratio of the means of two paired samples, with the delta method's interval."""
    denominator = denominators.mean(skipna=False)
    ratio = numerators.mean(skipna=False) / denominator
    return estimate_mean(ratio + (numerators - ratio * denominators) / denominator)


def estimate_by_bootstrap(statistic: Callable[..., Any], counts: NDArray[Any]) -> Estimate:
    """Return `statistic` of the row totals of `counts`, with a percentile bootstrap interval.

    The columns of `counts` are resampled, with the same resamples at every call.
    """

    def compute_statistic(columns: NDArray[Any], axis: int = -1) -> Any:
        return statistic(*counts[:, columns].sum(axis=axis))

    columns = np.arange(counts.shape[1])
    options = {"n_resamples": RESAMPLE_COUNT, "confidence_level": CONFIDENCE, "batch": 1000}
    low, high = scipy.stats.bootstrap(
        (columns,), compute_statistic, method="percentile", rng=np.random.default_rng(0), **options
    ).confidence_interval
    return Estimate(float(compute_statistic(columns)), float(low), float(high))


def judge_claim(difference: Estimate, label: str = "reproduced") -> str:
    """Return the verdict on the claim that `difference` is positive."""
    if difference.low > 0:
        return label
    return f"not {label}" if difference.high < 0 else "within noise"


def tabulate_verdicts(claims: Mapping[str, Estimate], label: str = "reproduced") -> pd.DataFrame:
    """Return a row with the difference and the verdict for each claim."""
    rows = {
        claim: {"difference": f"{difference:+.2f}", "verdict": judge_claim(difference, label)}
        for claim, difference in claims.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index")
