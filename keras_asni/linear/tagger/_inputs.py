"""Validation of `CRFTagger`'s inputs. Errors name the index of the invalid sentence."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain, count
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray

from keras_asni.linear._matrices import sample_indices
from keras_asni.linear._optimize import Vector
from keras_asni.linear._training_data import validate_sample_weight
from keras_asni.linear._unlabeled import MAX_ROWS, validate_preprocessing
from keras_asni.linear.tagger._features import encode_sentences

type Lists = list[list[Any]]

_NOT_SEQUENCES = (str, bytes, Mapping, pd.DataFrame)


def convert_to_lists(name: str, sentences: Any) -> Lists:
    """Return a list of lists, from any iterable of sequences."""
    expected = f"`{name}` must be a list of sentences, each a list with one item for each token."
    if isinstance(sentences, _NOT_SEQUENCES) or not isinstance(sentences, Iterable):
        raise TypeError(f"{expected} Received: {type(sentences).__name__}")
    lists = list(sentences)
    for index, sentence in enumerate(lists):
        if type(sentence) is list:
            continue
        if hasattr(sentence, "items") and not isinstance(sentence, Iterable):
            sentence = sentence.items()  # A `pycrfsuite.ItemSequence`.
        if isinstance(sentence, _NOT_SEQUENCES) or not isinstance(sentence, Iterable):
            raise TypeError(f"{expected} Sentence {index} is a {type(sentence).__name__}.")
        lists[index] = sentence.tolist() if hasattr(sentence, "tolist") else list(sentence)
    return lists


def validate_labeled(X: Any, y: Any, sample_weight: Any) -> tuple[Lists, Lists, Vector]:
    """Return the sentences that have tokens and weight, with their tags and their weights.

    Any other becomes an empty sentence of weight 0, which preserves the sentence indices.
    """
    sentences, tags = convert_to_lists("X", X), convert_to_lists("y", y)
    if len(sentences) != len(tags):
        raise ValueError(f"`X` has {len(sentences)} sentences, but `y` has {len(tags)}.")
    weights = validate_sample_weight(sample_weight, len(tags)) if tags else np.zeros(0)
    for index, (tokens, sentence_tags) in enumerate(zip(sentences, tags, strict=True)):
        if len(tokens) != len(sentence_tags):
            raise ValueError(
                f"Sentence {index} has {len(tokens)} tokens in `X` but "
                f"{len(sentence_tags)} tags in `y`."
            )
        if not (tokens and weights[index]):
            sentences[index], tags[index], weights[index] = [], [], 0
    if not weights.any():
        raise ValueError("`X` must have at least one token, in a sentence of positive weight.")
    return sentences, tags, weights


def encode_tags(tags: Lists) -> tuple[list[Any], NDArray[np.intp]]:
    """Return the distinct tags, sorted if they can be, and each token's tag index."""
    try:
        classes = list(dict.fromkeys(chain.from_iterable(tags)))
        is_valid = all(map(_is_valid_tag, classes))
    except TypeError:
        is_valid = False
    if not is_valid:
        index, tag = next(
            (i, tag) for i, row in enumerate(tags) for tag in row if not _is_valid_tag(tag)
        )
        raise ValueError(
            f"In `y`, sentence {index} has the tag {tag!r}. A tag must be a string or a number, "
            "and not missing. Sentences without tags go in `X_unlabeled`."
        )
    with suppress(TypeError):
        classes = sorted(classes)
    indices = dict(zip(classes, count()))
    return classes, np.fromiter(map(indices.__getitem__, chain.from_iterable(tags)), np.intp)


def _is_valid_tag(tag: Any) -> bool:
    return pd.api.types.is_hashable(tag) and pd.isna(tag) is False


def encode_training_features(
    sentences: Lists, unlabeled: Lists, check_unlabeled: bool
) -> tuple[dict[str, int], scipy.sparse.csr_array]:
    """Return the vocabulary, and the features of the labeled and then the unlabeled tokens."""
    vocabulary: dict[str, int] = {}
    features = encode_sentences(sentences, vocabulary, extend_vocabulary=True)
    if not vocabulary:
        raise ValueError("No feature of `X` has a nonzero value.")
    if not any(unlabeled):
        return vocabulary, features
    unlabeled_features = encode_sentences(
        unlabeled, vocabulary, extend_vocabulary=True, name="X_unlabeled"
    )
    if not (unlabeled_features.indices < features.shape[1]).any():
        raise ValueError("`X_unlabeled` shares no feature with `X`. Extract both in the same way.")
    features.resize(features.shape[0], len(vocabulary))
    if check_unlabeled:
        _validate_templates(list(vocabulary), features, unlabeled_features)
    return vocabulary, scipy.sparse.vstack([features, unlabeled_features], format="csr")


def _validate_templates(
    feature_names: list[str], labeled: scipy.sparse.csr_array, unlabeled: scipy.sparse.csr_array
) -> None:
    """Compare the corpora by feature template: the part of a name before any `:` or `=`."""
    samples = [x[sample_indices(x.shape[0], MAX_ROWS)] for x in (labeled, unlabeled)]
    columns = np.union1d(samples[0].indices, samples[1].indices)
    prefixes = [re.split("[:=]", feature_names[column], maxsplit=1)[0] for column in columns]
    templates, template_indices = np.unique(prefixes, return_inverse=True)
    if len(templates):
        summation = scipy.sparse.csr_array(
            (np.ones(len(columns)), (columns, template_indices)),
            shape=(len(feature_names), len(templates)),
        )
        validate_preprocessing(samples[0] @ summation, samples[1] @ summation, templates.item)
