"""A linear-chain conditional random field, with feature noising."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import keras
from keras import ops

from keras_asni._chain import FORBIDDEN, constraints
from keras_asni._namespaces import KERAS
from keras_asni._types import Shape, Tensor
from keras_asni._validation import validate_integer
from keras_asni.layers._crf_gradients import forbid_gradient
from keras_asni.layers._crf_lattice import Lattice
from keras_asni.layers._masking import StrictMaskConsumer, validate_mask
from keras_asni.layers._output_layer import OutputLayer
from keras_asni.layers._state import LamLayer
from keras_asni.layers.crf_loss import CRFLoss, attach_lattice

MAX_TAG_COUNT = 10_000


@keras.saving.register_keras_serializable(package="keras_asni")
class CRF(OutputLayer, StrictMaskConsumer, LamLayer):
    """A linear-chain CRF on top of any encoder. Train it with `CRFLoss`.

    For inputs `x` of shape `(batch, steps, features)`, it models

        p(y | x) ~ exp(sum_t (x[t] @ kernel + bias)[y[t]] + sum_t transitions[y[t - 1], y[t]])

    The last row of `transitions` represents a sequence's start, and the last column for its end.
    Noise of mean 1 and variance `lam` on each term `x[t, j] * kernel[j, b]` adds, to second order,
    this penalty to the loss, where `p` holds the marginals:

        lam / 2 * sum_{t, b} p[t, b] * (1 - p[t, b]) * sum_j (x[t, j] * kernel[j, b])**2

    Args:
        num_tags: The number of tags.
        lam: The variance of the noise. 0 gives an ordinary CRF.
        forbidden: Pairs `(tag, next tag)` that no path may contain, with None for the start or the
            end. `CRF.invalid_transitions(names)` lists them for BIO and BIOES tags.
        returns: `"path"` for the best path, one-hot, or `"marginals"` for each tag's probability.
            Either has the shape `(batch, steps, num_tags)`, with zeros at masked steps. A call
            can override it: `crf(x, returns="marginals")`.
        kernel_initializer: The kernel's initializer. The bias and the transitions start at 0.
        kernel_regularizer: The kernel's regularizer.

    Example:

    >>> import numpy as np
    >>> model = keras.Sequential([keras.layers.Embedding(50, 8, mask_zero=True), CRF(3, lam=0.1)])
    >>> model.compile("adam", CRFLoss())
    >>> words, tags = np.array([[4, 9, 0]]), np.array([[1, 2, 0]])
    >>> _ = model.fit(words, tags, verbose=0)
    >>> model.predict(words, verbose=0).argmax(axis=-1).shape
    (1, 3)

    Reference: Wang, Wang, Wager, Liang and Manning 2013, Feature noising for log-linear
    structured prediction.
    """

    invalid_transitions = staticmethod(constraints.invalid_transitions)

    def __init__(
        self,
        num_tags: int,
        lam: float = 0.0,
        forbidden: Iterable[constraints.Transition] | None = None,
        returns: str = "path",
        kernel_initializer: Any = "glorot_uniform",
        kernel_regularizer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(lam, **{"autocast": False, **kwargs})
        self.num_tags = validate_integer("num_tags", num_tags, minimum=1)
        if self.num_tags > MAX_TAG_COUNT:
            raise ValueError(
                f"`num_tags` must be at most {MAX_TAG_COUNT:,}, as a step's cost is quadratic. "
                f"Received: num_tags={num_tags}"
            )
        pairs = constraints.validate_forbidden(forbidden, self.num_tags)
        self._allowed = constraints.build_allowed_matrix(pairs, self.num_tags)
        object.__setattr__(self, "forbidden", pairs)  # Bypasses Keras's tracking of list items.
        self.returns = _validate_returns(returns)
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.input_spec = keras.InputSpec(ndim=3)
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        feature_count, tag_count = input_shape[-1], self.num_tags
        self.input_spec = keras.InputSpec(ndim=3, axes={-1: feature_count})
        self._built_step_count = input_shape[1]
        add_weight = partial(self.add_weight, initializer="zeros", autocast=False)
        self.kernel = add_weight(
            shape=(feature_count, tag_count),
            initializer=self.kernel_initializer,
            regularizer=self.kernel_regularizer,
            name="kernel",
        )
        self.bias = add_weight(shape=(tag_count,), name="bias")
        self.transitions = add_weight(shape=(tag_count + 1, tag_count + 1), name="transitions")

    def call(
        self,
        inputs: Tensor,
        mask: Tensor = None,
        training: bool = False,
        returns: str | None = None,
    ) -> Tensor:
        validate_mask(self, inputs, mask)
        self._validate_mask_propagation(mask, training)
        # Keras traces an unknown dimension with size 1.
        if KERAS.is_exporting_trace() and inputs.shape[1] == 1 != self._built_step_count:
            raise ValueError(
                f"Exporting CRF layer {self.name!r} from PyTorch unrolls its loops, so the "
                "sequence length must be static. Pass an `input_signature` with a fixed length, "
                "or export from the TensorFlow backend."
            )
        # Half precision would lose the differences between long paths' scores.
        values = (inputs, self.kernel.value, self.bias.value, self.transitions.value)
        x, kernel, bias, transitions = (KERAS.cast(value, self._float_dtype) for value in values)
        if mask is None:
            mask = ops.ones(ops.shape(x)[:2], "bool")
        else:
            mask = KERAS.cast(mask, "bool")
            x = KERAS.where(ops.expand_dims(mask, -1), x, 0.0)
        with KERAS.disable_autocast(x):
            variances = None
            if training and (self.lam or KERAS.is_traced):  # A graph must support any later `lam`.
                variances = (x * x) @ (kernel * self._read_state("scale", like=x)) ** 2
            transitions = ops.where(self._allowed, transitions, FORBIDDEN)
            lattice = Lattice(x @ kernel + bias, variances, mask, transitions)
            if _validate_returns(returns or self.returns) == "marginals":
                outputs = lattice.compute_marginals()
            elif training:
                outputs = forbid_gradient(lattice.decode_best_path(), lattice.scores)
            else:
                outputs = lattice.decode_best_path()
        attach_lattice(outputs, lattice)
        return outputs

    def log_likelihood(self, inputs: Tensor, tags: Tensor, mask: Tensor = None) -> Tensor:
        """Return `log p(tags | inputs)` for each sequence, from this layer's inputs."""
        loss = CRFLoss(reduction=None, dtype=self._float_dtype)
        return -loss(tags, self(inputs, mask=mask, training=False))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.num_tags)

    def compute_output_spec(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return keras.KerasTensor(self.compute_output_shape(inputs.shape), self._float_dtype)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "num_tags": self.num_tags,
            "forbidden": [list(pair) for pair in self.forbidden],
            "returns": self.returns,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
            "kernel_regularizer": keras.regularizers.serialize(self.kernel_regularizer),
        }


def _validate_returns(returns: str) -> str:
    if returns not in ("path", "marginals"):
        raise ValueError(f'`returns` must be "path" or "marginals". Received: returns={returns!r}')
    return returns
