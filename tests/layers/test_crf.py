"""The CRF layer's results, against enumeration of every path."""

from contextlib import nullcontext

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import ops

from keras_asni import CRF, CRFLoss
from tests.chain.reference import estimate_gradient, run_forward_backward
from tests.layers.crf_cases import BIO, BIOES, MASK, create_case
from tests.support import (
    BACKEND,
    _compute_gradient,
    require_backend,
    sample_normal,
    to_numpy,
    to_tensor,
)


def compile_function(function):
    """Trace once. Eager loops are slow on TensorFlow, and JAX compiles them at every call."""
    if BACKEND == "jax":
        import jax

        return jax.jit(function)
    if BACKEND == "tensorflow":
        import tensorflow as tf

        return tf.function(function, autograph=False)
    return function


def create_runner(layer):
    """A function that returns the path, the losses, and the inputs' gradient of their sum."""

    def run_layer(x, mask, tags):
        def compute_total_loss(x):
            path = layer(x, mask=mask, training=True)
            losses = CRFLoss(reduction=None)(tags, path)
            return ops.sum(losses), (path, losses)

        gradient, (path, losses) = _compute_gradient(compute_total_loss, x)
        return path, losses, gradient, layer(x, mask=mask, returns="marginals")

    run_layer = compile_function(run_layer)
    return lambda x, mask, tags: map(
        to_numpy, run_layer(*map(to_tensor, (x.astype("f"), mask, tags.astype("i"))))
    )


def test_path_marginals_loss_and_gradient_match_enumeration():
    base = create_case(tags=5, forbidden=BIOES, mask=np.ones((2, 3), bool))
    run_layer = create_runner(base.create_layer(lam=0.5))

    @settings(max_examples=15)
    @given(st.integers(0, 999), st.sampled_from([1, 5, 100]), st.booleans())
    def check_example(seed, scale, unlabeled):
        rng = np.random.default_rng(seed)
        case = base._replace(x=sample_normal(2, 3, 2, seed=seed).astype(float) * scale)
        case = case._replace(mask=rng.random((2, 3)) < 0.7)
        tags = case.sample_tags()
        tags[0] = -1 if unlabeled else tags[0]
        path, losses, gradient, marginals = run_layer(
            np.where(case.mask[..., None], case.x, np.nan), case.mask, tags
        )
        np.testing.assert_array_equal(path, case.compute_best_path())
        np.testing.assert_allclose(marginals, case.compute_marginals(), atol=1e-5 * scale)
        np.testing.assert_allclose(
            losses, case.compute_losses(tags, 0.5), rtol=1e-3, atol=1e-5 * scale
        )
        expected = estimate_gradient(
            lambda x: case._replace(x=x).compute_losses(tags, 0.5).sum(), case.x
        )
        np.testing.assert_allclose(gradient, expected, rtol=2e-3, atol=1e-4 * scale)

    check_example()


def test_5000_steps_with_small_and_huge_scores():
    base = create_case(mask=np.ones((1, 5000), bool))
    run_layer, steps = create_runner(base.create_layer()), np.arange(5000)
    for scale in (1, 1e4):
        case = base._replace(x=(base.x * scale).astype("f").astype(float))
        scores, transitions = case.get_chain(0)
        log_partition, expected, best = run_forward_backward(scores, transitions)
        path, losses, gradient, marginals = run_layer(case.x, case.mask, np.zeros((1, 5000), int))
        tags = path[0].argmax(-1)
        actual = scores[steps, tags].sum() + transitions[tags[:-1], tags[1:]].sum()
        assert actual == pytest.approx(best, abs=1e-5 * scale)
        target_score = scores[:, 0].sum() + 4999 * transitions[0, 0]
        np.testing.assert_allclose(losses, log_partition - target_score, rtol=1e-5)
        np.testing.assert_allclose(marginals[0], expected, atol=1e-3)
        np.testing.assert_allclose(gradient[0], (expected - [1, 0, 0]) @ case.kernel.T, atol=2e-3)


@require_backend("jax", "tensorflow")
def test_chain_ignores_a_low_default_matmul_precision(monkeypatch):
    if BACKEND == "jax":
        import jax

        low_precision = jax.default_matmul_precision("F16_F16_F16")  # TF32's mantissa.
    else:  # A CPU has no TF32 mode, so this only runs the GPU code path.
        monkeypatch.setattr("tensorflow.config.get_visible_devices", lambda kind: [kind])
        low_precision = nullcontext()
    case = create_case()  # Multiples of 0.5 give exact scores at any precision.
    case = case._replace(x=np.round(2 * case.x) / 2, kernel=np.round(2 * case.kernel) / 2)
    with low_precision:
        run_layer = create_runner(case.create_layer(lam=1.0))
        _, losses, _, marginals = run_layer(case.x, case.mask, case.sample_tags())
    np.testing.assert_allclose(marginals, case.compute_marginals(), atol=1e-5)
    np.testing.assert_allclose(losses, case.compute_losses(case.sample_tags(), 1.0), atol=2e-5)


def test_marginals_are_differentiable():
    case, values = create_case(), sample_normal(*MASK.shape, 3)
    layer = case.create_layer(returns="marginals")

    def compute_weighted_sum(x):
        return ops.sum(layer(x, mask=to_tensor(case.mask)) * to_tensor(values)), ()

    gradient = compile_function(lambda x: _compute_gradient(compute_weighted_sum, x)[0])(
        to_tensor(case.padded)
    )
    expected = estimate_gradient(
        lambda x: (case._replace(x=x).compute_marginals() * values).sum(), case.x
    )
    np.testing.assert_allclose(to_numpy(gradient), expected, atol=1e-5)


def test_log_likelihood_in_float64_finds_the_mask(float64):
    case = create_case()
    masked = keras.layers.Masking(dtype="float64")(case.padded.astype(float))
    result = case.create_layer(lam=1.0, dtype="float64").log_likelihood(masked, case.sample_tags())
    np.testing.assert_allclose(
        to_numpy(result), -case.compute_losses(case.sample_tags()), atol=1e-12
    )


@pytest.fixture(scope="module")
def outputs():
    return create_case().create_layer()(create_case().padded, mask=MASK)


def test_tags_may_be_floats_a_column_or_one_hot(outputs):
    tags = create_case().sample_tags()
    tags[0] = -100
    for form in (tags.astype(float), tags[..., None], tags[..., None] == np.arange(3)):
        losses = CRFLoss(reduction=None)(form, outputs)
        np.testing.assert_allclose(to_numpy(losses), create_case().compute_losses(tags), atol=1e-5)


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ([0, 0, 0, 3], "not an integer below 3"),
        ([0, 0, 0, 0.5], "not an integer"),
        (np.full((4, 3), 1 / 3), "not an integer"),
        ([0, 0, 0, -1], "negative tags mixed with valid tags"),
        ([0, 0, 0, 2], "forbidden transition"),
        ([0, 0, 0], r"\(batch, steps\) = \(6, 4\).*\(6, 3\)"),
    ],
)
def test_invalid_tags_are_rejected(outputs, tags, message):
    with pytest.raises(ValueError, match=message):
        CRFLoss()(np.array([tags] * 6), outputs)


def test_loss_rejects_other_tensors_and_per_step_weights(outputs):
    with pytest.raises(ValueError, match="direct output"):
        CRFLoss()(create_case().sample_tags(), outputs * 2)
    with pytest.raises(ValueError, match="one weight for each"):
        CRFLoss()(create_case().sample_tags(), outputs, sample_weight=np.ones((6, 4)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_tags": 0}, "num_tags"),
        ({"num_tags": 10**6}, "at most 10,000"),
        ({"lam": -1}, "lam"),
        ({"returns": "tags"}, "returns"),
        ({"forbidden": [(0, 3)]}, "from 0 to 2"),
        ({"forbidden": np.eye(3, dtype=bool)}, "pairs"),
        ({"forbidden": [*BIO, (0, None), (1, None)]}, "length 1"),
    ],
)
def test_invalid_arguments_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        CRF(**{"num_tags": 3, **options})
