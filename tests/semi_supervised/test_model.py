"""`SemiSupervisedModel` through `compile`, `fit` and the rest of the Keras contract."""

import keras
import numpy as np
import pytest
from keras import layers, ops
from scipy.special import softmax

from keras_asni import SemiSupervisedModel
from tests.support import BACKEND, require_backend, run_python, sample_normal, to_numpy

LOGITS_LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
X, UNLABELED = sample_normal(2, 8, 3)
Y = np.array([0, 0, 0, 0, 1, 1, 2, 2])


class TrainingOffset(keras.Layer):
    """Noise that a reference can follow: 0.5 in training, plus a negligible random term."""

    def __init__(self, stddev=1e-6):
        super().__init__()
        self.stddev = stddev
        self.seed_generator, self.supports_masking = keras.random.SeedGenerator(0), True

    def call(self, x, training=False):
        if not training:
            return x
        return x + 0.5 + self.stddev * keras.random.normal(ops.shape(x), seed=self.seed_generator)


def compile_model(base_model, loss=LOGITS_LOSS, optimizer="adam", **options):
    """Most tests take a few steps, which is faster than tracing them."""
    model = SemiSupervisedModel(base_model)
    model.compile(optimizer, loss, **{"run_eagerly": BACKEND != "jax", **options})
    return model


def test_step_equals_reference_gradient_with_class_weights():
    base_model = keras.Sequential([keras.Input((3,)), TrainingOffset(), layers.Dense(3)])
    kernel, bias = base_model.get_weights()
    model = compile_model(base_model, optimizer=keras.optimizers.SGD(1.0), metrics=["accuracy"])
    options = {"class_weight": {2: 3.0}, "shuffle": False, "verbose": 0}

    logs = model.fit(X, Y, 8, x_unlabeled=UNLABELED, **options).history

    def predict(x):
        return softmax(x @ kernel + bias, axis=1)

    weights, clean = np.array([1, 1, 3]), predict(UNLABELED)
    targets = 0.9 * np.eye(3)[clean.argmax(axis=1)] + 0.1 * np.bincount(Y) / 8
    row_weights = 2 * clean.max(axis=1) ** 2 * weights[clean.argmax(axis=1)]
    gradient = (X + 0.5).T @ ((predict(X + 0.5) - np.eye(3)[Y]) * weights[Y, None])
    gradient += (UNLABELED + 0.5).T @ ((predict(UNLABELED + 0.5) - targets) * row_weights[:, None])
    np.testing.assert_allclose(base_model.get_weights()[0], kernel - gradient / 8, atol=1e-4)
    labeled_loss = -np.mean(weights[Y] * np.log(predict(X + 0.5)[np.arange(8), Y]))
    assert logs["loss"][0] - logs["penalty"][0] == pytest.approx(labeled_loss, abs=1e-4)
    assert logs["accuracy"] == [np.mean(predict(X + 0.5).argmax(axis=1) == Y)]
    assert logs["confident_share"] == [np.mean(clean.max(axis=1) > 0.8)]


def test_unlabeled_rows_move_boundary_into_gap_between_clusters():
    y = np.arange(400) % 2
    x = sample_normal(400, 2) * np.float32([0.25, 1.5]) + np.float32([2, 0]) * (y[:, None] - 0.5)
    labeled = np.float32([[-1, -0.7], [1, 0.7]])  # Alone, they give a diagonal boundary.
    dense = layers.Dense(1, "sigmoid", kernel_initializer="zeros")
    base_model = keras.Sequential([layers.GaussianNoise(0.2), dense])
    optimizer = keras.optimizers.Adam(0.05)
    model = compile_model(base_model, "binary_crossentropy", optimizer, run_eagerly=False)

    def fit_and_score(penalty_weight):
        model.penalty_weight = penalty_weight
        model.fit(labeled, [0, 1], x_unlabeled=x, steps_per_epoch=200, verbose=0)
        return np.mean((to_numpy(base_model(x))[:, 0] > 0.5) == y)

    assert fit_and_score(0.0) < 0.9
    assert fit_and_score(2.0) > 0.98


@pytest.mark.once
def test_output_formats_give_one_result():
    def custom_loss(y_true, y_pred):
        return keras.losses.categorical_crossentropy(y_true, y_pred)

    def train(activation, loss, y):
        dense = layers.Dense(3, activation, kernel_initializer=keras.initializers.Identity())
        model = compile_model(keras.Sequential([TrainingOffset(), dense]), loss, "sgd")
        model.fit(X, y, 8, epochs=2, x_unlabeled=UNLABELED, shuffle=False, verbose=0)
        return dense.get_weights()[0]

    one_hot, expected = np.eye(3)[Y], train(None, LOGITS_LOSS, Y)
    for case in [
        ("softmax", "sparse_categorical_crossentropy", Y[:, None]),
        ("softmax", "categorical_crossentropy", one_hot),
        ("softmax", custom_loss, one_hot),
    ]:
        np.testing.assert_allclose(train(*case), expected, atol=1e-6)
    expected = train(None, keras.losses.BinaryCrossentropy(from_logits=True), one_hot)
    np.testing.assert_allclose(train("sigmoid", "bce", one_hot), expected, atol=1e-6)


class Tagger(keras.Model):
    def __init__(self):
        super().__init__()
        initializer = keras.initializers.RandomNormal(stddev=1, seed=0)
        self.embedding = layers.Embedding(5, 3, initializer, mask_zero=True)
        self.noise = TrainingOffset()

    def call(self, inputs, training=False):
        return self.noise(self.embedding(inputs["tokens"]), training=training)


def test_padding_does_not_change_training_of_subclassed_tagger():
    tokens, unlabeled, tags = np.random.default_rng(0).integers(1, [[[5]], [[5]], [[3]]], (3, 4, 2))

    def train(padding, unlabeled_padding):
        x, y = (np.pad(array, ((0, 0), (0, padding))) for array in (tokens, tags))
        x_unlabeled = {"tokens": np.pad(unlabeled, ((0, 0), (0, unlabeled_padding)))}
        model = compile_model(Tagger(), optimizer=keras.optimizers.SGD(1.0))
        model.fit({"tokens": x}, y, 4, 2, x_unlabeled=x_unlabeled, shuffle=False, verbose=0)
        return model.base_model.get_weights()[0]

    expected = train(0, 0)
    np.testing.assert_allclose(train(1, 1), expected, atol=1e-4)
    np.testing.assert_allclose(train(1, 2), expected, atol=1e-4)


def test_empty_unlabeled_text_does_not_make_weights_nan():
    stack = [layers.Embedding(5, 3, mask_zero=True), layers.GlobalAveragePooling1D()]
    model = compile_model(keras.Sequential([*stack, layers.Dropout(0.5)]))
    tokens = np.array([[1, 2], [3, 0], [4, 4], [0, 0]])
    logs = model.fit(tokens[:3], [0, 1, 2], 4, x_unlabeled=tokens, verbose=0).history
    assert logs["penalty"][0] > 0
    assert np.isfinite(model.base_model.get_weights()[0]).all()


def test_moving_statistics_and_activity_loss_count_each_row_once():
    normalization = layers.BatchNormalization(momentum=0.5)
    stack = [layers.ActivityRegularization(l1=1.0), normalization, TrainingOffset()]
    model = compile_model(keras.Sequential([keras.Input((3,)), *stack]))
    logs = model.fit(X, Y, 8, x_unlabeled=UNLABELED, verbose=0).history

    rows = np.concatenate([X, UNLABELED])
    np.testing.assert_allclose(normalization.moving_mean.numpy(), rows.mean(0) / 2, atol=1e-6)
    logits = (X - rows.mean(0)) / np.sqrt(rows.var(0) + 1e-3)
    activity = layers.ActivityRegularization(l1=1.0)
    activity(rows)
    expected = float(LOGITS_LOSS(Y, logits)) + float(activity.losses[0])
    assert logs["loss"][0] - logs["penalty"][0] == pytest.approx(expected, rel=1e-4)


def create_saveable_model():
    stack = [keras.Input((3,)), layers.Dropout(0.5), layers.Dense(3)]
    return compile_model(keras.Sequential(stack), metrics=["accuracy"])


def test_validation_and_early_stopping_use_labeled_rows():
    model = create_saveable_model()
    stopping = keras.callbacks.EarlyStopping(min_delta=9, restore_best_weights=True)
    options = {"validation_split": 0.25, "callbacks": [stopping], "verbose": 0}
    logs = model.fit(X, Y, 6, epochs=9, x_unlabeled=UNLABELED, **options).history

    training_names = {"loss", "accuracy", "penalty", "confident_share"}
    assert set(logs) == training_names | {"val_loss", "val_accuracy"}
    assert len(logs["loss"]) == 2
    assert model.penalty.prior.numpy()[2] == 0  # Class 2 is in the validation rows only.
    loss, _ = model.evaluate(X[6:], Y[6:], verbose=0)
    assert loss == pytest.approx(logs["val_loss"][0])
    assert loss == pytest.approx(float(LOGITS_LOSS(Y[6:], model.base_model(X[6:]))))


def test_saved_model_resumes_schedule_and_optimizer(tmp_path):
    model, options = create_saveable_model(), {"x_unlabeled": UNLABELED, "verbose": 0}
    model.fit(X, Y, epochs=3, **options)
    model.save(tmp_path / "model.keras")
    model.save_weights(tmp_path / "model.weights.h5")
    loaded, rebuilt = keras.saving.load_model(tmp_path / "model.keras"), create_saveable_model()
    rebuilt.optimizer.build(rebuilt.trainable_variables)
    rebuilt.load_weights(tmp_path / "model.weights.h5")

    for copy in (loaded, rebuilt):
        for value, expected in zip(copy.get_weights(), model.get_weights(), strict=True):
            np.testing.assert_array_equal(value, expected)
    logs = loaded.fit(X, Y, epochs=40, initial_epoch=38, **options).history
    assert (loaded.penalty.step.numpy(), loaded.optimizer.iterations.numpy()) == (5, 5)
    assert logs["penalty"][0] == 0 < logs["penalty"][1]  # Step 4 of 40 ends the warm-up.


@require_backend("tensorflow")
def test_string_inputs_train_and_export(tmp_path):
    import tensorflow as tf

    texts = np.array(["a b", "b c", "c a a", "b"])
    vectorizer = layers.TextVectorization(vocabulary=list("abc"), output_mode="count")
    stack = [keras.Input((), dtype="string"), vectorizer, layers.Identity(dtype="float32")]
    base_model = keras.Sequential([*stack, layers.Dense(4), layers.Dropout(0.5), layers.Dense(2)])
    model = compile_model(base_model, run_eagerly=False)
    x_unlabeled = tf.data.Dataset.from_tensor_slices(texts).batch(3)
    model.fit(texts, Y[2:6], epochs=2, x_unlabeled=x_unlabeled, verbose=0)
    model.export(tmp_path, verbose=False)
    exported = tf.saved_model.load(str(tmp_path))
    outputs = exported.serve(tf.constant(texts))
    np.testing.assert_allclose(outputs, base_model(tf.constant(texts)), atol=1e-6)


def test_mixed_precision_with_xla_follows_float32():
    def train(policy, **options):
        dense = layers.Dense(3, kernel_initializer=keras.initializers.Identity(), dtype=policy)
        base_model = keras.Sequential([keras.Input((3,)), TrainingOffset(1e-3), dense])
        base_model.dtype_policy = policy
        model = compile_model(base_model, optimizer=keras.optimizers.SGD(0.5), **options)
        model.fit(X, Y, 8, epochs=2, x_unlabeled=UNLABELED, shuffle=False, verbose=0)
        return model.optimizer, dense.get_weights()[0]

    optimizer, kernel = train("mixed_float16", run_eagerly=False, jit_compile=BACKEND != "torch")
    assert isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
    np.testing.assert_allclose(kernel, train("float32")[1], atol=3e-3)


@require_backend("tensorflow", "jax")
def test_two_devices_give_step_of_one_device():
    code = """
        import contextlib, keras, numpy as np
        if keras.backend.backend() == "jax":
            create_scope = lambda: keras.distribution.DataParallel().scope()
        else:
            import tensorflow as tf
            devices = [tf.config.LogicalDeviceConfiguration()] * 2
            cpu = tf.config.list_physical_devices("CPU")[0]
            tf.config.set_logical_device_configuration(cpu, devices)
            create_scope = lambda: tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope()
        from tests.semi_supervised.test_model import *

        kernels = []
        for scope in (contextlib.nullcontext(), create_scope()):
            with scope:
                dense = layers.Dense(3, kernel_initializer=keras.initializers.Identity())
                base_model = keras.Sequential([keras.Input((3,)), TrainingOffset(), dense])
                model = compile_model(base_model, optimizer="sgd", run_eagerly=False)
                model.fit(X, Y, 8, 2, x_unlabeled=UNLABELED, shuffle=False, verbose=0)
                kernels.append(dense.get_weights()[0])
        print(np.abs(kernels[0] - kernels[1]).max() / np.abs(kernels[0] - np.eye(3)).max())
    """
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    assert float(run_python(code, **flags)) < 1e-3
