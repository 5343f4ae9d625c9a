"""Repeats a noise layer's call when a PyTorch checkpoint recomputes it.

A checkpoint around a block, from `RematScope` or `torch.utils.checkpoint`, runs the block again in
the backward pass. It restores PyTorch's global generator, but neither a Keras `SeedGenerator` nor
the `training` flag that a layer inherits from its model.
"""

import keras
from keras.random import SeedGenerator

from keras_asni._types import Tensor

MAX_RECORDED_CALLS = 4096
"""Maximum number of a layer's checkpointed calls between a forward pass and its backward pass."""


class CheckpointedCalls:
    """The seed state of a layer's recent checkpointed calls, or None for a call in inference.

    Attributes:
        is_replaying: Whether the latest call is a recomputation.
    """

    def __init__(self) -> None:
        self._seed_states: dict[int, Tensor] = {}
        self.is_replaying = False

    def record_or_replay(
        self, training: bool, generator: SeedGenerator
    ) -> tuple[bool, SeedGenerator]:
        """Return the arguments or, in a recomputation, their values in the forward pass."""
        if not _is_in_checkpoint():
            self.is_replaying = False
            return training, generator
        import torch
        from torch.utils.module_tracker import ModuleTracker

        self.is_replaying = ModuleTracker().is_bw
        call_id = int(torch.randint(2**62, (), device="cpu"))  # Equal in the recomputation.
        if self.is_replaying and call_id in self._seed_states:
            if (seed_state := self._seed_states[call_id]) is None:
                return False, generator
            replay_generator = SeedGenerator(0, name="replay")
            replay_generator.state.assign(seed_state)
            return True, replay_generator
        self._seed_states.pop(call_id, None)
        self._seed_states[call_id] = generator.state.value.clone() if training else None
        if len(self._seed_states) > MAX_RECORDED_CALLS:
            del self._seed_states[next(iter(self._seed_states))]
        return training, generator


def _is_in_checkpoint() -> bool:
    """Detect the saved-tensor hooks that a checkpoint installs: disabling active hooks raises."""
    if keras.backend.backend() != "torch":
        return False
    import torch

    if torch.compiler.is_compiling():
        return False
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("Saved-tensor hooks are active."):
            return False
    except RuntimeError:
        return True
