"""Training many runs as one vectorized JAX program.

One of the paper's models uses a small fraction of a GPU, so 40 of them train in little more time
than one. Each run has the weights, batches and noise that it would have alone.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import keras
import numpy as np

from keras_asni._seeds import reseed_model
from keras_asni._trials.grid_search import Run
from keras_asni._types import Tensor
from keras_asni.comparison._methods import get_method_variant
from keras_asni.comparison._tunable_dropout import TunableDropout
from keras_asni.studies._training import create_scan_function, get_variable_groups
from keras_asni.studies.paper._config import ExperimentConfig
from keras_asni.studies.paper._trainer import create_context

_CONSTANT_RATE_LAYERS = (keras.layers.Dropout, keras.layers.GaussianDropout)


def get_group_key(config: ExperimentConfig, run: Run) -> Hashable:
    """Return a key that is equal for runs that `VectorizedTrainer` can train together."""
    if run.lam and type(config.methods[run.method](run.lam)) in _CONSTANT_RATE_LAYERS:
        return run.method
    return get_method_variant(config.methods, run)


class VectorizedTrainer:
    """Trains `runs`, which have one `get_group_key`, on `device`."""

    def __init__(self, config: ExperimentConfig, runs: Sequence[Run], device: Any) -> None:
        self._config, self._runs, self._device = config, runs, device
        self._splits_by_seed = {seed: config.load_data(seed) for seed in {run.seed for run in runs}}
        # Seeds can share one dataset, which is then copied to the device once.
        datasets: dict[int, Any] = {id(splits): splits for splits in self._splits_by_seed.values()}
        indices = [list(datasets).index(id(self._splits_by_seed[run.seed])) for run in runs]
        self._dataset_indices = np.array(indices)
        arrays = [
            [(split.x, split.y) for split in vars(splits).values()] for splits in datasets.values()
        ]
        self._train_data, *self._held_out_data = jax.tree.map(
            lambda *leaves: jax.numpy.stack(jax.device_put(leaves, device)), *arrays
        )

        context, states = create_context(config, self.get_splits(0)), []
        for run in runs:
            noise = partial(_create_noise_layer, context.get_noise_factory(run))
            self._model = context.model_factory.build_model(noise, run.seed)
            self._model.optimizer.build(self._model.trainable_variables)
            reseed_model(self._model, run.seed)
            groups = get_variable_groups(self._model)
            states.append([[variable.numpy() for variable in group] for group in groups])
        self._host_state = jax.tree.map(lambda *values: np.stack(values), *states)
        self._state = jax.device_put(self._host_state, device)
        self._evaluate_runs = jax.jit(partial(_evaluate_runs, self._model))

    def train_to_checkpoints(self) -> Iterator[None]:
        x, y = self._train_data
        row_count = y.shape[1]
        x, y = x.reshape(-1, *x.shape[2:]), y.reshape(-1)
        row_indices = [
            (self._config.draw_batches(row_count, run.seed) + row_count * index).astype(np.int32)
            for run, index in zip(self._runs, self._dataset_indices, strict=True)
        ]
        train_chunk = jax.jit(jax.vmap(create_scan_function(self._model), (0, 0, None, None)))
        for chunks in zip(*row_indices, strict=True):
            self._state, self._host_state = train_chunk(self._state, np.stack(chunks), x, y), None
            yield

    def compute_accuracies(self) -> list[list[float]]:
        arguments = self._state[:2], self._dataset_indices, self._held_out_data
        return np.asarray(self._evaluate_runs(*arguments)).tolist()

    def get_model(self, index: int) -> keras.Model:
        if self._host_state is None:
            self._host_state = jax.device_get(self._state[:2])
        for group, values in zip(
            get_variable_groups(self._model)[:2], self._host_state, strict=False
        ):
            for variable, value in zip(group, values, strict=True):
                variable.assign(value[index])
        return self._model

    def get_splits(self, index: int) -> Any:
        return self._splits_by_seed[self._runs[index].seed]


def _evaluate_runs(model: keras.Model, state: Any, dataset_indices: Any, splits: Any) -> Tensor:
    """Return accuracies of shape `(runs, splits)`. Runs are sequential, which bounds memory."""

    def evaluate_run(arguments: Any) -> Tensor:
        variables, index = arguments
        accuracies = []
        for x, y in splits:
            logits = model.stateless_call(*variables, x[index], training=False)[0]
            accuracies.append((logits.argmax(axis=1) == y[index]).mean())
        return jax.numpy.stack(accuracies)

    return jax.lax.map(evaluate_run, (state, dataset_indices))


def _create_noise_layer(noise: Any) -> keras.Layer:
    layer = noise()
    return TunableDropout(layer) if type(layer) in _CONSTANT_RATE_LAYERS else layer
