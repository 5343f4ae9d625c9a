"""The forward pass, and its backward conditionals `P_t[a, b] = p(y_t = a | y_(t+1) = b)`.

Given `y_(t+1)`, `y_t` is independent of all later tags, so the marginals and all derivatives are
linear recurrences in `P_t`.

Two classes implement one interface. `ScaledConditionals` is fast and detects underflow.
`LogConditionals` is accurate for any scores. Neither stores more than one `(batch, tags, tags)`.
"""

from typing import Any

import keras
import numpy as np

from keras_asni._chain.namespaces import ArrayNamespace
from keras_asni._types import Tensor


class ScaledConditionals:
    """`P_t[a, b] = filtered_t[a] * exp(transitions[a, b]) * inverse_t[b]`: matrix products only."""

    def __init__(
        self, xp: ArrayNamespace, transitions: Tensor, filtered: Tensor, inverse: Tensor
    ) -> None:
        self.xp, self.step_inputs = xp, (filtered[:-1], inverse)
        self.matrix = xp.exp(transitions - xp.max(transitions))
        self.transposed = xp.transpose(self.matrix)

    @staticmethod
    def run_forward(
        xp: ArrayNamespace, scores: Tensor, transitions: Tensor, mask: Tensor
    ) -> tuple[Any, ...]:
        """Return each step's log normalizer, `filtered`, `inverse`, and whether they are exact."""
        maximum = xp.max(transitions)
        matrix, weights = xp.exp(transitions - maximum), xp.exp(scores)
        ones = xp.ones_like(matrix[:, :1])  # On a short axis, `matmul` is faster than `sum`.

        def advance_state(filtered: Tensor, weights: Tensor) -> Tensor:
            joint = xp.matmul(filtered, matrix) * weights
            return joint / xp.matmul(joint, ones)

        first_norm = xp.matmul(weights[0], ones)
        filtered = xp.where(
            mask, xp.accumulate(advance_state, weights[0] / first_norm, [weights[1:]]), 0.0
        )
        predicted = xp.where(mask[1:], xp.matmul(filtered[:-1], matrix), 1.0)
        norms = xp.concatenate([first_norm[None], xp.matmul(predicted * weights[1:], ones)])
        # Underflow changes each term of `predicted * norms` by at most `tiny`. Above the threshold,
        # that is below rounding error, and products with `inverse` cannot overflow.
        tiny = float(np.finfo(keras.backend.standardize_dtype(scores.dtype)).tiny)
        is_exact = xp.all(predicted * norms[:-1] > tiny ** (2 / 3))
        log_norms = xp.concatenate([xp.log(norms[:1]), xp.log(norms[1:]) + maximum])
        return log_norms, filtered, 1 / predicted, is_exact

    def propagate_backward(self, following: Tensor, filtered: Tensor, inverse: Tensor) -> Tensor:
        """Return `P @ following`."""
        return filtered * self.xp.matmul(following * inverse, self.transposed)

    def propagate_forward(self, preceding: Tensor, filtered: Tensor, inverse: Tensor) -> Tensor:
        """Return `preceding @ P`."""
        return self.xp.matmul(preceding * filtered, self.matrix) * inverse

    def sum_pairs(self, following: Tensor, preceding: Tensor = None) -> Tensor:
        """Return the sum of `preceding_t[a] * P_t[a, b] * following_t[b]` over steps and batch."""
        xp, (filtered, inverse), flat_shape = self.xp, self.step_inputs, (-1, self.matrix.shape[0])
        left = xp.reshape(filtered if preceding is None else filtered * preceding, flat_shape)
        return self.matrix * xp.matmul(
            xp.transpose(left), xp.reshape(following * inverse, flat_shape)
        )


class LogConditionals:
    """`P_t[:, b] = softmax(log_filtered_t + transitions[:, b])`, recomputed at each use."""

    def __init__(self, xp: ArrayNamespace, transitions: Tensor, log_filtered: Tensor) -> None:
        self.xp, self.transitions, self.step_inputs = xp, transitions, (log_filtered[:-1],)

    @staticmethod
    def run_forward(
        xp: ArrayNamespace, scores: Tensor, transitions: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return each step's log normalizer, and `log_filtered`."""

        def advance_state(joint: Tensor, scores: Tensor) -> Tensor:
            log_filtered = joint - xp.logsumexp(joint, axis=-1, keepdims=True)
            pair_scores = log_filtered[:, :, None] + transitions
            return xp.logsumexp(pair_scores, axis=1, keepdims=False) + scores

        joint = xp.accumulate(advance_state, scores[0], [scores[1:]])
        log_norms = xp.logsumexp(joint, axis=-1, keepdims=True)
        return log_norms, joint - log_norms

    def _compute_matrix(self, log_filtered: Tensor) -> Tensor:
        return compute_softmax(self.xp, log_filtered[:, :, None] + self.transitions, 1)

    def propagate_backward(self, following: Tensor, log_filtered: Tensor) -> Tensor:
        return self.xp.sum(self._compute_matrix(log_filtered) * following[:, None], axis=2)

    def propagate_forward(self, preceding: Tensor, log_filtered: Tensor) -> Tensor:
        return self.xp.sum(self._compute_matrix(log_filtered) * preceding[:, :, None], axis=1)

    def sum_pairs(self, following: Tensor, preceding: Tensor = None) -> Tensor:
        def compute_term(preceding: Tensor, following: Tensor, log_filtered: Tensor) -> Tensor:
            return xp.sum(
                preceding[:, :, None] * self._compute_matrix(log_filtered) * following[:, None],
                axis=0,
            )

        xp = self.xp
        preceding = xp.ones_like(following) if preceding is None else preceding
        return xp.sum_terms(
            compute_term, xp.zeros_like(self.transitions), [preceding, following, *self.step_inputs]
        )


def compute_softmax(xp: ArrayNamespace, x: Tensor, axis: int) -> Tensor:
    weights = xp.exp(x - xp.max(x, axis=axis, keepdims=True))
    return weights / xp.sum(weights, axis=axis, keepdims=True)
