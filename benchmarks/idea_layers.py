"""Kinds of noise that the package does not offer, in minimal implementations."""

import math
from collections.abc import Callable
from typing import Any

import keras
from keras import ops
from scipy.stats import norm

from keras_asni._types import Tensor

EPSILON = 1e-8


class FunctionNoise(keras.layers.Layer):
    """Applies `transform(layer, x)` to flattened examples in training."""

    labels: Tensor = None
    """The batch's labels, for a `transform` that reads them. The training loop sets them."""

    def __init__(self, transform: Callable[["FunctionNoise", Tensor], Tensor], lam: float) -> None:
        super().__init__()
        self.transform, self.lam, self.scale = transform, lam, math.sqrt(lam)
        self.seed_generator = keras.random.SeedGenerator()

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        if not training:
            return x
        rows = ops.reshape(x, (-1, math.prod(x.shape[1:])))
        return ops.reshape(self.transform(self, rows), ops.shape(x))

    def compute_output_shape(self, shape: Any) -> Any:
        return shape

    def sample_normal(self, *shape: Any) -> Tensor:
        return keras.random.normal(shape, seed=self.seed_generator)

    def sample_from_rows(self, rows: Tensor, draw_count: Any = None) -> Tensor:
        """Draw `draw_count` vectors whose covariance is the second moment of `rows`."""
        row_count = ops.shape(rows)[0]
        normals = self.sample_normal(row_count if draw_count is None else draw_count, row_count)
        return (normals / ops.sqrt(ops.cast(row_count, normals.dtype))) @ rows


def _center(x: Tensor) -> Tensor:
    return x - ops.mean(x, axis=0)


def _standardize(x: Tensor) -> Tensor:
    return _center(x) * ops.rsqrt(ops.var(x, axis=0) + EPSILON)


def apply_detached_noise(layer: FunctionNoise, x: Tensor) -> Tensor:
    """`ASNI(normalize=True)` with no gradient through the covariance."""
    return x * (1 + layer.scale * layer.sample_from_rows(ops.stop_gradient(_standardize(x))))


def apply_binary_noise(layer: FunctionNoise, x: Tensor) -> Tensor:
    """Dropout whose mask is a threshold on noise with the batch's correlation."""
    rate = layer.lam / (1 + layer.lam)
    keep_mask = layer.sample_from_rows(_standardize(x)) >= float(norm.ppf(rate))
    return x * ops.cast(keep_mask, x.dtype) / (1 - rate)


def add_within_class_noise(layer: FunctionNoise, x: Tensor) -> Tensor:
    """Adds noise with the covariance of the batch about its classes' means."""
    is_same_class = ops.cast(layer.labels[:, None] == layer.labels[None, :], x.dtype)
    return x + layer.scale * layer.sample_from_rows(
        x - is_same_class @ x / ops.sum(is_same_class, axis=1, keepdims=True)
    )


class AveragedNoise(FunctionNoise):
    """Adds noise with the covariance of the last 512 examples."""

    def __init__(self, lam: float) -> None:
        super().__init__(AveragedNoise._transform, lam)

    def build(self, shape: Any) -> None:
        self.recent_rows = self.add_weight((512, math.prod(shape[1:])), "zeros", trainable=False)

    def _transform(self: Any, x: Tensor) -> Tensor:
        row_count = ops.shape(x)[0]
        rows = ops.concatenate([_center(x), self.recent_rows])[:512]
        self.recent_rows.assign(rows)
        return x + self.scale * self.sample_from_rows(rows, row_count)


class LearnedNoise(FunctionNoise):
    """Adds noise whose factor, of rank 16 and fixed size, is trained to raise the loss."""

    def __init__(self, lam: float) -> None:
        super().__init__(LearnedNoise._transform, lam)

    def build(self, shape: Any) -> None:
        self.factor = self.add_weight((16, math.prod(shape[1:])), keras.initializers.RandomNormal())

    def _transform(self: Any, x: Tensor) -> Tensor:
        factor = 2 * ops.stop_gradient(self.factor.value) - self.factor  # Reverses its gradient.
        factor *= ops.rsqrt(ops.mean(factor * factor, axis=1, keepdims=True))
        stddev = ops.sqrt(ops.mean(ops.var(x, axis=0)) + EPSILON)
        return x + self.scale * stddev * self.sample_from_rows(factor, ops.shape(x)[0])


class ScheduledNoise(keras.layers.Layer):
    """Scales another layer's variance by `weight(t)`, as `t` goes from 0 to 1 over `steps`."""

    def __init__(self, noise: keras.Layer, weight: Callable[[Tensor], Tensor], steps: int) -> None:
        super().__init__()
        self.noise, self.weight, self.steps = noise, weight, steps
        self.step = self.add_weight((), "zeros", trainable=False)

    def build(self, shape: Any) -> None:
        self.noise.build(shape)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        if not training:
            return x
        self.step.assign_add(1.0)
        scale = ops.sqrt(ops.relu(self.weight(self.step / self.steps)))
        return x + scale * (self.noise(x, training=True) - x)
