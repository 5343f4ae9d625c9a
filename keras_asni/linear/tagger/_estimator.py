"""A linear-chain CRF over sparse features, with the inputs that sklearn-crfsuite takes."""

from collections.abc import Hashable, Iterable, Iterator
from itertools import chain, compress, count, pairwise, product
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from keras_asni._validation import validate_float, validate_integer
from keras_asni.linear._base import MarginalizedEstimator
from keras_asni.linear._optimize import Vector, minimize
from keras_asni.linear._training_data import compute_penalty_weights
from keras_asni.linear.tagger._batches import BatchLayout
from keras_asni.linear.tagger._decoding import decode_corpus, decode_sentence
from keras_asni.linear.tagger._features import (
    Sentences,
    Token,
    encode_sentences,
    score_simple_sentence,
)
from keras_asni.linear.tagger._inputs import (
    convert_to_lists,
    encode_tags,
    encode_training_features,
    validate_labeled,
)
from keras_asni.linear.tagger._objective import TaggerObjective, count_feature_tag_pairs

type Tags = Iterable[Iterable[Hashable]]

_MAX_CHUNK_SCORES = 2_000_000  # Approximate number of scores in memory during prediction.
_MIN_CORPUS_SENTENCES = 24  # Fewer sentences are faster to decode one at a time.


class SentenceList(list[list[Any]]):
    """A list that NumPy converts to one object per sentence, as `cross_val_predict` requires."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if dtype is not None:
            return np.array(list(self), dtype)
        return np.fromiter(self, object, len(self))


class CRFTagger(MarginalizedEstimator):
    """A linear-chain CRF for sequence tagging, regularized by feature noising.

    The score of tag `b` at token `t` is `sum_j x[t, j] * W[j, b]`. Noise of mean 1 and variance
    `lam` on each of those terms adds, to second order, this penalty to the loss:

        lam / 2 * sum_{t, b} p[t, b] * (1 - p[t, b]) * sum_j (x[t, j] * W[j, b])**2

    where `p` holds the marginals. It needs no tags, so unlabeled sentences can contribute to it.

    Args:
        lam: The variance of the noise. Dropout at rate `r` has `lam = r / (1 - r)`, and 0 gives an
            ordinary CRF.
        l2: Adds `l2 / 2 * |w|**2` to the summed loss. It is twice CRFsuite's `c2`.
        unlabeled_weight: An unlabeled sentence's weight in the penalty, relative to a labeled one.
        min_freq: As in CRFsuite, a feature-tag pair or a transition that is less frequent in the
            labeled sentences gets no weight.
        max_iter: The maximum number of L-BFGS iterations.
        tol: Stop when the objective's relative decrease is at most this value.
        verbose: Show progress.
        check_unlabeled: Whether to reject an `X_unlabeled` whose distribution differs grossly
            from that of `X`, as it does when a `Pipeline` transforms only `X`.

    Attributes:
        classes_: The tags, as a list.
        vocabulary_: Each feature's row in `state_weights_`.
        state_weights_: Of shape `(features, tags)`.
        transition_weights_: Of shape `(tags, tags)`, from the row's tag to the column's.
        n_iter_: The number of L-BFGS iterations.

    Example:

    >>> X = [[{"word": "in"}, {"word": "Oslo", "title": True}]]
    >>> tagger = CRFTagger().fit(X, [["O", "LOC"]])
    >>> tagger.predict([[{"word": "in"}, {"word": "Lima", "title": True}]])
    [['O', 'LOC']]

    Reference: Wang, Wang, Wager, Liang and Manning 2013, Feature noising for log-linear
    structured prediction.
    """

    def __init__(
        self,
        lam: float = 0.3,
        *,
        l2: float = 0.1,
        unlabeled_weight: float = 0.1,
        min_freq: int = 0,
        max_iter: int = 500,
        tol: float = 1e-4,
        verbose: bool = False,
        check_unlabeled: bool = True,
    ) -> None:
        self.lam, self.l2, self.unlabeled_weight = lam, l2, unlabeled_weight
        self.min_freq, self.max_iter, self.tol, self.verbose = min_freq, max_iter, tol, verbose
        self.check_unlabeled = check_unlabeled

    def fit(
        self,
        X: Sentences,
        y: Tags,
        sample_weight: ArrayLike | None = None,
        X_unlabeled: Sentences | None = None,
    ) -> Self:
        """Fit to sentences `X`, whose tokens are dicts of features or lists of strings.

        `y` has one tag for each token, and `sample_weight` one weight for each sentence.
        """
        names = ("lam", "l2", "unlabeled_weight", "tol")
        lam, l2, unlabeled_weight, tol = (
            validate_float(name, getattr(self, name)) for name in names
        )
        min_freq = validate_integer("min_freq", self.min_freq, minimum=0)
        max_iter = validate_integer("max_iter", self.max_iter, minimum=1)
        sentences, tags, weights = validate_labeled(X, y, sample_weight)
        classes, tag_indices = encode_tags(tags)
        uses_unlabeled = X_unlabeled is not None and lam and unlabeled_weight
        unlabeled = convert_to_lists("X_unlabeled", X_unlabeled) if uses_unlabeled else []
        vocabulary, features = encode_training_features(sentences, unlabeled, self.check_unlabeled)
        if min_freq:
            token_weights = np.repeat(weights, _count_tokens(sentences))
            counts = count_feature_tag_pairs(
                features[: len(tag_indices)], tag_indices, token_weights
            )
            is_frequent = counts.max(axis=1).toarray().ravel() >= min_freq
            if not is_frequent.any():
                raise ValueError(
                    f"No feature of `X` occurs `min_freq={min_freq}` times with a tag."
                )
            vocabulary = dict(zip(compress(vocabulary, is_frequent), count()))
            features = features[:, is_frequent]

        objective = TaggerObjective(
            features,
            _count_tokens(sentences + unlabeled),
            np.pad(tag_indices, (0, features.shape[0] - len(tag_indices))),
            np.pad(weights, (0, len(unlabeled))),
            compute_penalty_weights(weights, unlabeled_weight * (_count_tokens(unlabeled) > 0)),
            lam,
            l2,
            min_freq,
        )
        del features
        with tqdm(desc="CRFTagger", unit=" passes", disable=not self.verbose) as progress:

            def evaluate_with_progress(vector: Vector) -> tuple[float, Vector]:
                value, gradient = objective(vector)
                progress.set_postfix(objective=f"{value:.6g}", refresh=False)
                progress.update()
                return value, gradient

            start = objective.create_initial_point(tol)
            solution = minimize(
                evaluate_with_progress, start, max_iter, tol, objective.precondition
            )
        self.classes_, self.vocabulary_, self.n_iter_ = classes, vocabulary, solution.n_iter
        self.state_weights_, self.transition_weights_ = objective.unpack_weights(solution.x)
        return self

    def predict(self, X: Sentences) -> list[list[Any]]:
        """Return each sentence's most probable sequence of tags."""
        sentences = convert_to_lists("X", X)
        if len(sentences) < _MIN_CORPUS_SENTENCES and hasattr(self, "state_weights_"):
            return SentenceList(map(self._predict_sentence, sentences, count()))
        result = SentenceList()
        for lengths, scores in self._generate_scores(sentences):
            path = decode_corpus(scores, lengths, self.transition_weights_)
            result += _split_sentences(np.fromiter(self.classes_, object)[path].tolist(), lengths)
        return result

    def predict_marginals(self, X: Sentences) -> list[list[dict[Any, float]]]:
        """Return, for each token of each sentence, a dict of each tag's probability."""
        result = SentenceList()
        for lengths, scores in self._generate_scores(convert_to_lists("X", X)):
            batches = BatchLayout(lengths, len(self.classes_))
            padded = np.zeros((batches.size, len(self.classes_)))
            padded[batches.token_rows] = scores
            for batch in batches:
                posterior = batch.compute_posterior(padded, self.transition_weights_)
                batch.get_view(padded)[...] = posterior.marginals
            rows = padded[batches.token_rows].tolist()
            tokens = [dict(zip(self.classes_, row, strict=True)) for row in rows]
            result += _split_sentences(tokens, lengths)
        return result

    def predict_single(self, sentence: Iterable[Token]) -> list[Any]:
        """Return one sentence's most probable sequence of tags."""
        return self.predict([sentence])[0]

    def predict_marginals_single(self, sentence: Iterable[Token]) -> list[dict[Any, float]]:
        """Return, for each token of one sentence, a dict of each tag's probability."""
        return self.predict_marginals([sentence])[0]

    def score(self, X: Sentences, y: Tags, sample_weight: ArrayLike | None = None) -> float:
        """Return the token accuracy of `predict`."""
        sentences, tags, weights = validate_labeled(X, y, sample_weight)
        pairs = zip(chain(*self.predict(sentences)), chain(*tags), strict=True)
        is_correct = [predicted == true for predicted, true in pairs]
        return float(np.average(is_correct, weights=np.repeat(weights, _count_tokens(sentences))))

    @property
    def state_features_(self) -> dict[tuple[str, Any], float]:
        """Weights by `(feature, tag)`, as in sklearn-crfsuite. Each access rebuilds the dict."""
        check_is_fitted(self)
        return _index_by_pair(self.vocabulary_, self.classes_, self.state_weights_)

    @property
    def transition_features_(self) -> dict[tuple[Any, Any], float]:
        """Weights by `(tag, next tag)`, as in sklearn-crfsuite."""
        check_is_fitted(self)
        return _index_by_pair(self.classes_, self.classes_, self.transition_weights_)

    def _predict_sentence(self, sentence: list[Token], index: int) -> list[Any]:
        if not sentence:
            return []
        scores = score_simple_sentence(sentence, self.vocabulary_, self.state_weights_)
        if scores is None:
            features = encode_sentences(
                [sentence], self.vocabulary_, extend_vocabulary=False, first_index=index
            )
            scores = features @ self.state_weights_
        return [self.classes_[tag] for tag in decode_sentence(scores, self.transition_weights_)]

    def _generate_scores(
        self, sentences: list[list[Token]]
    ) -> Iterator[tuple[NDArray[np.intp], Vector]]:
        """Yield the sentence lengths and the tokens' tag scores of each chunk of `sentences`."""
        check_is_fitted(self)
        tag_count = len(self.classes_)
        lengths = _count_tokens(sentences)
        boundaries = np.flatnonzero(np.diff(lengths.cumsum() * tag_count // _MAX_CHUNK_SCORES)) + 1
        for start, stop in zip([0, *boundaries], [*boundaries, len(lengths)], strict=True):
            features = encode_sentences(
                sentences[start:stop], self.vocabulary_, extend_vocabulary=False, first_index=start
            )
            yield lengths[start:stop], features @ self.state_weights_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.dict = False, True
        tags.target_tags.required = True
        return tags


def _count_tokens(sentences: list[list[Token]]) -> NDArray[np.intp]:
    return np.fromiter(map(len, sentences), np.intp, len(sentences))


def _split_sentences(tokens: list[Any], lengths: NDArray[np.intp]) -> list[list[Any]]:
    return [tokens[start:stop] for start, stop in pairwise([0, *lengths.cumsum().tolist()])]


def _index_by_pair(
    rows: Iterable[Any], columns: Iterable[Any], weights: Vector
) -> dict[Any, float]:
    return dict(zip(product(rows, columns), weights.ravel().tolist(), strict=True))
