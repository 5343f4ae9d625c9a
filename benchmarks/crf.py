"""The CRF layer against pytorch-crf: `python -m benchmarks.crf`."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import keras
import numpy as np
import pandas as pd
import torch
import torchcrf
from keras import ops

from benchmarks.timing import Step, time_interleaved
from keras_asni import CRF, CRFLoss

FEATURE_COUNT, TAG_COUNTS = 128, (9, 50)
SHAPES = ((8, 12), (32, 40), (32, 400))  # Sequences and steps.


def _create_baseline_step(x: Any, tags: Any, mask: Any, tag_count: int) -> tuple[Step, list[Any]]:
    """Return pytorch-crf's step under a linear layer, and its weights as a `CRF` holds them."""
    linear, crf = (
        torch.nn.Linear(FEATURE_COUNT, tag_count),
        torchcrf.CRF(tag_count, batch_first=True),
    )
    x, tags, mask = torch.tensor(x, requires_grad=True), torch.tensor(tags), torch.tensor(mask)
    sources = [x, *linear.parameters(), *crf.parameters()]

    def run_step() -> Any:
        loss = -crf(linear(x), tags, mask, reduction="mean")
        return loss.detach(), torch.autograd.grad(loss, sources)

    transitions = torch.block_diag(crf.transitions, torch.zeros(1))
    transitions[-1, :-1], transitions[:-1, -1] = crf.start_transitions, crf.end_transitions
    return run_step, [w.detach().numpy() for w in (linear.weight.T, linear.bias, transitions)]


def _create_crf_step(crf: CRF, *arrays: Any) -> Step:
    """Return a step that computes the loss, and its gradients in the inputs and the weights."""
    x, tags, mask = map(ops.convert_to_tensor, arrays)
    loss, weights = CRFLoss(), [variable.value for variable in crf.trainable_variables]
    if keras.backend.backend() == "jax":
        import jax

        @jax.jit
        @jax.value_and_grad
        def compute_loss_and_gradients(sources: Any, state: Any, tags: Any, mask: Any) -> Any:
            outputs, _ = crf.stateless_call(sources[1], state, sources[0], mask=mask, training=True)
            return loss(tags, outputs)

        state = [variable.value for variable in crf.non_trainable_variables]
        return lambda: jax.block_until_ready(
            compute_loss_and_gradients((x, weights), state, tags, mask)
        )
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        @tf.function
        def run_graph(x: Any, tags: Any, mask: Any) -> Any:
            with tf.GradientTape() as tape:
                tape.watch(x)
                value = loss(tags, crf(x, mask=mask, training=True))
            return value, tape.gradient(value, [x, weights])

        return lambda: run_graph(x, tags, mask)

    def run_step() -> Any:
        value = loss(tags, crf(x, mask=mask, training=True))
        return value.detach(), torch.autograd.grad(value, [x, *weights])

    x.requires_grad_()
    return run_step


def benchmark_layer() -> Iterator[dict[str, Any]]:
    """A training step's milliseconds, its speed-up over pytorch-crf, and the penalty's cost."""
    rng = np.random.default_rng(0)
    for tag_count, (batch_size, steps) in product(TAG_COUNTS, SHAPES):
        x = rng.normal(size=(batch_size, steps, FEATURE_COUNT)).astype("float32")
        mask = np.arange(steps) < rng.integers(steps // 2, steps + 1, size=(batch_size, 1))
        data = x, rng.integers(tag_count, size=(batch_size, steps)), mask
        baseline, weights = _create_baseline_step(*data, tag_count)
        runners = {"baseline": baseline}
        for name, lam in (("plain", 0.0), ("penalty", 1.0)):
            crf = CRF(tag_count, lam)
            crf.build(x.shape)
            crf.set_weights(weights)
            runners[name] = _create_crf_step(crf, *data)
        np.testing.assert_allclose(float(runners["plain"]()[0]), float(baseline()[0]), rtol=1e-4)
        seconds = time_interleaved(runners, round_count=5)
        yield {
            "tags": tag_count,
            "batch": f"{batch_size} x {steps}",
            "pytorch-crf ms": 1e3 * seconds["baseline"],
            "ms": 1e3 * seconds["plain"],
            "speed-up": seconds["baseline"] / seconds["plain"],
            "penalty ms": 1e3 * seconds["penalty"],
            "penalty / plain": seconds["penalty"] / seconds["plain"],
        }


if __name__ == "__main__":
    print(f"{keras.backend.backend()}: {benchmark_layer.__doc__}")
    print(pd.DataFrame(benchmark_layer()).to_string(index=False, float_format="{:.2f}".format))
