"""`compare`, and the validation of its arguments before any training."""

import copy
import inspect
import math
import numbers
import os
import uuid
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import joblib
import keras
import scipy.sparse

from keras_asni._keras_internals import get_compile_arguments
from keras_asni._trials.random_state import isolate_random_state
from keras_asni._validation import validate_integer
from keras_asni.comparison import _runs
from keras_asni.comparison._claims import Findings
from keras_asni.comparison._data import Arrays, Data, read_data
from keras_asni.comparison._folds import (
    Fold,
    add_unlabeled,
    create_folds,
    get_preprocessor_columns,
    preprocess_fold,
)
from keras_asni.comparison._labels import validate_label_type, validate_labels
from keras_asni.comparison._methods import NONE, Method, resolve_methods
from keras_asni.comparison._model_source import ModelSource
from keras_asni.comparison._planning import create_search, group_seeds, list_tested_pairs
from keras_asni.comparison._regularizers import Regularizers
from keras_asni.comparison._report import ModelComparison
from keras_asni.comparison._runs import Experiment
from keras_asni.comparison._scores import get_scores, resolve_criterion
from keras_asni.comparison._search import run_search
from keras_asni.comparison._streams import DatasetStream, is_dataset
from keras_asni.comparison._tuning import PlannedRun, Setting

_DEFAULT_SEED_COUNT = 5
_MIN_DEFAULT_FOLD_COUNT = 3  # With two folds, a model would train on 40 % of the rows.


def compare(
    model: keras.Model | Callable[..., keras.Model],
    x: Any,
    y: Any = None,
    *,
    epochs: int = 10,
    validation_data: Any = None,
    test_data: Any = None,
    x_unlabeled: Any = None,
    cv: Any = None,
    groups: Any = None,
    preprocessor: Any = None,
    sites: Iterable[str] | None = None,
    methods: Mapping[str, Method | None] | None = None,
    lams: Iterable[float] | Mapping[str, Iterable[float]] | None = None,
    seeds: int | None = None,
    search_seeds: int | None = None,
    metric: str | None = None,
    mode: str | None = None,
    out: str | os.PathLike[str] | None = None,
    n_jobs: int | None = None,
    verbose: bool = True,
    **fit_options: Any,
) -> ModelComparison:
    """Find out which regularizer helps a model, and at what strength.

    Trains the model as given, with no noise, with Bernoulli dropout, Gaussian dropout, `ASNI` and
    `AdditiveASNI` in place of its Dropout layers, with noise on its input, and with weight decay.
    Strengths are chosen on validation rows and scored on test rows.

    Args:
        model: A compiled model whose Dropout layers mark where the noise goes. It is not
            modified, and every run starts from its current weights. Or a builder, which gives each
            seed new weights: `build()` returns such a model, and `build(noise)` a compiled model
            that has a layer from `noise()` at each site.
        x: Inputs as arrays, or a `tf.data.Dataset`, `PyDataset` or `DataLoader` of batches.
        y: Targets, unless `x` is a dataset.
        epochs: For each run.
        validation_data: `(x, y)`, `(x, y, sample_weight)` or a dataset. If None, split from `x`.
        test_data: Likewise.
        x_unlabeled: Inputs without targets. Each noise is then also tried in a
            `SemiSupervisedModel`.
        cv: A number of folds, or a scikit-learn splitter. None means one fold for each seed if `x`
            has at most 5,000 rows, `seeds` is at least 3, and neither a held-out set nor
            `search_seeds` is passed. Otherwise it means a single test set.
        groups: A label for each row of `x`. Rows with one label stay on one side of each split.
        preprocessor: A scikit-learn transformer of `x`, fitted on each fold's training rows.
        sites: The names of the layers where noise goes, and `"input"` for the inputs. None means
            the inputs and every Dropout layer that is neither frozen nor stochastic depth.
        methods: More methods, by name: each a function from lam to a new layer. The value None
            excludes a built-in method.
        lams: One grid for all methods, or grids of equal size by method.
        seeds: How many times each chosen setting is trained: by default 5, or with `cv` once for
            each fold. Seeds beyond the number of folds repeat folds.
        search_seeds: With a single test set, on how many seeds `lam` is chosen. None means 3.
        metric: The score's name. None means the first compiled metric that is not a count, or else
            the loss.
        mode: `"max"` or `"min"`, for a metric whose direction Keras does not know.
        out: A directory that stores each finished run, so that the same call resumes.
        n_jobs: How many runs joblib trains at once.
        verbose: Show a progress bar.
        **fit_options: For `model.fit`: `batch_size`, `callbacks`, `sample_weight`, ...

    Returns:
        A `ModelComparison`, with `recommendation`, `summary()`, `plot()` and `best_model()`.
    """
    hidden_methods, excluded_names = resolve_methods(methods)
    seed_count = validate_integer(
        "seeds", _DEFAULT_SEED_COUNT if seeds is None else seeds, minimum=1
    )
    cv = _validate_cv(cv, seed_count, search_seeds)
    sample_weight = fit_options.pop("sample_weight", None)
    fit_options = _validate_fit_options(epochs, fit_options)
    uses_workers = joblib.effective_n_jobs(n_jobs) > 1

    arguments = {"validation_data": validation_data, "test_data": test_data}
    sets, batch_size = _read_sets(x, y, sample_weight, arguments, preprocessor is not None)
    fit_options["batch_size"] = batch_size = fit_options.get("batch_size") or batch_size or 32
    if uses_workers:
        _validate_worker_data(sets, x_unlabeled)
    allows_folds = search_seeds is None and seed_count >= _MIN_DEFAULT_FOLD_COUNT
    keep_order = fit_options.get("shuffle", True) is not True
    raw_folds, notes = create_folds(
        sets, cv, groups, seed_count if allows_folds else None, keep_order
    )
    if x_unlabeled is not None:
        raw_folds = add_unlabeled(raw_folds, x_unlabeled, preprocessor is not None)
    if cv is not None:
        seed_count = max(len(raw_folds), 1 if seeds is None else seed_count)
    columns = None if preprocessor is None else get_preprocessor_columns(preprocessor, sets)
    transform_fold = partial(preprocess_fold, transformer=preprocessor, columns=columns)
    folds = [transform_fold(fold) for fold in raw_folds]

    train = folds[0].train.load()
    is_sparse = isinstance(train, Arrays) and any(map(scipy.sparse.issparse, train.get_leaves()))
    step_count = train.batch_count if isinstance(train, DatasetStream) else len(train) / batch_size
    step_count = epochs * (fit_options.get("steps_per_epoch") or math.ceil(step_count))
    batch = train.get_first_batch(batch_size)
    del train
    with isolate_random_state():
        site_names = sites if sites is None or isinstance(sites, str) else list(sites)
        source = ModelSource(model, batch, seed_count, site_names, is_sparse)
        _validate_labels(sets, source, is_dataset(x))
        if uses_workers:
            source.prepare_for_workers()
        regularizers = Regularizers(source.sites, hidden_methods, step_count)
        backend, key = keras.backend.backend(), uuid.uuid4().hex
        experiment = Experiment(source, regularizers, fit_options, backend, key)
        probe = _runs.create_copy(experiment, PlannedRun(Setting(NONE), 0)).model
        score_names = list(get_scores(probe))
        criterion = resolve_criterion(probe, metric, mode)
        del probe
        seed_groups = group_seeds(seed_count, len(folds), search_seeds)
        search = create_search(
            experiment, excluded_names, lams, seed_groups, criterion, x_unlabeled is not None
        )
        if x_unlabeled is not None:
            method, grid = list(search.grids.items())[-1]
            run = PlannedRun(Setting.from_lam(method, grid[-1]), 0)
            _runs.validate_semi_supervised(experiment, folds[0], run)

    seed_folds = [folds[seed % len(folds)] for seed in range(seed_count)]
    records = run_search(experiment, seed_folds, search, score_names, out, n_jobs, verbose)

    def train_model(run: PlannedRun, refit: bool) -> tuple[keras.Model, Any]:
        fold, name = seed_folds[run.seed], "refit" if refit else "best"
        if refit:
            raw_fold = raw_folds[run.seed % len(folds)]
            fold = transform_fold(raw_fold.merge_held_out_rows(bool(fit_options["callbacks"])))
        return _runs.train_model(experiment, fold, run, name), fold.preprocessor

    test_row_count = min(
        sum(fold.test.count_rows() for fold in folds), sum(map(len, sets.values()))
    )
    findings = Findings(search, records, test_row_count, list_tested_pairs(search))
    notes += _write_notes(source, folds, seed_count, len(findings.pairs))
    describe_setting = partial(regularizers.describe_setting, source.get_template(0))
    site_names = list(dict.fromkeys(site.name for site in source.sites))
    with isolate_random_state():
        return ModelComparison(
            search, records, findings, site_names, describe_setting, train_model, notes
        )


def _validate_cv(cv: Any, seed_count: int, search_seeds: int | None) -> Any:
    if search_seeds is not None:
        if validate_integer("search_seeds", search_seeds, minimum=1) > seed_count:
            raise ValueError(
                f"`search_seeds` cannot exceed `seeds`. Received: {search_seeds} > {seed_count}"
            )
        if cv is not None:
            raise ValueError("With `cv`, each fold chooses its own `lam`. Remove `search_seeds`.")
    return validate_integer("cv", cv, minimum=2) if isinstance(cv, numbers.Number) else cv


def _validate_fit_options(epochs: int, options: dict[str, Any]) -> dict[str, Any]:
    if "validation_split" in options:
        raise TypeError("`compare` makes its own split: remove `validation_split`.")
    if unknown := set(options) - set(inspect.signature(keras.Model.fit).parameters):
        raise TypeError(f"Neither `compare` nor `model.fit` takes the arguments {sorted(unknown)}.")
    callbacks = keras.tree.flatten(options.get("callbacks") or [])
    if any(isinstance(callback, keras.callbacks.BackupAndRestore) for callback in callbacks):
        raise ValueError("`BackupAndRestore` would resume one run from another. Use `out` instead.")
    # A callback from an earlier `fit` refers to that model. This memo copies it as None.
    memo = {id(callback.model): None for callback in callbacks}
    return {
        **options,
        "epochs": validate_integer("epochs", epochs, minimum=1),
        "callbacks": copy.deepcopy(callbacks, memo),
        "verbose": 0,
    }


def _read_sets(
    x: Any, y: Any, sample_weight: Any, held_out: dict[str, Any], has_preprocessor: bool
) -> tuple[dict[str, Data], int | None]:
    """Return the data by argument name, and the batch size if `x` is a dataset in memory."""
    if is_dataset(x) and not (y is None and sample_weight is None):
        raise ValueError("A dataset carries its own targets: pass no `y` or `sample_weight`.")
    train, batch_size = read_data(
        "x", x if is_dataset(x) else (x, y, sample_weight), has_preprocessor
    )
    sets = {"x": train} | {
        name: read_data(name, data, has_preprocessor)[0]
        for name, data in held_out.items()
        if data is not None
    }
    for name, data in sets.items():
        validate_label_type("y" if name == "x" and y is not None else name, _get_targets(data))
    return sets, batch_size


def _get_targets(data: Data) -> Any:
    return data.y if isinstance(data, Arrays) else data.get_first_batch(1)[1]


def _validate_labels(sets: dict[str, Data], source: ModelSource, x_has_targets: bool) -> None:
    loss = (get_compile_arguments(source.get_template(0)) or {}).get("loss")
    for name, data in sets.items():
        name = "y" if name == "x" and not x_has_targets else name
        validate_labels(name, _get_targets(data), loss, source.example_outputs)


def _validate_worker_data(sets: dict[str, Data], x_unlabeled: Any) -> None:
    if is_dataset(x_unlabeled):
        raise ValueError("A dataset as `x_unlabeled` cannot be sent to workers. Use `n_jobs=1`.")
    for name, data in sets.items():
        if isinstance(data, DatasetStream):
            raise ValueError(
                f"The dataset `{name}` cannot be sent to other workers, because {data.reason}. "
                "Use `n_jobs=1`."
            )


def _write_notes(
    source: ModelSource, folds: list[Fold], seed_count: int, comparison_count: int
) -> list[str]:
    notes = []
    if source.is_trained:
        notes.append(
            "The model is already trained. If it was trained on the validation or test examples, "
            "these scores are optimistic: pass a builder, or data that it was not trained on."
        )
    if names := source.unmasked_layer_names:
        notes.append(
            f"So that all methods ignore padding, every run sets `supports_masking = True` on "
            f"{', '.join(names)}. Set it in your model too."
        )
    if seed_count > 1:
        runs = f"{len(folds)} folds" if len(folds) > 1 else f"{seed_count} seeds"
        notes.append(
            f"Intervals are 95 %, over the test rows and {runs}. Claims allow for "
            f"{comparison_count} comparisons."
        )
    return notes
