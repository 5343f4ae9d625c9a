"""L-BFGS for millions of parameters, with a preconditioner that may change at every step."""

import math
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import dtrsv
from sklearn.exceptions import ConvergenceWarning

type Vector = NDArray[np.floating]
type Objective = Callable[[Vector], tuple[float, Vector]]
"""Returns the value at a point, and the gradient there as a new array."""

HISTORY_SIZE = 10
"""Number of stored correction pairs."""

MIN_FLOAT32_TOL = 1e-5
"""Smallest `tol` that exceeds the rounding error of an objective computed in float32."""

_FLOAT32_THRESHOLD = 50_000  # Parameter count from which the history is float32, for bandwidth.
_MAX_LINE_SEARCH_STEPS = 40


class Solution(NamedTuple):
    x: Vector
    value: float
    n_iter: int
    converged: bool


def minimize(
    objective: Objective,
    x: Vector,
    max_iter: int,
    tol: float,
    precondition: Callable[[Vector], Vector] = lambda vector: vector,
    newton_step_count: int = 0,
) -> Solution:
    """Find a local minimum from `x`, and give a `ConvergenceWarning` if that fails.

    Args:
        objective: Smooth, and not necessarily convex. It may return infinity or NaN far from `x`.
        x: The initial point. It is not modified. If it is float32, the search continues in float64
            once rounding error stops it.
        max_iter: The maximum iteration count.
        tol: Stop when both the last and the predicted relative decrease are at most `tol`.
        precondition: Multiplies a vector by a positive definite approximation of the inverse
            Hessian at the last evaluated point. It must not modify its argument.
        newton_step_count: The number of initial steps that use no correction pairs, for a
            `precondition` that is nearly exact.

    Example:

    >>> minimize(lambda x: (1 + (x - 3) @ (x - 3), 2 * (x - 3)), np.zeros(2), 100, 1e-9).x.round(4)
    array([3., 3.])
    """
    value, gradient = objective(x)
    if not (math.isfinite(value) and np.isfinite(gradient).all()):
        raise ValueError("The objective overflows at its starting point. Scale the data down.")
    history, decrease, initial_magnitude = _History(x), math.inf, abs(value)
    for n_iter in range(max_iter + 1):
        direction = history.compute_direction(gradient, precondition)
        slope = float(gradient @ direction)
        if not slope < 0 and history.order:  # Rounding gave an ascent direction: restart.
            history = _History(x)
            direction = history.compute_direction(gradient, precondition)
            slope = float(gradient @ direction)
        # The floor ends the search where the value tends to 0, as on separable classes.
        magnitude = max(abs(value), 1e-6 * initial_magnitude)
        is_newton_step = n_iter < newton_step_count
        threshold, predicted = tol * magnitude, -slope / 2
        is_small = max(decrease, predicted) <= threshold
        # A Newton step predicts the remaining decrease well enough to need no confirmation.
        if slope == 0 or is_small or (is_newton_step and predicted <= 0.1 * threshold):
            return Solution(x, value, n_iter, True)
        if n_iter == max_iter:
            reason = "it reached `max_iter`. Increase `max_iter`, or scale the data"
            break
        if history.order:
            step_size = 1.0
        elif is_newton_step and predicted < magnitude:
            # Far from the minimum, a Newton step undershoots on a loss with exponential tails.
            step_size = min(2.0, 1 + 3 * predicted / magnitude)
        else:  # The direction has no scale, so bound the predicted decrease.
            step_size = min(1.0, magnitude / predicted or 1.0)
        accepted = _search_line(objective, x, value, direction, slope, step_size)
        if accepted is None and x.dtype == np.float32:
            x = x.astype(np.float64)
            (value, gradient), history = objective(x), _History(x)
            continue
        if accepted is None:
            if -slope * step_size <= max(tol, 1e-11) * magnitude:  # Below rounding error.
                return Solution(x, value, n_iter, True)
            reason = "no step lowered the objective. Scale the data, or regularize more"
            break
        step, x, new_value, new_gradient = accepted
        if not is_newton_step:
            history.add_pair(step, new_gradient - gradient)
        decrease, value, gradient = value - new_value, new_value, new_gradient
    warnings.warn(
        f"The solver failed to converge after {n_iter} iteration(s): {reason}.",
        ConvergenceWarning,
        stacklevel=3,
    )
    return Solution(x, value, n_iter, False)


def _search_line(
    objective: Objective, x: Vector, value: float, direction: Vector, slope: float, step_size: float
) -> tuple[Vector, Vector, float, Vector] | None:
    """Return a step that meets the weak Wolfe conditions, its end point, value and gradient."""
    low, high, accepted = 0.0, math.inf, None
    for _ in range(_MAX_LINE_SEARCH_STEPS):
        step = direction if step_size == 1 else step_size * direction
        point = x + step
        new_value, gradient = objective(point)
        if new_value < value + 1e-4 * step_size * slope:
            accepted = step, point, new_value, gradient
            if gradient @ direction >= 0.9 * slope:
                break
            low, step_size = step_size, min(4 * step_size, (step_size + high) / 2)
        elif low:
            high, step_size = step_size, (low + step_size) / 2
        elif -slope * step_size < 0.5 * float(np.finfo(x.dtype).eps) * abs(value):
            break
        else:  # Backtrack to the minimum of the quadratic interpolant.
            fraction = -slope * step_size / (2 * (new_value - value - slope * step_size))
            high, step_size = step_size, step_size * (min(fraction, 0.5) if fraction > 0.1 else 0.1)
    return accepted


class _History:
    """Correction pairs. Each loop of the two-loop recursion is two matrix products."""

    def __init__(self, x: Vector) -> None:
        size = len(x)
        self.dtype = np.float32 if size >= _FLOAT32_THRESHOLD else x.dtype
        self.steps = np.empty((HISTORY_SIZE, size), self.dtype)
        self.gradient_changes = np.empty((HISTORY_SIZE, size), self.dtype)
        self.order: list[int] = []  # Of the rows in use, oldest first.
        # s[i] @ y[j], for i no newer than j.
        self.products = np.zeros((HISTORY_SIZE, HISTORY_SIZE))

    def add_pair(self, step: Vector, gradient_change: Vector) -> None:
        curvature = step @ gradient_change
        if not curvature > 0:
            return
        row = self.order.pop(0) if len(self.order) == HISTORY_SIZE else len(self.order)
        self.order.append(row)
        self.steps[row], self.gradient_changes[row] = step, gradient_change
        pair_count = len(self.order)
        self.products[:pair_count, row] = self.steps[:pair_count] @ self.gradient_changes[row]
        self.products[row, row], self.last_change = curvature, gradient_change

    def compute_direction(
        self, gradient: Vector, precondition: Callable[[Vector], Vector]
    ) -> Vector:
        if not self.order:
            return -precondition(gradient)
        order, dtype = np.array(self.order), self.dtype
        steps, gradient_changes, rows = (
            self.steps[: len(order)],
            self.gradient_changes[: len(order)],
            order.argsort(),
        )
        products = self.products[order[:, None], order]
        scale = products[-1, -1] / (self.last_change @ precondition(self.last_change))

        alphas = dtrsv(products, (steps @ gradient.astype(dtype, copy=False))[order])
        direction = precondition(alphas[rows].astype(dtype) @ gradient_changes - gradient)
        direction *= float(scale)
        projections = (gradient_changes @ direction.astype(dtype, copy=False))[order]
        corrections = dtrsv(products, products.diagonal() * alphas + projections, trans=1)
        direction -= corrections[rows].astype(dtype) @ steps
        return direction
