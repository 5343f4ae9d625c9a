"""The operations that PyTorch dispatches in a layer's step, which set its fixed cost."""

from typing import Any

import keras
import numpy as np
from keras.layers import Dropout, GaussianDropout

from benchmarks.layers import LAM, RATE, Cells, create_padding_mask
from benchmarks.timing import Step, create_layer_step
from keras_asni import ASNI, SNI, AdditiveASNI

SHAPE = (32, 24, 16)


def count_operations(step: Step) -> int:
    """Count the operations in a call of `step` after its first, other than views."""
    from torch.utils._python_dispatch import TorchDispatchMode

    operations = []

    class OperationRecorder(TorchDispatchMode):
        def __torch_dispatch__(
            self, function: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            operations.append(function)
            return function(*args, **(kwargs or {}))

    step()
    with OperationRecorder():
        step()
    return sum(not (op.is_view or op.__name__.startswith("_unsafe_view")) for op in operations)


def count_layer_operations(xla: bool) -> Cells:
    if keras.backend.backend() != "torch":
        return
    x = np.random.default_rng(0).standard_normal(SHAPE, dtype="float32")
    cases = {
        "`Dropout`": (Dropout(RATE), None),
        "`GaussianDropout`": (GaussianDropout(RATE), None),
        "`SNI`": (SNI(LAM), None),
        "`ASNI`": (ASNI(LAM), None),
        "`ASNI(axis=-1)`": (ASNI(LAM, axis=-1), None),
        "`ASNI(axis=-1)`, masked": (ASNI(LAM, axis=-1), create_padding_mask(SHAPE)),
        "`ASNI(normalize=True)`": (ASNI(LAM, normalize=True), None),
        "`AdditiveASNI`": (AdditiveASNI(LAM), None),
    }
    for name, (layer, mask) in cases.items():
        yield "Operations per step", name, count_operations(create_layer_step(layer, x, mask))
