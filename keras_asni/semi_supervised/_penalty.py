"""The penalty that trains noisy predictions toward the classes of clean ones."""

from typing import Any, NamedTuple

import keras
from keras import ops

from keras_asni._types import Tensor
from keras_asni.semi_supervised._output_format import OutputFormat

WARMUP_FRACTION, RAMP_FRACTION = 0.1, 0.25
"""The penalty's weight is 0, then rises linearly, for these fractions of `schedule_steps`."""

SMOOTHING = 0.1
"""The weight of the class prior in a target."""

CONFIDENCE_THRESHOLD = 0.8
"""Used in the logs only. It is below `1 - SMOOTHING`, which trained rows approach."""

ALIGNMENT_RATE, MAX_OFFSET = 0.1, 4.0

SHIFT_THRESHOLDS, SHIFT_GAIN = (0.1, 0.15), 1.5
"""A measured shift counts from the first total variation distance, and fully from the second.

Classification errors shrink the measured shift toward 0, so it is multiplied by `SHIFT_GAIN`.
"""

_MIN_PRIOR, _MIN_UPDATE_RATE = 1e-4, 1e-3


class Rows(NamedTuple):
    """The labeled or the unlabeled rows of a batch, with a token counted as a row.

    Attributes:
        logits: The noisy pass, of shape `(rows, groups, classes)`.
        mask: 1 for a row that counts and 0 for any other, of shape `(rows, 1, 1)`.
    """

    logits: Tensor
    mask: Tensor

    def compute_mean(self, values: Tensor) -> Tensor:
        return ops.sum(values * self.mask, axis=0) / ops.maximum(ops.sum(self.mask), 1.0)


class PseudoLabelPenalty(keras.layers.Layer):
    """Computes the penalty, and holds its schedule and class statistics as weights.

    Attributes:
        prior: The share of each class in the labels.
        weighted_prior: The same sum with each row multiplied by its sample weight.
        shift: The share of each predicted class in the unlabeled rows minus that in the labeled
            rows, measured during the warm-up.
        offsets: Added to the clean logits, and adjusted until the mean prediction equals the class
            shares. Without them, one class can absorb the others.
    """

    def __init__(self) -> None:
        super().__init__(dtype="float32", name="pseudo_label_penalty")

    def build(self, input_shape: tuple[Any, int]) -> None:
        def add_state(name: str, *shape: int) -> keras.Variable:
            return self.add_weight(
                shape, "zeros", trainable=False, autocast=False, aggregation="mean", name=name
            )

        width = input_shape[-1]
        self.step, self.schedule_steps = add_state("step"), add_state("schedule_steps")
        self.max_weight, self.mean_weight = add_state("max_weight"), add_state("mean_weight")
        self.prior, self.shift = add_state("prior", width), add_state("shift", width)
        self.weighted_prior = add_state("weighted_prior", width)
        self.offsets = add_state("offsets", width)

    def update_prior(
        self, output_format: OutputFormat, labeled: Rows, indicators: Tensor, weights: Tensor
    ) -> None:
        """Add a batch's one-hot `indicators` and sample `weights` to the label statistics."""
        self.step.assign(self.step + 1.0)
        rate = ops.maximum(1.0 / self.step, _MIN_UPDATE_RATE)
        for variable, value in (
            (self.prior, output_format.collapse_groups(labeled.compute_mean(indicators))),
            (
                self.weighted_prior,
                output_format.collapse_groups(labeled.compute_mean(indicators * weights)),
            ),
            (self.mean_weight, labeled.compute_mean(weights)[0, 0]),
        ):
            variable.assign(variable + rate * (value - variable))

    def compute_penalty(
        self, output_format: OutputFormat, labeled: Rows, unlabeled: Rows, clean_logits: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the weighted penalty and the share of confident rows, and update the state."""
        expand, collapse = output_format.expand_groups, output_format.collapse_groups
        progress = self.step / self.schedule_steps
        ramp = ops.clip((progress - WARMUP_FRACTION) / RAMP_FRACTION, 0.0, 1.0)
        is_warmup = ops.cast(ramp == 0, "float32")
        prior = ops.maximum(expand(self.prior.value), _MIN_PRIOR)

        probabilities = ops.softmax(clean_logits + expand(self.offsets.value, total=0.0))
        confidences = ops.max(probabilities, axis=-1, keepdims=True)

        unlabeled_shares, labeled_shares = (
            rows.compute_mean(_select_classes(rows.logits)) for rows in (unlabeled, labeled)
        )
        # Below a confidence of 1/2, predicted shares mostly show the model's bias among classes.
        reliability = ops.minimum(2 * unlabeled.compute_mean(confidences), 1.0)
        residual = collapse(reliability * (unlabeled_shares - labeled_shares)) - self.shift
        # Step `t` has a weight proportional to `t` in this mean, since early predictions are poor.
        self.shift.assign(self.shift + is_warmup * 2.0 / (self.step + 1.0) * residual)

        class_shares = _estimate_class_shares(prior, expand(self.shift.value, total=0.0))
        error = unlabeled.compute_mean(class_shares - probabilities)
        offsets = self.offsets + ALIGNMENT_RATE * collapse(error * ops.rsqrt(prior))
        self.offsets.assign((1.0 - is_warmup) * ops.clip(offsets, -MAX_OFFSET, MAX_OFFSET))

        classes = _select_classes(probabilities)
        targets = (1 - SMOOTHING) * classes + SMOOTHING * prior
        divergences = targets * (ops.log(targets) - ops.log_softmax(unlabeled.logits))
        class_weights = expand(self.weighted_prior.value, self.mean_weight.value) / prior
        weights = confidences**2 * ops.sum(classes * class_weights, axis=-1, keepdims=True)
        penalties = ops.sum(unlabeled.compute_mean(weights * divergences), axis=-1)
        is_confident = ops.cast(confidences > CONFIDENCE_THRESHOLD, "float32")
        confident_share = ops.mean(unlabeled.compute_mean(is_confident))
        return self.max_weight * ramp * ops.mean(penalties), confident_share


def _select_classes(scores: Tensor) -> Tensor:
    """Return the one-hot maximum of `scores`. Tied classes share the weight."""
    is_maximum = ops.cast(scores == ops.max(scores, axis=-1, keepdims=True), "float32")
    return is_maximum / ops.sum(is_maximum, axis=-1, keepdims=True)


def _estimate_class_shares(prior: Tensor, shift: Tensor) -> Tensor:
    """Return the unlabeled rows' class shares: `prior`, unless `shift` is too large for chance."""
    low, high = SHIFT_THRESHOLDS
    distance = ops.sum(ops.abs(shift), axis=-1, keepdims=True) / 2
    gain = SHIFT_GAIN * ops.clip((distance - low) / (high - low), 0.0, 1.0)
    shares = ops.maximum(prior + gain * shift, 0.1 * prior)
    return shares / ops.sum(shares, axis=-1, keepdims=True)
