"""The interface between training and measuring, and its implementation for a single run."""

from collections.abc import Iterator
from typing import Any, Protocol

import keras
import numpy as np

from keras_asni._seeds import reseed_model
from keras_asni._trials.grid_search import Run
from keras_asni.comparison._model_factory import ModelFactory
from keras_asni.comparison.training import TrainingContext
from keras_asni.studies._training import CACHED_MODEL_COUNT, predict_in_batches, train_in_chunks
from keras_asni.studies.paper._config import ExperimentConfig


class Trainer(Protocol):
    """Trains one or more runs. `index` is a run's position among them."""

    def train_to_checkpoints(self) -> Iterator[None]:
        """Train every run, and yield at each checkpoint."""

    def compute_accuracies(self) -> list[list[float]]:
        """Return each run's current validation and test accuracy."""

    def get_model(self, index: int) -> keras.Model:
        """Return a model with a run's current weights. It is valid until the next call."""

    def get_splits(self, index: int) -> Any:
        """Return a run's data."""


class SingleRunTrainer:
    """Trains `model`, which is in the initial state of `run`, on any backend."""

    def __init__(self, config: ExperimentConfig, run: Run, model: keras.Model) -> None:
        self._config, self._seed, self._model = config, run.seed, model
        self._splits: Any = config.load_data(run.seed)

    def train_to_checkpoints(self) -> Iterator[None]:
        row_indices = self._config.draw_batches(len(self._splits.train), self._seed)
        reseed_model(self._model, self._seed)
        return train_in_chunks(self._model, self._splits.train, row_indices)

    def compute_accuracies(self) -> list[list[float]]:
        splits = self._splits.validation, self._splits.test
        classes = [predict_in_batches(self._model, split.x).argmax(axis=1) for split in splits]
        return [[np.mean(c == split.y) for c, split in zip(classes, splits, strict=True)]]

    def get_model(self, index: int) -> keras.Model:
        return self._model

    def get_splits(self, index: int) -> Any:
        return self._splits


def create_context(config: ExperimentConfig, splits: Any) -> TrainingContext:
    factory = ModelFactory(config.build_model, splits.train.x[:1])
    cache_key = f"{config.name} {config.checkpoint_interval} {config.batch_size}"
    return TrainingContext(factory, splits, dict(config.methods), {}, cache_key, CACHED_MODEL_COUNT)
