"""Resolution of `lam="auto"`, `C="auto"` and `alpha="auto"` from the labeled rows."""

import math
from typing import Any

import numpy as np

from keras_asni._validation import validate_float
from keras_asni.linear._evidence import Evidence
from keras_asni.linear._least_squares import LeastSquares
from keras_asni.linear._matrices import (
    Array,
    FeatureMoments,
)
from keras_asni.linear._noise import InputNoise

MIN_ASPECT_RATIO = 0.01
"""Below this many features per row, automatic noise is negligible and its cost is avoided."""

_NOISE_FRACTIONS = (0.5, 1.0, 0.0)  # Of the ridge penalty's trace. The remainder is L2.


def validate_strength(name: str, value: Any) -> float | None:
    """Return `value` as a non-negative float, or None if it is `"auto"`."""
    if not isinstance(value, str):
        return validate_float(name, value)
    if value != "auto":
        raise ValueError(f'`{name}` must be a number or "auto". Received: {name}={value!r}')
    return None


def resolve_logistic_strengths(
    lam: Any, c: Any, noise: InputNoise, moments: FeatureMoments, total_weight: float
) -> tuple[InputNoise, float, float]:
    """Return the noise to apply, `lam` and `C`.

    Automatic noise adds `min(1, feature_count / row_count)**2` times the features' total variance,
    since it improves accuracy on wide data and reduces it on tall data.

    Automatic L2 is that of `LogisticRegression`, reduced for rows of small variance such as tf-idf.
    It grows with the noise, whose penalty vanishes for large weights and so does not bound them.
    """
    lam = validate_strength("lam", lam)
    c = math.inf if c == math.inf else validate_strength("C", c)
    if c == 0:
        raise ValueError("`C` must be positive. Received: C=0")
    if lam is not None and c is not None:
        return noise, lam, c

    _, mean_squares, variances = moments
    total_variance = float(variances.sum())
    if lam is None:
        noise = _rescale_to_variances(noise, mean_squares, variances)
    multiplicities = np.broadcast_to(noise.multiplicities, variances.shape)
    added_variances = mean_squares * noise.diagonal * multiplicities  # At lam = 1.
    if lam is None:
        aspect_ratio = min(1.0, multiplicities @ (variances > 0) / total_weight)
        added_total = float(added_variances.sum())
        has_noise = added_total > 0 and aspect_ratio >= MIN_ASPECT_RATIO
        lam = float(aspect_ratio**2 * total_variance / added_total) if has_noise else 0.0
    if c is None:
        # Clip the largest values, so that a few large-scale features do not determine L2.
        rank = -math.isqrt(len(added_variances))
        clipped = np.minimum(added_variances, np.partition(added_variances, rank)[rank])
        c = 1 / max(min(1.0, 0.1 * total_variance) or 1.0, 0.03 * lam * float(clipped.sum()))
    return noise, lam, c


def resolve_ridge_strengths(
    lam: Any, alpha: Any, noise: InputNoise, problem: LeastSquares
) -> tuple[InputNoise, float, float]:
    """Return the noise to apply, `lam` and `alpha`.

    The automatic values maximize the marginal likelihood of the Bayesian linear model whose prior
    precision is the diagonal of the penalty. With a numeric `lam`, the automatic `alpha` is 0.
    """
    lam, alpha = validate_strength("lam", lam), validate_strength("alpha", alpha)
    if lam is not None:
        return noise, lam, alpha or 0.0

    weights, (_, mean_squares, variances) = problem.weights, problem.moments
    noise = _rescale_to_variances(noise, mean_squares, variances)
    penalties = weights.sum() * mean_squares * noise.diagonal  # At lam = 1.
    if not (penalties.any() and problem.targets[weights > 0].any()):
        return noise, 0.0, 1.0 if alpha is None else alpha
    multiplicities = np.broadcast_to(noise.multiplicities, variances.shape)
    counts = multiplicities * (variances > 0)
    mean_penalty = float(penalties @ counts / counts.sum())
    # Standardized features make all candidates equal.
    is_uniform = np.ptp(penalties[variances > 0]) <= 1e-6 * mean_penalty

    evidence, candidates = Evidence(problem), []
    for fraction in (1.0,) if alpha is not None else _NOISE_FRACTIONS[: 1 if is_uniform else None]:
        l2 = (1 - fraction) * mean_penalty
        deviance, strength = evidence.maximize((fraction * penalties + l2) * (variances > 0))
        candidates.append((deviance, strength * fraction, strength * l2))
    lowest = min(deviance for deviance, _, _ in candidates)
    # Among candidates that are equal up to rounding, take the first.
    _, lam, l2 = next(candidate for candidate in candidates if candidate[0] <= lowest + 1e-3)
    return noise, lam, l2 if alpha is None else alpha


def _rescale_to_variances(noise: InputNoise, mean_squares: Array, variances: Array) -> InputNoise:
    """Make each feature's noise variance proportional to its variance, not to its mean square.

    Otherwise multiplicative noise erases a feature whose mean is large relative to its spread.
    """
    return noise.rescale(np.sqrt(variances / np.where(mean_squares > 0, mean_squares, 1)))
