"""The time of a training step."""

from functools import partial

import keras
import numpy as np
from keras import layers

from benchmarks.layers import LAM, RATE, Cells, format_shape
from benchmarks.timing import time_interleaved
from keras_asni import ASNI, MarginalizedDense
from keras_asni.studies import mnist

STEP_COUNT = 100
HEAD_INPUT_SHAPES = [(64, 256), (128, 1024)]


def _time_fit_steps(
    models: dict[str, keras.Model], shape: tuple[int, int], step_count: int, xla: bool
) -> dict[str, float]:
    """Return the seconds of each classifier's `fit` step, on random batches of shape `shape`."""
    rng, (batch_size, width) = np.random.default_rng(0), shape
    x = rng.random((batch_size * step_count, width), dtype="float32")
    y = rng.integers(10, size=len(x))
    for model in models.values():
        model.jit_compile = model.jit_compile or xla
    # `fit` returns its logs as Python numbers, which waits for the device.
    epochs = {
        name: partial(model.fit, x, y, batch_size=batch_size, verbose=0)
        for name, model in models.items()
    }
    seconds = time_interleaved(epochs, round_count=3)
    return {name: value / step_count for name, value in seconds.items()}


def time_fit(xla: bool) -> Cells:
    """Time the paper's 1,024-wide MNIST network."""
    noises = {
        "no noise": layers.Identity,
        "`ASNI`": partial(ASNI, LAM),
        "`Dropout`": partial(layers.Dropout, RATE),
        "`GaussianDropout`": partial(layers.GaussianDropout, RATE),
    }
    models = {name: mnist.build_model(1024, noise) for name, noise in noises.items()}
    seconds = _time_fit_steps(models, (64, 784), STEP_COUNT, xla)
    caption, baseline_seconds = "A `fit` step", seconds.pop("no noise")
    yield caption, "no noise, ms", baseline_seconds * 1e3
    for name, value in seconds.items():
        yield caption, f"{name}, time over no noise", value / baseline_seconds


def time_marginalized_dense(xla: bool) -> Cells:
    """Time a softmax regression with 10 classes."""
    caption = "`MarginalizedDense`: a `fit` step's speed-up over `Dropout` and `Dense`"
    for shape in HEAD_INPUT_SHAPES:
        heads = {
            "baseline": [layers.Dropout(RATE), layers.Dense(10, "softmax")],
            "default": [MarginalizedDense(10, "softmax", lam=LAM)],
            '`covariance="batch"`': [MarginalizedDense(10, "softmax", lam=LAM, covariance="batch")],
        }
        models = {
            name: keras.Sequential([keras.Input(shape[1:]), *head]) for name, head in heads.items()
        }
        for model in models.values():
            model.compile("adam", "sparse_categorical_crossentropy")
        step_count = max(1, STEP_COUNT * HEAD_INPUT_SHAPES[0][0] // shape[0])
        seconds = _time_fit_steps(models, shape, step_count, xla)
        baseline_seconds = seconds.pop("baseline")
        for name, value in seconds.items():
            yield caption, f"{format_shape(shape)}, {name}", baseline_seconds / value
