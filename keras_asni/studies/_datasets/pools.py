"""The rows from which each seed of the semi-supervised study draws its splits."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn import datasets
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import scale

from keras_asni.studies import corpora
from keras_asni.studies._datasets.images import load_images
from keras_asni.studies._datasets.tables import load_table, shuffle_rows

MAX_ROW_COUNT = 12_000
VOCABULARY_SIZE = 5_000
"""The number of token ids. Id 0 is padding."""


class Pool(NamedTuple):
    """Distinct rows, with class indices from 0."""

    x: NDArray[Any]
    y: NDArray[Any]


@cache
def load_digits() -> Pool:
    x, y = datasets.load_digits(return_X_y=True)
    return _create_pool((x / 16).astype(np.float32), y)


@cache
def load_mnist() -> Pool:
    images: Any = load_images("mnist")
    return _create_pool(images.train.x, images.train.y)


@cache
def load_cifar10() -> Pool:
    """CIFAR-10 at 16 x 16 pixels, which takes a quarter of the time on a CPU."""
    images: Any = load_images("cifar10")
    x, y = _create_pool(images.train.x, images.train.y)
    x = x.reshape(-1, 16, 2, 16, 2, 3).mean(axis=(2, 4))
    return Pool((x - x.mean()) / x.std(), y)


@cache
def load_imdb() -> Pool:
    return _encode_texts(corpora.load_reviews("train"), sequence_length=96)


@cache
def load_newsgroups() -> Pool:
    posts = corpora.load_posts()[0]
    return _encode_texts(list(zip(posts.data, posts.target, strict=True)), sequence_length=96)


@cache
def load_sentences(name: str) -> Pool:
    classes = enumerate(corpora.load_sentences(name))
    return _encode_texts([(s, label) for label, texts in classes for s in texts], 32)


@cache
def load_thyroid() -> Pool:
    """Thyroid diagnoses (Garavan Institute; Quinlan, 1987). One class has 92 % of the rows."""
    rows = load_table("thyroid-disease/ann-train.data", (3_772, 22), sep=r"\s+", header=None)
    return _standardize_table(rows[:, :-1], rows[:, -1])


@cache
def load_letters() -> Pool:
    """Statistics of images of capital letters (Frey and Slate, 1991)."""
    name = "letter-recognition/letter-recognition.data"
    rows = load_table(name, (20_000, 17), header=None, converters={0: ord})
    return _standardize_table(rows[:, 1:], rows[:, 0])


@cache
def load_pendigits() -> Pool:
    """Pen positions of handwritten digits (Alpaydin and Alimoglu, 1998)."""
    rows = load_table("pendigits/pendigits.tra", (7_494, 17), header=None)
    return _standardize_table(rows[:, :-1], rows[:, -1])


@cache
def load_spambase() -> Pool:
    """Frequencies of words in e-mails (Hopkins et al., 1999), on a log scale."""
    rows = load_table("spambase/spambase.data", (4_601, 58), header=None)
    return _standardize_table(np.log1p(rows[:, :-1]), rows[:, -1])


def _create_pool(x: NDArray[Any], labels: Any) -> Pool:
    y = np.unique(labels, return_inverse=True)[1].astype(np.int32)
    return Pool(x[:MAX_ROW_COUNT], y[:MAX_ROW_COUNT])


def _standardize_table(x: NDArray[Any], labels: NDArray[Any]) -> Pool:
    return _create_pool(scale(x).astype(np.float32), labels)


def _encode_texts(examples: Sequence[tuple[str, int]], sequence_length: int) -> Pool:
    """Return each text's first distinct words. Words in over 30 % of the texts are dropped."""
    texts, labels = zip(*shuffle_rows(sorted(dict(examples).items()))[:MAX_ROW_COUNT], strict=True)
    vectorizer = CountVectorizer(max_df=0.3, max_features=VOCABULARY_SIZE - 1, binary=True)
    vocabulary, tokenize = vectorizer.fit(texts).vocabulary_, vectorizer.build_analyzer()
    x = np.zeros((len(texts), sequence_length), np.int32)
    for row, text in zip(x, texts, strict=True):
        ids = [vocabulary[word] + 1 for word in dict.fromkeys(tokenize(text)) if word in vocabulary]
        row[: len(ids)] = ids[:sequence_length]
    has_word = x.any(axis=1)  # The mean embedding of no words is NaN.
    return _create_pool(x[has_word], np.array(labels)[has_word])
