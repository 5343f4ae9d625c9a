"""The base class of the noise layers whose covariance comes from the batch."""

import math
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_asni import _sampling
from keras_asni._namespaces import KERAS as xp
from keras_asni._types import Shape, Tensor
from keras_asni.covariances._centered_batch import CenteredBatch
from keras_asni.covariances._running_factor import RUNNING_RANK, RunningFactor
from keras_asni.layers._layout import Layout
from keras_asni.layers._noise import NoiseLayer

MAX_INDEPENDENT_SAMPLES = 16384
"""Independent draws take a samples x samples matrix of normal variates: 1 GiB at this size."""

_RUNNING_STATE_NAMES = ("running_draws", "running_weights")
_RUNNING_STATE_FILE = "running_factor.npz"


class AdaptiveLayer(NoiseLayer):
    """A noise layer that keeps a `RunningFactor` as state, if its unit count is known at build."""

    _has_received_batch = False

    @property
    def _requires_batch_covariance(self) -> bool:
        return True

    def build(self, input_shape: Shape) -> None:
        unit_shape = Layout(self.axis, len(input_shape)).get_unit_shape(input_shape)
        if None not in unit_shape:
            self._add_running_state(math.prod(unit_shape))

    def _add_running_state(self, unit_count: int) -> None:
        shapes = (RUNNING_RANK, unit_count), (RUNNING_RANK,)
        for name, shape in zip(_RUNNING_STATE_NAMES, shapes, strict=True):
            if name not in self._state:
                self._add_state(name, shape, self._float_dtype, partial(np.zeros, shape))

    def _create_factors(
        self, x: Tensor, mask: Tensor, partition_count: int, normalize: bool = False
    ) -> tuple[CenteredBatch, RunningFactor | None]:
        """Return the factors of the current batch's covariance and of recent batches'."""
        sample_count = xp.shape(x)[0]
        if self.independent:
            sample_count = _validate_sample_count(sample_count)
        blockwise = partition_count > 1 and (
            _sampling.is_large_batch(x)
            or (xp.prefers_blockwise(x) and sample_count % partition_count == 0)
        )
        batch = CenteredBatch(mask, sample_count, partition_count, blockwise, normalize)
        running_factor = None
        draws, weights = map(self._state.get, _RUNNING_STATE_NAMES)
        # A built layer can be called on another number of units, as with varying lengths.
        if draws is not None and draws.shape[1] == math.prod(size or 0 for size in x.shape[1:]):
            running_factor = RunningFactor(draws, weights, sample_count)
        if x.shape[0] != 1:
            if not self._has_received_batch:  # Keras's `__setattr__` is slow.
                self._has_received_batch = True
            if self._checkpointed_calls.is_replaying:  # The forward pass has stored these draws.
                running_factor = None
        elif self._requires_batch_covariance:
            self._warn_if_no_covariance(running_factor)
        return batch, running_factor

    def _warn_if_no_covariance(self, running_factor: RunningFactor | None) -> None:
        if running_factor is None:
            remedy = "Its number of units varies, so it stores no covariance. Use `axis=-1`"
        elif not self._is_running_factor_empty(running_factor):
            return
        else:
            remedy = (
                "It has no covariance stored from training. Call the model with `training=True` "
                "on a few representative batches first"
            )
        warnings.warn(
            f"{type(self).__name__} layer {self.name!r} received a batch of one sample, and adds "
            f"no correlated noise to it. {remedy}, or use a larger batch or "
            "`SNI(lam, covariances.from_data(x))`.",
            stacklevel=1,
        )

    def _is_running_factor_empty(self, running_factor: RunningFactor) -> bool:
        try:
            return not bool(ops.any(running_factor.weights.value > 0))
        except (TypeError, RuntimeError):  # A traced tensor has no value.
            return not self._has_received_batch

    def save_assets(self, dir_path: str) -> None:
        super().save_assets(dir_path)
        if _RUNNING_STATE_NAMES[0] in self._state:
            arrays = {name: self._state[name].numpy() for name in _RUNNING_STATE_NAMES}
            if arrays["running_weights"].any():
                np.savez(Path(dir_path, _RUNNING_STATE_FILE), **arrays)

    def load_assets(self, dir_path: str | None) -> None:
        super().load_assets(dir_path)
        if dir_path is None or not (path := Path(dir_path, _RUNNING_STATE_FILE)).exists():
            return
        with np.load(path) as arrays:
            shape = arrays["running_draws"].shape
            self._add_running_state(shape[1])  # The layer may be unbuilt.
            if tuple(self._state["running_draws"].shape) == shape:
                for name in _RUNNING_STATE_NAMES:
                    self._state[name].assign(arrays[name])
                self._has_received_batch = True


def _validate_sample_count(sample_count: Any) -> Any:
    message = (
        f"`independent=True` supports at most {MAX_INDEPENDENT_SAMPLES} samples per step, counting "
        "every position outside `axis`. Use a smaller batch, or `independent=False`."
    )
    if isinstance(sample_count, int):
        if sample_count > MAX_INDEPENDENT_SAMPLES:
            raise ValueError(f"{message} Received: {sample_count} samples")
    elif keras.backend.backend() == "tensorflow":  # The size is known only when the graph runs.
        import tensorflow as tf

        assertion = tf.debugging.assert_less_equal(sample_count, MAX_INDEPENDENT_SAMPLES, message)
        with tf.control_dependencies([assertion]):  # The draws' shape depends on the result.
            return tf.identity(sample_count)
    return sample_count
