"""A model's scores, and the choice of the one that decides a comparison."""

from typing import Any

import keras
import numpy as np

from keras_asni._keras_internals import get_metric_mode
from keras_asni._trials.selection import Criterion

# A count depends on the test set's size, and a constant prediction can optimize it.
_COUNT_TYPES = (
    *(keras.metrics.TruePositives, keras.metrics.TrueNegatives),
    *(keras.metrics.FalsePositives, keras.metrics.FalseNegatives, keras.metrics.Sum),
)


def get_scores(model: keras.Model) -> dict[str, float]:
    """Return the scalar results of the last evaluation: the loss, then the metrics in order."""
    results: dict[str, Any] = {}
    for metric in model.metrics:  # `get_metrics_result` sorts by name in some versions of Keras.
        result = metric.result()
        results |= result if isinstance(result, dict) else {metric.name: result}
    values = {name: keras.ops.convert_to_numpy(value) for name, value in results.items()}
    return {name: float(value.item()) for name, value in values.items() if np.size(value) == 1}


def list_metrics(model: keras.Model) -> list[keras.Metric]:
    """Return the model's metrics, with the container of the compiled ones expanded."""
    return [inner for outer in model.metrics for inner in getattr(outer, "metrics", [outer])]


def resolve_criterion(model: keras.Model, metric: str | None, mode: str | None) -> Criterion:
    """Resolve the `metric` and `mode` arguments against a model that has been evaluated."""
    names = list(get_scores(model))
    metrics = {metric.name: metric for metric in list_metrics(model)}
    if metric is None:
        has_multiple_outputs = any(name.endswith("_loss") for name in names)
        rates = [name for name in names[1:] if not isinstance(metrics.get(name), _COUNT_TYPES)]
        metric = names[0] if has_multiple_outputs or not rates else rates[0]
    if metric not in names:
        raise ValueError(f"`metric` must be one of the model's: {names}. Received: {metric!r}")
    if mode is None:
        is_loss = metric == "loss" or metric.endswith("_loss")
        mode = get_metric_mode(metrics.get(metric)) or ("min" if is_loss else None)
    if mode not in ("min", "max"):
        raise ValueError(f'Pass `mode="max"` if a higher {metric!r} is better, else `mode="min"`.')
    return Criterion(metric, mode == "max")
