"""A setting as changes to the user's model, and as the code that makes those changes."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
from keras import layers

from keras_asni.comparison import _methods
from keras_asni.comparison._copying import ModelCopier, get_inner_optimizer, get_learning_rate
from keras_asni.comparison._methods import (
    INPUT_METHODS,
    MARGINALIZED,
    ORIGINAL,
    SEMI_SUPERVISED_PREFIX,
    WEIGHT_DECAY,
    Method,
)
from keras_asni.comparison._sites import Site, SiteKind, list_layers
from keras_asni.comparison._tunable_dropout import DROPOUT_TYPES, TunableDropout
from keras_asni.comparison._tuning import Setting
from keras_asni.layers import AdditiveASNI
from keras_asni.layers._noise import NoiseLayer

_DECAY_SCALE = 3
"""Weight decay at `lam` alone would shrink a weight by `exp(-_DECAY_SCALE * lam)` over a run."""


@dataclass
class ModelEdit:
    """The changes that a setting makes to a template. The keys are the ids of its layers."""

    replacements: dict[int, keras.Layer] = field(default_factory=dict)
    before: dict[int, list[keras.Layer]] = field(default_factory=dict)
    after: dict[int, list[keras.Layer]] = field(default_factory=dict)
    marginalized_lams: list[tuple[keras.Layer, float]] = field(default_factory=list)
    weight_decay: float | None = None
    is_semi_supervised: bool = False

    def list_new_layers(self) -> list[keras.Layer]:
        inserted = [*self.before.values(), *self.after.values()]
        return [*self.replacements.values(), *(layer for group in inserted for layer in group)]

    def describe_structure(self) -> Hashable | None:
        """Return a key shared by edits that differ in strengths only, or None if unknown."""
        configs = []
        for layer in self.list_new_layers():
            if not isinstance(layer, NoiseLayer | TunableDropout | layers.Identity):
                return None
            configs.append(
                (type(layer).__qualname__, repr({**layer.get_config(), "name": "", "lam": 0}))
            )
        return tuple(configs), len(self.before), len(self.after), self.weight_decay is None

    def apply_to(self, template: keras.Model) -> tuple[keras.Model, ModelCopier]:
        """Return a copy of `template` with the new layers. Strengths are assigned separately."""
        copier = ModelCopier(self.replacements, self.before, self.after)
        return copier.copy_model(template), copier


@dataclass(frozen=True)
class Regularizers:
    """The methods of one comparison, at the sites of one model.

    Attributes:
        methods: The noise for the hidden sites, by name.
        step_count: The number of training steps in a run, which sets the scale of weight decay.
    """

    sites: list[Site]
    methods: dict[str, Method]
    step_count: int

    def has_site(self, kind: SiteKind) -> bool:
        return any(site.kind is kind for site in self.sites)

    def create_edit(self, template: keras.Model, setting: Setting, is_tunable: bool) -> ModelEdit:
        """Return the changes for `setting`. With `is_tunable`, dropout rates are variables."""
        edit = ModelEdit(is_semi_supervised=setting.method.startswith(SEMI_SUPERVISED_PREFIX))
        if setting.method == ORIGINAL:
            return edit
        lams = {name.removeprefix(SEMI_SUPERVISED_PREFIX): lam for name, lam in setting.lams}
        hidden = next((name for name in lams if name in self.methods), None)
        input_method = next((name for name in lams if name in INPUT_METHODS), None)

        def prepare_layer(layer: keras.Layer, target: keras.Layer, name: str) -> keras.Layer:
            layer.name, layer.dtype_policy = name, target.dtype_policy
            is_dropout = type(layer) in DROPOUT_TYPES and layer.rate < 1
            return TunableDropout(layer) if is_tunable and is_dropout else layer

        all_layers = [layer for _, layer, _ in list_layers(template)]
        for site in self.sites:
            target = all_layers[site.index]
            if site.kind in (SiteKind.HIDDEN, SiteKind.INPUT_MARKER):
                new = layers.Identity()
                if hidden and site.kind is SiteKind.HIDDEN:
                    new = self._create_hidden_layer(hidden, lams[hidden], target)
                edit.replacements[id(target)] = prepare_layer(new, target, target.name)
            elif site.kind is SiteKind.MARGINALIZED:
                edit.marginalized_lams.append((target, lams.get(MARGINALIZED, 0.0)))
                if hidden and not self.has_site(SiteKind.HIDDEN):
                    new = self.methods[hidden](lams[hidden])
                    edit.before[id(target)] = [prepare_layer(new, target, f"{target.name}_noise")]
            elif input_method:
                new_layers = INPUT_METHODS[input_method](lams[input_method])
                (edit.before if target is template else edit.after)[id(target)] = [
                    prepare_layer(new, template, f"{target.name}_noise_{index}")
                    for index, new in enumerate(new_layers)
                ]
        if WEIGHT_DECAY in lams:
            edit.weight_decay = self._compute_weight_decay(template, lams[WEIGHT_DECAY])
        return edit

    def describe_setting(self, template: keras.Model, setting: Setting) -> str:
        """Return the changes for `setting` as an instruction, with their code."""
        edit, entries = self.create_edit(template, setting, False), list_layers(template)
        names_by_action: dict[str, list[str]] = {}
        for site in self.sites:
            target, action = entries[site.index][1], None
            if id(target) in edit.replacements:
                new = edit.replacements[id(target)]
                action = "remove {}"
                if not isinstance(new, layers.Identity):
                    action = f"replace {{}} with {self._format_layers([new], setting)}"
            for position, inserted in {"before": edit.before, "after": edit.after}.items():
                if id(target) in inserted:
                    position = (
                        "to" if site.kind is SiteKind.INPUT and target is template else position
                    )
                    action = (
                        f"add {self._format_layers(inserted[id(target)], setting)} {position} {{}}"
                    )
            if action:
                is_input = target is template or isinstance(target, layers.InputLayer)
                name = "the input" if is_input else f"`{entries[site.index][0]}`"
                names_by_action.setdefault(action, []).append(name)
        steps = [
            action.replace("{}", ", ".join(dict.fromkeys(names)))
            for action, names in names_by_action.items()
        ]
        steps += [f"set `lam={lam:g}` in `{layer.name}`" for layer, lam in edit.marginalized_lams]
        if edit.weight_decay is not None:
            steps.append(f"pass `weight_decay={edit.weight_decay:g}` to the optimizer")
        steps.sort(key=lambda step: step.startswith("remove"))
        if edit.is_semi_supervised:
            steps.append("train `SemiSupervisedModel(model)` with `x_unlabeled`")
        return ", and ".join(steps)

    def _create_hidden_layer(self, name: str, lam: float, marker: keras.Layer) -> keras.Layer:
        layer = self.methods[name](lam)
        if name != "dropout" or not isinstance(marker, layers.Dropout):
            return layer
        if type(marker) in DROPOUT_TYPES:  # This keeps a spatial kind, or a `noise_shape`.
            return type(marker).from_config({**marker.get_config(), "rate": layer.rate})
        return layers.Dropout(layer.rate, noise_shape=marker.noise_shape)

    def _compute_weight_decay(self, template: keras.Model, lam: float) -> float:
        optimizer = get_inner_optimizer(template)
        steps = np.linspace(0, self.step_count, 9, dtype=int)[1::2].tolist()
        learning_rate = max(np.mean([get_learning_rate(optimizer, step) for step in steps]), 1e-12)
        return float(f"{-math.expm1(-_DECAY_SCALE * lam / self.step_count) / learning_rate:.2g}")

    def _format_layers(self, new_layers: list[keras.Layer], setting: Setting) -> str:
        for name, lam in setting.lams:
            name = name.removeprefix(SEMI_SUPERVISED_PREFIX)
            is_custom = name in self.methods and self.methods[name] is not _methods.METHODS.get(
                name
            )
            if is_custom and "_noise_" not in new_layers[0].name:
                return f"`methods[{name!r}]({lam:g})`"
        return " and ".join(f"`{_format_layer(layer)}`" for layer in new_layers)


def _format_layer(layer: Any) -> str:
    if isinstance(layer, NoiseLayer):
        is_unshrunk = isinstance(layer, AdditiveASNI) and layer.shrinkage == 0
        return f"{type(layer).__name__}({layer.lam:.3g}{', shrinkage=0' * is_unshrunk})"
    arguments = f"{layer.rate:.3g}"
    if type(layer) is layers.Dropout and layer.noise_shape:
        arguments += f", noise_shape={layer.noise_shape}"
    return f"keras.layers.{type(layer).__name__}({arguments})"
