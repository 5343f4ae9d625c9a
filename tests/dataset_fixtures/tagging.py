"""Synthetic replacements for CoNLL-2003 and the English Web Treebank."""

import numpy as np

from tests.dataset_fixtures import store_tfds_dataset

GENRES = ("email", "answers", "weblog", "newsgroup", "reviews")
NAMES = [("Ann Lee", "PER"), ("Oslo", "LOC"), ("Acme Steel Works", "ORG"), ("Dutch", "MISC")]
WORDS = [("visited", "VBD"), ("the", "DT"), ("office", "NN"), ("2", "CD"), ("near", "IN")]


def _create_sentence(rng):
    """Return words, parts of speech and BIO tags."""
    rows = []
    for _ in range(rng.integers(1, 4)):
        name, kind = NAMES[rng.integers(len(NAMES))]
        rows += [(w, "NNP", f"{'I' if i else 'B'}-{kind}") for i, w in enumerate(name.split())]
        rows.append((*WORDS[rng.integers(len(WORDS))], "O"))
    return map(list, zip(*rows, strict=True))


def _create_conll_example(rng, index):
    words, pos, ner = _create_sentence(rng)
    return {"tokens": words, "pos": pos, "chunks": ["O"] * len(words), "ner": ner}


def _create_treebank_example(rng, index):
    """Each sentence is a document. It ends in a contraction, which has a line of its own."""
    words, pos, _ = _create_sentence(rng)
    name = f"{GENRES[index % 5]}-{index}-0001"
    return {
        **dict.fromkeys(("lemmas", "upos", "feats", "head", "deprel", "deps", "misc"), ()),
        **{"idx": name, "text": "", "tokens": [*words, "it's", "it", "'s"]},
        "xpos": [*pos, "None", "PRP", "VBZ"],
    }


def store_corpora():
    rng = np.random.default_rng(0)
    indices = {"train": range(60), "dev": range(60, 75), "test": range(75, 90)}
    for name, create_example in {
        "conll2003": _create_conll_example,
        "universal_dependencies/en_ewt": _create_treebank_example,
    }.items():
        splits = {
            split: [*enumerate(create_example(rng, i) for i in indices[split])] for split in indices
        }
        store_tfds_dataset(name, splits)
