"""The objective of marginalized logistic regression, and its gradient."""

from typing import Any

import numpy as np
from scipy.special import expit

from keras_asni import _penalties
from keras_asni.linear._matrices import Array
from keras_asni.linear._noise import DiagonalNoise, InputNoise
from keras_asni.linear._preconditioner import Preconditioner
from keras_asni.linear._training_data import TrainingData


class LogisticObjective:
    """`sum(cross-entropy) + lam * sum(penalty) + 0.5 * l2 * |kernel|**2`, each sum weighted.

    Its argument is the kernel, of shape `(features, outputs)`, stacked on a row of intercepts and
    flattened. Two classes have one output. An evaluation computes in the dtype of its argument,
    which may be float32 only with `DiagonalNoise`.
    """

    def __init__(
        self,
        noise: InputNoise,
        data: TrainingData,
        labels: Any,
        lam: float,
        l2: float,
        fit_intercept: bool,
    ) -> None:
        self.noise, self.labels, self.lam, self.l2 = noise, labels, lam, l2
        self.fit_intercept, self.weights = fit_intercept, data.loss_weights[: len(labels)]
        self._data, self._dtype = data, None
        self.output_count = 1 if labels.max() == 1 else int(labels.max()) + 1
        self._label_indices = np.arange(len(labels)) * self.output_count + labels  # Flattened.
        self.evaluation_count, self._next_update = 0, 1

    def create_initial_point(self) -> Array:
        """Return the minimizer subject to a zero kernel."""
        point = np.zeros((self.noise.x.shape[1] + 1, self.output_count))
        if self.fit_intercept:
            log_counts = np.log(
                np.bincount(self.labels, self.weights).clip(1e-12 * self.weights.sum())
            )
            point[-1] = (
                log_counts[1] - log_counts[0]
                if self.output_count == 1
                else log_counts - log_counts.mean()
            )
        return point.ravel()

    def __call__(self, point: Array) -> tuple[float, Array]:
        if self._dtype is not point.dtype.type:
            self._cast_data(point.dtype.type)
        point = point.reshape(-1, self.output_count)
        kernel, x, labeled_count = point[:-1], self._noise.x, len(self.labels)
        is_zero_kernel = not kernel.any()
        scores = np.zeros((x.shape[0], len(point[-1])), x.dtype) if is_zero_kernel else x @ kernel
        scores += point[-1]
        p, losses, residuals = (
            self._evaluate_binary if self.output_count == 1 else self._evaluate_softmax
        )(scores)
        self.evaluation_count, self.probabilities = self.evaluation_count + 1, p

        value = self.weights @ losses + 0.5 * self.l2 * float(np.vdot(kernel, kernel))
        gradient = self.l2 * point
        residuals *= self._loss_weights[:labeled_count, None]
        if self.lam and not is_zero_kernel:
            penalty, score_gradient, kernel_gradient = self._evaluate_penalty(kernel, p)
            value += self._strengths @ penalty
            gradient[:-1] += kernel_gradient
        else:
            score_gradient = np.zeros_like(scores)
        score_gradient[:labeled_count] += residuals
        gradient[:-1] += x.T @ score_gradient
        gradient[-1] = self._ones @ score_gradient if self.fit_intercept else 0
        return float(value), gradient.ravel()

    def precondition(self, gradient: Array) -> Array:
        """Apply an approximate inverse Hessian, updated whenever the evaluation count triples."""
        if self.evaluation_count >= self._next_update:
            p = self.probabilities
            curvature = np.vecdot(p, 1 - p) / self.output_count + 1e-10
            loss_weights, penalty_weights = (
                self._loss_weights * curvature,
                self._strengths * curvature,
            )
            self._preconditioner = Preconditioner(
                self._noise, loss_weights, penalty_weights, self.l2, self.fit_intercept
            )
            self._next_update = 3 * self.evaluation_count
        return self._preconditioner(gradient)

    def _cast_data(self, dtype: Any) -> None:
        self._dtype, self._noise = dtype, self.noise
        if dtype is np.float32:
            self._noise = DiagonalNoise(
                self.noise.x.astype(dtype), self.noise.diagonal.astype(dtype)
            )
        self._loss_weights = self._data.loss_weights.astype(dtype)
        self._strengths = (self.lam * self._data.penalty_weights).astype(dtype)
        self._ones = np.ones_like(self._strengths)  # A product is faster than a sum over rows.
        self._targets = self.labels.astype(dtype)

    def _evaluate_binary(self, scores: Array) -> tuple[Array, Array, Array]:
        """Return the probabilities, and each labeled row's loss and score gradient."""
        p, logits = expit(scores), scores[: len(self.labels), 0]
        losses = np.log1p(np.exp(-np.abs(logits)))
        losses += np.maximum(logits, 0) - self._targets * logits
        return p, losses, p[: len(self.labels)] - self._targets[:, None]

    def _evaluate_softmax(self, scores: Array) -> tuple[Array, Array, Array]:
        scores -= np.asfortranarray(scores).max(axis=1, keepdims=True)  # Fast on short rows.
        p = np.exp(scores)
        totals = p @ np.ones(self.output_count, p.dtype)
        p /= totals[:, None]
        residuals = p[: len(self.labels)].copy()
        residuals.reshape(-1)[self._label_indices] -= 1
        return p, np.log(totals[: len(self.labels)]) - scores.take(self._label_indices), residuals

    def _evaluate_penalty(self, kernel: Array, p: Array) -> tuple[Array, Array, Array]:
        """Return each row's penalty, and the weighted sum's score and kernel gradients."""
        strengths = self._strengths[:, None]
        if self.output_count == 1:
            h = strengths * (p * (1 - p))
            variances, _, kernel_gradient = self._noise.compute_moments(kernel, h)
            return (
                _penalties.compute_logistic_penalty(np, p, variances),
                h * (0.5 - p) * variances,
                kernel_gradient,
            )
        h = strengths * p
        variances, covariances, kernel_gradient = self._noise.compute_moments(kernel, h, p)
        score_gradient = 0.5 * variances - covariances  # In p, until the softmax Jacobian below.
        score_gradient -= np.vecdot(p, score_gradient)[:, None]
        return (
            _penalties.compute_softmax_penalty(np, p, variances, np.vecdot(p, covariances)),
            h * score_gradient,
            kernel_gradient,
        )
