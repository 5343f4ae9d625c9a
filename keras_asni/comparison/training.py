"""Runs of a builder `build(noise)` at a given `lam`, for the studies and the benchmarks."""

import uuid
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import keras

from keras_asni._trials.grid_search import Run
from keras_asni._trials.random_state import isolate_random_state
from keras_asni._trials.records import RunRecord, create_record
from keras_asni.comparison._data import Splits
from keras_asni.comparison._evaluation import evaluate_model, has_diverged
from keras_asni.comparison._fitting import fit_model
from keras_asni.comparison._methods import Method, get_method_variant
from keras_asni.comparison._model_factory import ModelFactory, NoiseFactory


@dataclass(frozen=True)
class TrainingContext:
    """The inputs that all runs of one experiment share.

    Runs whose contexts have the same `cache_key` can share a traced model. A process keeps
    up to `cached_model_count` such models.
    """

    model_factory: ModelFactory
    splits: Splits
    methods: dict[str, Method]
    fit_options: dict[str, Any]
    cache_key: str = field(default_factory=lambda: uuid.uuid4().hex)
    cached_model_count: int = 1

    def get_noise_factory(self, run: Run) -> NoiseFactory:
        if run.lam is None:
            return keras.layers.Identity
        return partial(self.methods[run.method], run.lam)

    def build_model(self, run: Run) -> keras.Model:
        return self.model_factory.build_model(self.get_noise_factory(run), run.seed)


def execute_run(context: TrainingContext, run: Run) -> RunRecord:
    """Train and score one run."""
    with isolate_random_state():
        model, splits = context.build_model(run), context.splits
        fit_model(model, splits, context.fit_options, run.seed)
        scores = {
            name: evaluate_model(model, data, context.fit_options["batch_size"])
            for name, data in {"validation": splits.validation, "test": splits.test}.items()
        }
    return create_record(**run._asdict(), diverged=has_diverged(model, scores.values()), **scores)


_model_cache: dict[Any, keras.Model] = {}


def clear_model_cache() -> None:
    _model_cache.clear()


def get_initial_model(context: TrainingContext, run: Run) -> keras.Model:
    """Return a model in the initial state of `run`, with an already traced step if possible.

    Tracing takes longer than training a small model. Runs that differ only in the values of
    variables (weights, seeds, the `lam` of this package's layers) therefore share one model.
    """
    key, model = (
        (context.cache_key, get_method_variant(context.methods, run)),
        context.build_model(run),
    )
    if key not in _model_cache:
        if len(_model_cache) >= context.cached_model_count:
            clear_model_cache()
        _model_cache[key] = model
    for target, source in zip(
        _get_variables(_model_cache[key]), _get_variables(model), strict=True
    ):
        target.assign(keras.ops.convert_to_numpy(source).copy())
    return _model_cache[key]


def _get_variables(model: keras.Model) -> list[keras.Variable]:
    if not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    return [*model.variables, *model.optimizer.variables]
