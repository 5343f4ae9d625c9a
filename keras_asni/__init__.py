"""Structured and adaptive noise injection for Keras 3."""

from typing import TYPE_CHECKING, Any

from keras_asni import _command_environment  # noqa: F401  It must precede the import of Keras.

# isort: split
from keras_asni import covariances, diagnostics
from keras_asni._version import __version__
from keras_asni.layers import (
    ASNI,
    CRF,
    SNI,
    AdditiveASNI,
    CRFLoss,
    LabelledLoss,
    LabelledMetric,
    LocalASNI,
    MarginalizedDense,
)
from keras_asni.semi_supervised import SemiSupervisedModel

if TYPE_CHECKING:
    from keras_asni.comparison import compare

__all__ = [
    "ASNI",
    "CRF",
    "SNI",
    "AdditiveASNI",
    "CRFLoss",
    "LabelledLoss",
    "LabelledMetric",
    "LocalASNI",
    "MarginalizedDense",
    "SemiSupervisedModel",
    "__version__",
    "compare",
    "covariances",
    "diagnostics",
]


def __getattr__(name: str) -> Any:
    # A program that only uses the layers does not pay for importing joblib and pandas.
    if name == "compare":
        from keras_asni.comparison import compare

        return compare
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
