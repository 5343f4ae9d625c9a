"""PyTorch's namespace. Without a compiler, each dispatch and each allocation adds to a step."""

import functools
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

import keras
import torch
from keras import ops

from keras_asni._keras_internals import is_in_stateless_scope
from keras_asni._namespaces.base import MIN_LARGE_SIZE, Namespace, Pass, TensorFunction
from keras_asni._namespaces.pytorch_autograd import FusedFunction, is_eager, is_untraced
from keras_asni._types import Shape, Tensor

_NUMPY_COMPATIBLE_NAMES = (
    "all any argmax argsort broadcast_to concatenate copysign cumsum exp log logsumexp mean "
    "minimum ones_like reshape sign square stack sum swapaxes where zeros_like"
)
_INTEGER_DTYPES = {torch.float32: torch.int32, torch.float64: torch.int64}


class TorchNamespace(Namespace):
    """Calls PyTorch directly, because Keras's dispatch takes longer than these small operations."""

    def __init__(self) -> None:
        super().__init__(ops)
        names = _NUMPY_COMPATIBLE_NAMES.split()
        vars(self).update({name: getattr(torch, name) for name in names})
        self.max, self.stop_gradient = torch.amax, torch.detach

    def shape(self, x: Tensor) -> Shape:
        return tuple(x.shape)

    def cast(self, x: Tensor, dtype: str | torch.dtype) -> Tensor:
        return x.to(getattr(torch, dtype) if isinstance(dtype, str) else dtype)

    def transpose(self, x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
        return x.t() if axes is None else x.permute(axes)

    def take(self, matrix: Tensor, indices: Tensor, axis: Literal[0]) -> Tensor:
        return torch.embedding(matrix, indices)

    def invert_permutations(self, permutations: Tensor) -> Tensor:
        if not self.is_exporting_trace():
            return super().invert_permutations(permutations)
        columns = ops.arange(permutations.shape[1], dtype="int32")  # litert-torch cannot `argsort`.
        is_match = self.cast(permutations[:, None] == columns[:, None], "int32")
        return self.cast(self.sum(is_match * columns, axis=-1), "int32")

    def is_exporting_trace(self) -> bool:
        return bool(torch.compiler.is_exporting() or torch.jit.is_tracing())

    def compile_function(self, function: TensorFunction) -> TensorFunction:
        # `torch.compile` would unroll the loops, and recompile for each sequence length.
        return torch.compiler.disable(function)

    def disable_autocast(self, x: Tensor) -> AbstractContextManager[Any]:
        device_type = x.device.type
        if torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type):
            return torch.autocast(device_type, enabled=False)
        return nullcontext()

    def call_fused(self, forward: Pass, backward: Pass, x: Tensor) -> Tensor:
        if x.requires_grad and is_untraced(x):
            return FusedFunction.apply(x, forward, backward, self.disable_autocast)
        return forward(x, {})

    def prefers_blockwise(self, x: Tensor) -> bool:
        return _is_large_on_cpu(x)

    def get_constant(self, value: float, like: Tensor) -> Any:
        # PyTorch would convert a Python number to a tensor twice.
        return _create_constant(value, like.dtype, like.device) if is_eager(like) else value

    def get_identity(self, size: int, scale: Any, like: Tensor) -> Tensor:
        if is_eager(like):
            return _create_identity(size, scale, like.dtype, like.device)
        return torch.eye(size, dtype=like.dtype, device=like.device)[:, :, None] * scale

    def matmul_into(self, a: Tensor, b: Tensor, buffer: Tensor) -> Tensor:
        # A new tensor is seldom in the CPU's cache, and its pages may be unmapped.
        if buffer is not None and _is_large_on_cpu(buffer) and buffer.is_contiguous():
            shape = (*a.shape[:-1], b.shape[-1])
            if buffer.numel() == math.prod(shape) and all(map(_is_writable, (a, b, buffer))):
                return torch.matmul(a, b, out=buffer.view(shape))
        return a @ b

    def zero_masked(self, x: Tensor, mask: Tensor, overwrite: bool = False) -> Tensor:
        if not (x.is_cpu and _is_writable(x)):
            return torch.where(mask, x, 0.0)
        # On a CPU, `where` is not vectorized. An integer product also clears the bits of a NaN.
        bits = x.view(_INTEGER_DTYPES[x.dtype])
        return (bits.mul_(mask) if overwrite else bits * mask).view(x.dtype)

    def add_product(self, total: Tensor, a: Tensor, b: Tensor, overwrite: bool = False) -> Tensor:
        return total.addcmul_(a, b) if overwrite else torch.addcmul(total, a, b)

    def sum_squares(self, x: Tensor, overwrite: bool = False) -> Tensor:
        return (x.mul_(x) if overwrite and _is_writable(x) else x * x).sum(0, keepdim=True)

    def sample_normal(self, shape: Shape, seed: keras.random.SeedGenerator, like: Tensor) -> Tensor:
        if (state := _get_writable_value(seed.state)) is None:
            return super().sample_normal(shape, seed, like)
        # The stream of `keras.random.normal`, in a third of its operations.
        generator = torch.Generator(like.device).manual_seed(sum(state.tolist()) & 0xFFFFFFFF)
        state.add_(_create_constant((0, 1), state.dtype, state.device))
        normals = torch.randn(shape, generator=generator, dtype=torch.float32, device=like.device)
        return normals if like.dtype == torch.float32 else normals.to(like.dtype)

    def update_variable(
        self, variable: keras.Variable, decay: Any, increment: Any, weight: Any = 1
    ) -> None:
        if (value := _get_writable_value(variable)) is None:
            super().update_variable(variable, decay, increment, weight)
        elif isinstance(increment, float):
            constant = _create_constant(weight * increment, value.dtype, value.device)
            torch.add(constant, value, alpha=decay, out=value)
        else:
            value.mul_(_create_constant(decay, value.dtype, value.device))
            value.add_(increment, alpha=weight)


def _is_large_on_cpu(x: Tensor) -> bool:
    return bool(x.is_cpu and x.numel() >= MIN_LARGE_SIZE)


def _is_writable(x: Tensor) -> bool:
    """Return whether operations on `x` need no derivative, and can therefore work in place."""
    return not x.requires_grad and is_untraced(x)


def _get_writable_value(variable: keras.Variable) -> Tensor:
    """Return the tensor of `variable` if modifying it is equivalent to `assign`, or else None."""
    if is_in_stateless_scope():
        return None
    value = variable.value
    return value if is_eager(value) and not value.requires_grad else None


@functools.lru_cache
@torch.inference_mode(False)  # Autograd cannot save an inference tensor.
def _create_constant(value: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(value, dtype=dtype, device=device)


@functools.lru_cache
@torch.inference_mode(False)
def _create_identity(size: int, scale: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.eye(size, dtype=dtype, device=device)[:, :, None] * scale
