"""Measure the CRF layer's penalty on a BiLSTM-CRF, against dropout at the same site.

KERAS_BACKEND=jax python -m benchmarks.bilstm_crf
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
import pandas as pd
from keras import layers
from numpy.typing import NDArray
from seqeval.metrics import f1_score

from keras_asni import CRF, CRFLoss
from keras_asni._trials.grid_search import GridSearch, Run
from keras_asni._trials.records import RunRecord, create_record
from keras_asni._trials.runner import Trial, TrialRunner
from keras_asni._trials.selection import Criterion, select_best_lams, tabulate_runs
from keras_asni._trials.statistics import estimate_mean
from keras_asni._trials.store import TrialStore
from keras_asni.studies import ner
from keras_asni.studies._training import predict_in_batches
from keras_asni.studies.token_features import word_features

OUTPUT_DIRECTORY = "results/bilstm_crf"
GRIDS = {"dropout": (0.3, 1.0, 3.0), "penalty": (0.3, 1.0, 3.0)}
SEARCH_SEED_COUNT, SEED_COUNT = 1, 6
EPOCH_COUNT, BATCH_SIZE = 6, 32
PADDED_LENGTHS = (12, 32, 52, 128)
EMBEDDING_SIZES = {"lower": 48, "shape": 16, "prefix": 16, "suffix": 16}
CRITERION = Criterion("f1", higher_is_better=True)


class Corpus(NamedTuple):
    """`splits` has, for each padded length, arrays of token codes and of tag indices."""

    splits: dict[str, list[tuple[NDArray[Any], NDArray[Any]]]]
    code_count: int
    tag_names: list[str]


def describe_tokens(words: list[str]) -> list[list[str]]:
    """Return each token's value of each of `EMBEDDING_SIZES`."""
    spellings = [dict(f.split("=", 1) for f in token[1:]) for token in word_features(words)]
    return [
        [f"{name}={value}" for name, value in zip(EMBEDDING_SIZES, values, strict=True)]
        for values in ((s["lower"], s["shape"], s["lower"][:3], s["lower"][-3:]) for s in spellings)
    ]


def load_corpus() -> Corpus:
    """Code 0 is padding, and code 1 a value that occurs less than twice in the training split."""
    sentences = {
        split: [(describe_tokens(words), tags) for words, *_, tags in rows if words]
        for split, rows in ner.read().items()
    }
    counts = pd.Series(np.concatenate([x for x, _ in sentences["train"]]).ravel()).value_counts()
    codes = {value: code for code, value in enumerate(sorted(counts.index[counts > 1]), 2)}
    tag_names = sorted({tag for _, tags in sentences["train"] for tag in tags})
    splits: dict[str, Any] = {split: [] for split in sentences}
    for split, rows in sentences.items():
        length_indices = np.searchsorted(PADDED_LENGTHS, [len(tags) for _, tags in rows])
        for index in np.unique(length_indices):
            group = [rows[i] for i in np.flatnonzero(length_indices == index)]
            pad = partial(keras.utils.pad_sequences, maxlen=PADDED_LENGTHS[index], padding="post")
            x = pad([[[codes.get(v, 1) for v in token] for token in tokens] for tokens, _ in group])
            splits[split].append((x, pad([list(map(tag_names.index, tags)) for _, tags in group])))
    return Corpus(splits, len(codes) + 2, tag_names)


def build_model(corpus: Corpus, run: Run, step_count: int) -> keras.Model:
    """Every method has dropout on the embeddings. They differ after the BiLSTM."""
    lam = run.lam or 0.0
    inputs = keras.Input((None, len(EMBEDDING_SIZES)), dtype="int32")
    mask = keras.ops.not_equal(inputs[..., 0], 0)
    embeddings = [
        layers.Embedding(corpus.code_count, size)(inputs[..., index])
        for index, size in enumerate(EMBEDDING_SIZES.values())
    ]
    hidden = layers.Dropout(0.5)(layers.Concatenate()(embeddings))
    hidden = layers.Bidirectional(layers.LSTM(64, return_sequences=True))(hidden, mask=mask)
    if run.method == "dropout":
        hidden = layers.Dropout(lam / (1 + lam))(hidden)
    crf = CRF(len(corpus.tag_names), lam=lam * (run.method == "penalty"))
    model = keras.Model(inputs, crf(hidden, mask=mask))
    schedule = keras.optimizers.schedules.CosineDecay(0.01, step_count)
    model.compile(keras.optimizers.Adam(schedule), CRFLoss())
    return model


def draw_batches(corpus: Corpus, rng: np.random.Generator) -> Iterator[tuple[Any, Any]]:
    """Yield one epoch. The last batch of each length repeats rows, so that it is full."""
    batches = []
    for x, y in corpus.splits["train"]:
        shape = -(-len(x) // BATCH_SIZE), BATCH_SIZE
        batches += [(x[rows], y[rows]) for rows in np.resize(rng.permutation(len(x)), shape)]
    return (batches[index] for index in rng.permutation(len(batches)))


def compute_f1(model: keras.Model, corpus: Corpus, split: str) -> float:
    expected, predicted, names = [], [], np.array(corpus.tag_names)
    for x, y in corpus.splits[split]:
        for mask, tags, path in zip(x[..., 0] > 0, y, predict_in_batches(model, x), strict=True):
            expected.append(names[tags[mask]].tolist())
            predicted.append(names[path[mask].argmax(axis=-1)].tolist())
    return 100 * f1_score(expected, predicted)


def execute_run(corpus: Corpus, run: Run) -> RunRecord:
    keras.utils.set_random_seed(run.seed)
    rng = np.random.default_rng(run.seed)
    batches = [batch for _ in range(EPOCH_COUNT) for batch in draw_batches(corpus, rng)]
    model = build_model(corpus, run, len(batches))
    losses = [model.train_on_batch(x, y) for x, y in batches]
    validation, test = ({"f1": compute_f1(model, corpus, split)} for split in ("dev", "test"))
    diverged = not np.isfinite(losses[-1])
    return create_record(**run._asdict(), diverged=diverged, validation=validation, test=test)


def main() -> None:
    corpus, records = load_corpus(), []
    search = GridSearch(["none"], GRIDS, SEED_COUNT, SEARCH_SEED_COUNT, CRITERION)
    with TrialRunner(TrialStore(OUTPUT_DIRECTORY, "bilstm_crf")) as runner:
        while runs := search.propose_runs(records):
            trials = [Trial(run._asdict(), partial(execute_run, corpus, run)) for run in runs]
            records += runner.run_trials(trials)
    table = tabulate_runs(records, CRITERION)
    lams = select_best_lams(table, CRITERION)
    scores = table[table["seed"] >= SEARCH_SEED_COUNT].pivot(index="seed", columns="method")
    print("| method | lam | development F1 | test F1 | test gain |\n" + "| --- " * 5 + "|")
    for method in ("none", *GRIDS):
        dev, test = scores["validation"][method], scores["test"][method]
        gain = estimate_mean(test - scores["test"]["none"])
        cells = f"{estimate_mean(dev):.2f} | {estimate_mean(test):.2f} | {gain:+.2f}"
        print(f"| {method} | {lams.get(method, 0):g} | {cells} |")


if __name__ == "__main__":
    main()
