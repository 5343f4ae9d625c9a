"""Construction of the input noise from an estimator's `covariance` argument."""

from typing import Any

import numpy as np
from scipy import sparse

from keras_asni import covariances
from keras_asni.covariances._serialization import convert_to_structure, is_input_covariance
from keras_asni.covariances.base import MAX_DENSE_UNITS
from keras_asni.linear._columns import merge_singleton_columns
from keras_asni.linear._matrices import Matrix, compute_gram, to_dense
from keras_asni.linear._noise import DiagonalNoise, FactoredNoise, GroupedNoise, InputNoise
from keras_asni.linear._training_data import TrainingData


def build_input_noise(
    data: TrainingData, covariance: Any, output_count: int = 1
) -> tuple[InputNoise, Matrix]:
    """Return the noise, and the map from weights on its columns to weights on `data.x`, or None."""
    x, feature_count = data.x, data.x.shape[1]
    noise: InputNoise
    match (
        _estimate_data_covariance(data)
        if is_input_covariance(covariance, "data")
        else convert_to_structure(covariance)
    ):
        case covariances.Identity() | covariances.Channels():  # A column is a channel.
            if _has_low_density(x):  # So dense and sparse input are treated alike.
                x = sparse.csr_array(x)
                if 8 * feature_count * output_count > x.nnz:  # Merging amortizes.
                    x, multiplicities, expansion = merge_singleton_columns(x)
                    return DiagonalNoise(x, 1 / multiplicities, multiplicities), expansion
            noise = DiagonalNoise(x, np.ones(feature_count))
        case covariances.Diagonal() as structure:
            structure.validate_shape((feature_count,))
            noise = DiagonalNoise(x, structure.array)
        case covariances.Groups() as structure:
            structure.validate_shape((feature_count,))
            noise = GroupedNoise(x, structure.array, np.ones(feature_count))
        case structure:
            noise = FactoredNoise(x, structure.factor(feature_count))
    return noise, None


def _has_low_density(x: Matrix) -> bool:
    limit = 0.05 * x.shape[0] * x.shape[1]
    if sparse.issparse(x):
        return bool(0 < x.nnz < limit)
    # On most dense data, the first rows reach the limit.
    return bool(np.count_nonzero(x[: len(x) // 12]) < limit and 0 < np.count_nonzero(x) < limit)


def _estimate_data_covariance(data: TrainingData) -> covariances.LowRank:
    x, weights = data.x, data.covariance_weights / data.covariance_weights.sum()
    row_count, feature_count = x.shape
    if feature_count * min(row_count, feature_count) > MAX_DENSE_UNITS**2:
        raise ValueError(
            f'`covariance="data"` holds features x min(features, rows) numbers, up to '
            f"{MAX_DENSE_UNITS}**2, but the data has shape {x.shape}. Use "
            "`covariance=None` or `covariances.Groups`, or `covariances.LowRank` with the data's "
            "leading components from `TruncatedSVD`."
        )
    mean = weights @ x
    if row_count <= feature_count:
        return covariances.LowRank((to_dense(x) - mean).T * np.sqrt(weights))
    return covariances.from_matrix(compute_gram(x, weights, mean))
