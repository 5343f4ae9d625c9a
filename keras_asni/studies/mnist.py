"""The ASNI paper's Tables 3 and 4 and Figures 1 to 5, on MNIST (LeCun, Cortes and Burges)."""

from functools import partial
from pathlib import Path
from typing import Any

import keras

from keras_asni._trials.selection import Criterion
from keras_asni.comparison._data import Splits
from keras_asni.comparison._methods import PAPER_METHODS, Method
from keras_asni.comparison._model_factory import NoiseFactory
from keras_asni.layers import ASNI
from keras_asni.studies._datasets.images import load_images
from keras_asni.studies.paper import Reproduction
from keras_asni.studies.paper._config import (
    IMAGE_TABLE_COLUMNS,
    ExperimentConfig,
    compile_classifier,
    create_dense,
)
from keras_asni.studies.paper._confirmation import load_confirmation, run_confirmation
from keras_asni.studies.paper._study import load_study, run_study

SITES = ("input", "first", "second")
_WIDTHS = (32, 64, 256, 512, 1024)
_TRAINING = {"step_count": 10_000, "lams": (1e-3, 1e-2, 0.1, 1.0)}
# One run that stays at chance level would determine a mean.
_MEDIAN = Criterion("accuracy", higher_is_better=True, aggregate="median")
_SITE_TRAINING = {**_TRAINING, "lams": (1e-2, 0.1, 1.0)}


def _create_seed_options(search_seed_count: int, scored_seed_count: int) -> dict[str, Any]:
    """Select `lam` by the median of the first seeds, and score only the seeds after them."""
    return {
        "seed_count": search_seed_count + scored_seed_count,
        "search_seed_count": search_seed_count,
        "first_scored_seed": search_seed_count,
        "criterion": _MEDIAN,
    }


# `widths` and `sites` give the arguments of each experiment's `ExperimentConfig`.
# `shared_widths` also run `ASNI(shared=True)`. `confirm` has each experiment's seed count.
PROFILES: dict[str, dict[str, Any]] = {
    "quick": {
        "widths": {32: {**_TRAINING, "seed_count": 5, "search_seed_count": 1}},
        "shared_widths": (),
        "sites": {},
    },
    "paper": {
        "widths": {
            32: _TRAINING | _create_seed_options(3, 40),
            64: _TRAINING | _create_seed_options(3, 20),
            **dict.fromkeys((256, 512, 1024), _TRAINING | _create_seed_options(3, 12)),
        },
        "shared_widths": (32, 256),
        "sites": dict.fromkeys(SITES, _SITE_TRAINING | _create_seed_options(3, 3)),
    },
    "gpu": {
        "widths": {width: _TRAINING | _create_seed_options(5, 40) for width in _WIDTHS},
        "shared_widths": (32, 256),
        "sites": {site: _TRAINING | _create_seed_options(3, 5) for site in SITES},
    },
    "confirm": {"mnist-32": 20, "mnist-64": 20},
}

TABLE_3 = {
    32: (93.7, 94.2, 94.4, 95.8),
    64: (95.8, 95.4, 95.9, 96.6),
    256: (96.1, 97.0, 97.4, 97.8),
    512: (96.5, 97.5, 97.6, 98.1),
    1024: (96.2, 97.6, 97.6, 98.1),
}
TABLE_4 = {
    32: (0.60, 0.57, 0.53, 0.69),
    256: (0.58, 0.63, 0.63, 0.72),
    1024: (0.58, 0.73, 0.74, 0.80),
}


def build_model(width: int, noise: NoiseFactory) -> keras.Model:
    """Return 784-width-10-10-10, with noise on the input and on the first two hidden layers."""
    first, second = create_dense(width, "relu", "first"), create_dense(10, "relu", "second")
    stack = [keras.Input((784,)), noise(), first, noise(), second, noise()]
    return compile_classifier([*stack, create_dense(10, "relu"), create_dense(10)])


def build_single_site_model(site: str, noise: NoiseFactory) -> keras.Model:
    """Return 784-256-128-10, with noise on the input or on one hidden layer."""
    stack = [create_dense(256, "relu", "first"), create_dense(128, "relu", "second")]
    stack.insert(SITES.index(site), noise())
    return compile_classifier([keras.Input((784,)), *stack, create_dense(10)])


def load_data(seed: int = 0) -> Splits:
    """Return the data, which is the same for every `seed`."""
    return load_images("mnist", flatten=True)


def create_configs(profile: str) -> list[ExperimentConfig]:
    options = PROFILES[profile]
    common: dict[str, Any] = {"load_data": load_data, "batch_size": 64, "watched_layers": SITES[1:]}
    with_shared: dict[str, Method] = {**PAPER_METHODS, "asni-shared": partial(ASNI, shared=True)}
    width_configs = [
        ExperimentConfig(
            f"mnist-{width}",
            partial(build_model, width),
            checkpoint_interval=200,
            methods=with_shared if width in options["shared_widths"] else PAPER_METHODS,
            embed_activations=width in TABLE_4,
            store_embedding=width == 32,
            published_accuracies=dict(zip(IMAGE_TABLE_COLUMNS, TABLE_3[width], strict=True)),
            published_silhouettes=dict(
                zip(IMAGE_TABLE_COLUMNS, TABLE_4.get(width, ()), strict=False)
            ),
            **common,
            **arguments,
        )
        for width, arguments in options["widths"].items()
    ]
    site_configs = [
        ExperimentConfig(
            f"mnist-{site}",
            partial(build_single_site_model, site),
            checkpoint_interval=500,
            **common,
            **arguments,
        )
        for site, arguments in options["sites"].items()
    ]
    return width_configs + site_configs


def run(
    profile: str, out: Path | None = None, n_jobs: int | None = None
) -> dict[str, Reproduction]:
    load_data()  # Downloads the data once, before any worker starts.
    if profile == "confirm":
        return run_confirmation("mnist", recorded(), PROFILES[profile], out, n_jobs)
    return run_study("mnist", create_configs(profile), out, n_jobs)


def recorded() -> dict[str, Reproduction]:
    return load_study("mnist", create_configs("paper"))


def load_confirmed() -> dict[str, Reproduction]:
    """Return the shipped results of the `confirm` profile: new seeds, on a second backend."""
    return load_confirmation("mnist", recorded(), PROFILES["confirm"])
