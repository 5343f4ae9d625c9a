"""Confidence intervals that include both the test rows' sampling error and the seeds' variance.

The test rows are partitioned into blocks. A block's *influence* on a run's score comes from the
jackknife: from the score without that block. This works for any metric, AUC included.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import scipy.special
from numpy.typing import NDArray

from keras_asni._trials.statistics import CONFIDENCE, Estimate


def compute_influences(
    scores_without_block: NDArray[Any], block_sizes: NDArray[Any]
) -> NDArray[Any]:
    """Return each block's influence. The sum of their squares estimates the score's variance."""
    if len(block_sizes) < 2:
        return np.zeros(len(block_sizes))
    remainders = 1 - block_sizes / block_sizes.sum()
    # For a mean over rows, this weighted average is exactly the score on all blocks.
    center = np.average(scores_without_block, weights=remainders)
    return np.sqrt(remainders) * (center - scores_without_block)


class PooledVariance(NamedTuple):
    """The variance that seeds typically add to a mean difference between two methods."""

    value: float = 0.0
    degrees_of_freedom: float = 1.0


@dataclass(frozen=True)
class ScoreSample:
    """The test scores of one method's runs, or their paired differences from another method's.

    Attributes:
        values: Of shape `(runs,)`.
        influences: Of shape `(runs, blocks)`, and zero where a run does not test a block.
    """

    values: NDArray[Any]
    influences: NDArray[Any]

    @classmethod
    def from_records(cls, records: Sequence[Any], metric: str) -> "ScoreSample":
        values = [None if record["diverged"] else record["test"][metric] for record in records]
        blocks = sorted({block for record in records for block in record["blocks"]})
        influences = np.zeros((len(records), len(blocks)))
        for row, record in zip(influences, records, strict=True):
            columns = np.searchsorted(blocks, record["blocks"])
            row[columns] = np.nan_to_num(np.array(record["influences"][metric], float))
        return cls(np.array(values, float), influences)

    def subtract(self, other: "ScoreSample", sign: int = 1) -> "ScoreSample":
        differences = sign * (self.values - other.values) + 0.0  # Adding 0.0 turns -0.0 into 0.0.
        return ScoreSample(differences, self.influences - other.influences)

    def compute_seed_variance(self, run_variance_scale: float = 1.0) -> float:
        """Return the variance of the mean over runs, less the part that the test rows cause."""
        run_variance = run_variance_scale * self.values.var(ddof=1)
        return float(run_variance - self.influences.var(axis=0, ddof=1).sum()) / len(self.values)

    def estimate_mean(
        self,
        resolution: float = 0.0,
        pooled: PooledVariance = PooledVariance(),  # noqa: B008
        tail_probability: float = (1 - CONFIDENCE) / 2,
    ) -> Estimate:
        """Return the mean with its interval. A single run has no interval.

        Args:
            resolution: The change in the mean that one row can cause, if it is a proportion. This
                bounds the standard error where few or no rows differ.
            pooled: A lower bound on the seeds' variance. A few seeds often underestimate it.
            tail_probability: The probability that the truth is below the interval.
        """
        mean, (run_count, block_count) = float(self.values.mean()), self.influences.shape
        if run_count < 2 or math.isnan(mean):
            return Estimate(mean, math.nan, math.nan)
        components = (
            (
                np.square(self.influences.mean(axis=0)).sum() + resolution**2,
                max(block_count - 1, 1),
            ),
            pooled,
            (max(self.compute_seed_variance() - pooled.value, 0.0), run_count - 1),
        )
        # Each component has its own quantile, since one overall quantile is too small in the tails.
        half_width = math.sqrt(
            sum(
                variance * scipy.special.stdtrit(degrees_of_freedom, tail_probability) ** 2
                for variance, degrees_of_freedom in components
            )
        )
        return Estimate(mean, mean - half_width, mean + half_width)


def pool_seed_variance(samples: Sequence[ScoreSample]) -> PooledVariance:
    """Return the median over all pairs of methods, which one unstable method cannot inflate."""
    samples = [sample for sample in samples if np.isfinite(sample.values).all()]
    if len(samples) < 2 or (degrees_of_freedom := len(samples[0].values) - 1) == 0:
        return PooledVariance()
    # The median of a sample variance is below its mean by this factor.
    scale = degrees_of_freedom / scipy.special.chdtri(degrees_of_freedom, 0.5)
    variances = [a.subtract(b).compute_seed_variance(scale) for a, b in combinations(samples, 2)]
    # A median is about half as efficient as the mean of the `len(samples) - 1` free contrasts.
    efficiency = max(1, (len(samples) - 1) / 2)
    return PooledVariance(max(float(np.median(variances)), 0.0), degrees_of_freedom * efficiency)
