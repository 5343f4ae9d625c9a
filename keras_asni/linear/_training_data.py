"""Validation and concatenation of an estimator's labeled and unlabeled rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import assert_all_finite, check_array
from sklearn.utils.validation import validate_data

from keras_asni._validation import validate_float
from keras_asni.linear._matrices import Array, Matrix, sum_duplicates
from keras_asni.linear._unlabeled import validate_preprocessing

_ARRAY_FORMAT: dict[str, Any] = {"accept_sparse": "csr", "dtype": np.float64}


class TrainingData(NamedTuple):
    """The labeled rows, then any unlabeled ones, with their weights in each term."""

    x: Matrix
    loss_weights: Array  # 0 for an unlabeled row.
    penalty_weights: Array
    covariance_weights: Array


def validate_labeled(estimator: BaseEstimator, X: Any, y: Any, **options: bool) -> tuple[Any, Any]:
    """Apply `validate_data`, except that `build_training_data` checks that `X` is finite."""
    # scikit-learn's conversions take a third of a small fit, and these arrays need none.
    is_valid = (
        type(X) is type(y) is np.ndarray
        and (X.dtype, X.ndim, y.shape) == (np.float64, 2, X.shape[:1])
        and X.size > 0
        and y.dtype.kind in "biuf"
        and np.isfinite(y).all()
    )
    X, y = validate_data(
        estimator,
        X,
        y,
        skip_check_array=is_valid,
        ensure_all_finite=False,
        **_ARRAY_FORMAT,
        **options,
    )
    return X, y


def build_training_data(estimator: Any, x: Matrix, weights: Array, unlabeled: Any) -> TrainingData:
    """Concatenate the validated `x` and the `X_unlabeled` argument of `estimator.fit`."""
    unlabeled_weight = validate_float("unlabeled_weight", estimator.unlabeled_weight)
    unlabeled_parts = [] if unlabeled is None else _validate_unlabeled(estimator, unlabeled)
    row_count = sum(part.shape[0] for part in unlabeled_parts)
    if any(map(sparse.issparse, [x, *unlabeled_parts])):
        parts = [sparse.csr_array(part) for part in [x, *unlabeled_parts]]
        x = sum_duplicates(sparse.vstack(parts, format="csr") if unlabeled_parts else parts[0])
    elif unlabeled_parts:
        x = np.vstack([x, *unlabeled_parts])
    values = x.data if sparse.issparse(x) else x.ravel(order="K")
    if not np.isfinite(np.vdot(values, values)):
        assert_all_finite(values, estimator_name=type(estimator).__name__, input_name="X")
        raise ValueError("The squares of `X` or `X_unlabeled` overflow. Scale the data down.")
    if row_count and estimator.check_unlabeled:
        validate_preprocessing(x[np.flatnonzero(weights)], x[len(weights) :])
    penalty = compute_penalty_weights(weights, np.full(row_count, unlabeled_weight))
    return TrainingData(
        x, np.append(weights, np.zeros(row_count)), penalty, np.append(weights, np.ones(row_count))
    )


def compute_penalty_weights(labeled: Array, unlabeled: ArrayLike) -> Array:
    """Concatenate the weights, and scale them to sum to `labeled.sum()`."""
    joined = np.append(labeled, unlabeled)
    return np.asarray(joined * (labeled.sum() / joined.sum()))


def validate_sample_weight(sample_weight: Any, row_count: int) -> Array:
    """Return `fit`'s `sample_weight` as a new vector."""
    if sample_weight is None:
        return np.ones(row_count)
    if np.isscalar(sample_weight):
        sample_weight = np.full(row_count, sample_weight)
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, copy=True, input_name="sample_weight"
    )
    if weights.shape != (row_count,):
        raise ValueError(
            f"`sample_weight` must have shape ({row_count},). Received: {weights.shape}"
        )
    if weights.min() < 0 or weights.max() == 0:
        raise ValueError("`sample_weight` must be non-negative, and cannot be all zero.")
    return np.asarray(weights)


def _validate_unlabeled(estimator: BaseEstimator, unlabeled: Any) -> list[Matrix]:
    is_tuple_of_matrices = isinstance(unlabeled, tuple) and all(
        len(np.shape(part)) == 2 for part in unlabeled
    )
    parts = []
    for part in unlabeled if is_tuple_of_matrices else [unlabeled]:
        try:
            parts.append(
                validate_data(estimator, part, reset=False, ensure_min_samples=0, **_ARRAY_FORMAT)
            )
        except ValueError as error:
            raise ValueError(f"`X_unlabeled` must be data like `X`. {error}") from error
    return parts
