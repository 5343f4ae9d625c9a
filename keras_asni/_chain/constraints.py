"""Forbidden transitions, as pairs of tag indices. `None` is a sequence's start or end."""

from collections.abc import Iterable, Sequence
from itertools import product
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Transition = tuple[int | None, int | None]

_PREFIXES = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S"}


def invalid_transitions(tags: Sequence[str]) -> list[Transition]:
    """Return the transitions that BIO tags cannot make, for a `CRF`'s `forbidden`.

    If some tag begins with `E-`, `L-`, `S-` or `U-`, the scheme is BIOES (or BILOU, or BMES), and
    an entity must also be closed. A tag with no such prefix, like `O`, is outside any entity.

    Args:
        tags: The tags' names, in index order.

    Example:

    >>> invalid_transitions(["O", "B-PER", "I-PER"])
    [(None, 2), (0, 2)]
    """
    if not isinstance(tags, Sequence | np.ndarray) or not all(isinstance(t, str) for t in tags):
        raise TypeError(f"`tags` must be a list of names, in order. Received: tags={tags!r}")
    parts: dict[int | None, tuple[str, str]] = {None: ("O", "")}
    for index, tag in enumerate(tags):
        has_prefix = tag[1:2] in ("", "-", "_")
        parts[index] = _PREFIXES.get(tag[:1], "O") if has_prefix else "O", tag[2:]
    prefixes = {prefix for prefix, _ in parts.values()}
    if prefixes == {"O"}:
        raise ValueError(f"No tag has a prefix such as 'B-' or 'I-'. Received: tags={tags!r}")
    for index, tag in enumerate(tags):
        prefix, entity_type = parts[index]
        if prefix in "IE" and ("B", entity_type) not in parts.values():
            raise ValueError(f"{tag!r} is unreachable, because `tags` has no matching 'B' tag.")

    def is_valid(previous_tag: tuple[str, str], next_tag: tuple[str, str]) -> bool:
        if next_tag[0] in "IE":
            return previous_tag[0] in "BI" and previous_tag[1] == next_tag[1]
        return previous_tag[0] not in "BI" or not prefixes & {"E", "S"}

    return [(a, b) for a, b in product(parts, parts) if not is_valid(parts[a], parts[b])]


def validate_forbidden(forbidden: Iterable[Any] | None, tag_count: int) -> list[Transition]:
    """Return `forbidden` as a list of tuples, if each item is a pair of tag indices."""

    def is_tag(tag: Any) -> bool:
        is_integer = isinstance(tag, Integral) and not isinstance(tag, bool)
        return tag is None or (is_integer and 0 <= tag < tag_count)

    pairs = []
    for pair in () if forbidden is None else forbidden:
        if np.shape(pair) != (2,) or not all(map(is_tag, pair)):
            raise ValueError(
                f"`forbidden` must list `(tag, next tag)` pairs from 0 to {tag_count - 1}, "
                f"with None for a sequence's start or end. Received the item: {pair!r}"
            )
        previous_tag, next_tag = (None if tag is None else int(tag) for tag in pair)
        pairs.append((previous_tag, next_tag))
    return pairs


def build_allowed_matrix(pairs: list[Transition], tag_count: int) -> NDArray[np.bool_]:
    """Return the allowed transitions. The last row is the start, and the last column the end."""
    matrix = np.ones((tag_count + 1, tag_count + 1), bool)
    for pair in pairs:
        matrix[tuple(-1 if tag is None else tag for tag in pair)] = False
    reachable, visited = matrix[-1, :-1], set()
    while reachable.tobytes() not in visited:
        visited.add(reachable.tobytes())
        if not (reachable & matrix[:-1, -1]).any():
            raise ValueError(f"`forbidden` leaves no path for a sequence of length {len(visited)}.")
        reachable = reachable @ matrix[:-1, :-1]
    return matrix
