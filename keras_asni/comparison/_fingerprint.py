"""A digest of everything that a run depends on, the user's own code included.

An object that cannot be described gets a random value, so its run is repeated and never reused.
"""

import functools
import hashlib
import inspect
import pickle
import re
import sys
import sysconfig
import types
import uuid
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import joblib
import keras
import numpy as np

from keras_asni._keras_internals import get_compile_arguments, get_graph_nodes, get_sublayers
from keras_asni.comparison._rows import get_array_bytes

_LIBRARY_PATHS = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]))


def compute_fingerprint(*values: Any) -> str:
    return hashlib.sha256(repr(_Describer().describe(values)).encode()).hexdigest()


def find_user_code(model: keras.Model) -> list[Any]:
    """Find the user's classes and functions in a model, which Keras needs in order to copy it."""
    describer = _Describer()
    describer.describe(model)
    return describer.user_code


def _is_from_library(value: Any) -> bool:
    """Return whether a module, class or function is installed, so that a version identifies it."""
    name = value.__name__ if inspect.ismodule(value) else value.__module__
    if name in sys.builtin_module_names:
        return True
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return name != "__main__" and ("-packages" in file or file.startswith(_LIBRARY_PATHS))


def _iterate_names(code: types.CodeType) -> Iterator[str]:
    """Yield the globals and attributes that `code` refers to."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _iterate_names(constant)


def _iterate_members(cls: type) -> Iterator[tuple[str, Any]]:
    """Yield the user-defined members of a class and its bases."""
    for base in cls.__mro__:
        for name, member in {} if _is_from_library(base) else vars(base).items():
            if isinstance(member, property):
                member = member.fget
            member = getattr(member, "__func__", member)
            if inspect.isfunction(member) or not name.startswith(("__", "_abc_")):
                yield name, member


class _Describer:
    """Converts objects to builtin values that are equal, across processes, if the objects are."""

    def __init__(self) -> None:
        self.user_code: list[Any] = []
        self._seen: dict[int, tuple[int, Any]] = {}  # The reference prevents reuse of each id.

    def describe(self, value: Any) -> Any:
        if value is None or isinstance(value, bool | int | float | str | bytes | Path | slice):
            return value
        if isinstance(value, keras.Variable) or keras.ops.is_tensor(value):
            value = keras.ops.convert_to_numpy(value)
        if isinstance(value, np.ndarray):
            return value.shape, str(value.dtype), hashlib.sha256(get_array_bytes(value)).hexdigest()
        if isinstance(value, tuple):
            return [self.describe(item) for item in value]
        if id(value) in self._seen:
            return "seen", self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        return self._describe_object(value)

    def _describe_object(self, value: Any) -> Any:
        if isinstance(value, list):
            return self.describe(tuple(value))
        if isinstance(value, set | frozenset):
            return self.describe(tuple(sorted(value, key=repr)))
        if isinstance(value, Mapping):
            return self.describe(tuple(map(_remove_name_counter, value.items())))
        if isinstance(value, keras.KerasTensor):
            return value.shape, value.dtype
        if isinstance(value, functools.partial):
            return self.describe((value.func, value.args, value.keywords))
        if inspect.ismethod(value):
            return self.describe((value.__func__, value.__self__))
        if inspect.iscode(value):
            return self.describe((value.co_code, value.co_names, value.co_consts))
        if inspect.ismodule(value):
            return value.__name__, getattr(value, "__version__", None)
        if inspect.isclass(value) or inspect.isfunction(value):
            return self._describe_definition(value)
        return self.describe(type(value)), self._describe_state(value)

    def _describe_definition(self, value: Any) -> Any:
        cells = getattr(value, "__closure__", None) or ()
        closure = [cell.cell_contents for cell in cells if cell != types.CellType()]
        if _is_from_library(value):
            package = sys.modules.get(value.__module__.partition(".")[0])
            return value.__module__, value.__qualname__, self.describe((package, closure))
        self.user_code.append(value)
        if inspect.isclass(value):
            return self.describe((value.__bases__, tuple(_iterate_members(value))))
        names = sorted(set(_iterate_names(value.__code__)))
        used = {name: value.__globals__[name] for name in names if name in value.__globals__}
        modules = [m for m in used.values() if inspect.ismodule(m) and not _is_from_library(m)]
        members = [vars(module).get(name) for module in modules for name in names]
        defaults = value.__defaults__, value.__kwdefaults__
        return self.describe((value.__code__, defaults, closure, used, members))

    def _describe_state(self, value: Any) -> Any:
        attributes = getattr(value, "__dict__", {})
        if hasattr(value, "__wrapped__"):  # `tf.function`, `jax.jit`, `functools.cache`, ...
            return self.describe(value.__wrapped__)
        if hasattr(value, "get_config"):
            return self.describe((_get_user_attributes(value), _get_keras_state(value)))
        if isinstance(value, keras.callbacks.Callback) or (
            attributes and not _is_from_library(type(value))
        ):
            return self.describe(attributes)
        try:
            return joblib.hash(value)
        except (pickle.PicklingError, TypeError, RuntimeError, ValueError):
            return uuid.uuid4().hex


def _remove_name_counter(item: tuple[Any, Any]) -> tuple[Any, Any]:
    """Keras numbers its automatic names by how many objects the process has made."""
    key, value = item
    if key == "name" and isinstance(value, str):
        return key, re.sub(r"_\d+$", "", value)
    return item


def _get_user_attributes(value: Any) -> dict[str, Any]:
    """Return what a Keras config leaves out: the user's code, and the attributes that it uses."""
    functions = (f for _, f in _iterate_members(type(value)) if inspect.isfunction(f))
    referenced = {name for function in functions for name in _iterate_names(function.__code__)}
    return {
        name: member
        for name, member in vars(value).items()
        if name in referenced
        or not _is_from_library(member if inspect.isfunction(member) else type(member))
    }


def _get_keras_state(value: Any) -> list[Any]:
    state: list[Any] = []
    if isinstance(value, keras.Layer):
        state += [value.trainable, value.dtype_policy.name, [v.trainable for v in value.weights]]
        state += [get_compile_arguments(value), value.supports_masking]
        state += [(v.regularizer, v.constraint) for v in value.weights]
        state += get_sublayers(value, recursive=False)
    if hasattr(value, "get_vocabulary"):  # An adapted vocabulary is in no config or weight.
        state.append(repr(value.get_vocabulary()))
    if isinstance(value, keras.Function):
        nodes = get_graph_nodes(value)
        state += [(n.operation, n.outputs, n.arguments.args, n.arguments.kwargs) for n in nodes]
        return [*state, value.input, value.output]
    if not isinstance(value, keras.Model):
        try:
            with warnings.catch_warnings(action="ignore"):  # About saving a lambda.
                state.append(value.get_config())
        except NotImplementedError:  # Its code and attributes describe it.
            state.append(None)
    return state
