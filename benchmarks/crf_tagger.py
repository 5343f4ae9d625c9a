"""Time CRFTagger against python-crfsuite, both untuned.

python -m benchmarks.crf_tagger [--rows INDEX ...]

Both start from the same Python objects, on one thread. Times are CPU seconds.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain, pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pycrfsuite
from threadpoolctl import threadpool_limits

from benchmarks.linear import print_table
from keras_asni.linear import CRFTagger
from keras_asni.studies import ner, pos
from keras_asni.studies.token_features import word_features

PREDICT_ROUND_COUNT = 3
HEADER = (
    "corpus | sentences | tags | features a token | CRFsuite's fit, s | `fit` | `predict` | "
    "`predict_single` | CRFsuite, % | ours, %"
)

type Corpus = tuple[list[Any], list[list[str]]]


def extract_four_features(words: list[str]) -> list[dict[str, Any]]:
    return [
        {
            "word": word.lower(),
            "end": word[-3:],
            "title": word.istitle(),
            "previous": previous.lower(),
        }
        for previous, word in pairwise(["", *words])
    ]


def extract_features(words: list[str]) -> list[dict[str, Any]]:
    """Return 16 features per token, in the dict format of sklearn-crfsuite."""
    tokens = [{"bias": 1.0, "start": w[:3], "end": w[-3:], "last": w[-2:]} for w in words]
    for i, token in enumerate(tokens):
        for j in range(max(i - 1, 0), min(i + 2, len(words))):
            word, offset = words[j], j - i
            token[f"{offset}:word"], token[f"{offset}:title"] = word.lower(), word.istitle()
            token[f"{offset}:upper"], token[f"{offset}:digit"] = word.isupper(), word.isdigit()
    return tokens


def convert_to_bioes(tags: list[str]) -> list[str]:
    """Mark the last tag of each BIO entity."""
    return [
        tag if following == f"I{tag[1:]}" else {"B": "S", "I": "E"}.get(tag[0], tag[0]) + tag[1:]
        for tag, following in pairwise([*tags, "O"])
    ]


# The name, the study, the number of training sentences, the features and a sentence's tags.
CORPORA: list[tuple[str, Any, int, Callable[..., Any], Callable[..., Any]]] = [
    ("CoNLL, BIOES", ner, 6000, extract_four_features, lambda s: convert_to_bioes(s[-1])),
    ("CoNLL, BIO", ner, 6000, extract_features, itemgetter(-1)),
    ("CoNLL, BIO", ner, 500, extract_features, itemgetter(-1)),
    ("CoNLL, parts of speech", ner, 2000, extract_four_features, itemgetter(1)),
    ("treebank", pos, 2000, extract_features, itemgetter(-1)),
    ("treebank, string lists", pos, 500, word_features, itemgetter(-1)),
]


def _generate_corpora(row_indices: Iterable[int]) -> Iterator[tuple[str, Corpus, Corpus]]:
    """Yield a name, then the training and development sets."""
    read_splits = cache(lambda study: study.read())
    for name, study, size, featurize, get_tags in (CORPORA[index] for index in row_indices):
        splits = read_splits(study)
        dev_names = ["dev"] if study is ner else [f"dev {genre}" for genre in pos.GENRES]
        train, dev = (
            ([featurize(s[0]) for s in part], list(map(get_tags, part)))
            for part in (splits["train"][-size:], [s for key in dev_names for s in splits[key]])
        )
        yield name, train, dev


def _time_call(function: Callable[..., Any], *args: Any) -> float:
    start = time.process_time()
    function(*args)
    return time.process_time() - start


def _fit_crfsuite(tagger: Any, train: Corpus, path: Path) -> None:
    trainer = pycrfsuite.Trainer(verbose=False)
    for sentence, tags in zip(*train, strict=True):
        trainer.append(sentence, tags)
    trainer.train(str(path))
    tagger.open(str(path))


def _tag_each_sentence(tag: Callable[[Any], Any], sentences: list[Any]) -> list[Any]:
    return list(map(tag, sentences))


def compare_with_crfsuite(row_indices: Iterable[int] = range(len(CORPORA))) -> Iterator[str]:
    """Yield rows of speedups over CRFsuite, and of token accuracies on the development set."""
    for name, train, (sentences, tags) in _generate_corpora(row_indices):
        baseline, model = pycrfsuite.Tagger(), CRFTagger()
        with tempfile.TemporaryDirectory() as directory:
            baseline_seconds = _time_call(_fit_crfsuite, baseline, train, Path(directory, "model"))
        fit_seconds = _time_call(model.fit, *train)
        calls = [
            (_tag_each_sentence, baseline.tag),
            (model.predict,),
            (_tag_each_sentence, model.predict_single),
        ]
        rounds = [[_time_call(*c, sentences) for c in calls] for _ in range(PREDICT_ROUND_COUNT)]
        seconds = np.median(rounds, axis=0)
        accuracies = [
            np.mean(np.concatenate(predictions) == np.concatenate(tags))
            for predictions in (
                _tag_each_sentence(baseline.tag, sentences),
                list(model.predict(sentences)),
            )
        ]
        feature_count = np.mean(list(map(len, chain.from_iterable(train[0]))))
        cells = [name, f"{len(train[0]):,}", str(len(model.classes_)), f"{feature_count:.0f}"]
        cells += [f"{baseline_seconds:.1f}", f"{baseline_seconds / fit_seconds:.1f}"]
        cells += [f"{seconds[0] / seconds[1]:.1f}", f"{seconds[0] / seconds[2]:.2f}"]
        yield " | ".join([*cells, *(f"{100 * accuracy:.2f}" for accuracy in accuracies)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    row_indices = range(len(CORPORA))
    parser.add_argument("--rows", nargs="+", type=int, choices=row_indices, default=row_indices)
    with threadpool_limits(1):
        print_table(HEADER, compare_with_crfsuite(parser.parse_args().rows))


if __name__ == "__main__":
    main()
