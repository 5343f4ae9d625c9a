"""Noise along the differences between a sample and its nearest neighbors in the batch."""

from typing import Any

import keras
from keras import ops

from keras_asni._types import Tensor
from keras_asni._validation import validate_integer
from keras_asni.covariances.base import flatten_units
from keras_asni.layers._layout import Axis
from keras_asni.layers._noise import NoiseLayer
from keras_asni.layers._state import get_dtype

SEARCH_SIZE = 256
"""The number of leading samples among which neighbors are searched. It keeps the cost linear."""

_DUPLICATE_TOLERANCE = 1e-4
"""A squared distance below this fraction of the two squared norms is a rounding error."""


@keras.saving.register_keras_serializable(package="keras_asni")
class LocalASNI(NoiseLayer):
    """Adds Gaussian noise with the covariance of each sample's neighborhood in the batch.

    In training, `outputs[i] = inputs[i] + e`, where `e` has mean 0 and covariance
    `lam * mean(outer(d, d))`, and `d` runs over the differences between sample `i` and its
    `neighbor_count` nearest other samples. The noise therefore follows the directions in which
    similar samples vary. Outside training the layer is the identity.

    Distances are Euclidean, so features need a common scale. Neighbors are searched among the first
    256 samples of a batch. Duplicates of a sample are not its neighbors, and a sample with no
    neighbor gets no noise.

    Args:
        lam: The noise's strength. It can be reassigned during training.
        neighbor_count: The number of neighbors of each sample.
        axis: The axis or axes that hold the units; positions along the others are further
            samples. None means all but the batch axis.
        seed: Makes the noise repeatable.

    Example:

    >>> model = keras.Sequential([LocalASNI(0.2), keras.layers.Dense(10, "softmax")])
    """

    def __init__(
        self,
        lam: float,
        neighbor_count: int = 4,
        axis: Axis = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(lam, shared=False, axis=axis, seed=seed, independent=False, **kwargs)
        self.neighbor_count = validate_integer("neighbor_count", neighbor_count, minimum=1)

    def _inject_noise(self, x: Tensor, mask: Tensor, seed: keras.random.SeedGenerator) -> Tensor:
        dtype, is_present = get_dtype(x), None
        rows = flatten_units(x)
        if mask is not None:
            mask = flatten_units(ops.broadcast_to(mask, ops.shape(x)))
            rows, is_present = ops.where(mask, rows, 0.0), ops.any(mask, axis=1)
        indices, is_neighbor = _find_neighbors(rows, is_present, self.neighbor_count)
        normals = keras.random.normal(ops.shape(indices), dtype="float32", seed=seed)
        counts = ops.maximum(ops.sum(is_neighbor, axis=1, keepdims=True), 1.0)
        weights = ops.cast(normals, dtype) * is_neighbor * ops.rsqrt(counts)
        differences = ops.take(rows, indices, axis=0) - rows[:, None]
        if mask is not None:
            differences = ops.where(
                ops.take(mask, indices, axis=0) & mask[:, None], differences, 0.0
            )
        noise = ops.sum((weights * self._read_state("scale", like=x))[..., None] * differences, 1)
        return x + ops.reshape(noise, ops.shape(x))

    def get_config(self) -> dict[str, Any]:
        config = {**super().get_config(), "neighbor_count": self.neighbor_count}
        del config["shared"], config["independent"]
        return config


def _find_neighbors(rows: Tensor, is_present: Tensor, neighbor_count: int) -> tuple[Tensor, Tensor]:
    """Return the indices of each row's neighbors, and 0 for an index that only fills the shape."""
    rows = ops.stop_gradient(rows)
    rows = rows - rows[:1]  # A large mean would cancel in the distances.
    norms = ops.sum(rows * rows, axis=1)
    norm_sums = norms[:, None] + norms[:SEARCH_SIZE]
    distances = norm_sums - 2 * rows @ ops.transpose(rows[:SEARCH_SIZE])
    is_candidate = distances > _DUPLICATE_TOLERANCE * norm_sums
    if is_present is not None:
        is_candidate = is_candidate & is_present[:SEARCH_SIZE]
    scores = ops.where(is_candidate, -distances, -float("inf"))
    # A batch can have fewer rows than `neighbor_count`.
    scores = ops.pad(scores, [(0, 0), (0, neighbor_count)], constant_values=-float("inf"))
    scores, indices = ops.top_k(scores, neighbor_count)
    is_neighbor = ops.isfinite(scores)
    return ops.where(is_neighbor, indices, 0), ops.cast(is_neighbor, get_dtype(rows))
