"""Every form of data gives the batches that NumPy arrays give."""

import itertools
import tracemalloc

import keras
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from keras_asni.semi_supervised._sources import create_source
from tests.support import require_backend, sample_normal, to_tensor

X, Y = sample_normal(12, 3), np.arange(12)
BATCHES = [(X[start : start + 4], Y[start : start + 4]) for start in (0, 4, 8)]


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return len(BATCHES)

    def __getitem__(self, index):
        return BATCHES[index]


def create_tf_dataset():
    import tensorflow as tf

    return tf.data.Dataset.from_tensor_slices((X, Y)).batch(4).filter(lambda x, y: True)


def create_data_loader():
    import torch

    dataset = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y))
    return torch.utils.data.DataLoader(dataset, 4)


def read_batches(source, count):
    return list(itertools.islice(source.iterate_batches(), count))


@pytest.mark.parametrize(
    "create_data",
    [
        lambda: (X.astype("float64"), Y),
        lambda: (X.tolist(), Y.tolist()),
        lambda: (pd.DataFrame(X, index=Y[::-1]), pd.Series(Y, index=Y[::-1])),
        lambda: (sparse.coo_array(X), Y),
        lambda: (to_tensor(X), to_tensor(Y)),
        lambda: (Batches(), None),
        pytest.param(lambda: (create_tf_dataset(), None), marks=require_backend("tensorflow")),
        pytest.param(lambda: (create_data_loader(), None), marks=require_backend("torch")),
    ],
)
def test_source_repeats_rows_in_order(create_data):
    source = create_source("x", (*create_data(), None), batch_size=4, shuffle=False)
    assert source.count_batches() == 3
    for _ in range(2):  # Keras restarts the input after it builds the model.
        batches = read_batches(source, 7)
        for (x, y, weights), expected in zip(batches, itertools.cycle(BATCHES), strict=False):
            np.testing.assert_array_equal(x, expected[0], strict=True)
            np.testing.assert_array_equal(y.ravel(), expected[1])
            assert weights is None


@pytest.mark.once
@pytest.mark.parametrize("batch_size", [5, 30])
def test_shuffled_batches_are_full_and_cover_each_row_once_per_pass(batch_size):
    source = create_source("x", ({"a": X}, Y, None), batch_size, shuffle=True)
    batches = read_batches(source, 60 // batch_size)
    passes = np.concatenate([y for _, y, _ in batches]).reshape(5, 12)
    np.testing.assert_array_equal(np.sort(passes), np.tile(Y, (5, 1)))
    assert len(np.unique(passes, axis=0)) == 5
    for x, y, _ in batches:
        np.testing.assert_array_equal(x["a"], X[y])


@pytest.mark.once
def test_large_inputs_are_read_one_batch_at_a_time(tmp_path):
    memmap = np.memmap(tmp_path / "rows", "float32", "w+", shape=(20_000, 2_500))  # 200 MB
    generator = (np.zeros((32, 2_500), "float32") for _ in itertools.count())
    tracemalloc.start()
    for data in (memmap, generator):
        batches = create_source("x", (data, None, None), 32, shuffle=True).iterate_batches()
        assert sum(len(x) for x, _, _ in itertools.islice(batches, 300)) == 9_600
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6


@pytest.mark.once
def test_exhausted_generator_is_reported():
    source = create_source("`x_unlabeled`", (iter(BATCHES), None, None), 4, shuffle=False)
    with pytest.raises(ValueError, match="`x_unlabeled` ran out of batches"):
        read_batches(source, 4)
    with pytest.raises(ValueError, match="Pass `steps_per_epoch`"):
        source.count_batches()
