"""The features of the tagging studies: lists of strings, computed from one sentence."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

type Features = list[list[str]]

_WINDOW = 4  # The number of tokens on each side that a feature can read.


class _Word(NamedTuple):
    lower: str
    shape: str
    spelling: tuple[str, ...]


_PADDING = _Word("<>", "<>", ())


@lru_cache(maxsize=100_000)
def _parse_word(text: str) -> _Word:
    text = re.sub(r"\d", "0", text)
    classes = "".join("X" if c.isupper() else "x" if c.islower() else c for c in text)
    lower, shape = text.lower(), re.sub(r"(.)\1+", r"\1\1", classes)
    lengths = range(1, min(len(text), 6))
    spelling = (
        "bias",
        f"word={text}",
        f"lower={lower}",
        f"shape={shape}",
        *(f"prefix={lower[:n]}" for n in lengths),
        *(f"suffix={lower[-n:]}" for n in lengths),
        *(f"has={c}" for c in "X0-.@/" if c in classes),
    )
    return _Word(lower, shape, spelling)


def _parse_and_pad(words: Sequence[str]) -> list[_Word]:
    return [*[_PADDING] * _WINDOW, *map(_parse_word, words), *[_PADDING] * _WINDOW]


def word_features(words: Sequence[str]) -> Features:
    """A word's spelling, and the words and shapes around it."""
    w = _parse_and_pad(words)
    return [
        [
            *w[i].spelling,
            *(f"lower{k:+}={w[i + k].lower}" for k in (-2, -1, 1, 2)),
            *(f"shape{k:+}={w[i + k].shape}" for k in (-1, 1)),
            *(f"suffix{k:+}={w[i + k].lower[-3:]}" for k in (-1, 1)),
            *(f"words{k:+}={w[i].lower} {w[i + k].lower}" for k in (-1, 1)),
        ]
        for i in range(_WINDOW, len(w) - _WINDOW)
    ]


def count_lowercase_words(sentences: Iterable[Sequence[str]]) -> Counter[str]:
    """Count the words that are written in lower case, which few names are."""
    return Counter(word for words in sentences for word in words if word.islower())


def split_by_capitalization(
    words: Sequence[str], offset: int = 0
) -> Iterator[tuple[bool, int, int]]:
    """Yield `(is_capitalized, start, end)` for each run of words. Indices count from `offset`."""
    end = offset
    for is_capitalized, run in groupby(words, lambda word: word[:1].isupper()):
        start, end = end, end + len(list(run))
        yield is_capitalized, start, end


def extract_entity_features(
    words: Sequence[str], pos: Sequence[str], lowercase_counts: Counter[str]
) -> Features:
    """`word_features`, parts of speech, and for a capitalized word its phrase and its context."""
    features, w = word_features(words), _parse_and_pad(words)
    p = [*["<>"] * _WINDOW, *pos, *["<>"] * _WINDOW]
    number_count = sum(word.shape[:1] == "0" for word in w)
    kind = f"{min(number_count, 4)} {''.join(words).isupper()} {words[-1:] == ['.']}"
    for is_capitalized, start, end in split_by_capitalization(words, _WINDOW):
        for i in range(start, end):
            token, shape = features[i - _WINDOW], w[i].shape
            token += [
                *(f"pos{k:+}={p[i + k]}" for k in (-1, 0, 1)),
                *(f"shapes{k:+}={shape} {w[i + k].shape}" for k in (-1, 1)),
            ]
            if not is_capitalized:
                continue
            position = f"{min(i - start, 2)} {min(end - 1 - i, 2)}"
            frequency = min(lowercase_counts[w[i].lower], 8).bit_length()
            before, after = w[start - 1], w[end]
            marked = f"<{w[i].lower}>"
            token += [
                *(f"pos{k:+}={p[i + k]}" for k in (-2, 2)),
                *(f"shape{k:+}={w[i + k].shape}" for k in (-2, 2)),
                *(f"pos pair{k:+}={p[i]} {p[i + k]}" for k in (-1, 1)),
                *(f"shape, word{k:+}={shape} {w[i + k].lower}" for k in (-1, 1)),
                *dict.fromkeys(f"left={word.lower}" for word in w[i - _WINDOW : i]),
                *dict.fromkeys(f"right={word.lower}" for word in w[i + 1 : i + 1 + _WINDOW]),
                *dict.fromkeys(f"letters={marked[k : k + 3]}" for k in range(1, len(marked) - 3)),
                f"three shapes={w[i - 1].shape} {shape} {w[i + 1].shape}",
                f"common={frequency} {shape[:2]} {i == _WINDOW}",
                f"common, place={frequency} {position}",
                f"sentence={kind} {shape[:2]}",
                f"place={position}",
                f"phrase={' '.join(word.lower for word in w[start:end])}",
                f"first={w[start].lower}",
                f"last={w[end - 1].lower}",
                f"before={before.lower}",
                f"after={after.lower}",
                f"two before={w[start - 2].lower} {before.lower}",
                f"two after={after.lower} {w[end + 1].lower}",
                f"around={w[start - 2].shape} {before.shape} {after.shape} {w[end + 1].shape}",
                f"pos around={p[start - 1]} {p[end]}",
            ]
    return features
