"""The CRF layer under `compile`, `fit` and saving."""

import json

import keras
import numpy as np
import pytest
from keras import layers

from keras_asni import CRF, CRFLoss
from tests.chain.reference import estimate_gradient
from tests.layers.crf_cases import BIO, create_case
from tests.support import BACKEND, get_dtype, require_backend, to_numpy

WEIGHTS = np.array([1, 2, 0.1, 1, 0, 3], "float32")


@pytest.mark.parametrize("xla", {"tensorflow": [False, True], "jax": [True]}.get(BACKEND, [False]))
def test_fit_follows_the_weighted_gradient(xla):
    model = create_case().create_model(jit_compile=xla)
    # The large scores use the log-space branch. `lam` changes with no new compile.
    for lam, scale in [(0.0, 1), (0.7, 1), (1e-3, 60)]:
        case = create_case(scale=scale)
        tags = case.sample_tags()
        tags[2] = -1
        model.set_weights(case.weights)
        model.get_layer("crf").lam = lam

        def compute_loss(case=case, tags=tags, lam=lam, **change):
            return np.mean(WEIGHTS * case._replace(**change).compute_losses(tags, lam))

        history = model.fit(
            case.padded, tags, sample_weight=WEIGHTS, shuffle=False, verbose=0
        ).history
        np.testing.assert_allclose(history["loss"], compute_loss(), rtol=1e-5)
        for name, after in zip(("kernel", "bias", "transitions"), model.get_weights(), strict=True):
            before = getattr(case, name)
            expected = estimate_gradient(
                lambda value, name=name: compute_loss(**{name: value}), before
            )
            np.testing.assert_allclose(before - after, expected, atol=1e-4, rtol=1e-4)


@require_backend("tensorflow", "jax")
def test_lengths_of_one_and_zero_compile_and_evaluation_has_no_penalty():
    model = create_case().create_model(lam=5.0, jit_compile=True)
    for steps in (1, 0):
        case = create_case()
        case = case._replace(x=case.x[:, :steps], mask=case.mask[:, :steps])
        loss = model.test_on_batch(case.padded, case.sample_tags())
        np.testing.assert_allclose(loss, case.compute_losses(case.sample_tags()).mean(), rtol=1e-5)
        model.reset_metrics()


def test_fit_learns_transitions_in_mixed_precision_with_variable_lengths():
    def generate_batches():
        for steps in [3, 6] * 20:  # The words say where the tags start, and the tags then cycle.
            first = np.arange(3)[:, None]
            words = np.where(np.arange(steps) == 0, first + 2, 1)
            words[0, -1] = 0
            yield words, (first + np.arange(steps)) % 3

    keras.config.set_dtype_policy("mixed_float16")
    try:
        model = keras.Sequential([layers.Embedding(5, 4, mask_zero=True), CRF(3, lam=0.1)])
        model.compile(keras.optimizers.Adam(0.2), CRFLoss(), metrics=["accuracy"])
        model.fit(generate_batches(), shuffle=False, verbose=0, steps_per_epoch=40)
    finally:
        keras.config.set_dtype_policy("float32")
    words = np.array([[0, 0, 3, 1, 1, 1, 1, 1, 1]])
    assert model.predict(words, verbose=0)[0, 2:].argmax(-1).tolist() == [1, 2, 0, 1, 2, 0, 1]
    assert get_dtype(model.outputs[0]) == "float32"


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_half_precision_leaves_the_arithmetic_in_float32(policy):
    case = create_case(scale=300)  # The variances are over float16's range.
    outputs = case.create_layer(lam=1.0, dtype=policy)(case.padded, mask=case.mask, training=True)
    losses = CRFLoss(reduction=None)(case.sample_tags(), outputs)
    np.testing.assert_allclose(
        to_numpy(losses), case.compute_losses(case.sample_tags(), 1.0), rtol=1e-4, atol=1e-2
    )


# It builds such a model by running it on placeholders that hold no values.
@require_backend("torch")
def test_subclassed_model_trains():
    class Tagger(keras.Model):
        def __init__(self):
            super().__init__()
            self.crf = create_case().create_layer(lam=0.5)

        def call(self, x, training=False):
            return self.crf(x, mask=keras.ops.any(x != 0, axis=-1))

    case, model = create_case(), Tagger()
    model.compile("sgd", CRFLoss())
    loss = model.fit(case.padded, case.sample_tags(), verbose=0).history["loss"]
    np.testing.assert_allclose(loss, case.compute_losses(case.sample_tags(), 0.5).mean(), rtol=1e-5)


def test_saved_or_cloned_model_keeps_its_loss_lam_and_constraints(tmp_path):
    case = create_case()
    model = case.create_model(returns="marginals", kernel_regularizer="l2")
    model.get_layer("crf").lam = 0.7
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    clone = keras.models.clone_model(loaded)
    clone.set_weights(model.get_weights())
    for copy in (loaded, clone):
        outputs = copy(case.padded, training=True)
        np.testing.assert_allclose(to_numpy(outputs), case.compute_marginals(), atol=1e-5)
        loss = loaded.loss(case.sample_tags(), outputs)
        np.testing.assert_allclose(
            to_numpy(loss), case.compute_losses(case.sample_tags(), 0.7).mean(), rtol=1e-5
        )
        assert len(copy.losses) == 1
    assert (
        CRF.from_config(json.loads(json.dumps(case.create_layer().get_config()))).forbidden == BIO
    )


def test_another_loss_on_the_best_path_is_rejected():
    case = create_case()
    model = case.create_model()
    model.compile("sgd", "sparse_categorical_crossentropy")
    with pytest.raises(ValueError, match="best path has no gradient"):
        model.train_on_batch(case.padded, case.sample_tags() % 3)


def has_gpu():
    return any("gpu" in device for device in keras.distribution.list_devices())


def test_compiled_step_reports_invalid_tags():
    case = create_case()
    model, tags = case.create_model(), np.full(case.mask.shape, 2)
    if BACKEND != "torch" and has_gpu():
        assert np.isnan(model.test_on_batch(case.padded, tags))
    else:
        with pytest.raises(Exception, match="forbidden transition"):
            model.test_on_batch(case.padded, tags)


@require_backend("jax")
def test_invalid_tags_give_a_nan_loss_if_a_callback_cannot_raise(monkeypatch):
    monkeypatch.setattr("jax.pure_callback", lambda _, result: keras.ops.zeros((), result.dtype))
    case = create_case()
    assert np.isnan(case.create_model().test_on_batch(case.padded, np.full(case.mask.shape, 7)))
