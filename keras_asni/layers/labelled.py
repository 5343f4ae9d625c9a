"""A loss and a metric that skip unlabeled rows, whose label is NaN."""

from typing import Any, Self

import keras
from keras import ops

from keras_asni._types import Tensor


@keras.saving.register_keras_serializable(package="keras_asni")
class LabelledLoss(keras.losses.Loss):
    """Computes a loss on the labeled rows. The others add only to the noise penalty.

    A row whose label contains NaN is unlabeled. Its `sample_weight` scales its penalty. The
    loss is rescaled to the total weight of the batch, so unlabeled rows do not change the ratio of
    loss to penalty.

    Args:
        loss: A `keras.losses.Loss`, or the name of one.

    Example:

    >>> import numpy as np
    >>> float(LabelledLoss("mse")(np.array([1.0, np.nan]), np.array([[3.0], [5.0]])))
    4.0
    """

    def __init__(self, loss: Any, name: str | None = None) -> None:
        self.loss = resolve_loss(loss)
        if not isinstance(self.loss, keras.losses.Loss):
            raise TypeError(
                f"`loss` must be a `keras.losses.Loss` or the name of one. Received: loss={loss!r}"
            )
        super().__init__(name or self.loss.name, self.loss.reduction, self.loss.dtype)
        self._reduce_target = _ReducedTarget(dtype=self.dtype)

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Tensor:
        y_true, is_labeled, weights = _separate_unlabeled(y_true, y_pred, sample_weight, self.dtype)
        total_weight = self._reduce_target(ops.ones_like(is_labeled), y_pred, weights)
        labeled_weight = self._reduce_target(is_labeled, y_pred, weights)
        return self.loss(y_true, y_pred, is_labeled * weights) * ops.divide_no_nan(
            total_weight, labeled_weight
        )

    def get_config(self) -> dict[str, Any]:
        return {"loss": keras.losses.serialize(self.loss), "name": self.name}


@keras.saving.register_keras_serializable(package="keras_asni")
class LabelledMetric(keras.metrics.Metric):
    """Computes a metric on the labeled rows, whose label contains no NaN.

    Args:
        metric: A `keras.metrics.Metric`.
    """

    def __init__(self, metric: keras.metrics.Metric, name: str | None = None) -> None:
        if not isinstance(metric, keras.metrics.Metric):
            raise TypeError(
                "`metric` must be a `keras.metrics.Metric`, such as "
                f"`keras.metrics.SparseCategoricalAccuracy()`. Received: metric={metric!r}"
            )
        super().__init__(metric.dtype, name or metric.name)
        self.metric = metric

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        y_true, is_labeled, weights = _separate_unlabeled(y_true, y_pred, sample_weight, self.dtype)
        self.metric.update_state(y_true, y_pred, sample_weight=is_labeled * weights)

    def result(self) -> Tensor:
        return self.metric.result()

    def reset_state(self) -> None:
        self.metric.reset_state()

    def get_config(self) -> dict[str, Any]:
        return {"metric": keras.metrics.serialize(self.metric), "name": self.name}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(keras.metrics.deserialize(config["metric"]), config["name"])


class _ReducedTarget(keras.losses.Loss):
    """Reduces `y_true` as Keras reduces a loss, which applies the mask of `y_pred`."""

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return y_true


def resolve_loss(loss: Any) -> Any:
    """Resolve a name, and turn one of Keras's loss functions into its class's instance."""
    loss = keras.losses.get(loss)
    name = getattr(loss, "__name__", "")
    loss_class = getattr(keras.losses, name.title().replace("_", ""), None)
    return loss_class() if loss_class and getattr(keras.losses, name, None) is loss else loss


def align_sample_weight(weights: Tensor, like: Tensor) -> Tensor:
    """Give sample weights the dtype and rank of `like`, which has a value for each row."""
    weights = ops.cast(weights, like.dtype)
    if len(weights.shape) > len(like.shape):
        weights = ops.squeeze(weights, -1)
    while len(weights.shape) < len(like.shape):
        weights = ops.expand_dims(weights, -1)
    return weights


def _separate_unlabeled(
    y: Tensor, y_pred: Tensor, weights: Tensor, dtype: str
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the labels with 0 for NaN, 1 for each labeled row, and the rows' weights."""
    y = ops.cast(ops.convert_to_tensor(y), dtype)
    is_nan = ops.isnan(y)
    is_unlabeled = ops.any(is_nan, axis=-1) if len(y.shape) == len(y_pred.shape) else is_nan
    is_labeled = 1 - ops.cast(is_unlabeled, dtype)
    weights = (
        ops.ones_like(is_labeled)
        if weights is None
        else align_sample_weight(weights, like=is_labeled)
    )
    return ops.where(is_nan, ops.zeros_like(y), y), is_labeled, weights
