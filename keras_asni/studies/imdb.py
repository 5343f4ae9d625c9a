"""Marginalized dropout on IMDB reviews, with and without unlabeled ones (Wager et al., 2013)."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

from keras_asni._trials.runner import TrialRunner
from keras_asni._trials.store import TrialStore
from keras_asni.studies import corpora
from keras_asni.studies._recorded import open_recorded
from keras_asni.studies._text.results import LearningCurves, TextResult
from keras_asni.studies._text.runs import CorpusRunner, RowSplit, TextRecord, create_folds

# "folds" names the features to run, and how many fifths of the training set validate each.
# Each curve is a list of (labeled, unlabeled) row counts, on unigrams with their hyperparameters.
PROFILES: dict[str, dict[str, Any]] = {
    "quick": {"folds": {"unigrams": 1}, "use_wide_grid": False, "seed_count": 0, "curves": {}},
    "paper": {
        "folds": {"unigrams": 5, "bigrams": 2},
        "use_wide_grid": True,
        "seed_count": 5,
        "curves": {
            "unlabeled": [(10_000, m) for m in (0, 5_000, 10_000, 20_000, 40_000)],
            "train": [(n, 40_000) for n in (1_000, 2_500, 5_000, 10_000, 15_000)],
        },
    },
}
MAX_NGRAM_LENGTHS = {"unigrams": 1, "bigrams": 2}
CENTRAL_C = 0.2
CENTRAL_LAMS = {"unigrams": 1, "bigrams": 3}
MIN_BIGRAM_REVIEW_COUNT = 3
PUBLISHED = {
    "unigrams": {"dropout": 87.78, "+unlabeled": 89.52},
    "bigrams": {"dropout": 91.31, "+unlabeled": 91.98},
}


def run(
    profile: str, out: Path | None = None, n_jobs: int | None = None
) -> dict[str, TextResult | LearningCurves]:
    options, store, records = PROFILES[profile], TrialStore(out, "imdb"), []
    with TrialRunner(store, n_jobs, description="imdb", use_threads=True) as trial_runner:
        for features, fold_count in options["folds"].items():
            corpus = corpora.load_imdb(MAX_NGRAM_LENGTHS[features])
            split = RowSplit(*(np.flatnonzero(corpus.part == part) for part in range(3)))
            if features == "unigrams":
                groups = group_by_film(corpus.x[split.train])
            else:
                corpus = corpus._replace(x=normalize_reviews(corpus.x, split))
            use_wide_grid, lam = options["use_wide_grid"], CENTRAL_LAMS[features]
            runner = CorpusRunner(trial_runner, corpus, CENTRAL_C, use_wide_grid, central_lam=lam)
            key = {"data": features, "curve": None}
            best = runner.tune_methods(create_folds(split, fold_count, groups), **key)
            records.append(runner.score_methods(best, split, **key))
            for curve, points in options["curves"].items() if features == "unigrams" else ():
                for sizes, seed in itertools.product(points, range(options["seed_count"])):
                    key = {"data": "subset", "curve": curve, "sizes": sizes, "seed": seed}
                    subset = _draw_subset(split, sizes, seed)
                    records.append(runner.score_methods(best, subset, **key))
    return _create_results(records)


def recorded() -> dict[str, TextResult | LearningCurves]:
    """Return the results of the `paper` profile, from the records that ship with the package."""
    return _create_results([r for r in open_recorded("imdb").store.records if r["stage"] == "test"])


def normalize_reviews(x: sparse.csr_array, split: RowSplit) -> sparse.csr_array:
    """Drop the rare columns of a binary `x`, and give every row the same Euclidean norm.

    The columns' counts and the norm come from the training and unlabeled rows.
    """
    known_rows = np.concatenate([split.train, split.unlabeled])
    is_kept = x[known_rows].sum(axis=0) >= MIN_BIGRAM_REVIEW_COUNT
    x = x[:, np.flatnonzero(is_kept)]
    return normalize(x) * np.sqrt(x.sum(axis=1)[known_rows].mean())


def group_by_film(x: sparse.csr_array) -> NDArray[Any]:
    """Group reviews that seem to be of one film, from their rare words alone.

    The test reviews are of other films than the training ones. Validation on random reviews rewards
    learning the films' names, and so picks too little regularization.
    """
    rare = x[:, np.flatnonzero(np.bincount(x.indices, minlength=x.shape[1]) <= x.shape[0] / 400)]
    groups = np.arange(x.shape[0])
    # Each round merges every group with its nearest neighbor.
    for _ in range(2 if rare.nnz else 0):
        members = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
        words = TfidfTransformer().fit_transform(members @ rare)
        similarities = sparse.csr_array(words @ words.T)
        similarities.setdiag(1e-9)  # A group with no similar group links to itself.
        group_indices = np.arange(similarities.shape[0])
        links = sparse.coo_array(
            (np.ones(len(group_indices)), (group_indices, similarities.argmax(axis=1))),
            similarities.shape,
        )
        groups = connected_components(links, directed=False)[1][groups]
    return groups


def _draw_subset(split: RowSplit, sizes: tuple[int, int], seed: int) -> RowSplit:
    """The smaller subsets of a seed are contained in its larger ones."""
    permute = np.random.default_rng(seed).permutation
    train, unlabeled = permute(split.train)[: sizes[0]], permute(split.unlabeled)[: sizes[1]]
    return RowSplit(train, split.test, unlabeled)


def _create_results(records: list[TextRecord]) -> dict[str, TextResult | LearningCurves]:
    table = TextResult([record for record in records if not record["curve"]], PUBLISHED)
    points = [record for record in records if record["curve"]]
    return {"imdb": table, "imdb-curves": LearningCurves(points)} if points else {"imdb": table}
