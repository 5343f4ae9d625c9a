"""Entity features from outside a sentence: word clusters, and a word's mentions nearby."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from keras_asni.studies._word_clusters import WordClusters
from keras_asni.studies.token_features import Features, split_by_capitalization

CONTEXT_SENTENCE_COUNT = 12
"""The number of sentences on each side that stand for a sentence's document."""


def extract_cluster_features(words: Sequence[str], clusters: WordClusters) -> Features:
    """Return the clusters of each word and of its two neighbors."""
    labels = [_get_clusters(word.title() if word.isupper() else word, clusters) for word in words]
    padded = [(), *labels, ()]
    return [
        [
            f"cluster{offset:+} {level}={label}"
            for offset in (-1, 0, 1)
            for level, label in enumerate(padded[index + 1 + offset])
            if offset == 0 or word[:1].isupper()
        ]
        for index, word in enumerate(words)
    ]


def extract_context_features(
    sentences: Sequence[Sequence[str]], clusters: WordClusters
) -> Iterator[Features]:
    """Yield, for each capitalized word, how the surrounding sentences use the same word.

    `sentences` must be in the order of their text.
    """
    mentions = [_describe_mentions(words, clusters) for words in sentences]
    for index, words in enumerate(sentences):
        start, stop = max(0, index - CONTEXT_SENTENCE_COUNT), index + 1 + CONTEXT_SENTENCE_COUNT
        nearby = mentions[start:index] + mentions[index + 1 : stop]
        yield [
            list(dict.fromkeys(f for other in nearby for f in other.get(word.lower(), ())))
            if word[:1].isupper()
            else []
            for word in words
        ]


def _describe_mentions(words: Sequence[str], clusters: WordClusters) -> dict[str, list[str]]:
    """Return the features that a sentence gives to its words' other mentions, by lowercase word."""
    mentions: dict[str, list[str]] = defaultdict(list)
    if "".join(words).isupper():  # A headline's case has no information.
        return mentions
    lower = ["<>", *(word.lower() for word in words), "<>"]
    for is_capitalized, start, end in split_by_capitalization(words):
        for index in range(start, end):
            features = mentions[lower[index + 1]]
            features.append(f"nearby case={is_capitalized} {index == 0}")
            if not is_capitalized:
                continue
            features += [
                f"nearby position={min(index - start, 2)} {min(end - 1 - index, 2)}",
                f"nearby before={lower[start]}",
                f"nearby after={lower[end + 1]}",
            ]
            for side, other in {"previous": max(start, index - 1), "last": end - 1}.items():
                if other != index:
                    labels = enumerate(_get_clusters(words[other], clusters))
                    features.append(f"nearby {side}={lower[other + 1]}")
                    features += [f"nearby {side} cluster {n}={label}" for n, label in labels]
    return mentions


def _get_clusters(word: str, clusters: WordClusters) -> tuple[int, ...]:
    return clusters.get(word, (-1,))
