"""Each structure's factor gives the matrix that defines it, and invalid structures raise."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from keras_asni import covariances as cov
from tests.layers.cases import compute_correlation, compute_covariance, compute_rbf_kernel
from tests.support import sample_normal


@given(st.integers(1, 8), st.integers(0, 10), st.integers(0, 99), st.sampled_from(["f4", "f8"]))
def test_from_matrix_recovers_semidefinite_matrices_at_any_scale(unit_count, rank, seed, dtype):
    rng = np.random.default_rng(seed)
    scale = 10 ** rng.uniform(-6, 6, size=unit_count)
    factor = rng.normal(size=(unit_count, rank))
    sigma = factor @ factor.T * np.outer(scale, scale)
    actual = cov.from_matrix(sigma.astype(dtype)).matrix(unit_count)
    np.testing.assert_allclose(actual / np.outer(scale, scale), factor @ factor.T, atol=1e-4)


def test_singular_matrix_gives_a_low_rank_factor():
    factor = sample_normal(50, 3).astype(float)
    assert cov.from_matrix(factor @ factor.T).get_rank((50,)) == 3


@pytest.mark.parametrize("row_count", [3, 40])
def test_covariance_and_correlation_of_data(row_count):
    x = 100 + sample_normal(row_count, 2, 3).astype(float) * [1, 5, 0.1]
    np.testing.assert_allclose(cov.from_data(x).matrix(6), compute_covariance(x), atol=1e-4)
    np.testing.assert_allclose(cov.from_data(x, True).matrix(6), compute_correlation(x), atol=1e-5)


@pytest.mark.parametrize("row_count", [3, 30])
def test_constant_column_of_data_gets_no_noise(row_count):
    x = sample_normal(row_count, 4).astype(float)
    x[:, 1] = 0.1
    variances = np.diag(cov.from_data(x, normalize=True).matrix(4))
    np.testing.assert_allclose(variances, [1, 0, 1, 1], atol=1e-5)


def test_from_data_accepts_common_array_types():
    pixels = np.random.default_rng(0).integers(0, 256, (20, 4), dtype="uint8")
    expected = compute_covariance(pixels.astype(float))
    frame = pd.DataFrame(pixels)
    for x in (pixels, pixels.tolist(), frame, frame.astype("Int64"), np.asfortranarray(pixels)):
        np.testing.assert_allclose(cov.from_data(x).matrix(4), expected, rtol=1e-4)
    np.testing.assert_allclose(cov.from_matrix(frame.cov(ddof=0)).matrix(4), expected, rtol=1e-4)


def test_callers_array_is_neither_changed_nor_shared():
    x = sample_normal(3, 5).astype(float)
    before = x.copy()
    cov.from_data(x)
    structure = cov.LowRank(x)
    np.testing.assert_array_equal(x, before)
    x[:] = 0
    np.testing.assert_array_equal(structure.array, before)


@given(st.floats(-1.5, 3).map(lambda exponent: 10**exponent), st.integers(1, 400))
def test_spatial_kernel_at_any_length_scale(length_scale, length):
    expected = compute_rbf_kernel(np.arange(length), length_scale)
    np.testing.assert_allclose(cov.Spatial(length_scale).matrix(length), expected, atol=1e-4)


@pytest.mark.parametrize("lengths", [(5,), (3, 70), (4, 2, 3)])
@pytest.mark.parametrize("data_format", ["channels_last", "channels_first", "no_channels"])
def test_spatial_kernel_in_each_dimension(lengths, data_format):
    blocks = [compute_rbf_kernel(np.arange(length), 2.0) for length in lengths]
    if data_format != "no_channels":
        blocks.insert(0 if data_format == "channels_first" else len(blocks), np.ones((2, 2)))
    expected = np.ones((1, 1))
    for block in blocks:
        expected = np.kron(expected, block)
    actual = cov.Spatial(2.0, data_format).matrix(tuple(map(len, blocks)))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("create", "argument", "error_pattern"),
    [
        (cov.from_matrix, [[1, 0.5], [0.1, 1]], "symmetric"),
        (cov.from_matrix, [[1, 2], [2, 1]], "positive semidefinite"),
        (cov.from_matrix, [[0, 1], [1, 0]], "positive semidefinite"),
        (cov.from_matrix, np.diag([1e9, -1e-3]), "positive semidefinite"),
        (cov.from_matrix, -np.eye(2), "positive semidefinite"),
        (cov.from_matrix, np.ones((2, 3)), "square"),
        (cov.from_matrix, np.ones(3), "Diagonal"),
        (cov.from_matrix, [[np.nan]], "finite"),
        (cov.from_matrix, [[1j]], "real numbers"),
        (cov.from_matrix, scipy.sparse.eye(3), "dense array"),
        (cov.from_matrix, np.broadcast_to(0.0, (10**6, 10**6)), "limited to 8192"),
        (cov.from_data, np.broadcast_to(0.0, (10**7, 10**6)), "limited to 8192"),
        (cov.from_data, np.ones((1, 3)), "at least 2 examples"),
        (cov.from_data, [[1, np.nan], [2, 3]], "finite"),
        (cov.Diagonal, [1, -1], "non-negative"),
        (cov.LowRank, [1, 2], r"\(units, rank\)"),
        (cov.Groups, [], "every unit a group"),
        (cov.Groups, [1, np.nan], "every unit a group"),
        (cov.Channels, "NCHW", "data_format"),
        (cov.Spatial, 0, "positive"),
        (cov.Spatial, np.inf, "finite"),
        (cov.Identity().matrix, 10**6, "limited to 8192"),
        (cov.Spatial(1).matrix, (2, 2, 2, 2, 2), "1 to 3 spatial axes"),
    ],
)
def test_invalid_structures_raise(create, argument, error_pattern):
    with pytest.raises((ValueError, TypeError), match=error_pattern):
        create(argument)
