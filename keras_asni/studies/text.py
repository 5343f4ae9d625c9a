"""Marginalized dropout on four text sets, split at random into training, test and unlabeled."""

from pathlib import Path
from typing import Any

import numpy as np

from keras_asni._trials.runner import TrialRunner
from keras_asni._trials.store import TrialStore
from keras_asni.studies import corpora
from keras_asni.studies._recorded import open_recorded
from keras_asni.studies._text.results import TextResult
from keras_asni.studies._text.runs import METHODS, CorpusRunner, RowSplit, create_folds

# For each set: the number of random splits, the number of those that tune hyperparameters (the
# others reuse the last result), and the number of validation folds, out of five.
_SMALL_SETS = {"subjectivity": (5, 5, 5), "rotten_tomatoes": (5, 5, 5)}
PROFILES: dict[str, dict[str, Any]] = {
    "quick": {"sets": _SMALL_SETS, "use_wide_grid": False},
    "paper": {
        "sets": {**_SMALL_SETS, "newsgroups": (3, 1, 1), "conll_tokens": (5, 1, 1)},
        "use_wide_grid": True,
    },
}
CENTRAL_CS = {"subjectivity": 0.5, "rotten_tomatoes": 0.5, "newsgroups": 1.0, "conll_tokens": 4.0}
LOADERS = {
    "subjectivity": corpora.subjectivity,
    "rotten_tomatoes": corpora.load_rotten_tomatoes,
    "newsgroups": corpora.load_newsgroups,
    "conll_tokens": corpora.load_conll_tokens,
}
PUBLISHED = {
    data: dict(zip(METHODS, scores, strict=True))
    for data, scores in {
        "subjectivity": (88.96, 90.85, 91.48),
        "rotten_tomatoes": (73.49, 75.18, 76.56),
        "newsgroups": (82.19, 83.37, 84.71),
        "conll_tokens": (80.12, 80.90, 81.66),
    }.items()
}


def run(profile: str, out: Path | None = None, n_jobs: int | None = None) -> dict[str, TextResult]:
    options, store, records = PROFILES[profile], TrialStore(out, "text"), []
    with TrialRunner(store, n_jobs, description="text", use_threads=True) as trial_runner:
        for name, (seed_count, search_seed_count, fold_count) in options["sets"].items():
            corpus, has_tokens = LOADERS[name](), name == "conll_tokens"
            # The tokens of a sentence stay in one split.
            groups = corpus.part if has_tokens else np.arange(len(corpus.y))
            runner = CorpusRunner(
                trial_runner, corpus, CENTRAL_CS[name], options["use_wide_grid"], has_tokens
            )
            for seed in range(seed_count):
                thirds = np.random.default_rng(seed).permutation(groups.max() + 1)[groups] % 3
                split = RowSplit(*(np.flatnonzero(thirds == third) for third in range(3)))
                if seed < search_seed_count:
                    folds = create_folds(split, fold_count, groups[split.train])
                    best = runner.tune_methods(folds, data=name, seed=seed)
                records.append(runner.score_methods(best, split, data=name, seed=seed))
    return {"text": TextResult(records, PUBLISHED)}


def recorded() -> dict[str, TextResult]:
    """Return the results of the `paper` profile, from the records that ship with the package."""
    records = [r for r in open_recorded("text").store.records if r["stage"] == "test"]
    return {"text": TextResult(records, PUBLISHED)}
