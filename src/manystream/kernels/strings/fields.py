"""Turn lines of text into the ids of their fields, and back. Every line ends in a line break."""

from typing import NamedTuple

import numpy as np

from manystream.kernels import Bytes, Int64s, Ints
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import pointer_to
from manystream.kernels.strings.lexicon import Lexicon, copy_word, find

_TAB = ord("\t")
_NEWLINE = ord("\n")
_SPACE = ord(" ")
_COLON = ord(":")
_BACKSLASH = ord("\\")

NO_LABEL = -1
NO_VALUE = -1


class AttributeLines(NamedTuple):
    """Parsed lines of a label and its attributes. Labels and the texts of values are ids in a lexicon of words."""

    labels: Ints  # for each line, or NO_LABEL if it is blank
    counts: Ints  # of each line's attributes
    ids: Ints  # of each attribute's name
    values: Ints  # for each attribute, or NO_VALUE


@inlined
def _next_field(text: Bytes, start: int, separator: int) -> tuple[int, int]:
    """Return the start and end of the next field, without the blanks around it. A tab ends a field in any case.

    At the end of the line, the field is empty.
    """
    while text[start] == _SPACE or text[start] == _TAB:
        start += 1
    end = start
    while text[end] > _SPACE or not (text[end] == separator or text[end] == _TAB or text[end] == _NEWLINE):
        end += 1
    while end > start and text[end - 1] == _SPACE:
        end -= 1
    return start, end


@Kernel
def _split(
    part: int, parts: int, text: Bytes, lines: int, separator: int, words: Int64s, ids: Ints, counts: Ints
) -> None:
    position = 0
    total = 0
    for line in range(lines):
        counts[line] = 0
        start, end = _next_field(text, position, separator)
        while end > start:
            ids[total] = find(words, pointer_to(text, start), end - start, True)
            total += 1
            counts[line] += 1
            start, end = _next_field(text, end, separator)
        position = end + 1


@inlined
def _read_name(text: Bytes, position: int, is_label: bool, name: Bytes) -> tuple[int, int]:
    """Copy a name to `name` without its escapes. Return where it ends, and its length. A colon does not end a label."""
    length = 0
    while text[position] != _TAB and text[position] != _NEWLINE and (text[position] != _COLON or is_label):
        if text[position] == _BACKSLASH and (text[position + 1] == _COLON or text[position + 1] == _BACKSLASH):
            position += 1
        name[length] = text[position]
        length += 1
        position += 1
    return position, length


@Kernel
def _split_attributes(
    part: int, parts: int, text: Bytes, lines: int, words: Int64s, names: Int64s, add: int, out: AttributeLines,
    name: Bytes,
) -> None:  # fmt: skip
    position = 0
    total = 0
    for line in range(lines):
        out.labels[line] = NO_LABEL
        out.counts[line] = 0
        start, end = _next_field(text, position, _NEWLINE)
        if start == end:
            position = end + 1
            continue
        while True:
            is_label = out.labels[line] == NO_LABEL
            position, length = _read_name(text, position, is_label, name)
            value_start = position + 1
            while text[position] != _TAB and text[position] != _NEWLINE:
                position += 1
            if is_label:
                # If `words` is full this finds −1, and the kernel is run again. Until then any label will do.
                out.labels[line] = max(0, find(words, name, length, True))
            elif length:
                out.ids[total] = find(names, name, length, add != 0)
                out.values[total] = NO_VALUE
                if position > value_start:
                    out.values[total] = find(words, pointer_to(text, value_start), position - value_start, True)
                total += 1
                out.counts[line] += 1
            position += 1
            if text[position - 1] == _NEWLINE:
                break


@Kernel
def _join(
    part: int, parts: int, words: Int64s, sequences: int, starts: Int64s, columns: int, ids: Ints, out: Bytes
) -> None:
    position = 0
    for sequence in range(sequences):
        for token in range(starts[sequence], starts[sequence + 1]):
            for cell in range(token * columns, (token + 1) * columns):
                position = copy_word(words, ids[cell], out, position)
                out[position] = _TAB
                position += 1
            out[position - 1] = _NEWLINE
        out[position] = _NEWLINE
        position += 1


def split(text: bytes, words: Lexicon, tabs_only: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the ids of all the fields, which are added to `words`, and each line's number of fields.

    Runs of tabs separate the fields, and so do spaces unless `tabs_only`.
    """
    letters = np.frombuffer(text, np.uint8)
    separator = _TAB if tabs_only else _SPACE
    lines = text.count(b"\n")
    ids = np.empty(len(text) // 2 + 1, np.int32)
    counts = np.empty(lines, np.int32)
    words.run_adding(lambda: _split(letters, lines, separator, words.header, ids, counts), expected=lines // 8)
    return ids[: counts.sum()].copy(), counts


def split_attributes(text: bytes, words: Lexicon, names: Lexicon, add: bool) -> AttributeLines:
    """Parse lines of `label TAB name:value TAB ...`, in which a backslash escapes a colon or a backslash.

    Labels and the texts of values are added to `words`. A new name is added to `names` with `add`, or else gets −1.
    """
    letters = np.frombuffer(text, np.uint8)
    lines = text.count(b"\n")
    max_attributes = text.count(b"\t")
    out = AttributeLines(*(np.empty(size, np.int32) for size in (lines, lines, max_attributes, max_attributes)))

    def parse() -> None:
        _split_attributes(letters, lines, words.header, names.header, add, out, np.empty(len(text), np.uint8))

    def parse_adding_names() -> None:
        names.run_adding(parse, expected=max_attributes // 4)

    words.run_adding(parse_adding_names if add else parse, expected=64)
    total = out.counts.sum()
    return AttributeLines(out.labels, out.counts, out.ids[:total], out.values[:total])


def join(words: Lexicon, ids: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return the bytes of a line of tab-separated words for each row of `ids`, with a blank line after a sequence."""
    sequences = len(starts) - 1
    lengths = np.diff(words.bounds).astype(np.int32)
    out = np.empty(lengths.take(ids).sum(dtype=np.int64) + ids.size + sequences, np.uint8)
    _join(words.header, sequences, starts, ids.shape[1], ids, out)
    return out
