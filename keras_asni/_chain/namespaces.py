"""The array namespace that a chain needs, and its implementation for NumPy."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from keras_asni._namespaces.base import Namespace, TensorFunction
from keras_asni._types import Tensor


class ArrayNamespace(Protocol):
    """The operations that chain inference uses. The array functions have NumPy's signatures."""

    all: TensorFunction
    any: TensorFunction
    arange: TensorFunction
    concatenate: TensorFunction
    cumsum: TensorFunction
    exp: TensorFunction
    log: TensorFunction
    max: TensorFunction
    ones_like: TensorFunction
    reshape: TensorFunction
    sum: TensorFunction
    swapaxes: TensorFunction
    take: TensorFunction
    transpose: TensorFunction
    where: TensorFunction
    zeros_like: TensorFunction

    def argmax(self, x: Tensor, axis: int) -> Tensor:
        """Return the index of the first maximum along `axis`."""

    def logsumexp(self, x: Tensor, axis: int, keepdims: bool) -> Tensor:
        """Return `log(sum(exp(x)))` along `axis`, without overflow."""

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """Return `a @ b` at the full precision of the dtype.

        On a GPU, JAX and TensorFlow default to a 10-bit mantissa, and a chain compounds that
        error at every step.
        """

    def accumulate(
        self,
        step: TensorFunction,
        initial: Tensor,
        sequences: Sequence[Tensor],
        reverse: bool = False,
    ) -> Tensor:
        """Stack `initial` and each `step(state, *elements)`. `reverse` puts `initial` last."""

    def sum_terms(self, term: TensorFunction, zero: Tensor, sequences: Sequence[Tensor]) -> Tensor:
        """Sum `term(*elements)` over axis 0, with one term in memory at a time."""

    def cond(
        self, predicate: Tensor, true_fn: Callable[[], Any], false_fn: Callable[[], Any]
    ) -> Any:
        """Return `true_fn()` if `predicate` is true, and `false_fn()` otherwise."""

    def is_exporting_trace(self) -> bool:
        """Return whether an export is recording the Python loops and branches of one call."""


class _NumPyNamespace(Namespace):
    def logsumexp(self, x: Tensor, axis: int, keepdims: bool) -> Tensor:
        from scipy.special import logsumexp  # `import keras_asni` does not load SciPy.

        return logsumexp(x, axis=axis, keepdims=keepdims)


NUMPY: ArrayNamespace = _NumPyNamespace(np)
