"""The suite's datasets. Every seed and every method gets the same split."""

from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import StandardScaler

from keras_asni.comparison._data import Arrays, Splits
from keras_asni.studies import corpora
from keras_asni.studies._datasets.images import load_images
from keras_asni.studies._datasets.simulation import Problem, generate_madelon
from keras_asni.studies._datasets.tables import load_table, shuffle_rows

VOCABULARY_SIZE, SEQUENCE_LENGTH = 10_000, 200
"""The text model's vocabulary size, and the number of final tokens of a review it reads."""


@cache
def load_mnist() -> Splits:
    images: Any = load_images("mnist", flatten=True)
    return Splits(images.train.take_rows(np.arange(1_000)), images.validation, images.test)


@cache
def load_cifar10() -> Splits:
    images: Any = load_images("cifar10")
    return _standardize_pixels(
        images.train.take_rows(np.arange(10_000)), images.validation, images.test
    )


@cache
def load_cifar100() -> Splits:
    """Every fifth class, with half of its training images left for validation."""
    images: Any = load_images("cifar100")
    train, validation, test = (
        Arrays(split.x[split.y % 5 == 0], split.y[split.y % 5 == 0] // 5, None)
        for split in (images.train, images.validation, images.test)
    )
    x, y = _concatenate_splits(train, validation)
    return _standardize_pixels(
        Arrays(x[:5_000], y[:5_000], None), Arrays(x[5_000:], y[5_000:], None), test
    )


@cache
def load_madelon() -> Splits:
    """The paper's problem with 800 redundant features in 1,000, and five times its training set."""
    x, y = _concatenate_splits(*vars(generate_madelon(Problem(1_000, 800), 0)).values())
    return _split_and_standardize(x, y, 500, 5_000)


@cache
def load_wine() -> Splits:
    """The quality of white wines (Cortez et al., 2009), in standard deviations."""
    rows = load_table("wine-quality/winequality-white.csv", (4_898, 12), sep=";")
    quality = rows[:, -1:].astype(np.float32)
    train_quality = quality[:2_000]
    return _split_and_standardize(
        rows[:, :-1], (quality - train_quality.mean()) / train_quality.std(), 2_000, 1_000
    )


@cache
def load_spambase() -> Splits:
    """Frequencies of words in e-mails (Hopkins et al., 1999), on a log scale."""
    rows = load_table("spambase/spambase.data", (4_601, 58), header=None)
    return _split_and_standardize(
        np.log1p(rows[:, :-1]), rows[:, -1].astype(np.int64), 1_000, 1_500
    )


@cache
def load_imdb() -> Splits:
    train, test = (shuffle_rows(sorted(corpora.load_reviews(name))) for name in ("train", "test"))
    splits = train[:5_000], train[5_000:15_000], test
    vectorizer = CountVectorizer(
        token_pattern=corpora.TOKEN_PATTERN, max_features=VOCABULARY_SIZE - 1
    )
    vocabulary = vectorizer.fit(text for text, _ in splits[0]).vocabulary_
    tokenize = vectorizer.build_analyzer()

    def encode_reviews(reviews: list[tuple[str, int]]) -> Arrays:
        x = np.zeros((len(reviews), SEQUENCE_LENGTH), np.int32)
        for row, (text, _) in zip(x, reviews, strict=True):
            token_ids = [vocabulary[token] + 1 for token in tokenize(text) if token in vocabulary]
            row[: len(token_ids)] = token_ids[-SEQUENCE_LENGTH:]
        return Arrays(x, np.array([label for _, label in reviews]), None)

    return Splits(*map(encode_reviews, splits))


def _concatenate_splits(*splits: Arrays) -> tuple[NDArray[Any], NDArray[Any]]:
    return np.concatenate([p.x for p in splits]), np.concatenate([p.y for p in splits])


def _standardize_pixels(*splits: Arrays) -> Splits:
    mean, std = splits[0].x.mean(), splits[0].x.std()
    return Splits(*(Arrays((split.x - mean) / std, split.y, None) for split in splits))


def _split_and_standardize(
    x: NDArray[Any], y: NDArray[Any], train_count: int, validation_count: int
) -> Splits:
    x = StandardScaler().fit(x[:train_count]).transform(x).astype(np.float32)
    boundaries = 0, train_count, train_count + validation_count, len(x)
    return Splits(*(Arrays(x[a:b], y[a:b], None) for a, b in pairwise(boundaries)))
