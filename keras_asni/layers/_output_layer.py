"""The base class of the layers that pass tensors to the loss outside their return value."""

from collections.abc import Callable
from typing import Any

import keras

from keras_asni import _keras_internals as internals
from keras_asni.layers._masking import MaskConsumer


class OutputLayer(MaskConsumer):
    """Excludes itself and its enclosing layers from a `keras.RematScope`.

    Only return values leave a rematerialized function, which would lose a CRF's lattice or an added
    loss. Every other layer that was created in the scope is still rematerialized individually.
    """

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for layer in filter(internals.is_rematerialized, internals.get_enclosing_layers()):
            inputs = args[0] if args else kwargs.get("inputs")
            is_building = isinstance(inputs, keras.KerasTensor) or internals.is_tracing_shapes()
            # Only PyTorch can differentiate a tensor from inside the call that is now running.
            if not is_building and keras.backend.backend() != "torch":
                raise ValueError(
                    f"{type(self).__name__} layer {self.name!r} cannot run inside {layer.name!r}, "
                    "which is rematerialized as a whole. Create the layers inside the "
                    "`RematScope`, and the `keras.Model` that contains them outside it."
                )
            internals.disable_rematerialization(layer)
        return super().__call__(*args, **kwargs)

    def rematerialized_call(
        self, layer_call: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Callable[..., Any]:
        return layer_call
