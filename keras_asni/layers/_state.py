"""`lam` and a fixed covariance as a layer's state: read by the compiled step, and not weights."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_asni._keras_internals import is_held_by_trainer
from keras_asni._types import Shape, Tensor
from keras_asni._validation import validate_float
from keras_asni.covariances import Covariance, _serialization
from keras_asni.covariances.maps import MapCovariance
from keras_asni.layers._layout import Axis

_COVARIANCE_FILE = "covariance.npy"


class LamLayer(keras.layers.Layer):
    """A layer with a noise strength that can be reassigned. The state `scale` is `sqrt(lam)`."""

    def __init__(self, lam: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._lam = validate_float("lam", lam)
        # Bypass Keras's attribute tracking, which would count these variables as weights.
        object.__setattr__(self, "_state", {})
        # Layers in different blocks can share a name, and `get_state_tree` needs unique paths.
        self._state_scope = f"{self.name}_state_{keras.backend.get_uid('keras_asni_state')}"
        self._add_state("scale", (), self._float_dtype, lambda: math.sqrt(self._lam))

    @property
    def lam(self) -> float:
        """The noise's strength. An assignment takes effect at the next step, with no recompile."""
        return self._lam

    @lam.setter
    def lam(self, lam: float) -> None:
        lam, scale = validate_float("lam", lam), self._state["scale"]
        if is_held_by_trainer(scale):
            raise RuntimeError(
                "This assignment to `lam` would be lost, because the JAX trainer holds the layer's "
                "state. In a callback, access the layer through `self.model` at every step: "
                f"`self.model.get_layer({self.name!r}).lam = ...`"
            )
        scale.assign(math.sqrt(lam))
        self._lam = lam

    @property
    def variables(self) -> list[keras.Variable]:
        return [*super().variables, *self._state.values()]

    @property
    def _float_dtype(self) -> str:
        return "float64" if self.variable_dtype == "float64" else "float32"

    def _add_state(self, name: str, shape: Shape, dtype: str, get_value: Callable[[], Any]) -> None:
        """Add a variable that the compiled step reads and that no weights file holds."""
        with keras.name_scope(self._state_scope):
            self._state[name] = keras.Variable(
                lambda shape, dtype: ops.convert_to_tensor(get_value(), dtype),
                shape=shape,
                dtype=dtype,
                trainable=False,
                autocast=False,
                name=name,
            )

    def _read_state(self, name: str, like: Tensor) -> Tensor:
        value = self._state[name].value
        if value.dtype == like.dtype or get_dtype(value) == "int32":
            return value
        return ops.cast(value, get_dtype(like))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "lam": self.lam}

    def save_assets(self, dir_path: str) -> None:
        # A layer made in a subclassed model's `__init__` has no config in the file.
        Path(dir_path, "lam.txt").write_text(repr(self.lam))

    def load_assets(self, dir_path: str | None) -> None:
        if dir_path is not None:
            self.lam = float(Path(dir_path, "lam.txt").read_text())


class StructuredLayer(LamLayer):
    """A layer that also holds a covariance. Its `__init__` must call `_set_covariance`."""

    def _set_covariance(self, covariance: Covariance | ArrayLike | None, axis: Axis) -> None:
        self._structure = _serialization.convert_to_structure(covariance)
        if isinstance(self._structure, MapCovariance) and axis is not None:
            raise ValueError(
                f"`{type(self._structure).__name__}` finds its axes from its `data_format`, so "
                f"`axis` must be None. Received: axis={axis}"
            )
        self._unloaded_config: dict[str, Any] | None = None  # Set until the array is loaded.
        if (array := self._structure.array) is not None:
            dtype = "int32" if array.dtype.kind == "i" else self._float_dtype
            self._add_state("covariance", array.shape, dtype, self._copy_array)

    @property
    def covariance(self) -> Covariance:
        """The structure that the noise follows."""
        return self._get_loaded_covariance()

    def _get_loaded_covariance(self) -> Covariance:
        if self._unloaded_config is not None:
            raise RuntimeError(
                f"Layer {self.name!r} has lost its covariance, which is too large for a JSON "
                "config. Save and load the model as a `.keras` file, which holds the array."
            )
        return self._structure

    def _copy_array(self) -> Any:
        return np.asarray(self._structure.array).copy()  # PyTorch would share the memory.

    def _get_covariance_and_array(self, x: Tensor) -> tuple[Covariance, Tensor]:
        """Return the structure, and its array as a tensor, for `x` of shape `(samples, *units)`."""
        covariance = self._get_loaded_covariance()
        if None not in (units := tuple(x.shape[1:])):
            # A built layer can be called on an input of another size.
            covariance.validate_shape(units)
        array = None if covariance.array is None else self._read_state("covariance", like=x)
        return covariance, array

    def get_config(self) -> dict[str, Any]:
        covariance = self._unloaded_config or _serialization.serialize_covariance(self._structure)
        return {**super().get_config(), "covariance": dict(covariance)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        covariance_config = config["covariance"]
        if isinstance(covariance_config, str):  # The layer computes it from its input.
            return cls(**config)
        layer = cls(
            **{**config, "covariance": _serialization.deserialize_covariance(covariance_config)}
        )
        if _serialization.is_array_missing(covariance_config):
            object.__setattr__(layer, "_unloaded_config", covariance_config)  # Untracked.
        return layer

    def save_assets(self, dir_path: str) -> None:
        super().save_assets(dir_path)
        if (array := self._get_loaded_covariance().array) is not None:
            np.save(Path(dir_path, _COVARIANCE_FILE), array)

    def load_assets(self, dir_path: str | None) -> None:
        super().load_assets(dir_path)
        if self._structure.array is not None and dir_path is not None:
            structure_class: Any = type(self._structure)
            self._structure = structure_class(np.load(Path(dir_path, _COVARIANCE_FILE)))
            self._unloaded_config = None
            self._state["covariance"].assign(self._copy_array())


def get_dtype(x: Tensor) -> str:
    return str(keras.backend.standardize_dtype(x.dtype))
