"""Marginals, the best path and their derivatives, each in `steps * tags**2` time."""

from collections.abc import Callable
from typing import Any, NamedTuple

from keras_asni._chain.conditionals import LogConditionals, ScaledConditionals, compute_softmax
from keras_asni._chain.namespaces import ArrayNamespace
from keras_asni._types import Tensor

type Conditionals = ScaledConditionals | LogConditionals

FORBIDDEN = -1e30
"""The score of a forbidden transition. It is finite, so differences of scores are not NaN."""


class Chain(NamedTuple):
    """A batch of distributions `p(y) ~ exp(sum_t scores[t, y_t] + transitions[y_(t-1), y_t])`.

    Attributes:
        xp: The array namespace, `NUMPY` or `KERAS`.
        scores: Of shape `(steps, batch, tags)`, and finite in the padding too.
        transitions: Of shape `(tags, tags)`, from the row's tag to the column's.
        mask: Booleans of shape `(steps, batch, 1)`. Padding comes after a sequence's end.
    """

    xp: ArrayNamespace
    scores: Tensor
    transitions: Tensor
    mask: Tensor

    def decode_best_path(self) -> Tensor:
        """Return Viterbi's tags, of shape `(steps, batch)`, with -1 in the padding."""
        xp, scores, transitions, mask = self
        incoming, pair_scores = xp.transpose(transitions), transitions[:, :, None]

        def extend_paths(best: Tensor, scores: Tensor) -> Tensor:
            best = best - xp.max(best, axis=0)  # Prevents precision loss on long sequences.
            return xp.max(best[:, None] + pair_scores, axis=0) + scores

        def backtrack(following: Tensor, best: Tensor, has_next: Tensor) -> Tensor:
            next_scores = xp.take(incoming, xp.argmax(following, axis=-1), axis=0)
            return xp.where(has_next, best + next_scores, best)

        scores = xp.swapaxes(scores, 1, 2)  # Reducing over axis 0 is fastest.
        best = xp.swapaxes(xp.accumulate(extend_paths, scores[0], [scores[1:]]), 1, 2)
        conditioned = xp.accumulate(backtrack, best[-1], [best[:-1], mask[1:]], reverse=True)
        return xp.where(mask[..., 0], xp.argmax(conditioned, axis=-1), -1)


class Posterior:
    """The forward-backward algorithm on a chain.

    Attributes:
        log_norms: Of shape `(steps, batch)`. Its sum over the steps is the log partition function.
        marginals: `p(y_t = b)`, shaped like the scores, with zeros in the padding.
    """

    def __init__(self, chain: Chain) -> None:
        xp, scores, transitions, mask = self.chain = chain
        maximum = xp.max(scores, axis=-1, keepdims=True)
        scores = scores - maximum
        is_last = mask & ~xp.concatenate([mask[1:], xp.zeros_like(mask[:1])])
        norms, filtered, self._inverse, self._is_exact = ScaledConditionals.run_forward(
            xp, scores, transitions, mask
        )

        if xp.is_exporting_trace():  # It records one branch, which must be valid for any scores.
            self._is_exact = False

        def run_scaled() -> tuple[Tensor, ...]:
            conditionals = ScaledConditionals(xp, transitions, filtered, self._inverse)
            return norms, filtered, _solve_backward(conditionals, xp.where(is_last, filtered, 0.0))

        def run_in_log_space() -> tuple[Tensor, ...]:
            norms, log_filtered = LogConditionals.run_forward(xp, scores, transitions)
            final_marginals = xp.where(is_last, compute_softmax(xp, log_filtered, -1), 0.0)
            return (
                norms,
                log_filtered,
                _solve_backward(LogConditionals(xp, transitions, log_filtered), final_marginals),
            )

        log_norms, self._filtered, self.marginals = xp.cond(
            self._is_exact, run_scaled, run_in_log_space
        )
        self.log_norms = xp.where(mask, log_norms + maximum, 0.0)[..., 0]

    def _apply_to_conditionals(self, function: Callable[[Conditionals], Any]) -> Any:
        xp, _, transitions, _ = self.chain
        return xp.cond(
            self._is_exact,
            lambda: function(ScaledConditionals(xp, transitions, self._filtered, self._inverse)),
            lambda: function(LogConditionals(xp, transitions, self._filtered)),
        )

    def compute_expected_counts(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return the expected counts of tags and of transitions, with each sequence weighted.

        They are the gradients of `sum(weights * log partition)` in the scores and the transitions.
        """
        weighted = self.marginals * weights[:, None]
        return weighted, self._apply_to_conditionals(
            lambda conditionals: conditionals.sum_pairs(weighted[1:])
        )

    def compute_covariances(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the covariances of those counts with `sum_t values[t, y_t]`.

        They are the gradients of `sum(values * marginals)` in the scores and the transitions.
        """
        xp, marginals = self.chain.xp, self.marginals
        values = values - xp.matmul(marginals * values, xp.ones_like(self.chain.transitions[:, :1]))

        def run_recurrences(conditionals: Conditionals) -> tuple[Tensor, Tensor]:
            def advance_state(past: Tensor, values: Tensor, *step_inputs: Tensor) -> Tensor:
                return values + conditionals.propagate_forward(past, *step_inputs)

            # past = E[sum up to t | y_t], and future = p(y_t) * E[sum from t onward | y_t].
            past = xp.accumulate(advance_state, values[0], [values[1:], *conditionals.step_inputs])
            future = _solve_backward(conditionals, marginals * values)
            return (
                marginals * (past - values) + future,
                conditionals.sum_pairs(marginals[1:], past[:-1])
                + conditionals.sum_pairs(future[1:]),
            )

        result: tuple[Tensor, Tensor] = self._apply_to_conditionals(run_recurrences)
        return result

    @property
    def curvatures(self) -> Tensor:
        """The log partition function's second derivative in each score.

        Independent noise of variance `v` on a score adds `curvature * v / 2` to the expected loss,
        to second order. The sum of those terms is the noising penalty.
        """
        return self.marginals * (1 - self.marginals)

    def compute_penalty_gradients(self, variances: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gradients of `sum(curvatures * variances) / 2`, as `covariances` does."""
        return self.compute_covariances((0.5 - self.marginals) * variances)


def _solve_backward(conditionals: Conditionals, sources: Tensor) -> Tensor:
    """Solve `x_t = sources_t + P_t @ x_(t+1)`."""

    def advance_state(following: Tensor, source: Tensor, *step_inputs: Tensor) -> Tensor:
        return source + conditionals.propagate_backward(following, *step_inputs)

    return conditionals.xp.accumulate(
        advance_state, sources[-1], [sources[:-1], *conditionals.step_inputs], reverse=True
    )
