"""L-BFGS, against known minima and SciPy."""

import numpy as np
import pytest
from scipy import optimize
from scipy.optimize import rosen, rosen_der
from sklearn.exceptions import ConvergenceWarning

from keras_asni.linear._optimize import minimize

pytestmark = [pytest.mark.once, pytest.mark.filterwarnings("error")]


def evaluate_rosenbrock(x):
    return 1 + rosen(x), rosen_der(x)


def make_quadratic(size):
    curvature, center = np.geomspace(1, 300, size), np.cos(np.arange(size))
    return lambda x: (1 + curvature @ (x - center) ** 2 / 2, curvature * (x - center)), center


def test_minimize_matches_scipy_on_rosenbrock():
    start = np.full(10, -1.2)
    solution = minimize(evaluate_rosenbrock, start, 100, 1e-13)
    np.testing.assert_allclose(solution.x, 1, atol=1e-5)
    reference = optimize.minimize(
        evaluate_rosenbrock, start, jac=True, method="L-BFGS-B", tol=1e-13
    )
    np.testing.assert_allclose(solution.x, reference.x, atol=1e-5)
    assert solution.converged
    assert solution.n_iter <= 1.3 * reference.nit
    assert (start == -1.2).all()


@pytest.mark.parametrize("size", [100, 50_000])
def test_solution_precision_is_independent_of_history_dtype(size):
    objective, center = make_quadratic(size)
    np.testing.assert_allclose(minimize(objective, np.zeros(size), 999, 0).x, center, atol=1e-6)


def test_float32_search_continues_in_float64_below_its_rounding_error():
    objective, center = make_quadratic(20)

    def evaluate_in_input_dtype(x):
        value, gradient = objective(x)
        return float(x.dtype.type(value)), gradient.astype(x.dtype)

    start = np.zeros(20, np.float32)
    assert minimize(evaluate_in_input_dtype, start, 999, 1e-4).x.dtype == np.float32
    solution = minimize(evaluate_in_input_dtype, start, 999, 1e-14)
    np.testing.assert_allclose(solution.x, center, atol=1e-6)


def test_exact_preconditioner_solves_quadratic_in_three_iterations():
    objective, center = make_quadratic(100)
    solution = minimize(objective, np.zeros(100), 3, 1e-9, lambda v: v / np.geomspace(1, 300, 100))
    np.testing.assert_allclose(solution.x, center, atol=1e-9)


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_minimize_is_invariant_to_objective_scale(unit):
    objective, center = make_quadratic(20)
    solution = minimize(lambda x: tuple(unit * a for a in objective(x)), np.zeros(20), 200, 1e-10)
    np.testing.assert_allclose(solution.x, center, atol=1e-3)


@pytest.mark.parametrize("outside", [np.inf, np.nan])
def test_line_search_backtracks_from_non_finite_values(outside):
    def evaluate_barrier(x):
        return (outside, x) if x[0] <= 0 else (float(50 * x[0] - np.log(x[0])), 50 - 1 / x)

    assert minimize(evaluate_barrier, np.ones(1), 100, 1e-12).x[0] == pytest.approx(0.02)


def test_failures_are_reported():
    with pytest.warns(ConvergenceWarning, match="after 3 iteration.*max_iter"):
        assert not minimize(evaluate_rosenbrock, np.zeros(4), 3, 1e-9).converged
    with pytest.warns(ConvergenceWarning, match="no step lowered"):
        minimize(lambda x: (x @ x, -x), np.ones(2), 10, 1e-9)
    with pytest.raises(ValueError, match="overflows"):
        minimize(lambda x: (np.inf, x), np.ones(2), 10, 1e-9)
