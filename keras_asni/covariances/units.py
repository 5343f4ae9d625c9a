"""Structures that ignore the units' spatial layout, and take linear time."""

import math
from typing import Any

import numpy as np
from keras import ops
from numpy.typing import ArrayLike, NDArray

from keras_asni._types import Shape, Tensor
from keras_asni._validation import validate_finite_array
from keras_asni.covariances.base import Covariance, flatten_units, reshape_units


class Identity(Covariance):
    """`Sigma = I`: each unit has its own noise, as in Gaussian dropout."""

    def get_rank(self, shape: Shape) -> Any:
        return math.prod(shape)

    def apply(self, normals: Tensor, shape: Shape, array: Tensor) -> Tensor:
        return reshape_units(normals, shape)

    def project(self, weights: Tensor, array: Tensor) -> Tensor:
        return weights


class Constant(Covariance):
    """`Sigma[i, j] = 1`: all units share one noise value."""

    def get_rank(self, shape: Shape) -> Any:
        return 1

    def apply(self, normals: Tensor, shape: Shape, array: Tensor) -> Tensor:
        return reshape_units(normals, (1,) * len(shape))

    def project(self, weights: Tensor, array: Tensor) -> Tensor:
        return ops.sum(flatten_units(weights), axis=1, keepdims=True)

    def factor(self, shape: int | tuple[int, ...]) -> NDArray[np.float64]:
        return np.ones((np.prod(shape), 1))


class Diagonal(Covariance):
    """`Sigma = diag(variances)`: each unit has its own noise, of its own strength.

    Args:
        variances: A vector with one non-negative number per unit.
    """

    array: NDArray[np.float64]

    def __init__(self, variances: ArrayLike) -> None:
        self.array = validate_finite_array("variances", variances).ravel()
        if self.array.min() < 0:
            raise ValueError(f"`variances` must be non-negative. Received: {self.array.min()}")

    def get_rank(self, shape: Shape) -> Any:
        return len(self.array)

    def apply(self, normals: Tensor, shape: Shape, array: Tensor) -> Tensor:
        return reshape_units(normals * array**0.5, shape)

    def project(self, weights: Tensor, array: Tensor) -> Tensor:
        return flatten_units(weights) * array**0.5


class Groups(Covariance):
    """`Sigma[i, j] = 1` if units i and j have the same label, else 0.

    Args:
        labels: One label per unit: numbers or strings.

    Example:

    >>> Groups(["a", "b", "a"]).matrix(3)
    array([[1., 0., 1.],
           [0., 1., 0.],
           [1., 0., 1.]])

    Reference: Aydore, Thirion, Grisel and Varoquaux (2018), arXiv:1807.11718.
    """

    array: NDArray[np.int32]

    def __init__(self, labels: ArrayLike) -> None:
        values = np.asarray(labels).ravel()
        if values.size == 0 or any(label is None or label != label for label in values.tolist()):
            raise ValueError(
                "`labels` must give every unit a group, but is empty or contains None or NaN."
            )
        groups, codes = np.unique(values, return_inverse=True)
        self.array = codes.astype(np.int32)
        self._groups = len(groups)  # The group count. Pickled estimators store this name.

    def get_rank(self, shape: Shape) -> Any:
        return self._groups

    def apply(self, normals: Tensor, shape: Shape, array: Tensor) -> Tensor:
        return reshape_units(ops.take(normals, array, axis=1), shape)

    def project(self, weights: Tensor, array: Tensor) -> Tensor:
        return ops.transpose(
            ops.segment_sum(ops.transpose(flatten_units(weights)), array, self._groups)
        )
