"""Forward-backward and Viterbi in NumPy, against enumeration of every path."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from seqeval.scheme import IOB2, IOBES, Tokens

from keras_asni._chain import FORBIDDEN, NUMPY, Chain, Posterior, invalid_transitions
from keras_asni._chain.constraints import build_allowed_matrix
from tests.chain.reference import EnumeratedChain, estimate_gradient

pytestmark = pytest.mark.once


@settings(max_examples=60)
@given(
    lengths=st.lists(st.integers(0, 4), min_size=1, max_size=3),
    tags=st.integers(1, 3),
    scale=st.sampled_from([1, 10, 1000]),  # The last underflows, even in float64.
    seed=st.integers(0, 999),
)
def test_every_quantity_and_gradient_matches_enumeration(lengths, tags, scale, seed):
    rng = np.random.default_rng(seed)
    scores, variances = rng.normal(size=(2, 4, len(lengths), tags))
    scores, variances, weights = scores * scale, variances**2, rng.random(len(lengths))
    transitions = rng.normal(size=(tags, tags))
    forbidden = (rng.random((tags, tags)) < 0.3) & ~np.eye(tags, dtype=bool)
    mask = np.arange(4)[:, None, None] < np.array(lengths)[:, None]

    def enumerate_paths(scores=scores, transitions=transitions):
        constrained = np.where(forbidden, -np.inf, transitions)
        return [EnumeratedChain(scores[:n, i], constrained) for i, n in enumerate(lengths)]

    def compute_log_partition(**change):
        return weights @ [reference.log_partition for reference in enumerate_paths(**change)]

    def compute_penalty(**change):
        return sum(
            t.compute_penalty(variances[: lengths[i], i])
            for i, t in enumerate(enumerate_paths(**change))
        )

    chain = Chain(NUMPY, scores, np.where(forbidden, FORBIDDEN, transitions), mask)
    with np.errstate(all="ignore"):
        posterior = Posterior(chain)
    for i, (n, reference) in enumerate(zip(lengths, enumerate_paths(), strict=True)):
        assert chain.decode_best_path()[:, i].tolist() == [*reference.best, *[-1] * (4 - n)]
        np.testing.assert_allclose(posterior.marginals[:n, i], reference.marginals, atol=1e-11)
        assert posterior.log_norms[:, i].sum() == pytest.approx(reference.log_partition)
    assert 0.5 * (posterior.curvatures * variances).sum() == pytest.approx(
        compute_penalty(), abs=1e-10
    )
    for function, actual in [
        (compute_log_partition, posterior.compute_expected_counts(weights)),
        (compute_penalty, posterior.compute_penalty_gradients(variances)),
    ]:
        d_scores = estimate_gradient(lambda x, f=function: f(scores=x), scores)
        d_transitions = estimate_gradient(lambda x, f=function: f(transitions=x), transitions)
        np.testing.assert_allclose(actual[0], d_scores, atol=1e-6)
        np.testing.assert_allclose(actual[1], d_transitions, atol=1e-6)


def test_penalty_matches_the_monte_carlo_increase_of_the_log_partition():
    rng = np.random.default_rng(0)
    x, kernel, transitions = rng.normal(size=(3, 3, 3))
    terms, lam, draw_count = x[:, None, :, None] * kernel, 0.01, 20_000
    noise = np.sqrt(lam) * rng.normal(size=(3, draw_count, 3, 3))

    def compute_posterior(scores):
        return Posterior(Chain(NUMPY, scores, transitions, np.ones((*scores.shape[:2], 1), bool)))

    clean = compute_posterior(terms.sum(axis=2))
    noisy = compute_posterior((terms * (1 + np.concatenate([noise, -noise], axis=1))).sum(axis=2))
    excess = noisy.log_norms.sum(axis=0).mean() - clean.log_norms.sum()
    penalty = 0.5 * (clean.curvatures * lam * (terms**2).sum(axis=2)).sum()
    assert excess == pytest.approx(penalty, rel=0.03)


@pytest.mark.parametrize(("prefixes", "scheme"), [("BI", IOB2), ("BIES", IOBES)])
def test_path_is_allowed_if_and_only_if_seqeval_accepts_it(prefixes, scheme):
    names = ["O", *(f"{prefix}-{kind}" for kind in ("X", "Y") for prefix in prefixes)]
    matrix = build_allowed_matrix(invalid_transitions(names), len(names))
    for path in np.ndindex(*[len(names)] * 3):
        entities = Tokens([names[tag] for tag in path], scheme).entities
        valid = sum(entity.end - entity.start for entity in entities) == np.count_nonzero(path)
        assert matrix[(-1, *path), (*path, -1)].all() == valid


@pytest.mark.parametrize(
    ("names", "message"),
    [(["NN", "IN"], "No tag has a prefix"), (["O", "I-X"], "unreachable"), ({"O": 0}, "list")],
)
def test_tag_names_outside_a_known_scheme_are_rejected(names, message):
    with pytest.raises((TypeError, ValueError), match=message):
        invalid_transitions(names)
