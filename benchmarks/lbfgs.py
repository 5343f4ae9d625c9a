"""Time the estimators' L-BFGS against SciPy's, on their objectives: `python -m benchmarks.lbfgs`.

Each solver is timed until the objective is within `RELATIVE_GAP` of its minimum. SciPy accepts no
preconditioner, so it runs both on the original variables and on variables scaled by the initial
diagonal preconditioner. The faster run counts.
"""

import argparse
import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize
from sklearn import datasets
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

from benchmarks.crf_tagger import extract_features
from keras_asni.linear import MarginalizedLogisticRegression
from keras_asni.linear._objective import LogisticObjective
from keras_asni.linear._optimize import minimize
from keras_asni.linear._structures import build_input_noise
from keras_asni.linear._training_data import build_training_data
from keras_asni.linear.tagger._inputs import encode_tags, encode_training_features
from keras_asni.linear.tagger._objective import TaggerObjective
from keras_asni.studies import corpora, pos

RELATIVE_GAP, MAX_ITER, REPEAT_COUNT = 1e-3, 2000, 3

type Problem = tuple[Callable[[], Any], Any, Any]
"""A factory of the objective, the initial point, and each variable's scale for SciPy."""


class TargetReachedError(Exception):
    """Stops a solver from inside its objective."""


def build_logistic_problem(x: Any, y: Any, lam: float) -> Problem:
    data = build_training_data(MarginalizedLogisticRegression(), x, np.ones(len(y)), None)
    noise = build_input_noise(data, None, y.max())[0]
    create_objective = partial(LogisticObjective, noise, data, y, lam, 1.0, True)
    start = create_objective().create_initial_point()
    curvature = y.max() / (y.max() + 1) ** 2
    diagonal = curvature * (1 + lam * noise.diagonal) * noise.squares.sum(axis=0) + 1
    scales = np.append(diagonal, curvature * len(y)) ** -0.5
    return create_objective, start, scales.repeat(len(start) // len(scales))


def build_tagger_problem(sentences: list[Any]) -> Problem:
    tokens = [extract_features(words) for words, _ in sentences]
    features = encode_training_features(tokens, [], check_unlabeled=False)[1]
    tags = encode_tags([tags for _, tags in sentences])[1]
    lengths, weights = np.array(list(map(len, tokens))), np.ones(len(tokens))
    create_objective = partial(TaggerObjective, features, lengths, tags, weights, weights, 0.3, 0.1)
    objective = create_objective()
    start = objective.create_initial_point(tol=0)  # In float64, as SciPy requires.
    objective(start)
    return create_objective, start, objective._hessian_diagonal**-0.5


def time_to_target(problem: Problem, target: float, scales: Any = None) -> float:
    """Return the CPU seconds to reach `target`: SciPy's if `scales` is given. Infinity if never."""
    objective, start = problem[0](), problem[1]

    def evaluate(point: Any) -> tuple[float, Any]:
        value, gradient = objective(point)
        if value <= target:
            raise TargetReachedError
        return value, gradient

    def evaluate_scaled(point: Any) -> tuple[float, Any]:
        value, gradient = evaluate(point * scales)
        return value, gradient * scales

    start_time = time.process_time()
    with suppress(TargetReachedError):
        if scales is None:
            minimize(evaluate, start, MAX_ITER, 0, objective.precondition)
        else:
            options = {"jac": True, "method": "L-BFGS-B", "tol": 0}
            optimize.minimize(
                evaluate_scaled, start / scales, **options, options={"maxiter": MAX_ITER}
            )
        return math.inf
    return time.process_time() - start_time


def compare_solvers(problem: Problem) -> tuple[float, float]:
    """Return the best CPU seconds of this package's solver and of SciPy's."""
    create_objective, start, scales = problem
    objective = create_objective()
    minimum = minimize(objective, start, MAX_ITER, 1e-6, objective.precondition).value
    target = minimum * (1 + RELATIVE_GAP)
    seconds = np.min(
        [
            [time_to_target(problem, target, option) for option in (None, 1.0, scales)]
            for _ in range(REPEAT_COUNT)
        ],
        axis=0,
    )
    return seconds[0], seconds[1:].min()


def main() -> None:
    digits = datasets.load_digits()
    problems = {
        "breast_cancer": lambda: build_logistic_problem(
            *datasets.load_breast_cancer(return_X_y=True), lam=0.0
        ),
        "digits": lambda: build_logistic_problem(scale(digits.data), digits.target, lam=0.01),
        "subjectivity": lambda: build_logistic_problem(*corpora.subjectivity()[:2], lam=1.0),
        "treebank": lambda: build_tagger_problem(pos.read()["train"][:200]),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=problems, default=list(problems))
    names = parser.parse_args().sets
    print("| objective | parameters | ours, ms | SciPy, ms | speedup |\n" + "| --- " * 5 + "|")
    with threadpool_limits(1):
        for name in names:
            problem = problems[name]()
            seconds, scipy_seconds = compare_solvers(problem)
            cells = (
                f"{1e3 * seconds:,.1f} | {1e3 * scipy_seconds:,.1f} | {scipy_seconds / seconds:.1f}"
            )
            print(f"| {name} | {len(problem[1]):,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
