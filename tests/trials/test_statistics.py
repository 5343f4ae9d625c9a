"""Each interval against an independent reference, and the format of estimates."""

import math

import numpy as np
import pandas as pd
import pytest
import scipy.stats

from keras_asni._trials.statistics import Estimate, estimate_mean, estimate_median, estimate_ratio

pytestmark = pytest.mark.once


def test_mean_interval_equals_the_t_test_interval():
    values = pd.Series([1.0, 4.0, 2.5, -1.0])
    expected = scipy.stats.ttest_1samp(values, 0).confidence_interval()
    assert estimate_mean(values) == pytest.approx((1.625, *expected))


def test_median_interval_uses_order_statistics_and_ignores_an_outlier():
    # Between the 2nd and 9th of 10 values, the coverage is 1 - 2 * 11 / 1024 = 97.9 %.
    assert estimate_median(pd.Series([-900.0, *range(2, 11)])) == (5.5, 2, 9)


def test_ratio_interval_has_its_nominal_coverage():
    samples = np.random.default_rng(0).normal(size=(400, 2, 10))
    estimates = [estimate_ratio(pd.Series(20 + a + b), pd.Series(10 + b)) for a, b in samples]
    assert np.mean([e.low < 2 < e.high for e in estimates]) == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize(
    ("estimate", "expected"),
    [
        (Estimate(0.3, 0.1, 0.5), "+0.30 ± 0.20"),
        (Estimate(0.3, -0.1, 0.5), "+0.30 (-0.10 to +0.50)"),
        (Estimate(0.3, math.nan, math.nan), "+0.30"),
        (estimate_mean(pd.Series([1.0, math.nan])), "n/a"),
    ],
)
def test_estimate_format(estimate, expected):
    assert f"{estimate:+.2f}" == expected
