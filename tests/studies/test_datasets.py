"""The studies' loaders, on synthetic data and with mocked downloads."""

import io
import re
import sys
import tarfile
import urllib.error
import urllib.request
from pathlib import Path

import keras
import numpy as np
import pytest

from keras_asni.cli import main
from keras_asni.studies import DataUnavailableError, corpora, mnist
from keras_asni.studies._datasets import suite
from keras_asni.studies._datasets.images import load_images
from keras_asni.studies._datasets.simulation import Problem, generate_madelon
from tests.dataset_fixtures import images, texts

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("data_directory")]


def raise_offline(*_, **__):
    raise urllib.error.URLError("no route")


def compute_digests(splits):
    return [split.compute_digest() for split in vars(splits).values()]


def test_images_are_scaled_and_split_independently_of_file_order(data_directory, monkeypatch):
    pytest.importorskip("tensorflow_datasets")
    loaded = []
    for reverse in (False, True):
        monkeypatch.setenv("TFDS_DATA_DIR", str(data_directory / str(reverse)))
        images.store_mnist_in_tfds(reverse)
        loaded.append(load_images.__wrapped__("mnist", flatten=True))
    train, validation, test = vars(loaded[0]).values()
    assert (train.x.shape, validation.x.shape, test.x.shape) == ((180, 784), (20, 784), (50, 784))
    assert np.bincount(validation.y).tolist() == [2] * 10
    expected = {
        (images.create_image(i % 10, 784, i) / 255).astype("f4").tobytes(): i % 10
        for i in range(200)
    }
    rows = {x.tobytes(): y for s in (train, validation) for x, y in zip(s.x, s.y, strict=True)}
    assert rows == expected
    assert compute_digests(loaded[0]) == compute_digests(loaded[1])

    monkeypatch.setitem(sys.modules, "tensorflow_datasets.public_api", None)
    assert compute_digests(mnist.load_data()) == compute_digests(loaded[0])


@pytest.mark.parametrize("redundant_count", [0, 30])
def test_madelon_has_the_requested_rank_and_differs_by_seed(redundant_count):
    first, second = (generate_madelon(Problem(50, redundant_count), seed) for seed in (0, 1))
    assert [len(split) for split in vars(first).values()] == [100, 1000, 10000]
    assert np.linalg.matrix_rank(first.validation.x, tol=1e-2) == 50 - redundant_count
    assert not np.allclose(first.train.x, second.train.x)


def get_command_error(capsys, directory):
    with pytest.raises(SystemExit, match="1"):
        main(["study", "mnist", "--out", str(directory / "out")])
    assert not (directory / "out").exists()
    return capsys.readouterr().err


def test_offline_command_names_the_data_directory(data_directory, monkeypatch, capsys):
    pytest.importorskip("tensorflow_datasets")
    monkeypatch.setattr(urllib.request, "urlopen", raise_offline)
    assert str(data_directory / "mnist") in get_command_error(capsys, data_directory)


def test_missing_extra_is_named(data_directory, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets.public_api", None)
    assert 'pip install ".[data]"' in get_command_error(capsys, data_directory)


def test_download_with_a_wrong_checksum_is_not_kept(data_directory, monkeypatch, capsys):
    tfds = pytest.importorskip("tensorflow_datasets")
    paths = []

    def download_error_page(builder, download_dir):
        paths.append(Path(download_dir, "images.gz"))
        paths[0].write_text("<html>Moved</html>")
        raise tfds.core.download.download_manager.NonMatchingChecksumError("wrong checksum")

    monkeypatch.setattr(urllib.request, "urlopen", lambda *_, **__: io.BytesIO())
    monkeypatch.setattr(tfds.core.DatasetBuilder, "download_and_prepare", download_error_page)
    assert re.search("wrong checksum.*put a copy", get_command_error(capsys, data_directory))
    assert not paths[0].exists()


@pytest.mark.parametrize("load", [corpora.subjectivity, corpora.load_newsgroups])
def test_failed_download_names_the_cache_directory(load, data_directory, monkeypatch):
    monkeypatch.setattr(keras.utils, "get_file", raise_offline)
    monkeypatch.setattr(corpora.datasets, "fetch_20newsgroups", raise_offline)
    with pytest.raises(DataUnavailableError, match=r"no route.*Connect") as error:
        load()
    assert str(data_directory) in str(error.value)


@pytest.mark.parametrize("content", [b"", b"<html>Moved</html>", b"1,2\n3,4\n"])
@pytest.mark.parametrize(
    ("load", "name"),
    [
        (corpora.subjectivity, "datasets/rotten_imdb.tar.gz"),
        (suite.load_wine.__wrapped__, "datasets/winequality-white.csv"),
        (suite.load_spambase.__wrapped__, "datasets/spambase.data"),
        (mnist.load_data, "keras_asni/mnist.npz"),
    ],
)
def test_invalid_cached_file_is_deleted_and_named(load, name, content, data_directory):
    path = data_directory / name
    path.parent.mkdir()
    path.write_bytes(content)
    with pytest.raises(DataUnavailableError, match="put a copy") as error:
        load()
    assert str(path) in str(error.value)
    assert not path.exists()


@pytest.mark.parametrize("is_truncated", [False, True])
def test_incomplete_archive_is_deleted(is_truncated, data_directory):
    texts.store_sentences(data_directory)
    path = data_directory / "datasets/rotten_imdb.tar.gz"
    if is_truncated:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    else:
        tarfile.open(path, "w:gz").close()
    with pytest.raises(DataUnavailableError, match="not a valid data file"):
        corpora.subjectivity()
    assert not path.exists()
