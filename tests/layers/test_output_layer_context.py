"""`CRF` and `MarginalizedDense` under custom training steps, rematerialization and autocast."""

from contextlib import nullcontext

import keras
import numpy as np
import pytest
from keras import layers

from keras_asni import CRF, CRFLoss, MarginalizedDense
from tests.layers.crf_cases import create_case
from tests.support import BACKEND, require_backend, sample_normal, to_numpy, to_tensor

X, SAMPLE_WEIGHT = sample_normal(4, 3), np.array([1, 0, 2, 0], "float32")
ROW_PENALTIES, TARGETS = (X**2).sum(axis=1), X.sum(axis=1)  # The squared error is 0.
IS_EAGER = BACKEND == "tensorflow"  # Keras cannot rematerialize even `Dense` in a graph there.


def create_head():
    return MarginalizedDense(1, lam=1.0, kernel_initializer="ones")


def run_forward_pass(model, x, y, sample_weight):
    return {"value": model.compute_loss(x, y, model(x, training=True), sample_weight)}


class RenamedArguments(keras.Model):
    def train_step(model, batch):
        return run_forward_pass(model, *batch)


class VariadicArguments(keras.Model):
    def train_step(self, *args):
        return run_forward_pass(self, *args[0])


class ReassignedBatch(keras.Model):
    def train_step(self, data):
        data, y, sample_weight = data
        return run_forward_pass(self, data, y, sample_weight)


class DuplicatedRows(keras.Model):
    def train_step(self, data):
        return {"value": self(keras.ops.concatenate([data[0]] * 2), training=True)}


def train_custom_model(model_class):
    inputs = keras.Input((3,))
    model = model_class(inputs, create_head()(inputs))
    model.compile("sgd", "mse", run_eagerly=True)
    return model.train_on_batch(X, TARGETS, SAMPLE_WEIGHT, return_dict=True)["value"]


@require_backend("tensorflow", "torch")  # JAX's `train_step` has another signature.
def test_sample_weights_apply_whatever_the_argument_names():
    for model_class in (RenamedArguments, VariadicArguments):
        expected = np.mean(SAMPLE_WEIGHT * ROW_PENALTIES)
        assert train_custom_model(model_class) == pytest.approx(expected, rel=1e-5)


@require_backend("tensorflow", "torch")
@pytest.mark.parametrize(
    ("model_class", "message"),
    [(ReassignedBatch, "cannot find the sample weights"), (DuplicatedRows, "8 rows and 4 weights")],
)
def test_step_whose_weights_cannot_be_matched_is_rejected(model_class, message):
    with pytest.raises(ValueError, match=message):
        train_custom_model(model_class)


@pytest.mark.parametrize("structure", ["sequential", "nested", "operation"])
def test_transformation_after_marginalized_dense_is_rejected(structure):
    inputs = keras.Input((3,))
    head = keras.Sequential([create_head()]) if structure == "nested" else create_head()
    if structure == "operation":
        model = keras.Model(inputs, head(inputs) * 100)
    else:
        model = keras.Sequential([inputs, head, layers.Rescaling(100.0)])
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match="must be the last layer"):
        model.train_on_batch(X, TARGETS)


def test_reshape_after_marginalized_dense_is_accepted():
    model = keras.Sequential([keras.Input((3,)), create_head(), layers.Flatten()])
    model.compile("sgd", "mse")
    assert model.train_on_batch(X, TARGETS) == pytest.approx(ROW_PENALTIES.mean(), rel=1e-5)


@pytest.mark.parametrize("head_name", ["crf", "marginalized_dense"])
def test_rematerialization_does_not_change_a_training_step(head_name):
    x, tags, weights = sample_normal(2, 3, 2), np.array([[0, 1, 1], [1, 0, 1]]), []
    for scope in (nullcontext(), keras.RematScope(mode="full")):
        keras.utils.set_random_seed(0)
        with scope:
            head = CRF(2, lam=0.5) if head_name == "crf" else create_head()
            model = keras.Sequential([keras.Input((3, 2)), layers.Dense(2), head])
        model.compile("sgd", CRFLoss() if head_name == "crf" else "mse", run_eagerly=IS_EAGER)
        model.train_on_batch(x, tags[..., None])
        weights.append(np.concatenate([array.ravel() for array in model.get_weights()]))
    np.testing.assert_allclose(*weights, atol=1e-6)


def test_functional_model_created_in_a_remat_scope_trains_or_is_rejected():
    with keras.RematScope(mode="full"):
        inputs = keras.Input((3,))
        model = keras.Model(inputs, create_head()(inputs))
    model.compile(keras.optimizers.SGD(0.5), "mse", run_eagerly=IS_EAGER)
    if BACKEND == "tensorflow":
        with pytest.raises(ValueError, match="rematerialized as a whole"):
            model.train_on_batch(X, TARGETS)
    else:
        model.train_on_batch(X, TARGETS)
        np.testing.assert_allclose(model.get_weights()[0][:, 0], 1 - (X**2).mean(0), atol=1e-5)


@require_backend("torch")
def test_autocast_does_not_change_the_crf_or_its_gradients():
    import torch

    case, results = create_case(), []
    layer = case.create_layer(lam=0.5, returns="marginals")
    for is_enabled in (False, True):
        x = to_tensor(case.padded)
        with torch.autocast(x.device.type, torch.bfloat16, enabled=is_enabled):
            marginals = layer(x, mask=to_tensor(case.mask), training=True)
            loss = CRFLoss()(case.sample_tags(), marginals) + marginals.square().sum()
            (gradient,) = torch.autograd.grad(loss, layer.transitions.value)
        results.append([to_numpy(value) for value in (marginals, loss, gradient)])
    for expected, actual in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-6)
