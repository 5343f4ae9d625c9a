"""Which axes of an input hold the units, and which the samples."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

from keras import ops

from keras_asni._namespaces import KERAS as xp
from keras_asni._types import Shape, Tensor

type Axis = int | Sequence[int] | None


def standardize_axis(axis: Any) -> int | tuple[int, ...] | None:
    """Validate `axis` as far as possible without the input's rank."""
    if axis is None:
        return None
    axes = axis if isinstance(axis, list | tuple) else [axis]
    if not axes or any(
        isinstance(index, bool) or not isinstance(index, Integral) for index in axes
    ):
        raise TypeError(
            f"`axis` must be None, an integer or a tuple of integers. Received: axis={axis!r}"
        )
    if 0 in axes:
        raise ValueError(f"`axis` cannot name the batch axis. Received: axis={axis!r}")
    return tuple(map(int, axes)) if axes is axis else int(axis)


class Layout:
    """Rearranges inputs of one rank to `(samples, *units)`, and back."""

    def __init__(self, axis: int | tuple[int, ...] | None, ndim: int) -> None:
        axes = range(1, ndim) if axis is None else (axis,) if isinstance(axis, int) else axis
        if any(abs(index) >= ndim for index in axes):
            raise ValueError(
                f"`axis` must name axes of the input other than the batch axis. Received: "
                f"axis={axis}, for an input of rank {ndim}"
            )
        self.unit_axes = sorted({index % ndim for index in axes})
        if len(self.unit_axes) < len(axes):
            raise ValueError(f"`axis` names an axis twice. Received: axis={axis}")
        self.sample_axes = [index for index in range(ndim) if index not in self.unit_axes]
        self.permutation = self.sample_axes + self.unit_axes
        self.needs_transpose = self.permutation != sorted(self.permutation)
        self.needs_reshape = len(self.sample_axes) > 1 or not self.unit_axes

    def get_unit_shape(self, shape: Shape) -> Shape:
        return tuple(shape[index] for index in self.unit_axes) or (1,)

    def gather(self, x: Tensor) -> Tensor:
        if not self.needs_reshape:
            return x
        shape = xp.shape(x)
        if self.needs_transpose:
            x = xp.transpose(x, self.permutation)
        return xp.reshape(
            x, (math.prod(shape[index] for index in self.sample_axes), *self.get_unit_shape(shape))
        )

    def gather_mask(self, mask: Tensor, shape: Shape) -> Tensor:
        """Rearrange a Keras mask, which covers the leading axes of an input of shape `shape`."""
        mask_rank = len(mask.shape)
        mask = xp.reshape(
            ops.cast(mask, "bool"), (*xp.shape(mask), *[1] * (len(shape) - mask_rank))
        )
        sizes = [
            1 if index >= mask_rank and index in self.unit_axes else n
            for index, n in enumerate(shape)
        ]
        return self.gather(xp.broadcast_to(mask, sizes))

    def scatter(self, y: Tensor, shape: Shape) -> Tensor:
        """Invert `gather`, for an input of shape `shape`."""
        if not self.needs_reshape:
            return y
        y = xp.reshape(y, [shape[index] for index in self.permutation])
        if self.needs_transpose:
            y = xp.transpose(y, [self.permutation.index(index) for index in range(len(shape))])
        return y
