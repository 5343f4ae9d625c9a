"""Every layer and structure, each with its covariance computed densely from its definition."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import keras
import numpy as np
import pytest

from keras_asni import ASNI, SNI, AdditiveASNI, MarginalizedDense
from keras_asni import covariances as cov
from keras_asni.covariances import _batch

SHAPE = (4, 3)  # Of one example: positions, channels.
UNIT_COUNT = 12

_rng = np.random.default_rng(1)
VARIANCES = np.linspace(0, 2, UNIT_COUNT)
FACTOR = _rng.normal(size=(UNIT_COUNT, 2))
FULL_RANK_MATRIX = np.cov(_rng.normal(size=(UNIT_COUNT, 30)))
LABELS = np.array(list("abcabbccadda"))
DATA = _rng.normal(size=(40, *SHAPE)) + _rng.normal(size=(40, 1, 1))
POSITION, CHANNEL = np.divmod(np.arange(UNIT_COUNT), SHAPE[1])


def compute_covariance(x):
    return np.cov(x.reshape(len(x), -1).T, bias=True)


def compute_correlation(x):
    return np.corrcoef(x.reshape(len(x), -1).T)


def shrink_covariance(sigma, shrinkage):
    variances = np.diag(sigma)
    target = np.minimum(variances.mean(), _batch.MAX_VARIANCE_RATIO * variances)
    return (1 - shrinkage) * sigma + shrinkage * np.diag(target)


def compute_group_covariance(labels):
    return (labels[:, None] == labels).astype(float)


def compute_rbf_kernel(positions, length_scale):
    return np.exp(-((positions[:, None] - positions) ** 2) / (2 * length_scale**2))


@dataclass
class Case:
    create_layer: Callable  # (lam, **arguments) -> layer
    compute_sigma: Callable  # batch -> the covariance of one example's noise


def _create_sni_case(covariance, sigma, **arguments):
    return Case(partial(SNI, covariance=covariance, **arguments), lambda x: sigma)


CASES = {
    "asni": Case(ASNI, compute_covariance),
    "asni-normalize": Case(partial(ASNI, normalize=True), compute_correlation),
    "asni-shrinkage": Case(
        partial(ASNI, shrinkage=0.3),
        lambda x: 0.7 * compute_covariance(x) + 0.3 * np.eye(UNIT_COUNT),
    ),
    "asni-last-axis": Case(
        partial(ASNI, axis=-1), lambda x: np.kron(np.eye(4), compute_covariance(x.reshape(-1, 3)))
    ),
    "asni-first-axis": Case(
        partial(ASNI, axis=1),
        lambda x: np.kron(compute_covariance(x.swapaxes(1, 2).reshape(-1, 4)), np.eye(3)),
    ),
    "additive": Case(AdditiveASNI, lambda x: shrink_covariance(compute_covariance(x), 0.75)),
    "additive-unshrunk": Case(partial(AdditiveASNI, shrinkage=0), compute_covariance),
    "additive-last-axis": Case(
        partial(AdditiveASNI, axis=-1),
        lambda x: np.kron(np.eye(4), shrink_covariance(compute_covariance(x.reshape(-1, 3)), 0.75)),
    ),
    "identity": _create_sni_case(None, np.eye(UNIT_COUNT)),
    "diagonal": _create_sni_case(cov.Diagonal(VARIANCES), np.diag(VARIANCES)),
    "constant": _create_sni_case(cov.Constant(), np.ones((UNIT_COUNT, UNIT_COUNT))),
    "dense": _create_sni_case(FULL_RANK_MATRIX, FULL_RANK_MATRIX),
    "singular": _create_sni_case(FACTOR @ FACTOR.T, FACTOR @ FACTOR.T),
    "dense-last-axis": _create_sni_case(
        FULL_RANK_MATRIX[:3, :3], np.kron(np.eye(4), FULL_RANK_MATRIX[:3, :3]), axis=-1
    ),
    "low-rank": _create_sni_case(cov.LowRank(FACTOR), FACTOR @ FACTOR.T),
    "groups": _create_sni_case(cov.Groups(LABELS), compute_group_covariance(LABELS)),
    "channels-last": _create_sni_case(cov.Channels(), compute_group_covariance(CHANNEL)),
    "channels-first": _create_sni_case(
        cov.Channels("channels_first"), compute_group_covariance(POSITION)
    ),
    "spatial-last": _create_sni_case(cov.Spatial(1.5), compute_rbf_kernel(POSITION, 1.5)),
    "spatial-first": _create_sni_case(
        cov.Spatial(1.5, "channels_first"), compute_rbf_kernel(CHANNEL, 1.5)
    ),
    "data": _create_sni_case(cov.from_data(DATA), compute_covariance(DATA)),
}

# Cases that accept any number of positions.
VARIABLE_LENGTH_CASES = [
    name for name in CASES if name.startswith(("asni", "additive", "spatial", "channels"))
]
VARIABLE_LENGTH_CASES += ["identity", "constant", "dense-last-axis"]

parametrize_cases = pytest.mark.parametrize("case", CASES.values(), ids=list(CASES))

# MarginalizedDense takes these cases' covariances, over whole examples.
MARGINALIZED_CASES = [
    name
    for name in CASES
    if not name.startswith(("asni-", "additive")) and not name.endswith("-axis")
]


def create_marginalized_layer(name, activation, lam=0.5, **arguments):
    """The layer that marginalizes a case's noise."""
    covariance = "batch" if name == "asni" else CASES[name].create_layer.keywords["covariance"]
    initializer = keras.initializers.RandomNormal(stddev=0.3, seed=1)
    arguments |= {"kernel_initializer": initializer, "bias_initializer": initializer, "axis": None}
    return MarginalizedDense(3, activation, lam=lam, covariance=covariance, **arguments)


def create_all_layers(lam, **arguments):
    """One layer for each case, and for each sampling mode."""
    layers = [case.create_layer(lam, **arguments) for case in CASES.values()]
    for mode in ("shared", "independent"):
        layers += [layer(lam, **{mode: True}, **arguments) for layer in (ASNI, SNI, AdditiveASNI)]
    return layers


def create_representative_layers(lam, **arguments):
    """One layer for each class and each kind of state, for tests that trace a training step."""
    names = ["asni", "asni-normalize", "additive-last-axis", "low-rank", "groups", "spatial-last"]
    layers = [CASES[name].create_layer(lam, **arguments) for name in names]
    return [*layers, AdditiveASNI(lam, shared=True, **arguments)]


def create_batch(example_count, seed=0):
    """Correlated units, away from zero so that the noise equals output / input."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(1, 3, size=(example_count, *SHAPE)) + rng.uniform(
        0, 2, size=(example_count, 1, 3)
    )
    return x.astype("float32")
