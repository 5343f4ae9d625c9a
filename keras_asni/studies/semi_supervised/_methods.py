"""The methods and their grids. Every tuned method has four settings, the default first."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import keras

from keras_asni.layers import AdditiveASNI, LocalASNI


class Setting(NamedTuple):
    """The strength at each of a network's noise sites, and the optimizer's weight decay."""

    lam: float = 0.0
    input_rate: float = 0.0
    hidden_rate: float = 0.0
    weight_decay: float | None = None


class NetworkMethod(NamedTuple):
    """`create_additive` returns the layer for the additive site, given `lam`."""

    grid: tuple[Setting, ...]
    create_additive: Callable[[float], keras.Layer] | None = None
    uses_unlabeled: bool = False


_DROPOUT_GRID = tuple(
    Setting(0.0, *rates) for rates in [(0.3, 0.3), (0, 0.3), (0.1, 0.5), (0.6, 0.3)]
)
_ADDITIVE_GRID = (
    Setting(0.2, 0.0, 0.2),
    Setting(0.02, 0.0, 0.3),
    Setting(0.2, 0.2, 0.2),
    Setting(0.3, 0.5, 0.2),
)

NETWORK_METHODS = {
    "none": NetworkMethod((Setting(),)),
    "dropout": NetworkMethod(_DROPOUT_GRID),
    "decay": NetworkMethod(tuple(Setting(weight_decay=value) for value in (0.3, 0.1, 1.0, 3.0))),
    "local": NetworkMethod(_ADDITIVE_GRID, LocalASNI),
    "semi-dropout": NetworkMethod(_DROPOUT_GRID, uses_unlabeled=True),
    "semi-isotropic": NetworkMethod(_ADDITIVE_GRID, partial(AdditiveASNI, shrinkage=1), True),
    "semi-local": NetworkMethod(_ADDITIVE_GRID, LocalASNI, uses_unlabeled=True),
}

ESTIMATOR_GRIDS: dict[str, tuple[tuple[float, float], ...]] = {
    "self-training": ((1.0, 0.75), (1.0, 0.95), (30.0, 0.75), (30.0, 0.95)),  # C, threshold
    "label-spreading": ((7, 0.2), (7, 0.9), (30, 0.2), (30, 0.9)),  # n_neighbors, alpha
}
