"""`KERAS`, the array namespace of the active Keras backend."""

import keras

from keras_asni._namespaces.base import Namespace
from keras_asni._namespaces.traced import JaxNamespace, TensorFlowNamespace


def _create_namespace(backend: str) -> Namespace:
    if backend == "torch":
        from keras_asni._namespaces.pytorch import TorchNamespace

        return TorchNamespace()
    classes = {"tensorflow": TensorFlowNamespace, "jax": JaxNamespace}
    return classes.get(backend, Namespace)(keras.ops)


KERAS = _create_namespace(keras.backend.backend())
