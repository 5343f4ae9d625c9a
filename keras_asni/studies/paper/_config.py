"""The configuration of one row of the paper's tables: its model, its data and its tuning."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import keras
import numpy as np
from numpy.typing import NDArray

from keras_asni._seeds import derive_seed
from keras_asni._trials.grid_search import Grid, GridSearch, Run
from keras_asni._trials.selection import Criterion
from keras_asni.comparison._data import Splits
from keras_asni.comparison._methods import NONE, PAPER_METHODS, Method
from keras_asni.comparison._model_factory import NoiseFactory

IMAGE_TABLE_COLUMNS = (NONE, "gaussian", "dropout", "asni")
"""The order of the methods in the paper's tables for MNIST and CIFAR."""

_WATCHED_SEED_COUNT, _EMBEDDED_SEED_COUNT = 10, 3


class Solver(NamedTuple):
    """A scikit-learn classifier as a function of `lam`, with a grid on its own scale."""

    create_estimator: Callable[[Any], Any]
    lams: Grid


@dataclass(frozen=True)
class ExperimentConfig:
    """A model and its data, with the methods to compare on them.

    Attributes:
        name: Identifies the model and the data in the records.
        build_model: Returns the compiled model, with a layer from `noise()` at each site.
        load_data: Returns the data of a seed.
        step_count: The number of training steps of each run.
        batch_size: The number of rows of each step, drawn with replacement.
        checkpoint_interval: The number of steps between evaluations.
        lams: The initial grid of every noise layer.
        seed_count: The total number of seeds.
        search_seed_count: The number of leading seeds that select `lam`.
        first_scored_seed: The seeds from this one on are scored.
        criterion: Selects `lam`.
        methods: The noise layers, by name.
        solvers: Further methods, by name.
        watched_layers: The layers whose correlation and sparsity the last 10 seeds measure.
        embed_activations: Also compute their histogram and t-SNE silhouettes, on the last 3 seeds.
        store_embedding: Also store the first layer's t-SNE points, on the last seed.
        max_group_seed_count: The most seeds that an accelerator trains together. It bounds memory.
        published_accuracies: The paper's accuracy for each method, in %.
        published_silhouettes: The paper's silhouette for each method.
    """

    name: str
    build_model: Callable[[NoiseFactory], keras.Model]
    load_data: Callable[[int], Splits]
    step_count: int
    batch_size: int
    checkpoint_interval: int
    lams: Grid
    seed_count: int
    search_seed_count: int
    first_scored_seed: int = 0
    criterion: Criterion = field(default=Criterion("accuracy", higher_is_better=True))
    methods: Mapping[str, Method] = field(default_factory=lambda: PAPER_METHODS)
    solvers: Mapping[str, Solver] = field(default_factory=dict)
    watched_layers: tuple[str, ...] = ()
    embed_activations: bool = False
    store_embedding: bool = False
    max_group_seed_count: int = 40
    published_accuracies: Mapping[str, float] = field(default_factory=dict)
    published_silhouettes: Mapping[str, float] = field(default_factory=dict)

    @property
    def grids(self) -> dict[str, Grid]:
        solver_grids = {name: solver.lams for name, solver in self.solvers.items()}
        return dict.fromkeys(self.methods, self.lams) | solver_grids

    def create_search(self) -> GridSearch:
        seed_counts = self.seed_count, self.search_seed_count
        return GridSearch([NONE], self.grids, *seed_counts, self.criterion, extend_grids=True)

    def get_key(self, run: Run) -> dict[str, Any]:
        """Return the record fields that identify `run`."""

        def is_among_last(count: int) -> bool:
            return run.seed >= max(self.first_scored_seed, self.seed_count - count)

        return {
            "setting": self.name,
            **run._asdict(),
            "steps": self.step_count,
            "batch_size": self.batch_size,
            "every": self.checkpoint_interval,
            "watched": list(self.watched_layers) if is_among_last(_WATCHED_SEED_COUNT) else [],
            "embedded": self.embed_activations and is_among_last(_EMBEDDED_SEED_COUNT),
            "pictured": self.store_embedding and is_among_last(1),
        }

    def draw_batches(self, row_count: int, seed: int) -> NDArray[Any]:
        """Return row indices of shape `(checkpoints, checkpoint_interval, batch_size)`."""
        interval = self.checkpoint_interval
        shape = self.step_count // interval, interval, self.batch_size
        return np.random.default_rng(derive_seed(seed)).integers(row_count, size=shape)


def create_dense(units: int, activation: str | None = None, name: str | None = None) -> keras.Layer:
    """Return a Dense layer with the paper's small initial weights."""
    initializer = keras.initializers.RandomUniform(-0.01, 0.01)
    return keras.layers.Dense(units, activation, kernel_initializer=initializer, name=name)


def compile_classifier(layers: list[Any]) -> keras.Model:
    """Return a model of `layers`, which end in logits, with the paper's optimizer and loss."""
    model = keras.Sequential(layers)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(1e-3), loss, metrics=["accuracy"])
    return model
