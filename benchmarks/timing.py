"""Side-by-side timing of compiled steps."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

type Step = Callable[[], Any]

read_clock = time.perf_counter
"""The clock of `time_interleaved`. The option `--cpu-time` replaces it."""


def time_interleaved(
    steps: Mapping[str, Step], round_count: int = 7, min_seconds: float = 0.02
) -> dict[str, float]:
    """Return each step's median seconds. Interleaving exposes all steps to the same load.

    A step's share of a round is at least two calls and `min_seconds`. The first call is excluded.
    """
    times: dict[str, list[float]] = {name: [] for name in steps}
    for step in steps.values():
        step()
    for _ in range(round_count):
        for name, step in steps.items():
            samples: list[float] = []
            while len(samples) < 2 or sum(samples) < min_seconds:
                start = read_clock()
                step()
                samples.append(read_clock() - start)
            times[name] += samples[1:]
    return {name: float(np.median(values)) for name, values in times.items()}


def create_layer_step(layer: keras.Layer, x: Any, mask: Any = None, xla: bool = False) -> Step:
    """Return a step that computes the layer's output in training, and its input's gradient."""
    x = ops.convert_to_tensor(x)
    dy = ops.flip(x, axis=0)
    kwargs = {}
    if mask is not None and hasattr(layer, "lam"):  # The Dropout layers take no mask.
        kwargs["mask"] = ops.convert_to_tensor(mask)
    layer(x)
    factories = {
        "jax": _create_jax_step,
        "torch": _create_torch_step,
        "tensorflow": _create_tensorflow_step,
    }
    return factories[keras.backend.backend()](layer, x, dy, kwargs, xla)


def _create_jax_step(
    layer: keras.Layer, x: Any, dy: Any, kwargs: dict[str, Any], xla: bool
) -> Step:
    import jax

    def run_forward_backward(state: list[Any], x: Any, dy: Any, kwargs: dict[str, Any]) -> Any:
        def forward(x: Any) -> Any:
            return layer.stateless_call([], state, x, training=True, **kwargs)

        y, backward, new_state = jax.vjp(forward, x, has_aux=True)
        return new_state, y, backward(dy)

    compiled = jax.jit(run_forward_backward, donate_argnums=0)  # As `fit` does.
    state = [ops.copy(variable.value) for variable in layer.non_trainable_variables]

    def run_step() -> None:
        state[:] = jax.block_until_ready(compiled(state, x, dy, kwargs))[0]

    return run_step


def _create_torch_step(
    layer: keras.Layer, x: Any, dy: Any, kwargs: dict[str, Any], xla: bool
) -> Step:
    import torch

    def run_step() -> None:
        torch.autograd.grad(layer(x, training=True, **kwargs), x, dy)
        if x.is_cuda:
            torch.cuda.synchronize()

    x.requires_grad_()
    return run_step


def _create_tensorflow_step(
    layer: keras.Layer, x: Any, dy: Any, kwargs: dict[str, Any], xla: bool
) -> Step:
    import tensorflow as tf

    @tf.function(jit_compile=xla)
    def run_forward_backward(x: Any, dy: Any, kwargs: dict[str, Any]) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, training=True, **kwargs)
        return y, tf.convert_to_tensor(tape.gradient(y, x, dy))

    def run_step() -> None:
        outputs = run_forward_backward(x, dy, kwargs)
        if "GPU" in outputs[0].device:
            tf.test.experimental.sync_devices()

    return run_step
