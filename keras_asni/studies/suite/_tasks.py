"""The seven tasks: an ordinary network, its data, and its number of steps."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from keras_asni.comparison._data import Splits
from keras_asni.studies._datasets import suite as data
from keras_asni.studies.suite import _networks


@dataclass(frozen=True)
class Task:
    """A network and its data.

    Attributes:
        name: Identifies the network and the data in the records.
        load_data: Returns the data.
        apply_network: Applies all of the network but its output layer.
        output_count: The number of classes, or 1 for a regression.
        sites: Where noise may go, in the order in which it is tuned.
        step_count: The number of training steps of each run.
        trial_count: The number of runs in each method's search.
    """

    name: str
    load_data: Callable[[], Splits]
    apply_network: Callable[[Any, _networks.ApplyNoise], Any]
    output_count: int
    sites: tuple[str, ...]
    step_count: int
    trial_count: int


_MLP_SITES, _MAP_SITES = ("input", "dense"), ("dense", "maps")
_NARROW_MLP, _WIDE_MLP = (
    partial(_networks.apply_mlp, width=128),
    partial(_networks.apply_mlp, width=256),
)

SEARCH_TASKS = (
    Task("madelon", data.load_madelon, _NARROW_MLP, 2, _MLP_SITES, 1_000, 12),
    Task("wine", data.load_wine, _NARROW_MLP, 1, _MLP_SITES, 2_000, 12),
    Task("mnist", data.load_mnist, _WIDE_MLP, 10, _MLP_SITES, 2_000, 12),
    Task("cifar10", data.load_cifar10, _networks.apply_convnet, 10, _MAP_SITES, 3_000, 8),
)
"""The recipe was chosen on these."""

CHECK_TASKS = (
    Task("spambase", data.load_spambase, _NARROW_MLP, 2, _MLP_SITES, 2_000, 12),
    Task("imdb", data.load_imdb, _networks.apply_bag_of_embeddings, 2, _MAP_SITES, 1_000, 8),
    Task("cifar100", data.load_cifar100, _networks.apply_resnet, 20, _MAP_SITES, 2_000, 8),
)
"""These were held out to check it."""

TASKS = {task.name: task for task in SEARCH_TASKS + CHECK_TASKS}
