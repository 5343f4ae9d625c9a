"""Models with `CRF` or `MarginalizedDense` that version 0.1 saved load with their full state.

Each `.npz` file holds a batch, and the predictions and training logs that version 0.1 gave for it.
"""

from pathlib import Path

import keras
import numpy as np
import pytest

from keras_asni import CRFLoss, LabelledLoss

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize(
    ("name", "loss_class", "lam"), [("crf", CRFLoss, 0.25), ("marginalized", LabelledLoss, 0.5)]
)
def test_stored_model_predicts_and_trains_as_before(name, loss_class, lam):
    pytest.importorskip("keras", "3.16")  # Keras cannot load its own newer configs.
    model = keras.saving.load_model(FIXTURE_DIRECTORY / f"{name}-0.1.keras")
    with np.load(FIXTURE_DIRECTORY / f"{name}-0.1.npz") as archive:
        expected = dict(archive)
    inputs, labels = expected.pop("inputs"), expected.pop("labels")
    assert isinstance(model.loss, loss_class)
    assert model.layers[-1].lam == lam
    assert int(model.optimizer.iterations.numpy()) == 2
    np.testing.assert_allclose(model.predict_on_batch(inputs), expected.pop("predictions"), 1e-4)
    logs = model.train_on_batch(inputs, labels, return_dict=True)
    assert logs == pytest.approx({key: float(value) for key, value in expected.items()}, rel=1e-4)
