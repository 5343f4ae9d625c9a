"""A mask reaches the layers that read it or training is refused, and its shape is validated."""

from functools import partial

import keras
import numpy as np
import pytest
from keras import layers, ops

from keras_asni import ASNI, CRF, CRFLoss, MarginalizedDense
from tests.support import to_numpy

pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")

TOKENS, TAGS = np.array([[5, 8, 2]]), np.array([[1, 2, 0]])
PADDED_TOKENS, PADDED_TAGS = (np.pad(array, ((0, 0), (0, 1))) for array in (TOKENS, TAGS))


def create_embedding():
    return layers.Embedding(10, 4, mask_zero=True, embeddings_initializer="ones")


def create_bilstm():
    return layers.Bidirectional(layers.LSTM(2, return_sequences=True))


ENCODERS = {
    "lstm": lambda: [layers.LSTM(2, return_sequences=True)],
    "gru": lambda: [layers.GRU(2, return_sequences=True), layers.Dropout(0.0)],
    "stacked_bilstm": lambda: [create_bilstm(), create_bilstm()],
    "time_distributed": lambda: [layers.TimeDistributed(layers.Dense(2))],
    "nested": lambda: [keras.Sequential([create_bilstm()])],
    "convolution": lambda: [layers.Conv1D(2, 3, padding="causal"), layers.SeparableConv1D(2, 1)],
    "convolution_and_gru": lambda: [
        layers.DepthwiseConv1D(1),
        layers.GRU(2, return_sequences=True),
    ],
}


class Tagger(keras.Model):
    def __init__(self, encoder):
        super().__init__()
        self.embedding, self.encoder, self.crf = create_embedding(), encoder, CRF(3)

    def call(self, tokens):
        return self.crf(self.encoder(self.embedding(tokens)))


def compute_loss(model, tokens, tags):
    return float(ops.stop_gradient(CRFLoss()(tags, model(tokens))))


@pytest.mark.parametrize("encoder", ENCODERS)
def test_padding_does_not_change_the_crf_loss(encoder):
    model_layers = [create_embedding(), *ENCODERS[encoder](), CRF(3)]
    model = keras.Sequential([keras.Input((4,), dtype="int32"), *model_layers])
    hidden = TOKENS
    for layer in model_layers[:-1]:
        hidden = layer(hidden)
    expected = compute_loss(model_layers[-1], hidden, TAGS)
    assert compute_loss(model, PADDED_TOKENS, PADDED_TAGS) == pytest.approx(expected, rel=1e-5)


def test_reloaded_functional_model_masks_the_penalty(tmp_path):
    inputs = keras.Input((None,), dtype="int32")
    hidden = layers.GRU(2, return_sequences=True)(create_embedding()(inputs))
    keras.Model(inputs, MarginalizedDense(3, lam=1.0)(hidden)).save(tmp_path / "model.keras")
    model, penalties = keras.saving.load_model(tmp_path / "model.keras"), []
    for tokens in (PADDED_TOKENS, TOKENS):
        model(tokens, training=True)
        penalties.append(float(ops.stop_gradient(model.losses[0])))
    assert penalties[0] == pytest.approx(penalties[1], rel=1e-5)


def test_subclassed_model_masks_from_its_first_training_step():
    model = Tagger(create_bilstm())
    model.compile(keras.optimizers.SGD(0.0), CRFLoss())
    actual = model.train_on_batch(PADDED_TOKENS, PADDED_TAGS)
    assert actual == pytest.approx(compute_loss(model, TOKENS, TAGS), rel=1e-5)


def test_subclassed_model_that_keras_does_not_trace_is_rejected():
    class PrebuiltTagger(Tagger):
        def build(self, input_shape):
            self.embedding.build(input_shape)

    model = PrebuiltTagger(create_bilstm())
    model.encoder.supports_masking = False  # The default from Keras 3.16.
    with pytest.raises(ValueError, match="Set `supports_masking = True`"):
        model(PADDED_TOKENS)
    model.encoder.supports_masking = True
    expected = compute_loss(model, TOKENS, TAGS)
    assert compute_loss(model, PADDED_TOKENS, PADDED_TAGS) == pytest.approx(expected, rel=1e-5)


def create_reversed_lstm():
    return layers.LSTM(2, return_sequences=True, go_backwards=True)


@pytest.mark.parametrize("layer", [partial(ASNI, 0.5), partial(MarginalizedDense, 3, lam=1.0)])
def test_model_with_a_reversed_sequence_loads_and_predicts_but_does_not_train(layer, tmp_path):
    model = create_model(create_reversed_lstm(), layer())
    assert np.isfinite(to_numpy(save_and_load(model, tmp_path)(PADDED_TOKENS))).all()
    with pytest.raises(ValueError, match="go_backwards=True"):
        model(PADDED_TOKENS, training=True)


def create_model(encode, output_layer, has_explicit_mask=False):
    tokens = keras.Input((4,), dtype="int32")
    arguments = {"mask": ops.not_equal(tokens, 0)} if has_explicit_mask else {}
    return keras.Model(tokens, output_layer(encode(create_embedding()(tokens)), **arguments))


def train_crf(model):
    model.compile(keras.optimizers.SGD(0.0), CRFLoss())
    return model.train_on_batch(PADDED_TOKENS, PADDED_TAGS)


def save_and_load(model, directory):
    model.save(directory / "model.keras")
    return keras.saving.load_model(directory / "model.keras")


def test_reloaded_convolutional_model_trains_as_with_an_explicit_mask(tmp_path):
    def encode(x):
        return layers.MaxPooling1D(2, 1, "same")(layers.Conv1D(2, 3, padding="same")(x))

    model, reference = create_model(encode, CRF(3)), create_model(encode, CRF(3), True)
    reference.set_weights(model.get_weights())
    expected = compute_loss(reference, PADDED_TOKENS, PADDED_TAGS)
    assert train_crf(save_and_load(model, tmp_path)) == pytest.approx(expected, rel=1e-5)


MASK_DISCARDING_ENCODERS = {
    "operation": (lambda x: x + x, "discards the mask of layer 'embedding"),
    "shifted": (lambda x: layers.Conv1D(2, 2)(layers.ZeroPadding1D((1, 0))(x)), "discards"),
    "resampled": (lambda x: layers.UpSampling1D()(layers.Conv1D(2, 1, 2)(x)), "discards"),
    "add": (lambda x: layers.Add()([x, ops.tanh(x)]), "discards"),
    "concatenate": (lambda x: layers.Concatenate()([x, ops.tanh(x)]), "has an unmasked input"),
    "reversed": (lambda x: create_reversed_lstm()(x), "go_backwards=True"),
}


@pytest.mark.parametrize("name", MASK_DISCARDING_ENCODERS)
def test_crf_without_its_mask_loads_and_predicts_but_needs_the_mask_to_train(name, tmp_path):
    encode, cause = MASK_DISCARDING_ENCODERS[name]
    original = create_model(encode, CRF(3, returns="marginals"))
    model = save_and_load(original, tmp_path)
    totals = to_numpy(model(PADDED_TOKENS)).sum(axis=-1)
    np.testing.assert_allclose(totals[PADDED_TOKENS > 0], 1, rtol=1e-5)
    # Keras 3.15 saves an implicit mask as an explicit `mask=` argument.
    for candidate in [original] if keras.__version__.startswith("3.15") else [original, model]:
        with pytest.raises(ValueError, match=f"{cause}.*would train on padding.*`mask=`"):
            train_crf(candidate)
    outputs = create_model(encode, model.layers[-1], True)(PADDED_TOKENS, training=True)
    np.testing.assert_allclose(to_numpy(outputs).sum(axis=-1), PADDED_TOKENS > 0, rtol=1e-5)


@pytest.mark.parametrize("structure", ["nested", "subclassed"])
def test_crf_outside_the_graph_of_its_mask_source_needs_the_mask_to_train(structure):
    if structure == "nested":
        model = create_model(layers.Conv1D(2, 1), keras.Sequential([CRF(3)]))
    else:
        model = Tagger(layers.Conv1D(2, 1))
    with pytest.raises(ValueError, match="would train on padding"):
        train_crf(model)


def test_crf_that_version_0_1_stored_predicts_without_the_mask_and_does_not_train():
    config = CRF(3).get_config()
    del config["masks_through_windows"]
    model = create_model(layers.Conv1D(2, 1), CRF.from_config(config))
    np.testing.assert_array_equal(to_numpy(model(PADDED_TOKENS)).sum(axis=-1), 1)
    with pytest.raises(ValueError, match="would train on padding"):
        train_crf(model)


def test_noise_layer_does_not_enable_masking_through_a_convolution():
    encoder, convolution = layers.LSTM(2, return_sequences=True), layers.Conv1D(2, 1)
    encoder.supports_masking = False
    create_model(lambda x: convolution(encoder(x)), ASNI(0.1))
    assert not encoder.supports_masking
    assert not convolution.supports_masking


def test_explicit_mask_applies_to_the_loss_and_the_penalty_after_a_convolution():
    model = create_model(layers.Conv1D(2, 1), MarginalizedDense(3, "softmax", lam=1.0), True)
    model.compile(keras.optimizers.SGD(0.0), "sparse_categorical_crossentropy")
    losses = []
    for tokens in ([[5, 8, 2, 1]], [[5, 0, 0, 0]]):  # Every step has the same features.
        model.reset_metrics()
        losses.append(model.train_on_batch(np.array(tokens), np.minimum(tokens, 1)))
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


@pytest.mark.parametrize("mask_shape", [(1, 5), (3, 1), (5, 3), (3, 5, 4, 1)])
def test_mask_of_the_wrong_shape_is_rejected(mask_shape):
    for layer in (CRF(3), MarginalizedDense(3, lam=1.0)):
        with pytest.raises(ValueError, match="must match the leading dimensions"):
            layer(ops.ones((3, 5, 4)), mask=ops.ones(mask_shape, "bool"))
