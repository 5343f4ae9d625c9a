"""One autograd node for a function whose gradient is derived by hand."""

from typing import Any

import torch
from torch.autograd import forward_ad

from keras_asni._namespaces.base import Pass
from keras_asni._types import Residuals, Tensor

_EAGER_TYPES = (torch.Tensor, torch.nn.Parameter)


def is_eager(x: Tensor) -> bool:
    """Return whether `x` holds data, outside `torch.compile` and the transforms of `torch.func`."""
    return not (
        torch.compiler.is_compiling()
        or type(x) not in _EAGER_TYPES
        or x.is_meta
        or torch._C._are_functorch_transforms_active()  # There is no public equivalent.
    )


def is_untraced(x: Tensor) -> bool:
    """Return whether nothing but reverse-mode autograd can record the operations on `x`."""
    return (
        is_eager(x)
        and not torch.jit.is_tracing()
        and not torch._C._functorch.is_legacy_batchedtensor(x)  # From `is_grads_batched=True`.
        and forward_ad.unpack_dual(x).tangent is None
    )


class FusedFunction(torch.autograd.Function):
    """Computes `forward(x)`, and its gradient with `backward`, which can work in place."""

    @staticmethod
    def forward(context: Any, x: Tensor, forward: Pass, backward: Pass, scope: Any) -> Tensor:
        residuals: Residuals = {}
        outputs = forward(x.detach(), residuals)
        # Unlike a closure, this lets autograd free the tensors, and a checkpoint discard them.
        context.save_for_backward(x, *residuals.values())
        context.arguments = forward, backward, scope, tuple(residuals)
        return outputs.detach()  # Autograd would forbid in-place operations on a view.

    @staticmethod
    def backward(context: Any, d_outputs: Tensor) -> tuple[Tensor, None, None, None]:
        forward, backward, scope, names = context.arguments
        x, *values = context.saved_tensors
        create_graph = torch.is_grad_enabled()
        with scope(x):
            if not create_graph and is_untraced(d_outputs):
                d_x = backward(d_outputs, dict(zip(names, values, strict=True)))
            else:  # The residuals have no graph, and in-place operations have no batching rule.
                with torch.enable_grad():
                    x = x.view_as(x)  # The hooks of `x` must run only once.
                    outputs = forward(x, {})
                (d_x,) = torch.autograd.grad(outputs, x, d_outputs, create_graph=create_graph)
        return d_x, None, None, None
