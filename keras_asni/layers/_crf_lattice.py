"""One call of a CRF layer: its scores in time-major order, and inference on them."""

from typing import Any

import keras

from keras_asni._chain import FORBIDDEN
from keras_asni._namespaces import KERAS as xp
from keras_asni._types import Tensor
from keras_asni.layers import _crf_gradients
from keras_asni.layers._state import get_dtype


class Lattice:
    """A batch's scores, with each sequence's unmasked steps moved to the front.

    Args:
        scores: Of shape `(batch, steps, tags)`.
        variances: Of the noise on the scores, or None for no penalty.
        mask: Booleans of shape `(batch, steps)`.
        transitions: Of shape `(tags + 1, tags + 1)`. The last row is a sequence's start, and the
            last column its end.
    """

    def __init__(
        self, scores: Tensor, variances: Tensor, mask: Tensor, transitions: Tensor
    ) -> None:
        self.shape, self.dtype, self.variances = tuple(scores.shape), get_dtype(scores), variances
        # XLA cannot compile a loop of zero iterations, so pad if there may be under two steps.
        self._needs_padding = not isinstance(self.shape[1], int) or self.shape[1] < 2
        step_mask = self._pad_steps(xp.cast(mask, "int32"))
        batch_size, step_count = xp.shape(step_mask)
        sequence, step = xp.arange(batch_size, dtype="int32"), xp.arange(step_count, dtype="int32")
        unmasked_count = xp.cast(xp.cumsum(step_mask, axis=1), "int32")  # PyTorch promotes it.
        lengths = unmasked_count[:, -1]
        positions = xp.where(
            step_mask > 0, unmasked_count - 1, lengths[:, None] + step - unmasked_count
        )
        self._output_indices = (
            positions[:, :-2] if self._needs_padding else positions
        ) * batch_size + sequence[:, None]
        self._input_indices = xp.transpose(
            xp.invert_permutations(positions) + sequence[:, None] * step_count
        )

        step, lengths = step[:, None, None], lengths[:, None]
        start = xp.where(step == 0, transitions[-1, :-1], 0.0)
        end = xp.where(step == lengths - 1, transitions[:-1, -1], 0.0)
        self.scores = self._gather_steps(scores) + start + end
        self.transitions, self.mask = transitions[:-1, :-1], step < lengths

    def _pad_steps(self, x: Tensor) -> Tensor:
        return xp.pad(x, [(0, 0), (0, 2), (0, 0)][: len(x.shape)]) if self._needs_padding else x

    def _gather_steps(self, x: Tensor) -> Tensor:
        """Reorder `(batch, steps, ...)` to time-major, with the unmasked steps first."""
        return _take_rows(self._pad_steps(x), self._input_indices)

    def decode_best_path(self) -> Tensor:
        """Return Viterbi's tags, one-hot, in the inputs' order."""
        path = _crf_gradients.decode_best_path(self.scores, self.transitions, self.mask)
        # LiteRT cannot look up integers, nor index `[..., None]` with two dynamic dimensions.
        tags = xp.expand_dims(xp.cast(path, self.dtype), -1)
        return self._encode_one_hot(_take_rows(tags, self._output_indices))

    def compute_marginals(self) -> Tensor:
        """Return each tag's probability at each step, in the inputs' order."""
        return _take_rows(
            _crf_gradients.compute_marginals(self.scores, self.transitions, self.mask),
            self._output_indices,
        )

    def compute_losses(self, tags: Tensor) -> Tensor:
        """Return each sequence's negative log-likelihood, plus any penalty."""
        tags = self._gather_steps(self._convert_to_indices(tags))
        one_hot_tags = self._encode_one_hot(xp.where(self.mask, tags, -1))
        variances = self.variances
        variances = (
            xp.zeros_like(one_hot_tags) if variances is None else self._gather_steps(variances)
        )
        values = _crf_gradients.compute_losses(
            self.scores, self.transitions, variances, one_hot_tags, self.mask
        )

        def holds_at_any_step(condition: Tensor) -> Tensor:
            return xp.any(self.mask & condition, axis=(0, 2))

        tag_count, is_negative = self.shape[-1], tags < 0
        is_valid = xp.sum(one_hot_tags, axis=-1, keepdims=True) > 0
        violations = {
            f"has a tag that is not an integer below {tag_count}.": holds_at_any_step(
                ~is_valid & ~is_negative
            ),
            "has negative tags mixed with valid tags. A sequence is unlabeled if all its tags are "
            "negative. To exclude padding or other steps, mask them.": (
                holds_at_any_step(is_valid) & holds_at_any_step(is_negative)
            ),
            "has tags that make a forbidden transition. Correct them, or allow it.": (
                values >= -FORBIDDEN / 2
            ),
        }
        for message, is_invalid in violations.items():
            values = _validate_losses(
                values, is_invalid, f"A sequence in the `y_true` of CRFLoss {message}"
            )
        return values

    def _encode_one_hot(self, tags: Tensor) -> Tensor:
        return xp.cast(tags == xp.arange(self.shape[-1], dtype=get_dtype(tags)), self.dtype)

    def _convert_to_indices(self, tags: Tensor) -> Tensor:
        """Return floats of shape `(batch, steps, 1)`, from tags that may be one-hot."""
        tags = xp.cast(xp.convert_to_tensor(tags), "float32")
        shape = tuple(tags.shape)
        sizes = zip(shape[:2] if shape[2:] == (1,) else shape, self.shape, strict=False)
        if len(shape) not in (2, 3) or any(None not in (a, b) and a != b for a, b in sizes):
            raise ValueError(
                f"`y_true` must have the shape (batch, steps) = {self.shape[:2]}, or be "
                f"one-hot. Received: shape {shape}"
            )
        if len(shape) == 2:
            return tags[..., None]
        if shape[2] == 1:
            return tags
        maximum, total = xp.max(tags, axis=-1), xp.sum(xp.abs(tags), axis=-1)
        indices = xp.where((maximum == 1) & (total == 1), xp.argmax(tags, axis=-1), shape[2])
        return xp.cast(xp.where(total == 0, -1, indices), "float32")[..., None]


def _take_rows(x: Tensor, indices: Tensor) -> Tensor:
    """Index the first two axes of `x` as if they were one."""
    return xp.take(xp.reshape(x, (-1, x.shape[-1])), indices, axis=0)


def _validate_losses(values: Tensor, is_invalid: Tensor, message: str) -> Tensor:
    """Raise if any of `is_invalid` is true. If a compiled step cannot raise, return NaN there."""

    def raise_error() -> Any:
        raise ValueError(message)

    def fill_invalid_with_nan() -> Tensor:
        return xp.where(is_invalid, float("nan"), values)

    backend, any_invalid = keras.backend.backend(), xp.any(is_invalid)
    if backend == "tensorflow":
        import tensorflow as tf

        if not tf.executing_eagerly():
            with tf.control_dependencies([tf.debugging.Assert(~any_invalid, [message])]):
                return fill_invalid_with_nan()
    if backend == "jax":
        import jax

        if isinstance(any_invalid, jax.core.Tracer):
            zero = xp.zeros((), get_dtype(values))
            shape = jax.ShapeDtypeStruct((), zero.dtype)
            return fill_invalid_with_nan() + xp.cond(
                any_invalid, lambda: jax.pure_callback(raise_error, shape), lambda: zero
            )
    return raise_error() if any_invalid else values
