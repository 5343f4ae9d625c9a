"""The twelve tasks: data, a small network, and two label counts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers
from sklearn.model_selection import train_test_split

from keras_asni.studies._datasets import pools
from keras_asni.studies._datasets.pools import Pool

MAX_TEST_COUNT, MAX_UNLABELED_COUNT = 2_000, 5_000


class NoiseSites(NamedTuple):
    """Functions that return a new layer for each site. A dropout takes a `noise_shape`."""

    additive: Callable[[], keras.Layer]
    input_dropout: Callable[..., keras.Layer]
    hidden_dropout: Callable[..., keras.Layer]


class Splits(NamedTuple):
    """Disjoint, stratified rows. `validation` has as many rows as `labeled`."""

    labeled: Pool
    validation: Pool
    unlabeled: Pool
    test: Pool


@dataclass(frozen=True)
class Task:
    """A network and its data.

    Attributes:
        name: Identifies the network and the data in the records.
        load_pool: Returns all rows.
        create_layers: Returns all of the network but its output layer.
        label_counts: The sizes of the labeled set.
        step_count: The number of training steps of each run.
    """

    name: str
    load_pool: Callable[[], Pool]
    create_layers: Callable[[NoiseSites], list[keras.Layer]]
    label_counts: tuple[int, ...]
    step_count: int = 1_000

    def split_pool(self, label_count: int, seed: int) -> Splits:
        x, y = self.load_pool()
        remaining, parts = np.arange(len(y)), []
        for count in (min(MAX_TEST_COUNT, len(y) // 3), label_count, label_count):
            options: Any = {"test_size": count, "stratify": y[remaining], "random_state": seed}
            remaining, indices = train_test_split(remaining, **options)
            parts.append(indices)
        test, labeled, validation = parts
        row_indices = labeled, validation, remaining[:MAX_UNLABELED_COUNT], test
        return Splits(*(Pool(x[indices], y[indices]) for indices in row_indices))


def create_mlp(widths: tuple[int, ...], sites: NoiseSites) -> list[keras.Layer]:
    stack = [layers.Flatten(), sites.additive(), sites.input_dropout()]
    for width in widths:
        stack += [layers.Dense(width, "relu"), sites.hidden_dropout()]
    return stack


def create_convnet(patch_size: int, sites: NoiseSites) -> list[keras.Layer]:
    return [
        sites.additive(),
        sites.input_dropout(),
        layers.Conv2D(16, patch_size, patch_size, activation="relu"),
        layers.Conv2D(32, 3, 2, activation="relu"),
        layers.Flatten(),
        sites.hidden_dropout(),
    ]


def create_bag_of_embeddings(width: int, sites: NoiseSites) -> list[keras.Layer]:
    """The input dropout drops whole words. The other noise acts on the mean embedding."""
    return [
        layers.Embedding(pools.VOCABULARY_SIZE, width, mask_zero=True),
        sites.input_dropout(noise_shape=(None, None, 1)),
        layers.GlobalAveragePooling1D(),
        sites.additive(),
        sites.hidden_dropout(),
    ]


_IMAGE_MLP, _TABLE_MLP = partial(create_mlp, (128,)), partial(create_mlp, (64, 64))
_TEXT_MODEL = partial(create_bag_of_embeddings, 16)

DESIGN_TASKS = (
    Task("digits", pools.load_digits, _IMAGE_MLP, (50, 150)),
    Task("mnist-mlp", pools.load_mnist, _IMAGE_MLP, (100, 500), 600),
    Task("imdb", pools.load_imdb, _TEXT_MODEL, (200, 1_000)),
    Task("polarity", partial(pools.load_sentences, "polarity"), _TEXT_MODEL, (200, 1_000)),
    Task("thyroid", pools.load_thyroid, _TABLE_MLP, (100, 400)),
    Task("letters", pools.load_letters, _TABLE_MLP, (200, 1_000)),
)
"""The penalty, its constants and the grids were chosen on these."""

CHECK_TASKS = (
    Task("mnist-convnet", pools.load_mnist, partial(create_convnet, 4), (100, 500), 480),
    Task("cifar10", pools.load_cifar10, partial(create_convnet, 2), (250, 1_000), 480),
    Task("subjectivity", partial(pools.load_sentences, "subjectivity"), _TEXT_MODEL, (200, 1_000)),
    Task("newsgroups", pools.load_newsgroups, partial(create_bag_of_embeddings, 32), (200, 1_000)),
    Task("spambase", pools.load_spambase, _TABLE_MLP, (50, 200)),
    Task("pendigits", pools.load_pendigits, _TABLE_MLP, (50, 200)),
)
"""These were held out. `newsgroups` then led to one correction, of the penalty's `shift`."""

TASKS = {task.name: task for task in DESIGN_TASKS + CHECK_TASKS}
