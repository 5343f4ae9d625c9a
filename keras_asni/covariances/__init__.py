"""Covariance structures for `SNI`. Each is a factor `U` of `Sigma = U @ U.T`."""

from keras_asni.covariances.base import Covariance
from keras_asni.covariances.dense import LowRank, from_data, from_matrix
from keras_asni.covariances.maps import Channels, Spatial
from keras_asni.covariances.units import Constant, Diagonal, Groups, Identity

__all__ = [
    "Channels",
    "Constant",
    "Covariance",
    "Diagonal",
    "Groups",
    "Identity",
    "LowRank",
    "Spatial",
    "from_data",
    "from_matrix",
]
