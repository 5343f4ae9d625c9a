"""Equal tuning and testing of L2, marginalized dropout, and dropout with unlabeled rows."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, NotRequired

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import GroupKFold

from keras_asni._trials.records import Record, create_record
from keras_asni._trials.runner import Trial, TrialRunner
from keras_asni.linear import MarginalizedLogisticRegression
from keras_asni.studies._baseline import create_l2_logistic
from keras_asni.studies.corpora import Corpus

METHODS = ("L2", "dropout", "+unlabeled")

type Hyperparameters = dict[str, float]


class TextRecord(Record):
    """Every method's test score on one split, with `stage="test"`.

    `wins[a][b]` is the number of test rows that method `a` classifies correctly and `b` does not.
    """

    data: str
    stage: str
    curve: NotRequired[str]
    sizes: NotRequired[list[int]]
    rows: dict[str, int]
    scores: dict[str, float]
    wins: dict[str, dict[str, int]]


class _ValidationRecord(Record):
    """One method's mean score with one set of hyperparameters, with `stage="validation"`."""

    score: float


class RowSplit(NamedTuple):
    """Row indices of a corpus."""

    train: NDArray[Any]
    test: NDArray[Any]
    unlabeled: NDArray[Any]


def create_grid(
    method: str, central_c: float, use_wide_grid: bool, central_lam: float = 1
) -> list[Hyperparameters]:
    """Return 12 or 4 sets of hyperparameters, around the values `central_c` and `central_lam`."""
    axes: dict[str, Sequence[float]]
    c = central_c
    if method == "L2":
        axes = {"C": [c * 2.0**k for k in (range(-4, 8) if use_wide_grid else range(-2, 2))]}
    elif method == "dropout":
        axes = {"lam": (0.5, 1, 2, 4), "C": (c / 3, c, 3 * c) if use_wide_grid else (c,)}
    else:
        lams, weights = ((0.5, 1, 2), (0.1, 0.4)) if use_wide_grid else ((1, 2), (0.1,))
        axes = {"lam": lams, "C": (c, 3 * c), "unlabeled_weight": weights}
    axes["C"] = [float(f"{value:.3g}") for value in axes["C"]]
    if "lam" in axes:
        axes["lam"] = [central_lam * factor for factor in axes["lam"]]
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def create_folds(split: RowSplit, fold_count: int, groups: NDArray[Any]) -> list[RowSplit]:
    """Return `fold_count` of five splits that each test on a fifth of the training rows.

    `groups` has a value for each training row. The rows of one group stay together.
    """
    folds = GroupKFold(5, shuffle=True, random_state=0).split(split.train, groups=groups)
    splits = [RowSplit(split.train[a], split.train[b], split.unlabeled) for a, b in folds]
    return splits[:fold_count]


@dataclass(frozen=True)
class CorpusRunner:
    """Runs the methods on one corpus. Keyword arguments of its methods are added to the key.

    Attributes:
        runner: Executes and stores the trials.
        corpus: The data.
        central_c: See `create_grid`.
        use_wide_grid: See `create_grid`.
        use_entity_f1: Score by F1 over the labels other than 0, instead of accuracy.
        central_lam: See `create_grid`.
    """

    runner: TrialRunner
    corpus: Corpus
    central_c: float
    use_wide_grid: bool
    use_entity_f1: bool = False
    central_lam: float = 1

    def tune_methods(self, folds: list[RowSplit], **key: Any) -> dict[str, Hyperparameters]:
        """Return the hyperparameters of each method with the best mean score over `folds`."""
        best = {}
        for method in METHODS:
            grid = create_grid(method, self.central_c, self.use_wide_grid, self.central_lam)
            common = {**key, "stage": "validation", "method": method, "folds": len(folds)}
            keys = [{**common, "settings": hyperparameters} for hyperparameters in grid]
            trials = [Trial(k, partial(self._validate_method, folds, k)) for k in keys]
            best[method] = grid[
                int(np.argmax([r["score"] for r in self.runner.run_trials(trials)]))
            ]
        return best

    def score_methods(
        self, hyperparameters: dict[str, Hyperparameters], split: RowSplit, **key: Any
    ) -> TextRecord:
        """Fit each method to the training rows of `split`, and score it on the test rows."""
        key = {**key, "stage": "test", "settings": hyperparameters}
        return self.runner.run_trials([Trial(key, partial(self._test_methods, split, key))])[0]

    def _validate_method(self, folds: list[RowSplit], key: dict[str, Any]) -> _ValidationRecord:
        predictions = [self._predict_labels(key["method"], key["settings"], f) for f in folds]
        scores = list(map(self._compute_score, folds, predictions))
        return create_record(**key, score=np.mean(scores).round(3).item())

    def _test_methods(self, split: RowSplit, key: dict[str, Any]) -> TextRecord:
        predictions = {
            method: self._predict_labels(method, hyperparameters, split, is_final=True)
            for method, hyperparameters in key["settings"].items()
        }
        correct = {m: labels == self.corpus.y[split.test] for m, labels in predictions.items()}
        return create_record(
            **key,
            rows={name: len(indices) for name, indices in split._asdict().items()},
            scores={m: round(self._compute_score(split, p), 3) for m, p in predictions.items()},
            wins={a: {b: int(np.sum(correct[a] & ~correct[b])) for b in correct} for a in correct},
        )

    def _predict_labels(
        self, method: str, hyperparameters: Any, split: RowSplit, is_final: bool = False
    ) -> NDArray[Any]:
        """The final L2 model is scikit-learn's. The search fits it faster, with `lam=0`."""
        x, y, _ = self.corpus
        train, test, unlabeled = x[split.train], x[split.test], None
        if method == "+unlabeled" and len(split.unlabeled):
            unlabeled = x[split.unlabeled]
        else:  # scikit-learn would spend most of its time on the empty columns.
            used_columns = np.flatnonzero(np.bincount(train.indices))
            train, test = train[:, used_columns], test[:, used_columns]
        if method == "L2" and is_final:
            baseline = create_l2_logistic(solver="newton-cg", tol=1e-5, **hyperparameters)
            return baseline.fit(train, y[split.train]).predict(test)
        model = MarginalizedLogisticRegression(**{"lam": 0, **hyperparameters})
        return model.fit(train, y[split.train], X_unlabeled=unlabeled).predict(test)

    def _compute_score(self, split: RowSplit, predicted: NDArray[Any]) -> float:
        expected = self.corpus.y[split.test]
        if not self.use_entity_f1:
            return 100 * float(accuracy_score(expected, predicted))
        options = {"labels": np.unique(self.corpus.y)[1:], "average": "micro", "zero_division": 0}
        return 100 * float(f1_score(expected, predicted, **options))
