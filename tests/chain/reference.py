"""A chain's distribution by enumerating every path, and by a plain recursion for long ones."""

from itertools import product

import numpy as np
from scipy.special import logsumexp


class EnumeratedChain:
    """One sequence, with `scores` of shape `(steps, tags)`. Minus infinity forbids."""

    def __init__(self, scores, transitions):
        step_count, tags = scores.shape
        self.paths = np.array(list(product(range(tags), repeat=step_count)), int)
        totals = scores[np.arange(step_count), self.paths].sum(axis=1)
        totals += transitions[self.paths[:, :-1], self.paths[:, 1:]].sum(axis=1)
        self.log_partition = logsumexp(totals)
        self.log_p = totals - self.log_partition
        self.marginals = np.einsum("p,ptk->tk", np.exp(self.log_p), np.eye(tags)[self.paths])
        self.best = self.paths[self.log_p.argmax()]

    def get_log_likelihood(self, tags):
        return self.log_p[(self.paths == tags).all(axis=1)].item()

    def compute_penalty(self, variances):
        return 0.5 * (self.marginals * (1 - self.marginals) * variances).sum()


def run_forward_backward(scores, transitions):
    """Return the log partition function, the marginals and the best path's score."""
    forward, backward, best = scores.copy(), np.zeros_like(scores), scores[0]
    for t in range(1, len(scores)):
        forward[t] += np.logaddexp.reduce(forward[t - 1][:, None] + transitions, axis=0)
        backward[-t - 1] = np.logaddexp.reduce(transitions + scores[-t] + backward[-t], axis=1)
        best = (best[:, None] + transitions).max(axis=0) + scores[t]
    total = logsumexp(forward[-1])
    return total, np.exp(forward + backward - total), best.max()


def estimate_directional_derivative(function, x, direction, step=1e-5):
    """The derivative of `function` at `x` along `direction`, by central differences."""
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)


def estimate_gradient(function, x):
    """The gradient of `function` at `x`, by central differences."""
    directions = np.eye(x.size).reshape(x.size, *x.shape)
    return np.reshape(
        [estimate_directional_derivative(function, x, direction) for direction in directions],
        x.shape,
    )
