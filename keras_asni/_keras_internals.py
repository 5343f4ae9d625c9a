"""The private Keras APIs that the layers use. Each has a test in `test_keras_internals.py`."""

import inspect
import sys
from typing import Any

import keras


def get_sublayers(layer: keras.Layer, recursive: bool) -> list[keras.Layer]:
    """Return the layers inside `layer`. Only a `Model` has a public `layers` property."""
    return list(layer._flatten_layers(include_self=False, recursive=recursive))


def get_compile_arguments(layer: keras.Layer) -> dict[str, Any] | None:
    """Return the objects that were passed to `compile`, or None if it was never called.

    `get_compile_config` serializes them, which loses lambdas and unregistered classes.
    """
    config = getattr(layer, "_compile_config", None)
    return None if config is None else config.config


def get_graph_nodes(function: keras.Function) -> list[Any]:
    """Return the nodes of a Functional model's graph, from its outputs to its inputs."""
    return [node for _, nodes in sorted(function._nodes_by_depth.items()) for node in nodes]


def get_metric_mode(metric: Any) -> str | None:
    """Return `"max"` if higher values of `metric` are better, `"min"` if lower, None if unknown."""
    return {"up": "max", "down": "min"}.get(getattr(metric, "_direction", None) or "")


def is_held_by_trainer(variable: keras.Variable) -> bool:
    """Return whether the JAX trainer has taken the value of `variable` for the current epoch."""
    return variable._value is None and variable._initializer is None


def get_producer(tensor: keras.KerasTensor) -> tuple[Any, list[keras.KerasTensor]]:
    """Return the operation that produced a symbolic `tensor` (or None), and its input tensors."""
    operation, node_index, _ = getattr(tensor, "_keras_history", (None, 0, 0))
    if operation is None:
        return None, []
    return operation, list(operation._inbound_nodes[node_index].input_tensors)


def get_enclosing_layers() -> list[keras.Layer]:
    """Return the layers whose `__call__` or `build` is running, outermost first."""
    scopes = _get_global_state("name_scope_stack") or ()
    return [scope.caller for scope in scopes if isinstance(scope.caller, keras.Layer)]


def is_tracing_shapes() -> bool:
    """Return whether Keras is running layers on placeholders, only to build them."""
    return _get_global_state("symbolic_scope") is not None


def is_in_stateless_scope() -> bool:
    """Return whether a `StatelessScope` is intercepting the reads and assignments of variables."""
    return _get_global_state("stateless_scope") is not None


def is_rematerialized(layer: keras.Layer) -> bool:
    """Return whether a `RematScope` may apply to the whole `call` of `layer`."""
    remat_mode = getattr(layer, "_remat_mode", None)
    if remat_mode is None:
        return False
    return remat_mode.mode in ("full", "larger_than") or layer.name in (
        remat_mode.layer_names or ()
    )


def disable_rematerialization(layer: keras.Layer) -> None:
    """Stop rematerializing the `call` of `layer`. Its sublayers keep their own setting."""
    layer._remat_mode = None


def find_train_step_arguments() -> tuple[keras.Model, Any] | None:
    """Return the model and the batch of the innermost running `train_step`, if there is one.

    This is the package's only read of the call stack. The model is the first positional argument
    and the batch is the last, whatever their names. The batch is None if it was deleted.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        # AutoGraph renames a converted function to `tf__train_step`.
        if not frame.f_code.co_name.endswith("train_step"):
            continue
        names, variadic_name, _, values = inspect.getargvalues(frame)
        arguments = [values.get(name) for name in names[: frame.f_code.co_argcount]]
        arguments += values.get(variadic_name, ()) if variadic_name else ()
        if len(arguments) > 1 and isinstance(arguments[0], keras.Model):
            return arguments[0], arguments[-1]
    return None


def _get_global_state(name: str) -> Any:
    # Keras has loaded this module. If it moves, only the callers fail, and not the package import.
    return sys.modules["keras.src.backend.common.global_state"].get_global_attribute(name)
