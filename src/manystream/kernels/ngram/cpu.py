"""Every place is checked against the arrays' sizes, so an altered file gives wrong scores at worst."""

import numpy as np

from manystream.kernels import Doubles, Ints
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.records import Record, fill, layout, reader_of
from manystream.kernels.native.tries import find_symbol
from manystream.kernels.native.vector import floats_at, inlined, ints_at, part_range, pointer_to
from manystream.kernels.ngram import UNSEEN_SCORE, Trie

_TABLE = layout(int64="words scores backoffs children entries prefixes reach")
table_at = reader_of(_TABLE)


def as_record(trie: Trie) -> np.ndarray:
    """Return what `table_at` reads. It is valid while the trie lives."""
    return fill(np.zeros(1, _TABLE), **trie._asdict(), entries=len(trie.words), prefixes=len(trie.backoffs))


@inlined
def read_word(table: Record, context: Ints, word: int, following: Ints) -> float:
    """Return the word's log10 score, and write the context after it, which may take the old one's place."""
    words, children, scores = ints_at(table.words), ints_at(table.children), floats_at(table.scores)
    score = np.float64(scores[word]) if word >= 0 else UNSEEN_SCORE
    place = max(word, -1)
    for order in range(table.reach):
        prefix = context[order]
        following[order] = place
        place = -1
        if 0 <= prefix < table.prefixes:
            place = find_symbol(words, max(children[prefix], 0), min(children[prefix + 1], table.entries), word)
            if place >= 0 and scores[place] == scores[place]:
                score = scores[place]
            else:
                score += floats_at(table.backoffs)[prefix]
    return score


@Kernel
def _step(part: int, parts: int, address: int, contexts: Ints, ids: Ints, count: int, scores: Doubles) -> None:
    table = table_at(address, 0)
    first, last = part_range(count, part, parts)
    for row in range(first, last):
        context = pointer_to(contexts, row * table.reach)
        scores[row] = read_word(table, context, ids[row], context)


@Kernel
def _sentences(
    part: int, parts: int, address: int, start: Ints, context: Ints, ids: Ints, count: int, end_id: int, scores: Doubles
) -> None:
    table = table_at(address, 0)
    if part == 0:
        for place in range(count):
            is_first = place == 0 or ids[place - 1] == end_id
            scores[place] = read_word(table, start if is_first else context, ids[place], context)


def step(trie: Trie, contexts: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    table, scores, following = as_record(trie), np.empty(len(ids)), np.array(contexts, np.int32, order="C")
    _step(table.ctypes.data, following, np.ascontiguousarray(ids, np.int32), len(ids), scores)
    return scores, following


def sentences(trie: Trie, start: np.ndarray, ids: np.ndarray, end_id: int) -> np.ndarray:
    table, scores = as_record(trie), np.empty(len(ids))
    _sentences(table.ctypes.data, start, start.copy(), np.ascontiguousarray(ids, np.int32), len(ids), end_id, scores)
    return scores
