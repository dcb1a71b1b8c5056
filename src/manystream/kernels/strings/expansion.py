"""Fill templates with the words around each token, and look up the strings that result.

A template is taken over all tokens before the next, and a small table remembers the answer for each combination of
word ids. So a string is put together, and hashed, only the first time or so that it occurs.
"""

from typing import NamedTuple

import numpy as np

from manystream.kernels import Floats, Int64s, Ints
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch
from manystream.kernels.native.team import parallel
from manystream.kernels.native.vector import address_of, bytes_at, inlined, int64s_at, ints_at, part_range, pointer_to
from manystream.kernels.sparse import Rows
from manystream.kernels.strings.lexicon import Lexicon, find, spelling

_MOST_MEMO_BITS = 16
_TOKENS_WORTH_A_THREAD = 4096


class Program(NamedTuple):
    """Template k is parts[bounds[k] : bounds[k + 1]], and then the word endings[k].

    A part is a row of: the word before it, offset, whether that is from the sequence's start (1) or end (−1) and
    not from the token, column, and view.
    """

    bounds: np.ndarray
    parts: np.ndarray
    endings: np.ndarray


class Text(NamedTuple):
    starts: np.ndarray  # of the sequences
    cells: np.ndarray  # [token, column]
    margins: np.ndarray  # the words that stand before a sequence and after it, nearest first; the last ones repeat
    views: np.ndarray  # [view, word]: what a word turns into. View −1 leaves it as it is


@inlined
def _word(
    part: Ints, token: int, first: int, last: int, cells: Ints, columns: int, margins: Ints, reach: int, views: Ints,
    vocabulary: int,
) -> int:  # fmt: skip
    at = part[1] + (token if part[2] == 0 else first if part[2] > 0 else last)
    if first <= at < last:
        word = cells[at * columns + part[3]]
    else:
        word = margins[min(first - at, reach) - 1] if at < first else margins[reach + min(at - last, reach - 1)]
    return word if part[4] < 0 else views[part[4] * vocabulary + word]


@inlined
def _append(words: Int64s, word: int, string: int, size: int) -> int:
    letters, length = spelling(words, word)
    for i in range(length):
        bytes_at(string)[size + i] = letters[i]
    return size + length


@Kernel
def _expand(
    part: int, parts: int, templates: int, bounds: Ints, pieces: Ints, endings: Ints, count: int, starts: Int64s,
    cells: Ints, columns: int, margins: Ints, reach: int, views: Ints, vocabulary: int, words: Int64s, names: Int64s,
    add: int, skip: int, bits: int, out: Ints, room: Floats,
) -> None:  # fmt: skip
    keys, answers, string = (
        int64s_at(address_of(room)),
        ints_at(address_of(room) + (8 << bits)),
        address_of(room) + (12 << bits),
    )
    low, high = part_range(templates, part, parts)
    for template in range(low, high):
        own, size = pointer_to(pieces, 5 * bounds[template]), bounds[template + 1] - bounds[template]
        fits, ids = float(vocabulary) ** size < 2.0**62, pointer_to(out, template * starts[count])
        for slot in range(1 << bits):
            keys[slot] = -1
        for sequence in range(count):
            first, last = starts[sequence], starts[sequence + 1]
            ids[first] = -1
            for token in range(first + skip, last):
                key = 0
                for k in range(size if fits else 0):
                    key = key * vocabulary + _word(
                        pointer_to(own, 5 * k), token, first, last, cells, columns, margins, reach, views, vocabulary
                    )
                slot = (key * -7046029254386353131 >> 40) & ((1 << bits) - 1)  # 2⁶⁴ over the golden ratio
                if keys[slot] != key or not fits:
                    length = 0
                    for k in range(size):
                        word = _word(
                            pointer_to(own, 5 * k),
                            token,
                            first,
                            last,
                            cells,
                            columns,
                            margins,
                            reach,
                            views,
                            vocabulary,
                        )
                        length = _append(words, word, string, _append(words, own[5 * k], string, length))
                    length = _append(words, endings[template], string, length)
                    keys[slot], answers[slot] = key, find(names, bytes_at(string), length, add != 0)
                ids[token] = answers[slot]


@Kernel
def _by_token(part: int, parts: int, found: Ints, templates: int, tokens: int, starts: Int64s, ids: Ints) -> None:
    count = starts[0] = 0
    for token in range(tokens):
        for template in range(templates):
            ids[count] = found[template * tokens + token]
            count += ids[count] >= 0
        starts[token + 1] = count


def expand(
    program: Program, text: Text, words: Lexicon, names: Lexicon, add: bool, skip_first: bool, threads: int = 1
) -> np.ndarray:
    """[template, token]: the id in `names` of each string, or −1."""
    templates, tokens = len(program.endings), len(text.cells)
    out, bits = np.empty((templates, tokens), np.int32), min(_MOST_MEMO_BITS, tokens.bit_length())
    longest = int(np.diff(words.bounds).max()) * (2 * int(np.diff(program.bounds).max(initial=0)) + 1)

    def run(low: int, high: int) -> None:
        _expand.configured(pieces=high - low)(
            high - low,
            program.bounds[low:],
            program.parts,
            program.endings[low:],
            len(text.starts) - 1,
            text.starts,
            text.cells,
            text.cells.shape[1],
            text.margins,
            text.margins.shape[1],
            text.views,
            len(words),
            words.header,
            names.header,
            add,
            skip_first,
            bits,
            out[low:],
            Scratch((3 << bits) + longest // 4 + 1),
        )

    if add:
        for template in range(templates):
            names.filling(lambda template=template: run(template, template + 1), tokens // 2)  # type: ignore[misc]
    elif templates:
        with parallel(max(1, min(threads, tokens // _TOKENS_WORTH_A_THREAD))):
            run(0, templates)
    return out


def by_token(found: np.ndarray) -> Rows:
    starts, ids = np.empty(found.shape[1] + 1, np.int64), np.empty(found.size + 1, np.int32)
    _by_token(found, *found.shape, starts, ids)
    return Rows(starts, ids[: starts[-1]])
