"""Training a task's network with one method."""

from functools import cached_property, lru_cache
from typing import Any

import keras
import numpy as np
from keras import layers
from numpy.typing import NDArray
from scipy.special import softmax

from keras_asni._seeds import derive_seed, reseed_model
from keras_asni.comparison._tunable_dropout import TunableDropout
from keras_asni.semi_supervised import SemiSupervisedModel
from keras_asni.semi_supervised._batches import LABELED, UNLABELED
from keras_asni.semi_supervised._sources import ArraySource
from keras_asni.studies._training import get_variable_groups
from keras_asni.studies.semi_supervised._methods import NETWORK_METHODS, Setting
from keras_asni.studies.semi_supervised._tasks import MAX_UNLABELED_COUNT, NoiseSites, Splits, Task

BATCH_SIZE, LEARNING_RATE, CHECKPOINT_COUNT = 64, 3e-3, 8


class Network:
    """A compiled model that serves every seed and every noise strength of one method."""

    def __init__(self, task: Task, method_name: str, weight_decay: float | None) -> None:
        self._task, self._method = task, NETWORK_METHODS[method_name]
        self._noise_layers: list[tuple[str, Any]] = []
        sites = NoiseSites(
            lambda: self._create_noise_layer("lam"),
            lambda **options: self._create_noise_layer("input_rate", **options),
            lambda: self._create_noise_layer("hidden_rate"),
        )
        self._base_model = self._model = _build_model(task, sites)
        if self._method.uses_unlabeled:
            self._model = SemiSupervisedModel(self._base_model)
        optimizer = keras.optimizers.Adam(LEARNING_RATE, weight_decay=weight_decay)
        optimizer.exclude_from_weight_decay(var_names=["bias"])
        optimizer.build(self._model.trainable_variables)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        self._model.compile(optimizer, loss)
        variables = [*self._model.variables, *optimizer.variables]
        self._initial_state = [(variable, variable.numpy()) for variable in variables]

    def train_and_predict(
        self, setting: Setting, splits: Splits, seed: int
    ) -> list[NDArray[np.float64]]:
        """Return each checkpoint's probabilities for the validation rows, then the test rows."""
        self._reset_state(setting, seed)
        x = np.concatenate([splits.validation.x, splits.test.x])
        train = self._train_with_jax if keras.backend.backend() == "jax" else self._train_with_fit
        return [softmax(np.asarray(logits, float), axis=1) for logits in train(splits, x)]

    def _train_with_fit(self, splits: Splits, x: NDArray[Any]) -> list[Any]:
        logits = []
        predict = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda *_: logits.append(self._model.predict_on_batch(x))
        )
        options = {
            "epochs": CHECKPOINT_COUNT,
            "steps_per_epoch": self._task.step_count // CHECKPOINT_COUNT,
            "callbacks": [predict],
            "verbose": 0,
        }
        if self._method.uses_unlabeled:
            self._model.fit(*splits.labeled, BATCH_SIZE, x_unlabeled=splits.unlabeled.x, **options)
        else:  # The same labeled batches as with unlabeled rows.
            source = ArraySource("labeled rows", (*splits.labeled, None), BATCH_SIZE, shuffle=True)
            self._model.fit((b[:2] for b in source.iterate_batches()), shuffle=False, **options)
        return logits

    def _train_with_jax(self, splits: Splits, x: NDArray[Any]) -> list[Any]:
        """Equal `_train_with_fit`, but gather batches inside the step, which halves the time."""
        import jax

        model, step_count = self._model, self._task.step_count
        row_indices = [
            _draw_batches(len(p.y), step_count) for p in (splits.labeled, splits.unlabeled)
        ]
        # One shape for every label count avoids compiling the step again.
        row_count = max(self._task.label_counts)
        labeled = [np.resize(a, (row_count, *a.shape[1:])) for a in splits.labeled]
        unlabeled = np.resize(splits.unlabeled.x, (MAX_UNLABELED_COUNT, *x.shape[1:]))
        data = jax.device_put((*labeled, unlabeled, *row_indices))
        if self._method.uses_unlabeled:
            model.set_schedule(step_count)
        groups = [*get_variable_groups(model), model.metrics_variables]
        state = tuple([jax.numpy.array(v.value) for v in group] for group in groups)
        train_step, predict = self._jax_functions
        logits = []
        for step in range(step_count):
            state = train_step(state, step, *data)
            if (step + 1) % (step_count // CHECKPOINT_COUNT) == 0:
                logits.append(predict(*state[:2], x)[0])
        return logits

    @cached_property
    def _jax_functions(self) -> tuple[Any, Any]:
        import jax

        def train_step(
            state: Any, step: Any, x: Any, y: Any, unlabeled: Any, *row_indices: Any
        ) -> Any:
            labeled_indices, unlabeled_indices = (indices[step] for indices in row_indices)
            inputs = x[labeled_indices]
            if self._method.uses_unlabeled:
                inputs = {LABELED: inputs, UNLABELED: unlabeled[unlabeled_indices]}
            return self._model.train_step(state, (inputs, y[labeled_indices]))[1]

        return jax.jit(train_step, donate_argnums=0), jax.jit(self._model.stateless_call)

    def _create_noise_layer(self, field: str, **options: Any) -> keras.Layer:
        if not any(getattr(setting, field) for setting in self._method.grid):
            return layers.Identity()
        create_additive: Any = self._method.create_additive
        is_additive = field == "lam"
        layer = (
            create_additive(1.0) if is_additive else TunableDropout(layers.Dropout(0.5, **options))
        )
        self._noise_layers.append((field, layer))
        return layer

    def _reset_state(self, setting: Setting, seed: int) -> None:
        for variable, value in self._initial_state:
            variable.assign(value.copy())
        weights = _draw_initial_weights(self._task, seed)
        for variable, value in zip(self._base_model.trainable_variables, weights, strict=True):
            variable.assign(value.copy())
        for field, layer in self._noise_layers:
            value = getattr(setting, field)
            layer.lam = value if field == "lam" else value / (1 - value)
        reseed_model(self._model, seed)


get_network = lru_cache(maxsize=4)(Network)


def _draw_batches(row_count: int, step_count: int) -> NDArray[np.int32]:
    """Return the row indices of the batches that `fit` would draw."""
    arrays = np.arange(row_count, dtype=np.int32), None, None
    source = ArraySource("row indices", arrays, step_count * BATCH_SIZE, shuffle=True)
    return np.asarray(next(source.iterate_batches())[0]).reshape(step_count, BATCH_SIZE)


def _build_model(task: Task, sites: NoiseSites) -> keras.Model:
    x, y = task.load_pool()
    inputs = keras.Input(x.shape[1:], dtype=x.dtype.name)
    return keras.Sequential([inputs, *task.create_layers(sites), layers.Dense(int(y.max()) + 1)])


@lru_cache(maxsize=16)
def _draw_initial_weights(task: Task, seed: int) -> list[NDArray[Any]]:
    """Return weights that depend on `seed` alone, and not on the noise layers."""
    keras.utils.set_random_seed(derive_seed(seed))
    sites = NoiseSites(*[lambda **_: layers.Identity()] * 3)
    return list(_build_model(task, sites).get_weights())
