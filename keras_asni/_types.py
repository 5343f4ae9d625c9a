"""Type aliases that several packages share."""

from typing import Any

type Tensor = Any
"""A tensor of the active Keras backend."""

type Shape = tuple[Any, ...]
"""Dimensions: integers, None if unknown at build time, scalar tensors if unknown in a graph."""

type Residuals = dict[str, Tensor]
"""The tensors that a forward pass saves for its backward pass, by name."""
