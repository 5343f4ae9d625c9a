"""The suite's networks. `apply_noise(name, x)` applies a plan's noise at the site `name`."""

from collections.abc import Callable
from typing import Any

from keras import layers

from keras_asni.studies._datasets.suite import VOCABULARY_SIZE

type ApplyNoise = Callable[[str, Any], Any]


def apply_mlp(x: Any, apply_noise: ApplyNoise, width: int) -> Any:
    x = apply_noise("input", x)
    for _ in range(2):
        x = apply_noise("dense", layers.Dense(width, "relu")(x))
    return x


def apply_convnet(x: Any, apply_noise: ApplyNoise) -> Any:
    x = layers.Conv2D(32, 4, 2, "same", activation="relu")(apply_noise("input", x))
    x = apply_noise("maps", layers.MaxPooling2D()(x))
    x = layers.Conv2D(64, 3, 1, "same", activation="relu")(x)
    x = apply_noise("maps", layers.MaxPooling2D()(x))
    return apply_noise("dense", layers.Dense(256, "relu")(layers.Flatten()(x)))


def apply_resnet(x: Any, apply_noise: ApplyNoise) -> Any:
    """Two residual blocks. Noise goes between a block's convolutions, as in wide ResNets."""
    x = layers.ReLU()(_apply_conv_batch_norm(x, 32, 4, 4))
    for filters, stride in ((32, 1), (64, 2)):
        inner = apply_noise("maps", layers.ReLU()(_apply_conv_batch_norm(x, filters, 3, stride)))
        shortcut = x if stride == 1 else _apply_conv_batch_norm(x, filters, 1, stride)
        x = layers.ReLU()(shortcut + _apply_conv_batch_norm(inner, filters, 3, 1))
    return apply_noise("dense", layers.GlobalAveragePooling2D()(x))


def apply_bag_of_embeddings(x: Any, apply_noise: ApplyNoise) -> Any:
    x = layers.GlobalAveragePooling1D()(
        apply_noise("maps", layers.Embedding(VOCABULARY_SIZE, 16)(x))
    )
    return apply_noise("dense", layers.Dense(64, "relu")(x))


def _apply_conv_batch_norm(x: Any, filters: int, size: int, stride: int) -> Any:
    x = layers.Conv2D(filters, size, stride, "same", use_bias=False)(x)
    return layers.BatchNormalization(momentum=0.9)(x)
