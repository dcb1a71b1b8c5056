"""One kernel call for any amount of text. Its latency matters, so a call on a short text allocates no array."""

import threading
from typing import NamedTuple

import numpy as np

from manystream.kernels import Doubles, Floats, Int64s, Ints
from manystream.kernels.native.compiler import inlined, not_inlined
from manystream.kernels.native.launch import Kernel
from manystream.kernels.segmentation import (
    AFTER_LINE,
    BEFORE_LINE,
    BEGIN,
    CHARACTER_OFFSETS,
    DIGIT,
    END,
    FACTS,
    FREE,
    GLUE,
    JOINER,
    KEY_BITS,
    KIND,
    KINDS,
    LABELS,
    LETTER,
    LINE_END,
    MARK,
    MIDDLE,
    PAIR_OFFSETS,
    REACH,
    SINGLE,
    SPACE,
    SPELLING,
    SYMBOL,
    UNSEEN,
    HashTable,
    Trie,
    Weights,
)

_GOLDEN_RATIO = 0x9E3779B97F4A7C15 - (1 << 64)  # for Fibonacci hashing, as an int64
_IMPOSSIBLE = -1e30
_TRIE_BONUS = 1e6  # for each pair of neighbours in a listed word; it is more than any difference of scores
_MAY_CUT, _GLUED, _SPACED = range(3)  # what lies before a character
_NEWLINE = 10
_BLANK = 32
_KEPT_CHARACTERS = 1 << 14  # a thread keeps buffers for texts up to this length
_ENCODING = "utf-32-le"


class _Line(NamedTuple):
    """Buffers with an entry for each character of a line that is not white space."""

    codes: Ints
    joints: Ints  # _MAY_CUT, _GLUED or _SPACED
    symbols: Ints  # with REACH more at each end
    kinds: Ints  # with one more at each end
    pair_rows: Ints  # for each of `symbols` and the next
    skip_rows: Ints
    scores: Floats  # [character, label]
    listed_scores: Doubles  # of the best path that ends here with a word of the trie
    word_starts: Ints  # of the best word of several characters that ends here
    follows_single: Ints  # bit BEGIN or SINGLE is set if the best word before that label has one character
    is_start: Ints


@inlined
def _slot_of(table: HashTable, key: int) -> int:
    """Return the slot that holds a key, or the free one in which it belongs."""
    mask = (1 << (64 - table.shift)) - 1
    slot = ((key * _GOLDEN_RATIO) >> table.shift) & mask
    while table.slots[2 * slot] != key and table.slots[2 * slot + 1] != 0:
        slot = (slot + 1) & mask
    return slot


@inlined
def _find(table: HashTable, first: int, second: int) -> int:
    return table.slots[2 * _slot_of(table, (first << KEY_BITS) | second) + 1]


@Kernel
def _number_keys(part: int, parts: int, count: int, keys: Int64s, table: HashTable, numbers: Ints) -> None:
    distinct = 0
    for index in range(count):
        slot = _slot_of(table, keys[index])
        if table.slots[2 * slot + 1] == 0:
            distinct += 1
            table.slots[2 * slot] = keys[index]
            table.slots[2 * slot + 1] = distinct
        numbers[index] = table.slots[2 * slot + 1]


def number_pairs(firsts: np.ndarray, seconds: np.ndarray, most_distinct: int) -> tuple[HashTable, np.ndarray]:
    """Number the distinct pairs from 1, in order of appearance. Return a table of them, and each pair's number.

    The table has room for `most_distinct` pairs, which must be enough.
    """
    keys = firsts.astype(np.int64) << KEY_BITS | seconds
    bits = (most_distinct * 3 // 2 + 1).bit_length()
    table = HashTable(np.zeros((1 << bits, 2), np.int64), 64 - bits)
    numbers = np.empty(len(keys), np.int32)
    _number_keys(len(keys), keys, table, numbers)
    return table, numbers


@not_inlined
def _score(count: int, weights: Weights, line: _Line) -> None:
    """Fill `line.scores`. The look-ups come first, so that their cache misses overlap."""
    symbols = line.symbols
    for side in range(REACH):
        symbols[side] = BEFORE_LINE
        symbols[REACH + count + side] = AFTER_LINE
    line.kinds[0] = 0
    line.kinds[count + 1] = 0
    for index in range(count + PAIR_OFFSETS - 1):
        line.pair_rows[index] = _find(weights.pair_rows, symbols[index], symbols[index + 1])
    for index in range(count):
        line.skip_rows[index] = _find(weights.skip_rows, symbols[index + REACH - 1], symbols[index + REACH + 1])
    for index in range(count):
        kinds = (line.kinds[index] * KINDS + line.kinds[index + 1]) * KINDS + line.kinds[index + 2]
        for label in range(LABELS):
            total = weights.kinds[kinds * LABELS + label] + weights.skips[line.skip_rows[index] * LABELS + label]
            for offset in range(CHARACTER_OFFSETS):
                total += weights.characters[(symbols[index + offset] * CHARACTER_OFFSETS + offset) * LABELS + label]
            for offset in range(PAIR_OFFSETS):
                total += weights.pairs[(line.pair_rows[index + offset] * PAIR_OFFSETS + offset) * LABELS + label]
            line.scores[index * LABELS + label] = total


@not_inlined
def _offer_listed_words(
    first: int, count: int, begin: float, transitions: Floats, facts: Ints, trie: Trie, line: _Line
) -> None:
    """Note the score of each listed word that starts at `first`. `begin` is that of the best path with a B there."""
    node = _find(trie.children, 0, facts[line.codes[first] * FACTS + SPELLING])
    total = begin
    previous = BEGIN
    for last in range(first + 1, count):
        if node and line.joints[last] == _SPACED:
            node = _find(trie.children, node, _BLANK)
        if node:
            node = _find(trie.children, node, facts[line.codes[last] * FACTS + SPELLING])
        if not node:
            return
        total += _TRIE_BONUS
        whole = total + transitions[previous * LABELS + END] + line.scores[last * LABELS + END]
        if trie.is_word[node] and whole > line.listed_scores[last]:
            line.listed_scores[last] = whole
            line.word_starts[last] = first
        total += transitions[previous * LABELS + MIDDLE] + line.scores[last * LABELS + MIDDLE]
        previous = MIDDLE


@not_inlined
def _find_words(count: int, transitions: Floats, facts: Ints, trie: Trie, line: _Line) -> None:
    """Set `line.is_start` by Viterbi's algorithm. Each variable is the score of the best path with that last label."""
    for index in range(count):
        line.listed_scores[index] = _IMPOSSIBLE
        line.is_start[index] = 0
    begin = middle = end = single = _IMPOSSIBLE
    middle_start = 0
    for index in range(count):
        end_begin = end + transitions[END * LABELS + BEGIN]
        single_begin = single + transitions[SINGLE * LABELS + BEGIN]
        end_single = end + transitions[END * LABELS + SINGLE]
        single_single = single + transitions[SINGLE * LABELS + SINGLE]
        begin_middle = begin + transitions[BEGIN * LABELS + MIDDLE]
        middle_middle = middle + transitions[MIDDLE * LABELS + MIDDLE]
        begin_end = begin + transitions[BEGIN * LABELS + END]
        middle_end = middle + transitions[MIDDLE * LABELS + END]
        line.follows_single[index] = (single_begin > end_begin) << BEGIN | (single_single > end_single) << SINGLE
        end_start = index - 1 if begin_end >= middle_end else middle_start
        middle_start = index - 1 if begin_middle >= middle_middle else middle_start

        cut = _IMPOSSIBLE if line.joints[index] == _GLUED else 0.0
        join = _IMPOSSIBLE if line.joints[index] == _SPACED else 0.0
        row = index * LABELS
        begin = (max(end_begin, single_begin) if index else 0.0) + cut + line.scores[row + BEGIN]
        single = (max(end_single, single_single) if index else 0.0) + cut + line.scores[row + SINGLE]
        middle = max(begin_middle, middle_middle) + join + line.scores[row + MIDDLE]
        end = max(begin_end, middle_end) + join + line.scores[row + END]
        if line.listed_scores[index] > max(end, _IMPOSSIBLE):
            end = line.listed_scores[index]
        else:
            line.word_starts[index] = end_start
        if trie.children.shift:
            _offer_listed_words(index, count, begin, transitions, facts, trie, line)

    is_single = single > end
    last = count - 1
    while last >= 0:
        first = last if is_single else max(0, min(line.word_starts[last], last))
        line.is_start[first] = 1
        is_single = (line.follows_single[first] >> (SINGLE if is_single else BEGIN)) & 1 != 0
        last = first - 1


@inlined
def _write_words(count: int, separator: int, line: _Line, out: Ints, written: int) -> int:
    """Append a line's words to `out`, and return its new length."""
    for index in range(count):
        out[written] = separator if line.is_start[index] else _BLANK
        written += index > 0 and (line.is_start[index] != 0 or line.joints[index] == _SPACED)
        out[written] = line.codes[index]
        written += 1
    out[written] = _NEWLINE
    return written + (count > 0 or separator != _NEWLINE)


@Kernel
def _cut(
    part: int, parts: int, length: int, text: Ints, separator: int, trie: Trie, weights: Weights, facts: Ints,
    line: _Line, out: Ints, out_length: Int64s,
) -> None:  # fmt: skip
    """The text ends in a line break. `out_length` is set to −1 at a character that is UNSEEN."""
    out_length[0] = -1
    written = 0
    count = 0
    last_glue = SPACE  # of the last character that is no mark
    for position in range(length):
        row = text[position] * FACTS
        glue = facts[row + GLUE]
        if glue == UNSEEN:
            return
        if glue == LINE_END:
            _score(count, weights, line)
            _find_words(count, weights.transitions, facts, trie, line)
            written = _write_words(count, separator, line, out, written)
            count = 0
        if glue >= SPACE:
            last_glue = SPACE
            continue
        is_one_run = glue == last_glue and (glue == LETTER or glue == DIGIT)  # noqa: SIM109
        is_glued = is_one_run or glue >= MARK or last_glue == JOINER
        if last_glue == SPACE:
            line.joints[count] = _SPACED
            last_glue = FREE
        else:
            line.joints[count] = _GLUED if is_glued else _MAY_CUT
        if glue != MARK:
            last_glue = glue
        line.codes[count] = text[position]
        line.symbols[REACH + count] = facts[row + SYMBOL]
        line.kinds[1 + count] = facts[row + KIND]
        count += 1
    out_length[0] = written


class _Call:
    """The arguments that are the same for all texts of up to `characters`, with lines of up to `line_characters`."""

    def __init__(self, weights: Weights, facts: np.ndarray, characters: int, line_characters: int) -> None:
        size = line_characters + 2 * REACH
        dtypes = {"scores": (np.float32, LABELS), "listed_scores": np.float64}
        self._line = _Line(*(np.empty(size, dtypes.get(name, np.int32)) for name in _Line._fields))
        out = np.empty(2 * characters + 1, np.int32)
        out_length = np.zeros(1, np.int64)
        self.out = out.data
        self.out_length = out_length.data
        words = _cut.encode(0, None, 0, _NO_TRIE, weights, facts, self._line, out, out_length)
        self.words = words[3 + len(_NO_TRIE_WORDS) :]


_NO_TRIE = Trie(HashTable(None, 0), None)
_NO_TRIE_WORDS = (0, 0, 0)


class WordCutter(threading.local):
    """Cuts text into words. Each thread has its own buffers, and keeps their addresses."""

    def __init__(self, weights: Weights, facts: np.ndarray) -> None:
        self._weights = weights
        self._facts = facts
        self._short_call = _Call(weights, facts, _KEPT_CHARACTERS, _KEPT_CHARACTERS)

    def cut(self, text: str, separator: str, trie: Trie | None = None) -> str | None:
        if not text.endswith("\n"):
            text += "\n"
        call = self._short_call
        if len(text) > _KEPT_CHARACTERS:
            call = _Call(self._weights, self._facts, len(text), max(map(len, text.split("\n"))))
        trie_words = _NO_TRIE_WORDS
        if trie is not None:
            trie_words = trie.children.slots.ctypes.data, trie.children.shift, trie.is_word.ctypes.data
        _cut.entry(0, 1, len(text), text.encode(_ENCODING, "surrogatepass"), ord(separator), *trie_words, *call.words)
        length = call.out_length[0]
        return None if length < 0 else str(call.out[:length], _ENCODING, "surrogatepass")
