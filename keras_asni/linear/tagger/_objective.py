"""The objective of `CRFTagger`, with its gradient and a preconditioner."""

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from keras_asni.linear._matrices import replace_values
from keras_asni.linear._optimize import MIN_FLOAT32_TOL, Vector
from keras_asni.linear.tagger._batches import BatchLayout

MAX_SIZE = 200_000_000
"""Maximum of `tag_count * max(feature_count, token_count, tag_count)`."""


class TaggerObjective:
    """The weighted negative log-likelihood, plus the noising penalty, plus `l2 / 2 * |w|**2`.

    Features with the same value at every token have the same weights throughout a fit, and most
    rare features have such duplicates. Each group of duplicates is one column, whose weights are
    the group's sum. The parameter vector holds those sums, then the transitions. An evaluation
    computes in the dtype of that vector.

    Args:
        features: One row for each token, sentence after sentence.
        lengths: Each sentence's token count.
        tags: Each token's tag index. It is arbitrary in an unlabeled sentence.
        weights: Each sentence's weight in the likelihood: 0 if it is unlabeled.
        noise_weights: Each sentence's weight in the penalty.
        lam: The variance of the noise.
        l2: The strength of the L2 term.
        min_freq: Fix at 0 the weight of each feature-tag or tag-tag pair of lower frequency.
    """

    def __init__(
        self,
        features: scipy.sparse.csr_array,
        lengths: NDArray[np.intp],
        tags: NDArray[np.intp],
        weights: Vector,
        noise_weights: Vector,
        lam: float,
        l2: float,
        min_freq: float = 0,
    ) -> None:
        self.tag_count = tag_count = int(tags.max()) + 1
        if max(*features.shape, tag_count) * tag_count > MAX_SIZE:
            raise ValueError(
                f"{tag_count:,} tags times {features.shape[1]:,} features or {len(tags):,} tokens "
                f"is over the limit of {MAX_SIZE:,}. Check `y`, raise `min_freq`, or use less data."
            )
        self.weights, self.noise_weights, self.lam, self.l2 = weights, noise_weights, lam, l2
        self.groups, columns, multiplicities = _find_duplicate_columns(features)
        self.inverse_multiplicities, self.size = (
            1 / multiplicities[:, None],
            (len(columns) + tag_count) * tag_count,
        )
        self.batches = BatchLayout(lengths, tag_count)
        self.features = self.batches.arrange_rows(features[:, columns])
        self.features.sum_duplicates()
        self.squares = self.features if (self.features.data == 1).all() else self.features.power(2)
        counts = np.bincount(self.features.indices, minlength=len(columns))
        self.mean_squares = (self.squares.sum(axis=0) / np.maximum(counts, 1))[:, None]

        self.gold = self.batches.token_rows * tag_count + tags  # Indices of the flattened scores.
        self.gold_weights = np.repeat(weights, lengths)
        successors = np.flatnonzero(np.diff(np.repeat(np.arange(len(lengths)), lengths)) == 0) + 1
        self.gold_pairs = np.zeros((tag_count, tag_count))
        np.add.at(
            self.gold_pairs, (tags[successors - 1], tags[successors]), self.gold_weights[successors]
        )
        ends = lengths.cumsum()[lengths > 0]
        self._boundary_rows = self.batches.token_rows[np.append(ends - 1, [0, *ends[:-1]])]
        self._fixed_indices = np.empty(0, np.intp)
        if min_freq:
            counts = count_feature_tag_pairs(features[:, columns], tags, self.gold_weights)
            frequencies = np.vstack([counts.toarray(), self.gold_pairs])
            self._fixed_indices = np.flatnonzero(frequencies < min_freq)

    def create_initial_point(self, tol: float) -> Vector:
        """Return the tags' Markov chain, in float32 if that is precise enough to reach `tol`."""
        # With little L2 or extreme scales, the scores can exceed the range of float32's `exp`.
        scales = np.concatenate([self.mean_squares[:, 0], [self.weights.max(), self.l2]])
        is_moderate = 1e-8 < scales.min() <= max(scales.max(), self.lam) < 1e8
        is_regularized = self.l2 >= 0.01 * self.weights.mean()
        uses_float32 = tol >= MIN_FLOAT32_TOL and is_moderate and is_regularized
        vector = np.zeros(self.size)
        counts = self.gold_pairs + 0.5 * self.weights.mean() + self.l2
        log_probabilities = np.log(counts / counts.sum(axis=1, keepdims=True))
        self._split_parameters(vector)[1][...] = log_probabilities - log_probabilities.mean()
        vector[self._fixed_indices] = 0
        return vector.astype(np.float32) if uses_float32 else vector

    def _split_parameters(self, vector: Vector) -> tuple[Vector, Vector]:
        matrix = vector.reshape(-1, self.tag_count)
        return matrix[: -self.tag_count], matrix[-self.tag_count :]

    def unpack_weights(self, vector: Vector) -> tuple[Vector, Vector]:
        """Return the weights of each feature and tag, and the transitions."""
        sums, transitions = self._split_parameters(vector)
        return (sums * self.inverse_multiplicities)[self.groups], transitions.astype(np.float64)

    def __call__(self, vector: Vector) -> tuple[float, Vector]:
        (sums, transitions), gradient = self._split_parameters(vector), np.empty_like(vector)
        d_sums, d_transitions = self._split_parameters(gradient)
        features, squares = (
            replace_values(matrix, matrix.data.astype(vector.dtype, copy=False))
            for matrix in (self.features, self.squares)
        )
        states = np.multiply(sums, self.inverse_multiplicities.astype(vector.dtype), out=d_sums)
        scores = features @ sums
        value = 0.5 * self.l2 * float(np.vdot(sums, states) + np.vdot(transitions, transitions))
        value -= scores.take(self.gold) @ self.gold_weights + np.vdot(transitions, self.gold_pairs)
        d_transitions[...] = self.l2 * transitions
        # Each batch overwrites `scores` with its gradient, and `variances` with the curvatures.
        variances = squares @ (sums * states) if self.lam else np.empty_like(scores)
        d_scores, curvatures, pair_counts = scores, variances, np.zeros(transitions.shape)
        for batch in self.batches:
            weights = self.weights[batch.sentences]
            noise_weights = self.noise_weights[batch.sentences, None].astype(vector.dtype)
            posterior = batch.compute_posterior(scores, transitions)
            value += posterior.log_norms.sum(axis=0, dtype=np.float64) @ weights
            counts, pairs = posterior.compute_expected_counts(weights.astype(vector.dtype))
            pair_counts += pairs
            curvature = np.abs(posterior.curvatures)  # A marginal can round to over 1.
            if self.lam:
                variance = batch.get_view(variances) * (self.lam * noise_weights)
                value += 0.5 * float(np.vdot(curvature, variance))
                by_scores, by_transitions = posterior.compute_penalty_gradients(variance)
                counts += by_scores
                d_transitions += by_transitions
            batch.get_view(d_scores)[...] = counts
            np.multiply(curvature, noise_weights, out=batch.get_view(curvatures))
        d_scores.reshape(-1)[self.gold] -= self.gold_weights
        d_transitions += pair_counts - self.gold_pairs

        # The penalty acts on each weight as an L2 term, of a strength that follows its curvature.
        diagonal = squares.T @ curvatures
        ridge = self.lam * diagonal + self.l2 if self.lam else self.l2
        d_sums *= ridge
        d_sums += features.T @ d_scores
        self._estimate_hessian_diagonal(diagonal, ridge, pair_counts)
        curvature_sums = diagonal if self.squares is self.features else features.T @ curvatures
        # An intercept is a whole column of transitions, so it has `tag_count` L2 terms.
        intercept_curvatures = np.einsum("tk->k", curvatures) + (self.tag_count * self.l2 + 1e-6)
        self._feature_means = curvature_sums / intercept_curvatures
        self._boundary_curvatures = curvatures.take(self._boundary_rows, axis=0).sum(axis=0)
        gradient[self._fixed_indices] = 0
        return float(value), gradient

    def _estimate_hessian_diagonal(
        self, diagonal: Vector, ridge: Vector | float, pairs: Vector
    ) -> None:
        """Update the preconditioner, mostly from the square root of the Hessian's `diagonal`.

        Frequent features are correlated, so the diagonal overestimates their effective curvature.
        Its square root, in each feature's units, minimized the iteration count on real corpora.
        """
        self._hessian_diagonal = np.empty(self.size, diagonal.dtype)
        state_diagonal, transition_diagonal = self._split_parameters(self._hessian_diagonal)
        mean_squares = self.mean_squares.astype(diagonal.dtype)
        np.sqrt(diagonal * (0.2 * mean_squares), out=state_diagonal)
        state_diagonal += 0.1 * diagonal
        floor = 1e-3 * mean_squares + 1e-100
        state_diagonal += (ridge + floor) * self.inverse_multiplicities.astype(diagonal.dtype)
        transition_diagonal[...] = 0.5 * np.sqrt(pairs) + self.l2 + 1e-3

    def precondition(self, vector: Vector) -> Vector:
        """Apply an approximate inverse Hessian.

        It is diagonal on centered features, where the transitions into a tag act as its intercept.
        """
        step = np.empty_like(vector)
        (sums, transitions), (sum_steps, transition_steps) = map(
            self._split_parameters, (vector, step)
        )
        np.multiply(self._feature_means, -transitions.sum(axis=0), out=sum_steps)
        sum_steps += sums
        transition_steps[...] = transitions
        step /= self._hessian_diagonal
        step[self._fixed_indices] = 0
        transition_steps -= np.einsum("jk,jk->k", self._feature_means, sum_steps)
        transition_steps += self._solve_flat_subspace(transitions)
        step[self._fixed_indices] = 0
        return step

    def _solve_flat_subspace(self, gradient: Vector) -> Vector:
        """Return the transitions' Newton step in the directions of almost no curvature.

        Adding a constant to all transitions changes no probability. Adding `u[a] - u[b]` to each
        transition from `a` to `b` changes only the scores of a sentence's first and last tokens.
        """
        # The last term keeps the gradient's rounding error from being amplified.
        l2 = self.l2 + 1e-3 + np.finfo(gradient.dtype).eps * self.gold_pairs.sum()
        curvatures = self._boundary_curvatures + 2 * self.tag_count * l2
        u = (gradient.sum(axis=1) - gradient.sum(axis=0)) / curvatures
        return np.asarray(u[:, None] - u + gradient.mean() / l2)


def count_feature_tag_pairs(
    features: scipy.sparse.csr_array, tags: NDArray[np.intp], token_weights: Vector
) -> scipy.sparse.csr_array:
    """Return the weighted sum of each feature's absolute values over the tokens of each tag."""
    indicators = scipy.sparse.csr_array((token_weights, (np.arange(len(tags)), tags)))
    return abs(features).T @ indicators


def _find_duplicate_columns(features: scipy.sparse.csr_array) -> tuple[NDArray[np.intp], ...]:
    """Return each column's group of equal columns, each group's first column, and its size."""
    probes = np.random.default_rng(0).normal(size=(features.shape[0], 2))
    keys = (features.T @ probes).view(np.complex128).ravel()
    _, first_columns, groups, multiplicities = np.unique(keys, True, True, True)
    order = first_columns.argsort()
    return order.argsort()[groups], first_columns[order], multiplicities[order]
