"""A scikit-learn transformer that is fitted on the training rows of each fold."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import clone
from sklearn.preprocessing import OneHotEncoder

from keras_asni.comparison._data import Arrays, convert_inputs


@dataclass(frozen=True)
class FittedPreprocessor:
    """Converts raw inputs to the arrays that the model takes.

    Attributes:
        transformer: The fitted copy of the user's transformer.
        columns: The names of the output columns on all rows, or None. A column for a category that
            is missing from the training rows is zero, so that every fold has the same width.
    """

    transformer: Any
    columns: pd.Index | None

    def transform(self, x: Any) -> Any:
        outputs = self.transformer.transform(x)
        if scipy.sparse.issparse(outputs) and np.prod(outputs.shape) <= _MAX_DENSE_SIZE:
            outputs = outputs.toarray()
        names = get_output_columns(self.transformer)
        if names is not None and self.columns is not None and len(names) != len(self.columns):
            targets = self.columns.get_indexer(names)
            sources = np.flatnonzero(targets >= 0)
            selection = scipy.sparse.csr_matrix(
                (np.ones(len(sources)), (sources, targets[sources])),
                (len(names), len(self.columns)),
            )
            outputs = convert_inputs("preprocessor.transform(x)", outputs) @ selection
        return convert_inputs("preprocessor.transform(x)", outputs)


_MAX_DENSE_SIZE = 2**26  # Sparse outputs up to this size are made dense, as noise layers require.


def fit_preprocessor(
    transformer: Any, data: Arrays, columns: pd.Index | None = None
) -> FittedPreprocessor:
    if not (hasattr(transformer, "fit") and hasattr(transformer, "transform")):
        raise TypeError(
            f"`preprocessor` must be a scikit-learn transformer. Received: {transformer!r}"
        )
    transformer = clone(transformer)
    for step in [transformer, *transformer.get_params().values()]:
        if isinstance(step, OneHotEncoder) and step.handle_unknown == "error":
            step.handle_unknown = "ignore"  # A rare category can be missing from a training set.
    transformer.fit(data.x, data.y if isinstance(data.y, np.ndarray) else None)
    return FittedPreprocessor(transformer, columns)


def get_output_columns(transformer: Any) -> pd.Index | None:
    try:
        return pd.Index(transformer.get_feature_names_out())
    except AttributeError:  # A step does not name its outputs.
        return None
