"""Synthetic replacements for the text datasets."""

import io
import pickle
import tarfile
import zlib
from pathlib import Path

import numpy as np
from sklearn.utils import Bunch

from tests.dataset_fixtures import store_tfds_dataset


def create_text(label, seed):
    """Return words that every class uses, and rare words that mostly indicate `label`."""
    rng = np.random.default_rng([label, seed])
    topics = np.where(rng.random(8) < 0.8, label, 1 - label % 2)
    words = [f"t{topic}w{int(60 ** rng.random())}" for topic in topics]
    return " ".join([*words, *(f"w{int(500**power)}" for power in rng.random(12))])


def store_imdb():
    def generate_reviews(start, count, is_labeled=True):
        for i in range(start, start + count):
            yield {
                "text": create_text(i % 2, i) + "<br />7/10",
                "label": i % 2 if is_labeled else -1,
            }

    splits = {"train": (0, 100), "test": (100, 120), "unsupervised": (220, 80, False)}
    _store_tfds("imdb_reviews", {name: generate_reviews(*split) for name, split in splits.items()})


def store_conll():
    """Each sentence has a location (tag 5) and a person of two tokens (tags 1 and 2)."""

    def generate_sentences(count):
        for i in range(count):
            tokens = [f"Al{i % 7}", f"Bo{i % 5}", "left", f"CITY{i % 3}", "."]
            yield {"tokens": tokens, "pos": [0] * 5, "chunks": [0] * 5, "ner": [1, 2, 0, 5, 0]}

    _store_tfds(
        "conll2003",
        {
            "train": generate_sentences(45),
            "dev": generate_sentences(2),
            "test": generate_sentences(2),
        },
    )


def store_sentences(keras_home):
    archives = {
        "rotten_imdb.tar.gz": ["plot.tok.gt9.5000", "quote.tok.gt9.5000"],
        "rt-polaritydata.tar.gz": [f"rt-polaritydata/rt-polarity.{s}" for s in ("neg", "pos")],
    }
    Path(keras_home, "datasets").mkdir(parents=True, exist_ok=True)
    for name, members in archives.items():
        with tarfile.open(Path(keras_home, "datasets", name), "w:gz") as archive:
            for label, member in enumerate(members):
                # The real files contain this byte, which `splitlines` treats as a newline.
                data = "".join(f"{create_text(label, i)} \x85 é\n" for i in range(75)).encode(
                    "latin-1"
                )
                info = tarfile.TarInfo(member)
                info.size = len(data)
                archive.addfile(info, io.BytesIO(data))


def store_newsgroups(data_home):
    def create_posts(seeds):
        data, target = [create_text(i % 3, i) for i in seeds], np.array(seeds) % 3
        return Bunch(data=data, target=target, filenames=np.array(data), target_names=list("abc"))

    cache = pickle.dumps({"train": create_posts(range(90)), "test": create_posts(range(90, 150))})
    Path(data_home, "20news-bydate_py3.pkz").write_bytes(zlib.compress(cache))


def _store_tfds(name, splits):
    store_tfds_dataset(name, {split: enumerate(examples) for split, examples in splits.items()})
