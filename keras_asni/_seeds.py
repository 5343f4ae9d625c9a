"""Seeds that give unrelated streams on every backend and on every replica."""

from typing import Any

import keras
import numpy as np


def derive_seed(*keys: int) -> int:
    """Hash non-negative integers into a seed.

    Keras on PyTorch adds the step to the seed, so seeds 1 and 2 give one stream, a step apart.
    """
    # The length is included because SeedSequence ignores trailing zeros.
    return int(np.random.SeedSequence([len(keys), *keys]).generate_state(1)[0] >> 2)


class ReplicaSeedGenerator(keras.random.SeedGenerator):
    """A seed generator whose stream differs between the replicas of a `tf.distribute` strategy."""

    def next(self, ordered: bool = True) -> Any:
        seed = super().next(ordered)
        if keras.backend.backend() != "tensorflow":
            return seed
        import tensorflow as tf

        context = tf.distribute.get_replica_context()
        if context is None or context.num_replicas_in_sync == 1:
            return seed
        return seed + tf.cast(context.replica_id_in_sync_group, seed.dtype) * [1_000_000_007, 0]


def reseed_model(model: keras.Layer, seed: int) -> None:
    """Restart every random stream that training `model` draws from."""
    keras.utils.set_random_seed(derive_seed(seed))
    states = (v for v in model.variables if v.name == "seed_generator_state")
    for index, state in enumerate(states):
        state.assign(np.array([derive_seed(seed, index), 0], dtype=state.dtype))


class ReseedCallback(keras.callbacks.Callback):
    """Reseeds as training begins, after the set-up that only a model's first `fit` does.

    On PyTorch, that set-up advances the global stream that `Dropout` draws from.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.seed = seed

    def on_train_begin(self, logs: Any = None) -> None:
        reseed_model(self.model, self.seed)
