"""Parts of speech across genres, in the English Web Treebank (Silveira et al.).

It replaces the slides' SANCL 2012, which is not freely available. The tagger trains on weblogs
and email, and is scored on three other genres. Half of the documents in those genres' training
sections join the test sets, and the other half serve as unlabeled text in `quick`.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_asni.studies._datasets.tfds import load_tagged_sentences
from keras_asni.studies._recorded import open_recorded
from keras_asni.studies._tagging import Sentences, TaggedCorpus, TaggingRecord, run_grids
from keras_asni.studies.tagging_result import TaggingResult
from keras_asni.studies.token_features import word_features

GENRES = ("answers", "newsgroup", "reviews")

PUBLISHED = {
    "answers": {"none": 91.00, "L2": 90.99, "noising": 91.09},
    "newsgroup": {"none": 91.44, "L2": 91.44, "noising": 91.81},
    "reviews": {"none": 90.70, "L2": 90.67, "noising": 91.07},
}
"""The slides' test scores on SANCL."""

PROFILES: dict[str, dict[str, Any]] = {
    "quick": {
        "sentences": 500,
        "grids": {
            "none": [{"lam": 0, "l2": 0}],
            "L2": [{"lam": 0, "l2": l2} for l2 in (0.03, 0.3)],
            "noising": [{"lam": lam, "l2": 0.3} for lam in (0.3, 1)],
            "noising + unlabeled": [{"lam": 1, "l2": 0.3, "unlabeled_weight": 0.1}],
            "CRFsuite": [{"l2": l2} for l2 in (0.03, 0.3)],
        },
    },
    "paper": {
        "sentences": None,
        "grids": {
            "none": [{"lam": 0, "l2": 0}],
            "L2": [{"lam": 0, "l2": l2} for l2 in (0.03, 0.1, 0.3, 1.0)],
            "noising": [{"lam": lam, "l2": 0.3} for lam in (0.1, 0.3, 1, 3)],
            "CRFsuite": [{"l2": l2} for l2 in (0.03, 0.1, 0.3, 1.0)],
        },
    },
}

_NO_TAG = ("None", "_")  # The line of a contraction, whose words follow with their own tags.


def read() -> dict[str, list[tuple[list[str], list[str]]]]:
    """Return words and Penn tags: `train`, `unlabeled`, `dev answers`, `test answers` and so on."""
    parts = defaultdict(list)
    splits = load_tagged_sentences("universal_dependencies/en_ewt", ("idx", "tokens", "xpos"))
    for split, sentences in splits.items():
        for name, words, tags in sentences:
            genre, document = name.partition("-")[0], name.rpartition("-")[0]
            if genre not in GENRES:
                part = split
            elif split == "train":
                part = "unlabeled" if zlib.crc32(document.encode()) % 2 else f"test {genre}"
            else:
                part = f"{split} {genre}"
            word_indices = [i for i, tag in enumerate(tags) if tag not in _NO_TAG]
            parts[part].append(([words[i] for i in word_indices], [tags[i] for i in word_indices]))
    return dict(parts)


def load_corpus(sentence_count: int | None = None) -> TaggedCorpus:
    """Return the features and tags, with `sentence_count` labeled and unlabeled sentences."""
    parts = read()

    def featurize_part(name: str, count: int | None = None) -> Sentences:
        sentences = parts[name][:count]
        return Sentences(
            [word_features(words) for words, _ in sentences], [y for _, y in sentences]
        )

    dev, test = (
        {genre: featurize_part(f"{split} {genre}") for genre in GENRES} for split in ("dev", "test")
    )
    unlabeled = featurize_part("unlabeled", sentence_count).X
    return TaggedCorpus(
        featurize_part("train", sentence_count), dev, test, _extract_token_items, unlabeled
    )


def _extract_token_items(tags: list[str]) -> Iterator[tuple[str, int]]:
    return ((tag, index) for index, tag in enumerate(tags))


def _create_results(records: list[TaggingRecord]) -> dict[str, TaggingResult]:
    return {
        f"pos-{genre}": TaggingResult(records, genre, f"English Web Treebank, {genre}", "accuracy")
        for genre in GENRES
    }


def run(
    profile: str, out: Path | None = None, n_jobs: int | None = None
) -> dict[str, TaggingResult]:
    return _create_results(run_grids("pos", load_corpus, PROFILES[profile], out, n_jobs))


def recorded() -> dict[str, TaggingResult]:
    """Return the results of the `paper` profile, from the records that ship with the package."""
    return _create_results(open_recorded("pos").store.records)
