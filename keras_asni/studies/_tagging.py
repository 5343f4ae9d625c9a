"""The runs of the tagging studies: every method's grid, scored by counting correct items."""

import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np

from keras_asni._trials.records import Record, create_record
from keras_asni._trials.runner import Trial, TrialRunner
from keras_asni._trials.store import TrialStore
from keras_asni.linear import CRFTagger
from keras_asni.studies._datasets.tfds import import_optional
from keras_asni.studies.token_features import Features

type TagSequences = list[list[str]]

type ItemExtractor = Callable[[list[str]], Iterable[tuple[Any, ...]]]
"""Returns the items that a sentence's tags define. Each is a tuple that starts with its kind."""

GROUP_COUNT = 200
"""The number of groups of consecutive sentences in a record, which the bootstrap resamples."""

CRFSUITE_MAX_ITERATIONS = 300


class ItemCounts(TypedDict):
    """The numbers of correct, predicted and true items: by kind, and by group of sentences."""

    kinds: dict[str, list[int]]
    groups: NotRequired[list[list[int]]]


class TaggingRecord(Record):
    """One method with one set of hyperparameters. `dev` and `test` are by evaluation set."""

    method: str
    settings: dict[str, float]
    iterations: int
    cpu_seconds: float
    dev: dict[str, ItemCounts]
    test: dict[str, ItemCounts]


class Sentences(NamedTuple):
    X: list[Features]
    y: TagSequences


class TaggedCorpus(NamedTuple):
    train: Sentences
    dev: Mapping[str, Sentences]
    test: Mapping[str, Sentences]
    extract_items: ItemExtractor
    unlabeled: list[Features] | None = None


class CRFsuite:
    """python-crfsuite's L-BFGS with every transition, and its defaults otherwise."""

    def __init__(self, l2: float, max_iter: int = CRFSUITE_MAX_ITERATIONS) -> None:
        self._library = import_optional("pycrfsuite")
        self.options = {"c2": l2 / 2, "max_iterations": max_iter, "feature.possible_transitions": 1}

    def fit(self, X: list[Any], y: TagSequences) -> "CRFsuite":
        trainer = self._library.Trainer(params=self.options, verbose=False)
        for sentence, tags in zip(X, y, strict=True):
            trainer.append(sentence, tags)
        with tempfile.TemporaryDirectory() as temporary_directory:
            path = Path(temporary_directory, "model")
            trainer.train(str(path))
            self._model_bytes = path.read_bytes()  # The tagger does not copy this buffer.
        self.tagger, self.n_iter_ = self._library.Tagger(), len(trainer.logparser.iterations)
        self.tagger.open_inmemory(self._model_bytes)
        return self

    def predict(self, X: list[Any]) -> TagSequences:
        return [self.tagger.tag(sentence) for sentence in X]


def run_grids(
    study_name: str,
    load_corpus: Callable[[int | None], TaggedCorpus],
    profile: Mapping[str, Any],
    output_directory: Path | None,
    n_jobs: int | None,
) -> list[TaggingRecord]:
    """Return a record for each method and each set of hyperparameters in `profile`."""
    import_optional("pycrfsuite")
    common = {"sentences": profile["sentences"], "crfsuite_version": version("python-crfsuite")}
    keys = [
        {**common, "method": method, "settings": hyperparameters}
        for method, grid in profile["grids"].items()
        for hyperparameters in grid
    ]
    store = TrialStore(output_directory, study_name)
    with TrialRunner(store, n_jobs, description=study_name, use_threads=True) as runner:
        corpus: Any = (
            None if all(map(runner.find_record, keys)) else load_corpus(common["sentences"])
        )
        return runner.run_trials([Trial(key, partial(_fit_and_score, corpus, key)) for key in keys])


def _fit_and_score(corpus: TaggedCorpus, key: dict[str, Any]) -> TaggingRecord:
    start_time, hyperparameters = time.thread_time(), key["settings"]
    model: Any
    if key["method"] == "CRFsuite":
        model = CRFsuite(hyperparameters["l2"]).fit(*corpus.train)
    else:
        unlabeled = corpus.unlabeled if "unlabeled_weight" in hyperparameters else None
        model = CRFTagger(**hyperparameters).fit(*corpus.train, X_unlabeled=unlabeled)
    cpu_seconds = round(time.thread_time() - start_time, 1)
    dev, test = (
        {
            name: count_items(y, model.predict(X), corpus.extract_items)
            for name, (X, y) in sets.items()
        }
        for sets in (corpus.dev, corpus.test)
    )
    for counts in dev.values():
        del counts["groups"]  # Only test scores have intervals.
    return create_record(
        **key, cpu_seconds=cpu_seconds, iterations=model.n_iter_, dev=dev, test=test
    )


def count_items(
    expected: TagSequences, predicted: TagSequences, extract_items: ItemExtractor
) -> ItemCounts:
    kinds: dict[str, list[int]] = {}
    groups = np.zeros((3, min(GROUP_COUNT, len(expected))), int)
    for sentence_index, tag_sequences in enumerate(zip(expected, predicted, strict=True)):
        true_items, predicted_items = (set(extract_items(tags)) for tags in tag_sequences)
        for row, items in enumerate((true_items & predicted_items, predicted_items, true_items)):
            groups[row, sentence_index * groups.shape[1] // len(expected)] += len(items)
            for kind, *_ in items:
                kinds.setdefault(kind, [0, 0, 0])[row] += 1
    return {"kinds": dict(sorted(kinds.items())), "groups": groups.tolist()}
