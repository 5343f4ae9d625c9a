"""Forward plus backward time of one layer, beside Dropout and GaussianDropout."""

import math
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops
from keras.layers import Dropout, GaussianDropout

from benchmarks.timing import create_layer_step, time_interleaved
from keras_asni import ASNI, SNI, AdditiveASNI, covariances

type Cells = Iterator[tuple[str, str, float]]
"""The caption of a table, the name of a row, and the value on the current backend."""

LAM, RATE = 0.25, 0.2
BASELINES = {"GaussianDropout": GaussianDropout, "Dropout": Dropout}

# Shape, `axis`, and whether sequences are padded.
INPUTS = [
    ((32, 128), None, False),
    ((64, 1024), None, False),
    ((256, 784), None, False),
    ((128, 4096), None, False),
    ((128, 16384), None, False),
    ((8192, 16), None, False),
    ((8192, 1024), None, False),
    ((64, 32, 32, 16), None, False),
    ((64, 32, 32, 16), -1, False),
    ((32, 200, 128), -1, True),
]
SIZES_BATCH_SIZE, SIZES_WIDTHS = 128, [8, 32, 128, 512, 2048, 8192, 32768]
SIZES_CAPTION = f"ASNI's speed-up over `{{}}` by width, in batches of {SIZES_BATCH_SIZE}"
OPTION_SHAPES = [(64, 8, 8, 16), (128, 32, 32, 16)]
SCALING_SHAPE = (2048, 4096)


def _sample_normal(*shape: int) -> Any:
    return np.random.default_rng(0).standard_normal(shape, dtype="float32")


def create_padding_mask(shape: tuple[int, ...]) -> Any:
    """Return the mask of sequences whose lengths run from a tenth of `shape[1]` to all of it."""
    return np.arange(shape[1]) < np.linspace(shape[1] / 10, shape[1], shape[0])[:, None]


def format_shape(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))


def _time_layers(
    layers: dict[str, keras.Layer], x: Any, xla: bool, mask: Any = None
) -> dict[str, float]:
    steps = {name: create_layer_step(layer, x, mask, xla) for name, layer in layers.items()}
    return time_interleaved(steps, round_count=5)


def _time_against_baselines(layer: ASNI, x: Any, xla: bool, mask: Any = None) -> dict[str, float]:
    baselines = {name: create_layer(RATE) for name, create_layer in BASELINES.items()}
    return _time_layers({"ASNI": layer, **baselines}, x, xla, mask)


def measure_default(xla: bool) -> Cells:
    caption = "ASNI's speed-up over `{}`"
    large_input_speedups: dict[str, list[float]] = {name: [] for name in BASELINES}
    for shape, axis, is_padded in INPUTS:
        mask = create_padding_mask(shape) if is_padded else None
        seconds = _time_against_baselines(ASNI(LAM, axis=axis), _sample_normal(*shape), xla, mask)
        row = format_shape(shape) + ", `axis=-1`" * bool(axis) + ", masked" * is_padded
        yield "ASNI's time in ms", row, seconds["ASNI"] * 1e3
        for name in BASELINES:
            yield caption.format(name), row, (speedup := seconds[name] / seconds["ASNI"])
            if math.prod(shape) >= 65536:
                large_input_speedups[name].append(speedup)
    for name, speedups in large_input_speedups.items():
        row = "geometric mean, 65,536 values or more"
        yield caption.format(name), row, statistics.geometric_mean(speedups)


def measure_sizes(xla: bool) -> Cells:
    for width in SIZES_WIDTHS:
        seconds = _time_against_baselines(ASNI(LAM), _sample_normal(SIZES_BATCH_SIZE, width), xla)
        for name in BASELINES:
            yield SIZES_CAPTION.format(name), str(width), seconds[name] / seconds["ASNI"]


def measure_options(xla: bool) -> Cells:
    for shape in OPTION_SHAPES:
        unit_count = math.prod(shape[1:])
        layers = {
            "`ASNI(shared=True)`": ASNI(LAM, shared=True),
            "`ASNI(normalize=True)`": ASNI(LAM, normalize=True),
            "`ASNI(shrinkage=0.5)`": ASNI(LAM, shrinkage=0.5),
            "`ASNI(axis=1)`": ASNI(LAM, axis=1),
            "`ASNI(independent=True)`": ASNI(LAM, independent=True),
            "`AdditiveASNI`": AdditiveASNI(LAM),
            "`AdditiveASNI(shrinkage=0)`": AdditiveASNI(LAM, shrinkage=0),
            "`Identity`": SNI(LAM),
            "`Diagonal`": SNI(LAM, covariances.Diagonal(np.linspace(0, 1, unit_count))),
            "`Constant`": SNI(LAM, covariances.Constant()),
            "`LowRank`, rank 16": SNI(LAM, covariances.LowRank(_sample_normal(unit_count, 16))),
            "`Groups`, 100": SNI(LAM, covariances.Groups(np.arange(unit_count) % 100)),
            "`Channels`": SNI(LAM, covariances.Channels()),
            "`Spatial(3)`": SNI(LAM, covariances.Spatial(3)),
            "`from_data`, 100 rows": SNI(
                LAM, covariances.from_data(_sample_normal(100, unit_count))
            ),
        }
        seconds = _time_layers(
            {"baseline": GaussianDropout(RATE), **layers}, _sample_normal(*shape), xla
        )
        caption = f"Speed-up over `GaussianDropout` on {format_shape(shape)}"
        for name in layers:
            yield caption, name, seconds["baseline"] / seconds[name]


class CholeskyASNI(keras.Layer):
    """The direct method: form the batch's covariance, with a ridge, and factor it at every step."""

    def __init__(self) -> None:
        super().__init__()
        self.seed_generator = keras.random.SeedGenerator()

    def call(self, x: Any, training: bool = False) -> Any:
        row_count, unit_count = x.shape
        centered = x - ops.mean(x, axis=0)
        factor = ops.cholesky(
            ops.transpose(centered) @ centered / row_count + 1e-3 * ops.eye(unit_count)
        )
        normals = keras.random.normal(x.shape, seed=self.seed_generator)
        return x * (1 + math.sqrt(LAM) * normals @ ops.transpose(factor))


def measure_cholesky(xla: bool) -> Cells:
    seconds = _time_layers(
        {"asni": ASNI(LAM), "cholesky": CholeskyASNI()}, _sample_normal(64, 1024), xla
    )
    yield "Speed-up over a Cholesky factor", "64 x 1024", seconds["cholesky"] / seconds["asni"]


def measure_scaling(xla: bool) -> Cells:
    base_shape = batch_size, width = SCALING_SHAPE
    caption = f"ASNI's growth from {format_shape(base_shape)}"
    shapes = {"10x the batch": (10 * batch_size, width), "10x the width": (batch_size, 10 * width)}
    base_step = create_layer_step(ASNI(LAM), _sample_normal(*base_shape), xla=xla)
    base_memory = _measure_peak_memory(base_shape, xla)
    for name, shape in shapes.items():
        memory = _measure_peak_memory(shape, xla)
        steps = {
            "base": base_step,
            name: create_layer_step(ASNI(LAM), _sample_normal(*shape), xla=xla),
        }
        seconds = time_interleaved(steps, round_count=2)
        del steps  # Frees the input before the next process measures its memory.
        yield caption, f"time, {name}", seconds[name] / seconds["base"]
        yield caption, f"peak memory, {name}", memory / base_memory


def _measure_peak_memory(shape: tuple[int, int], xla: bool) -> float:
    """Measure in a new process, since a process's peak memory never decreases."""
    code = f"from benchmarks import layers; print(layers._measure_memory_growth({shape}, {xla}))"
    return float(subprocess.check_output([sys.executable, "-c", code], text=True))


def _measure_memory_growth(shape: tuple[int, int], xla: bool) -> int:
    create_layer_step(ASNI(LAM), _sample_normal(64, 64), xla=xla)()  # Loads the compiler.
    before = _read_process_status("VmRSS")
    create_layer_step(ASNI(LAM), _sample_normal(*shape), xla=xla)()
    return _read_process_status("VmHWM") - before


def _read_process_status(field: str) -> int:
    """Read a size from `/proc`. `getrusage` would give the peak of the parent process."""
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])
