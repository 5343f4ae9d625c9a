"""A chain's loss, marginals and best path as Keras functions, with the steps on axis 0.

The gradients are explicit recurrences. Automatic differentiation of the loops would fail under
TensorFlow's XLA, and would store a `(batch, tags, tags)` tensor for every step.
"""

from typing import Any, NoReturn

import keras
from keras import ops

from keras_asni._chain import Chain, Posterior
from keras_asni._namespaces import KERAS as xp
from keras_asni._types import Tensor


@xp.compile_function
@ops.custom_gradient
def compute_losses(
    scores: Tensor, transitions: Tensor, variances: Tensor, one_hot_tags: Tensor, mask: Tensor
) -> Any:
    """Return each sequence's negative log-likelihood plus its noising penalty.

    `one_hot_tags` holds one-hot tags, with zeros in the padding and in an unlabeled sequence.
    """
    posterior = Posterior(Chain(xp, scores, transitions, mask))
    is_labeled, curvatures = xp.sum(one_hot_tags[0], axis=-1), posterior.curvatures
    transition_scores = xp.concatenate(
        [xp.zeros_like(one_hot_tags[:1]), xp.matmul(one_hot_tags[:-1], transitions)]
    )
    terms = 0.5 * curvatures * variances - one_hot_tags * (scores + transition_scores)
    # Each step's large terms cancel before the steps are added up.
    values = xp.sum(xp.sum(terms, axis=-1) + posterior.log_norms * is_labeled, axis=0)

    def compute_gradients(*args: Tensor, upstream: Tensor = None) -> tuple[Tensor, ...]:
        with xp.disable_autocast(scores):
            return backpropagate(args[0] if upstream is None else upstream)

    def backpropagate(weights: Tensor) -> tuple[Tensor, ...]:
        d_scores, d_transitions = posterior.compute_expected_counts(weights * is_labeled)
        weights, flat_shape = weights[:, None], (-1, one_hot_tags.shape[-1])
        weighted = one_hot_tags * weights
        pair_counts = xp.matmul(
            xp.transpose(xp.reshape(one_hot_tags[:-1], flat_shape)),
            xp.reshape(weighted[1:], flat_shape),
        )
        likelihood_gradients = d_scores - weighted, d_transitions - pair_counts

        def add_penalty_gradients() -> tuple[Tensor, Tensor]:
            penalty_d_scores, penalty_d_transitions = posterior.compute_penalty_gradients(
                variances * weights
            )
            return likelihood_gradients[0] + penalty_d_scores, likelihood_gradients[
                1
            ] + penalty_d_transitions

        gradients = xp.cond(
            xp.any(variances > 0), add_penalty_gradients, lambda: likelihood_gradients
        )
        return *gradients, curvatures * (0.5 * weights), None, None

    return values, compute_gradients


def compute_marginals(scores: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
    """Return each tag's probability at each step, with zeros in the padding."""
    if xp.is_exporting_trace():  # TorchScript cannot export the body of a custom gradient.
        return Posterior(Chain(xp, scores, transitions, mask)).marginals
    return _compute_differentiable_marginals(scores, transitions, mask)


@xp.compile_function
@ops.custom_gradient
def _compute_differentiable_marginals(scores: Tensor, transitions: Tensor, mask: Tensor) -> Any:
    posterior = Posterior(Chain(xp, scores, transitions, mask))

    def compute_gradients(*args: Tensor, upstream: Tensor = None) -> tuple[Tensor, ...]:
        values = ops.convert_to_tensor(args[0] if upstream is None else upstream, sparse=False)
        with xp.disable_autocast(scores):
            return *posterior.compute_covariances(values), None

    return posterior.marginals, compute_gradients


@xp.compile_function
def decode_best_path(scores: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
    return Chain(
        xp, xp.stop_gradient(scores), xp.stop_gradient(transitions), mask
    ).decode_best_path()


def forbid_gradient(path: Tensor, scores: Tensor) -> Tensor:
    """Return `path`, with a gradient function that raises instead of returning zeros."""

    def raise_error(*args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(
            "A CRF's best path has no gradient. Compile with `loss=CRFLoss()`, or use "
            '`returns="marginals"` for another loss or for layers that follow the CRF.'
        )

    # Its `custom_gradient` calls the rule even if it is unused.
    if keras.backend.backend() == "jax":
        import jax

        guard = jax.custom_vjp(lambda path, scores: path)
        guard.defvjp(lambda path, scores: (path, None), raise_error)
        return guard(path, scores)
    return ops.custom_gradient(lambda path, scores: (ops.copy(path), raise_error))(path, scores)
