"""Small problems for the CRF layer, and their expected results by enumeration."""

from typing import NamedTuple

import keras
import numpy as np

from keras_asni import CRF, CRFLoss
from tests.chain.reference import EnumeratedChain

BIO = CRF.invalid_transitions(["O", "B-X", "I-X"])
BIOES = CRF.invalid_transitions(["O", "B-X", "I-X", "E-X", "S-X"])
FEATURE_COUNT = 2
# Padding on the right, on the left and within; lengths 0 and 1; no padding.
MASK = np.array([[1, 1, 1, 0], [0, 0, 1, 1], [1, 0, 1, 1], [0] * 4, [0, 1, 0, 0], [1] * 4], bool)


class CRFCase(NamedTuple):
    x: np.ndarray
    kernel: np.ndarray
    bias: np.ndarray
    transitions: np.ndarray
    mask: np.ndarray
    forbidden: list

    @property
    def weights(self):
        return [self.kernel, self.bias, self.transitions]

    def create_layer(self, **options):
        layer = CRF(len(self.bias), forbidden=self.forbidden, **options)
        layer.build(self.x.shape)
        layer.set_weights(self.weights)
        return layer

    def create_model(self, lam=0.0, jit_compile="auto", **options):
        """A model of any length whose inputs are `padded`. One step subtracts the gradient."""
        model_layers = [keras.layers.Masking(), self.create_layer(lam=lam, name="crf", **options)]
        model = keras.Sequential([keras.Input((None, FEATURE_COUNT)), *model_layers])
        model.compile(keras.optimizers.SGD(1.0), CRFLoss(), jit_compile=jit_compile)
        return model

    @property
    def padded(self):
        return (self.x * self.mask[..., None]).astype("float32")

    def get_chain(self, row):
        """The scores and transitions of a sequence's unmasked steps."""
        transitions = self.transitions.copy()
        for before, after in self.forbidden:
            transitions[-1 if before is None else before, -1 if after is None else after] = -np.inf
        scores = self.x[row, self.mask[row]] @ self.kernel + self.bias
        scores[:1] += transitions[-1, :-1]
        scores[-1:] += transitions[:-1, -1]
        return scores, transitions[:-1, :-1]

    def enumerate_paths(self):
        return [EnumeratedChain(*self.get_chain(row)) for row in range(len(self.x))]

    def scatter_steps(self, rows, fill):
        """Scatter per-sequence values to the unmasked positions."""
        values = np.concatenate(rows)
        result = np.full((*self.mask.shape, *values.shape[1:]), fill, values.dtype)
        result[self.mask] = values
        return result

    def compute_marginals(self):
        return self.scatter_steps([reference.marginals for reference in self.enumerate_paths()], 0)

    def compute_best_path(self):
        return self.scatter_steps(
            [np.eye(len(self.bias))[reference.best] for reference in self.enumerate_paths()], 0
        )

    def sample_tags(self):
        """Some allowed path for each sequence, with a tag that does not exist in the padding."""
        rng = np.random.default_rng(0)
        return self.scatter_steps(
            [rng.choice(t.paths[t.log_p > -np.inf]) for t in self.enumerate_paths()], 99
        )

    def compute_losses(self, tags, lam=0.0):
        values = []
        for reference, x, mask, row in zip(
            self.enumerate_paths(), self.x, self.mask, tags, strict=True
        ):
            likelihood = 0 if (row[mask] < 0).all() else reference.get_log_likelihood(row[mask])
            values.append(
                reference.compute_penalty(lam * x[mask] ** 2 @ self.kernel**2) - likelihood
            )
        return np.array(values)


def create_case(seed=0, tags=3, forbidden=BIO, mask=MASK, scale=1.0):
    rng = np.random.default_rng(seed)
    shapes = (*mask.shape, FEATURE_COUNT), (FEATURE_COUNT, tags), (tags,), (tags + 1, tags + 1)
    x, *weights = (rng.normal(size=shape) for shape in shapes)
    arrays = (a.astype("float32").astype(float) for a in (x * scale, *weights))
    return CRFCase(*arrays, mask, forbidden)
