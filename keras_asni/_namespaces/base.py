"""An array library, extended with the operations whose best form depends on the backend."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import keras
import numpy as np

from keras_asni._types import Residuals, Shape, Tensor

MIN_LARGE_SIZE = 2**17
"""Minimum element count at which a CPU's time is in arithmetic rather than in dispatch."""

type TensorFunction = Callable[..., Tensor]

type Pass = Callable[[Tensor, Residuals], Tensor]
"""A function's forward pass, which fills the residuals, or its backward pass, which reads them."""


class Namespace:
    """A namespace with Python control flow. Other attributes come from `library`."""

    is_traced = False

    def __init__(self, library: Any) -> None:
        self._library = library

    def __getattr__(self, name: str) -> Any:
        return getattr(self._library, name)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b

    def invert_permutations(self, permutations: Tensor) -> Tensor:
        """Return the inverse of each row of `permutations`, as int32."""
        return self.cast(self.argsort(permutations, axis=1), "int32")

    def accumulate(
        self,
        step: TensorFunction,
        initial: Tensor,
        sequences: Sequence[Tensor],
        reverse: bool = False,
    ) -> Tensor:
        order = slice(None, None, -1 if reverse else 1)
        states = [initial]
        for elements in list(zip(*sequences, strict=True))[order]:
            states.append(step(states[-1], *elements))
        return self.stack(states[order])

    def sum_terms(self, term: TensorFunction, zero: Tensor, sequences: Sequence[Tensor]) -> Tensor:
        return sum(map(term, *sequences), zero)

    def cond(
        self, predicate: Tensor, true_fn: Callable[[], Any], false_fn: Callable[[], Any]
    ) -> Any:
        return true_fn() if predicate else false_fn()

    def is_exporting_trace(self) -> bool:
        return False

    def compile_function(self, function: TensorFunction) -> TensorFunction:
        """Prepare a function of tensors that contains loops for repeated calls."""
        return function

    def disable_autocast(self, x: Tensor) -> AbstractContextManager[Any]:
        """Return a context in which operations on the device of `x` keep their input dtype."""
        return nullcontext()

    def call_fused(self, forward: Pass, backward: Pass, x: Tensor) -> Tensor:
        """Return `forward(x)`. A backend with no compiler computes the gradient with `backward`.

        `forward` can run again for a higher derivative, and must then return the same result.
        """
        return forward(x, {})

    def prefers_blockwise(self, x: Tensor) -> bool:
        """Return whether less arithmetic on `x` is worth several more operations."""
        return False

    def get_constant(self, value: float, like: Tensor) -> Any:
        """Return the fastest form of `value` for arithmetic with `like`."""
        return value

    def get_identity(self, size: int, scale: Any, like: Tensor) -> Tensor:
        """Return `scale * eye(size)[:, :, None]`, with the dtype of `like`. Do not modify it."""
        dtype = keras.backend.standardize_dtype(like.dtype)
        return self.convert_to_tensor(np.eye(size, dtype=dtype)[:, :, None], dtype) * scale

    def copysign(self, magnitude: Tensor, x: Tensor) -> Tensor:
        """Return the non-negative `magnitude` with the signs of `x`."""
        return self.sign(x) * magnitude

    def matmul_into(self, a: Tensor, b: Tensor, buffer: Tensor) -> Tensor:
        """Return `a @ b`. This can reuse `buffer`, which is None or a tensor of unneeded values."""
        return a @ b

    def zero_masked(self, x: Tensor, mask: Tensor, overwrite: bool = False) -> Tensor:
        """Return `x` with 0 where `mask` is false, even at a NaN. `overwrite` can reuse `x`."""
        return self.where(mask, x, 0.0)

    def add_product(self, total: Tensor, a: Tensor, b: Tensor, overwrite: bool = False) -> Tensor:
        """Return `total + a * b`. `overwrite` can reuse `total`."""
        return total + a * b

    def sum_squares(self, x: Tensor, overwrite: bool = False) -> Tensor:
        """Sum `x**2` over axis 0, and keep that axis. `overwrite` can reuse `x`."""
        return self.sum(x * x, axis=0, keepdims=True)

    def sample_normal(self, shape: Shape, seed: keras.random.SeedGenerator, like: Tensor) -> Tensor:
        """Return standard normal variates with the dtype of `like`, and advance `seed`."""
        # JAX cannot draw in float64 under Keras's "explicit_x64" mode, and float32 suffices.
        normals = keras.random.normal(shape, dtype="float32", seed=seed)
        return normals if normals.dtype == like.dtype else self.cast(normals, like.dtype)

    def update_variable(
        self, variable: keras.Variable, decay: Any, increment: Any, weight: Any = 1
    ) -> None:
        """Assign `decay * variable + weight * increment` to `variable`."""
        variable.assign(variable.value * decay + increment * weight)
