"""Copies of any Keras model, optionally with layers replaced or inserted.

A model is copied object by object, since saving and loading it needs a config for every layer, and
drops what is set after construction, such as a variable's regularizer. This relies on private
attributes of Keras, so `_probe.py` checks that the copy of a user's model behaves as the original.
"""

import copy
import functools
import inspect
import sys
import types
from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import tree
from keras.src.models.functional import Functional
from keras.src.utils.tracking import Tracker

from keras_asni._keras_internals import get_compile_arguments, get_sublayers

# What `compile`, `fit` and symbolic calls leave on a layer. A copy starts without it.
_RESET_ATTRIBUTES = (
    *("train_function", "test_function", "predict_function", "history", "optimizer"),
    *("_compile_config", "_compile_loss", "_compile_metrics", "_loss_tracker"),
    *("_eval_epoch_iterator", "_jax_state"),
)
_EMPTIED_ATTRIBUTES = ("_inbound_nodes", "_outbound_nodes", "_losses", "_losses_override")


class ModelCopier:
    """Copies one model. The keys of each argument are the ids of layers in that model.

    Args:
        replacements: The layer to use instead of a copy.
        before: Layers to apply to a layer's first input. The layer can be the model itself.
        after: Layers to apply to the output of a layer in a Functional or Sequential model.
    """

    def __init__(
        self,
        replacements: Mapping[int, keras.Layer] | None = None,
        before: Mapping[int, Sequence[keras.Layer]] | None = None,
        after: Mapping[int, Sequence[keras.Layer]] | None = None,
    ) -> None:
        self._copies: dict[int, Any] = dict(replacements or {})
        self._before, self._after = dict(before or {}), dict(after or {})
        self._sources: list[Any] = []  # These references prevent the reuse of an id.
        self._member_ids: set[int] = set()

    def copy_model(self, model: keras.Model) -> keras.Model:
        """Return a compiled copy with the current weights, and a new optimizer."""
        members = [model, *get_sublayers(model, recursive=True), *model.variables]
        self._member_ids = set(map(id, members))
        new = self.copy_value(model)
        self._wrap_calls([model, *get_sublayers(model, recursive=True)])
        # A subclass's `compile` can have any signature. The attributes that it set are copied.
        keras.Model.compile(new, **self.copy_compile_arguments(model))
        return new

    def copy_compile_arguments(self, model: keras.Model) -> dict[str, Any]:
        arguments = {**(get_compile_arguments(model) or {}), "optimizer": model.optimizer}
        arguments |= {"jit_compile": model.jit_compile, "auto_scale_loss": False}
        return {name: self.copy_value(value) for name, value in arguments.items()}

    def copy_value(self, value: Any) -> Any:
        """Return the copy of `value`, or `value` itself if it holds none of a model's state."""
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if id(value) not in self._copies:
            self._register_copy(value, self._create_copy(value))
        return self._copies[id(value)]

    def _register_copy[T](self, source: Any, new: T) -> T:
        self._sources.append(source)
        self._copies[id(source)] = new
        return new

    def _create_copy(self, value: Any) -> Any:
        torch = sys.modules.get("torch")
        if isinstance(value, keras.Variable):
            return self._copy_variable(value)
        if isinstance(value, Functional | keras.Sequential):
            return self._copy_graph(value)
        if isinstance(value, keras.Operation):
            return self._copy_object(value, _allocate_operation(type(value)))
        if isinstance(value, keras.Optimizer):
            return self._copy_optimizer(value)
        if isinstance(value, keras.Metric | keras.random.SeedGenerator | Tracker) or (
            torch and isinstance(value, torch.nn.Module)
        ):
            return self._copy_object(value, object.__new__(type(value)))
        if torch and isinstance(value, torch.Tensor):
            return copy.deepcopy(value) if value.is_leaf else value
        if isinstance(value, keras.Initializer) and getattr(value, "_init_seed", 0) is None:
            return type(value).from_config(value.get_config())  # It draws a new seed.
        if isinstance(value, list | tuple | dict | set):
            return self._copy_container(value)
        return self._copy_callable(value)

    def _copy_variable(self, source: keras.Variable) -> keras.Variable:
        options = {"dtype": source.dtype, "trainable": source.trainable, "name": source.name}
        options |= {"autocast": source._autocast, "aggregation": source.aggregation}
        new = keras.Variable(keras.ops.convert_to_numpy(source).copy(), **options)
        for name in ("_path", "regularizer", "constraint", "overwrite_with_gradient"):
            setattr(new, name, getattr(source, name))
        for name in vars(source).keys() - vars(new).keys():
            if not name.startswith("_"):  # Set by the user, for a custom optimizer.
                setattr(new, name, getattr(source, name))
        self._register_copy(source.value, new.value)  # PyTorch modules refer to the tensor.
        return new

    def _copy_object(self, source: Any, new: Any) -> Any:
        self._register_copy(source, new)
        if isinstance(source, keras.Layer):
            self.copy_value(source.variables)  # Before the backend tensors that they wrap.
        for name, value in list(vars(source).items()):
            # `Layer.__new__` has wrapped `build`. TensorFlow's own tracking is redone below.
            if inspect.isfunction(vars(new).get(name)) or name.startswith("_self_"):
                continue
            if isinstance(source, keras.Model) and name in _RESET_ATTRIBUTES:
                vars(new)[name] = None
            elif isinstance(source, keras.Operation) and name in _EMPTIED_ATTRIBUTES:
                vars(new)[name] = []
            else:
                vars(new)[name] = self.copy_value(value)
        if isinstance(new, keras.Model):
            new.compiled = False
        elif isinstance(new, Tracker):
            new.stored_ids = {name: set(map(id, store)) for name, (_, store) in new.config.items()}
        for name, value in getattr(source, "_self_unconditional_dependency_names", {}).items():
            if vars(source).get(name) is value and vars(new).get(name) is not None:
                new._track_trackable(vars(new)[name], name, overwrite=True)
        return new

    def _copy_container(self, source: Any) -> Any:
        if isinstance(source, tuple):
            items = [self.copy_value(item) for item in source]
            return type(source)(*items) if hasattr(source, "_fields") else tuple(items)
        # Keras's subclasses have a tracker, which is attached last, since it may be locked.
        has_tracker = hasattr(source, "tracker")
        new = self._register_copy(source, type(source)() if has_tracker else copy.copy(source))
        new.clear()
        if isinstance(source, dict):
            new.update({self.copy_value(key): self.copy_value(source[key]) for key in source})
        else:
            items = [self.copy_value(item) for item in source]
            new.extend(items) if isinstance(new, list) else new.update(items)
        if has_tracker:
            new.tracker = self.copy_value(source.tracker)
        return new

    def _copy_callable(self, value: Any) -> Any:
        """Rebind a method, partial or closure that refers to a part of the model."""

        def refers_to_model(*references: Any) -> bool:
            return any(id(leaf) in self._member_ids for leaf in _flatten_containers(references))

        if inspect.ismethod(value) and refers_to_model(value.__self__):
            return types.MethodType(value.__func__, self.copy_value(value.__self__))
        if isinstance(value, functools.partial):
            function, args, keywords = self.copy_value((value.func, value.args, value.keywords))
            return functools.partial(function, *args, **keywords)
        if not inspect.isfunction(value):
            return value
        cells = value.__closure__ or ()
        stale = [c != types.CellType() and refers_to_model(c.cell_contents) for c in cells]
        if not any(stale):
            return value
        closure = tuple(
            types.CellType(self.copy_value(cell.cell_contents)) if is_stale else cell
            for cell, is_stale in zip(cells, stale, strict=True)
        )
        new = types.FunctionType(
            value.__code__, value.__globals__, None, value.__defaults__, closure
        )
        new.__kwdefaults__ = value.__kwdefaults__
        return functools.update_wrapper(new, value)

    def _copy_graph(self, source: keras.Model) -> keras.Model:
        """Call the copies of the layers anew, so that masks and the saved config are right."""
        new = self._register_copy(source, _allocate_operation(type(source)))
        if isinstance(source, keras.Sequential):
            layers = []
            for layer in source._layers:
                layers += [*self._before.pop(id(layer), ()), self._copy_graph_layer(layer)]
                layers += self._after.get(id(layer), ())
            keras.Sequential.__init__(new, layers, name=source.name)
        else:
            inputs, tensors = [], []
            for tensor in source.inputs:
                layer = tensor._keras_history.operation
                inputs.append(self._copy_graph_layer(layer).output)
                tensors.append(_apply_layers(self._after.get(id(layer), ()), inputs[-1]))
            outputs = source._run_through_graph(tensors, lambda op: op, self._call_copy)
            for operation in source.operations:
                self._before.pop(id(operation), None)
            inputs = tree.pack_sequence_as(source.input, inputs)
            Functional.__init__(new, inputs, outputs, name=source.name)
            new.output_names = list(source.output_names)  # Losses can be keyed by these names.
        new._trainable, new._dtype_policy = source.trainable, source.dtype_policy
        new.activity_regularizer = source.activity_regularizer
        self._copy_added_attributes(source, new)
        return new

    def _copy_graph_layer(self, layer: keras.Layer) -> keras.Layer:
        if isinstance(layer, keras.layers.InputLayer):
            return keras.layers.InputLayer.from_config(layer.get_config())
        return self.copy_value(layer)

    def _call_copy(self, operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        new = self.copy_value(operation)
        if type(new) is not type(operation):
            parameters = inspect.signature(new.call).parameters
            kwargs = {name: value for name, value in kwargs.items() if name in parameters}
        if id(operation) in self._before:
            args = (_apply_layers(self._before[id(operation)], args[0]), *args[1:])
        return _apply_layers(self._after.get(id(operation), ()), new(*args, **kwargs))

    def _copy_added_attributes(self, source: keras.Model, new: keras.Model) -> None:
        """Copy what a subclass of a Functional or Sequential model has added to it."""
        self._register_copy(source._tracker, new._tracker)
        was_locked, new._tracker.locked = new._tracker.locked, False
        for name, value in {**vars(source), **vars(source).get("_modules", {})}.items():
            is_internal = name in (*_RESET_ATTRIBUTES, "_compiled_trainable_state", "_torch_params")
            if not (is_internal or name.startswith("_self_") or hasattr(new, name)):
                setattr(new, name, self.copy_value(value))
        new._tracker.locked = was_locked

    def _wrap_calls(self, layers: Sequence[keras.Layer]) -> None:
        """Apply the `before` layers that no graph has received, inside their target's `call`."""
        for layer in layers:
            if id(layer) in self._before:
                _prepend_layers(self.copy_value(layer), self._before.pop(id(layer)))

    def _copy_optimizer(self, source: keras.Optimizer) -> keras.Optimizer:
        # A schedule need not be serializable, so `get_config` is called on a view without it.
        view = object.__new__(type(source))
        vars(view).update(vars(source))
        overrides = {}
        if isinstance(source, keras.optimizers.LossScaleOptimizer):
            vars(view)["inner_optimizer"] = keras.optimizers.SGD()
            overrides["inner_optimizer"] = self.copy_value(source.inner_optimizer)
        elif not isinstance(source._learning_rate, keras.Variable):
            vars(view)["_learning_rate"] = None
            overrides["learning_rate"] = source._learning_rate
        config = view.get_config()
        new = type(source)(**config | overrides) if overrides else type(source).from_config(config)
        if hasattr(source, "_exclude_from_weight_decay"):
            variables = [value for value in self._sources if isinstance(value, keras.Variable)]
            excluded = source._exclude_from_weight_decay
            new._exclude_from_weight_decay_pattern = source._exclude_from_weight_decay_pattern
            new._exclude_from_weight_decay = {
                new._var_key(self.copy_value(v))
                for v in variables
                if source._var_key(v) in excluded
            }
        return new


def _allocate_operation(operation_class: Any) -> Any:
    """Return an uninitialized instance, whose `build` Keras has wrapped."""
    return operation_class.__new__(operation_class)


def _flatten_containers(value: Any) -> list[Any]:
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in _flatten_containers(item)]
    return [value]


def _apply_layers(layers: Sequence[keras.Layer], x: Any) -> Any:
    return functools.reduce(lambda x, layer: layer(x), layers, x)


def _prepend_layers(target: keras.Layer, layers: Sequence[keras.Layer]) -> None:
    call = target.call

    @functools.wraps(call)
    def call_with_prefix(inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return call(_apply_layers(layers, inputs), *args, **kwargs)

    was_locked, target._tracker.locked = target._tracker.locked, False
    target.inserted_layers = list(layers)
    target._tracker.locked = was_locked
    target.call = call_with_prefix


def build_symbolically(model: keras.Model, batch: tuple[Any, ...]) -> None:
    """Create the variables of the layers, loss, metrics and optimizer, without computing a step."""

    def convert_to_placeholder(array: Any) -> keras.KerasTensor:
        dtype = "string" if array.dtype == object else array.dtype.name
        if keras.backend.backend() == "jax":
            dtype = sys.modules["jax"].dtypes.canonicalize_dtype(dtype).name
        return keras.KerasTensor(array.shape, dtype)

    model._symbolic_build(data_batch=tree.map_structure(convert_to_placeholder, batch))


def get_inner_optimizer(model: keras.Model) -> keras.Optimizer:
    return getattr(model.optimizer, "inner_optimizer", model.optimizer)


def get_learning_rate(optimizer: keras.Optimizer, step: int) -> float:
    rate = optimizer._learning_rate
    if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule):
        return float(keras.ops.convert_to_numpy(rate(step)))
    return float(keras.ops.convert_to_numpy(optimizer.learning_rate))


def is_weight_decayed(optimizer: keras.Optimizer, variable: keras.Variable) -> bool:
    """Return whether `exclude_from_weight_decay` has left `variable` subject to weight decay."""
    pattern = getattr(optimizer, "_exclude_from_weight_decay_pattern", None)
    excluded = getattr(optimizer, "_exclude_from_weight_decay", ())
    return optimizer._var_key(variable) not in excluded and not (
        pattern and pattern.search(variable.name)
    )
