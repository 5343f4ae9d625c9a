"""The noise has the documented distribution."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from keras_asni import ASNI, SNI, AdditiveASNI, covariances
from keras_asni.covariances import _batch
from tests.layers.cases import (
    CASES,
    UNIT_COUNT,
    compute_correlation,
    compute_covariance,
    create_batch,
    parametrize_cases,
    shrink_covariance,
)
from tests.support import (
    BACKEND,
    compute_gradient,
    freeze_noise,
    repeat_training_call,
    require_backend,
    sample_normal,
    to_numpy,
    to_tensor,
)

STEP_COUNT = 3000
LAM = 0.4

# Implied by the distribution and gradient tests, which run everywhere. PyTorch takes minutes.
compiled_only = require_backend("tensorflow", "jax")


@pytest.fixture
def unbounded_target(monkeypatch):
    """Lift AdditiveASNI's per-unit bound, the only nonlinear use of its estimated variances."""
    monkeypatch.setattr(_batch, "MAX_VARIANCE_RATIO", 1e9)


def sample_noise(layer, x, step_count=STEP_COUNT, **kwargs):
    """Return the noise minus its mean, of shape (steps, examples, units)."""
    outputs = repeat_training_call(layer, x, step_count, **kwargs)
    noise = outputs - x if isinstance(layer, AdditiveASNI) else outputs / x - 1
    return noise.reshape(step_count, len(x), -1)


def compute_input_moment(layer, x):
    """Return the elementwise factor of `lam * Sigma` in the covariance that the layer adds."""
    rows = x.reshape(len(x), -1)
    return 1 if isinstance(layer, AdditiveASNI) else rows.T @ rows / len(x)


def assert_mean_close(samples, expected):
    """Each entry is within 5.5 standard errors, estimated from independent samples."""
    error = samples.std(axis=0) / np.sqrt(len(samples))
    np.testing.assert_array_less(np.abs(samples.mean(axis=0) - expected), 5.5 * error + 1e-4)


def compute_outer_products(a, b):
    return a[:, :, None] * b[:, None, :]


@parametrize_cases
@pytest.mark.usefixtures("sampling_route", "unbounded_target")
def test_mixed_draws_have_the_specified_covariance(case):
    assert_noise_distribution(case, case.create_layer(LAM))


@parametrize_cases
def test_independent_draws_have_the_specified_covariance(case):
    assert_noise_distribution(case, case.create_layer(LAM, independent=True))


def assert_noise_distribution(case, layer):
    """The noise is unbiased, has covariance `lam * Sigma`, and examples' noise is uncorrelated."""
    x = create_batch(6)
    # Its loop is not compiled.
    noise = sample_noise(layer, x, 1000 if BACKEND == "torch" else STEP_COUNT)
    assert_mean_close(noise, 0)
    for example in (0, 5):
        assert_mean_close(
            compute_outer_products(noise[:, example], noise[:, example]),
            LAM * case.compute_sigma(x),
        )
    assert_mean_close(compute_outer_products(noise[:, 0], noise[:, 1]), 0)


@parametrize_cases
def test_shared_noise_is_the_same_for_every_example(case):
    x, layer = create_batch(6), case.create_layer(LAM, shared=True)
    noise = sample_noise(layer, x, 1000)
    np.testing.assert_allclose(noise, noise[:, [0] * 6], atol=1e-5)
    assert_mean_close(noise[:, 0] ** 2, LAM * np.diag(case.compute_sigma(x)))


@pytest.mark.parametrize("shape", [(37, 40), (512, 8), (531, 8)])
def test_mixed_noise_is_gaussian_at_real_batch_sizes(shape):
    x = 9 + sample_normal(*shape) + np.linspace(0, 3, shape[0], dtype="float32")[:, None]
    standardized = sample_noise(ASNI(1.0), x, 2000)[:, :, :4] / x.std(axis=0)[:4]
    for example in (0, -1):
        assert_mean_close(standardized[:, example] ** 2, 1)
        assert_mean_close(standardized[:, example] ** 4, 3)
    assert_mean_close(standardized[:, :1] * standardized[:, 1:], 0)


@pytest.mark.parametrize("shape", [(64, 600), (1024, 32)])
def test_mixed_noise_has_rank_16(shape):
    (noise,) = sample_noise(ASNI(1.0), 9 + sample_normal(*shape), 1)
    assert np.linalg.matrix_rank(noise, tol=1e-2) == 16


@pytest.mark.parametrize("layer", [ASNI, SNI])
def test_only_independent_draws_average_out_over_the_whole_batch(layer):
    def compute_dependence(**arguments):
        noise = sample_noise(layer(1.0, **arguments), create_batch(64))
        return (noise[:, :, 0] ** 2).mean(axis=1).std() / (noise[:, :, 0] ** 2).mean()

    # A unit's mean square over the batch is chi-squared, with a degree of freedom for each draw.
    assert compute_dependence(independent=True) == pytest.approx((2 / 64) ** 0.5, rel=0.1)
    assert compute_dependence() > 0.9 * (2 / 16) ** 0.5


@compiled_only
@parametrize_cases
def test_squared_loss_agrees_with_lemma_1(case):
    x, weights, y, layer = (
        create_batch(20),
        sample_normal(UNIT_COUNT),
        sample_normal(20),
        case.create_layer(LAM),
    )
    rows = x.reshape(20, UNIT_COUNT)
    noisy = repeat_training_call(layer, x, STEP_COUNT).reshape(STEP_COUNT, 20, UNIT_COUNT)
    excess = ((noisy @ weights - y) ** 2).mean(axis=1) - ((rows @ weights - y) ** 2).mean()
    penalty = LAM * weights @ (compute_input_moment(layer, x) * case.compute_sigma(x)) @ weights
    assert_mean_close(excess, penalty)
    assert excess.mean() == pytest.approx(penalty, rel=0.2)


@parametrize_cases
@pytest.mark.usefixtures("float64", "sampling_route")
@pytest.mark.parametrize("masked", [False, True], ids=["plain", "masked"])
def test_gradient_matches_finite_differences(case, masked):
    x, weights = create_batch(5).astype("float64"), sample_normal(5, 4, 3).astype("float64")
    mask = ops.convert_to_tensor(np.arange(4) < np.array([[4], [4], [4], [2], [1]]))
    noisy = freeze_noise(case.create_layer(LAM, dtype="float64"), x, mask=mask if masked else None)

    actual = compute_gradient(lambda x: ops.sum(noisy(x) * to_tensor(weights)), x)
    for seed in range(3):
        step = 1e-6 * sample_normal(5, 4, 3, seed=seed + 1).astype("float64")
        difference = ((to_numpy(noisy(x + step)) - to_numpy(noisy(x - step))) * weights).sum() / 2
        assert (actual * step).sum() == pytest.approx(difference, rel=1e-5)


@compiled_only
@pytest.mark.parametrize(
    "name", ["asni", "asni-normalize", "asni-shrinkage", "asni-last-axis", "additive"]
)
@pytest.mark.usefixtures("sampling_route", "unbounded_target")
def test_expected_gradient_includes_the_part_through_a_dense_covariance(name):
    x, weights, case = create_batch(6), sample_normal(UNIT_COUNT), CASES[name]
    layer = case.create_layer(LAM)

    def compute_expected_loss(x, covariance_input):
        rows = x.reshape(6, UNIT_COUNT)
        added = LAM * compute_input_moment(layer, x) * case.compute_sigma(covariance_input)
        return weights @ (rows.T @ rows / 6 + added) @ weights

    def compute_finite_differences(compute_loss):
        steps = 1e-5 * np.eye(x.size).reshape(-1, *x.shape)
        return np.array(
            [(compute_loss(x + h) - compute_loss(x - h)) / 2e-5 for h in steps]
        ).reshape(x.shape)

    def compute_loss(noisy):
        scores = ops.reshape(noisy, (6, UNIT_COUNT)) @ ops.convert_to_tensor(weights[:, None])
        return ops.mean(scores * scores)

    sampled = repeat_training_call(layer, x, 2 * STEP_COUNT, gradient_of=compute_loss)
    assert_mean_close(sampled, compute_finite_differences(lambda z: compute_expected_loss(z, z)))
    with pytest.raises(AssertionError):
        assert_mean_close(
            sampled, compute_finite_differences(lambda z: compute_expected_loss(z, x))
        )


@pytest.mark.usefixtures("sampling_route")
def test_masked_units_take_their_statistics_from_the_examples_that_have_them():
    x = create_batch(6)
    mask = np.arange(4) < np.array([[4], [4], [4], [3], [2], [0]])
    present = np.repeat(mask, 3, axis=1)
    rows = np.ma.array(x.reshape(6, UNIT_COUNT), mask=~present)
    factor = ((rows - rows.mean(axis=0)) / np.sqrt(present.sum(axis=0))).filled(0)
    sigma = factor.T @ factor
    std = np.sqrt(np.diag(sigma))
    for normalize, expected in [(False, sigma), (True, sigma / std / std[:, None])]:
        noise = sample_noise(ASNI(LAM, normalize=normalize), x, mask=mask)[:, 0]
        assert_mean_close(compute_outer_products(noise, noise), LAM * expected)


@pytest.mark.usefixtures("sampling_route", "unbounded_target")
def test_additive_noise_does_not_count_padding_in_its_mean_variance():
    x = create_batch(6)
    # No example has the last position.
    mask = np.arange(4) < np.array([[3], [3], [3], [3], [2], [0]])
    rows = np.ma.array(x.reshape(6, UNIT_COUNT), mask=~np.repeat(mask, 3, axis=1))[:, :9]
    factor = ((rows - rows.mean(axis=0)) / np.sqrt(rows.count(axis=0))).filled(0)
    noise = sample_noise(AdditiveASNI(LAM), x, mask=mask)[:, 0, :9]
    assert_mean_close(
        compute_outer_products(noise, noise), LAM * shrink_covariance(factor.T @ factor, 0.75)
    )
    noise = sample_noise(AdditiveASNI(LAM, axis=-1), x, mask=mask)[:, 0, :3]
    assert_mean_close(
        compute_outer_products(noise, noise),
        LAM * shrink_covariance(compute_covariance(x[mask]), 0.75),
    )


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    ("options", "minimum_ratio"), [({}, 0.75), ({"shared": True}, 1), ({"independent": True}, 1)]
)
def test_additive_noise_is_bounded_by_each_units_variance(options, minimum_ratio, masked):
    x = sample_normal(64, 6) * np.float32([1e-3, 0.1, 2, 10, 0, 1])
    mask = np.arange(64) < (48 if masked else 64)
    variances = x[mask].var(axis=0)
    expected = LAM * (0.25 * variances + 0.75 * np.minimum(variances.mean(), 4 * variances))
    mask_argument = {"mask": mask} if masked else {}
    noise = sample_noise(AdditiveASNI(LAM, **options), x, 1500, **mask_argument)[:, 0]
    assert not noise[:, 4].any()
    ratios = np.delete(noise.var(axis=0), 4) / np.delete(expected, 4)
    np.testing.assert_array_less(ratios, 1.15)  # 4 standard errors.
    np.testing.assert_array_less(0.85 * minimum_ratio, ratios)


@pytest.mark.parametrize("load_table", [load_breast_cancer, load_wine])
def test_additive_noise_preserves_accuracy_on_unscaled_tables(load_table):
    x, y = load_table(return_X_y=True)
    noisy = repeat_training_call(AdditiveASNI(0.3), x[::2].astype("float32"), 20).reshape(
        -1, x.shape[1]
    )
    clean_accuracy = LinearDiscriminantAnalysis().fit(x[::2], y[::2]).score(x[1::2], y[1::2])
    classifier = LinearDiscriminantAnalysis().fit(noisy, np.tile(y[::2], 20))
    assert classifier.score(x[1::2], y[1::2]) > clean_accuracy - 0.04


@given(st.floats(-6, 6), st.floats(-100, 100))
def test_additive_noise_scales_with_the_input_and_ignores_its_mean(exponent, shift):
    x, scale = create_batch(6), np.float32(10**exponent)
    noisy, transformed = freeze_noise(AdditiveASNI(LAM), x), (x + np.float32(shift)) * scale
    np.testing.assert_allclose(
        (to_numpy(noisy(transformed)) - transformed) / scale, to_numpy(noisy(x)) - x, atol=1e-4
    )


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.usefixtures("sampling_route")
def test_masked_positions_are_not_samples(normalize):
    x = create_batch(6)
    mask = np.arange(4) >= np.array([[0], [1], [2], [3], [4], [0]])
    noise = sample_noise(ASNI(LAM, axis=-1, normalize=normalize), x, mask=mask)[:, 0, :3]
    sigma = (compute_correlation if normalize else compute_covariance)(x[mask])
    assert_mean_close(compute_outer_products(noise, noise), LAM * sigma)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.usefixtures("sampling_route")
def test_large_mean_does_not_cause_cancellation(masked, normalize):
    small = np.round(16 * sample_normal(512, 8)) / 16 + 8
    small[:, 0] = 8
    mask = {"mask": np.arange(512) > 3} if masked else {}

    def sample_seeded_noise(x):
        return sample_noise(ASNI(1.0, normalize=normalize, seed=0), x, 2, **mask)

    np.testing.assert_allclose(
        sample_seeded_noise(small + 30_000), sample_seeded_noise(small), atol=1e-4
    )
    np.testing.assert_allclose(sample_seeded_noise(small + 30_000)[..., 0], 0, atol=1e-6)


def test_outlier_in_first_row_does_not_change_normalized_variance():
    x = 1 + sample_normal(1_000_000, 2) / 1000
    x[0] = 1000
    ones = np.ones(len(x), bool)  # With a mask, the statistics never start from the first sample.
    actual, expected = (
        sample_noise(ASNI(1.0, normalize=True, seed=0), x, 1, **mask)
        for mask in ({}, {"mask": ones})
    )
    np.testing.assert_allclose(actual.std(), expected.std(), rtol=1e-3)


@given(st.floats(-6, 6))
def test_normalized_noise_ignores_the_scale_of_the_input(exponent):
    x = create_batch(6)
    noisy = freeze_noise(ASNI(LAM, normalize=True), x)
    scaled = x * np.float32(10**exponent)
    expected = to_numpy(noisy(x)) / x
    np.testing.assert_allclose(to_numpy(noisy(scaled)) / scaled, expected, atol=1e-4)


@given(st.lists(st.integers(1, 3), max_size=4), st.data())
def test_any_rank_and_axis_match_the_flattened_input(sizes, data):
    shape = (5, *sizes)
    units = sorted(data.draw(st.sets(st.integers(1, len(sizes)), min_size=1))) if sizes else []
    order = [a for a in range(len(shape)) if a not in units] + units
    width = int(np.prod([shape[a] for a in units]))

    def flatten_samples(x):
        return x.transpose(order).reshape(-1, width)

    x = sample_normal(*shape)
    actual = to_numpy(ASNI(LAM, axis=units or None, seed=3)(x, training=True))
    expected = to_numpy(ASNI(LAM, seed=3)(flatten_samples(x), training=True))
    np.testing.assert_allclose(flatten_samples(actual), expected, atol=1e-5)


@pytest.mark.parametrize(
    "covariance",
    [
        None,
        covariances.Constant(),
        covariances.Spatial(3),
        covariances.Groups(np.arange(2**19) % 9),
    ],
    ids=repr,
)
def test_wide_inputs_need_no_dense_matrix(covariance):
    x = 4 + sample_normal(17, 2**19)
    for layer in (SNI(1.0, covariance), ASNI(1.0, normalize=True)):
        assert 1e-3 < np.abs(to_numpy(layer(x, training=True)) / x - 1).mean() < 3
