"""On PyTorch, the hand-derived gradient is correct and supports every mode of differentiation."""

import weakref

import numpy as np
import pytest

from benchmarks.operations import count_layer_operations
from keras_asni import ASNI, AdditiveASNI
from tests.layers.cases import CASES
from tests.support import BACKEND, freeze_noise, sample_normal, to_numpy, to_tensor

if BACKEND != "torch":
    pytest.skip("needs torch", allow_module_level=True)

import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

from keras_asni._namespaces import pytorch

ADAPTIVE_NAMES = [name for name in CASES if name.startswith(("asni", "additive"))]

parametrize_layer_classes = pytest.mark.parametrize("layer_class", [ASNI, AdditiveASNI])
parametrize_masks = pytest.mark.parametrize("masked", [False, True], ids=["plain", "masked"])


@pytest.fixture(params=["small", "large"])
def input_size(request, monkeypatch):
    """Lower the threshold, so that a small input also takes the code path that reuses buffers."""
    if request.param == "large":
        monkeypatch.setattr(pytorch, "MIN_LARGE_SIZE", 1)


def create_input(example_count, dtype="float32"):
    """The variance bound of `AdditiveASNI` applies to the first channel, and not to the others."""
    x = 2 + sample_normal(example_count, 4, 3) * [0.1, 1, 2]
    return to_tensor(x.astype(dtype)).requires_grad_()


def create_mask(example_count, masked):
    return to_tensor(np.arange(4) < np.arange(example_count)[:, None] % 5) if masked else None


@pytest.mark.parametrize("name", ADAPTIVE_NAMES)
@pytest.mark.parametrize("example_count", [8, 9])
@parametrize_masks
@pytest.mark.usefixtures("float64", "sampling_route", "input_size")
def test_first_and_second_derivatives_match_finite_differences(name, example_count, masked):
    x, mask = create_input(example_count, "float64"), create_mask(example_count, masked)
    noisy = freeze_noise(CASES[name].create_layer(0.4, dtype="float64"), x, mask=mask)
    options = {"fast_mode": True, "check_undefined_grad": False, "atol": 1e-7, "rtol": 1e-5}
    assert torch.autograd.gradcheck(noisy, x, **options)
    assert torch.autograd.gradgradcheck(noisy, x, **options)


@parametrize_layer_classes
@parametrize_masks
@pytest.mark.usefixtures("input_size")
def test_every_mode_of_differentiation_gives_the_same_jacobian(layer_class, masked):
    x = create_input(32)
    noisy = freeze_noise(layer_class(0.4), x, mask=create_mask(32, masked))
    direction, weights = (to_tensor(sample_normal(*x.shape, seed=seed)) for seed in (1, 2))
    outputs = noisy(x)
    (expected,) = torch.autograd.grad(outputs, x, weights, retain_graph=True)
    (batched,) = torch.autograd.grad(
        outputs, x, weights[None], retain_graph=True, is_grads_batched=True
    )
    gradients = [
        batched[0],
        torch.autograd.grad(outputs, x, weights, retain_graph=True)[0],
        torch.autograd.grad(outputs, x, weights, create_graph=True)[0],
        torch.func.vjp(noisy, x)[1](weights)[0],
    ]
    for actual in gradients:
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    with forward_ad.dual_level():
        dual_outputs = noisy(forward_ad.make_dual(x.detach(), direction))
        actual = (forward_ad.unpack_dual(dual_outputs).tangent * weights).sum()
    torch.testing.assert_close(actual, (expected * direction).sum(), atol=1e-3, rtol=1e-4)


@parametrize_layer_classes
@parametrize_masks
@pytest.mark.usefixtures("input_size")
def test_only_internal_tensors_are_overwritten(layer_class, masked):
    x, d_outputs = create_input(32), create_input(32).detach()
    outputs = layer_class(0.4)(x, training=True, mask=create_mask(32, masked))
    outputs.mul_(1)  # An in-place activation may follow the layer.
    expected_outputs = outputs.detach().clone()
    outputs.backward(d_outputs)
    assert torch.equal(outputs, expected_outputs)
    assert torch.equal(x, create_input(32))
    assert torch.equal(d_outputs, create_input(32))


@parametrize_layer_classes
def test_state_advances_as_in_a_stateless_call_and_only_once(layer_class):
    layer, x = layer_class(0.4), create_input(32)
    layer(x)
    state = [variable.value.clone() for variable in layer.non_trainable_variables]
    expected_outputs, expected_state = layer.stateless_call([], state, x, training=True)
    outputs = layer(x, training=True)
    torch.autograd.grad(outputs.sum(), x, create_graph=True)
    assert torch.equal(outputs, expected_outputs)
    for variable, expected in zip(layer.non_trainable_variables, expected_state, strict=True):
        np.testing.assert_allclose(to_numpy(variable.value), to_numpy(expected), rtol=1e-6)


def test_checkpoint_frees_the_input_of_the_layer():
    layer, references = ASNI(0.4), []

    def run_block(x):
        hidden = 2 * x
        references.append(weakref.ref(hidden.untyped_storage()))
        return layer(hidden, training=True)

    outputs = checkpoint(run_block, create_input(32), use_reentrant=False)
    assert references[0]() is None
    outputs.sum().backward()


def test_constants_cached_in_inference_mode_support_autograd():
    pytorch._create_constant.cache_clear()
    pytorch._create_identity.cache_clear()
    layer, x = ASNI(0.4), create_input(32)
    layer(x)
    with torch.inference_mode():
        layer(x.detach(), training=True)
    (gradient,) = torch.autograd.grad(layer(x, training=True).sum(), x, create_graph=True)
    assert gradient.isfinite().all()


def test_asni_dispatches_few_operations():
    counts = {name: count for _, name, count in count_layer_operations(xla=False)}
    assert 0 < counts["`ASNI`"] <= 19  # Allows for one copy of the seed to the host.
