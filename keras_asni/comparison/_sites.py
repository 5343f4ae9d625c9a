"""Where a model's noise goes."""

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import layers

from keras_asni._keras_internals import get_graph_nodes, get_sublayers
from keras_asni.layers import MarginalizedDense
from keras_asni.layers._noise import NoiseLayer

INPUT = "input"
"""The name that selects the model's inputs in `sites`."""

_MARKER_TYPES = (layers.Dropout, layers.GaussianDropout, layers.AlphaDropout, NoiseLayer)
_ATTENTION_TYPES = (layers.MultiHeadAttention, layers.GroupQueryAttention)
_SCALING_TYPES = (layers.Normalization, layers.Rescaling, layers.Flatten, layers.Reshape)
# These layers need exact input values.
_LOOKUP_TYPES = (
    *(layers.Embedding, layers.Masking, layers.CategoryEncoding),
    *(layers.IntegerLookup, layers.Hashing),
)


class SiteKind(enum.Enum):
    HIDDEN = enum.auto()  # A marker, which each hidden noise replaces.
    INPUT_MARKER = enum.auto()  # A marker on the input, which only `original` keeps.
    INPUT = enum.auto()  # Input noise goes after this layer, or before a subclassed model.
    MARGINALIZED = enum.auto()


@dataclass(frozen=True)
class Site:
    """A layer, by its index in `list_layers`. Automatic names differ between a builder's models."""

    name: str
    kind: SiteKind
    index: int


def list_layers(model: keras.Model) -> list[tuple[str, keras.Layer, bool]]:
    """Return the model and each layer in it once, with its path and whether it is trainable."""
    entries = {}

    def visit_layer(layer: keras.Layer, path: str, is_trainable: bool) -> None:
        if id(layer) not in entries:
            entries[id(layer)] = path, layer, is_trainable
            # The `dropout` argument of an attention layer is part of the model.
            for child in () if isinstance(layer, _ATTENTION_TYPES) else _list_children(layer):
                child_path = f"{path}/{child.name}".lstrip("/")
                visit_layer(child, child_path, is_trainable and child.trainable)

    visit_layer(model, "", True)
    return list(entries.values())


def find_sites(
    model: keras.Model,
    batch: tuple[Any, ...],
    names: Sequence[str] | None,
    markers: Sequence[keras.Layer] | None,
    has_sparse_inputs: bool,
) -> list[Site]:
    """Return the sites that `names` selects, or the default ones.

    Args:
        model: A built model.
        batch: One batch of its data.
        names: The `sites` argument of `compare`.
        markers: The layers that a builder got from `noise()`, or None if Dropout layers mark sites.
        has_sparse_inputs: Whether the inputs are sparse, so that they can take no noise.
    """
    entries = list_layers(model)
    input_layers = [] if has_sparse_inputs else list(_find_input_layers(model, batch[0]))
    input_consumers = [c for layer in input_layers for c in _find_consumers(model, layer)]
    candidates, defaults = [], []
    for index, (path, layer, is_trainable) in enumerate(entries):
        is_marker = isinstance(layer, _MARKER_TYPES) if markers is None else layer in markers
        if layer in input_layers:
            site = Site(INPUT, SiteKind.INPUT, index)
        elif is_marker:
            kind = SiteKind.INPUT_MARKER if layer in input_consumers else SiteKind.HIDDEN
            site = Site(path, kind, index)
        elif isinstance(layer, MarginalizedDense) and markers is None:
            site = Site(path, SiteKind.MARGINALIZED, index)
        else:
            continue
        candidates.append(site)
        is_default = is_trainable and not _is_stochastic_depth(layer)
        if is_default or markers is not None or site.kind is SiteKind.INPUT:
            defaults.append(site)
    sites = defaults if names is None else _select_sites(candidates, names)
    if any(site.kind is SiteKind.HIDDEN for site in sites) and INPUT in (s.name for s in sites):
        return sites
    # A marker on the input is tuned separately only if there are both kinds of site.
    return [
        Site(site.name, SiteKind.HIDDEN, site.index) if site.kind is SiteKind.INPUT_MARKER else site
        for site in sites
    ]


def is_input_marker(model: keras.Model, site: Site, sites: Sequence[Site]) -> bool:
    """Return whether the marker at `site` directly follows an input site."""
    entries = list_layers(model)
    inputs = [entries[other.index][1] for other in sites if other.kind is SiteKind.INPUT]
    return any(entries[site.index][1] in _find_consumers(model, layer) for layer in inputs)


def _select_sites(candidates: list[Site], names: Sequence[str]) -> list[Site]:
    def is_match(site: Site, name: str) -> bool:
        if name == INPUT:
            return site.kind is SiteKind.INPUT
        return site.kind is not SiteKind.INPUT and f"/{name}/" in f"/{site.name}/"

    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"`sites` must be a list of layer names. Received: sites={names!r}")
    if unknown := [name for name in names if not any(is_match(s, name) for s in candidates)]:
        raise ValueError(
            f"`sites` names {unknown}, but the model's sites are "
            f"{list(dict.fromkeys(site.name for site in candidates))}. In a builder, give the "
            "layers a `name`, since automatic names change with each call."
        )
    return [site for site in candidates if any(is_match(site, name) for name in names)]


def _is_stochastic_depth(layer: keras.Layer) -> bool:
    """Return whether `layer` drops whole examples, as on the branch of a residual block."""
    noise_shape = getattr(layer, "noise_shape", None)
    return noise_shape is not None and set(noise_shape[1:]) == {1}


def _list_children(layer: keras.Layer) -> list[keras.Layer]:
    if isinstance(layer, keras.Sequential):  # It also tracks a Functional model of its layers.
        inputs = [node.operation for node in _get_nodes(layer) if node.is_input]
        return [*inputs, *layer.layers]
    return get_sublayers(layer, recursive=False)


def _get_nodes(model: keras.Model) -> list[Any]:
    if isinstance(model, keras.Sequential):
        model = getattr(model, "_functional", None)
    return get_graph_nodes(model) if isinstance(model, keras.Function) else []


def _find_consumers(model: keras.Model, layer: keras.Layer) -> list[Any]:
    nodes = _get_nodes(model)
    outputs = {id(tensor) for node in nodes if node.operation is layer for tensor in node.outputs}
    return [node.operation for node in nodes if outputs & set(map(id, node.input_tensors))]


def _find_input_layers(model: keras.Model, x: Any) -> Iterator[keras.Layer]:
    """Yield the layer that ends the scaling of each continuous input, or a subclassed model."""
    has_lookup = any(isinstance(layer, _LOOKUP_TYPES) for _, layer, _ in list_layers(model))
    nodes = _get_nodes(model)
    is_subclassed = not nodes and not isinstance(model, keras.Sequential)
    if is_subclassed and not has_lookup and isinstance(x, np.ndarray) and x.dtype.kind == "f":
        yield model
    for node in nodes:
        if not node.is_input or "float" not in node.outputs[0].dtype or node.operation.sparse:
            continue
        layer, consumers = node.operation, _find_consumers(model, node.operation)
        while len(consumers) == 1 and isinstance(consumers[0], _SCALING_TYPES):
            layer, consumers = consumers[0], _find_consumers(model, consumers[0])
        is_continuous = isinstance(layer, layers.Normalization) or all(
            isinstance(consumer, layers.Dense) for consumer in consumers
        )
        if is_continuous or not has_lookup:
            yield layer
