"""N-gram look-up on a CPU: many words at a time from Python, or one word at a time from inside another kernel."""

import numpy as np

from manystream.kernels import Doubles, Floats, Ints
from manystream.kernels.native.bits import choose
from manystream.kernels.native.compiler import inlined, not_inlined
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch
from manystream.kernels.native.records import Record
from manystream.kernels.native.team import parallel
from manystream.kernels.native.vector import address_of, part_range, pointer_to
from manystream.kernels.ngram import UNSEEN_SCORE, Steps, Table, Trie
from manystream.kernels.ngram.batches import BATCH, BUFFER_INTS, Batch, apply_order, batch_at, find_entries
from manystream.kernels.ngram.probing import read_probing
from manystream.kernels.ngram.records import (
    PACKED,
    PROBING,
    as_record,
    backoff_of,
    candidates,
    score_of,
    table_at,
    unigram_score,
    word_of,
)

MAX_ORDER = 20
SENTENCES_BUFFER_INTS = BUFFER_INTS + MAX_ORDER

_TOKENS_PER_THREAD = 1 << 13  # fewer are not worth starting a thread


@not_inlined
def read_ngram(table: Record, context: Ints, word: int, following: Ints) -> tuple[float, int]:
    """Return a word's score and the length of the n-gram that gave it, and write the context after the word.

    `following` may be `context` itself.
    """
    if table.format == PROBING:
        return read_probing(table, context, word, following)
    is_packed = table.format == PACKED
    score = np.float64(unigram_score(table, is_packed, word)) if word >= 0 else UNSEEN_SCORE
    length = 1
    entry = max(word, -1)
    for order in range(2, table.reach + 2):
        prefix = context[order - 2]
        following[order - 2] = entry
        entry = -1
        if 0 <= prefix < table.prefixes:
            first, count = candidates(table, is_packed, prefix, word)
            while count > 1:  # halving without a branch is never mispredicted
                half = count >> 1
                first = choose(word_of(table, is_packed, first + half) <= word, first + half, first)
                count -= half
            if count and word_of(table, is_packed, first) == word:
                entry = first
            entry_score = score_of(table, is_packed, order, entry) if entry >= 0 else np.nan
            if entry_score == entry_score:
                score = entry_score
                length = order
            else:
                score += backoff_of(table, is_packed, order - 1, prefix)
    return score, length


@inlined
def read_word(table: Record, context: Ints, word: int, following: Ints) -> float:
    """Return a word's score, and write the context after it, which may take the old one's place."""
    return read_ngram(table, context, word, following)[0]


@inlined
def _begin(table: Record, batch: Batch, ids: Ints, rows: int, scores: Doubles) -> None:
    """Give each row its 1-gram."""
    is_packed = table.format == PACKED
    for row in range(rows):
        word = ids[row]
        scores[row] = unigram_score(table, is_packed, max(word, 0)) if word >= 0 else UNSEEN_SCORE
        batch.entries[row] = max(word, -1)
        batch.lengths[row] = 1
    for group in range(BATCH // 64):
        batch.found[group] = -1


@Kernel
def step_kernel(
    part: int, parts: int, count: int, address: int, contexts: Ints, ids: Ints, scores: Doubles, lengths: Ints,
    buffer: Floats,
) -> None:  # fmt: skip
    """Read a word in each of `count` contexts, which are replaced by the contexts after the words."""
    table = table_at(address, 0)
    batch = batch_at(address_of(buffer))
    first, last = part_range(count, part, parts)
    if table.format == PROBING:
        for row in range(first, last):
            context = pointer_to(contexts, row * table.reach)
            scores[row], lengths[row] = read_probing(table, context, ids[row], context)
        return
    for top in range(first, last, BATCH):
        rows = min(BATCH, last - top)
        _begin(table, batch, pointer_to(ids, top), rows, pointer_to(scores, top))
        for order in range(2, table.reach + 2):
            for row in range(rows):
                index = (top + row) * table.reach + order - 2
                batch.prefixes[row] = contexts[index]
                contexts[index] = batch.entries[row]
            apply_order(table, order, batch, pointer_to(ids, top), rows, pointer_to(scores, top))
        for row in range(rows):
            lengths[top + row] = batch.lengths[row]


@inlined
def _sentence_start(ids: Ints, count: int, end_id: int, position: int) -> int:
    """Return the first position from this one on at which a sentence starts, or `count`."""
    while 0 < position < count and ids[position - 1] != end_id:
        position += 1
    return position


@Kernel
def sentences_kernel(
    part: int, parts: int, count: int, start: Ints, address: int, ids: Ints, end_id: int, scores: Doubles,
    buffer: Floats,
) -> None:  # fmt: skip
    """Score running text. An n-gram extends the shorter one that ends a word earlier, so an order is one batch."""
    table = table_at(address, 0)
    batch = batch_at(address_of(buffer))
    context = pointer_to(batch.prefixes, BUFFER_INTS)  # before the next word
    for index in range(table.reach):
        context[index] = start[index]
    first, last = part_range(count, part, parts)
    first = _sentence_start(ids, count, end_id, first)
    last = _sentence_start(ids, count, end_id, last)
    if table.format == PROBING:
        for position in range(first, last):
            is_first = position == first or ids[position - 1] == end_id
            scores[position] = read_probing(table, start if is_first else context, ids[position], context)[0]
        return
    for top in range(first, last, BATCH):
        rows = min(BATCH, last - top)
        words = pointer_to(ids, top)
        _begin(table, batch, words, rows, pointer_to(scores, top))
        for order in range(2, table.reach + 2):
            fresh = start[order - 2]
            batch.prefixes[0] = context[order - 2]
            for row in range(1, rows):
                batch.prefixes[row] = choose(words[row - 1] == end_id, fresh, batch.entries[row - 1])
            context[order - 2] = fresh if words[rows - 1] == end_id else batch.entries[rows - 1]
            apply_order(table, order, batch, words, rows, pointer_to(scores, top))


@Kernel
def _find_children(
    part: int, parts: int, address: int, prefixes: Ints, ids: Ints, count: int, entries: Ints, buffer: Floats
) -> None:
    table = table_at(address, 0)
    batch = batch_at(address_of(buffer))
    first, last = part_range(count, part, parts)
    for top in range(first, last, BATCH):
        rows = min(BATCH, last - top)
        for row in range(rows):
            batch.prefixes[row] = prefixes[top + row]
        find_entries(table, False, batch, pointer_to(ids, top), rows)
        for row in range(rows):
            entries[top + row] = batch.entries[row]


def _int32s(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values, np.int32)


def _useful_threads(count: int, threads: int) -> int:
    return max(1, min(threads, count // _TOKENS_PER_THREAD))


def find_children(trie: Trie, prefixes: np.ndarray, ids: np.ndarray, threads: int = 1) -> np.ndarray:
    """Return the index of the entry that extends each prefix by its word, or −1."""
    record = as_record(trie._replace(has_suffixes=False))
    entries = np.empty(len(ids), np.int32)
    with parallel(_useful_threads(len(ids), threads)):
        _find_children(record.ctypes.data, _int32s(prefixes), _int32s(ids), len(ids), entries, Scratch(BUFFER_INTS))
    return entries


class LookUp:
    """Look-up in one table. `address` is that of its record, for `table_at`."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._record = as_record(table)
        self.address = self._record.ctypes.data

    def __reduce__(self) -> tuple[type, tuple[Table]]:
        return LookUp, (self._table,)

    def step(self, contexts: np.ndarray, ids: np.ndarray, threads: int = 1) -> Steps:
        """Read each word in its context."""
        steps = Steps(np.empty(len(ids)), np.array(contexts, np.int32, order="C"), np.empty(len(ids), np.int32))
        buffer = Scratch(BUFFER_INTS)
        with parallel(_useful_threads(len(ids), threads)):
            step_kernel(len(ids), self.address, steps.contexts, _int32s(ids), steps.scores, steps.lengths, buffer)
        return steps

    def sentences(self, start: np.ndarray, ids: np.ndarray, end_id: int, threads: int = 1) -> np.ndarray:
        """Return the score of each id. The context is `start` at first, and again after each `end_id`."""
        scores = np.empty(len(ids))
        with parallel(_useful_threads(len(ids), threads)):
            launch = sentences_kernel.configured(pieces=len(ids) // _TOKENS_PER_THREAD)
            launch(len(ids), start, self.address, _int32s(ids), end_id, scores, Scratch(SENTENCES_BUFFER_INTS))
        return scores
