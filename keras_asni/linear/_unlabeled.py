"""Detection of an `X_unlabeled` that was not preprocessed as `X` was.

A `Pipeline` forwards fit parameters untransformed, and raw rows can have the expected shape. The
check compares the two samples, so it is independent of the meta-estimator that calls `fit`.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from keras_asni.linear._matrices import Array, Matrix, sample_indices, to_dense

MAX_ROWS, MAX_COLUMNS = 512, 256
MIN_DISTANCE = 0.5
"""Kolmogorov-Smirnov distances up to this value are accepted as ordinary covariate shift."""

SIGNIFICANCE_LEVEL = 1e-4
_NORM_ORDERS = {"L1": 1, "L2": 2, "maximum": math.inf}


def validate_preprocessing(
    labeled: Matrix, unlabeled: Matrix, get_column_name: Callable[[int], object] = int
) -> None:
    """Raise `ValueError` if a column or a row norm has very different distributions in the two."""
    if not (labeled.shape[0] and unlabeled.shape[0]):
        return
    samples = [x[sample_indices(x.shape[0], MAX_ROWS)] for x in (labeled, unlabeled)]
    columns = _select_columns(samples)
    first, second = (np.hstack([to_dense(x[:, columns]), _flag_unit_norms(x)]) for x in samples)
    tolerance = 1e-6 * np.abs(first).max(axis=0)  # Covers float32 rounding of either sample.
    center = np.median(first, axis=0)
    distances = np.maximum(
        _compute_ks_distances(first, second, tolerance),
        # The absolute deviations detect a change of scale about an unchanged center.
        _compute_ks_distances(np.abs(first - center), np.abs(second - center), tolerance),
    )
    # Asymptotic critical value, with a Bonferroni correction for two tests per statistic.
    log_term = math.log(4 * len(distances) / SIGNIFICANCE_LEVEL)
    critical_value = math.sqrt(0.5 * log_term * (1 / len(first) + 1 / len(second)))
    index = int(distances.argmax())
    if distances[index] <= max(MIN_DISTANCE, critical_value):
        return
    names = [f"feature {get_column_name(column)!r}" for column in columns]
    names += [f"the rows' {name} norm" for name in _NORM_ORDERS]
    raise ValueError(
        f"`X_unlabeled` must be preprocessed as `X` is, but {names[index]} is distributed "
        f"differently in the two (Kolmogorov-Smirnov distance {distances[index]:.2f}). A Pipeline "
        "transforms it only with `sklearn.set_config(enable_metadata_routing=True)` and "
        '`Pipeline(steps, transform_input=["X_unlabeled"])`. If the difference is intended, set '
        "`check_unlabeled=False`."
    )


def _select_columns(samples: list[Matrix]) -> NDArray[np.intp]:
    """Return the indices of up to `MAX_COLUMNS` columns with the most nonzero entries."""
    indices = np.concatenate([x.nonzero()[1] for x in samples])
    columns, counts = np.unique(indices, return_counts=True)
    return columns[np.argsort(-counts, kind="stable")[:MAX_COLUMNS]]


def _flag_unit_norms(x: Matrix) -> Array:
    """Flag the rows of norm 0 or 1, as `Normalizer`, `TfidfTransformer` and `Binarizer` return."""
    compute_norm = sparse.linalg.norm if sparse.issparse(x) else np.linalg.norm
    norms = np.column_stack([compute_norm(x, order, axis=1) for order in _NORM_ORDERS.values()])
    return np.asarray((norms == 0) | np.isclose(norms, 1), np.float64)


def _compute_ks_distances(first: Array, second: Array, tolerance: Array) -> Array:
    """Return each column's two-sample statistic, with differences below `tolerance` as ties."""
    steps = np.repeat([1 / len(first), -1 / len(second)], [len(first), len(second)])
    distances = []
    for sign in (1, -1):
        values = np.vstack([first + sign * (tolerance + np.finfo(float).tiny), second])
        distances.append((sign * steps)[values.argsort(axis=0)].cumsum(axis=0).max(axis=0))
    return np.asarray(np.maximum(*distances))
