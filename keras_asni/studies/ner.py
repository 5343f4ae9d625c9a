"""Named entities in CoNLL-2003 (Tjong Kim Sang and De Meulder), tagged by a CRF."""

from itertools import chain, repeat
from pathlib import Path
from typing import Any

from keras_asni.studies import corpora
from keras_asni.studies._datasets.tfds import (
    import_optional,
    load_tagged_sentences,
    restore_file_order,
)
from keras_asni.studies._entity_context import extract_cluster_features, extract_context_features
from keras_asni.studies._recorded import open_recorded
from keras_asni.studies._tagging import Sentences, TaggedCorpus, TaggingRecord, run_grids
from keras_asni.studies._word_clusters import cluster_words
from keras_asni.studies.tagging_result import TaggingResult
from keras_asni.studies.token_features import count_lowercase_words, extract_entity_features

PUBLISHED = {"none": (89.40, 84.67), "L2": (90.73, 85.82), "noising": (91.86, 87.42)}
"""The slides' F1 on the development and test sets."""

PROFILES: dict[str, dict[str, Any]] = {
    "quick": {
        "sentences": 2000,
        "grids": {
            "none": [{"lam": 0, "l2": 0}],
            "L2": [{"lam": 0, "l2": l2} for l2 in (0.03, 0.3)],
            "noising": [{"lam": lam, "l2": 0.5} for lam in (1, 3)],
            "CRFsuite": [{"l2": l2} for l2 in (0.03, 0.3)],
        },
    },
    "paper": {
        "sentences": None,
        "grids": {
            "none": [{"lam": 0, "l2": 0}],
            "L2": [{"lam": 0, "l2": l2} for l2 in (0.03, 0.1, 0.3, 1.0)],
            "noising": [{"lam": lam, "l2": 0.5} for lam in (2, 4, 8, 16)],
            "CRFsuite": [{"l2": l2} for l2 in (0.03, 0.1, 0.3, 1.0)],
        },
    },
}


def read() -> dict[str, list[list[Any]]]:
    """Return each split's sentences, shuffled, as words, parts of speech and BIO tags."""
    return load_tagged_sentences("conll2003", ("tokens", "pos", "ner"))


def load_corpus(sentence_count: int | None = None) -> TaggedCorpus:
    """Return the features and tags, with the first `sentence_count` training sentences.

    Words are clustered on the whole training split's text. If `sentence_count` is None, the
    unlabeled text also includes IMDB's training and unlabeled reviews, and 20 Newsgroups.
    """
    extract_entities = import_optional("seqeval.metrics.sequence_labeling").get_entities
    splits = {split: restore_file_order(rows, split) for split, rows in read().items()}
    texts = [" ".join(words) for words, _, _ in splits["train"]]
    clusters = cluster_words(texts if sentence_count else texts + _load_unlabeled_texts())
    splits["train"] = splits["train"][:sentence_count]
    lowercase_counts = count_lowercase_words(words for words, _, _ in splits["train"])

    def featurize_split(split: str) -> Sentences:
        sentences, pos, tags = zip(*splits[split], strict=True)
        feature_sets = (
            map(extract_entity_features, sentences, pos, repeat(lowercase_counts)),
            map(extract_cluster_features, sentences, repeat(clusters)),
            extract_context_features(sentences, clusters),
        )
        X = [
            [list(chain(*parts)) for parts in zip(*sentence, strict=True)]
            for sentence in zip(*feature_sets, strict=True)
        ]
        return Sentences(X, list(tags))

    train, dev, test = map(featurize_split, ("train", "dev", "test"))
    return TaggedCorpus(train, {"news": dev}, {"news": test}, extract_entities)


def _load_unlabeled_texts() -> list[str]:
    reviews = [*corpora.load_reviews("train"), *corpora.load_reviews("unsupervised")]
    posts = [post for split in corpora.load_posts() for post in split.data]
    return [text for text, _ in reviews] + posts


def _create_results(records: list[TaggingRecord]) -> dict[str, TaggingResult]:
    return {"ner": TaggingResult(records, "news", "CoNLL-2003", "entity F1")}


def run(
    profile: str, out: Path | None = None, n_jobs: int | None = None
) -> dict[str, TaggingResult]:
    return _create_results(run_grids("ner", load_corpus, PROFILES[profile], out, n_jobs))


def recorded() -> dict[str, TaggingResult]:
    """Return the results of the `paper` profile, from the records that ship with the package."""
    return _create_results(open_recorded("ner").store.records)
