"""Synthetic replacements for MNIST and CIFAR."""

import numpy as np

from keras_asni.studies._datasets.tfds import get_data_directory
from tests.dataset_fixtures import store_tfds_dataset

TRAIN_COUNT, TEST_COUNT = 200, 50


def create_image(label, shape, seed=0, block_size=1):
    """Return the random pattern of a class, with a tenth of its pixels set to 0."""
    pattern = np.random.default_rng(label).random(shape) < 0.3
    if block_size > 1:  # Larger blocks survive pooling.
        pattern = pattern[::block_size, ::block_size].repeat(block_size, 0).repeat(block_size, 1)
    return 255 * (pattern & (np.random.default_rng([label, seed]).random(shape) < 0.9)).astype("u1")


def store_mnist_in_tfds(reverse=False):
    def generate_examples(indices):
        for i in indices:
            yield (
                -i if reverse else i,
                {"image": create_image(i % 10, (28, 28, 1), i), "label": i % 10},
            )

    train, test = range(TRAIN_COUNT), range(TRAIN_COUNT, TRAIN_COUNT + TEST_COUNT)
    store_tfds_dataset(
        "mnist", {"train": generate_examples(train), "test": generate_examples(test)}
    )


def store_arrays(name, shape, block_size=1):
    """Write the NumPy file that the loader reads in place of tensorflow-datasets."""
    y = np.arange(TRAIN_COUNT + TEST_COUNT) % 10
    x = np.array([create_image(label, shape, i, block_size) for i, label in enumerate(y)])
    (x_train, x_test), (y_train, y_test) = np.split(x, [TRAIN_COUNT]), np.split(y, [TRAIN_COUNT])
    path = get_data_directory() / "keras_asni" / f"{name}.npz"
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
