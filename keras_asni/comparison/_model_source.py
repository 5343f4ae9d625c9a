"""The user's model or builder, as an untrained template for each seed."""

import inspect
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import layers

from keras_asni._keras_internals import get_compile_arguments, get_sublayers
from keras_asni._seeds import derive_seed
from keras_asni.comparison import _probe
from keras_asni.comparison._copying import ModelCopier, build_symbolically
from keras_asni.comparison._fingerprint import compute_fingerprint
from keras_asni.comparison._sites import Site, SiteKind, find_sites, list_layers
from keras_asni.comparison._snapshot import ModelSnapshot
from keras_asni.layers import ASNI

_BUILDER_HINT = "Pass a function `build()` that returns the compiled model."


class ModelSource:
    """Provides the model that each run copies. It can be sent to other processes.

    Seeds whose models differ in their weights only share a template, and thus a traced step.

    Attributes:
        has_original: Whether there is a model as given, with noise layers of its own.
        is_trained: Whether the model appears to have been trained.
        sites: Where the noise goes.
        example_outputs: The model's outputs for `batch`.
        unmasked_layer_names: The layers that discard a mask in the user's model, but not here.
    """

    def __init__(
        self,
        model: Any,
        batch: tuple[Any, ...],
        seed_count: int,
        site_names: Any = None,
        has_sparse_inputs: bool = False,
    ) -> None:
        self.batch = batch
        self._floatx, self._policy = keras.config.floatx(), keras.config.dtype_policy().name
        self._templates: dict[int, keras.Model] = {}
        self._masking_indices: list[int] = []
        self._template_seeds = dict.fromkeys(range(seed_count), 0)
        self._initial_weights: dict[int, list[Any]] = {}
        self._is_instance = isinstance(model, keras.Model)
        has_fixed_weights = self._is_instance and model.built
        self._builder: Any = _create_copier(model) if self._is_instance else model
        self.has_original = not _takes_noise(self._builder)

        template, markers = self._build_model(0)
        self._templates[0] = template
        self.example_outputs, behavior = _probe.run_forward_pass(template, batch[0])
        if has_fixed_weights:
            _validate_copy(model, batch[0], behavior)
        _validate_independence(model if has_fixed_weights else template, batch[0], behavior)
        self.is_trained = _probe.is_trained(model if has_fixed_weights else template)
        self.sites = find_sites(template, batch, site_names, markers, has_sparse_inputs)
        if markers is not None and not any(
            layer in markers for _, layer, _ in list_layers(template)
        ):
            raise ValueError("The builder never called `noise()`, or did not use its layer.")
        for seed in range(1 if has_fixed_weights else seed_count):
            self._register_seed(seed, self._build_model(seed)[0] if seed else template)
        self._masking_indices = _find_masking_changes(template, self.sites, batch)
        entries = list_layers(template)
        self.unmasked_layer_names = [entries[index][0] for index in self._masking_indices]
        for template in self._templates.values():
            self._enable_masking(template)

    def get_template_seed(self, seed: int) -> int:
        return self._template_seeds[seed]

    def get_template(self, seed: int) -> keras.Model:
        """Return a model that, with `get_initial_weights(seed)`, is the model of `seed`."""
        keras.config.set_floatx(self._floatx)  # A worker process starts from Keras's defaults.
        keras.config.set_dtype_policy(self._policy)
        if (template_seed := self._template_seeds[seed]) not in self._templates:
            self._templates[template_seed] = self._build_model(template_seed)[0]
        return self._templates[template_seed]

    def get_initial_weights(self, seed: int) -> list[Any]:
        return self._initial_weights.get(seed) or self._initial_weights[0]

    def prepare_for_workers(self) -> None:
        """Make a model instance picklable, and check that the result trains as the original."""
        if not self._is_instance:
            return
        message = f"Use `n_jobs=1`. Or: {_BUILDER_HINT}"
        if len(self._templates) > 1:
            raise ValueError(f"This model differs between seeds, and cannot be saved. {message}")
        try:
            snapshot = ModelSnapshot(self._templates[0])
            restored = snapshot()
        except (NotImplementedError, TypeError, ValueError) as error:
            raise ValueError(f"Keras cannot save and load this model. {message}") from error
        copies = [ModelCopier().copy_model(model) for model in (self._templates[0], restored)]
        if not _probe.are_close(*(_probe.run_training_step(model, self.batch) for model in copies)):
            raise ValueError(
                "This model trains differently after Keras saves and loads it, as happens with "
                f"`exclude_from_weight_decay` or a variable's regularizer. {message}"
            )
        self._builder = snapshot

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_templates": {}}

    def _build_model(self, seed: int) -> tuple[keras.Model, list[keras.Layer] | None]:
        """Return the builder's model, and the layers that it got from `noise()`."""
        markers: list[keras.Layer] = []

        def create_marker() -> keras.Layer:
            markers.append(layers.Dropout(0.0, name=f"noise_{len(markers)}"))
            return markers[-1]

        keras.utils.set_random_seed(derive_seed(seed))
        model = self._builder() if self.has_original else self._builder(create_marker)
        _validate_model(model)
        if not all(layer.built for _, layer, _ in list_layers(model)):
            model(self.batch[0])
        self._enable_masking(model)
        return model, None if self.has_original else markers

    def _register_seed(self, seed: int, model: keras.Model) -> None:
        # A worker's builder cannot reproduce these: on Dask, other threads draw from its stream.
        self._initial_weights[seed] = [np.array(weight) for weight in model.get_weights()]
        template, x = self._templates[0], self.batch[0]
        if model is template:
            return
        if _describe_structure(model) == _describe_structure(template):
            overrides = list(zip(template.weights, self._initial_weights[seed], strict=True))
            expected = _probe.run_forward_pass(model, x)[1]
            if _probe.are_close(_probe.run_forward_pass(template, x, overrides)[1], expected):
                return
        self._template_seeds[seed], self._templates[seed] = seed, model

    def _enable_masking(self, model: keras.Model) -> None:
        entries = list_layers(model)
        for index in self._masking_indices:
            entries[index][1].supports_masking = True


def _create_copier(model: keras.Model) -> Callable[[], keras.Model]:
    _validate_model(model)
    return lambda: ModelCopier().copy_model(model)


def _takes_noise(builder: Any) -> bool:
    if isinstance(builder, keras.Layer) or not callable(builder):
        raise TypeError(
            f"`model` must be a compiled Keras model or a builder. Received: {builder!r}"
        )
    return any(
        p.name == "noise" or (p.default is p.empty and p.kind < p.VAR_POSITIONAL)
        for p in inspect.signature(builder).parameters.values()
    )


def _validate_model(model: Any) -> None:
    if not isinstance(model, keras.Model):
        raise TypeError(f"The builder must return a compiled Keras model. Received: {model!r}")
    if not model.compiled:
        raise ValueError("The model must be compiled: `compare` uses its optimizer and its loss.")
    if "training" not in inspect.signature(model.call).parameters:
        raise ValueError(
            f"{type(model).__name__}.call needs a `training` argument. Without one, Keras never "
            "enables any noise, Dropout included."
        )


def _validate_copy(original: keras.Model, x: Any, copy_behavior: Any) -> None:
    if not _probe.are_close(_probe.run_forward_pass(original, x)[1], copy_behavior):
        raise ValueError(
            f"A copy of this model has other outputs or penalties than the model. {_BUILDER_HINT}"
        )


def _validate_independence(template: keras.Model, x: Any, behavior: Any) -> None:
    """Raise unless a copy behaves as `template`, without reading the weights of `template`."""
    copy = ModelCopier().copy_model(template)
    overrides = [(v, np.full(v.shape, np.nan, v.dtype)) for v in template.trainable_weights]
    if not _probe.are_close(_probe.run_forward_pass(copy, x, overrides)[1], behavior):
        raise ValueError(
            "`compare` cannot copy this model, because its code reaches a layer through a global "
            "variable or a plain object. Make each layer an attribute of the layer that calls it."
        )


def _describe_structure(model: keras.Model) -> Any:
    layer_types = [type(layer).__qualname__ for _, layer, _ in list_layers(model)]
    shapes = [(variable.shape, variable.trainable) for variable in model.weights]
    return layer_types, shapes, compute_fingerprint(get_compile_arguments(model))


def _find_masking_changes(model: keras.Model, sites: list[Site], batch: Any) -> list[int]:
    """Return the indices of the layers on which this package's noise layers enable masking.

    They restore the mask behind a recurrent layer, and Dropout does not. If that differed between
    methods, the comparison would measure the mask and not the noise.
    """
    if not any(
        isinstance(layer, layers.Masking) or getattr(layer, "mask_zero", False)
        for layer in get_sublayers(model, recursive=True)
    ):
        return []
    all_layers = [layer for _, layer, _ in list_layers(model)]
    markers = [all_layers[site.index] for site in sites if site.kind is SiteKind.HIDDEN]
    copier = ModelCopier({id(marker): ASNI(0.1, name=marker.name) for marker in markers})
    build_symbolically(copier.copy_model(model), batch)
    return [
        index
        for index, layer in enumerate(all_layers)
        if not isinstance(layer, layers.InputLayer)
        and copier.copy_value(layer).supports_masking > layer.supports_masking
    ]
