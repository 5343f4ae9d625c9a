"""A trained model's scores, and the influence of each block of test rows on them."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops, tree
from numpy.typing import NDArray

from keras_asni._structures import get_leaves
from keras_asni.comparison._copying import build_symbolically
from keras_asni.comparison._data import Arrays, Data
from keras_asni.comparison._intervals import compute_influences
from keras_asni.comparison._partitions import HOLDOUT_BLOCK_COUNT
from keras_asni.comparison._rows import Indices, take_rows
from keras_asni.comparison._scores import get_scores, list_metrics
from keras_asni.comparison._streams import iterate_batches

type Scores = dict[str, float]


def evaluate_model(model: keras.Model, data: Data, batch_size: int) -> Scores:
    """Return what `model.evaluate` would, without the cost of setting up its input pipeline."""
    if isinstance(data, Arrays):
        batches = _iterate_array_blocks(data, np.zeros(len(data), int), batch_size)
        _accumulate_metrics(model, (batch for _, batch in batches))
    else:
        _accumulate_metrics(model, iterate_batches(data.dataset))
    return get_scores(model)


def evaluate_blocks(
    model: keras.Model, data: Data, blocks: Indices | None, batch_size: int
) -> tuple[Scores, list[int], dict[str, NDArray[Any]]]:
    """Return the scores, the indices of the blocks, and their influences on each score."""
    batch_blocks: list[int] = []
    batch_sizes: list[int] = []

    def iterate_test_batches(omitted_block: int | None = None) -> Iterator[Any]:
        if isinstance(data, Arrays):
            assert blocks is not None
            pairs = _iterate_array_blocks(data, blocks, batch_size)
        else:
            pairs = _iterate_stream_blocks(data.dataset, data.batch_count)
        for block, batch in pairs:
            if omitted_block is None:
                batch_blocks.append(block)
                batch_sizes.append(len(get_leaves(batch)[0]))
            if block != omitted_block:
                yield batch

    states = _accumulate_metrics(model, iterate_test_batches(), keep_states=True)
    scores, (block_indices, inverse) = (
        get_scores(model),
        np.unique(batch_blocks, return_inverse=True),
    )
    partial_scores = []
    for index, block in enumerate(block_indices.tolist()):
        if all(map(_is_additive, list_metrics(model))):
            # The state without a block is the sum of the other batches' increments.
            values = [np.diff(s, axis=0)[inverse != index].sum(axis=0) + s[0] for s in states]
            variables = model.metrics_variables
            mapping = [(v, np.asarray(a, v.dtype)) for v, a in zip(variables, values, strict=True)]
            with keras.StatelessScope(mapping):
                partial_scores.append(get_scores(model))
        else:
            _accumulate_metrics(model, iterate_test_batches(block))
            partial_scores.append(get_scores(model))
    block_sizes = np.bincount(inverse, batch_sizes)
    influences = {
        name: compute_influences(np.array([s[name] for s in partial_scores]), block_sizes)
        for name in scores
    }
    return scores, block_indices.tolist(), influences


def has_diverged(model: keras.Model, scores: Iterable[Scores]) -> bool:
    losses = [split_scores.get("loss", 0.0) for split_scores in scores]
    return not all(np.isfinite(values).all() for values in [losses, *model.get_weights()])


def _is_additive(metric: keras.Metric) -> bool:
    """Return whether the state of `metric` is known to be a sum over batches."""
    is_builtin = type(metric).__module__.startswith("keras.")
    return is_builtin or isinstance(metric, keras.metrics.Mean | keras.metrics.Sum)


def _iterate_array_blocks(
    data: Arrays, blocks: Indices, batch_size: int
) -> Iterator[tuple[int, Any]]:
    for block in np.unique(blocks).tolist():
        rows = np.flatnonzero(blocks == block)
        for start in range(0, len(rows), batch_size):
            yield block, data.take_rows(rows[start : start + batch_size]).to_dense_batch()


def _iterate_stream_blocks(dataset: Any, batch_count: int) -> Iterator[tuple[int, Any]]:
    """Assign batches to blocks in rotation. If there are few batches, each is first divided."""
    piece_count, index = math.ceil(HOLDOUT_BLOCK_COUNT / batch_count), 0
    for batch in iterate_batches(dataset):
        row_indices = np.arange(len(get_leaves(batch)[0]))
        for rows in np.array_split(row_indices, min(piece_count, len(row_indices))):
            yield index % HOLDOUT_BLOCK_COUNT, take_rows(batch, rows)
            index += 1


def _accumulate_metrics(
    model: keras.Model, batches: Iterable[Any], keep_states: bool = False
) -> list[NDArray[Any]]:
    """Reset the metrics, and update them with `batches`.

    With `keep_states`, return the values of each metric variable at the start and after each batch.
    """
    backend, states = keras.backend.backend(), []
    state: Any = None
    for index, batch in enumerate(batches):
        if index == 0:
            step = _prepare_test_step(model, batch)
            variables = model.metrics_variables
            states.append([np.array(ops.convert_to_numpy(v), float) for v in variables])
            groups = model.trainable_variables, model.non_trainable_variables, variables
            state = tuple([variable.value for variable in group] for group in groups)
        if backend == "jax":
            state = step(state, iter([batch]))[1]
        elif backend == "torch":
            step([tree.map_structure(ops.convert_to_tensor, batch)])
        else:
            step(iter([batch]))
        if keep_states:
            values = state[2] if backend == "jax" else variables
            states.append([np.array(ops.convert_to_numpy(value), float) for value in values])
    if backend == "jax" and state is not None:  # The step has consumed the earlier buffers.
        for variable, value in zip(tree.flatten(groups), tree.flatten(state), strict=True):
            variable.assign(value)
    return [np.stack(values) for values in zip(*states, strict=True)]


def _prepare_test_step(model: keras.Model, batch: Any) -> Any:
    """Reset the metrics, and return Keras's test function for one batch at a time."""
    build_symbolically(model, batch)
    model.reset_metrics()
    if keras.backend.backend() == "torch":
        model.eval()
    if (step_count := model.steps_per_execution) == 1:
        model.make_test_function()
        return model.test_function
    own_function, model.steps_per_execution = model.test_function, 1
    model.make_test_function(force=True)
    step = model.test_function
    model.test_function, model.steps_per_execution = own_function, step_count
    return step
