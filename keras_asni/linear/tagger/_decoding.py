"""Viterbi decoding in NumPy, without the padding and static shapes that a Keras graph requires."""

import numpy as np
from numpy.typing import NDArray

from keras_asni.linear._matrices import Array, generate_blocks


def decode_sentence(scores: Array, transitions: Array) -> list[int]:
    """Return the best path of one non-empty sentence, in the fewest NumPy calls per token."""
    incoming = transitions.T.copy()
    row_starts = np.arange(0, incoming.size, len(incoming))
    best, backpointers = scores[0], []
    for token_scores in scores[1:]:
        pair_scores = incoming + best
        backpointers.append(pair_scores.argmax(1))
        best = pair_scores.take(backpointers[-1] + row_starts) + token_scores
    path = [int(best.argmax())]
    for previous_tags in reversed(backpointers):
        path.append(previous_tags.item(path[-1]))
    return path[::-1]


def decode_corpus(scores: Array, lengths: NDArray[np.intp], transitions: Array) -> NDArray[np.intp]:
    """Return each token's tag index on its sentence's best path. `scores` has one row per token.

    All sentences advance together. A step extends each sentence's leading path, and only those
    other paths that some transition could move ahead of it. That is exact, and a trained model
    leaves few such paths, so the time per token is nearly linear in the tag count.
    """
    tag_count = len(transitions)
    # max_gains[a, b] is the most that one transition can add to tag b's score, relative to tag a's.
    max_gains = np.array([(transitions - row).max(axis=1) for row in transitions])
    starts = (lengths.cumsum() - lengths)[np.argsort(-lengths)]
    active_counts = len(lengths) - np.bincount(lengths).cumsum()  # Of sentences, at each step.
    path_scores = [scores.take(starts[: active_counts[0]], axis=0)]
    for step, active_count in enumerate(active_counts[1:-1], 1):
        previous = path_scores[-1][:active_count]
        leaders = previous.argmax(axis=1)
        margins = previous - previous[np.arange(active_count), leaders, None]
        best = transitions.take(leaders, axis=0)
        contenders = np.flatnonzero(margins + max_gains.take(leaders, axis=0) > 0)
        for block in generate_blocks(len(contenders), tag_count):
            rows, tags = np.divmod(contenders[block], tag_count)
            extended = transitions.take(tags, axis=0) + margins[rows, tags, None]
            targets = tag_count * rows[:, None] + np.arange(tag_count)
            np.maximum.at(best.reshape(-1), targets.ravel(), extended.ravel())
        best += scores.take(starts[:active_count] + step, axis=0)
        path_scores.append(best)

    path, incoming = np.empty(len(scores), np.intp), transitions.T.copy()
    next_tags = np.empty(0, np.intp)
    for step, best in reversed(list(enumerate(path_scores))):
        best[: len(next_tags)] += incoming.take(next_tags, axis=0)
        path[starts[: len(best)] + step] = next_tags = best.argmax(axis=1)
    return path
