"""The ASNI paper's Tables 5 and 6 and Figure 6, on CIFAR-10 and CIFAR-100 (Krizhevsky)."""

from functools import partial
from pathlib import Path
from typing import Any

import keras
from keras import layers

from keras_asni.comparison._data import Splits
from keras_asni.comparison._model_factory import NoiseFactory
from keras_asni.studies._datasets.images import load_images
from keras_asni.studies.paper import Reproduction
from keras_asni.studies.paper._config import (
    IMAGE_TABLE_COLUMNS,
    ExperimentConfig,
    compile_classifier,
    create_dense,
)
from keras_asni.studies.paper._study import load_study, run_study

PROFILES: dict[str, dict[str, Any]] = {
    "quick": {
        "step_count": 1_000,
        "batch_size": 128,
        "checkpoint_interval": 250,
        "lams": (0.01,),
        "seed_count": 2,
        "search_seed_count": 1,
    },
    "paper": {
        "step_count": 10_000,
        "batch_size": 128,
        "checkpoint_interval": 500,
        "lams": (1e-3, 1e-2, 0.1),
        "seed_count": 5,
        "search_seed_count": 1,
        "first_scored_seed": 1,
    },
    "gpu": {
        "step_count": 10_000,
        "batch_size": 128,
        "checkpoint_interval": 500,
        "lams": (1e-3, 1e-2, 0.1, 1.0),
        "seed_count": 27,
        "search_seed_count": 3,
        "first_scored_seed": 3,
    },
}

TABLE_5 = {10: (66.5, 67.9, 67.7, 68.3), 100: (32.9, 33.8, 33.8, 34.4)}
TABLE_6 = {10: (0.38, 0.43, 0.42, 0.48), 100: (0.35, 0.37, 0.36, 0.38)}


def build_model(class_count: int, noise: NoiseFactory) -> keras.Model:
    """Return four convolutions, then 1024 and `class_count` dense units, then the noise."""
    stack = [keras.Input((32, 32, 3))]
    for filters in (8, 16):
        stack += [_create_convolution(filters), _create_convolution(filters), layers.MaxPooling2D()]
    stack += [layers.Flatten(), create_dense(1024, "relu", "first")]
    stack += [create_dense(class_count, "relu", "second"), noise(), create_dense(class_count)]
    return compile_classifier(stack)


def _create_convolution(filters: int) -> keras.Layer:
    initializer = keras.initializers.TruncatedNormal(stddev=0.1)
    options = {"padding": "same", "activation": "relu", "kernel_initializer": initializer}
    return layers.Conv2D(filters, 3, **options)


def load_data(class_count: int, seed: int = 0) -> Splits:
    """Return the data, which is the same for every `seed`."""
    return load_images(f"cifar{class_count}")


def create_config(class_count: int, profile: str) -> ExperimentConfig:
    return ExperimentConfig(
        f"cifar{class_count}",
        partial(build_model, class_count),
        partial(load_data, class_count),
        watched_layers=("first", "second"),
        embed_activations=True,
        max_group_seed_count=24,
        published_accuracies=dict(zip(IMAGE_TABLE_COLUMNS, TABLE_5[class_count], strict=True)),
        published_silhouettes=dict(zip(IMAGE_TABLE_COLUMNS, TABLE_6[class_count], strict=True)),
        **PROFILES[profile],
    )


def run_cifar(
    class_count: int, profile: str, out: Path | None = None, n_jobs: int | None = None
) -> dict[str, Reproduction]:
    load_data(class_count)  # Downloads the data once, before any worker starts.
    return run_study(f"cifar{class_count}", [create_config(class_count, profile)], out, n_jobs)


def load_recorded_cifar(class_count: int) -> dict[str, Reproduction]:
    return load_study(f"cifar{class_count}", [create_config(class_count, "paper")])
