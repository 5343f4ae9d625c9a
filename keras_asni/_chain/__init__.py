"""The mathematics of a linear-chain CRF, written once for NumPy and for `keras.ops`."""

from keras_asni._chain.constraints import invalid_transitions
from keras_asni._chain.inference import FORBIDDEN, Chain, Posterior
from keras_asni._chain.namespaces import NUMPY

__all__ = ["FORBIDDEN", "NUMPY", "Chain", "Posterior", "invalid_transitions"]
