"""`SemiSupervisedModel`: the Keras contract."""

from collections.abc import Mapping
from typing import Any, Self

import keras
from keras import ops

from keras_asni._types import Shape, Tensor
from keras_asni._validation import validate_float, validate_integer
from keras_asni.semi_supervised import _checks
from keras_asni.semi_supervised._batches import (
    LABELED,
    UNLABELED,
    create_paired_batches,
    is_paired,
)
from keras_asni.semi_supervised._output_format import OutputFormat, get_width
from keras_asni.semi_supervised._passes import ForwardPasses
from keras_asni.semi_supervised._penalty import PseudoLabelPenalty, Rows
from keras_asni.semi_supervised._sources import ArraySource, create_source

MAX_SCHEDULE_STEPS, MAX_SCHEDULE_EPOCHS = 2_000, 100
"""The schedule spans the whole training, up to the longer of these two limits.

With `EarlyStopping`, `epochs` can far exceed the actual length of training.
"""


@keras.saving.register_keras_serializable(package="keras_asni")
class SemiSupervisedModel(keras.Model):
    """Trains a classifier on labeled and unlabeled rows, with its own noise layers.

    Each step predicts the classes of unlabeled rows with no noise, and trains the noisy model
    toward them, beside the compiled loss on labeled rows. This is FixMatch (Sohn et al., 2020)
    with the model's stochastic layers in place of image augmentation.

    `base_model` is trained in place, and is the model to deploy. The training logs gain `penalty`
    and `confident_share`. Metrics and validation use labeled rows only.

    Args:
        base_model: A classifier with one output and at least one stochastic layer.
        penalty_weight: The penalty's final weight relative to the labeled loss. A new value takes
            effect at the next `fit`.

    Example:

    >>> base_model = keras.Sequential([keras.layers.Dropout(0.3), keras.layers.Dense(3, "softmax")])
    >>> model = SemiSupervisedModel(base_model)
    >>> model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    >>> history = model.fit(x, y, x_unlabeled=x_unlabeled, epochs=100)  # doctest: +SKIP
    """

    def __init__(self, base_model: keras.Model, penalty_weight: float = 2.0, **kwargs: Any) -> None:
        if not isinstance(base_model, keras.Model):
            raise TypeError(f"`base_model` must be a `keras.Model`. Received: {base_model!r}")
        # `compile` reads the dtype policy to decide on loss scaling. The base model casts inputs.
        super().__init__(**{"dtype": base_model.dtype_policy, "autocast": False, **kwargs})
        self.base_model = base_model
        self.penalty_weight = validate_float("penalty_weight", penalty_weight)
        self.penalty = PseudoLabelPenalty()
        self.penalty_mean = keras.metrics.Mean("penalty")
        self.confident_share = keras.metrics.Mean("confident_share")
        self._passes = ForwardPasses()
        self._is_fitting = self._is_base_model_validated = False
        if base_model.built and (outputs := getattr(base_model, "outputs", None)):
            self.build_from_config({"output_width": get_width(outputs[0])})

    def build(self, input_shape: Shape) -> None:
        """Do nothing: the first call builds `base_model`, whose output shape sizes the state."""

    def call(self, inputs: Any, training: bool = False) -> Any:
        if is_paired(inputs):
            return self._passes.run(self.base_model, inputs[LABELED], inputs[UNLABELED], training)
        outputs = self.base_model(inputs, training=training)
        if not (self.penalty.built or keras.tree.is_nested(outputs)):
            self.penalty.build((None, get_width(outputs)))
        return outputs

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        *,
        x_unlabeled: Any,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Mapping[int, float] | None = None,
        sample_weight: Any = None,
        steps_per_epoch: int | None = None,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """Train as `keras.Model.fit` does, with one batch of `x_unlabeled` in each step.

        `x_unlabeled` takes every form that `x` does. Both are repeated as often as needed. An epoch
        is one pass over `x`, or `steps_per_epoch` steps.
        """
        if not self.compiled:
            raise ValueError("You must call `compile()` before calling `fit()`.")
        batch_size = validate_integer("batch_size", batch_size or 32, minimum=1)
        labeled = create_source("`x`", (x, y, sample_weight), batch_size, shuffle)
        unlabeled = create_source("`x_unlabeled`", (x_unlabeled, None, None), batch_size, shuffle)
        if validation_split and validation_data is None:
            if not isinstance(labeled, ArraySource):
                raise ValueError("`validation_split` needs arrays. Pass `validation_data`.")
            validation_data = labeled.split_validation(validation_split)
        samples = labeled.read_samples()
        if samples[0][1] is None:
            raise ValueError("`x` has no labels. Pass `y`, or a stream of `(x, y)` batches.")
        input_specs = getattr(self.base_model, "inputs", None) if self.base_model.built else None
        _checks.validate_unlabeled(samples, unlabeled.read_samples(), input_specs)
        if not self._is_base_model_validated:
            outputs = _checks.validate_base_model(self.base_model, samples[0][0])
            self.build_from_config({"output_width": get_width(outputs)})
            self._is_base_model_validated = True
        OutputFormat.infer(self.loss, self.base_model)

        steps_per_epoch = steps_per_epoch or labeled.count_batches()
        # Keras rounds an epoch of an endless input up to whole executions.
        epoch_steps = steps_per_epoch + -steps_per_epoch % self.steps_per_execution
        limit = max(MAX_SCHEDULE_STEPS, MAX_SCHEDULE_EPOCHS * epoch_steps)
        self.set_schedule(min(max(epochs, 1) * epoch_steps, limit))
        kwargs["validation_batch_size"] = kwargs.get("validation_batch_size") or batch_size
        self._is_fitting = True
        try:
            return super().fit(
                create_paired_batches(labeled, unlabeled, class_weight),
                epochs=epochs,
                steps_per_epoch=steps_per_epoch,
                validation_data=validation_data,
                shuffle=False,
                **kwargs,
            )
        finally:
            self._is_fitting = False

    def set_schedule(self, step_count: int) -> None:
        """Spread the penalty's warm-up and ramp over `step_count` steps. `fit` calls this."""
        self.penalty.schedule_steps.assign(float(step_count))
        self.penalty.max_weight.assign(validate_float("penalty_weight", self.penalty_weight))

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        if not is_paired(x):
            return super().compute_loss(x, y, y_pred, sample_weight, training)
        loss = super().compute_loss(x[LABELED], y, y_pred["labeled"], sample_weight, training)
        if not training:  # Keras calls this on placeholders, to build the compiled loss.
            return loss
        output_format = OutputFormat.infer(self.loss, self.base_model)
        labeled_logits, unlabeled_logits, clean_logits = (
            output_format.convert_to_logits(y_pred[name])
            for name in ("labeled", "unlabeled", "clean")
        )
        indicators = output_format.convert_to_indicators(y, y_pred["labeled"])
        weights = _broadcast_to_rows(y_pred["labeled"], sample_weight)
        labeled_mask = _broadcast_to_rows(y_pred["labeled"], y_pred.get("labeled_mask"))
        has_label = ops.sum(indicators[:, :1], axis=-1, keepdims=True) * weights > 0
        labeled = Rows(labeled_logits, labeled_mask * ops.cast(has_label, "float32"))
        unlabeled_mask = _broadcast_to_rows(y_pred["unlabeled"], y_pred.get("unlabeled_mask"))
        self.penalty.update_prior(output_format, labeled, indicators, weights)
        penalty, confident_share = self.penalty.compute_penalty(
            output_format, labeled, Rows(unlabeled_logits, unlabeled_mask), clean_logits
        )
        self.penalty_mean.update_state(penalty)
        self.confident_share.update_state(confident_share)
        replica_mean = _ReplicaMean(name="penalty", dtype=loss.dtype)
        return loss + replica_mean(penalty, penalty)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if is_paired(x):
            x, y_pred = x[LABELED], y_pred["labeled"]
        return super().compute_metrics(x, y, y_pred, sample_weight)

    def get_metrics_result(self) -> dict[str, Any]:
        results: dict[str, Any] = super().get_metrics_result()
        if not self._is_fitting:
            del results[self.penalty_mean.name], results[self.confident_share.name]
        return results

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """Evaluate as `keras.Model.evaluate` does, on labeled rows only."""
        was_fitting, self._is_fitting = self._is_fitting, False
        try:
            return super().evaluate(*args, **kwargs)
        finally:
            self._is_fitting = was_fitting

    def export(self, *args: Any, **kwargs: Any) -> Any:
        """Export `base_model`, with the arguments of `keras.Model.export`."""
        return self.base_model.export(*args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        base_model = keras.saving.serialize_keras_object(self.base_model)
        return {"base_model": base_model, "penalty_weight": self.penalty_weight, "name": self.name}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        base_model = keras.saving.deserialize_keras_object(config["base_model"], custom_objects)
        return cls(**{**config, "base_model": base_model})

    def get_build_config(self) -> dict[str, Any] | None:
        return {"output_width": self.penalty.prior.shape[0]} if self.penalty.built else None

    def build_from_config(self, config: dict[str, Any]) -> None:
        if not self.penalty.built:
            self.penalty.build((None, config["output_width"]))
        self.built = True


class _ReplicaMean(keras.losses.Loss):
    """Divides a scalar by the number of `tf.distribute` replicas, as Keras does to every loss."""

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return ops.expand_dims(y_pred, 0)


def _broadcast_to_rows(outputs: Tensor, values: Tensor) -> Tensor:
    """Return a mask or sample weights in the shape `(rows, 1, 1)`. None gives ones."""
    rows = ops.ones_like(outputs[..., 0] if len(outputs.shape) > 1 else outputs, "float32")
    if values is not None:
        trailing_axis_count = len(rows.shape) - len(values.shape)
        shape = (*ops.shape(values)[: len(rows.shape)], *[1] * trailing_axis_count)
        rows = rows * ops.reshape(ops.cast(values, "float32"), shape)
    return ops.reshape(rows, (-1, 1, 1))
