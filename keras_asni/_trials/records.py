"""Run records: the JSON data that describes one finished trial."""

import math
import os
import platform
import sys
from functools import cache
from importlib.metadata import version
from typing import Any, TypedDict

import keras
import numpy as np

from keras_asni._version import __version__

FORMAT = 1


class Record(TypedDict):
    """The fields that every kind of record has."""

    format: int
    backend: str
    versions: dict[str, str]
    hardware: dict[str, Any]


class RunRecord(Record):
    """A model trained with one noise method, strength and seed. Scores are by metric name."""

    method: str
    lam: float | None
    seed: int
    diverged: bool
    validation: dict[str, float]
    test: dict[str, float]


def create_record(**fields: Any) -> Any:
    """Return `fields` as JSON data, together with the fields of `Record` for this process."""
    environment = {**get_software(), "hardware": _get_hardware()}
    return convert_to_json({"format": FORMAT, **fields, **environment})


def convert_to_json(value: Any) -> Any:
    """Return `value` as strict JSON data. NaN and infinity become None, objects a class name."""
    if isinstance(value, np.generic | np.ndarray) or keras.ops.is_tensor(value):
        value = keras.ops.convert_to_numpy(value).tolist()
    if isinstance(value, dict):
        return {str(key): convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_json(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else type(value).__name__


@cache
def get_software() -> dict[str, Any]:
    """Return the backend, and the versions of the libraries that determine a run's result."""
    backend = keras.backend.backend()
    versions = {
        "python": platform.python_version(),
        "keras_asni": __version__,
        "keras": keras.__version__,
        backend: str(sys.modules[backend].__version__),
        "numpy": np.__version__,
        "scikit-learn": version("scikit-learn"),
    }
    return {"backend": backend, "versions": versions}


def get_accelerator_names() -> list[str]:
    """Return the name of each GPU or other accelerator that the backend can use."""
    backend = keras.backend.backend()
    library = sys.modules[backend]
    if backend == "tensorflow":
        get_details = library.config.experimental.get_device_details
        devices = library.config.get_visible_devices("GPU")
        return [get_details(device).get("device_name") for device in devices]
    if backend == "jax":
        return [device.device_kind for device in library.devices() if device.platform != "cpu"]
    names = [library.cuda.get_device_name(index) for index in range(library.cuda.device_count())]
    return [*names, "mps"] if library.backends.mps.is_available() else names


def _get_hardware() -> dict[str, Any]:
    return {
        "system": platform.system(),
        "machine": platform.machine(),
        "cores": os.cpu_count(),
        "accelerators": get_accelerator_names(),
    }
