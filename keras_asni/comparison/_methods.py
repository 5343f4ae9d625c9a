"""The kinds of noise that are compared, and their grids of strengths."""

from collections.abc import Callable, Hashable, Iterable, Mapping

import keras

from keras_asni._trials.grid_search import Grid, Run
from keras_asni._validation import validate_float
from keras_asni.comparison._tuning import COMBINED
from keras_asni.layers import ASNI, AdditiveASNI, LocalASNI
from keras_asni.layers._noise import NoiseLayer

type Method = Callable[[float], keras.Layer]
"""Returns a new noise layer for a given `lam`."""

NONE, ORIGINAL = "none", "original"
IID = ("dropout", "gaussian")
WEIGHT_DECAY, MARGINALIZED = "weight_decay", "marginalized"
SEMI_SUPERVISED_PREFIX = "semi_"
ADDITIVE_LAM_RATIO = 0.15
"""The `lam` of additive noise on the input, as a fraction of that of the dropout after it."""


def _create_dropout(lam: float) -> keras.Layer:
    return keras.layers.Dropout(lam / (1 + lam))


def _create_gaussian_dropout(lam: float) -> keras.Layer:
    return keras.layers.GaussianDropout(lam / (1 + lam))


PAPER_METHODS: dict[str, Method] = {
    "dropout": _create_dropout,
    "gaussian": _create_gaussian_dropout,
    "asni": ASNI,
}
METHODS: dict[str, Method] = {**PAPER_METHODS, "additive": AdditiveASNI}

INPUT_METHODS: dict[str, Callable[[float], list[keras.Layer]]] = {
    "input_dropout": lambda lam: [_create_dropout(lam)],
    "input_additive": lambda lam: [
        AdditiveASNI(ADDITIVE_LAM_RATIO * lam, shrinkage=0),
        _create_dropout(lam),
    ],
    "input_local": lambda lam: [LocalASNI(lam)],
}
DEFAULT_INPUT_METHODS = ("input_dropout", "input_additive")
"""Any other input method is tried only with unlabeled rows."""

# Dropout rates from 3 % to 75 %. ASNI's noise variance is `lam` times the activations' variance,
# which is not known in advance, so its grid has a wider range.
_DEFAULT_GRID: Grid = (0.03, 0.1, 0.3, 1.0, 3.0)
_ASNI_GRID: Grid = (0.001, 0.01, 0.1, 1.0, 10.0)


def get_method_variant(methods: Mapping[str, Method], run: Run) -> Hashable:
    """Return a key that is equal for runs whose noise layers differ in variable values only."""
    layer = None if run.lam is None else methods[run.method](run.lam)
    if isinstance(layer, NoiseLayer):
        return run.method, repr({**layer.get_config(), "name": "", "lam": 0})
    return run.method, run.lam


def resolve_methods(
    extra_methods: Mapping[str, Method | None] | None,
) -> tuple[dict[str, Method], set[str]]:
    """Return the methods for hidden sites, and the names that `extra_methods` excludes."""
    other_names = (*INPUT_METHODS, WEIGHT_DECAY, MARGINALIZED, COMBINED)
    methods, excluded_names = dict(METHODS), set()
    for name, method in (extra_methods or {}).items():
        if method is None and name in (*PAPER_METHODS, "additive", *other_names):
            methods.pop(name, None)
            excluded_names.add(name)
        elif (
            not isinstance(name, str)
            or name in (NONE, ORIGINAL, *IID, *other_names)
            or name.startswith(SEMI_SUPERVISED_PREFIX)
        ):
            raise ValueError(f"`methods` cannot use the name {name!r}. Choose another string.")
        elif isinstance(method, keras.Layer) or not callable(method):
            raise TypeError(
                f"`methods[{name!r}]` must be a function from lam to a new layer, such as "
                f"`lambda lam: ASNI(lam, normalize=True)`. Received: {method!r}"
            )
        else:
            methods[name] = method
    return methods, excluded_names


def resolve_grids(
    names: Iterable[str], lams: Iterable[float] | Mapping[str, Iterable[float]] | None
) -> dict[str, Grid]:
    """Return the grid of each method in `names`."""
    grids = {name: _ASNI_GRID if name == "asni" else _DEFAULT_GRID for name in names}
    if lams is None:
        return grids
    if not isinstance(lams, Mapping):
        return dict.fromkeys(grids, _validate_grid(lams))
    followers = ("additive", *INPUT_METHODS, WEIGHT_DECAY, MARGINALIZED)
    if unknown := set(lams) - {*grids, *PAPER_METHODS, *followers}:
        raise ValueError(f"`lams` names {sorted(unknown)}, but the methods are {list(grids)}.")
    given = {name: _validate_grid(values) for name, values in lams.items()}
    given = dict.fromkeys(followers, given.get("dropout", _DEFAULT_GRID)) | given
    grids = {name: given.get(name, grid) for name, grid in grids.items()}
    sizes = {name: len(grid) for name, grid in grids.items()}
    if len(set(sizes.values())) > 1:
        raise ValueError(
            f"`lams` must give every method a grid of the same size, so that all get equal tuning. "
            f"Received sizes: {sizes}"
        )
    return grids


def _validate_grid(values: Iterable[float]) -> Grid:
    if not isinstance(values, Iterable):
        raise TypeError(f"`lams` must hold a list of strengths. Received: {values!r}")
    grid = sorted(validate_float("lams", value) for value in values)
    if not grid or grid[0] == 0 or len(set(grid)) < len(grid):
        raise ValueError(f"`lams` must hold distinct positive strengths. Received: {grid}")
    return tuple(grid)
