"""Execution of a search's runs, with the reuse of stored ones."""

import json
import uuid
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import joblib
import keras

from keras_asni._files import write_atomically
from keras_asni._trials.random_state import isolate_random_state
from keras_asni._trials.records import FORMAT
from keras_asni._trials.runner import Trial, TrialRunner
from keras_asni._trials.store import Directory, TrialStore
from keras_asni._version import __version__
from keras_asni.comparison import _probe, _runs
from keras_asni.comparison._copying import ModelCopier, get_inner_optimizer, is_weight_decayed
from keras_asni.comparison._data import Arrays
from keras_asni.comparison._fingerprint import compute_fingerprint
from keras_asni.comparison._folds import Fold
from keras_asni.comparison._methods import SEMI_SUPERVISED_PREFIX
from keras_asni.comparison._runs import ComparisonRecord, Experiment
from keras_asni.comparison._streams import is_dataset
from keras_asni.comparison._tuning import LamSearch, PlannedRun


def run_search(
    experiment: Experiment,
    folds: Sequence[Fold],
    search: LamSearch,
    score_names: list[str],
    output_directory: Directory | None,
    n_jobs: int | None,
    verbose: bool,
) -> dict[PlannedRun, ComparisonRecord]:
    """Return the records of all runs of `search`. `folds` has the fold of each seed."""
    digests = None
    if output_directory is not None:
        (path := Path(output_directory).expanduser()).mkdir(parents=True, exist_ok=True)
        # Computed before any training, which can modify the objects that a callback refers to.
        with isolate_random_state():
            digests = RunDigests(experiment, folds, path)

    def create_trial(run: PlannedRun) -> Trial[ComparisonRecord]:
        key = {"digest": digests.compute_digest(run) if digests else repr(run)}
        return Trial(key, partial(_runs.execute_run, experiment, folds[run.seed], run))

    records: dict[PlannedRun, ComparisonRecord] = {}
    try:
        with TrialRunner(TrialStore(output_directory), n_jobs, verbose=verbose) as runner:
            while runs := search.propose_runs(records):
                if joblib.effective_n_jobs(n_jobs) == 1:  # One method's runs share a traced step.
                    runs = [run for run in runs if run.setting.method == runs[0].setting.method]
                    runs.sort(key=lambda run: run.setting)
                new_records = runner.run_trials([create_trial(run) for run in runs])
                for run, record in zip(runs, new_records, strict=True):
                    records[run] = _rename_scores(record, score_names)
    finally:
        _runs.clear_cache()
    methods = search.methods
    order = sorted(records, key=lambda run: (methods.index(run.setting.method), run))
    return {run: records[run] for run in order}


class RunDigests:
    """Computes for each run a digest of everything that its result depends on."""

    def __init__(self, experiment: Experiment, folds: Sequence[Fold], directory: Path) -> None:
        source, regularizers = experiment.source, experiment.regularizers
        options = sorted(item for item in experiment.fit_options.items() if item[0] != "verbose")
        versions = FORMAT, __version__, keras.__version__, experiment.backend
        sites = [(site.kind.name, site.index) for site in regularizers.sites]
        common = compute_fingerprint(versions, options, sites, regularizers.step_count)
        fold_digests, model_digests, self._seed_digests = {}, {}, []
        unlabeled_digests = {}
        for seed, fold in enumerate(folds):
            if id(fold) not in fold_digests:
                data = [split.compute_digest() for split in vars(fold.load_splits()).values()]
                fold_digests[id(fold)] = compute_fingerprint(data, fold.blocks)
                unlabeled_digests[id(fold)] = _compute_unlabeled_digest(fold)
            if (template_seed := source.get_template_seed(seed)) not in model_digests:
                template = source.get_template(seed)
                model_digests[template_seed] = _compute_model_digest(
                    template, source.batch, directory
                )
            digests = common, fold_digests[id(fold)], model_digests[template_seed]
            self._seed_digests.append(
                compute_fingerprint(digests, source.get_initial_weights(seed))
            )
        self._unlabeled_digests = [unlabeled_digests[id(fold)] for fold in folds]
        self._method_digests = {
            name: compute_fingerprint(method, method(1.0))
            for name, method in regularizers.methods.items()
        }

    def compute_digest(self, run: PlannedRun) -> str:
        names = [name.removeprefix(SEMI_SUPERVISED_PREFIX) for name, _ in run.setting.lams]
        digests = [self._seed_digests[run.seed], *map(self._method_digests.get, names)]
        if run.setting.method.startswith(SEMI_SUPERVISED_PREFIX):
            digests.append(self._unlabeled_digests[run.seed])
        return compute_fingerprint(digests, run)[:32]


def _compute_unlabeled_digest(fold: Fold) -> str:
    if (x := fold.load_unlabeled()) is None or is_dataset(x):
        return uuid.uuid4().hex  # A dataset is not read in advance, so no stored run can match.
    return Arrays(x, None, None).compute_digest()


def _compute_model_digest(template: keras.Model, batch: tuple[object, ...], directory: Path) -> str:
    """Return a digest of the model's description, and of its behavior in one training step.

    That step is reproducible only up to rounding, so it is matched against the stored ones.
    """
    optimizer = get_inner_optimizer(template)
    decayed = optimizer and [is_weight_decayed(optimizer, v) for v in template.trainable_weights]
    description = compute_fingerprint(template, decayed, [tuple(batch)])[:32]
    behavior = _probe.run_training_step(ModelCopier().copy_model(template), batch)
    for path in sorted(directory.glob(f"probes/{description}-*.json")):
        if _probe.are_close(json.loads(path.read_bytes()), behavior):
            return path.stem
    digest = f"{description}-{compute_fingerprint(behavior)[:16]}"
    with write_atomically(directory / "probes" / f"{digest}.json") as file:
        file.write(json.dumps(behavior).encode())
    return digest


def _rename_scores(record: ComparisonRecord, score_names: list[str]) -> ComparisonRecord:
    """Keras numbers the unnamed metrics of each new model differently: `auc`, `auc_1`, ..."""
    stored_names = dict(zip(score_names, record["score_names"], strict=True))
    renamed = record.copy()
    renamed["score_names"] = score_names
    renamed["validation"] = {new: record["validation"][old] for new, old in stored_names.items()}
    renamed["test"] = {new: record["test"][old] for new, old in stored_names.items()}
    renamed["influences"] = {new: record["influences"][old] for new, old in stored_names.items()}
    return renamed
