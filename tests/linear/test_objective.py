"""The logistic objective against its definition, and its gradient against finite differences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special

from keras_asni.linear import MarginalizedLogisticRegression, _noise
from keras_asni.linear._matrices import compute_feature_moments
from keras_asni.linear._newton import NewtonPreconditioner
from keras_asni.linear._objective import LogisticObjective
from keras_asni.linear._structures import build_input_noise
from keras_asni.linear._training_data import TrainingData, build_training_data
from tests.linear.cases import (
    FEATURE_COUNT,
    STRUCTURES,
    compute_covariance,
    make_documents,
    make_table,
)
from tests.reference import compute_penalties

pytestmark = pytest.mark.once


def compute_reference_objective(point, x, y, weights, matrix, lam, l2, alpha=0.3):
    """The slides' objective. The rows of `x` beyond the labels are unlabeled."""
    kernel, bias, n, m = point[:-1], point[-1], weights.sum(), len(x) - len(y)
    scores, link = x[: len(y)] @ kernel + bias, "sigmoid" if len(bias) == 1 else "softmax"
    logits = np.hstack([0 * scores, scores]) if link == "sigmoid" else scores
    loss = -weights @ special.log_softmax(logits, axis=1)[np.arange(len(y)), y]
    row_penalties = compute_penalties(link, x, kernel, bias, lam * matrix)
    penalty = (
        n
        / (n + alpha * m)
        * (weights @ row_penalties[: len(y)] + alpha * row_penalties[len(y) :].sum())
    )
    return loss + penalty + 0.5 * l2 * np.sum(kernel**2)


@pytest.mark.parametrize("name", STRUCTURES)
@given(
    seed=st.integers(0, 99),
    class_count=st.integers(2, 4),
    labeled_count=st.integers(4, 12),
    unlabeled_count=st.sampled_from([0, 3]),
    convert=st.sampled_from([np.asarray, sparse.csr_array]),
    uses_blocks=st.booleans(),
)
def test_value_and_gradient_match_reference(
    name, seed, class_count, labeled_count, unlabeled_count, convert, uses_blocks
):
    rng, (x, y) = np.random.default_rng(seed), make_table(labeled_count, class_count, seed)
    x_unlabeled, weights = (
        rng.normal(size=(unlabeled_count, FEATURE_COUNT)),
        rng.uniform(0.1, 2, labeled_count),
    )
    data = build_training_data(
        MarginalizedLogisticRegression(), convert(x), weights, convert(x_unlabeled)
    )
    point, direction = rng.normal(
        size=(2, FEATURE_COUNT + 1, class_count if class_count > 2 else 1)
    )
    with pytest.MonkeyPatch.context() as patch:
        if uses_blocks:  # Every loop over blocks then has several iterations.
            patch.setattr(
                _noise, "generate_blocks", lambda n, *_: (slice(i, i + 2) for i in range(0, n, 2))
            )
        noise = build_input_noise(data, STRUCTURES[name][0])[0]
        value, gradient = LogisticObjective(noise, data, y, 0.7, 0.2, True)(point.ravel())

    x_all = np.vstack([x, x_unlabeled])
    matrix = compute_covariance(name, x_all, np.append(weights, np.ones(unlabeled_count)))
    low, middle, high = (
        compute_reference_objective(point + step * direction, x_all, y, weights, matrix, 0.7, 0.2)
        for step in (-1e-6, 0, 1e-6)
    )
    assert value == pytest.approx(middle, rel=1e-10)
    assert gradient @ direction.ravel() == pytest.approx((high - low) / 2e-6, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("class_count", [2, 3])
def test_newton_step_solves_finite_difference_hessian(class_count):
    (x, y), rng = make_table(40, class_count), np.random.default_rng(0)
    weights = rng.uniform(0.1, 2, 40)
    data = TrainingData(x, weights, weights, weights)
    objective = LogisticObjective(build_input_noise(data, None)[0], data, y, 0, 0.2, True)
    point, step = 0.3 * rng.normal(size=(2, FEATURE_COUNT + 1, objective.output_count))
    if class_count > 2:
        step -= step.mean(axis=1, keepdims=True)
    low, high, _ = (objective((point + size * step).ravel())[1] for size in (-1e-5, 1e-5, 0))
    precondition = NewtonPreconditioner(objective, compute_feature_moments(x, weights), np.float64)
    np.testing.assert_allclose(precondition((high - low) / 2e-5), step.ravel(), atol=1e-6)


@pytest.mark.parametrize("class_count", [2, 3])
def test_merged_columns_reach_a_minimum_of_the_unmerged_objective(class_count):
    x, y = make_documents(40, class_count)
    data = TrainingData(sparse.csr_array(x), *np.ones((3, 40)))
    assert build_input_noise(data, None)[0].x.shape[1] < np.count_nonzero(x.any(axis=0)) - 20
    model = MarginalizedLogisticRegression(1.0, C=1.0, tol=1e-14)
    model.fit(x[:30], y[:30], X_unlabeled=x[30:])
    point = np.vstack([model.coef_.T, model.intercept_])
    for direction in np.random.default_rng(0).normal(size=(3, *point.shape)):
        low, middle, high = (
            compute_reference_objective(
                point + step * direction, x, y[:30], np.ones(30), np.eye(600), 1.0, 1.0
            )
            for step in (-1e-5, 0, 1e-5)
        )
        assert middle < min(low, high)
        assert abs(high - low) / 2e-5 < 1e-4
