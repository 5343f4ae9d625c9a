"""Base classes of the scikit-learn estimators."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from keras_asni.linear._matrices import Array


class MarginalizedEstimator(BaseEstimator):
    """An estimator whose `fit` requests `X_unlabeled` from metadata routing."""

    __metadata_request__fit: ClassVar = {"X_unlabeled": True}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Supply the default of `check_unlabeled`, which older pickles lack."""
        super().__setstate__({"check_unlabeled": True, **state})


class MarginalizedLinearModel(MarginalizedEstimator):
    """A linear model over dense or sparse rows."""

    coef_: Array
    intercept_: Any

    def _compute_scores(self, X: Any) -> Array:
        check_is_fitted(self, "coef_")
        X = validate_data(self, X, reset=False, accept_sparse=["csr", "csc"])
        return np.asarray(X @ self.coef_.T + self.intercept_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
