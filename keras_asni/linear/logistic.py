"""Logistic regression under input noise."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from keras_asni._validation import validate_float, validate_integer
from keras_asni.linear._base import MarginalizedLinearModel
from keras_asni.linear._defaults import resolve_logistic_strengths
from keras_asni.linear._matrices import Array, FeatureMoments, compute_feature_moments
from keras_asni.linear._newton import MAX_NEWTON_STEPS, NewtonPreconditioner, is_newton_efficient
from keras_asni.linear._noise import DiagonalNoise
from keras_asni.linear._objective import LogisticObjective
from keras_asni.linear._optimize import MIN_FLOAT32_TOL, Solution, minimize
from keras_asni.linear._structures import build_input_noise
from keras_asni.linear._training_data import (
    build_training_data,
    validate_labeled,
    validate_sample_weight,
)

_MIN_FLOAT32_SIZE = 2**18  # Of entries times outputs. Below it, Python's overhead dominates.


class MarginalizedLogisticRegression(ClassifierMixin, MarginalizedLinearModel):
    """Logistic regression with the effect of dropout, or of structured noise, and no sampling.

    It minimizes `sum(cross-entropy + lam * penalty) + |coef|**2 / (2 * C)`. A row's penalty is what
    multiplying it by noise from `N(1, Sigma)` adds to its expected loss, to second order. It needs
    no label, so unlabeled rows can help to estimate it. The intercept gets no noise and no L2.

    Args:
        lam: The noise's strength. Dropout at rate `p` has `lam = p / (1 - p)`. `"auto"` sets it
            from the data's shape, and scales each feature's noise by its standard deviation over
            its root mean square, so that a large mean adds no noise.
        covariance: `Sigma`: None for the identity, a structure from `keras_asni.covariances`, a
            matrix, or `"data"` for the covariance of the labeled and unlabeled rows.
        C: The inverse strength of L2, as in `LogisticRegression`. `"auto"` sets it from the data.
        unlabeled_weight: An unlabeled row's weight in the penalty, relative to a labeled row's.
        fit_intercept: Whether to learn an intercept.
        class_weight: None, `"balanced"`, or a dict from labels to weights.
        max_iter: The maximum number of iterations.
        tol: Stop when the objective's relative decrease is at most this value.
        check_unlabeled: Whether to reject an `X_unlabeled` whose distribution differs grossly
            from that of `X`, as it does when a `Pipeline` transforms only `X`.

    Attributes:
        classes_: The labels, sorted.
        coef_: Of shape `(classes, features)`, or `(1, features)` for two classes.
        intercept_: One for each row of `coef_`.
        lam_: The `lam` that was used.
        C_: The `C` that was used.
        n_iter_: The number of iterations.

    Example:

    >>> x, y = [[1, 1, 0], [1, 0, 0], [0, 1, 1], [0, 0, 1]], ["good", "good", "bad", "bad"]
    >>> model = MarginalizedLogisticRegression(lam=1.0).fit(x, y, X_unlabeled=[[1, 1, 0]])
    >>> model.predict([[1, 0, 0]]).tolist()
    ['good']

    Reference: Wager, Wang and Liang (2013), Dropout training as adaptive regularization.
    """

    def __init__(
        self,
        lam: float | str = "auto",
        covariance: Any = None,
        *,
        C: float | str = "auto",
        unlabeled_weight: float = 0.3,
        fit_intercept: bool = True,
        class_weight: Any = None,
        max_iter: int = 1000,
        tol: float = 1e-4,
        check_unlabeled: bool = True,
    ) -> None:
        self.lam = lam
        self.covariance = covariance
        self.C = C
        self.unlabeled_weight = unlabeled_weight
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.max_iter = max_iter
        self.tol = tol
        self.check_unlabeled = check_unlabeled

    def fit(self, X: Any, y: Any, sample_weight: Any = None, X_unlabeled: Any = None) -> Self:
        """Fit to dense or sparse rows.

        Args:
            X: Of shape `(rows, features)`.
            y: A label for each row.
            sample_weight: A row of weight 2 counts as two rows, in every term.
            X_unlabeled: More rows like `X`, or a tuple of such matrices.
        """
        max_iter = validate_integer("max_iter", self.max_iter, minimum=0)
        tol = validate_float("tol", self.tol)
        X, y = validate_labeled(self, X, y)
        classes, labels = _encode_labels(y)
        weights = self._compute_row_weights(classes, labels, sample_weight)
        data = build_training_data(self, X, weights, X_unlabeled)
        noise, expansion = build_input_noise(data, self.covariance, len(classes) - 1)
        moments = compute_feature_moments(noise.x, data.loss_weights)
        noise, self.lam_, self.C_ = resolve_logistic_strengths(
            self.lam, self.C, noise, moments, float(weights.sum())
        )
        objective = LogisticObjective(
            noise, data, labels, self.lam_, 1 / self.C_, self.fit_intercept
        )
        solution = _minimize_objective(objective, moments, max_iter, tol)
        point = solution.x.astype(np.float64, copy=False).reshape(-1, objective.output_count)
        self.coef_ = (point[:-1] if expansion is None else expansion @ point[:-1]).T
        self.classes_, self.intercept_, self.n_iter_ = classes, point[-1].copy(), solution.n_iter
        return self

    def _compute_row_weights(self, classes: Any, labels: Any, sample_weight: Any) -> Array:
        weights = validate_sample_weight(sample_weight, len(labels))
        if self.class_weight == "balanced":
            # `compute_class_weight` takes no `sample_weight` in scikit-learn 1.6.
            is_used = weights > 0
            used_labels = np.unique_inverse(labels[is_used]).inverse_indices
            totals = np.bincount(used_labels, weights[is_used])
            weights[is_used] *= (totals.mean() / totals)[used_labels]
        elif self.class_weight is not None:
            factors = compute_class_weight(self.class_weight, classes=classes, y=classes)
            weights *= np.array([validate_float("class_weight", f) for f in factors])[labels]
        if (class_count := np.count_nonzero(np.bincount(labels, weights))) < 2:
            raise ValueError(
                f"`y` needs at least 2 classes of positive weight. Received: {class_count} class"
            )
        return weights

    def decision_function(self, X: Any) -> Array:
        """Return a score for each class, or for two classes the log-odds of the second."""
        scores = self._compute_scores(X)
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> Any:
        """Return each row's most probable label."""
        best = self._compute_logits(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> Array:
        """Return the probabilities of `classes_`."""
        return np.asarray(special.softmax(self._compute_logits(X), axis=1))

    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithms of the probabilities of `classes_`."""
        return np.asarray(special.log_softmax(self._compute_logits(X), axis=1))

    def _compute_logits(self, X: Any) -> Array:
        scores = self._compute_scores(X)
        return np.hstack([np.zeros_like(scores), scores]) if len(self.classes_) == 2 else scores


def _minimize_objective(
    objective: LogisticObjective, moments: FeatureMoments, max_iter: int, tol: float
) -> Solution:
    dtype = _select_dtype(objective, moments, tol)
    start: Array = objective.create_initial_point().astype(dtype, copy=False)
    with np.errstate(over="ignore", invalid="ignore"):  # The line search backtracks on these.
        if is_newton_efficient(objective):
            newton = NewtonPreconditioner(objective, moments, dtype)
            if newton.is_sample_representative():
                return minimize(objective, start, max_iter, tol, newton, MAX_NEWTON_STEPS)
        return minimize(objective, start, max_iter, tol, objective.precondition)


def _select_dtype(objective: LogisticObjective, moments: FeatureMoments, tol: float) -> type:
    """Return float32 for large dense data, if its rounding error is negligible at `tol`."""
    x = objective.noise.x
    is_dense = isinstance(objective.noise, DiagonalNoise) and isinstance(x, np.ndarray)
    if not is_dense or x.size * objective.output_count < _MIN_FLOAT32_SIZE or tol < MIN_FLOAT32_TOL:
        return np.float64
    # The rounding error of the loss's Hessian must be below L2, the smallest curvature.
    max_curvature = 0.25 * objective.weights.sum() * moments.mean_squares.max()
    is_well_conditioned = max_curvature < 1e6 * objective.l2
    is_in_range = 1e-8 < objective.l2 < 1e8 and objective.lam < 1e8
    return np.float32 if is_well_conditioned and is_in_range else np.float64


def _encode_labels(y: Any) -> tuple[Any, Any]:
    """Return the sorted classes, and each row's class index."""
    if y.dtype.kind in "biu" and y.min() >= 0 and y.max() < 10:
        # No check can fail or warn on these labels, and the checks take a tenth of a small fit.
        values = y.astype(np.intp)
        is_present = np.bincount(values) > 0
        return np.flatnonzero(is_present).astype(y.dtype), (is_present.cumsum() - 1).take(values)
    _reject_unlabeled_marker(y)
    check_classification_targets(y)
    return np.unique(y, return_inverse=True)


def _reject_unlabeled_marker(y: Any) -> None:
    """Raise `ValueError` if -1 in `y` may be scikit-learn's marker of an unlabeled row."""
    labels = pd.unique(y)
    values = np.asarray(pd.to_numeric(labels, errors="coerce"), np.float64)
    if values[values < 0].tolist() == [-1] and values[values != -1].tolist() not in ([], [1]):
        raise ValueError(
            "The label -1 in `y` is ambiguous: scikit-learn's semi-supervised estimators use it "
            "for unlabeled rows. For those, call `fit(X[y != -1], y[y != -1], "
            "X_unlabeled=X[y == -1])`. If -1 is a class, encode `y` with `LabelEncoder`. "
            f"Received: labels {labels[:10].tolist()}"
        )
