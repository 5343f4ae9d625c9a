"""A small network on the 1,797 handwritten digits that ship with scikit-learn."""

import sys
from pathlib import Path
from typing import Any

import keras
from sklearn.datasets import load_digits

from keras_asni.comparison import Comparison, compare

PROFILES: dict[str, dict[str, Any]] = {
    "quick": {"epochs": 40, "seeds": 5, "search_seeds": 2},
    "paper": {"epochs": 100, "seeds": 10},
}


def build_model() -> keras.Model:
    model = keras.Sequential(
        [
            keras.Input((64,)),
            keras.layers.Dense(128, "relu"),
            keras.layers.Dropout(0.5, name="dropout"),
            keras.layers.Dense(10, "softmax"),
        ]
    )
    model.compile(
        keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    return model


def run(profile: str, out: Path | None = None, n_jobs: int | None = None) -> dict[str, Comparison]:
    x, y = load_digits(return_X_y=True)
    options = {**PROFILES[profile], "n_jobs": n_jobs, "verbose": sys.stderr.isatty()}
    return {"digits": compare(build_model, x / 16, y, batch_size=64, out=out, **options)}
