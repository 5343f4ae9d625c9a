"""Backend-independent helpers for the tests."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import ops

BACKEND = keras.backend.backend()
ROOT = Path(__file__).parents[1]


def require_backend(*backends):
    return pytest.mark.skipif(BACKEND not in backends, reason=f"needs {' or '.join(backends)}")


def get_dtype(x):
    return keras.backend.standardize_dtype(x.dtype)


def to_numpy(x):
    return np.array(
        ops.convert_to_numpy(ops.cast(x, "float32") if get_dtype(x) == "bfloat16" else x)
    )


def to_tensor(array):
    """Convert without changing the dtype, which Keras on PyTorch does to float64."""
    return array if ops.is_tensor(array) else ops.convert_to_tensor(array, array.dtype.name)


def sample_normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def _compute_gradient(function, x):
    """Return the gradient at `x` of the first output of `function`, and its second output."""
    if BACKEND == "jax":
        import jax

        return jax.grad(function, has_aux=True)(x)
    if BACKEND == "torch":
        import torch

        value, auxiliary = function(x.requires_grad_())
        return torch.autograd.grad(value, x)[0], auxiliary
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(x)
        value, auxiliary = function(x)
    return tf.convert_to_tensor(tape.gradient(value, x)), auxiliary


def compute_gradient(function, x):
    return to_numpy(_compute_gradient(lambda x: (function(x), None), to_tensor(x))[0])


def freeze_noise(layer, x, **kwargs):
    """Return the layer's training call as a pure function, with fixed random numbers."""
    layer(x)
    state = [ops.copy(v.value) for v in layer.non_trainable_variables]

    def call(x):
        weights = [v.value for v in layer.trainable_variables]
        return layer.stateless_call(weights, state, to_tensor(x), training=True, **kwargs)[0]

    return call


def repeat_training_call(layer, x, count, gradient_of=None, **kwargs):
    """Return the stacked outputs of `count` training calls, or the gradients of `gradient_of`."""
    x, kwargs = keras.tree.map_structure(ops.convert_to_tensor, (x, kwargs))
    layer(x)

    def run_step(state=None):
        def forward(x):
            if state is None:
                y, new_state = layer.call(x, training=True, **kwargs), None
            else:
                y, new_state = layer.stateless_call([], state, x, training=True, **kwargs)
            return (gradient_of(y) if gradient_of else y), new_state

        return _compute_gradient(forward, x) if gradient_of else forward(x)

    if BACKEND == "jax":
        import jax

        state = [v.value for v in layer.non_trainable_variables]
        return to_numpy(
            jax.lax.scan(lambda state, _: run_step(state)[::-1], state, length=count)[1]
        )
    if BACKEND == "torch":
        return to_numpy(ops.stack([run_step()[0] for _ in range(count)]))
    import tensorflow as tf

    def run_steps():
        options = {"fn_output_signature": x.dtype, "parallel_iterations": 1}
        return tf.map_fn(lambda _: run_step()[0], tf.range(count), **options)

    return to_numpy(tf.function(run_steps, autograph=False)())


def start_python(code, *args, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, args)],
        env={**os.environ, **environment},
        cwd=ROOT,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def wait_for_output(process):
    try:
        stdout, stderr = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, stderr
    return stdout


def run_python(code, *args, **environment):
    """Run code in a new process, and return what it prints."""
    return wait_for_output(start_python(code, *args, **environment))
