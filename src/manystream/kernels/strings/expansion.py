"""Fill templates with the words around each token, and look up the strings that result.

Each template is taken over all the tokens before the next one, and a small cache remembers the answer for each
combination of word ids. So a string is usually put together and hashed only the first time that it occurs.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from manystream.kernels import Bytes, Floats, Int64s, Ints
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch
from manystream.kernels.native.team import parallel
from manystream.kernels.native.vector import address_of, bytes_at, int64s_at, ints_at, part_range, pointer_to
from manystream.kernels.sparse import Rows
from manystream.kernels.strings.lexicon import Lexicon, copy_word, find

_MAX_CACHE_BITS = 16
_TOKENS_WORTH_A_THREAD = 4096
_GOLDEN_MULTIPLIER = -7046029254386353131  # 2⁶⁴ over the golden ratio, as an int64

# The fields of a macro, which reads one word near the token.
_PREFIX = 0  # the id of the plain text before the macro
_OFFSET = 1
_ORIGIN = 2  # of the offset: the token (0), the sequence's start (1) or its end (−1)
_COLUMN = 3
_VIEW = 4  # the row of `Text.views` to apply, or NO_VIEW
_MACRO_SIZE = 5

NO_VIEW = -1


class Program(NamedTuple):
    """Compiled templates. Template k is macros[bounds[k] : bounds[k + 1]], followed by the word endings[k]."""

    bounds: Ints
    macros: Ints  # a row for each: prefix, offset, origin, column and view
    endings: Ints


class Text(NamedTuple):
    """Sequences of tokens, whose columns are word ids."""

    starts: Int64s  # of the sequences
    cells: Ints  # [token, column]
    margins: Ints  # [2, distance]: the words before a sequence and after it, nearest first; the last ones repeat
    views: Ints  # [view, word]: the word that a transform turns each word into


class _TextShape(NamedTuple):
    sequences: int
    columns: int
    margin_length: int
    words: int


class _Lookup(NamedTuple):
    words: Int64s  # the header of the lexicon of words
    names: Int64s  # the header of the lexicon in which filled templates are looked up
    add: int  # whether new strings join `names`


@inlined
def _word_of(macro: Ints, token: int, first: int, last: int, text: Text, shape: _TextShape) -> int:
    """Return the word that a macro reads at a token of the sequence from `first` up to `last`."""
    if macro[_ORIGIN] == 0:
        position = token + macro[_OFFSET]
    elif macro[_ORIGIN] > 0:
        position = first + macro[_OFFSET]
    else:
        position = last + macro[_OFFSET]
    if first <= position < last:
        word = text.cells[position * shape.columns + macro[_COLUMN]]
    elif position < first:
        word = text.margins[min(first - position, shape.margin_length) - 1]
    else:
        word = text.margins[shape.margin_length + min(position - last, shape.margin_length - 1)]
    return word if macro[_VIEW] < 0 else text.views[macro[_VIEW] * shape.words + word]


@inlined
def _spell_macros(
    macros: Ints, count: int, token: int, first: int, last: int, text: Text, shape: _TextShape, words: Int64s,
    out: Bytes,
) -> int:  # fmt: skip
    """Write each macro's prefix and word to `out`, and return the number of bytes."""
    length = 0
    for k in range(count):
        macro = pointer_to(macros, _MACRO_SIZE * k)
        length = copy_word(words, macro[_PREFIX], out, length)
        length = copy_word(words, _word_of(macro, token, first, last, text, shape), out, length)
    return length


@Kernel
def _expand(
    part: int, parts: int, templates: int, program: Program, text: Text, shape: _TextShape, lookup: _Lookup,
    skipped_tokens: int, cache_bits: int, out: Ints, buffer: Floats,
) -> None:  # fmt: skip
    """`buffer` holds the cache's int64 keys, its int32 ids, and then the string that is being put together."""
    cache_size = 1 << cache_bits
    cached_keys = int64s_at(address_of(buffer))
    cached_ids = ints_at(address_of(pointer_to(cached_keys, cache_size)))
    string = bytes_at(address_of(pointer_to(cached_ids, cache_size)))
    first_template, last_template = part_range(templates, part, parts)
    for template in range(first_template, last_template):
        macros = pointer_to(program.macros, _MACRO_SIZE * program.bounds[template])
        macro_count = program.bounds[template + 1] - program.bounds[template]
        is_cacheable = float(shape.words) ** macro_count < 2.0**62  # a key has one digit for each macro's word
        ids = pointer_to(out, template * text.starts[shape.sequences])
        for slot in range(cache_size):
            cached_keys[slot] = -1
        for sequence in range(shape.sequences):
            first = text.starts[sequence]
            last = text.starts[sequence + 1]
            ids[first] = -1
            for token in range(first + skipped_tokens, last):
                key = 0
                if is_cacheable:
                    for k in range(macro_count):
                        word = _word_of(pointer_to(macros, _MACRO_SIZE * k), token, first, last, text, shape)
                        key = key * shape.words + word
                slot = (key * _GOLDEN_MULTIPLIER >> 40) & (cache_size - 1)
                if cached_keys[slot] != key or not is_cacheable:
                    length = _spell_macros(macros, macro_count, token, first, last, text, shape, lookup.words, string)
                    length = copy_word(lookup.words, program.endings[template], string, length)
                    cached_keys[slot] = key
                    cached_ids[slot] = find(lookup.names, string, length, lookup.add != 0)
                ids[token] = cached_ids[slot]


@Kernel
def _by_token(part: int, parts: int, expanded: Ints, templates: int, tokens: int, starts: Int64s, ids: Ints) -> None:
    starts[0] = 0
    count = 0
    for token in range(tokens):
        for template in range(templates):
            ids[count] = expanded[template * tokens + token]
            count += ids[count] >= 0  # no branch: the next id overwrites a negative one
        starts[token + 1] = count


def expand(
    program: Program, text: Text, words: Lexicon, names: Lexicon, add: bool, skip_first: bool, threads: int = 1
) -> np.ndarray:
    """Return the id in `names` of each filled template, as [template, token]. A string that is absent gets −1.

    With `add`, new strings join `names`. With `skip_first`, each sequence's first token gets −1.
    """
    templates = len(program.endings)
    tokens, columns = text.cells.shape
    shape = _TextShape(len(text.starts) - 1, columns, text.margins.shape[1], len(words))
    out = np.empty((templates, tokens), np.int32)
    cache_bits = min(_MAX_CACHE_BITS, tokens.bit_length())
    longest_word = int(np.diff(words.bounds).max())
    max_macros = int(np.diff(program.bounds).max(initial=0))
    longest_string = longest_word * (2 * max_macros + 1)
    buffer = Scratch((3 << cache_bits) + longest_string // 4 + 1)

    def expand_templates(first: int, last: int) -> None:
        selected = Program(program.bounds[first:], program.macros, program.endings[first:])
        lookup = _Lookup(words.header, names.header, add)
        kernel = _expand.configured(pieces=last - first)
        kernel(last - first, selected, text, shape, lookup, skip_first, cache_bits, out[first:], buffer)

    if add:
        for template in range(templates):
            names.run_adding(partial(expand_templates, template, template + 1), tokens // 2)
    elif templates:
        with parallel(max(1, min(threads, tokens // _TOKENS_WORTH_A_THREAD))):
            expand_templates(0, templates)
    return out


def by_token(expanded: np.ndarray) -> Rows:
    """Return the ids in a matrix [template, token] as a row for each token, without those that are negative."""
    templates, tokens = expanded.shape
    starts = np.empty(tokens + 1, np.int64)
    ids = np.empty(expanded.size + 1, np.int32)
    _by_token(expanded, templates, tokens, starts, ids)
    return Rows(starts, ids[: starts[-1]])
