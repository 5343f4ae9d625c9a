"""The methods of the suite: their kinds of noise, and the `lam` at which each search starts."""

import keras

from keras_asni._trials.coordinate_search import NoisePlan, SiteNoise
from keras_asni.comparison._methods import METHODS
from keras_asni.layers import ASNI, AdditiveASNI
from keras_asni.studies.suite._runs import NoiseKinds
from keras_asni.studies.suite._tasks import Task

_DROPOUT_METHODS = ("dropout", "gaussian", "spatial")

METHOD_GROUPS = {
    "dropout": _DROPOUT_METHODS,
    "decay": ("decay",),
    "baseline": (*_DROPOUT_METHODS, "decay"),
    "asni": ("asni",),
    "recipe": ("recipe",),
}
"""Each group is scored with the plan that validates best among those of its methods."""

RECIPE = {"input": "both", "dense": "additive", "maps": "dropout"}
"""The recipe's kind of noise at each site."""

ADDITIVE_LAM_RATIO = 0.15
"""The `lam` of additive noise that precedes dropout, as a fraction of that dropout's `lam`."""

INITIAL_LAMS = {"input": 0.3, "dense": 0.3, "maps": 0.1}


def append_dropout(layer: keras.Layer, lam: float) -> keras.Layer:
    return keras.Sequential([layer, METHODS["dropout"](lam)])


def _create_spatial_dropout(lam: float, rank: int) -> keras.Layer:
    layer_class = {3: keras.layers.SpatialDropout1D, 4: keras.layers.SpatialDropout2D}[rank]
    return layer_class(lam / (1 + lam))


NOISE_KINDS: NoiseKinds = {
    "dropout": lambda lam, rank: METHODS["dropout"](lam),
    "gaussian": lambda lam, rank: METHODS["gaussian"](lam),
    "spatial": _create_spatial_dropout,
    "asni": lambda lam, rank: ASNI(lam),
    "additive": lambda lam, rank: AdditiveASNI(lam),
    "both": lambda lam, rank: append_dropout(
        AdditiveASNI(ADDITIVE_LAM_RATIO * lam, shrinkage=0), lam
    ),
}


def create_initial_plans(task: Task) -> dict[str, NoisePlan]:
    """Return the initial plan of each method that applies to `task`."""
    kinds = {name: dict.fromkeys(INITIAL_LAMS, name) for name in ("dropout", "gaussian", "asni")}
    kinds["recipe"] = RECIPE
    if "maps" in task.sites:
        kinds["spatial"] = kinds["dropout"] | {"maps": "spatial"}
    plans = {
        name: tuple(SiteNoise(site, kind[site], INITIAL_LAMS[site]) for site in task.sites)
        for name, kind in kinds.items()
    }
    return plans | {"decay": (SiteNoise("weights", "decay", 0.3),)}
