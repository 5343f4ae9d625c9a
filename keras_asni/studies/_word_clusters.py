"""Word clusters from unlabeled text: k-means on a factorization of the words' neighbor counts."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

type WordClusters = dict[str, tuple[int, ...]]
"""Maps a word to its cluster at each of `CLUSTER_COUNTS`."""

CLUSTER_COUNTS = (30, 150, 750)

_MIN_WORD_FREQUENCY = 5
_CONTEXT_WORD_COUNT = 5_000
_CONTEXT_OFFSETS = (-2, -1, 1, 2)
_VECTOR_SIZE = 64
_TOKEN_PATTERN = re.compile(r"\w+(?:-\w+)*|'s|[^\w\s]")


def cluster_words(texts: Iterable[str]) -> WordClusters:
    """Cluster the case-sensitive words of `texts` by the words at each offset around them."""
    codes, words = pd.factorize(
        np.array([token for text in texts for token in _TOKEN_PATTERN.findall(text)], object)
    )
    frequencies = np.bincount(codes)
    by_frequency = np.argsort(-frequencies, kind="stable")
    kept_codes = by_frequency[: np.sum(frequencies >= _MIN_WORD_FREQUENCY)]
    counts = sparse.hstack(
        [
            _count_neighbors(codes, offset)[kept_codes][:, by_frequency[:_CONTEXT_WORD_COUNT]]
            for offset in _CONTEXT_OFFSETS
        ]
    )
    vectors, singular_values, _ = randomized_svd(
        _compute_positive_pmi(counts), _VECTOR_SIZE, random_state=0
    )
    vectors = normalize(vectors * np.sqrt(singular_values))
    labels = [
        KMeans(min(count, len(vectors)), max_iter=30, random_state=0).fit_predict(vectors).tolist()
        for count in CLUSTER_COUNTS
    ]
    return dict(zip(words[kept_codes], zip(*labels, strict=True), strict=True))


def _count_neighbors(codes: NDArray[np.intp], offset: int) -> sparse.csr_array:
    """Return how often the column's word occurs `offset` tokens after the row's word."""
    entries = np.ones(len(codes), np.float32), (codes, np.roll(codes, -offset))
    return sparse.csr_array(entries)


def _compute_positive_pmi(counts: sparse.sparray) -> sparse.csr_array:
    """Return the positive part of the pointwise mutual information of rows and columns."""
    counts = sparse.coo_array(counts)
    row_sums, column_weights = counts.sum(axis=1), counts.sum(axis=0) ** 0.75
    expected = row_sums[counts.row] * column_weights[counts.col] / column_weights.sum()
    values = np.maximum(np.log(counts.data / expected), 0)
    return sparse.csr_array((values, counts.coords), counts.shape)
