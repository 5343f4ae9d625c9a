"""The set-up that all of the package's figures share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.pyplot as plt
import seaborn as sns
from matplotlib.figure import Figure


@contextmanager
def panels(
    rows: int, columns: int, size: tuple[float, float], **options: Any
) -> Iterator[tuple[Figure, list[Any]]]:
    """Yield a figure and its axes, row by row. Inside, text is never read as mathematics.

    `options` go to `plt.subplots`.
    """
    with sns.axes_style("whitegrid"), plt.rc_context({"text.parse_math": False}):
        figure, axes = plt.subplots(
            rows, columns, figsize=size, layout="constrained", squeeze=False, **options
        )
        try:
            yield figure, list(axes.flat)
        finally:
            plt.close(figure)  # A notebook shows a figure that is returned, and would do so twice.
