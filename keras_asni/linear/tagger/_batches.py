"""Padded batches of sentences of similar length, sized to fit in the cache."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from keras_asni._chain import NUMPY, Chain, Posterior
from keras_asni.linear._matrices import Array

_MAX_BATCH_SCORES = 100_000  # Trades cache misses against Python loop overhead.


class Batch(NamedTuple):
    sentences: NDArray[np.intp]
    rows: slice
    mask: NDArray[np.bool_]

    def get_view(self, array: NDArray[Any]) -> NDArray[Any]:
        """Return this batch's rows of `array`, with the shape `(steps, batch, tags)`."""
        return array[self.rows].reshape(*self.mask.shape[:2], -1)

    def compute_posterior(self, scores: Array, transitions: Array) -> Posterior:
        with np.errstate(all="ignore"):  # `Posterior` detects and handles underflow.
            return Posterior(Chain(NUMPY, self.get_view(scores), transitions, self.mask))


class BatchLayout:
    """A padded order of the tokens. `token_rows[i]` is the row of token `i`."""

    def __init__(self, lengths: NDArray[np.intp], tag_count: int) -> None:
        starts = np.cumsum(lengths) - lengths
        self.token_rows = np.empty(lengths.sum(), np.intp)
        self._batches, self.size = [], 0
        order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
        while len(order):
            steps = np.arange(lengths[order[0]])[:, None]
            sentence_indices = order[: max(_MAX_BATCH_SCORES // (len(steps) * tag_count), 16)]
            # Padding at most doubles the work.
            sentence_indices = sentence_indices[2 * lengths[sentence_indices] >= len(steps)]
            mask = steps < lengths[sentence_indices]
            self.token_rows[(starts[sentence_indices] + steps)[mask]] = self.size + np.flatnonzero(
                mask
            )
            rows = slice(self.size, self.size + mask.size)
            self._batches.append(Batch(sentence_indices, rows, mask[..., None]))
            order, self.size = order[len(sentence_indices) :], rows.stop

    def __iter__(self) -> Iterator[Batch]:
        return iter(self._batches)

    def arrange_rows(self, matrix: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
        """Return a matrix with one row per token in this order, with empty rows as padding."""
        token_count, column_count = matrix.shape
        source_rows = np.full(self.size, token_count)
        source_rows[self.token_rows] = np.arange(token_count)
        starts = np.append(matrix.indptr, matrix.indptr[-1])
        padded = scipy.sparse.csr_array(
            (matrix.data, matrix.indices, starts), (token_count + 1, column_count)
        )
        return padded[source_rows]
