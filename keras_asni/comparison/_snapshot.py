"""Copies of a user's model, in this process or another."""

import inspect
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras

from keras_asni.comparison._fingerprint import find_user_code


class ModelSnapshot:
    """A builder that returns a copy of a model in its current state, with a new optimizer.

    It uses a `.keras` file, since `clone_model` drops vocabularies and adapted statistics.
    """

    def __init__(self, model: keras.Model) -> None:
        self._trainable = [variable.trainable for variable in model.weights]
        with (
            _assign_unique_names(find_user_code(model)) as self._custom_objects,
            tempfile.TemporaryDirectory() as temporary_directory,
            warnings.catch_warnings(action="ignore"),  # About a model that is not built yet.
        ):
            path = Path(temporary_directory, "model.keras")
            model.save(path)
            self._archive, self._compile_config = path.read_bytes(), model.get_compile_config()

    def __call__(self) -> keras.Model:
        with (
            keras.saving.custom_object_scope(self._custom_objects),
            tempfile.TemporaryDirectory() as temporary_directory,
        ):
            path = Path(temporary_directory, "model.keras")
            path.write_bytes(self._archive)
            model = keras.saving.load_model(path, compile=False, safe_mode=False)
            arguments = keras.saving.deserialize_keras_object(self._compile_config, safe_mode=False)
        for variable, trainable in zip(model.weights, self._trainable, strict=True):
            variable.trainable = trainable
        model.compile(**arguments)
        return model


@contextmanager
def _assign_unique_names(definitions: list[Any]) -> Iterator[dict[str, Any]]:
    """Make Keras save each function under a name that identifies that function object.

    Otherwise it confuses closures of the same name, and restores a lambda without its globals.
    """
    names = {
        function: function.__name__ for function in definitions if inspect.isfunction(function)
    }
    try:
        for index, function in enumerate(names):
            function.__name__ = f"user_function_{index}"
        yield {
            keras.saving.get_registered_name(definition): definition for definition in definitions
        }
    finally:
        for function, name in names.items():
            function.__name__ = name
