"""The interval plot of `compare` and of every study."""

from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes

from keras_asni._trials.statistics import Estimate

GRAY = (0.35, 0.35, 0.35)


def draw_intervals(
    axes: Axes,
    rows: Mapping[str, Mapping[str, Estimate]],
    colors: Mapping[str, Any],
    label: str,
    mark_zero: bool = True,
) -> None:
    """Draw each estimate as a point on a horizontal bar.

    Args:
        axes: Where to draw.
        rows: The estimates by row label, then by method. Several methods in a row get a legend.
        colors: The color of each method.
        label: The label of the x-axis.
        mark_zero: Draw a vertical line at 0.
    """
    legend_handles = {}
    for row_index, estimates in enumerate(rows.values()):
        for index, (method, estimate) in enumerate(estimates.items()):
            y = row_index + 0.7 * ((index + 0.5) / len(estimates) - 0.5)
            axes.plot([estimate.low, estimate.high], [y, y], color=colors[method])
            (legend_handles[method],) = axes.plot(estimate.value, y, "o", color=colors[method])
    if any(len(estimates) > 1 for estimates in rows.values()):
        position: dict[str, Any] = {
            "loc": "center left",
            "bbox_to_anchor": (1, 0.5),
            "frameon": False,
        }
        axes.legend(legend_handles.values(), legend_handles.keys(), **position)
    if mark_zero:
        axes.axvline(0, color=GRAY, linestyle="--", linewidth=1)
    axes.set_yticks(range(len(rows)), list(rows), parse_math=False)
    axes.grid(False, axis="y")
    axes.locator_params(axis="x", nbins=6)
    axes.set(xlabel=label, ylim=(len(rows) - 0.5, -0.5))
