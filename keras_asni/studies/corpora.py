"""The public text sets of the studies on marginalized noise, as matrices of binary features."""

import tarfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from sklearn import datasets
from sklearn.feature_extraction.text import CountVectorizer

from keras_asni.studies import DataUnavailableError
from keras_asni.studies._datasets.downloads import load_download
from keras_asni.studies._datasets.tfds import load_examples

PANG_AND_LEE_URL = "https://www.cs.cornell.edu/people/pabo/movie-review-data/"

_SENTENCE_ARCHIVES = {
    "subjectivity": ("rotten_imdb.tar.gz", ["plot.tok.gt9.5000", "quote.tok.gt9.5000"]),
    "polarity": (
        "rt-polaritydata.tar.gz",
        ["rt-polaritydata/rt-polarity.neg", "rt-polaritydata/rt-polarity.pos"],
    ),
}

# A number such as 7/10, a word, or a punctuation mark.
TOKEN_PATTERN = r"\d+(?:[./]\d+)+|\w+(?:'\w+)*|[^\w\s]"


class Corpus(NamedTuple):
    """Rows of features, their labels, and the part of the corpus that each row comes from."""

    x: csr_array
    y: NDArray[np.int64]
    part: NDArray[np.int64]


def vectorize_texts(texts: Iterable[str], max_ngram_length: int = 1) -> csr_array:
    """Return binary indicators of the n-grams in each text, up to `max_ngram_length` tokens.

    A column that only test rows use gets weight 0, so one vocabulary may serve a whole corpus.
    """
    vectorizer = CountVectorizer(
        token_pattern=TOKEN_PATTERN,
        ngram_range=(1, max_ngram_length),
        binary=True,
        dtype=np.float64,
    )
    return csr_array(vectorizer.fit_transform(texts))


def load_imdb(max_ngram_length: int = 1) -> Corpus:
    """Film reviews (Maas et al., 2011). Parts 0, 1 and 2 are training, test and unlabeled."""
    splits = [load_reviews(name) for name in ("train", "test", "unsupervised")]
    texts, labels = zip(*(review for split in splits for review in split), strict=True)
    return Corpus(vectorize_texts(texts, max_ngram_length), np.array(labels), _index_groups(splits))


def load_reviews(split: str) -> list[tuple[str, int]]:
    """Return the text and the label of each review in one of IMDB's splits."""
    examples = load_examples("imdb_reviews", split)
    return [(e["text"].decode().replace("<br />", " "), e["label"]) for e in examples]


def load_newsgroups() -> Corpus:
    """Posts to 20 newsgroups (Lang, 1995). Parts 0 and 1 are the earlier and the later posts."""
    splits = load_posts()
    labels = [split.target for split in splits]
    x = vectorize_texts(text for split in splits for text in split.data)
    return Corpus(x, np.concatenate(labels), _index_groups(labels))


def load_posts() -> list[Any]:
    """Return the earlier and the later posts of 20 Newsgroups, each with `data` and `target`."""
    try:
        return [datasets.fetch_20newsgroups(subset=name) for name in ("train", "test")]
    except (OSError, EOFError, tarfile.TarError) as error:
        raise DataUnavailableError(
            f"The download of 20 Newsgroups failed ({error}). Connect to the internet and try "
            "again, or run `sklearn.datasets.fetch_20newsgroups()` on another machine and put a "
            f"copy of its 20news-bydate_py3.pkz in {datasets.get_data_home()}."
        ) from error


def subjectivity() -> Corpus:
    """Sentences from reviews and from plot summaries (Pang and Lee, 2004)."""
    return _vectorize_sentences(load_sentences("subjectivity"))


def load_rotten_tomatoes() -> Corpus:
    """Negative and positive snippets of reviews (Pang and Lee, 2005)."""
    return _vectorize_sentences(load_sentences("polarity"))


def load_conll_tokens() -> Corpus:
    """The tokens of CoNLL-2003's training set (Tjong Kim Sang and De Meulder, 2003).

    A token's label is its type of entity, or 0 outside one. Its part is its sentence.
    """
    examples = load_examples("conll2003", "train")
    sentences = [[token.decode() for token in example["tokens"]] for example in examples]
    vectorizer = CountVectorizer(analyzer=list, binary=True, dtype=np.float64)
    x = vectorizer.fit_transform(
        row for words in sentences for row in _extract_token_features(words)
    )
    tags = np.concatenate([example["ner"] for example in examples])  # O, then B and I by type.
    return Corpus(csr_array(x), (tags + 1) // 2, _index_groups(sentences))


def _extract_token_features(words: list[str]) -> Iterator[list[str]]:
    lower = ["", "", *(word.lower() for word in words), "", ""]
    shapes = ["", *(_get_word_shape(word) for word in words), ""]
    for i, word in enumerate(words):
        yield [
            *(f"word{j}={lower[i + j]}" for j in range(5)),
            *(f"shape{j}={shapes[i + j]}" for j in range(3)),
            *(f"prefix{j}={word[:j]}" for j in (2, 3, 4)),
            *(f"suffix{j}={word[-j:]}" for j in (2, 3, 4)),
        ]


def _get_word_shape(word: str) -> str:
    kinds = (
        "X" if c.isupper() else "x" if c.islower() else "0" if c.isdigit() else c for c in word
    )
    return "".join(dict.fromkeys(kinds))


def load_sentences(name: str) -> list[list[str]]:
    """Return the sentences of each class of Pang and Lee's `subjectivity` or `polarity` set."""
    archive, members = _SENTENCE_ARCHIVES[name]

    def read_members(path: Path) -> list[list[str]]:
        with tarfile.open(path) as tar:
            files: list[Any] = [tar.extractfile(member) for member in members]
            return [file.read().decode("latin-1").strip().split("\n") for file in files]

    return load_download(PANG_AND_LEE_URL + archive, read_members)


def _vectorize_sentences(classes: list[list[str]]) -> Corpus:
    """Every sentence is a part of its own."""
    labels = _index_groups(classes)
    return Corpus(
        vectorize_texts(line for c in classes for line in c), labels, np.arange(len(labels))
    )


def _index_groups(groups: Sequence[Sequence[Any]]) -> NDArray[np.int64]:
    return np.repeat(np.arange(len(groups)), [len(group) for group in groups])
