"""Serialization of covariances in a layer's config.

The layer stores its array beside the weights, as an asset of the `.keras` file. The config holds a
small array too, and identifies a large one by its digest.
"""

import hashlib
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from keras_asni.covariances.base import Covariance
from keras_asni.covariances.dense import LowRank, from_matrix
from keras_asni.covariances.maps import Channels, Spatial
from keras_asni.covariances.units import Constant, Diagonal, Groups, Identity

MAX_INLINE_VALUES = 256

STRUCTURE_CLASSES: dict[str, type[Covariance]] = {
    structure.__name__: structure
    for structure in (Channels, Constant, Diagonal, Groups, Identity, LowRank, Spatial)
}


def convert_to_structure(covariance: Covariance | ArrayLike | None) -> Covariance:
    """Convert a `covariance` argument to a structure."""
    if covariance is None:
        return Identity()
    if isinstance(covariance, Covariance) and type(covariance) in STRUCTURE_CLASSES.values():
        return covariance
    if isinstance(covariance, Covariance | type | str):
        raise TypeError(
            "`covariance` must be a matrix, None, or an instance of one of "
            f"{', '.join(STRUCTURE_CLASSES)}. Received: covariance={covariance!r}"
        )
    return from_matrix(covariance)


def is_input_covariance(covariance: Any, keyword: str) -> bool:
    """Return whether `covariance` is `keyword`, which selects the input's own covariance."""
    if isinstance(covariance, str) and covariance != keyword:
        raise ValueError(
            f'`covariance` must be "{keyword}", None, a matrix, or a structure from '
            f"`keras_asni.covariances`. Received: covariance={covariance!r}"
        )
    return isinstance(covariance, str)


class _Digest(str):
    """A digest that serializes as a string, and references its array while it is in memory.

    This preserves the array in `clone_model` and `from_config(get_config())`, which load no assets.
    """

    array: NDArray[Any]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def serialize_covariance(covariance: Covariance) -> dict[str, Any]:
    config = {"structure": type(covariance).__name__, "options": covariance.get_options()}
    array = covariance.array
    if array is None:
        return config
    if array.size <= MAX_INLINE_VALUES:
        return {**config, "values": array.tolist()}
    digest = _Digest(hashlib.sha256(array.data).hexdigest())
    digest.array = array
    return {**config, "shape": list(array.shape), "sha256": digest}


def is_array_missing(config: dict[str, Any]) -> bool:
    """Return whether `config` has a digest whose array was dropped by JSON serialization."""
    return "sha256" in config and not isinstance(config["sha256"], _Digest)


def deserialize_covariance(config: dict[str, Any]) -> Covariance:
    """Rebuild a structure. A missing array is replaced by zeros of the same shape."""
    arrays: list[Any] = []
    if "values" in config:
        arrays = [config["values"]]
    elif "sha256" in config:
        arrays = [np.zeros(config["shape"]) if is_array_missing(config) else config["sha256"].array]
    return STRUCTURE_CLASSES[config["structure"]](*arrays, **config["options"])
