"""Small data sets, and every covariance written out densely from its definition."""

import numpy as np

from keras_asni import covariances as cov

FEATURE_COUNT = 8
_rng = np.random.default_rng(1)
VARIANCES, FACTOR = np.linspace(0, 2, FEATURE_COUNT), _rng.normal(size=(FEATURE_COUNT, 3))
GROUPS = np.array(list("abcabbcd"))

STRUCTURES = {
    "identity": (None, np.eye(FEATURE_COUNT)),
    "channels": (cov.Channels(), np.eye(FEATURE_COUNT)),
    "diagonal": (cov.Diagonal(VARIANCES), np.diag(VARIANCES)),
    "constant": (cov.Constant(), np.ones((FEATURE_COUNT, FEATURE_COUNT))),
    "groups": (cov.Groups(GROUPS), GROUPS[:, None] == GROUPS),
    "low-rank": (cov.LowRank(FACTOR), FACTOR @ FACTOR.T),
    "matrix": (FACTOR @ FACTOR.T, FACTOR @ FACTOR.T),
    "spatial": (cov.Spatial(1.5), cov.Spatial(1.5).matrix(FEATURE_COUNT)),
    "data": ("data", None),
}


def compute_covariance(name, x, weights=None):
    return np.cov(x.T, aweights=weights, bias=True) if name == "data" else STRUCTURES[name][1]


def make_table(row_count, class_count=2, seed=0):
    """Uncentered rows, with zeros and one empty row, and labels that depend on them."""
    rng = np.random.default_rng(seed)
    x = (1 + rng.normal(size=(row_count, FEATURE_COUNT))) * (
        rng.random((row_count, FEATURE_COUNT)) < 0.6
    )
    x[1] = 0
    ranks = np.argsort(np.argsort(x[:, 0] - x[:, 1] + rng.normal(size=row_count)))
    return x, ranks * class_count // row_count


def make_documents(row_count, class_count=2, word_count=600, seed=0):
    """Word counts with a long tail: most columns have one entry, or none."""
    rng = np.random.default_rng(seed)
    y, x = np.arange(row_count) % class_count, np.zeros((row_count, word_count))
    for row, label in zip(x, y, strict=True):
        np.add.at(row, (word_count ** rng.random(12)).astype(int), 1)
        row[rng.integers(10, 20, 3) * class_count + np.where(rng.random(3) < 0.7, label, 0)] = 1
    return x, y
