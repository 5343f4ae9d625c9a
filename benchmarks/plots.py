"""The plot of ASNI's speed-up against the size of its input."""

from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from benchmarks.layers import BASELINES, SIZES_BATCH_SIZE, SIZES_CAPTION
from keras_asni.figures import panels

if TYPE_CHECKING:
    from benchmarks.__main__ import Tables

BACKEND_STYLES = {
    "tensorflow": {"label": "TensorFlow", "color": "C1", "marker": "o"},
    "tensorflow-xla": {"label": "TensorFlow, XLA", "color": "C1", "marker": "s", "linestyle": ":"},
    "jax": {"label": "JAX", "color": "C0", "marker": "^"},
    "torch": {"label": "PyTorch", "color": "C2", "marker": "D"},
}


def plot_speedups(tables: "Tables") -> Figure:
    """Draw one panel for each baseline, with one line for each backend."""
    with panels(1, len(BASELINES), (9, 3.8), sharey=True) as (figure, axes):
        for axis, baseline in zip(axes, BASELINES, strict=True):
            rows = tables[SIZES_CAPTION.format(baseline)]
            sizes = [SIZES_BATCH_SIZE * int(width) for width in rows]
            for backend in next(iter(rows.values())):
                speedups = [values[backend] for values in rows.values()]
                axis.loglog(sizes, speedups, markersize=4, **BACKEND_STYLES[backend])
            axis.axhline(1, color="black", linewidth=1)
            axis.set_yscale("log", base=2)
            axis.yaxis.set_major_formatter("{x:g}x")
            axis.set(
                title=f"Against {baseline}",
                xlabel=f"values in the input (batch of {SIZES_BATCH_SIZE})",
            )
        axes[0].set_ylabel("ASNI's speed-up, forward plus backward")
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure
