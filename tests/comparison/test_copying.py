"""The copy of a model differs from it in its noise alone."""

import keras
import numpy as np
import pytest
from keras import layers, ops

from keras_asni import ASNI
from keras_asni._keras_internals import get_sublayers
from keras_asni.comparison._copying import ModelCopier
from keras_asni.comparison._methods import METHODS
from keras_asni.comparison._model_source import ModelSource
from keras_asni.comparison._regularizers import Regularizers
from keras_asni.comparison._runs import ModelCopy
from keras_asni.comparison._tunable_dropout import TunableDropout
from keras_asni.comparison._tuning import Setting
from tests.support import sample_normal, to_numpy

X, Y = sample_normal(8, 5, 4), sample_normal(8, 5, 1, seed=1)


class Gain(keras.Layer):
    def build(self, shape):
        self.gain = self.add_weight(shape=(), initializer="random_normal")

    def call(self, x):
        return x * self.gain


class Block(keras.Layer):
    """It has no config, and holds Dropout in an attribute, a list, a nested model and a closure."""

    def __init__(self, dense, **kwargs):
        super().__init__(**kwargs)
        self.dropout = layers.Dropout(0.1, name="first")
        self.stack = [dense, layers.Dropout(0.2, name="listed")]
        self.mlp = keras.Sequential(
            [layers.Dense(4), layers.Dropout(0.3, name="nested")], name="mlp"
        )
        self.apply_dropout = lambda x: self.dropout(x)

    def call(self, x, training=False):
        for layer in self.stack:
            x = layer(x)
        return self.mlp(self.apply_dropout(x), training=training)


class Net(keras.Model):
    def __init__(self, block):
        super().__init__()
        self.block, self.head = block, layers.Dense(1)

    def call(self, x, training=False):
        return self.head(self.block(x))


class ScaledLossModel(keras.Model):
    def compute_loss(self, *args, **kwargs):
        return self.factor * super().compute_loss(*args, **kwargs)


def create_scaling(factor):
    def scale_inputs(x):
        return factor * x

    return scale_inputs


def compute_absolute_error(y_true, y_pred):
    return ops.abs(y_true - y_pred)


def build_nested_model():
    """Nested, partly frozen and adapted, with shared layers and code that is not registered."""
    normalization, shared = (
        layers.Normalization(name="scaling"),
        layers.SpatialDropout1D(0.3, name="shared"),
    )
    normalization.adapt(3 * X + 1)
    stack = [
        layers.Dense(4, create_scaling(2)),
        layers.Dropout(0.5, name="frozen"),
        layers.BatchNormalization(),
    ]
    base = keras.Sequential([keras.Input((5, 4)), *stack], name="base")
    base.trainable = False
    inner = keras.Input((5, 4))
    outer = keras.Model(inner, Gain()(base(inner)), name="outer")
    inputs = keras.Input((5, 4))
    x = shared(outer(normalization(inputs)))
    x = layers.TimeDistributed(layers.AlphaDropout(0.2, name="alpha"), name="steps")(
        x
    ) + layers.Lambda(lambda t: ops.sin(t))(x)
    x = layers.MultiHeadAttention(1, 2)(x, x)
    x += layers.Dropout(0.1, noise_shape=(None, 1, 1), name="depth")(x)
    model = keras.Model(inputs, layers.Dense(1, create_scaling(3))(shared(x)))
    model.compile(keras.optimizers.SGD(0.123), compute_absolute_error)
    return model


def build_subclassed_model():
    model = Net(Block(layers.Dense(4), name="block"))
    model.compile("sgd", "mse")
    return model


def create_copy(source, method, lam=0.5, seed=0, is_tunable=False):
    """Return the model that `compare` trains for `method`."""
    setting = Setting(method) if method in ("none", "original") else Setting.from_lam(method, lam)
    regularizers = Regularizers(source.sites, METHODS, step_count=100)
    edit = regularizers.create_edit(source.get_template(seed), setting, is_tunable)
    copy = ModelCopy(source, seed, edit, is_tunable)
    copy.reset_state(seed, edit)
    return copy.model


def list_layers_of_type(model, layer_type):
    return [layer for layer in get_sublayers(model, True) if isinstance(layer, layer_type)]


def assert_close(actual, expected):
    np.testing.assert_allclose(to_numpy(actual), to_numpy(expected), rtol=1e-5, atol=1e-6)


def test_copy_keeps_weights_frozen_layers_and_stochastic_depth():
    model = build_nested_model()
    source = ModelSource(model, (X, Y), 2)
    assert [site.name for site in source.sites] == ["input", "shared", "steps/alpha"]
    copy = create_copy(source, "asni", seed=1)
    assert_close(copy(X), model(X))
    assert [v.shape for v in copy.trainable_weights] == [v.shape for v in model.trainable_weights]
    assert not {id(v) for v in copy.weights} & {id(v) for v in model.weights}
    assert {layer.name for layer in list_layers_of_type(copy, ASNI)} == {"shared", "alpha"}
    assert copy.get_layer("depth").noise_shape == (None, 1, 1)
    assert copy.get_layer("outer").get_layer("base").get_layer("frozen").rate == 0.5
    assert float(copy.optimizer.learning_rate.numpy()) == pytest.approx(0.123)
    assert copy.optimizer is not model.optimizer

    regularizers = Regularizers(source.sites, METHODS, step_count=100)
    setting = Setting("combined", (("input_dropout", 0.25), ("dropout", 1.0)))
    assert regularizers.describe_setting(source.get_template(0), setting) == (
        "add `keras.layers.Dropout(0.2)` after `scaling`, and replace `shared` with "
        "`keras.layers.SpatialDropout1D(0.5)`, and replace `steps/alpha` with "
        "`keras.layers.Dropout(0.5)`"
    )


@pytest.mark.once
def test_sites_are_selected_by_layer_or_parent_name():
    model = build_nested_model()
    sites = ModelSource(model, (X, Y), 1, ["base", "depth"]).sites
    assert [site.name for site in sites] == ["outer/base/frozen", "depth"]
    with pytest.raises(ValueError, match=r"`sites` names \['top'\].*'steps/alpha'"):
        ModelSource(model, (X, Y), 1, ["top"])


def test_every_dropout_in_a_subclassed_model_is_replaced():
    model = build_subclassed_model()
    expected = model(X)
    source = ModelSource(model, (X, Y), 1)
    names = ["input", "block/first", "block/listed", "block/mlp/nested"]
    assert [site.name for site in source.sites] == names
    assert_close(create_copy(source, "none")(X, training=True), expected)
    for method, count in {"asni": 3, "input_additive": 0}.items():
        copy = create_copy(source, method)
        assert len(list_layers_of_type(copy, ASNI)) == count
        assert_close(copy(X), expected)
        assert not np.allclose(to_numpy(copy(X, training=True)), to_numpy(expected))
    copy.train_on_batch(X, Y)
    assert_close(model(X), expected)
    assert not model.optimizer.built


def test_copy_trains_as_the_original():
    class Schedule(keras.optimizers.schedules.LearningRateSchedule):  # It has no config.
        def __call__(self, step):
            return 0.1 / ops.cast(step + 1, "float32")

    dense, inputs = layers.Dense(4), keras.Input((5, 4))
    nested = keras.Sequential([keras.Input((5, 4)), dense])
    model = ScaledLossModel(inputs, layers.Dense(1, name="head")(dense(nested(inputs))))
    model.factor, head = 3.0, model.get_layer("head")
    dense.kernel.regularizer = keras.regularizers.L1(0.3)
    head.kernel.constraint = keras.constraints.NonNeg()
    optimizer = keras.optimizers.SGD(Schedule(), weight_decay=2.0)
    optimizer.exclude_from_weight_decay([dense.kernel], ["bias"])
    model.compile(optimizer, "mse", metrics=[keras.metrics.MeanAbsoluteError()])
    copy = ModelCopier().copy_model(model)
    for _ in range(2):
        assert copy.train_on_batch(X, Y) == pytest.approx(model.train_on_batch(X, Y), rel=1e-5)
    keras.tree.map_structure(assert_close, copy.weights, model.weights)


def test_unbuilt_model_gets_new_weights_for_each_seed():
    model = keras.Sequential([layers.Dense(3), layers.Dropout(0.5), layers.Dense(1)])
    model.compile("sgd", "mse")
    source = ModelSource(model, (X, Y), 2)
    first, second = (to_numpy(create_copy(source, "none", seed=seed)(X)) for seed in range(2))
    assert_close(create_copy(source, "asni")(X), first)
    assert not np.allclose(first, second)
    assert source.get_template_seed(1) == 0
    assert not model.built


def test_builder_with_random_constants_gets_a_template_for_each_seed():
    constants = []

    def build_model(noise):
        constants.append(constant := np.float32(np.random.normal()))  # noqa: NPY002
        model = keras.Sequential(
            [keras.Input((5, 4)), layers.Lambda(lambda x: x + constant), noise()]
        )
        model.compile("sgd", "mse")
        return model

    source = ModelSource(build_model, (X, X), 2)
    assert constants[0] != constants[1]
    for seed in range(2):
        assert_close(create_copy(source, "none", seed=seed)(X), X + constants[seed])


@pytest.mark.once
def test_layer_reached_through_a_plain_object_is_rejected():
    class Holder:
        dense = layers.Dense(1)

    class IndirectNet(Net):
        def call(self, x, training=False):
            return self.head(Holder.dense(x))

    model = IndirectNet(Holder.dense)
    model.compile("sgd", "mse")
    model(X)
    with pytest.raises(ValueError, match="global variable or a plain object"):
        ModelSource(model, (X, Y), 1)


@pytest.mark.once
def test_model_that_saving_changes_is_not_sent_to_workers():
    model = keras.Sequential([keras.Input((5, 4)), layers.Dense(1)])
    model.layers[0].kernel.regularizer = keras.regularizers.L2(1.0)
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match=r"trains differently.*n_jobs=1"):
        ModelSource(model, (X, Y), 1).prepare_for_workers()


def test_mixed_precision_is_kept():
    marker = layers.Dropout(0.5, name="site", dtype="mixed_float16")
    model = keras.Sequential([keras.Input((5, 4)), layers.Dense(1), marker])
    model.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.5), 64.0), "mse")
    copy = create_copy(ModelSource(model, (X, Y), 1), "weight_decay")
    assert copy.get_layer("site").compute_dtype == "float16"
    assert copy.optimizer.initial_scale == 64
    assert copy.optimizer.inner_optimizer.weight_decay == pytest.approx(3 * 0.5 / 100 / 0.5, 0.02)


@pytest.mark.once
def test_every_method_sees_the_mask_behind_a_recurrent_layer():
    stack = [layers.Embedding(5, 3, mask_zero=True), layers.SimpleRNN(3, return_sequences=True)]
    stack += [layers.Dropout(0.2), layers.GlobalAveragePooling1D()]
    model = keras.Sequential([keras.Input((None,)), *stack])
    model.compile("sgd", "mse")
    tokens, supports_masking = np.array([[1, 2, 0, 0], [3, 4, 0, 0]]), stack[1].supports_masking
    source = ModelSource(model, (tokens, np.zeros((2, 3), "float32")), 1)
    assert len(source.sites) == 1  # Token indices take no input noise.
    for method in ("original", "none", "dropout", "asni"):
        assert_close(create_copy(source, method)(tokens), model(tokens[:, :2]))
    assert stack[1].supports_masking == supports_masking


@pytest.mark.parametrize(
    ("create_layer", "constant_axes"),
    [
        (lambda: layers.Dropout(0.2), ()),
        (lambda: layers.GaussianDropout(0.2), ()),
        (lambda: layers.Dropout(0.2, noise_shape=(None, None, 1)), (2,)),
        (lambda: layers.SpatialDropout1D(0.2), (1,)),
    ],
)
def test_tunable_dropout_has_the_distribution_of_its_layer(create_layer, constant_axes):
    layer = TunableDropout(create_layer())
    layer.lam = 3.0
    noise = to_numpy(layer(np.ones((4000, 3, 3), "float32"), training=True))
    assert (noise.mean(), noise.var()) == pytest.approx((1, 3), rel=0.05)
    assert tuple(axis for axis in range(3) if not np.ptp(noise, axis).any()) == constant_axes
