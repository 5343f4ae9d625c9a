"""Training on given batches, with many steps per backend call.

The studies' models are so small that `fit` would spend more time between steps than in them.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray
from sklearn.utils import gen_batches

from keras_asni._trials.records import get_accelerator_names
from keras_asni.comparison._data import Arrays
from keras_asni.comparison._fitting import gather_batches

CACHED_MODEL_COUNT = 16
"""A study runs all its settings on one seed before the next, so it keeps a traced model of each."""

_PREDICTION_BATCH_SIZE = 1000


def train_in_chunks(model: keras.Model, data: Arrays, row_indices: NDArray[Any]) -> Iterator[None]:
    """Train on `row_indices`, of shape `(chunks, steps, batch_size)`. Yield after each chunk."""
    if not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    backend = keras.backend.backend()
    if backend == "tensorflow":
        return _train_with_tensorflow(model, data, row_indices)
    # On a CPU, XLA's convolutions are many times slower inside `scan` than outside it.
    has_convolution = any(isinstance(layer, keras.layers.Conv2D) for layer in model.layers)
    if backend == "jax" and (get_accelerator_names() or not has_convolution):
        return _train_with_jax(model, data, row_indices)
    return _train_batch_by_batch(model, data, row_indices)


def predict_in_batches(model: keras.Model, x: NDArray[Any]) -> NDArray[Any]:
    batches = gen_batches(len(x), _PREDICTION_BATCH_SIZE)
    return np.concatenate([model.predict_on_batch(x[batch]) for batch in batches])


def get_variable_groups(model: keras.Model) -> list[list[keras.Variable]]:
    """Return the variables whose values are the `state` of `create_scan_function`."""
    return [model.trainable_variables, model.non_trainable_variables, model.optimizer.variables]


def create_scan_function(model: keras.Model) -> Callable[..., Any]:
    """Return a pure JAX function from `(state, row_indices, x, y)` to the state after training.

    `row_indices` has shape `(steps, batch_size)`.
    """
    import jax

    def compute_loss(trainable: Any, non_trainable: Any, x: Any, y: Any) -> Any:
        outputs, non_trainable = model.stateless_call(trainable, non_trainable, x, training=True)
        return model.loss(y, outputs), non_trainable

    def train_chunk(state: Any, row_indices: Any, x: Any, y: Any) -> Any:
        def train_step(state: Any, batch: Any) -> Any:
            trainable, non_trainable, optimizer_state = state
            gradients, non_trainable = jax.grad(compute_loss, has_aux=True)(
                trainable, non_trainable, x[batch], y[batch]
            )
            trainable, optimizer_state = model.optimizer.stateless_apply(
                optimizer_state, gradients, trainable
            )
            return [trainable, non_trainable, optimizer_state], None

        return jax.lax.scan(train_step, state, row_indices)[0]

    return train_chunk


def _train_batch_by_batch(
    model: keras.Model, data: Arrays, row_indices: NDArray[Any]
) -> Iterator[None]:
    for chunk in row_indices:
        for batch in chunk:
            model.train_on_batch(data.x[batch], data.y[batch])
        yield


def _train_with_tensorflow(
    model: keras.Model, data: Arrays, row_indices: NDArray[Any]
) -> Iterator[None]:
    import tensorflow as tf

    batches = iter(gather_batches(data, tf.data.Dataset.from_tensor_slices(row_indices).unbatch()))
    model.steps_per_execution = row_indices.shape[1]
    model.make_train_function()
    for _ in row_indices:
        model.steps_per_execution = row_indices.shape[1]
        model.train_function(batches)
        model.steps_per_execution = 1  # For the caller's predictions.
        yield


def _train_with_jax(model: keras.Model, data: Arrays, row_indices: NDArray[Any]) -> Iterator[None]:
    import jax

    groups, examples = get_variable_groups(model), jax.device_put((data.x, data.y))
    for chunk in row_indices:
        state = [[variable.value for variable in group] for group in groups]
        state = _compile_scan_function(model)(state, chunk, *examples)
        for group, values in zip(groups, state, strict=True):
            for variable, value in zip(group, values, strict=True):
                variable.assign(value)
        yield


@lru_cache(maxsize=CACHED_MODEL_COUNT)
def _compile_scan_function(model: keras.Model) -> Any:
    import jax

    return jax.jit(create_scan_function(model))
