"""How well a representation separates the classes, measured in a t-SNE embedding."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from keras_asni.diagnostics.measures import convert_to_matrix

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_EXAMPLES = 20_000
"""Silhouettes take time quadratic in the number of examples."""


@dataclass(frozen=True)
class Separation:
    """A t-SNE embedding and its silhouette scores, which run from -1 to 1.

    Attributes:
        points: The embedding, of shape `(examples, 2)`.
        labels: The true classes.
        silhouettes: Each example's silhouette by its true class.
        cluster_silhouette: The mean silhouette by k-means clusters, as many as there are classes.
            It ignores the labels, so it can be high where the classes are thoroughly mixed.
    """

    points: NDArray[np.floating[Any]]
    labels: NDArray[Any]
    silhouettes: NDArray[np.floating[Any]]
    cluster_silhouette: float

    @property
    def class_silhouette(self) -> float:
        """The mean silhouette by true class."""
        return float(self.silhouettes.mean())

    def plot(self) -> "Figure":
        """Draw the silhouettes, class by class, beside the embedding."""
        from keras_asni.figures import panels

        with panels(1, 2, (10, 4.5)) as (figure, (left, right)):
            self.draw(left, right)
        return figure

    def draw(self, left: "Axes", right: "Axes") -> None:
        """Draw the silhouettes on `left` and the embedding on `right`."""
        import seaborn as sns

        classes, codes = np.unique(self.labels, return_inverse=True)
        palette = sns.color_palette("tab10" if len(classes) <= 10 else "husl", len(classes))
        colors: Any = np.array(palette)[codes]
        order = np.lexsort((self.silhouettes, codes))
        left.hlines(np.arange(len(order)), 0, self.silhouettes[order], colors[order])
        left.axvline(self.class_silhouette, color="black", linestyle="--")
        title = f"Silhouette by true class: mean {self.class_silhouette:.2f}"
        left.set(title=title, xlim=(-1, 1), yticks=[])
        right.scatter(self.points[:, 0], self.points[:, 1], c=colors, s=8, linewidths=0)
        right.set(title="t-SNE", xticks=[], yticks=[])
        for code, name in enumerate(classes if len(classes) <= 20 else []):
            x, y = np.median(self.points[codes == code], axis=0)
            right.text(x, y, str(name), ha="center", va="center", weight="bold", parse_math=False)


def separation(activations: Any, labels: ArrayLike, seed: int = 0) -> Separation:
    """Embed activations in the plane with t-SNE, and score the separation of the classes.

    `labels` has one class per example, or one one-hot row.
    """
    from sklearn.cluster import KMeans
    from sklearn.manifold import TSNE
    from sklearn.metrics import silhouette_samples, silhouette_score

    if len(activations) > MAX_EXAMPLES:
        raise ValueError(
            f"`activations` must have at most {MAX_EXAMPLES} examples. Pass a subsample. "
            f"Received: {len(activations)} examples"
        )
    x, classes = convert_to_matrix(activations), np.asarray(labels)
    if classes.ndim == 2:
        classes = classes.argmax(axis=1) if classes.shape[1] > 1 else classes[:, 0]
    class_count = len(np.unique(classes))
    if classes.shape != (len(x),) or not 2 <= class_count < len(x):
        raise ValueError(
            f"`labels` must assign the {len(x)} examples to 2 to {len(x) - 1} classes. "
            f"Received: {class_count} classes, in shape {classes.shape}"
        )
    if not np.ptp(x, axis=0).any():
        raise ValueError("`activations` must differ between examples, but all rows are equal.")
    x = np.pad(x, [(0, 0), (0, max(0, 2 - x.shape[1]))])  # t-SNE starts from 2 principal axes.
    points = TSNE(perplexity=min(30, (len(x) - 1) / 3), random_state=seed).fit_transform(x)
    clusters = KMeans(class_count, n_init=10, random_state=seed).fit_predict(points)
    cluster_silhouette = float(silhouette_score(points, clusters))
    return Separation(points, classes, silhouette_samples(points, classes), cluster_silhouette)
