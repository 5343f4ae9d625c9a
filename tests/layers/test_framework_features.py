"""The noise layers support rematerialization, `torch.autocast` and state trees."""

import keras
import numpy as np
import pytest
from keras import layers, ops

from keras_asni import ASNI, SNI, AdditiveASNI
from tests.layers.cases import SHAPE, create_batch
from tests.support import compute_gradient, require_backend, to_numpy, to_tensor


def create_noise_layers():
    return [
        create(0.1, seed=1, name=f"noise_{index}")
        for index, create in enumerate([ASNI, SNI, AdditiveASNI])
    ]


def create_model():
    keras.utils.set_random_seed(0)
    stack = [layers.Dense(3), *create_noise_layers(), layers.Dense(3)]
    return keras.Sequential([keras.Input(SHAPE), *stack], name="block")


def train_and_get_variables(model):
    model.compile(keras.optimizers.SGD(0.01), "mse")
    model.fit(create_batch(48), create_batch(48), batch_size=24, shuffle=False, verbose=0)
    return [to_numpy(variable.value) for variable in model.variables]


def test_gradient_under_remat_uses_the_noise_of_the_forward_pass():
    with keras.RematScope("full"):
        rematerialized = create_noise_layers()
    for actual_layer, expected_layer in zip(rematerialized, create_noise_layers(), strict=True):
        actual, expected = (
            compute_gradient(
                lambda x, layer=layer: ops.sum(layer(x, training=True) ** 2), create_batch(24)
            )
            for layer in (actual_layer, expected_layer)
        )
        np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize(
    "scope_options",
    [
        {"mode": "list_of_layers", "layer_names": ["noise_0", "noise_1", "noise_2"]},
        # On the other backends, Keras cannot train a rematerialized block that contains Dropout.
        pytest.param(
            {"mode": "list_of_layers", "layer_names": ["block"]}, marks=require_backend("torch")
        ),
        pytest.param({"mode": "full"}, marks=require_backend("torch")),
    ],
    ids=["layers", "block", "full"],
)
def test_remat_does_not_change_training(scope_options):
    with keras.RematScope(**scope_options):
        model = create_model()
    variables = train_and_get_variables(model), train_and_get_variables(create_model())
    for actual, expected in zip(*variables, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@require_backend("torch")
def test_torch_checkpoint_replays_each_of_several_calls():
    from torch.utils.checkpoint import checkpoint

    def compute_input_gradient(call_model):
        model = create_model()

        def compute_loss(x):
            outputs = [call_model(model, x, training=flag) for flag in (False, True, True)]
            return ops.sum(outputs[0] * outputs[1] * outputs[2])

        return compute_gradient(compute_loss, create_batch(24))

    actual = compute_input_gradient(
        lambda *args, **kw: checkpoint(*args, use_reentrant=False, **kw)
    )
    expected = compute_input_gradient(lambda model, x, training: model(x, training=training))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@require_backend("torch")
def test_torch_autocast_does_not_change_the_noise():
    import torch

    x = to_tensor(100 + create_batch(24))
    with torch.autocast(x.device.type, torch.bfloat16):
        actual = [to_numpy(layer(x, training=True)) for layer in create_noise_layers()]
    expected = [to_numpy(layer(x, training=True)) for layer in create_noise_layers()]
    np.testing.assert_array_equal(actual, expected)


def test_state_tree_separates_layers_with_the_same_name():
    blocks = [keras.Sequential(create_noise_layers()) for _ in range(2)]
    model = keras.Sequential([keras.Input(SHAPE), *blocks])
    model.compile("sgd", "mse")
    state = keras.tree.map_structure(np.array, model.get_state_tree("numpy_array"))
    assert len(keras.tree.flatten(state["non_trainable_variables"])) == len(model.variables)
    expected = to_numpy(model(create_batch(24), training=True))
    model.set_state_tree(state)
    np.testing.assert_array_equal(to_numpy(model(create_batch(24), training=True)), expected)
