"""A task that is small enough for a comparison to take seconds."""

import keras
import numpy as np
from keras import layers

from keras_asni import compare
from tests.support import sample_normal

X = sample_normal(96, 6)
Y = (X[:, 0] + X[:, 1] > 0).astype("int64")
OPTIONS = {"epochs": 2, "seeds": 1, "lams": [0.1], "batch_size": 16, "verbose": False}
BUILTIN_METHODS = (
    *("dropout", "gaussian", "asni", "additive", "marginalized"),
    *("input_dropout", "input_additive", "input_local", "weight_decay", "combined"),
)


def build_model(noise):
    stack = [layers.Dense(8, "relu"), noise(), layers.Dense(2, "softmax")]
    model = keras.Sequential([keras.Input((6,)), *stack])
    optimizer = keras.optimizers.Adam(0.03)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def build_dropout_model():
    return build_model(lambda: layers.Dropout(0.5, name="site"))


def run_comparison(model=build_model, x=X, y=Y, only=("dropout",), methods=(), **options):
    """Call `compare` with the built-in methods in `only`, since each one traces a step."""
    methods = {name: None for name in BUILTIN_METHODS if name not in only} | dict(methods)
    return compare(model, x, y, methods=methods, **{**OPTIONS, **options})


def get_test_losses(result):
    return np.array([record["test"]["loss"] for record in result.records])
