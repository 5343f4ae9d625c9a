"""A batch of one example gets its noise from the covariance of recent batches."""

import warnings

import keras
import numpy as np
import pytest
from keras import layers

from keras_asni import ASNI, AdditiveASNI
from tests.layers.cases import CASES, create_batch
from tests.support import ROOT, repeat_training_call, require_backend, sample_normal, to_numpy

ADAPTIVE_CASES = ["asni", "asni-normalize", "asni-shrinkage", "additive", "additive-unshrunk"]


def train(noise_layers, x, batch_size):
    """Fit with a learning rate of 0, which updates only the noise layers' state."""
    inputs = keras.Input(x.shape[1:])
    hidden = layers.Dense(x.shape[-1], kernel_initializer="identity")(inputs)
    model = keras.Model(inputs, keras.ops.stack([noise(hidden) for noise in noise_layers], axis=1))
    model.compile(keras.optimizers.SGD(0.0), "mse")
    y = np.zeros((len(x), 1, *x.shape[1:]))
    model.fit(x, y, batch_size=batch_size, shuffle=False, verbose=0)
    return model


def get_noise(layer, x, outputs):
    return outputs - x if isinstance(layer, AdditiveASNI) else outputs / x - 1


def create_wide_data(example_count):
    """Return 200 units, of which 100 are copies of one, with standard deviations 1 and 3."""
    x = np.hstack(
        [
            sample_normal(example_count, 100),
            3 * sample_normal(example_count, 1, seed=1).repeat(100, 1),
        ]
    )
    return 20 + x


@pytest.mark.parametrize("batch_size", [8, 40])
def test_one_example_gets_the_covariance_of_the_training_batches(batch_size):
    x = create_wide_data(32 * batch_size + 2)  # The last batch, of 2, must not dominate.
    noise_layers = [CASES[name].create_layer(0.5) for name in ADAPTIVE_CASES]
    noise_layers += [ASNI(0.5, shared=True), AdditiveASNI(0.5, independent=True)]
    train(noise_layers, x, batch_size)
    ratios = []
    for layer in noise_layers:
        actual = get_noise(layer, x[:1], repeat_training_call(layer, x[:1], 100))[:, 0]
        batches = np.split(x[:-2], 32)  # One small batch alone is too noisy a reference.
        outputs = np.concatenate([to_numpy(layer(batch, training=True)) for batch in batches])
        expected = get_noise(layer, x[:-2], outputs)
        ratios.append(actual[:, :100].std() / expected[:, :100].std())
        # The 100 copies have one 16-draw estimate, with a standard error of 18 %.
        assert 0.4 < actual[:, 100:].std() / expected[:, 100:].std() < 2.2
        if not layer.shrinkage:
            np.testing.assert_allclose(actual[:, 100], actual[:, 199], atol=1e-4)
    # The 100 independent units share their draws' weights: the standard error is about 10 %.
    np.testing.assert_allclose(ratios, 1, atol=0.3)
    assert np.mean(ratios) == pytest.approx(1, abs=0.12)


def test_stored_covariance_follows_recent_batches_and_ignores_single_examples():
    layer, x = AdditiveASNI(1.0, shrinkage=0), sample_normal(256, 400)
    for scale, step_count in [(2, 1), (1, 25)]:
        for _ in range(step_count):
            layer(scale * x, training=True)
        noise = [to_numpy(layer(x[:1], training=True)) - x[:1] for _ in range(60)]
        assert np.std(noise) == pytest.approx(scale, rel=0.3)


@require_backend("tensorflow")
@pytest.mark.parametrize("jit_compile", [False, True])
def test_graph_with_unknown_batch_size_stores_and_uses_the_covariance(jit_compile):
    import tensorflow as tf

    noise_layers = [AdditiveASNI(1.0, **{mode: True}) for mode in ("shared", "independent")]
    noise_layers.append(AdditiveASNI(1.0))
    for layer in noise_layers:
        layer.build((None, 300))

    @tf.function(input_signature=[tf.TensorSpec((None, 300))], jit_compile=jit_compile)
    def draw_noise(x):
        return tf.stack([layer(x, training=True) - x for layer in noise_layers])

    for seed in range(20):
        draw_noise(2 * sample_normal(40, 300, seed=seed))
    noise = np.concatenate([draw_noise(sample_normal(1, 300)) for _ in range(100)], axis=1)
    np.testing.assert_allclose(noise.std(axis=(1, 2)), 2, rtol=0.2)


def test_stored_covariance_is_saved_with_the_model(tmp_path):
    model = train([ASNI(0.5, seed=1), AdditiveASNI(0.5, seed=1)], create_batch(48), 24)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for original, copy in zip(model.layers[2:], loaded.layers[2:], strict=True):
        copy.seed_generator.state.assign(original.seed_generator.state.value)
    actual = to_numpy(loaded(create_batch(1), training=True))
    np.testing.assert_array_equal(actual, to_numpy(model(create_batch(1), training=True)))
    assert (actual != create_batch(1)).all()


def test_file_without_a_stored_covariance_warns_until_it_receives_a_batch():
    model = keras.saving.load_model(ROOT / "tests/fixtures/noise-layers-c741e19.keras")
    layer, x = model.get_layer("additive"), sample_normal(24, 5, 4)
    with pytest.warns(UserWarning, match="'additive'.*no covariance stored from training"):
        np.testing.assert_array_equal(to_numpy(layer(x[:1], training=True)), x[:1])
    layer(x, training=True)
    assert (to_numpy(layer(x[:1], training=True)) != x[:1]).all()


def test_layer_with_a_varying_unit_count_warns():
    layer = ASNI(0.5)
    layer.build((None, None, 3))
    layer(create_batch(24), training=True)
    with pytest.warns(UserWarning, match="number of units varies"):
        layer(create_batch(1), training=True)


def test_training_warns_at_batch_size_one_and_not_for_a_last_batch_of_one():
    for layer in (ASNI(0.5), AdditiveASNI(0.5, shrinkage=1)):
        with pytest.warns(UserWarning, match="batch of one"):
            train([layer], create_batch(4), batch_size=1)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*batch of one")
        train([ASNI(0.5)], create_batch(9), batch_size=4)
        train([ASNI(0.5, axis=-1), ASNI(0.5, shrinkage=1)], create_batch(2), batch_size=1)
