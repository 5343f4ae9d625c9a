"""The noise layers support every Keras feature that Dropout supports.

Tests that compile a step put several layers side by side in one model, as tracing is slow.
"""

import keras
import numpy as np
import pytest
from keras import layers, ops

from keras_asni import ASNI, SNI, AdditiveASNI, covariances
from tests.layers.cases import (
    CASES,
    SHAPE,
    VARIABLE_LENGTH_CASES,
    create_all_layers,
    create_batch,
    create_representative_layers,
    parametrize_cases,
)
from tests.support import (
    BACKEND,
    compute_gradient,
    freeze_noise,
    get_dtype,
    require_backend,
    sample_normal,
    to_numpy,
    to_tensor,
)

parametrize_layer_classes = pytest.mark.parametrize("layer_class", [ASNI, SNI, AdditiveASNI])


def call_in_training(layer, x, **kwargs):
    return to_numpy(layer(x, training=True, **kwargs))


class Subclassed(keras.Model):
    """Returns what each layer adds to the input, times one trainable weight."""

    def __init__(self, noise_layers):
        super().__init__()
        self.noise_layers = noise_layers
        self.scale = self.add_weight(shape=(), initializer="ones")

    def call(self, x, training=False):
        x = x * self.scale
        return ops.stack([noise(x) - x for noise in self.noise_layers], axis=-1)


def create_functional_model(noise_layers, shape=SHAPE):
    inputs = keras.Input(shape)
    x = layers.Dense(shape[-1], kernel_initializer="identity")(inputs)
    return keras.Model(inputs, ops.stack([noise(x) - x for noise in noise_layers], axis=-1))


class NoisePower(keras.metrics.Metric):
    """The mean square of the last batch's outputs, for each layer."""

    def __init__(self, layer_count):
        super().__init__(name="power")
        self.last = self.add_variable((layer_count,), "zeros")

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.last.assign(ops.mean(ops.reshape(y_pred, (-1, self.last.shape[0])) ** 2, axis=0))

    def result(self):
        return ops.copy(self.last.value)


def compile_model(model, layer_count, **options):
    """With a learning rate of 0, only the noise differs between steps."""
    model.compile(keras.optimizers.SGD(0.0), "mse", metrics=[NoisePower(layer_count)], **options)
    return model


def fit_noise_power(model, x, **options):
    """Train, and return each layer's noise power at the end of each epoch."""
    y = np.zeros((*x.shape, 1), "float32")
    history = model.fit(x, y, shuffle=False, verbose=0, **options).history
    return np.array([to_numpy(to_tensor(np.asarray(power))) for power in history["power"]])


@parametrize_cases
def test_identity_outside_training_and_fresh_noise_in_it(case):
    x, layer = create_batch(24), case.create_layer(0.5)
    np.testing.assert_array_equal(to_numpy(layer(x)), x)
    np.testing.assert_array_equal(to_numpy(layer(x, training=False)), x)
    first, second = call_in_training(layer, x), call_in_training(layer, x)
    assert not np.allclose(first, x)
    assert not np.allclose(first, second)
    layer.trainable = False
    assert not np.allclose(call_in_training(layer, x), x)
    assert layer.weights == []


@parametrize_cases
def test_seed_determines_the_noise(case):
    x = create_batch(24)

    def draw_sequence(**arguments):
        layer = case.create_layer(0.5, **arguments)
        return [call_in_training(layer, x) for _ in range(2)]

    np.testing.assert_array_equal(draw_sequence(seed=1), draw_sequence(seed=1))
    assert not any(np.allclose(a, b) for a in draw_sequence(seed=1) for b in draw_sequence(seed=2))
    keras.utils.set_random_seed(7)
    first_sequence, second_sequence = draw_sequence(), draw_sequence()
    keras.utils.set_random_seed(7)
    np.testing.assert_array_equal(draw_sequence(), first_sequence)
    assert not np.allclose(first_sequence, second_sequence)


MODES = {"graph": {"jit_compile": BACKEND == "jax"}, "eager": {"run_eagerly": True}}
if BACKEND == "tensorflow":
    MODES["xla"] = {"jit_compile": True}


@pytest.mark.parametrize(
    ("kind", "mode"), [(create_functional_model, mode) for mode in MODES] + [(Subclassed, "graph")]
)
def test_fit_with_a_short_last_batch_and_lam_changed_without_recompiling(kind, mode):
    noise_layers = create_representative_layers(0.5)
    model, x = compile_model(kind(noise_layers), len(noise_layers), **MODES[mode]), create_batch(41)
    first, second = fit_noise_power(model, x, batch_size=24, epochs=2)
    assert (first > 0).all()
    assert (first != second).all()
    assert np.isfinite(model.get_weights()[0]).all()
    assert not model.predict(x, verbose=0).any()

    step = model.train_function
    for noise in noise_layers[::2]:
        noise.lam = 0
    (third,) = fit_noise_power(model, x, batch_size=24)
    assert model.train_function is step
    assert not third[::2].any()
    assert (third[1::2] > 0).all()


@require_backend("tensorflow", "jax")
def test_every_layer_compiles_with_xla():
    noise_layers = create_all_layers(0.5)
    model = compile_model(
        create_functional_model(noise_layers), len(noise_layers), jit_compile=True
    )
    first, second = fit_noise_power(model, create_batch(24), batch_size=24, epochs=2)
    assert (first > 0).all()
    assert (first != second).all()


@require_backend("torch")
def test_torch_compile():
    noise_layers = [ASNI(0.5), SNI(0.5, np.eye(12)), AdditiveASNI(0.5)]
    model = compile_model(create_functional_model(noise_layers), 3, jit_compile=True)
    first, second = fit_noise_power(model, create_batch(24), epochs=2)
    assert (first > 0).all()
    assert (first != second).all()


def test_sequential_model_learns_through_noise_layers():
    model = keras.Sequential(
        [layers.Dense(3), *create_representative_layers(1e-4), layers.Dense(1)]
    )
    model.compile(keras.optimizers.Adam(0.05), "mse")
    x = sample_normal(128, *SHAPE)
    losses = model.fit(x, x[..., :1], batch_size=32, epochs=15, verbose=0).history["loss"]
    assert losses[-1] < 0.1 * losses[0]


def test_custom_training_loop():
    model, x = Subclassed(create_representative_layers(0.5)), to_tensor(create_batch(24))
    model(x)
    if BACKEND == "jax":
        import jax

        @jax.jit
        @jax.grad
        def compute_gradients(weights, state):
            return (model.stateless_call(weights, state, x, training=True)[0] ** 2).mean()

        @jax.jit
        def advance_state(weights, state):
            return model.stateless_call(weights, state, x, training=True)[1]

        weights, state = [model.scale.value], [v.value for v in model.non_trainable_variables]
        actual = [
            compute_gradients(weights, state)[0],
            compute_gradients(weights, advance_state(weights, state))[0],
        ]
    elif BACKEND == "torch":
        import torch

        losses = [model(x, training=True).square().mean() for _ in range(2)]
        actual = [torch.autograd.grad(loss, model.scale.value)[0] for loss in losses]
    else:
        import tensorflow as tf

        @tf.function
        def run_step():
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(model(x, training=True) ** 2)
            return tape.gradient(loss, model.scale)

        actual = [run_step(), run_step()]
    assert 0 < float(actual[0]) != float(actual[1]) > 0


def test_unknown_sequence_length():
    noise_layers = [CASES[name].create_layer(0.5) for name in VARIABLE_LENGTH_CASES]
    model = compile_model(create_functional_model(noise_layers, (None, 3)), len(noise_layers))
    for length in (5, 70):
        assert (fit_noise_power(model, 1 + sample_normal(24, length, 3)) > 0).all()


@require_backend("tensorflow")
@pytest.mark.parametrize("xla", [False, True])
def test_dynamic_shapes_draw_the_same_noise_as_static_shapes(xla):
    import tensorflow as tf

    def create_step():
        noise_layers = [
            CASES[name].create_layer(0.5, seed=1)
            for name in VARIABLE_LENGTH_CASES
            if name != "asni-first-axis"
        ]
        return lambda x, mask: [noise(x, mask=mask, training=True) for noise in noise_layers]

    x, mask = sample_normal(515, 3, 3), np.arange(3) < np.arange(515)[:, None] % 4
    known = tf.function(create_step(), jit_compile=xla)
    signature = [tf.TensorSpec((None, None, 3)), tf.TensorSpec((None, None), tf.bool)]
    unknown = tf.function(create_step(), input_signature=signature, jit_compile=xla)
    pairs = list(zip(known(x, mask), unknown(x, mask), strict=True))
    # Only Spatial differs: for an unknown length it generates a full block of its field.
    assert sum(not np.allclose(a, b, atol=1e-4) for a, b in pairs) == 1
    for _, b in pairs:
        assert not np.allclose(b, x)
        np.testing.assert_array_equal(b.numpy()[~mask], x[~mask])


@pytest.mark.parametrize("steps", [2, None])
def test_time_distributed(steps):
    noise_layers = [layers.TimeDistributed(layer) for layer in create_representative_layers(0.5)]
    model = compile_model(create_functional_model(noise_layers, (steps, *SHAPE)), len(noise_layers))
    x = np.stack([create_batch(24)] * 2, axis=1)
    first, second = fit_noise_power(model, x, epochs=2)
    assert (first > 0).all()
    assert (first != second).all()
    noise = call_in_training(model, x)
    assert np.abs(noise[:, 0] - noise[:, 1]).max(axis=(0, 1, 2)).all()


def test_frozen_nested_model_still_draws_fresh_noise():
    frozen = create_functional_model([ASNI(0.5), SNI(0.5, np.eye(12))])
    frozen.trainable = False
    model = compile_model(keras.Sequential([layers.Dense(3), frozen]), 2)
    first, second = fit_noise_power(model, create_batch(24), epochs=2)
    assert (first != second).all()


def test_channels_follow_the_keras_data_format():
    keras.config.set_image_data_format("channels_first")
    try:
        layer = SNI(0.5, covariances.Channels())
    finally:
        keras.config.set_image_data_format("channels_last")
    noise = call_in_training(layer, np.ones((8, 3, 5, 5), "float32"))
    assert np.ptp(noise, axis=(2, 3)).max() == 0
    assert np.ptp(noise, axis=1).min() > 0


@parametrize_cases
@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("policy", ["float64", "mixed_float16", "mixed_bfloat16"])
@pytest.mark.usefixtures("sampling_route")
def test_dtype_policies(case, policy):
    layer, x = case.create_layer(0.5, dtype=policy, seed=1), np.round(8 * create_batch(24)) / 8
    y = layer(x, training=True)
    assert get_dtype(y) == layer.compute_dtype
    if policy == "float64":
        assert (to_numpy(y).astype("float32") != to_numpy(y)).any()
    else:  # The same as in float32, rounded once at the end.
        expected = ops.cast(case.create_layer(0.5, seed=1)(x, training=True), layer.compute_dtype)
        np.testing.assert_array_equal(to_numpy(y), to_numpy(expected))


@parametrize_cases
@pytest.mark.filterwarnings("ignore:.*float64")
def test_float64_layer_works_where_keras_computes_in_float32(case):
    x = create_batch(24)
    assert not np.allclose(call_in_training(case.create_layer(0.5, dtype="float64"), x), x)


@pytest.mark.parametrize("wrap", [lambda layer, **_: layer, layers.TimeDistributed])
def test_float16_statistics_do_not_overflow(wrap):
    x = 1000 * sample_normal(512, 2, 8)
    for layer, power in [
        (ASNI(0.1, normalize=True, dtype="mixed_float16"), 0.1),
        (ASNI(1e-8, dtype="mixed_float16"), 1e-2),
    ]:
        y = call_in_training(wrap(layer, dtype="mixed_float16"), x)
        assert np.mean((y / x - 1) ** 2) == pytest.approx(power, rel=0.8)


def test_mixed_precision_training():
    stack = [
        layers.Dense(3, dtype="mixed_float16"),
        *create_representative_layers(1e-3, dtype="mixed_float16"),
    ]
    model = keras.Sequential([*stack, layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.05), "mse")
    x = sample_normal(128, *SHAPE)
    losses = model.fit(x, x[..., :1], batch_size=32, epochs=10, verbose=0).history["loss"]
    assert losses[-1] < 0.3 * losses[0]


@parametrize_cases
@pytest.mark.usefixtures("sampling_route")
def test_padding_does_not_affect_outputs_or_gradients(case):
    x, mask = create_batch(6), np.arange(4) >= np.array([[0], [0], [0], [1], [3], [4]])
    noisy = freeze_noise(case.create_layer(0.5), x, mask=to_tensor(mask))
    expected = to_numpy(noisy(x))
    np.testing.assert_array_equal(expected[~mask], x[~mask])
    assert not np.allclose(expected[mask], x[mask])

    def compute_loss(x):
        return ops.sum(ops.where(to_tensor(mask[..., None]), noisy(x), 0.0))

    for padding in (1e30, np.nan):
        padded = np.where(mask[..., None], x, np.float32(padding))
        np.testing.assert_array_equal(to_numpy(noisy(padded))[mask], expected[mask])
        np.testing.assert_array_equal(
            compute_gradient(compute_loss, padded), compute_gradient(compute_loss, x)
        )


def test_masks_are_received_and_propagated():
    tokens = np.array([[1, 2, 3, 0], [4, 5, 0, 0], [3, 1, 2, 4]] * 2)
    embedding = layers.Embedding(6, 3, mask_zero=True)
    stack = [embedding, *create_all_layers(0.1), layers.GlobalAveragePooling1D()]
    model = keras.Sequential([keras.Input((4,), dtype="int32"), *stack])
    pooled = freeze_noise(model, tokens)
    before = to_numpy(pooled(tokens))
    table = embedding.get_weights()[0]
    table[0] = 100
    embedding.set_weights([table])
    np.testing.assert_array_equal(to_numpy(pooled(tokens)), before)


DEGENERATE_BATCHES = {
    "one example": (create_batch(1), None),
    "identical rows": (np.repeat(create_batch(1), 7, axis=0), None),
    "dead and constant units": (create_batch(7) * [1, 0, 0] + [0, 0, 0.1], None),
    "tiny values": (create_batch(7) * 1e-18, None),
    "a fully masked row": (create_batch(7), np.arange(28).reshape(7, 4) > 3),
    "all masked": (create_batch(7), np.zeros((7, 4), bool)),
}


@parametrize_cases
@pytest.mark.filterwarnings("ignore:.*batch of one")
@pytest.mark.usefixtures("sampling_route")
def test_degenerate_batches_give_finite_outputs_and_gradients(case):
    for name, (x, mask) in DEGENERATE_BATCHES.items():
        x, mask = x.astype("float32"), None if mask is None else to_tensor(mask)
        noisy = freeze_noise(case.create_layer(0.5), x, mask=mask)
        assert np.isfinite(to_numpy(noisy(x))).all(), name
        assert np.abs(compute_gradient(lambda x, f=noisy: ops.sum(f(x)), x)).max() < 1e3, name
    x = create_batch(7)
    zero_noise = freeze_noise(case.create_layer(0.0), x)
    np.testing.assert_array_equal(to_numpy(zero_noise(x)), x)
    np.testing.assert_array_equal(compute_gradient(lambda x: ops.sum(zero_noise(x)), x), 1)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.usefixtures("sampling_route")
def test_empty_batch_gives_empty_output(masked):
    noise_layers, x = create_all_layers(0.5), to_tensor(create_batch(0))

    def run_step(x):
        mask = x[..., 0] > 0 if masked else None
        return [noise(x, mask=mask, training=True) for noise in noise_layers]

    if BACKEND == "tensorflow":
        import tensorflow as tf

        run_step = tf.function(run_step, input_signature=[tf.TensorSpec((None, *SHAPE))])
    assert {tuple(y.shape) for y in run_step(x)} == {(0, *SHAPE)}


@pytest.mark.parametrize("name", ["asni", "asni-normalize", "additive"])
@pytest.mark.usefixtures("sampling_route")
def test_identical_rows_get_no_noise(name):
    x = np.repeat(1000 * create_batch(1), 7, axis=0)
    np.testing.assert_array_equal(call_in_training(CASES[name].create_layer(1.0), x), x)


class LamScheduleCallback(keras.callbacks.Callback):
    def on_train_batch_begin(self, batch, logs=None):
        self.model.get_layer("noise").lam = 0.5 if batch == 0 else 0.0


@parametrize_layer_classes
def test_callback_schedules_lam_at_every_step(layer_class):
    model = compile_model(create_functional_model([layer_class(0.0, name="noise")]), 1)
    assert fit_noise_power(
        model, create_batch(24), batch_size=24, callbacks=[LamScheduleCallback()]
    ).all()
    assert not fit_noise_power(
        model, create_batch(48), batch_size=24, callbacks=[LamScheduleCallback()]
    ).any()


@require_backend("jax")
def test_lam_assignment_raises_while_jax_trainer_holds_the_state():
    layer = ASNI(0.5)
    direct_assignment = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda batch, logs: setattr(layer, "lam", 0)
    )
    with pytest.raises(RuntimeError, match=r"self\.model"):
        fit_noise_power(
            compile_model(create_functional_model([layer]), 1),
            create_batch(48),
            batch_size=24,
            callbacks=[direct_assignment],
        )
