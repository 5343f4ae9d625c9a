"""Datasets from tensorflow-datasets."""

import importlib
import os
import tempfile
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

import numpy as np

from keras_asni.studies import DataUnavailableError

URLS = {
    "mnist": "https://storage.googleapis.com/cvdf-datasets/mnist/",
    "cifar10": "https://www.cs.toronto.edu/~kriz/",
    "cifar100": "https://www.cs.toronto.edu/~kriz/",
    "imdb_reviews": "http://ai.stanford.edu/~amaas/data/sentiment/aclImdb_v1.tar.gz",
    "conll2003": "https://data.deepai.org/conll2003.zip",
    "universal_dependencies/en_ewt": "https://raw.githubusercontent.com/UniversalDependencies/",
}
"""Where tensorflow-datasets downloads each dataset from."""


def get_data_directory() -> Path:
    """Return the data directory of tensorflow-datasets, without importing that package."""
    return Path(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser()


def import_optional(module_name: str) -> Any:
    """Import a module of the `data` extra."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise DataUnavailableError(
            f"This study needs {module_name}, which cannot be imported ({error}). In the checkout "
            'of keras-asni, run: pip install ".[data]"'
        ) from error


def prepare_builder(name: str) -> Any:
    """Return the builder of the dataset `name`, after downloading its data if necessary."""
    # The top-level package suppresses import errors, and then lacks its functions.
    tfds = import_optional("tensorflow_datasets.public_api")
    builder = tfds.builder(name, data_dir=get_data_directory())
    if builder.is_prepared():
        return builder
    try:
        _check_reachable(URLS[name])
        with tempfile.TemporaryDirectory() as download_directory:  # No invalid file is cached.
            builder.download_and_prepare(download_dir=download_directory)
    except Exception as error:  # Download, checksum and extraction errors share no narrower class.
        raise DataUnavailableError(
            f"The download of {name} failed ({type(error).__name__}: {error}). Connect to the "
            f'internet and try again, or run `tfds.load("{name}")` on another machine and put a '
            f"copy of its data at {builder.data_dir}. TFDS_DATA_DIR changes that location."
        ) from error
    return builder


def load_examples(name: str, split: str) -> list[dict[str, Any]]:
    return list(prepare_builder(name).as_dataset(split=split).as_numpy_iterator())


def load_tagged_sentences(name: str, columns: Sequence[str]) -> dict[str, list[list[Any]]]:
    """Return each split's sentences, each as a list of its `columns` decoded to strings."""
    features = prepare_builder(name).info.features

    def decode_column(column: str, values: Any) -> Any:
        if isinstance(values, bytes):
            return values.decode()
        if values.dtype.kind == "i":
            return np.take(features[column].names, values).tolist()
        return [value.decode() for value in values]

    return {
        split: [
            [decode_column(column, example[column]) for column in columns]
            for example in load_examples(name, split)
        ]
        for split in ("train", "dev", "test")
    }


def restore_file_order[E](examples: Sequence[E], split: str) -> list[E]:
    """Undo the shuffle of a split whose builder numbers its examples from 0.

    tensorflow-datasets stores examples in the order of their keys' hashes, salted by the split.
    """
    hasher = import_optional("tensorflow_datasets.core.hashing").Hasher(split)
    stored_keys = sorted(range(len(examples)), key=hasher.hash_key)
    return [examples[index] for index in np.argsort(stored_keys)]


def _check_reachable(url: str) -> None:
    """Fail within seconds if offline, where the downloader would retry for minutes."""
    try:
        urllib.request.urlopen(urllib.request.Request(url, method="HEAD"), timeout=10).close()
    except HTTPError:
        return  # Any HTTP status shows that the server is reachable.
