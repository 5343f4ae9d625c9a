"""`fit` on arrays without callbacks, as a plain loop over the model's own training step.

For a small model, the input pipeline and the callback list of `fit` cost more than the arithmetic.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_asni._seeds import derive_seed, reseed_model
from keras_asni.comparison._copying import build_symbolically
from keras_asni.comparison._data import Arrays
from keras_asni.comparison._rows import Indices, take_rows
from keras_asni.comparison._scores import get_scores

type EpochFunction = Callable[[Indices], dict[str, Any]]
"""Trains on the rows in the given order, and returns the logs."""


def supports_epoch_loop(model: keras.Model, data: Arrays, options: dict[str, Any]) -> bool:
    has_plain_labels = isinstance(data.y, np.ndarray) and data.y.ndim <= 2
    return (
        type(model).fit is keras.Model.fit
        and model.steps_per_execution == 1
        and keras.distribution.distribution() is None
        and getattr(model, "_distribute_strategy", None) is None
        and options.get("shuffle") != "batch"
        and (not options.get("class_weight") or (has_plain_labels and data.sample_weight is None))
        and all(isinstance(leaf, np.ndarray) for leaf in data.get_leaves())
    )


def train_epochs(
    model: keras.Model, data: Arrays, options: dict[str, Any], seed: int
) -> dict[str, list[Any]]:
    """Train `model` and return its history. It stops after an epoch with a non-finite loss."""
    if class_weight := options.get("class_weight"):
        classes = data.y.round().ravel() if data.y.size == len(data) else data.y.argmax(axis=1)
        weights = [class_weight.get(int(label), 1.0) for label in classes]
        data = dataclasses.replace(data, sample_weight=np.array(weights, keras.config.floatx()))
    build_symbolically(model, data.get_first_batch(options["batch_size"]))
    model.make_train_function()
    create_function = _EPOCH_FUNCTION_FACTORIES[keras.backend.backend()]
    train_epoch = create_function(model, data.to_dense_batch(), options["batch_size"])
    reseed_model(model, seed)
    rng, history = np.random.default_rng(derive_seed(seed)), []
    for _ in range(options["epochs"]):
        order = rng.permutation(len(data)) if options.get("shuffle", True) else np.arange(len(data))
        history.append(train_epoch(order))
        if not math.isfinite(history[-1].get("loss", 0.0)):
            break
    if isinstance(model.optimizer, keras.Optimizer):
        model.optimizer.finalize_variable_values(model.trainable_weights)
    return {name: [logs[name] for logs in history] for name in history[0]}


def _split_batches(order: Indices, batch_size: int) -> list[Indices]:
    return np.split(order, range(batch_size, len(order), batch_size))


def _create_jax_function(model: keras.Model, data: Any, batch_size: int) -> EpochFunction:
    groups = (
        *(model.trainable_variables, model.non_trainable_variables),
        *(model.optimizer.variables, model.metrics_variables),
    )
    model.reset_metrics()
    initial_metrics = [np.array(variable) for variable in model.metrics_variables]
    leaves, pack_leaves = tree.flatten(data), tree.pack_sequence_as

    def train_epoch(order: Indices) -> dict[str, Any]:
        state = (*([variable.value for variable in group] for group in groups[:3]), initial_metrics)
        for rows in _split_batches(order, batch_size):
            batch = pack_leaves(data, [leaf[rows] for leaf in leaves])
            logs, state = model.train_function(state, iter([batch]))
        for variable, value in zip(tree.flatten(groups), tree.flatten(state), strict=True):
            variable.assign(value)
        return {name: np.asarray(value).tolist() for name, value in logs.items()}

    return train_epoch


def _create_torch_function(model: keras.Model, data: Any, batch_size: int) -> EpochFunction:
    def train_epoch(order: Indices) -> dict[str, Any]:
        model.reset_metrics()
        model.train()
        for rows in _split_batches(order, batch_size):
            model.train_function([tree.map_structure(ops.convert_to_tensor, take_rows(data, rows))])
        model.eval()
        return get_scores(model)

    return train_epoch


def _create_tensorflow_function(model: keras.Model, data: Any, batch_size: int) -> EpochFunction:
    import tensorflow as tf

    def run_steps(tensors: Any, order: Any) -> dict[str, Any]:
        def run_step(start: Any) -> Any:
            with tf.device("CPU"):  # The whole set may not fit on a GPU.
                rows = order[start : start + batch_size]
                batch = tree.map_structure(lambda tensor: tf.gather(tensor, rows), tensors)
            model.train_function(iter([batch]))
            return (start + batch_size,)

        model.reset_metrics()
        tf.while_loop(lambda start: start < tf.size(order), run_step, (0,), parallel_iterations=1)
        return {m.name: m.result() for m in model.metrics}

    with tf.device("CPU"):
        tensors = tree.map_structure(tf.convert_to_tensor, data)
    specs = tree.map_structure(lambda t: tf.TensorSpec((None, *t.shape[1:]), t.dtype), tensors)
    # The traced loop is stored on Keras's step function, which `compile` discards.
    functions = vars(model.train_function).setdefault("epoch_functions", {})
    if (key := repr((specs, batch_size))) not in functions:
        signature = specs, tf.TensorSpec([None], tf.int64)
        traced = tf.function(run_steps, signature, autograph=False)
        functions[key] = run_steps if model.run_eagerly else traced

    def train_epoch(order: Indices) -> dict[str, Any]:
        results = tree.flatten_with_path(functions[key](tensors, order.astype(np.int64)))
        return {path[-1]: np.asarray(value).tolist() for path, value in results}

    return train_epoch


_EPOCH_FUNCTION_FACTORIES = {
    "jax": _create_jax_function,
    "tensorflow": _create_tensorflow_function,
    "torch": _create_torch_function,
}
