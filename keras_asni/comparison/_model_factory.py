"""Models from a builder `build(noise)`, with initial weights that do not depend on the noise."""

import random
from collections.abc import Callable
from typing import Any

import keras

from keras_asni._seeds import derive_seed

type NoiseFactory = Callable[[], keras.Layer]


class ModelFactory:
    """Builds the model for each run of a study. It can be sent to other processes."""

    def __init__(self, builder: Callable[[NoiseFactory], keras.Model], example_input: Any) -> None:
        self._builder, self._example_input = builder, example_input
        self._floatx, self._policy = keras.config.floatx(), keras.config.dtype_policy().name
        self._initial_weights: dict[int, list[Any]] = {}

    def build_model(self, noise: NoiseFactory, seed: int) -> keras.Model:
        """Return a model with `noise()` at each site.

        Its initial weights depend on the seed and not on the noise, which pairs the runs.
        """
        keras.config.set_floatx(self._floatx)  # A worker process starts from Keras's defaults.
        keras.config.set_dtype_policy(self._policy)
        keras.utils.set_random_seed(derive_seed(seed))
        sites: list[keras.Layer] = []

        def create_noise_layer() -> keras.Layer:
            state = random.getstate()  # Keras takes initializers' seeds from this stream.
            random.seed(derive_seed(seed, len(sites)))
            sites.append(noise())
            random.setstate(state)
            return sites[-1]

        model = self._builder(create_noise_layer)
        if not model.built:
            model(self._example_input)
        self._restore_initial_weights(model, sites, seed)
        return model

    def _restore_initial_weights(
        self, model: keras.Model, sites: list[keras.Layer], seed: int
    ) -> None:
        """Assign the weights of the first model that was built with `seed`.

        Seeding alone is not enough: on a Dask worker, other threads draw from Python's stream too.
        """
        noise_weight_ids = {id(variable) for site in sites for variable in site.weights}
        weights = [variable for variable in model.weights if id(variable) not in noise_weight_ids]
        if seed not in self._initial_weights:
            self._initial_weights[seed] = [keras.ops.convert_to_numpy(v).copy() for v in weights]
        for variable, value in zip(weights, self._initial_weights[seed], strict=True):
            variable.assign(value)
