"""Guyon's MADELON simulation."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from sklearn.datasets import make_classification

from keras_asni.comparison._data import Arrays, Splits

ROW_COUNTS = {"train": 100, "validation": 1_000, "test": 10_000}


class Problem(NamedTuple):
    """A tenth of the features are informative. Redundant ones are linear combinations of those."""

    feature_count: int
    redundant_count: int


@lru_cache(maxsize=1)
def generate_madelon(problem: Problem, seed: int) -> Splits:
    """Return a dataset. Each seed has its own clusters and combinations, and its own examples."""
    x, y = make_classification(
        sum(ROW_COUNTS.values()),
        problem.feature_count,
        n_informative=problem.feature_count // 10,
        n_redundant=problem.redundant_count,
        n_clusters_per_class=2,
        flip_y=0.01,
        random_state=seed,
    )
    boundaries = np.cumsum(list(ROW_COUNTS.values()))[:-1]
    splits = zip(np.split(x.astype(np.float32), boundaries), np.split(y, boundaries), strict=True)
    return Splits(*(Arrays(x, y, None) for x, y in splits))
