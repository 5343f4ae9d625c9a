"""Check on MNIST that the default, mixed draws train as well as independent ones.

python -m benchmarks.accuracy
"""

from collections.abc import Callable
from functools import partial

import keras
import pandas as pd
from keras import layers

from keras_asni import ASNI
from keras_asni._trials.runner import Trial, TrialRunner
from keras_asni._trials.statistics import estimate_mean
from keras_asni._trials.store import TrialStore
from keras_asni.comparison._data import read_data
from keras_asni.comparison._folds import create_folds
from keras_asni.comparison._model_factory import ModelFactory
from keras_asni.comparison.training import Run, TrainingContext, execute_run
from keras_asni.studies import mnist
from keras_asni.studies._datasets.tfds import prepare_builder

SEED_COUNT, N_JOBS = 8, -1
METHODS = {"mixed": ASNI, "independent": partial(ASNI, independent=True)}


def build_batch_norm_model(noise: Callable[[], keras.Layer]) -> keras.Model:
    """Return 784-256-32-10, with noise before each batch normalization, which mixes examples."""
    stack = [keras.Input((784,))]
    for width in (256, 32):
        normalization = layers.BatchNormalization(momentum=0.9)
        stack += [noise(), layers.Dense(width), normalization, layers.ReLU()]
    model = keras.Sequential([*stack, noise(), layers.Dense(10, "softmax")])
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(1e-2, 490))
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


# Builder, batch size, epochs and strengths.
NETWORKS = {
    "784-32-10-10-10": (partial(mnist.build_model, 32), 64, 13, [0.1]),
    "batch-normalized": (build_batch_norm_model, 1024, 10, [0.1, 1.0]),
}


def measure_accuracies(context: TrainingContext, method: str, lam: float) -> pd.Series:
    runs = [Run(method, lam, seed) for seed in range(SEED_COUNT)]
    trials = [Trial(run._asdict(), partial(execute_run, context, run)) for run in runs]
    with TrialRunner(TrialStore(None), N_JOBS) as runner:
        return pd.Series([100 * record["test"]["accuracy"] for record in runner.run_trials(trials)])


def main() -> None:
    sets = prepare_builder("mnist").as_dataset(["train", "test"], as_supervised=True, batch_size=-1)
    (x, y), test = ((x.numpy().reshape(len(x), -1) / 255, y.numpy()) for x, y in sets)
    data = {"x": read_data("x", (x, y))[0], "test_data": read_data("test_data", test)[0]}
    splits = create_folds(data)[0][0].load_splits()
    print("| network | batch | lam | mixed | independent | difference |\n" + "| --- " * 6 + "|")
    for name, (builder, batch_size, epochs, lams) in NETWORKS.items():
        options = {"batch_size": batch_size, "epochs": epochs, "callbacks": [], "verbose": 0}
        factory = ModelFactory(builder, splits.train.x[:1])
        context = TrainingContext(factory, splits, METHODS, options)
        for lam in lams:
            mixed, independent = (measure_accuracies(context, method, lam) for method in METHODS)
            columns = mixed, independent, mixed - independent
            cells = " | ".join(f"{estimate_mean(column):.2f}" for column in columns)
            print(f"| {name} | {batch_size} | {lam:g} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
