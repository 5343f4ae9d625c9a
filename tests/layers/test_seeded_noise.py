"""A seed draws the same noise in every release, which keeps recorded studies reproducible.

`seeded-noise.json` holds `compute_checksums` as evaluated on a CPU at commit c741e19, and at
61df09d for `AdditiveASNI` with shrinkage.
"""

import json
from pathlib import Path

import keras
import numpy as np
import pytest

from keras_asni import ASNI, SNI, AdditiveASNI, covariances

BACKEND = keras.backend.backend()
FIXTURE_PATH = Path(__file__).parents[1] / "fixtures/seeded-noise.json"

# Batch size, layer options, and whether there is a mask.
ROUTES = {
    "small-batch": (8, {}, False),
    "mixed": (32, {}, False),
    "mixed-uneven-masked": (37, {}, True),
    "blockwise": (512, {}, False),
    "blockwise-uneven-masked": (531, {}, True),
    "shared": (32, {"shared": True}, False),
    "independent": (32, {"independent": True}, False),
}


def create_layers(**options):
    factor = np.cos(np.arange(24.0)).reshape(12, 2)
    return {
        "asni": ASNI(0.5, seed=1, **options),
        "asni-normalize": ASNI(0.5, normalize=True, shrinkage=0.25, seed=2, **options),
        "asni-last-axis": ASNI(0.5, axis=-1, seed=3, **options),
        "additive": AdditiveASNI(0.5, seed=4, **options),
        "additive-unshrunk": AdditiveASNI(0.5, shrinkage=0, seed=5, **options),
        "identity": SNI(0.5, seed=6, **options),
        "low-rank": SNI(0.5, covariances.LowRank(factor), seed=7, **options),
        "spatial": SNI(0.5, covariances.Spatial(1.5), seed=8, **options),
    }


def draw_perturbations(route):
    """Return `outputs - inputs` of each layer's second training call."""
    batch_size, options, is_masked = ROUTES[route]
    x = np.sin(np.arange(batch_size * 12.0) ** 2).reshape(-1, 4, 3) * [0.1, 1, 2] + 1
    x = x.astype("float32")
    mask = np.arange(4) <= np.arange(batch_size)[:, None] % 5 if is_masked else None
    perturbations = {}
    for name, layer in create_layers(**options).items():
        layer(x, training=True, mask=mask)
        perturbations[name] = keras.ops.convert_to_numpy(layer(x, training=True, mask=mask)) - x
    return perturbations


def compute_checksums(perturbation):
    """Project onto three fixed directions, each of which involves every element."""
    directions = np.cos(np.outer([1, 2, 3], np.arange(perturbation.size)))
    return directions @ perturbation.ravel() / np.sqrt(perturbation.size)


@pytest.mark.parametrize("route", ROUTES)
def test_seed_draws_the_recorded_noise(route):
    if BACKEND == "torch" and keras.ops.zeros(()).device.type != "cpu":
        pytest.skip("PyTorch's random streams depend on the device.")
    expected = json.loads(FIXTURE_PATH.read_text())[BACKEND]
    for name, perturbation in draw_perturbations(route).items():
        actual = compute_checksums(perturbation)
        np.testing.assert_allclose(actual, expected[f"{route}/{name}"], atol=1e-5, err_msg=name)
