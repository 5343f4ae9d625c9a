"""The namespaces of the backends that trace a graph: TensorFlow and JAX."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from keras import ops

from keras_asni._namespaces.base import MIN_LARGE_SIZE, Namespace, TensorFunction
from keras_asni._types import Tensor


class _TracedNamespace(Namespace):
    """Loops and branches are graph operations. They are never differentiated."""

    is_traced = True

    def accumulate(
        self,
        step: TensorFunction,
        initial: Tensor,
        sequences: Sequence[Tensor],
        reverse: bool = False,
    ) -> Tensor:
        states = self._scan(
            lambda state, elements: step(state, *elements), initial, tuple(sequences), reverse
        )
        return ops.concatenate([states, initial[None]] if reverse else [initial[None], states])

    def sum_terms(self, term: TensorFunction, zero: Tensor, sequences: Sequence[Tensor]) -> Tensor:
        def add_term(index: Tensor, total: Tensor) -> Tensor:
            return total + term(*(sequence[index] for sequence in sequences))

        return ops.fori_loop(0, ops.shape(sequences[0])[0], add_term, zero)

    def cond(
        self, predicate: Tensor, true_fn: Callable[[], Any], false_fn: Callable[[], Any]
    ) -> Any:
        return ops.cond(predicate, true_fn, false_fn)


class TensorFlowNamespace(_TracedNamespace):
    def argmax(self, x: Tensor, axis: int) -> Tensor:
        import tensorflow as tf  # tf2onnx cannot convert `ops.argmax`.

        return tf.argmax(x, axis, output_type="int32")

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        import tensorflow as tf  # Its precision setting is process-wide, and for float32 only.

        if not tf.config.get_visible_devices("GPU"):
            return a @ b
        return tf.cast(tf.cast(a, "float64") @ tf.cast(b, "float64"), a.dtype)

    def _scan(
        self, step: TensorFunction, initial: Tensor, sequences: Sequence[Tensor], reverse: bool
    ) -> Tensor:
        import tensorflow as tf  # `ops.scan` fails on several sequences of unknown length.

        if tf.executing_eagerly():  # Each write to the list below would copy it.
            return tf.scan(step, sequences, initial, reverse=reverse)
        # LiteRT has no builtin operations for the `TensorArray` of `tf.scan`, unless its element
        # shape is static. It does for a list whose element shape is a tensor.
        step_count, state_shape = tf.shape(sequences[0])[0], tf.shape(initial)
        if reverse:  # tf2onnx stacks states in iteration order, and fails on `tf.reverse`.
            order = step_count - 1 - tf.range(step_count)
            sequences = [tf.gather(sequence, order) for sequence in sequences]

        def advance_loop(index: Tensor, state: Tensor, states: Tensor) -> tuple[Tensor, ...]:
            state = step(state, [tf.gather(sequence, index) for sequence in sequences])
            states = tf.raw_ops.TensorListSetItem(input_handle=states, index=index, item=state)
            return index + 1, state, states

        states = tf.raw_ops.TensorListReserve(
            element_shape=state_shape, num_elements=step_count, element_dtype=initial.dtype
        )
        # tf2onnx converts a constant `maximum_iterations` to an invalid model.
        *_, states = tf.while_loop(lambda i, *_: i < step_count, advance_loop, (0, initial, states))
        states = tf.raw_ops.TensorListStack(
            input_handle=states,
            element_shape=state_shape,
            element_dtype=initial.dtype,
            num_elements=sequences[0].shape[0] or -1,  # LiteRT needs a static length stated.
        )
        states.set_shape([sequences[0].shape[0], *initial.shape])
        return tf.gather(states, order) if reverse else states


class JaxNamespace(_TracedNamespace):
    def prefers_blockwise(self, x: Tensor) -> bool:
        import jax

        size = math.prod(x.shape)
        return isinstance(size, int) and size >= MIN_LARGE_SIZE and jax.default_backend() == "cpu"

    def arange(self, stop: int, dtype: str) -> Tensor:
        import jax  # jax2onnx cannot convert `ops.arange`.

        return jax.lax.iota(dtype, stop)

    def argmax(self, x: Tensor, axis: int) -> Tensor:
        import jax  # jax2onnx cannot convert `ops.argmax`.

        return jax.numpy.argmax(x, axis)

    def invert_permutations(self, permutations: Tensor) -> Tensor:
        import jax  # jax2onnx cannot sort an axis of dynamic length.

        rows, columns = (jax.lax.broadcasted_iota("int32", permutations.shape, i) for i in (0, 1))
        return columns.at[rows, permutations].set(columns, unique_indices=True)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        import jax

        return jax.numpy.matmul(a, b, precision="highest")

    def _scan(
        self, step: TensorFunction, initial: Tensor, sequences: Sequence[Tensor], reverse: bool
    ) -> Tensor:
        order = slice(None, None, -1 if reverse else 1)  # jax2onnx has no reverse scan.
        sequences = tuple(sequence[order] for sequence in sequences)
        return ops.scan(lambda *args: (step(*args),) * 2, initial, sequences)[1][order]

    def compile_function(self, function: TensorFunction) -> TensorFunction:
        import jax

        return jax.jit(function)  # Otherwise each eager call would recompile the loops.
