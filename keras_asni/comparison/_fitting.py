"""Training one model: through `fit`, or through a loop with less overhead where that is equal."""

import copy
import math
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import callbacks as keras_callbacks
from keras import tree

from keras_asni._seeds import ReseedCallback, derive_seed
from keras_asni.comparison._data import Arrays, Splits
from keras_asni.comparison._epoch_loop import supports_epoch_loop, train_epochs
from keras_asni.comparison._streams import DatasetStream

_PATH_ATTRIBUTES = {
    keras_callbacks.TensorBoard: "log_dir",
    keras_callbacks.ModelCheckpoint: "filepath",
    keras_callbacks.CSVLogger: "filename",
}
_LOOP_OPTIONS = {"epochs", "batch_size", "shuffle", "class_weight", "verbose", "callbacks"}


def fit_model(
    model: keras.Model, splits: Splits, options: dict[str, Any], seed: int, run_name: str = ""
) -> dict[str, Any]:
    """Train `model` and return its history.

    `seed` determines the noise and the batches. Callbacks write to the subdirectory `run_name`.
    """
    train, is_plain = splits.train, options.keys() <= _LOOP_OPTIONS and not options["callbacks"]
    if is_plain and isinstance(train, Arrays) and supports_epoch_loop(model, train, options):
        return train_epochs(model, train, options, seed)

    options = dict(options)
    batch_size, shuffle = options.pop("batch_size"), options.pop("shuffle", True)
    callbacks = [_copy_callback(callback, run_name) for callback in options.pop("callbacks")]
    if callbacks:  # Nothing else reads the validation scores of each epoch.
        options["validation_data"] = splits.validation.to_fit_argument()
        if isinstance(splits.validation, Arrays):
            options.setdefault("validation_batch_size", batch_size)
    keras.utils.set_random_seed(derive_seed(seed))  # The pipelines below read it.
    if isinstance(train, DatasetStream):
        can_shuffle = isinstance(train.dataset, keras.utils.PyDataset)
        options |= {"x": train.dataset, "shuffle": shuffle and can_shuffle}
    elif _supports_custom_pipeline(model, train, options) and shuffle != "batch":
        # Given arrays, Keras on TensorFlow sets up a pipeline for each epoch.
        batches = _create_repeating_dataset(
            train, batch_size, derive_seed(seed) if shuffle else None
        )
        step_count = math.ceil(len(train) / batch_size)
        options |= {"x": batches, "steps_per_epoch": step_count, "shuffle": False}
    else:
        if shuffle is True:  # Keras's own shuffle can depend on the epoch alone, not the seed.
            train = train.take_rows(
                np.random.default_rng(derive_seed(seed)).permutation(len(train))
            )
        options |= {**vars(train), "batch_size": batch_size, "shuffle": shuffle}
    callbacks = [ReseedCallback(seed), *callbacks, _EpochTerminateOnNaN()]
    return dict(model.fit(callbacks=callbacks, **options).history)


def _copy_callback(callback: keras_callbacks.Callback, run_name: str) -> keras_callbacks.Callback:
    callback = copy.deepcopy(callback)
    for callback_type, attribute in _PATH_ATTRIBUTES.items():
        if isinstance(callback, callback_type):
            path = str(getattr(callback, attribute))
            is_directory = callback_type is keras_callbacks.TensorBoard
            name = "" if is_directory else Path(path).name
            directory = Path(path) if is_directory else Path(path).parent
            if "://" in path:  # `Path` would collapse the slashes of a URL.
                path = f"{path.removesuffix(name).rstrip('/')}/{run_name}/{name}"
            else:
                if "{" not in str(directory):  # Otherwise Keras formats it, and creates it.
                    (directory / run_name).mkdir(parents=True, exist_ok=True)
                path = str(directory / run_name / name)
            setattr(callback, attribute, path)
    return callback


def _supports_custom_pipeline(model: keras.Model, data: Arrays, options: dict[str, Any]) -> bool:
    return (
        keras.backend.backend() == "tensorflow"
        and model.steps_per_execution == 1
        and not options.keys() & {"steps_per_epoch", "x_unlabeled"}
        and all(isinstance(leaf, np.ndarray) for leaf in data.get_leaves())
    )


def _create_repeating_dataset(data: Arrays, batch_size: int, shuffle_seed: int | None) -> Any:
    import tensorflow as tf

    row_indices = tf.data.Dataset.range(len(data))
    if shuffle_seed is not None:
        row_indices = row_indices.shuffle(len(data), shuffle_seed)
    batches = row_indices.batch(batch_size, drop_remainder=len(data) % batch_size == 0)
    return gather_batches(data, batches.repeat())


def gather_batches(data: Arrays, row_indices: Any) -> Any:
    """Map a `tf.data.Dataset` of batches of row indices to batches of examples."""
    import tensorflow as tf

    fields = tuple(field for field in data.to_fit_argument() if field is not None)
    tensors = tree.map_structure(tf.convert_to_tensor, fields)

    @tf.autograph.experimental.do_not_convert
    def gather_rows(indices: Any) -> Any:
        return tree.map_structure(lambda tensor: tf.gather(tensor, indices), tensors)

    # Autotuning has no benefit here, and its thread delays closing the iterator by seconds.
    options = tf.data.Options()
    options.autotune.enabled = False
    return row_indices.map(gather_rows).prefetch(2).with_options(options)


class _EpochTerminateOnNaN(keras.callbacks.Callback):
    """Like `TerminateOnNaN`, but checks once per epoch to avoid a per-step callback."""

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        if not math.isfinite(logs.get("loss", 0.0)):
            self.model.stop_training = True
