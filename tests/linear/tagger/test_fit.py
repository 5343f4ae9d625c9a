"""CRFTagger's fit and predictions, against enumeration and against python-crfsuite."""

import pickle

import numpy as np
import pycrfsuite
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, cross_val_predict

from keras_asni._chain import NUMPY, Chain
from keras_asni.linear import CRFTagger
from keras_asni.linear.tagger import _batches, _estimator
from keras_asni.linear.tagger._decoding import decode_corpus, decode_sentence
from keras_asni.linear.tagger._objective import TaggerObjective
from tests.chain.reference import (
    EnumeratedChain,
    estimate_directional_derivative,
    estimate_gradient,
)

pytestmark = pytest.mark.once


def make_corpus(size=30, seed=0, max_length=4):
    """Sentences with informative words, every feature type, and duplicate columns."""
    rng, X, y = np.random.default_rng(seed), [], []
    for length in rng.integers(max_length + 1, size=size):
        tags = np.cumsum(rng.random(length) < 0.7) % 3
        words = 2 * tags + rng.integers(3, size=length)
        X.append(
            [
                {"word": f"w{w}", "duplicate": f"w{w}", "odd": bool(w % 2), "size": rng.normal(w)}
                for w in words
            ]
        )
        y.append(["ABC"[tag] for tag in tags])
    return X, y


def encode_dense(model, sentence):
    x = np.zeros((len(sentence), len(model.vocabulary_)))
    for row, token in zip(x, sentence, strict=True):
        for key, value in token.items():
            name, value = (f"{key}:{value}", 1) if isinstance(value, str) else (key, value)
            row[model.vocabulary_[name]] = value
    return x


def compute_reference_objective(xs, tags, weights, noise_weights, lam, l2, states, transitions):
    total = 0.5 * l2 * ((states**2).sum() + (transitions**2).sum())
    for x, y, weight, noise_weight in zip(xs, tags, weights, noise_weights, strict=True):
        truth = EnumeratedChain(x @ states, transitions)
        total += noise_weight * truth.compute_penalty(lam * x**2 @ states**2)
        total -= weight * truth.get_log_likelihood(y) if weight else 0
    return total


@given(st.integers(0, 999), st.sampled_from([0, 0.8]), st.sampled_from([1, 500]))
def test_objective_and_gradient_match_enumeration(seed, lam, scale):
    rng = np.random.default_rng(seed)
    lengths = rng.permutation(5)
    x = (rng.normal(size=(10, 4)) * (rng.random((10, 4)) < 0.5))[:, [0, 1, 1, 2, 3, 1]]
    tags, weights, noise_weights = rng.permutation(10) % 3, *rng.random((2, 5))
    weights[0] = 0
    objective = TaggerObjective(
        scipy.sparse.csr_array(x), lengths, tags, weights, noise_weights, lam, 0.3
    )
    parts = [np.split(array, lengths.cumsum()[:-1]) for array in (x, tags)]

    def evaluate_reference(vector):
        return compute_reference_objective(
            *parts, weights, noise_weights, lam, 0.3, *objective.unpack_weights(vector)
        )

    vector, direction = rng.normal(size=(2, objective.size))
    value, gradient = objective(vector * scale)
    assert value == pytest.approx(evaluate_reference(vector * scale))
    along = estimate_directional_derivative(evaluate_reference, vector * scale, direction)
    assert gradient @ direction == pytest.approx(along, rel=1e-6 * scale)  # Its rounding grows.


@pytest.mark.parametrize("min_freq", [0, 3])
def test_preconditioner_is_positive_definite_on_free_parameters(min_freq):
    rng, weights = np.random.default_rng(0), np.ones(6)
    x = scipy.sparse.csr_array(rng.normal(size=(21, 4)) + 1)
    objective = TaggerObjective(
        x, np.arange(1, 7), rng.permutation(21) % 3, weights, weights, 0.3, 0.1, min_freq
    )
    is_free = objective(rng.normal(size=objective.size))[1] != 0
    matrix = np.array([objective.precondition(row) for row in np.eye(objective.size)[is_free]])
    assert is_free.all() == (min_freq == 0)
    assert not matrix[:, ~is_free].any()
    np.testing.assert_allclose(matrix[:, is_free], matrix[:, is_free].T, atol=1e-12)
    assert np.linalg.eigvalsh(matrix[:, is_free]).min() > 0


@pytest.mark.parametrize(
    "options", [{}, {"lam": 0}, {"lam": 3}, {"l2": 0.01}, {"l2": 1e3}], ids=str
)
def test_float32_fit_matches_tight_float64_fit(options):
    X, y = make_corpus(100, max_length=8)
    models = [CRFTagger(tol=tol, **options).fit(X, y) for tol in (1e-5, 1e-12)]
    actual, expected = (
        [token["A"] for row in model.predict_marginals(X) for token in row] for model in models
    )
    np.testing.assert_allclose(actual, expected, atol=0.02)
    assert models[0].state_weights_.dtype == models[0].transition_weights_.dtype == np.float64


@given(
    lengths=st.lists(st.integers(0, 9), min_size=1, max_size=6),
    tag_count=st.integers(1, 7),
    scale=st.sampled_from([0.1, 1, 10]),  # From no path pruned to nearly all.
    seed=st.integers(0, 999),
)
def test_decoders_match_dense_viterbi(lengths, tag_count, scale, seed):
    rng, lengths = np.random.default_rng(seed), np.array(lengths)
    scores = scale * rng.normal(size=(lengths.sum(), tag_count))
    transitions, expected = rng.normal(size=(tag_count, tag_count)), []
    for rows in filter(len, np.split(scores, lengths.cumsum())):
        chain = Chain(NUMPY, rows[:, None], transitions, np.ones((len(rows), 1, 1), bool))
        expected += chain.decode_best_path()[:, 0].tolist()
        assert decode_sentence(rows, transitions) == expected[-len(rows) :]
    assert decode_corpus(scores, lengths, transitions).tolist() == expected


def test_weighted_semi_supervised_fit_is_stationary_point():
    (X, y), (U, _), weights = make_corpus(8), make_corpus(5, seed=1), np.arange(1, 9) / 4
    model = CRFTagger(0.7, l2=0.4, unlabeled_weight=0.5, tol=1e-14)
    model.fit(X, y, sample_weight=weights, X_unlabeled=U)
    xs = [encode_dense(model, sentence) for sentence in X + U]
    tags = [[model.classes_.index(tag) for tag in row] for row in y] + [None] * 5
    weights = np.append(weights, np.zeros(5)) * [len(x) > 0 for x in xs]
    noise = weights + np.append(np.zeros(8), [0.5 * bool(sentence) for sentence in U])
    noise *= weights.sum() / noise.sum()

    def evaluate_reference(matrix):
        return compute_reference_objective(
            xs, tags, weights, noise, 0.7, 0.4, matrix[:-3], matrix[-3:]
        )

    fitted = np.vstack([model.state_weights_, model.transition_weights_])
    np.testing.assert_allclose(estimate_gradient(evaluate_reference, fitted), 0, atol=1e-5)


def test_predictions_match_enumeration_across_batches_and_chunks(monkeypatch):
    monkeypatch.setattr(_estimator, "_MAX_CHUNK_SCORES", 200)
    monkeypatch.setattr(_batches, "_MAX_BATCH_SCORES", 1)
    model, (X, y) = CRFTagger().fit(*make_corpus()), make_corpus(80, seed=1)
    is_correct = []
    for sentence, true, tags, marginals in zip(
        X, y, model.predict(X), model.predict_marginals(X), strict=True
    ):
        truth = EnumeratedChain(
            encode_dense(model, sentence) @ model.state_weights_, model.transition_weights_
        )
        assert tags == model.predict_single(sentence) == ["ABC"[tag] for tag in truth.best]
        actual = [token[tag] for token in marginals for tag in "ABC"]
        np.testing.assert_allclose(actual, truth.marginals.ravel(), atol=1e-12)
        is_correct += [a == b for a, b in zip(tags, true, strict=True)]
    assert model.score(X, y) == np.mean(is_correct) > 0.7


@pytest.mark.parametrize("min_freq", [0, 1, 10, 20])
def test_zero_noise_matches_crfsuite(tmp_path, min_freq):
    X, y = make_corpus(60, max_length=12)
    for token in (token for sentence in X for token in sentence):
        token |= {"size": abs(token["size"]), "nested": {"a": token["word"], "b": ["c", "d"]}}
    options = {"c2": 0.25, "epsilon": 1e-9, "delta": 0, "feature.minfreq": min_freq}
    options |= {"feature.possible_states": 1, "feature.possible_transitions": 1}
    trainer, reference = pycrfsuite.Trainer(params=options, verbose=False), pycrfsuite.Tagger()
    for sentence, tags in zip(X[:40], y, strict=False):
        if sentence:
            trainer.append(sentence, tags)
    trainer.train(str(tmp_path / "model"))
    reference.open(str(tmp_path / "model"))
    model = CRFTagger(0, l2=0.5, min_freq=min_freq, tol=1e-14).fit(X[:40], y[:40])
    actual = {
        pair: w for pair, w in (model.state_features_ | model.transition_features_).items() if w
    }
    expected = reference.info().state_features | reference.info().transitions
    assert actual == pytest.approx(expected, abs=1e-4)
    for sentence in filter(None, X[40:]):
        assert model.predict_single(sentence) == reference.tag(sentence)
        for t, token in enumerate(model.predict_marginals_single(sentence)):
            assert token == pytest.approx({k: reference.marginal(k, t) for k in "ABC"}, abs=1e-5)


def test_default_fit_converges_at_any_feature_scale():
    X, y = make_corpus(100)

    def compute_marginals(unit, **options):
        scaled = [[{**token, "size": token["size"] * unit} for token in row] for row in X]
        actual = CRFTagger(**options).fit(scaled, y).predict_marginals(scaled)
        return [token["A"] for row in actual for token in row]

    best = compute_marginals(1e3, tol=1e-12)
    for unit in (1e3, 1e9):
        np.testing.assert_allclose(compute_marginals(unit), best, atol=0.05)


def test_cross_val_predict_matches_per_fold_predictions():
    X, y = make_corpus(12)
    X[:6], y[:6] = [X[0][:2]] * 6, [y[0][:2]] * 6  # One fold is rectangular, and one is ragged.
    expected = CRFTagger().fit(X[6:], y[6:]).predict(X[:6])
    expected += CRFTagger().fit(X[:6], y[:6]).predict(X[6:])
    assert cross_val_predict(CRFTagger(), X, y, cv=2).tolist() == expected


def test_search_pickling_and_progress(capsys):
    X, y = make_corpus()
    search = GridSearchCV(CRFTagger(), {"l2": [1e6, 0.1]}, cv=2, error_score="raise")
    model = search.fit(X, y, X_unlabeled=make_corpus(9, seed=1)[0]).best_estimator_
    assert model.l2 == 0.1
    assert pickle.loads(pickle.dumps(model)).predict_marginals(X) == model.predict_marginals(X)
    assert capsys.readouterr().err == ""
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        CRFTagger(verbose=True, max_iter=2).fit(X, y)
    assert "objective=" in capsys.readouterr().err
