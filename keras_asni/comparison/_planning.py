"""Which methods a comparison tries, on which seeds, and which differences it tests."""

from collections.abc import Collection, Sequence
from typing import Any

import keras

from keras_asni._trials.selection import Criterion
from keras_asni.comparison import _methods
from keras_asni.comparison._claims import BEST_IID, BEST_SUPERVISED, Pair
from keras_asni.comparison._methods import (
    DEFAULT_INPUT_METHODS,
    IID,
    INPUT_METHODS,
    MARGINALIZED,
    NONE,
    ORIGINAL,
    SEMI_SUPERVISED_PREFIX,
    WEIGHT_DECAY,
    resolve_grids,
)
from keras_asni.comparison._runs import Experiment
from keras_asni.comparison._sites import SiteKind, is_input_marker
from keras_asni.comparison._tuning import COMBINED, LamSearch, SeedGroup

_DEFAULT_SEARCH_SEED_COUNT = 3


def group_seeds(seed_count: int, fold_count: int, search_seed_count: int | None) -> list[SeedGroup]:
    """Return the seeds of each fold. Seed `i` has the fold `i % fold_count`."""
    seeds = [range(fold, seed_count, fold_count) for fold in range(fold_count)]
    return [SeedGroup(s[: search_seed_count or _DEFAULT_SEARCH_SEED_COUNT], s) for s in seeds]


def create_search(
    experiment: Experiment,
    excluded_names: Collection[str],
    lams: Any,
    seed_groups: Sequence[SeedGroup],
    criterion: Criterion,
    has_unlabeled: bool,
) -> LamSearch:
    """Return the search over every method that has a site in the model."""
    source, regularizers = experiment.source, experiment.regularizers
    template, sites = source.get_template(0), regularizers.sites
    has_marginalized_site = regularizers.has_site(SiteKind.MARGINALIZED)
    markers = [site for site in sites if site.kind is SiteKind.HIDDEN]
    hidden = list(regularizers.methods) if markers or has_marginalized_site else []
    for name, method in regularizers.methods.items():
        if not hidden and method is not _methods.METHODS.get(name):
            raise ValueError(
                f"The model has no Dropout layer to mark where `methods[{name!r}]` goes. Add one."
            )
    inputs = list(INPUT_METHODS if has_unlabeled else DEFAULT_INPUT_METHODS)
    inputs *= regularizers.has_site(SiteKind.INPUT)
    # If the markers are on the input, the hidden methods already try dropout there.
    has_input_markers = any(is_input_marker(template, site, sites) for site in markers)
    if has_input_markers:
        inputs = [name for name in inputs if name != "input_dropout"]
    names = [*hidden, *[MARGINALIZED] * has_marginalized_site, *inputs]
    names += [WEIGHT_DECAY] * isinstance(template.optimizer, keras.Optimizer)
    grids = resolve_grids([name for name in names if name not in excluded_names], lams)
    if has_unlabeled:
        noises = [name for name in (*hidden, *inputs) if name in grids]
        if not noises:
            raise ValueError("`x_unlabeled` needs a site for noise. Add a Dropout layer.")
        grids |= {SEMI_SUPERVISED_PREFIX + name: grids[name] for name in noises}
    for name in hidden:
        method = regularizers.methods[name]
        for lam in grids[name]:
            if not isinstance(layer := method(lam), keras.Layer) or layer is method(lam):
                raise TypeError(f"Method {name!r} must return a new layer at every call: {layer!r}")

    combined = tuple([name for name in group if name in grids] for group in (inputs, hidden))
    if has_input_markers or COMBINED in excluded_names or not all(combined):
        combined = ()
    has_original = source.has_original and any(site.kind is not SiteKind.INPUT for site in sites)
    return LamSearch([NONE, *[ORIGINAL] * has_original], grids, combined, seed_groups, criterion)


def list_tested_pairs(search: LamSearch) -> list[Pair]:
    """Pair structured with i.i.d. noise, and semi-supervised with supervised training."""
    pairs = []
    for name in search.grids:
        if name.startswith(SEMI_SUPERVISED_PREFIX):
            pairs.append((name, BEST_SUPERVISED))
        elif name in INPUT_METHODS:
            is_comparable = name != "input_dropout" and "input_dropout" in search.grids
            pairs += [(name, "input_dropout")] * is_comparable
        elif name not in (*IID, WEIGHT_DECAY) and search.grids.keys() & IID:
            pairs.append((name, BEST_IID))
    return pairs
