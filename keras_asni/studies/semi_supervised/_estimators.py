"""scikit-learn's two semi-supervised baselines."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier

from keras_asni.studies._baseline import create_l2_logistic
from keras_asni.studies._datasets.pools import VOCABULARY_SIZE
from keras_asni.studies.semi_supervised._tasks import Splits

MAX_FEATURE_COUNT = 64
"""Images with more pixels are reduced to this many principal components."""


def extract_features(splits: Splits) -> tuple[Any, Any]:
    """Return features of the labeled and unlabeled rows, and of the validation and test rows."""
    train = np.concatenate([splits.labeled.x, splits.unlabeled.x])
    held_out = np.concatenate([splits.validation.x, splits.test.x])
    transformer: Any
    if train.dtype.kind == "i":
        transformer, (train, held_out) = TfidfTransformer(), map(_count_words, (train, held_out))
    else:
        train, held_out = (x.reshape(len(x), -1) for x in (train, held_out))
        if train.shape[1] <= MAX_FEATURE_COUNT:
            return train, held_out
        transformer = PCA(MAX_FEATURE_COUNT, svd_solver="randomized", random_state=0)
    return transformer.fit_transform(train), transformer.transform(held_out)


def fit_and_predict(
    method_name: str, setting: tuple[float, float], features: tuple[Any, Any], splits: Splits
) -> NDArray[np.float64]:
    """Return the probabilities for the validation rows, then the test rows."""
    first, second = setting
    if method_name == "self-training":
        estimator = SelfTrainingClassifier(create_l2_logistic(C=first), threshold=second)
    else:
        estimator = LabelSpreading("knn", n_neighbors=int(first), alpha=second)
    labels = np.concatenate([splits.labeled.y, np.full(len(splits.unlabeled.y), -1)])
    with (
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        np.errstate(invalid="ignore"),
    ):
        probabilities = estimator.fit(features[0], labels).predict_proba(features[1])
    # Label spreading returns NaN for a row that no label reaches.
    prior = np.bincount(splits.labeled.y) / len(splits.labeled.y)
    return np.where(np.isnan(probabilities), prior, probabilities)


def _count_words(token_ids: NDArray[Any]) -> sparse.csr_matrix:
    rows, positions = np.nonzero(token_ids)
    entries = np.ones(len(rows)), (rows, token_ids[rows, positions])
    return sparse.csr_matrix(entries, shape=(len(token_ids), VOCABULARY_SIZE))
