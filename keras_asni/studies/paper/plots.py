"""The paper's figures. Lines are means over seeds, and bands are their range."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from sklearn.metrics import silhouette_samples

from keras_asni._trials.plots import GRAY, draw_intervals
from keras_asni._trials.statistics import estimate_mean
from keras_asni.comparison._methods import NONE
from keras_asni.diagnostics import Separation
from keras_asni.figures import panels
from keras_asni.studies.paper._reproduction import Reproduction
from keras_asni.studies.paper.runs import HISTOGRAM_EDGES
from keras_asni.studies.paper.tables import Results

_PALETTE_INDICES = {
    "dropout": 0,
    "gaussian": 1,
    "asni": 2,
    "asni-shared": 3,
    "asni-marginalized": 4,
    "l2": 9,
}
_COLORS = {name: sns.color_palette("colorblind")[index] for name, index in _PALETTE_INDICES.items()}
_COLORS[NONE] = GRAY


def gains(results: Results) -> Figure:
    """Draw each method's held-out gain over no noise, in each experiment, with 95 % intervals."""
    rows = {
        name: {
            method: estimate_mean(result.lead(method, NONE).dropna())
            for method in result.setting.grids
        }
        for name, result in results.items()
    }
    with panels(1, 1, (7.5, 1.2 + 0.7 * len(rows))) as (figure, (axes,)):
        draw_intervals(axes, rows, _COLORS, "gain in test accuracy over no noise (points)")
    return figure


def learning(results: Results) -> Figure:
    """Draw test accuracy through training."""
    with panels(1, len(results), (6 * len(results), 3.8)) as (figure, axes):
        for ax, (name, result) in zip(axes, results.items(), strict=True):
            curves = result.curves()
            _draw_curves(ax, curves, "step", "test", legend=ax is axes[0])
            late_accuracies = curves[curves["step"] > curves["step"].max() / 4]["test"]
            top = curves["test"].max()
            # The y-axis omits the first steps.
            span = max(top - late_accuracies.quantile(0.05), 0.01)
            limits = max(0, top - 2 * span), top + 0.1 * span
            ax.set(title=name, ylabel="test accuracy", ylim=limits)
    return figure


def correlation(results: Results, layers: Sequence[str] = ("first",)) -> Figure:
    """Draw the correlation norm through training: layers in rows, experiments in columns."""
    cells = [(layer, name) for layer in layers for name in results]
    size = 1 + 3.8 * len(results), 0.6 + 2.8 * len(layers)
    with panels(len(layers), len(results), size) as (figure, axes):
        for ax, (layer, name) in zip(axes, cells, strict=True):
            _draw_curves(ax, results[name].curves(layer), "step", "norm", legend=ax is axes[0])
            ax.set(title=f"{name}, {layer} layer", ylabel="correlation norm", yscale="log")
            ax.yaxis.set_major_formatter("{x:g}")
            ax.yaxis.set_minor_formatter("{x:g}")
            ax.tick_params(axis="y", which="both", labelsize=8)
    return figure


def histograms(results: Results, layer: str = "first") -> Figure:
    """Draw the distribution of a layer's positive activations. The legend counts the zeros."""
    bin_centers = np.sqrt(HISTOGRAM_EDGES[1:] * HISTOGRAM_EDGES[:-1])
    with panels(1, len(results), (5.5 * len(results), 3.6)) as (figure, axes):
        for ax, (name, result) in zip(axes, results.items(), strict=True):
            frames = [
                pd.DataFrame(
                    {"activation": bin_centers, "fraction": fractions, "method": record["method"]}
                )
                for record in result.chosen
                if (fractions := record["layers"].get(layer, {}).get("histogram"))
            ]
            _draw_curves(
                ax, pd.concat(frames, ignore_index=True), "activation", "fraction", legend=True
            )
            zeros = result.measure("sparsity", layer).mean()
            for text in ax.get_legend().get_texts():
                text.set_text(f"{text.get_text()}: {zeros[text.get_text()]:.0%} zeros")
            ax.set(title=f"{name}, {layer} layer", ylabel="fraction of all values", xscale="log")
            ax.xaxis.set_major_formatter("{x:g}")
    return figure


def embeddings(result: Reproduction) -> Figure:
    """Draw the first watched layer's silhouettes above its t-SNE, for one seed of each method."""
    name = result.setting.watched_layers[0]
    layers_by_method = {
        r["method"]: layer
        for r in result.chosen
        if "points" in (layer := r["layers"].get(name, {}))
    }
    with panels(2, len(layers_by_method), (3 * len(layers_by_method), 6)) as (figure, axes):
        for column, (method, layer) in enumerate(layers_by_method.items()):
            points, labels = np.array(layer["points"]), np.array(layer["labels"])
            scores = silhouette_samples(points, labels)
            above, below = axes[column :: len(layers_by_method)]
            Separation(points, labels, scores, layer["cluster_silhouette"]).draw(above, below)
            above.set_title(f"{method}: silhouette {scores.mean():.2f}")
            below.set_title("")
    return figure


def _draw_curves(axes: Any, frame: pd.DataFrame, x: str, y: str, legend: bool) -> None:
    style = {"hue": "method", "palette": _COLORS, "errorbar": ("pi", 100), "legend": legend}
    sns.lineplot(frame, x=x, y=y, ax=axes, err_kws={"alpha": 0.12, "linewidth": 0}, **style)
    if legend:
        axes.get_legend().set_title(None)
