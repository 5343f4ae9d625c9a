"""The increase in a linear model's expected loss that input noise causes.

The scores are `s = (x * r) @ W` with `r ~ N(1, Sigma)`. To second order, a loss rises by
`0.5 * trace(Hessian(s) @ Cov(s))`, whatever the label (Wager, Wang and Liang, 2013). Each function
here returns that term for one loss, per row, from `variances[i, k] = Var(s[i, k])`.

`xp` is the array namespace: `keras.ops` or `numpy`.
"""

from collections.abc import Callable
from typing import Protocol

from keras_asni._types import Tensor


class SupportsSum(Protocol):
    """An array namespace with NumPy's `sum`."""

    @property
    def sum(self) -> Callable[..., Tensor]: ...


def compute_squared_error_penalty(xp: SupportsSum, variances: Tensor) -> Tensor:
    """Return the penalty for summed squared error, which is exact (Khalfaoui et al., Lemma 1)."""
    return xp.sum(variances, axis=-1)


def compute_logistic_penalty(xp: SupportsSum, p: Tensor, variances: Tensor) -> Tensor:
    """Return the penalty for the sum of binary cross-entropies, where `p = sigmoid(s)`."""
    return 0.5 * xp.sum(p * (1 - p) * variances, axis=-1)


def compute_softmax_penalty(
    xp: SupportsSum, p: Tensor, variances: Tensor, shared: Tensor
) -> Tensor:
    """Return the penalty for the cross-entropy of `p = softmax(s)`.

    `shared[i]` is the variance of `p[i] @ s[i]` at fixed `p`: the part of the noise that moves all
    scores together, and so changes no probability.
    """
    return 0.5 * (xp.sum(p * variances, axis=-1) - shared)


def compute_independent_variances(squares: Tensor, kernel: Tensor) -> Tensor:
    """Return `variances` for a diagonal `Sigma`, where `squares = x**2 * diag(Sigma)`."""
    return squares @ (kernel * kernel)
