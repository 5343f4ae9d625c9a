"""The interface of covariance structures, and reshaping helpers."""

import math
from abc import ABC, abstractmethod
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray

from keras_asni._namespaces import KERAS as xp
from keras_asni._types import Shape, Tensor

MAX_DENSE_UNITS = 8192
"""Maximum unit count for which a units x units matrix is formed (512 MiB in float64)."""


class Covariance(ABC):
    """A covariance `Sigma = U @ U.T` over units laid out in some shape, given by its factor `U`.

    Attributes:
        array: The structure's parameters, with one row per unit, or None if it has none.
    """

    array: NDArray[Any] | None = None

    @abstractmethod
    def get_rank(self, shape: Shape) -> Any:
        """Return the number of columns of `U`: the normal variates that one draw takes."""

    @abstractmethod
    def apply(self, normals: Tensor, shape: Shape, array: Tensor) -> Tensor:
        """Return `normals @ U.T`, in a shape that broadcasts to `(len(normals), *shape)`.

        `array` is `self.array` as a tensor, which the caller keeps on the device.
        """

    def compute_variance(self, weights: Tensor, array: Tensor) -> Tensor:
        """Return `w @ Sigma @ w` for each `w` in `weights`, of shape `(rows, *units)`."""
        projected = flatten_units(self.project(weights, array))
        return ops.sum(projected * projected, axis=1)

    def project(self, weights: Tensor, array: Tensor) -> Tensor:
        """Return `weights @ U`, in any shape that has the rows first: the transpose of `apply`."""
        raise NotImplementedError

    def validate_shape(self, shape: Shape) -> None:
        """Raise a `ValueError` unless the structure is compatible with units of shape `shape`."""
        if self.array is None:
            return
        if None in shape:
            raise ValueError(
                f"`covariance` has {len(self.array)} units, but the input's units have shape "
                f"{shape}, of unknown size. For sequences of varying length, use `axis=-1`."
            )
        if math.prod(shape) != len(self.array):
            raise ValueError(
                f"`covariance` has the wrong size: {len(self.array)} units, where the input has "
                f"{math.prod(shape)} (shape {shape}). `axis` chooses the axes that hold the units."
            )

    def get_options(self) -> dict[str, Any]:
        """Return the constructor's arguments, other than the array."""
        return {}

    def matrix(self, shape: int | tuple[int, ...]) -> NDArray[np.float64]:
        """Return `Sigma` as a dense matrix over units of this shape, flattened in C order."""
        validate_dense_size(shape if isinstance(shape, int) else math.prod(shape))
        factor = self.factor(shape)
        return factor @ factor.T

    def factor(self, shape: int | tuple[int, ...]) -> NDArray[np.float64]:
        """Return `U` as a dense matrix, with a row for each unit."""
        shape = (shape,) if isinstance(shape, int) else tuple(shape)
        self.validate_shape(shape)
        rank = self.get_rank(shape)
        validate_dense_size(max(rank, math.prod(shape)))
        array = None
        if self.array is not None:
            array = ops.convert_to_tensor(self.array.astype(self.array.dtype.kind + "4"))
        columns = ops.convert_to_numpy(self.apply(ops.eye(rank, dtype="float32"), shape, array))
        return np.broadcast_to(columns, (rank, *shape)).reshape(rank, -1).T.astype(np.float64)

    def __repr__(self) -> str:
        arguments = [f"{name}={value!r}" for name, value in self.get_options().items()]
        if self.array is not None:
            arguments.insert(0, f"<array of shape {self.array.shape}>")
        return f"{type(self).__name__}({', '.join(arguments)})"


def validate_dense_size(unit_count: int) -> None:
    if unit_count > MAX_DENSE_UNITS:
        raise ValueError(
            f"A dense covariance is limited to {MAX_DENSE_UNITS} units. Use `LowRank`, `Groups` "
            f"or `Spatial`, or `from_data` on fewer rows. Received: {unit_count} units"
        )


def convert_like(values: NDArray[np.float64], reference: Tensor) -> Tensor:
    """Convert `values` to a tensor with the dtype of `reference`."""
    dtype = keras.backend.standardize_dtype(reference.dtype)
    return ops.convert_to_tensor(values.astype(dtype), dtype)


def reshape_units(rows: Tensor, shape: Shape) -> Tensor:
    """Reshape each row of a matrix to `shape`."""
    return rows if len(shape) == 1 else xp.reshape(rows, (-1, *shape))


def flatten_units(x: Tensor) -> Tensor:
    """Flatten all axes but the first."""
    if len(x.shape) == 2:
        return x
    rows, *shape = xp.shape(x)
    return xp.reshape(x, (rows, math.prod(shape)))


def pad_rows(matrix: Tensor, row_count: Any, value: float = 0.0) -> Tensor:
    """Append `row_count` rows of `value` to `matrix`."""
    return xp.pad(matrix, [[0, row_count], [0, 0]], constant_values=value)
