"""The baseline that marginalizing replaces: logistic regression with sampled dropout."""

from collections.abc import Iterator
from typing import Any, Self

import keras
import numpy as np
from scipy import sparse, special

from keras_asni.linear._matrices import to_dense

BATCH_SIZE, EPOCH_COUNT = 256, 15


class SampledDropout:
    """AdaGrad under dropout at rate 0.5. A step on sparse rows touches only their columns."""

    def __init__(self, learning_rate: float) -> None:
        self.learning_rate = learning_rate

    def fit(self, x: Any, y: Any) -> Self:
        for _ in self.iterate_training(x, y):
            pass
        return self

    def iterate_training(self, x: Any, y: Any) -> Iterator[None]:
        """Yield after initialization, and after each epoch."""
        rng, class_count = np.random.default_rng(0), y.max() + 1
        targets = np.eye(class_count)[y] if class_count > 2 else y[:, None]
        self.kernel, self.bias = (
            np.zeros((x.shape[1], targets.shape[1])),
            np.zeros(targets.shape[1]),
        )
        accumulator, bias_accumulator = (
            np.full_like(self.kernel, 1e-8),
            np.full_like(self.bias, 1e-8),
        )
        yield
        for _ in range(EPOCH_COUNT):
            for rows in np.array_split(rng.permutation(len(y)), len(y) // BATCH_SIZE + 1):
                batch, columns = _apply_dropout(x[rows], rng)
                kernel = self.kernel[columns]
                scores = batch @ kernel + self.bias
                p = special.softmax(scores, axis=1) if class_count > 2 else special.expit(scores)
                residuals = p - targets[rows]
                gradient, bias_gradient = batch.T @ residuals, residuals.sum(axis=0)
                accumulator[columns] = batch_accumulator = accumulator[columns] + gradient**2
                self.kernel[columns] = kernel - self.learning_rate * gradient / np.sqrt(
                    batch_accumulator
                )
                bias_accumulator += bias_gradient**2
                self.bias -= self.learning_rate * bias_gradient / np.sqrt(bias_accumulator)
            yield

    def score(self, x: Any, y: Any) -> float:
        scores = x @ self.kernel + self.bias
        return float(
            np.mean((scores.argmax(axis=1) if len(self.bias) > 1 else scores[:, 0] > 0) == y)
        )


class KerasDropout(SampledDropout):
    """The same training with `Dropout` and `Dense`, which need dense batches."""

    def iterate_training(self, x: Any, y: Any) -> Iterator[None]:
        """Yield after compilation, and after every 10 steps."""
        keras.utils.set_random_seed(0)
        rng, x, output_count = np.random.default_rng(0), x.astype("float32"), int(y.max()) + 1
        is_binary = output_count == 2
        layer = keras.layers.Dense(1 if is_binary else output_count, kernel_initializer="zeros")
        model = keras.Sequential([keras.Input(x.shape[1:]), keras.layers.Dropout(0.5), layer])
        loss = (
            keras.losses.BinaryCrossentropy
            if is_binary
            else keras.losses.SparseCategoricalCrossentropy
        )
        optimizer = keras.optimizers.Adagrad(
            self.learning_rate, initial_accumulator_value=0, epsilon=1e-8
        )
        model.compile(optimizer, loss(from_logits=True, reduction="sum"))
        order = np.concatenate([rng.permutation(len(y)) for _ in range(EPOCH_COUNT)])
        for step, rows in enumerate(
            order[: len(order) // BATCH_SIZE * BATCH_SIZE].reshape(-1, BATCH_SIZE)
        ):
            model.train_on_batch(to_dense(x[rows]), y[rows])
            if step % 10 == 0:
                self.kernel, self.bias = layer.get_weights()
                yield


def _apply_dropout(batch: Any, rng: np.random.Generator) -> tuple[Any, Any]:
    """Return the noisy batch, on only the columns that it uses, and those columns."""
    if not sparse.issparse(batch):
        return 2 * batch * rng.integers(2, size=batch.shape, dtype=bool), slice(None)
    batch.data *= 2 * rng.integers(2, size=batch.nnz, dtype=bool)
    batch.eliminate_zeros()
    is_used = np.zeros(batch.shape[1], bool)
    is_used[batch.indices] = True
    columns = np.flatnonzero(is_used)
    column_indices = np.empty(len(is_used), batch.indices.dtype)
    column_indices[columns] = np.arange(len(columns))
    parts = batch.data, column_indices[batch.indices], batch.indptr
    return sparse.csr_array(parts, (batch.shape[0], len(columns))), columns
