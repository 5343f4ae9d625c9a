"""One run of `compare`: copy the model with a setting, train it and score it."""

import dataclasses
import re
import time
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import keras
from keras import callbacks, ops

from keras_asni._seeds import derive_seed
from keras_asni._trials.random_state import isolate_random_state
from keras_asni._trials.records import RunRecord, create_record
from keras_asni.comparison._copying import ModelCopier, build_symbolically, get_inner_optimizer
from keras_asni.comparison._evaluation import evaluate_blocks, evaluate_model, has_diverged
from keras_asni.comparison._fitting import fit_model
from keras_asni.comparison._folds import Fold
from keras_asni.comparison._methods import METHODS, NONE, ORIGINAL, SEMI_SUPERVISED_PREFIX
from keras_asni.comparison._model_source import ModelSource
from keras_asni.comparison._regularizers import ModelEdit, Regularizers
from keras_asni.comparison._tunable_dropout import TunableDropout
from keras_asni.comparison._tuning import PlannedRun, Setting
from keras_asni.layers._state import LamLayer
from keras_asni.semi_supervised import SemiSupervisedModel

# These callbacks change only a model's variables. Any other can change or save anything.
_VARIABLE_ONLY_CALLBACKS = (
    *(callbacks.EarlyStopping, callbacks.ReduceLROnPlateau),
    *(callbacks.LearningRateScheduler, callbacks.TerminateOnNaN),
)


class ComparisonRecord(RunRecord):
    """A run of `compare`. docs/compare.md describes the fields."""

    lams: dict[str, float]
    score_names: list[str]
    blocks: list[int]
    influences: dict[str, list[float]]
    history: dict[str, list[float]]
    seconds: float
    settings: dict[str, Any]
    examples: dict[str, int]


@dataclass(frozen=True)
class Experiment:
    """The inputs that all runs of one comparison share. `key` identifies it in a worker."""

    source: ModelSource
    regularizers: Regularizers
    fit_options: dict[str, Any]
    backend: str
    key: str

    @property
    def can_reuse_models(self) -> bool:
        return all(type(c) in _VARIABLE_ONLY_CALLBACKS for c in self.fit_options["callbacks"])


class ModelCopy:
    """A copy of a template, which can be reset for another seed or other strengths.

    Tracing a step takes longer than training a small model, so runs share a copy where they can.
    """

    def __init__(self, source: ModelSource, seed: int, edit: ModelEdit, is_tunable: bool) -> None:
        self._source, self._new_layers = source, edit.list_new_layers()
        self.model, self._copier = edit.apply_to(template := source.get_template(seed))
        self.weights = self._copier.copy_value(template.weights)
        self._optimizer = get_inner_optimizer(self.model)
        if is_tunable and edit.weight_decay is not None:
            self._optimizer.weight_decay = keras.Variable(0.0, trainable=False, name="weight_decay")
        build_symbolically(self.model, source.batch)
        self.trainer = self.model  # The model whose `fit` is called.
        if edit.is_semi_supervised:
            arguments = ModelCopier().copy_compile_arguments(self.model)
            self.trainer = SemiSupervisedModel(self.model)
            self.trainer.compile(**arguments | {"optimizer": self.model.optimizer})
            build_symbolically(self.trainer, source.batch)
        weight_ids = set(map(id, self.weights))
        variables = [*self.trainer.variables, *getattr(self.model.optimizer, "variables", ())]
        self._initial_state = [
            (v, ops.convert_to_numpy(v).copy()) for v in variables if id(v) not in weight_ids
        ]

    def reset_state(self, seed: int, edit: ModelEdit) -> None:
        """Assign the initial weights of `seed`, and the strengths of `edit`."""
        initial_weights = zip(self.weights, self._source.get_initial_weights(seed), strict=True)
        for variable, value in [*self._initial_state, *initial_weights]:
            variable.assign(value.copy())
        pairs = zip(self._new_layers, edit.list_new_layers(), strict=True)
        lams = [(layer, new.lam) for layer, new in pairs if isinstance(layer, LamLayer)]
        lams += [(self._copier.copy_value(layer), lam) for layer, lam in edit.marginalized_lams]
        for layer, lam in lams:
            # On TensorFlow, plain assignment skips the setter if the value is the current object.
            object.__setattr__(layer, "lam", lam)
        if edit.weight_decay is not None and isinstance(
            self._optimizer.weight_decay, keras.Variable
        ):
            self._optimizer.weight_decay.assign(edit.weight_decay)
        elif edit.weight_decay is not None:
            self._optimizer.weight_decay = edit.weight_decay

    def copy_state(self, other: "ModelCopy") -> None:
        """Assign the state of `other`, a copy with the same setting that can be tunable."""

        def list_variables(copy: "ModelCopy") -> list[keras.Variable]:
            variables = [*copy.weights, *copy.model.optimizer.variables]
            for layer, twin in zip(copy._new_layers, other._new_layers, strict=True):
                variables += [] if isinstance(twin, TunableDropout) else layer.variables
            return [variable for variable in variables if variable.name != "weight_decay"]

        for target, source in zip(list_variables(self), list_variables(other), strict=True):
            target.assign(source)


_cache: dict[str, tuple[Hashable, Any]] = {}  # This process's last value of each kind.


def clear_cache() -> None:
    _cache.clear()


def create_copy(experiment: Experiment, run: PlannedRun) -> ModelCopy:
    """Return a new model with standard layers, in the initial state of `run`."""
    edit = _create_edit(experiment, run, is_tunable=False)
    copy = ModelCopy(experiment.source, run.seed, edit, is_tunable=False)
    copy.reset_state(run.seed, edit)
    return copy


def train_model(experiment: Experiment, fold: Fold, run: PlannedRun, name: str) -> keras.Model:
    """Repeat `run`, and return a model that has standard layers."""
    with isolate_random_state():
        try:
            trained = _get_initial_copy(experiment, run)
            _fit_copy(experiment, trained, fold, fold.load_splits(), run, name)
        finally:
            clear_cache()
        if not _is_tunable(experiment):
            return trained.model
        copy = create_copy(experiment, run)
        copy.copy_state(trained)
    return copy.model


def execute_run(experiment: Experiment, fold: Fold, run: PlannedRun) -> ComparisonRecord:
    """Train and score one run."""
    if keras.backend.backend() != experiment.backend:
        raise RuntimeError(f"Start the workers with KERAS_BACKEND={experiment.backend}.")
    options, splits = experiment.fit_options, fold.load_splits()
    batch_size = options.get("validation_batch_size") or options["batch_size"]
    with isolate_random_state():
        start_time = time.perf_counter()
        # A worker receives a new `source` with each run. The cached one has built its templates.
        source = _get_cached("source", experiment.key, lambda: experiment.source)
        experiment = dataclasses.replace(experiment, source=source)
        copy = _get_initial_copy(experiment, run)
        history = _fit_copy(experiment, copy, fold, splits, run, format_run_name(run))
        model = _get_evaluation_model(experiment, run, copy)
        validation = evaluate_model(model, splits.validation, batch_size)
        test, blocks, influences = evaluate_blocks(model, splits.test, fold.blocks, batch_size)
    return create_record(
        method=run.setting.method,
        lam=run.setting.lam,
        lams=dict(run.setting.lams),
        seed=run.seed,
        diverged=has_diverged(copy.model, [validation, test]),
        validation=validation,
        test=test,
        score_names=list(test),
        blocks=blocks,
        influences=influences,
        history=history,
        seconds=round(time.perf_counter() - start_time, 3),
        settings=options,
        examples={name: len(split) for name, split in vars(splits).items()},
    )


def validate_semi_supervised(experiment: Experiment, fold: Fold, run: PlannedRun) -> None:
    """Call `fit` for no epochs, so that it checks the loss and the unlabeled rows."""
    options = {**experiment.fit_options, "epochs": 0, "callbacks": []}
    experiment = dataclasses.replace(experiment, fit_options=options)
    _fit_copy(experiment, create_copy(experiment, run), fold, fold.load_splits(), run, "")


def format_run_name(run: PlannedRun) -> str:
    lams = "".join(f"-lam{lam:g}" for _, lam in run.setting.lams)
    return re.sub(r"[^\w.+-]", "_", f"{run.setting.method}{lams}-seed{run.seed}")


def _fit_copy(
    experiment: Experiment, copy: ModelCopy, fold: Fold, splits: Any, run: PlannedRun, name: str
) -> dict[str, Any]:
    options = experiment.fit_options
    if copy.trainer is not copy.model:
        options = {**options, "x_unlabeled": fold.load_unlabeled()}
    return fit_model(copy.trainer, splits, options, run.seed, name)


def _is_tunable(experiment: Experiment) -> bool:
    """PyTorch traces nothing, and its own dropout is faster than a tunable one."""
    return experiment.can_reuse_models and experiment.backend != "torch"


def _create_edit(experiment: Experiment, run: PlannedRun, is_tunable: bool) -> ModelEdit:
    template = experiment.source.get_template(run.seed)
    # The weights of a custom noise layer must not depend on which run built it.
    keras.utils.set_random_seed(derive_seed(experiment.source.get_template_seed(run.seed)))
    return experiment.regularizers.create_edit(template, run.setting, is_tunable)


def _get_cached(kind: str, key: Hashable, create_value: Any) -> Any:
    if kind not in _cache or _cache[kind][0] != key:
        _cache.pop(kind, None)  # Frees its memory first.
        _cache[kind] = key, create_value()
    return _cache[kind][1]


def _get_initial_copy(experiment: Experiment, run: PlannedRun) -> ModelCopy:
    """Return a model in the initial state of `run`, with an already traced step if possible."""
    if not experiment.can_reuse_models:
        return create_copy(experiment, run)
    source, is_tunable = experiment.source, _is_tunable(experiment)
    edit = _create_edit(experiment, run, is_tunable)
    structure = edit.describe_structure() or run.setting
    key = experiment.key, source.get_template_seed(run.seed), run.setting.method, structure
    copy = _get_cached("training", key, lambda: ModelCopy(source, run.seed, edit, is_tunable))
    copy.reset_state(run.seed, edit)
    return copy


def _get_evaluation_model(
    experiment: Experiment, run: PlannedRun, trained: ModelCopy
) -> keras.Model:
    """Return a model that scores as `trained`, with an already traced test step if possible.

    The built-in noises are the identity outside training, so one model scores all of them.
    """
    methods = experiment.regularizers.methods
    names = [name.removeprefix(SEMI_SUPERVISED_PREFIX) for name, _ in run.setting.lams]
    is_custom = any(methods.get(name) is not METHODS.get(name) for name in names)
    if not _is_tunable(experiment) or is_custom or run.setting.method == ORIGINAL:
        return trained.model
    key = experiment.key, experiment.source.get_template_seed(run.seed)
    plain_run = PlannedRun(Setting(NONE), run.seed)
    copy = _get_cached("evaluation", key, lambda: create_copy(experiment, plain_run))
    for target, source in zip(copy.weights, trained.weights, strict=True):
        target.assign(ops.copy(source.value))
    return copy.model
