"""Time MarginalizedRidge against Ridge and RidgeCV, all untuned: `python -m benchmarks.ridge`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import Ridge, RidgeCV
from threadpoolctl import threadpool_limits

from benchmarks.linear import (
    Dataset,
    format_milliseconds,
    format_shape,
    load_table,
    print_table,
    time_fits,
)
from keras_asni.linear import MarginalizedRidge

HEADER = (
    "data | rows | features | ours, ms | over `Ridge` | over `RidgeCV` | `lam=1.0` over `Ridge`"
)


def make_regression(row_count: int, feature_count: int, density: float = 1.0) -> tuple[Any, Any]:
    """Return independent features of unequal scales, and a noisy linear target."""
    rng, shape = np.random.default_rng(0), (row_count, feature_count)
    if density < 1:
        x = sparse.random_array(shape, density=density, format="csr", rng=rng)
    else:
        x = rng.normal(size=shape) * rng.lognormal(sigma=0.5, size=feature_count)
    signal = x @ rng.normal(size=feature_count)
    return x, signal + 0.5 * signal.std() * rng.normal(size=row_count)


LOADERS: list[tuple[str, Callable[[], tuple[Any, Any]]]] = [
    ("concrete", partial(load_table, "modeldata/concrete")),
    ("College", partial(load_table, "ISLR/College")),
    ("meats", partial(load_table, "modeldata/meats")),
    ("permeability_qsar", partial(load_table, "modeldata/permeability_qsar")),
    ("synthetic", partial(make_regression, 66_667, 200)),
    ("synthetic", partial(make_regression, 8_000, 500)),
    ("synthetic", partial(make_regression, 2_000, 3_000)),
    ("synthetic, sparse", partial(make_regression, 4_000, 20_000, 0.003)),
]


def generate_rows() -> Iterator[str]:
    for name, load in LOADERS:
        data = Dataset.split(*load())
        models = [MarginalizedRidge(), Ridge(), RidgeCV(), MarginalizedRidge(1.0)]
        tuned, ridge, ridge_cv, fixed = (seconds for seconds, _ in time_fits(models, data, 4.0))
        speedups = [f"{ratio:.2f}" for ratio in (ridge / tuned, ridge_cv / tuned, ridge / fixed)]
        yield " | ".join([name, *format_shape(data), format_milliseconds(tuned), *speedups])


if __name__ == "__main__":
    with threadpool_limits(1):
        print_table(HEADER, generate_rows())
