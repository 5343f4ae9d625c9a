"""The diagnostics against NumPy and scikit-learn: `python -m benchmarks.diagnostics`."""

import argparse
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.covariance import empirical_covariance
from sklearn.manifold import TSNE
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import scale

from benchmarks import timing
from benchmarks.timing import Step, time_interleaved
from keras_asni import diagnostics

CORRELATION_SHAPES = [(10_000, 256), (500, 4096)]
SEPARATION_SHAPE = (500, 64)


def _sample_activations(shape: tuple[int, int]) -> Any:
    return np.maximum(np.random.default_rng(0).standard_normal(shape, dtype="float32"), 0)


def _create_cases() -> Iterator[tuple[str, Any, str, Step, Step]]:
    """Yield a diagnostic's name, its input, its baseline's name, and both computations."""
    for x in map(_sample_activations, CORRELATION_SHAPES):

        def compute_norm(x: Any = x) -> float:
            return np.linalg.norm(empirical_covariance(scale(x.astype("float64"))))

        def compute_corrcoef_norm(x: Any = x) -> float:
            return np.linalg.norm(np.corrcoef(x, rowvar=False))

        def measure_norm(x: Any = x) -> float:
            return diagnostics.correlation(x).norm

        yield "correlation", x, "`scale`, `empirical_covariance`", measure_norm, compute_norm
        yield "correlation", x, "`np.corrcoef`", measure_norm, compute_corrcoef_norm

    x = _sample_activations(CORRELATION_SHAPES[0])
    yield (
        "sparsity",
        x,
        "`np.mean(x == 0)`",
        partial(diagnostics.sparsity, x),
        lambda: np.mean(x == 0),
    )

    points = _sample_activations(SEPARATION_SHAPE).astype("float64")
    labels = points[:, :10].argmax(axis=1)
    perplexity = min(30, (len(points) - 1) / 3)
    yield (
        "separation",
        points,
        "`TSNE`, `silhouette_score`",
        lambda: diagnostics.separation(points, labels).class_silhouette,
        lambda: silhouette_score(
            TSNE(perplexity=perplexity, random_state=0).fit_transform(points), labels
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.diagnostics", description=__doc__)
    parser.add_argument("--cpu-time", action="store_true", help="for one core of a busy machine")
    if parser.parse_args().cpu_time:
        timing.read_clock = time.process_time
    print("| diagnostic | input | baseline | ms | speed-up |\n" + "| --- " * 5 + "|")
    for name, x, baseline_name, step, baseline in _create_cases():
        np.testing.assert_allclose(step(), baseline(), rtol=1e-4)
        round_count = 1 if name == "separation" else 3
        seconds = time_interleaved({"step": step, "baseline": baseline}, round_count)
        print(
            f"| `{name}` | {len(x)} x {x.shape[1]} | {baseline_name} | {seconds['step'] * 1e3:.1f} "
            f"| {seconds['baseline'] / seconds['step']:.2f} |"
        )


if __name__ == "__main__":
    main()
