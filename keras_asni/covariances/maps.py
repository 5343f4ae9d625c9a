"""Structures over feature maps: sequences, images and volumes with channels."""

import math
from functools import lru_cache
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray

from keras_asni._types import Shape, Tensor
from keras_asni._validation import validate_float
from keras_asni.covariances.base import Covariance, convert_like, reshape_units

MAX_LENGTH_SCALE = 1000.0


class MapCovariance(Covariance):
    """A structure that distinguishes the channel axis from the spatial ones."""

    _data_formats: tuple[str, ...] = ("channels_last", "channels_first")

    def __init__(self, data_format: str | None = None) -> None:
        self.data_format = keras.config.image_data_format() if data_format is None else data_format
        if self.data_format not in self._data_formats:
            raise ValueError(
                f"`data_format` must be one of {self._data_formats}. Received: {data_format!r}"
            )

    def get_options(self) -> dict[str, Any]:
        return {"data_format": self.data_format}

    def _get_channel_axis(self, shape: Shape) -> int | None:
        return {"channels_first": 0, "channels_last": len(shape) - 1}.get(self.data_format)


class Channels(MapCovariance):
    """All positions of a channel share one noise value: the structure of `SpatialDropout`.

    Args:
        data_format: `"channels_last"` or `"channels_first"`. None follows Keras's setting.
    """

    def get_rank(self, shape: Shape) -> Any:
        return math.prod(self._get_noise_shape(shape))

    def apply(self, normals: Tensor, shape: Shape, array: Tensor) -> Tensor:
        return reshape_units(normals, self._get_noise_shape(shape))

    def project(self, weights: Tensor, array: Tensor) -> Tensor:
        shape = tuple(weights.shape[1:])
        axes = [axis + 1 for axis in range(len(shape)) if axis != self._get_channel_axis(shape)]
        return ops.sum(weights, axis=axes) if axes else weights

    def _get_noise_shape(self, shape: Shape) -> Shape:
        channel_axis = self._get_channel_axis(shape)
        return tuple(size if axis == channel_axis else 1 for axis, size in enumerate(shape))


class Spatial(MapCovariance):
    """A smooth random field that all channels share: a soft Cutout, in 1 to 3 dimensions.

    `Sigma[i, j] = exp(-distance(i, j)**2 / (2 * length_scale**2))`, to within 1e-4. The field is
    white noise, filtered along one axis at a time, so a draw takes time linear in its size.

    Args:
        length_scale: In positions (pixels, time steps).
        data_format: `"channels_last"`, `"channels_first"` or `"no_channels"`. None follows
            Keras's setting. An input of shape `(batch, length)` has no channels.

    Example:

    >>> Spatial(2.0).matrix(5)[0].round(2)
    array([1.  , 0.88, 0.61, 0.32, 0.14])
    """

    _data_formats = (*MapCovariance._data_formats, "no_channels")

    def __init__(self, length_scale: float, data_format: str | None = None) -> None:
        super().__init__(data_format)
        self.length_scale = validate_float("length_scale", length_scale, maximum=MAX_LENGTH_SCALE)
        if self.length_scale == 0:
            raise ValueError("`length_scale` must be positive. Received: length_scale=0")

    def get_options(self) -> dict[str, Any]:
        return {"length_scale": self.length_scale, **super().get_options()}

    def validate_shape(self, shape: Shape) -> None:
        if len(self._get_lengths(shape)) > 3:
            raise ValueError(
                f"`Spatial` takes 1 to 3 spatial axes. Received: examples of shape {shape}, "
                f"with data_format={self.data_format!r}"
            )

    def get_rank(self, shape: Shape) -> Any:
        return math.prod(axis_filter.input_length for axis_filter in self._create_filters(shape))

    def apply(self, normals: Tensor, shape: Shape, array: Tensor) -> Tensor:
        filters = self._create_filters(shape)
        field = reshape_units(normals, tuple(axis_filter.input_length for axis_filter in filters))
        for axis_filter in reversed(filters):  # Filter the last axis, then move it to axis 1.
            field = axis_filter(field)
            if len(filters) > 1:
                field = ops.moveaxis(field, -1, 1)
        channel_axis = self._get_channel_axis(shape)
        return field if channel_axis is None else ops.expand_dims(field, channel_axis + 1)

    def project(self, weights: Tensor, array: Tensor) -> Tensor:
        shape = tuple(weights.shape[1:])
        channel_axis, filters = self._get_channel_axis(shape), self._create_filters(shape)
        field = weights if channel_axis is None else ops.sum(weights, axis=channel_axis + 1)
        for axis_filter in reversed(filters):
            field = ops.moveaxis(axis_filter.apply_transpose(field), -1, 1)
        return field

    def _get_channel_axis(self, shape: Shape) -> int | None:
        return None if len(shape) == 1 else super()._get_channel_axis(shape)

    def _get_lengths(self, shape: Shape) -> list[Any]:
        return [size for axis, size in enumerate(shape) if axis != self._get_channel_axis(shape)]

    def _create_filters(self, shape: Shape) -> list["_GaussianFilter"]:
        return [_GaussianFilter(self.length_scale, length) for length in self._get_lengths(shape)]


class _GaussianFilter:
    """Maps `input_length` white-noise values on the last axis to `length` correlated values.

    The filter is a banded matrix, applied one block of outputs at a time. A long length scale
    needs white values only every `stride` positions.
    """

    def __init__(self, length_scale: float, length: Any) -> None:
        stride = max(1, int(0.6 * length_scale))
        self.length, self.step = length, 64 if stride == 1 else 16
        self.is_single_block = isinstance(length, int) and length <= self.step * stride
        block_size = length if self.is_single_block else self.step * stride
        self.band = _compute_band(length_scale, stride, block_size)
        self.block_count = (length + block_size - 1) // block_size
        self.input_length = (self.block_count - 1) * self.step + len(self.band)

    def __call__(self, white: Tensor) -> Tensor:
        band = convert_like(self.band, white)
        leading_shape = ops.shape(white)[:-1]
        if not self.is_single_block:
            windows = ops.arange(self.block_count)[:, None] * self.step + ops.arange(len(self.band))
            white = ops.take(white, windows, axis=-1)
        field = ops.reshape(white, (-1, len(self.band))) @ band
        field = ops.reshape(field, (*leading_shape, self.block_count * self.band.shape[1]))
        return field if self.is_single_block else field[..., : self.length]

    def apply_transpose(self, field: Tensor) -> Tensor:
        """Map `length` values on the last axis to `input_length`. `length` must be static."""
        leading_shape, block_size = tuple(field.shape[1:-1]), self.band.shape[1]
        field = ops.reshape(field, (-1, self.length))
        if not self.is_single_block:
            field = ops.pad(field, [[0, 0], [0, self.block_count * block_size - self.length]])
        white = ops.reshape(field, (-1, block_size)) @ convert_like(self.band.T, field)
        if not self.is_single_block:
            windows = np.arange(self.block_count)[:, None] * self.step + np.arange(len(self.band))
            white = ops.transpose(ops.reshape(white, (-1, windows.size)))
            white = ops.transpose(
                ops.segment_sum(white, windows.ravel().astype("int32"), self.input_length)
            )
        return ops.reshape(white, (-1, *leading_shape, self.input_length))


@lru_cache(maxsize=32)
def _compute_band(length_scale: float, stride: int, block_size: int) -> NDArray[np.float64]:
    """Return the weights, of shape `(input_count, block_size)`, for one block of the field."""
    period = 128 * stride
    lags = np.fft.fftfreq(period, 1 / period)
    spectrum = np.fft.rfft(np.exp(-0.5 * (lags / max(length_scale, 0.01)) ** 2)).real
    # The filter whose autocorrelation is the kernel, from its center outward.
    taps = np.fft.irfft(np.sqrt(spectrum.clip(0) * stride))[: period // 2]
    radius = int(np.flatnonzero(np.abs(taps) > 2e-5)[-1])
    distance = np.abs(
        np.arange(-radius, block_size + radius, stride)[:, None] - np.arange(block_size)
    )
    return np.where(distance <= radius, taps[np.minimum(distance, radius)], 0.0)
