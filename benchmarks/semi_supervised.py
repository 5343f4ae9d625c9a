"""The time of a `SemiSupervisedModel` step, relative to a supervised step of its base model."""

from collections.abc import Iterator
from functools import partial

import keras
import numpy as np
from keras import layers

from benchmarks.timing import time_interleaved
from keras_asni import LocalASNI, SemiSupervisedModel

BATCH_SIZE = 64

NETWORKS = {
    "64-128-10": ((64,), 150, lambda: [layers.Dense(128, "relu")]),
    "784-512-512-10": ((784,), 40, lambda: [layers.Dense(512, "relu") for _ in range(2)]),
    "convnet, 32 x 32 x 3": (
        (32, 32, 3),
        8,
        lambda: [*(layers.Conv2D(n, 3, 2, activation="relu") for n in (32, 64)), layers.Flatten()],
    ),
}
"""The shape of a row, the number of steps in a timed `fit`, and the hidden layers."""


def time_steps(xla: bool) -> Iterator[tuple[str, str, float]]:
    """Time whole `fit` calls on arrays, so that the input checks and batching are included."""
    generator = np.random.default_rng(0)
    for name, (shape, step_count, create_layers) in NETWORKS.items():
        x = generator.normal(size=(2 * BATCH_SIZE * step_count, *shape)).astype("float32")
        y, row_count = generator.integers(10, size=len(x)), len(x) // 2
        base_models = [
            keras.Sequential(
                [
                    keras.Input(shape),
                    LocalASNI(0.2),
                    *create_layers(),
                    layers.Dropout(0.2),
                    layers.Dense(10, "softmax"),
                ]
            )
            for _ in range(2)
        ]
        supervised, model = base_models[0], SemiSupervisedModel(base_models[1])
        for item in (supervised, model):
            item.compile("adam", "sparse_categorical_crossentropy", jit_compile=xla or "auto")
        labeled = x[:row_count], y[:row_count], BATCH_SIZE
        steps = {
            "semi-supervised": partial(model.fit, *labeled, x_unlabeled=x[row_count:], verbose=0),
            "the labeled rows": partial(supervised.fit, *labeled, verbose=0),
            "twice the rows": partial(supervised.fit, x, y, 2 * BATCH_SIZE, verbose=0),
        }
        seconds = time_interleaved(steps, round_count=3)
        for baseline in list(steps)[1:]:
            caption = f"Time relative to a supervised step on {baseline}"
            yield caption, name, seconds["semi-supervised"] / seconds[baseline]
