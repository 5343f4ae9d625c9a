"""`LocalASNI` against the covariance of neighbors that are found by sorting."""

import keras
import numpy as np
import pytest

from keras_asni import LocalASNI
from keras_asni.layers import local
from tests.support import (
    compute_gradient,
    freeze_noise,
    repeat_training_call,
    sample_normal,
    to_numpy,
)


def compute_covariance(row, candidates, neighbor_count):
    differences = sorted((d for d in candidates - row if d.any()), key=np.linalg.norm)
    differences = np.array(differences[:neighbor_count])
    return differences.T @ differences / len(differences)


def test_noise_has_covariance_of_nearest_unmasked_distinct_rows(monkeypatch):
    monkeypatch.setattr(local, "SEARCH_SIZE", 7)
    x = 1000 + sample_normal(9, 3)
    x[1], mask = x[0], np.arange(9) != 2
    noise = repeat_training_call(LocalASNI(0.5, 2, seed=0), x, 1500, mask=mask) - x

    assert not noise[:, 2].any()
    for index in np.flatnonzero(mask):
        expected = 0.5 * compute_covariance(x[index], x[:7][mask[:7]], 2)
        moment = noise[:, index].T @ noise[:, index] / len(noise)
        assert np.linalg.norm(moment - expected) < 0.13 * np.trace(expected)
        assert np.linalg.norm(noise[:, index].mean(axis=0)) < 0.1 * np.trace(expected) ** 0.5


def test_batch_with_fewer_rows_than_neighbors():
    layer, x = LocalASNI(1.0), sample_normal(2, 5)
    np.testing.assert_array_equal(to_numpy(layer(x[:1], training=True)), x[:1])
    ratios = (to_numpy(layer(x, training=True)) - x) / (x[1] - x[0])
    assert ratios.all()
    np.testing.assert_allclose(ratios, ratios[:, :1].repeat(5, axis=1), rtol=1e-3)


def test_gradient_equals_finite_difference():
    x, direction, weights = sample_normal(3, 5, 2, 3)
    x *= 10  # The step must not change the order of any neighbors.
    call = freeze_noise(LocalASNI(0.5), x)

    def compute_sum(x):
        return keras.ops.sum(call(x) * keras.ops.convert_to_tensor(weights))

    high, low = (to_numpy(compute_sum(x + step * direction)) for step in (0.01, -0.01))
    derivative = np.sum(compute_gradient(compute_sum, x) * direction)
    assert derivative == pytest.approx((high - low) / 0.02, rel=1e-2)


def test_model_fits_with_partial_batch_and_reloads(tmp_path):
    layer = LocalASNI(0.3, neighbor_count=3, axis=-1, dtype="mixed_float16")
    stack = [keras.layers.Embedding(5, 2, mask_zero=True), layer, keras.layers.Dense(1)]
    model, x = keras.Sequential(stack), np.arange(20).reshape(5, 4) % 5
    model.compile("sgd", "mse")
    assert np.isfinite(model.fit(x, x[..., None], 4, verbose=0).history["loss"]).all()
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.layers[1].get_config() == layer.get_config()
    assert np.isfinite(loaded.get_weights()[0]).all()
