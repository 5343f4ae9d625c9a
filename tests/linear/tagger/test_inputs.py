"""CRFTagger's input formats and input validation."""

from collections import OrderedDict

import numpy as np
import pandas as pd
import pycrfsuite
import pytest
import sklearn
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_validate
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from keras_asni.linear import CRFTagger
from keras_asni.linear.tagger import _objective

pytestmark = pytest.mark.once

WORDS = [["in", "Oslo"], [], ["Ann", "in", "Lima"], ["in"]]
TAGS = [["O", "LOC"], [], ["PER", "O", "LOC"], ["O"]]


def make_sentences(make_token):
    return [[make_token(word) for word in words] for words in WORDS]


X = make_sentences(lambda word: {"w": word, "title": word.istitle()})


def fit_weights(X, y=TAGS, **arguments):
    model = CRFTagger(tol=1e-13).fit(X, y, **arguments)
    return model.state_features_ | model.transition_features_


@pytest.mark.parametrize(
    "token",
    [
        lambda w: [f"w:{w}"] + ["title"] * w.istitle(),
        lambda w: {f"w:{w}"} | ({"title"} if w.istitle() else set()),
        lambda w: np.array([f"w:{w}"] + ["title"] * w.istitle()),
        lambda w: [f"w:{w}", "title"] if w.istitle() else {"w": w},
        lambda w: {"w": np.str_(w), "title": np.bool_(w.istitle())},
        lambda w: {"w": w.encode(), b"title": np.float32(w.istitle())},
        lambda w: {"w": [w], "title": w.istitle() or None},
        lambda w: {"w": {w: 0.5}, f"w:{w}": 0.5, "title": int(w.istitle())},
        lambda w: OrderedDict(w=w, title=w.istitle()),
        lambda w: pd.Series({"w": w, "title": w.istitle()}),
    ],
)
def test_token_formats_give_same_weights(token):
    assert fit_weights(make_sentences(token)) == pytest.approx(fit_weights(X), abs=1e-6)
    model = CRFTagger().fit(X, TAGS)
    assert list(map(model.predict_single, make_sentences(token))) == TAGS
    assert model.predict(10 * make_sentences(token)) == 10 * TAGS


def test_corpus_formats_give_same_weights():
    expected = pytest.approx(fit_weights(X), abs=1e-6)
    assert fit_weights(map(iter, X), map(np.array, TAGS)) == expected
    assert fit_weights(pd.Series(X, index=[3, 2, 1, 0]), tuple(map(pd.Series, TAGS))) == expected
    assert fit_weights(map(pycrfsuite.ItemSequence, X)) == expected
    numbers = [np.array([len(tag) for tag in row]) for row in TAGS]
    assert CRFTagger().fit(X, numbers).predict(X) == [[1, 3], [], [3, 1, 3], [1]]


def test_sample_weights_repeat_and_remove_sentences():
    expected = fit_weights([X[0], X[0], X[3]], [TAGS[0], TAGS[0], TAGS[3]])
    assert fit_weights(X, sample_weight=[2, 5, 0, 1]) == pytest.approx(expected, abs=1e-6)


def test_predict_ignores_unseen_features_and_accepts_empty_input():
    model = CRFTagger().fit(X, TAGS)
    marginals = model.predict_marginals([[{"title": True, "w": "Rome", "new": 3}, ["other"]]])
    assert marginals == model.predict_marginals([[{"title": True}, {}]])
    assert model.predict([]) == model.predict_marginals([]) == []
    tokens = [{}, {"new": 3}, {"w": "Ann"}, {}]
    assert model.predict_single(tokens) == model.predict(20 * [tokens, []])[0]
    assert model.predict(40 * [[]]) == 40 * [[]]


@pytest.mark.parametrize("token", [{"a": np.nan}, {"a": 1e200}, {1: "a"}, {"a": object()}, "word"])
def test_predict_single_rejects_invalid_token(token):
    with pytest.raises((TypeError, ValueError), match="sentence 0, token 1"):
        CRFTagger().fit(X, TAGS).predict_single([{}, token])


def test_min_freq_and_a_single_tag():
    assert set(CRFTagger(min_freq=2).fit(X, TAGS).vocabulary_) == {"w:in", "title"}
    assert CRFTagger().fit(X, make_sentences(lambda _: "O")).predict(X[:1]) == [["O", "O"]]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"y": TAGS[:3]}, "4 sentences, but `y` has 3"),
        ({"y": [*TAGS[:2], ["O"], ["O"]]}, "Sentence 2 has 3 tokens in `X` but 1 tags"),
        ({"y": [*TAGS[:3], [None]]}, "sentence 3 has the tag None"),
        ({"y": [*TAGS[:3], [np.nan]]}, "sentence 3 has the tag nan"),
        ({"y": [*TAGS[:3], [["O"]]]}, "sentence 3 has the tag"),
        ({"y": [*TAGS[:3], "O"]}, "`y` must be.*Sentence 3 is a str"),
        ({"X": X[0]}, "Sentence 0 is a dict"),
        ({"X": WORDS}, "sentence 0, token 0: a token must be a dict"),
        ({"X": [*X[:3], [{"a": np.inf}]]}, "sentence 3, token 0: the feature 'a' must be finite"),
        ({"X": [*X[:3], [{"a": np.ones(2)}]]}, "sentence 3, token 0: the feature 'a'.*ndarray"),
        ({"X": [*X[:3], [[1.5, 2.5]]]}, "name must be a string"),
        ({"X": [[]], "y": [[]]}, "at least one token"),
        ({"X": make_sentences(lambda _: {})}, "No feature"),
        ({"sample_weight": [1, 1, -1, 1]}, "non-negative"),
        ({"X_unlabeled": [[], [{"a": np.nan}]]}, "`X_unlabeled`, sentence 1, token 0"),
        ({"X_unlabeled": [[("in", "IN")]]}, "shares no feature"),
    ],
)
def test_invalid_data_raises(overrides, message):
    with pytest.raises((TypeError, ValueError), match=message):
        CRFTagger().fit(**{"X": X, "y": TAGS, **overrides})


@pytest.mark.parametrize("name", ["lam", "l2", "unlabeled_weight", "min_freq", "max_iter", "tol"])
def test_invalid_argument_raises(name):
    with pytest.raises(ValueError, match=f"`{name}`"):
        CRFTagger(**{name: -1}).fit(X, TAGS)


def test_cross_validation_slices_only_unlabeled_corpus_of_equal_length():
    options = {"cv": [([0, 3], [0, 3])], "error_score": "raise", "return_estimator": True}
    for argument, has_all_words in [([*X, []], True), (X, False)]:
        result = cross_validate(CRFTagger(), X, TAGS, params={"X_unlabeled": argument}, **options)
        assert ("w:Lima" in result["estimator"][0].vocabulary_) == has_all_words


@pytest.mark.parametrize("name", ["bias", "suffix"])
def test_pipeline_transforms_unlabeled_sentences_or_raises(name):
    def add_features(sentences):
        return [
            [{**token, name: 1 if name == "bias" else token["w"][-2:]} for token in sentence]
            for sentence in sentences
        ]

    x, y, unlabeled = 4 * X, 4 * TAGS, 3 * X
    steps = [("features", FunctionTransformer(add_features)), ("tagger", CRFTagger())]
    with pytest.raises(ValueError, match=f"'{name}'.*transform_input"):
        Pipeline(steps).fit(x, y, tagger__X_unlabeled=unlabeled)
    with sklearn.config_context(enable_metadata_routing=True):
        model = Pipeline(steps, transform_input=["X_unlabeled"]).fit(x, y, X_unlabeled=unlabeled)
    expected = CRFTagger().fit(add_features(x), y, X_unlabeled=add_features(unlabeled))
    assert model[-1].state_features_ == expected.state_features_
    unchecked = CRFTagger(check_unlabeled=False).fit(add_features(x), y, X_unlabeled=unlabeled)
    assert unchecked.state_features_ != expected.state_features_


def test_unfitted_empty_and_oversized_models_raise(monkeypatch):
    with pytest.raises(NotFittedError):
        CRFTagger().predict(X)
    with pytest.raises(ValueError, match="min_freq=9"):
        CRFTagger(min_freq=9).fit(X, TAGS)
    monkeypatch.setattr(_objective, "MAX_SIZE", 10)
    with pytest.raises(ValueError, match=r"over the limit of 10.*min_freq"):
        CRFTagger().fit(X, TAGS)
