"""The noise layers receive masks through recurrent layers, and validate their shape."""

import keras
import numpy as np
import pytest
from keras import layers

from keras_asni import ASNI, SNI, AdditiveASNI
from tests.support import sample_normal, to_numpy

pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")

TOKENS = np.array([[1, 2, 3], [4, 5, 0], [3, 0, 0], [2, 1, 0]])
ENCODERS = {
    "lstm": lambda: layers.LSTM(4, return_sequences=True),
    "gru": lambda: layers.GRU(4, return_sequences=True),
    "bidirectional": lambda: layers.Bidirectional(layers.GRU(2, return_sequences=True)),
    "time_distributed": lambda: layers.TimeDistributed(layers.Dense(4)),
}


@pytest.mark.parametrize(
    ("encoder", "layer_class"),
    [("lstm", ASNI), ("gru", SNI), ("bidirectional", AdditiveASNI), ("time_distributed", ASNI)],
)
def test_mask_arrives_through_a_sequence_layer(encoder, layer_class):
    inputs = keras.Input((3,), dtype="int32")
    hidden = ENCODERS[encoder]()(layers.Embedding(6, 4, mask_zero=True)(inputs))
    model = keras.Model(inputs, [hidden, layer_class(1.0, axis=-1, seed=1)(hidden)])
    hidden, actual = map(to_numpy, model(TOKENS, training=True))
    expected = layer_class(1.0, axis=-1, seed=1)(hidden, mask=TOKENS > 0, training=True)
    unmasked = layer_class(1.0, axis=-1, seed=1)(hidden, training=True)
    np.testing.assert_array_equal(actual, to_numpy(expected))
    assert (actual != to_numpy(unmasked)).any()


@pytest.mark.parametrize("layer_class", [ASNI, SNI, AdditiveASNI])
@pytest.mark.parametrize("mask_shape", [(1, 3), (4, 1), (3, 4), (4, 3, 2, 1)])
def test_mask_of_the_wrong_shape_raises(layer_class, mask_shape):
    with pytest.raises(ValueError, match=r"`mask`.*must match the leading dimensions"):
        layer_class(0.1)(sample_normal(4, 3, 2), mask=np.ones(mask_shape, bool), training=True)
