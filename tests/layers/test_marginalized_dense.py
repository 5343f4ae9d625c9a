"""The penalty of MarginalizedDense equals the mean loss increase from sampled noise."""

import keras
import numpy as np
import pytest
from keras import losses, ops

from keras_asni import MarginalizedDense, covariances
from keras_asni.linear._objective import LogisticObjective
from keras_asni.linear._structures import build_input_noise
from keras_asni.linear._training_data import TrainingData
from tests.layers.cases import (
    CASES,
    FACTOR,
    LABELS,
    MARGINALIZED_CASES,
    VARIANCES,
    compute_rbf_kernel,
    create_batch,
    create_marginalized_layer,
)
from tests.reference import compute_penalties
from tests.support import compute_gradient, repeat_training_call, sample_normal, to_numpy, to_tensor

LOSSES_BY_ACTIVATION = {
    "linear": losses.MeanSquaredError,
    "sigmoid": losses.BinaryCrossentropy,
    "softmax": losses.CategoricalCrossentropy,
}


def convert_to_float(value):
    return float(ops.stop_gradient(value))


def compute_penalty(layer, x, **kwargs):
    layer(x, training=True, **kwargs)
    (value,) = layer.losses
    return value


def compute_expected_penalty(layer, x, sigma):
    """The mean over rows, and over outputs where Keras's loss takes it."""
    link, (weights, bias) = layer.get_config()["activation"], layer.get_weights()
    rows = compute_penalties(link, x.reshape(len(x), -1), weights, bias, layer.lam * sigma)
    return rows.mean() / (1 if link == "softmax" else layer.units)


@pytest.mark.parametrize("name", MARGINALIZED_CASES)
def test_every_structure_matches_the_dense_formula(name):
    x = create_batch(7)
    for link in LOSSES_BY_ACTIVATION:
        layer = create_marginalized_layer(name, link)
        actual = convert_to_float(compute_penalty(layer, x))
        assert actual == pytest.approx(
            compute_expected_penalty(layer, x, CASES[name].compute_sigma(x)), rel=1e-3
        )


@pytest.mark.parametrize(
    ("name", "link"),
    [
        *(("identity", link) for link in LOSSES_BY_ACTIVATION),
        ("asni", "softmax"),
        ("spatial-last", "sigmoid"),
    ],
)
def test_penalty_is_the_mean_cost_of_sampled_noise(name, link):
    x, layer, draw_count = create_batch(7) - 2, create_marginalized_layer(name, link, lam=0.01), 600
    y = np.tile(np.eye(3, dtype="float32")[np.arange(7) % 3], (2 * draw_count, 1))
    noisy = repeat_training_call(CASES[name].create_layer(0.01, seed=1), x, draw_count).reshape(
        -1, *x.shape[1:]
    )
    mirrored = 2 * np.tile(x, (draw_count, 1, 1)) - noisy  # Cancels the noise's first-order effect.
    loss = LOSSES_BY_ACTIVATION[link]()
    cost = convert_to_float(
        loss(y, layer(np.concatenate([noisy, mirrored]))) - loss(y[:7], layer(x))
    )
    assert convert_to_float(compute_penalty(layer, x)) == pytest.approx(cost, rel=0.07)


@pytest.mark.parametrize(("shape", "scale"), [((5, 70, 2), 1.5), ((90,), 4.0)])
def test_spatial_noise_on_long_and_deep_inputs(shape, scale):
    x = sample_normal(4, *shape)
    layer = MarginalizedDense(2, lam=0.5, covariance=covariances.Spatial(scale), axis=None)
    sigma = compute_rbf_kernel(np.arange(shape[0]), scale)
    if len(shape) == 3:
        sigma = np.kron(np.kron(sigma, compute_rbf_kernel(np.arange(70), scale)), np.ones((2, 2)))
    assert convert_to_float(compute_penalty(layer, x)) == pytest.approx(
        compute_expected_penalty(layer, x, sigma), rel=1e-3
    )


def test_gradients_flow_through_the_inputs_and_the_batch_covariance():
    x, layer, direction = (
        create_batch(7),
        create_marginalized_layer("asni", "softmax"),
        sample_normal(7, 4, 3, seed=5),
    )
    actual = np.vdot(compute_gradient(lambda x: compute_penalty(layer, x), x), direction)
    ends = [x + step * direction.astype("float64") for step in (1e-5, -1e-5)]
    high, low = (
        compute_expected_penalty(layer, end, CASES["asni"].compute_sigma(end)) for end in ends
    )
    assert actual == pytest.approx((high - low) / 2e-5, rel=1e-3)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "covariance",
    [None, "batch", covariances.Diagonal(VARIANCES), covariances.Groups(LABELS), FACTOR @ FACTOR.T],
    ids=["identity", "own", "diagonal", "groups", "matrix"],
)
def test_estimators_analytic_gradient_is_the_layers_automatic_one(covariance, classes):
    x, y, outputs = sample_normal(7, 12), np.arange(7) % classes, classes if classes > 2 else 1
    link = "softmax" if classes > 2 else "sigmoid"
    loss = losses.SparseCategoricalCrossentropy() if classes > 2 else losses.BinaryCrossentropy()
    layer, point = (
        MarginalizedDense(outputs, link, lam=0.7, covariance=covariance),
        0.3 * sample_normal(13, outputs, seed=1),
    )
    layer(x)
    state = [v.value for v in layer.non_trainable_variables]

    def compute_total_loss(point):
        p, _, (get_added_losses,) = layer.stateless_call(
            [point[:-1], point[-1]], state, to_tensor(x), training=True, return_losses=True
        )
        return 7 * (loss(y, p) + get_added_losses)

    rows = TrainingData(x.astype("float64"), *np.ones((3, 7)))
    noise, _ = build_input_noise(rows, "data" if isinstance(covariance, str) else covariance)
    value, actual_gradient = LogisticObjective(noise, rows, y, 0.7, 0.0, True)(
        point.astype("float64")
    )
    assert value == pytest.approx(convert_to_float(compute_total_loss(to_tensor(point))), rel=1e-5)
    np.testing.assert_allclose(
        actual_gradient, compute_gradient(compute_total_loss, point).ravel(), atol=1e-4
    )


@pytest.mark.parametrize("covariance", [None, "batch"])
def test_positions_are_rows_and_padding_affects_nothing(covariance):
    x, mask = create_batch(6), np.arange(4) >= np.array([[0], [0], [0], [1], [3], [4]])
    layer = MarginalizedDense(3, "softmax", lam=0.5, covariance=covariance)
    padded = np.where(mask[..., None], x, np.float32(1e30))
    actual = convert_to_float(compute_penalty(layer, padded, mask=to_tensor(mask)))
    sigma = np.cov(x[mask].T, bias=True) if covariance else np.eye(3)
    assert actual == pytest.approx(compute_expected_penalty(layer, x[mask], sigma), rel=1e-4)
    assert convert_to_float(compute_penalty(layer, x, mask=to_tensor(mask & False))) == 0


def test_whole_examples_under_a_mask_match_sampled_asni():
    x, mask = (
        create_batch(7),
        to_tensor(np.arange(4) >= np.array([[0], [0], [0], [0], [1], [2], [3]])),
    )
    layer, noise = (
        create_marginalized_layer("asni", "linear"),
        CASES["asni"].create_layer(0.5, seed=1),
    )
    scores = layer(repeat_training_call(noise, x, 1500, mask=mask).reshape(-1, 4, 3))
    cost = to_numpy(scores).reshape(1500, -1).var(axis=0).mean()
    assert convert_to_float(compute_penalty(layer, x, mask=mask)) == pytest.approx(cost, rel=0.07)


def test_degenerate_batches_give_finite_gradients():
    layer = create_marginalized_layer("asni", "softmax")
    for x in (np.repeat(create_batch(1), 7, axis=0), 0 * create_batch(7), 1e3 * create_batch(7)):
        assert np.isfinite(compute_gradient(lambda x: compute_penalty(layer, x), x)).all()
    assert tuple(layer(create_batch(0), training=True).shape) == (0, 3)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("policy", ["float64", "mixed_float16", "mixed_bfloat16"])
def test_dtype_policies(policy):
    # The squares overflow float16.
    x, layer = (
        300 * create_batch(7),
        create_marginalized_layer("asni", "linear", dtype=policy),
    )
    assert keras.backend.standardize_dtype(layer(x).dtype) == layer.compute_dtype
    expected = compute_expected_penalty(layer, x.astype("float64"), CASES["asni"].compute_sigma(x))
    actual = convert_to_float(compute_penalty(layer, x))
    assert actual == pytest.approx(expected, rel=1e-6 if policy == "float64" else 0.03)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"activation": "relu"}, "must be the model's last"),
        ({"activation": "softmax", "units": 1}, "`units` must be an integer of at least 2"),
        ({"lam": -1}, "`lam` must be finite and non-negative"),
        ({"axis": 1}, "`axis` must be -1 or None"),
        ({"covariance": "data"}, 'must be "batch"'),
        ({"covariance": np.eye(5)}, "wrong size: 5 units"),
        ({"covariance": covariances.Spatial(2)}, "`axis` must be None"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        MarginalizedDense(**{"units": 2, "lam": 0.5, **arguments})(create_batch(2))


def test_oversized_correlated_penalty_is_rejected():
    layer = MarginalizedDense(1024, lam=0.5, covariance=covariances.Constant())
    with pytest.raises(ValueError, match=r"513 samples x 1024 outputs x 512 units.*smaller batch"):
        layer(np.ones((513, 512), "float32"), training=True)
