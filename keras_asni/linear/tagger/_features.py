"""Sentences of feature dicts or strings, as a sparse matrix with one row per token."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, compress, count, repeat
from numbers import Real
from operator import getitem
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from keras_asni.linear._matrices import Array

type Token = Mapping[str, Any] | Iterable[str]
type Sentences = Iterable[Iterable[Token]]

MAX_FEATURE_VALUE = 1e100

_NUMBER_TYPES = (bool, float, int)
_NESTED_TYPES = (Mapping, list, tuple, set, frozenset)


def encode_sentences(
    sentences: list[list[Token]],
    vocabulary: dict[str, int],
    extend_vocabulary: bool,
    name: str = "X",
    first_index: int = 0,
) -> scipy.sparse.csr_array:
    """Return the tokens' features. Unknown ones are added to `vocabulary` or ignored.

    As in CRFsuite, `{"word": "cat"}` is the feature `word:cat` with the value 1. A row may name a
    column twice, which denotes the sum. Errors cite `name`, and count from `first_index`.
    """
    tokens: list[Any] = list(chain.from_iterable(sentences))
    try:
        try:
            ids, names, item_values = _index_items(tokens)
        except TypeError:
            tokens = [tuple(_flatten_token(token)) for token in tokens]
            ids, names, item_values = _index_items(tokens)
    except (TypeError, ValueError):
        _raise_located_error(name, sentences, first_index)
        raise
    if extend_vocabulary:
        for feature in compress(names, item_values):
            vocabulary.setdefault(feature, len(vocabulary))
    columns = np.fromiter(map(vocabulary.get, names, repeat(-1)), np.int32, len(names))
    values = np.where(columns < 0, 0.0, item_values)
    dtype = scipy.sparse.get_index_dtype(maxval=len(ids))
    starts = np.fromiter(chain([0], map(len, tokens)), dtype).cumsum(dtype=dtype)
    shape = len(tokens), len(vocabulary)
    matrix = scipy.sparse.csr_array((values.take(ids), columns.take(ids), starts), shape)
    matrix.eliminate_zeros()
    return matrix


def score_simple_sentence(
    sentence: list[Token], vocabulary: dict[str, int], weights: Array
) -> Array | None:
    """Return a non-empty sentence's features times `weights`, without building a sparse matrix.

    The result is None unless each token is a list of strings, or a flat dict of built-in strings
    and valid numbers.
    """
    columns: list[int] = []
    starts, values_by_index, get_column = [], {}, vocabulary.get
    for token in sentence:
        starts.append(len(columns))
        if type(token) is dict:
            for name, value in token.items():
                if type(name) is not str:
                    return None
                if type(value) is str:
                    columns.append(get_column(f"{name}:{value}", -1))
                elif value is not False:
                    if not (type(value) in _NUMBER_TYPES and abs(value) < MAX_FEATURE_VALUE):
                        return None
                    values_by_index[len(columns)] = value
                    columns.append(get_column(name, -1))
        elif type(token) is list and _contains_only_strings(token):
            columns += map(get_column, token, repeat(-1))
        else:
            return None
        columns.append(-1)  # `reduceat` requires an entry for each token.
    indices = np.array(columns)
    values = (indices >= 0).astype(np.float64)
    for index, value in values_by_index.items():
        if value != 1:
            values[index] *= value
    return np.add.reduceat(weights.take(indices, axis=0) * values[:, None], starts)


def _contains_only_strings(items: Iterable[Any]) -> bool:
    try:
        "".join(items)  # Several times faster than `isinstance` on each item.
    except TypeError:
        return False
    return True


def _index_items(tokens: list[Any]) -> tuple[NDArray[np.int32], list[str], list[float]]:
    """Return each item's ID, and each ID's feature name and value.

    Items repeat, so IDs are assigned without a Python loop, and only distinct items are parsed.
    This raises `TypeError` unless the tokens are all flat dicts, or all lists.
    """
    token_types, get_next_id = set(map(type, tokens)), count().__next__
    if token_types <= {list, tuple}:
        item_ids: dict[Any, int] = defaultdict(get_next_id)
        ids = np.fromiter(map(item_ids.__getitem__, chain.from_iterable(tokens)), np.int32)
        if _contains_only_strings(item_ids):
            return ids, list(item_ids), [1.0] * len(item_ids)
        features = list(map(_parse_feature, item_ids))
        return ids, [pair[0] for pair in features], [pair[1] for pair in features]
    if token_types != {dict}:
        raise TypeError
    tables: dict[Any, dict[Any, int]] = defaultdict(partial(defaultdict, get_next_id))
    by_key = map(tables.__getitem__, chain.from_iterable(tokens))
    ids = np.fromiter(map(getitem, by_key, chain.from_iterable(map(dict.values, tokens))), np.int32)
    size = get_next_id()
    names, values = [""] * size, [1.0] * size
    for key, table in tables.items():
        for value, item_id in table.items():
            if type(key) is type(value) is str:
                names[item_id] = f"{key}:{value}"
            else:
                names[item_id], values[item_id] = _parse_feature((key, value))
    return ids, names, values


def _decode_bytes(value: Any) -> Any:
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def _parse_feature(item: Any) -> tuple[str, float]:
    """Return the name and value of a string, or of a dict's item."""
    if type(item) is str:
        return item, 1.0
    pair = isinstance(item, tuple) and len(item) == 2
    key, value = (
        (_decode_bytes(item[0]), _decode_bytes(item[1])) if pair else (_decode_bytes(item), 1.0)
    )
    if not isinstance(key, str):
        raise TypeError(f"a feature's name must be a string. Received: {key!r}")
    if isinstance(value, str):
        return f"{key}:{value}", 1.0
    if value is None:
        return key, 0.0
    if not isinstance(value, (float, Real, np.bool_)):
        raise TypeError(
            f"the feature {key!r} must be a string, a boolean, a number, a list of strings or a "
            f"dict. Received: {type(value).__name__}"
        )
    if not abs(float(value)) < MAX_FEATURE_VALUE:
        raise ValueError(
            f"the feature {key!r} must be finite and under {MAX_FEATURE_VALUE}. Received: {value!r}"
        )
    return key, float(value)


def _flatten_token(token: Any, prefix: str = "") -> Iterator[tuple[str, float]]:
    """Yield the name and value of each feature, through nested dicts and lists."""
    if isinstance(token, str | bytes) or not isinstance(token, Iterable):
        raise TypeError(
            'a token must be a dict of features or a list of strings, such as {"word": "cat"}. '
            f"Received: {token!r}"
        )
    items = getattr(token, "items", None)  # Of a dict, or of a row of a DataFrame.
    for item in items() if items else token:
        if items and isinstance(item[1], _NESTED_TYPES):
            yield from _flatten_token(item[1], f"{prefix}{_decode_bytes(item[0])}:")
        else:
            name, value = _parse_feature(item)
            yield prefix + name, value


def _raise_located_error(name: str, sentences: list[list[Token]], first_index: int) -> None:
    for index, sentence in enumerate(sentences, first_index):
        for position, token in enumerate(sentence):
            try:
                list(_flatten_token(token))
            except (TypeError, ValueError) as error:
                location = f"In `{name}`, sentence {index}, token {position}"
                raise type(error)(f"{location}: {error}") from None
