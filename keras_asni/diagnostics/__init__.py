"""What noise does to a representation: correlation, sparsity and the separation of classes."""

from keras_asni.diagnostics.measures import Correlation, correlation, histogram, sparsity
from keras_asni.diagnostics.monitor import ActivationMonitor, activations
from keras_asni.diagnostics.separation import Separation, separation

__all__ = [
    "ActivationMonitor",
    "Correlation",
    "Separation",
    "activations",
    "correlation",
    "histogram",
    "separation",
    "sparsity",
]
