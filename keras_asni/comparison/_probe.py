"""Checks of a model's behavior on one batch, which see what its config and code do not show."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops, tree
from numpy.typing import NDArray

from keras_asni._keras_internals import get_sublayers
from keras_asni._seeds import reseed_model
from keras_asni.comparison._copying import build_symbolically

RELATIVE_TOLERANCE = 1e-4
"""Allows for the rounding differences between processors, and between calls on a GPU."""


def run_forward_pass(
    model: keras.Model, x: Any, overrides: Sequence[tuple[keras.Variable, Any]] = ()
) -> tuple[Any, NDArray[Any]]:
    """Return the outputs in training mode, and those followed by the penalties as one vector.

    No variable is modified. `overrides` gives other values to some variables during the pass.
    """
    keras.utils.set_random_seed(0)
    seeds = [v for v in model.variables if v.name == "seed_generator_state"]
    mapping = [(v, v.value) for v in model.variables]  # Regularizers read only mapped values.
    mapping += [(v, np.array([index, 0], v.dtype)) for index, v in enumerate(seeds)]
    with keras.StatelessScope([*mapping, *overrides], collect_losses=True):
        outputs = model(x, training=True)
        penalties = model.losses
    outputs, penalties = tree.map_structure(_convert_to_numpy, (outputs, penalties))
    return outputs, np.concatenate([leaf.ravel() for leaf in tree.flatten((outputs, penalties))])


def run_training_step(model: keras.Model, batch: tuple[Any, ...]) -> list[float]:
    """Train `model` for one step. Return its logs and a summary of each weight's update."""
    build_symbolically(model, batch)
    reseed_model(model, 0)
    initial_weights = [_convert_to_numpy(variable) for variable in model.weights]
    summary = list(np.hstack([np.ravel(log) for log in tree.flatten(model.train_on_batch(*batch))]))
    for initial, variable in zip(initial_weights, model.weights, strict=True):
        summary.append(np.linalg.norm(_convert_to_numpy(variable) - initial))
    return np.nan_to_num(summary).tolist()


def are_close(first: Any, second: Any) -> bool:
    return np.shape(first) == np.shape(second) and np.allclose(
        first, second, rtol=RELATIVE_TOLERANCE, atol=1e-6, equal_nan=True
    )


def is_trained(model: keras.Model) -> bool:
    """Return whether the last trainable layer has left its initial state.

    Earlier layers can be pretrained on other data. Unlike the optimizer's step count, this is not
    reset by `compile`.
    """
    if model.optimizer is not None and int(ops.convert_to_numpy(model.optimizer.iterations)):
        return True
    trainable_ids = set(map(id, model.trainable_weights))
    for layer in reversed(get_sublayers(model, recursive=True)):
        for name in ("bias", "kernel"):  # A kernel's initializer holds a fixed seed.
            variable: Any = getattr(layer, name, None)
            initializer = getattr(layer, f"{name}_initializer", None)
            if id(variable) in trainable_ids and callable(initializer):
                initial_value = initializer(variable.shape, dtype=variable.dtype)
                return not are_close(_convert_to_numpy(variable), _convert_to_numpy(initial_value))
    return False


def _convert_to_numpy(value: Any) -> NDArray[Any]:
    return np.array(ops.convert_to_numpy(value), dtype=float)
