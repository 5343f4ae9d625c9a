"""MarginalizedDense under `compile` and `fit`: weights, unlabeled rows, and the contract."""

import pickle
from functools import partial

import keras
import numpy as np
import pytest
from keras import layers, losses, ops

from keras_asni import LabelledLoss, LabelledMetric, MarginalizedDense, covariances
from keras_asni.linear import MarginalizedLogisticRegression, MarginalizedRidge
from tests.layers.cases import (
    CASES,
    MARGINALIZED_CASES,
    SHAPE,
    create_batch,
    create_marginalized_layer,
)
from tests.layers.test_contract import MODES as ALL_MODES
from tests.layers.test_contract import LamScheduleCallback
from tests.layers.test_marginalized_dense import compute_expected_penalty
from tests.layers.test_saving import LARGE_FACTOR, save_and_load
from tests.reference import compute_penalties
from tests.support import BACKEND, require_backend, sample_normal, to_numpy

SPARSE = "sparse_categorical_crossentropy"
X, Y = sample_normal(12, 5), np.arange(12) % 3
WEIGHTS = np.linspace(0, 2, 12, dtype="float32")


def create_frozen_model(layer, loss=SPARSE, shape=(5,), **options):
    model = keras.Sequential([keras.Input(shape), layer])
    model.compile(keras.optimizers.SGD(0.0), loss, **options)
    return model


def get_fit_loss(model, x=X, y=Y, **options):
    return model.fit(x, y, shuffle=False, verbose=0, **options).history["loss"][-1]


def compute_row_terms(model, x=X, y=Y):
    """Each row's cross-entropy, and its penalty."""
    layer = model.layers[-1]
    kernel, bias = layer.get_weights()
    scores = x @ kernel + bias
    loss = np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(len(y)), y]
    return loss, compute_penalties("softmax", x, kernel, bias, layer.lam * np.eye(len(kernel)))


def create_multi_head_model(lam=0.5):
    inputs = keras.Input(SHAPE)
    heads = [create_marginalized_layer(name, "linear", lam) for name in MARGINALIZED_CASES]
    heads.append(
        MarginalizedDense(3, lam=lam, covariance=covariances.LowRank(LARGE_FACTOR), axis=None)
    )
    return keras.Model(inputs, [layer(inputs) for layer in heads]), heads


def get_added_losses(model, x):
    model(x, training=True)
    return np.array([float(ops.stop_gradient(loss)) for loss in model.losses])


# On JAX, each new op or shape outside a compiled step takes a compilation of its own.
MODES = {name: mode for name, mode in ALL_MODES.items() if (name, BACKEND) != ("eager", "jax")}


@pytest.mark.parametrize("mode", MODES)
def test_every_structure_adds_its_penalty_in_training_only_and_follows_lam(mode):
    (model, heads), x = create_multi_head_model(), create_batch(20)
    y = model.predict(x, verbose=0)  # The loss proper is 0.
    model.compile(keras.optimizers.SGD(0.0), ["mse"] * len(heads), **MODES[mode])
    expected = 0
    for batch_inputs in (x[:13], x[13:]):
        sigmas = [
            *(CASES[name].compute_sigma(batch_inputs) for name in MARGINALIZED_CASES),
            LARGE_FACTOR @ LARGE_FACTOR.T,
        ]
        pairs = zip(heads, sigmas, strict=True)
        expected += (
            sum(compute_expected_penalty(layer, batch_inputs, sigma) for layer, sigma in pairs)
            * len(batch_inputs)
            / 20
        )
    history = model.fit(x, y, 13, shuffle=False, validation_data=(x, y), verbose=0).history
    assert history["loss"][0] == pytest.approx(expected, rel=1e-4)
    assert history["val_loss"][0] < 1e-8

    step = model.train_function
    for layer in heads:
        layer.lam = 1.0
    assert get_fit_loss(model, x, y, batch_size=13) == pytest.approx(2 * expected, rel=1e-4)
    assert model.train_function is step


COMPILED = {**MODES, "compiled": {"jit_compile": True}} if BACKEND == "torch" else MODES


@pytest.mark.parametrize("mode", COMPILED)
@pytest.mark.filterwarnings("ignore:Dynamo")
def test_sample_and_class_weights_scale_the_penalty(mode, monkeypatch):
    if mode == "compiled":  # Only tracing could hide the weights, and generating code is slow.
        import torch

        monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager"))
    model = create_frozen_model(MarginalizedDense(3, "softmax", lam=0.5), **COMPILED[mode])
    rows = sum(compute_row_terms(model))
    assert get_fit_loss(model, sample_weight=WEIGHTS) == pytest.approx(
        np.mean(WEIGHTS * rows), 1e-5
    )
    actual = get_fit_loss(model, class_weight={0: 5.0, 1: 1.0, 2: 0.0})
    assert actual == pytest.approx(np.mean(np.array([5, 1, 0])[Y] * rows), 1e-5)


@pytest.mark.parametrize("mode", MODES)
def test_unlabeled_rows_follow_the_semi_supervised_formula(mode, tmp_path):
    metric = LabelledMetric(keras.metrics.SparseCategoricalAccuracy(name="accuracy"))
    layer = MarginalizedDense(3, "softmax", lam=0.5)
    model = create_frozen_model(layer, LabelledLoss(SPARSE), metrics=[metric], **MODES[mode])
    y, weights = np.where(np.arange(12) < 8, Y, np.nan), np.where(np.arange(12) < 8, 1, 0.25)
    loss, penalty = compute_row_terms(model)
    expected = (loss[:8].sum() + 8 / 9 * (weights @ penalty)) / 8 * weights.mean()
    accuracy = np.mean(to_numpy(model(X)).argmax(axis=1)[:8] == Y[:8])
    for candidate in (model, save_and_load(model, tmp_path)):
        history = candidate.fit(X, y, sample_weight=weights, verbose=0).history
        assert history["loss"][0] == pytest.approx(expected, rel=1e-5)
        assert history["accuracy"][0] == pytest.approx(accuracy)
    assert get_fit_loss(model, y=np.full(12, np.nan)) == pytest.approx(penalty.mean(), rel=1e-5)


@require_backend("jax")  # The others raise an error of their own.
def test_nan_label_with_a_builtin_loss_gives_a_nan_loss():
    model = create_frozen_model(MarginalizedDense(3, "softmax", lam=0.5))
    assert np.isnan(get_fit_loss(model, y=np.where(Y == 0, np.nan, Y)))


def test_masked_sequences_of_unknown_length_with_weights_and_unlabeled_rows():
    tokens = np.array([[1, 2, 3, 0], [4, 5, 0, 0], [3, 1, 2, 4]])
    tags, weights, mask = tokens % 3, np.array([1.0, 2.0, 0.5]), tokens > 0
    model_layers = [
        layers.Embedding(6, 5, mask_zero=True),
        MarginalizedDense(3, "softmax", lam=50.0),
    ]
    model = keras.Sequential([keras.Input((None,), dtype="int32"), *model_layers])
    model.compile(keras.optimizers.SGD(0.0), LabelledLoss(SPARSE))
    loss, penalty = compute_row_terms(
        model, model_layers[0].get_weights()[0][tokens[mask]], tags[mask]
    )
    w = np.repeat(weights, mask.sum(axis=1))
    expected = w.mean() * (np.average(loss[:5], weights=w[:5]) + np.average(penalty, weights=w))
    y = np.where([[True], [True], [False]], tags, np.nan)
    assert get_fit_loss(model, tokens, y, sample_weight=weights) == pytest.approx(
        expected, rel=1e-5
    )


@pytest.mark.parametrize("link", ["linear", "sigmoid", "softmax"])
def test_fit_finds_the_estimators_weights(link):
    x, unlabeled = sample_normal(30, 4) + 0.5, 2 * sample_normal(20, 4, seed=1)
    y = np.digitize(x[:, 0] + sample_normal(30, seed=2), [0, 1] if link == "softmax" else [0.5])
    options = {"lam": 0.3, "covariance": "data", "unlabeled_weight": 0.5}
    if link == "linear":
        estimator, loss = MarginalizedRidge(**options), "mse"
    else:
        estimator = MarginalizedLogisticRegression(**options, C=np.inf, tol=1e-12)
        loss = SPARSE if link == "softmax" else "binary_crossentropy"
    estimator.fit(x, y, X_unlabeled=unlabeled)

    units = 3 if link == "softmax" else 1
    layer = MarginalizedDense(units, link, lam=0.3, covariance="batch", kernel_initializer="zeros")
    model = keras.Sequential([keras.Input((4,)), layer])
    model.compile(keras.optimizers.SGD(0.3, 0.7 if link != "linear" else 0.3), LabelledLoss(loss))
    rows = np.vstack([x, unlabeled]), np.r_[y, [np.nan] * 20], np.repeat([1, 0.5], [30, 20])
    x, y, weights = (np.concatenate([batch_inputs] * 150) for batch_inputs in rows)
    model.fit(x, y, sample_weight=weights, batch_size=50, shuffle=False, verbose=0)
    np.testing.assert_allclose(layer.get_weights()[0].T, np.atleast_2d(estimator.coef_), atol=2e-3)


@pytest.mark.parametrize(
    ("link", "loss", "message"),
    [
        (None, losses.SparseCategoricalCrossentropy(from_logits=True), "`activation` selects"),
        (None, "mae", "penalty for MeanSquaredError"),
        ("softmax", LabelledLoss("mse"), "`activation` selects"),
        ("softmax", losses.SparseCategoricalCrossentropy(reduction="sum"), "default `reduction`"),
    ],
)
def test_incompatible_loss_is_rejected(link, loss, message):
    with pytest.raises(ValueError, match=message):
        get_fit_loss(create_frozen_model(MarginalizedDense(3, link, lam=0.5), loss), y=Y[:, None])


def test_two_outputs_train_unweighted_and_reject_weights():
    inputs, layer = keras.Input((5,)), MarginalizedDense(3, "softmax", lam=0.5)
    model = keras.Model(
        inputs, [layers.Dense(1, kernel_initializer="zeros")(inputs), layer(inputs)]
    )
    model.compile(keras.optimizers.SGD(0.0), ["mae", SPARSE])
    expected = np.mean(sum(compute_row_terms(model)))
    assert get_fit_loss(model, y=[0 * Y, Y]) == pytest.approx(expected, rel=1e-5)
    with pytest.raises(ValueError, match="which output's sample weights"):
        get_fit_loss(model, y=[Y, Y], sample_weight=[WEIGHTS, WEIGHTS])


def test_time_distributed_is_rejected():
    layer = layers.TimeDistributed(MarginalizedDense(3, lam=0.5))
    with pytest.raises(ValueError, match="once for each step"):
        layer(create_batch(2), training=True)


def test_callback_schedules_lam_at_every_step():
    model = create_frozen_model(MarginalizedDense(3, "softmax", lam=0.5, name="noise"))
    loss, penalty = compute_row_terms(model)
    actual = get_fit_loss(model, batch_size=6, callbacks=[LamScheduleCallback()])
    assert actual == pytest.approx(loss.mean() + penalty[:6].sum() / 12, rel=1e-5)


def test_mixed_precision_network_learns():
    options = {"lam": 0.1, "covariance": "batch", "dtype": "mixed_float16"}
    model = keras.Sequential([layers.Dense(8, "relu"), MarginalizedDense(1, "sigmoid", **options)])
    model.compile(keras.optimizers.Adam(0.05), "binary_crossentropy")
    x = sample_normal(1024, 5)
    get_fit_loss(model, x, x[:, 0] > 0)
    assert np.mean((to_numpy(model(x))[:, 0] > 0.5) == (x[:, 0] > 0)) > 0.9


@pytest.mark.parametrize(
    "duplicate",
    [
        save_and_load,
        lambda m, _: keras.models.clone_model(m),
        lambda m, _: pickle.loads(pickle.dumps(m)),
    ],
    ids=["keras-file", "clone", "pickle"],
)
def test_copy_keeps_the_covariance_and_the_current_lam(duplicate, tmp_path):
    (model, heads), x = create_multi_head_model(), create_batch(7)
    heads[0].lam = 0.7
    copy = duplicate(model, tmp_path)
    copy.set_weights(model.get_weights())
    np.testing.assert_allclose(get_added_losses(copy, x), get_added_losses(model, x), rtol=1e-6)


def test_weights_and_outputs_match_dense():
    dense_model = keras.Sequential([keras.Input(SHAPE), layers.Dense(3, "softmax")])
    model = create_frozen_model(
        MarginalizedDense(3, "softmax", lam=0.5, covariance=np.eye(3)), shape=SHAPE
    )
    model.set_weights(dense_model.get_weights())
    np.testing.assert_allclose(
        to_numpy(model(create_batch(8), training=True)),
        to_numpy(dense_model(create_batch(8))),
        1e-6,
    )
