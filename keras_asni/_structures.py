"""Nested structures of arrays, in which None marks an absent array."""

from typing import Any

from keras import tree


def get_leaves(structure: Any) -> list[Any]:
    return [leaf for leaf in tree.flatten(structure) if leaf is not None]
