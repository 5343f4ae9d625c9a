"""MNIST and CIFAR. tensorflow-datasets downloads them once; later loads need only NumPy."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import train_test_split

from keras_asni._files import write_atomically
from keras_asni.comparison._data import Arrays, Splits
from keras_asni.studies._datasets.downloads import parse_cached_file
from keras_asni.studies._datasets.tfds import get_data_directory, prepare_builder

_ARRAY_NAMES = ("x_train", "y_train", "x_test", "y_test")


@lru_cache(maxsize=1)
def load_images(name: str, flatten: bool = False) -> Splits:
    """Return a dataset with pixels in [0, 1]. A tenth of its training images are for validation."""
    path = get_data_directory() / "keras_asni" / f"{name}.npz"
    if not path.exists():
        _export_arrays(name, path)
    remedy = f"Try again to recreate it, or put a copy with the arrays {_ARRAY_NAMES} there."
    x_train, y_train, x_test, y_test = parse_cached_file(path, _read_arrays, remedy)
    train, test = (
        _shuffle_images(x_train, y_train, flatten),
        _shuffle_images(x_test, y_test, flatten),
    )
    train_indices, validation_indices = train_test_split(
        np.arange(len(train)), test_size=0.1, stratify=train.y, random_state=0
    )
    return Splits(train.take_rows(train_indices), train.take_rows(validation_indices), test)


def _export_arrays(name: str, path: Path) -> None:
    splits = prepare_builder(name).as_dataset(["train", "test"], as_supervised=True, batch_size=-1)
    arrays = [tensor.numpy() for split in splits for tensor in split]
    with write_atomically(path) as file:
        np.savez(file, **dict(zip(_ARRAY_NAMES, arrays, strict=True)))


def _read_arrays(path: Path) -> list[NDArray[Any]]:
    with np.load(path) as archive:
        return [archive[name] for name in _ARRAY_NAMES]


def _shuffle_images(images: NDArray[Any], labels: NDArray[Any], flatten: bool) -> Arrays:
    """Scale the images, and put them in a random order that does not depend on their file order."""
    content_order = sorted(range(len(images)), key=lambda i: (images[i].tobytes(), labels[i]))
    row_indices = np.random.RandomState(0).permutation(content_order)
    x = images[row_indices].astype(np.float32) / 255
    return Arrays(x.reshape(len(x), -1) if flatten else x, labels[row_indices], None)
