"""Lines of text to the ids of their fields, and back. Every line ends in a line break."""

import numpy as np

from manystream.kernels import Bytes, Int64s, Ints
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import inlined, pointer_to
from manystream.kernels.strings.lexicon import Lexicon, find, spelling

_TAB, _NEWLINE, _SPACE, _COLON, _BACKSLASH = b"\t\n :\\"
NO_VALUE = -1


@inlined
def _field(text: Bytes, at: int, separator: int) -> tuple[int, int]:
    """The next field without the blanks around it, which is empty at the end of the line. A tab ends any field."""
    while text[at] == _SPACE or text[at] == _TAB:
        at += 1
    end = at
    while text[end] > _SPACE or not (text[end] == separator or text[end] == _TAB or text[end] == _NEWLINE):
        end += 1
    while end > at and text[end - 1] == _SPACE:
        end -= 1
    return at, end


@Kernel
def _split(
    part: int, parts: int, text: Bytes, lines: int, separator: int, words: Int64s, ids: Ints, counts: Ints
) -> None:
    at = found = 0
    for line in range(lines):
        counts[line] = 0
        start, at = _field(text, at, separator)
        while at > start:
            ids[found] = find(words, pointer_to(text, start), at - start, True)
            found, counts[line] = found + 1, counts[line] + 1
            start, at = _field(text, at, separator)
        at += 1


@Kernel
def _split_attributes(
    part: int, parts: int, text: Bytes, lines: int, words: Int64s, names: Int64s, add: int, labels: Ints, ids: Ints,
    values: Ints, counts: Ints, name: Bytes,
) -> None:  # fmt: skip
    at = found = 0
    for line in range(lines):
        start, end = _field(text, at, _NEWLINE)
        labels[line], counts[line] = -1, 0
        if start == end:
            at = end + 1
            continue
        while True:
            length, is_label = 0, labels[line] == -1
            while text[at] != _TAB and text[at] != _NEWLINE and (text[at] != _COLON or is_label):
                at += text[at] == _BACKSLASH and (text[at + 1] == _COLON or text[at + 1] == _BACKSLASH)
                name[length], length, at = text[at], length + 1, at + 1
            start = at + 1
            while text[at] != _TAB and text[at] != _NEWLINE:
                at += 1
            if is_label:
                labels[line] = max(0, find(words, name, length, True))
            elif length:
                ids[found] = find(names, name, length, add != 0)
                values[found] = find(words, pointer_to(text, start), at - start, True) if at > start else NO_VALUE
                found, counts[line] = found + 1, counts[line] + 1
            at += 1
            if text[at - 1] == _NEWLINE:
                break


@Kernel
def _join(
    part: int, parts: int, words: Int64s, count: int, starts: Int64s, columns: int, ids: Ints, out: Bytes
) -> None:
    at = 0
    for sequence in range(count):
        for token in range(starts[sequence], starts[sequence + 1]):
            for cell in range(token * columns, (token + 1) * columns):
                letters, length = spelling(words, ids[cell])
                for i in range(length):
                    out[at + i] = letters[i]
                out[at + length], at = _TAB, at + length + 1
            out[at - 1] = _NEWLINE
        out[at], at = _NEWLINE, at + 1


def split(text: bytes, words: Lexicon, tabs_only: bool) -> tuple[np.ndarray, np.ndarray]:
    """The ids of all fields, and how many each line has. Runs of tabs separate them, and spaces unless `tabs_only`."""
    ids, counts = np.empty(len(text) // 2 + 1, np.int32), np.empty(text.count(b"\n"), np.int32)
    letters, separator = np.frombuffer(text, np.uint8), _TAB if tabs_only else _SPACE
    words.filling(lambda: _split(letters, len(counts), separator, words.header, ids, counts), len(counts) // 8)
    return ids[: counts.sum()].copy(), counts


def split_attributes(
    text: bytes, words: Lexicon, names: Lexicon, add: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Lines of `label TAB name:value TAB ...`, in which a backslash escapes a colon or a backslash.

    Returns each line's label in `words` (−1 if it is blank) and its number of attributes, and then each attribute's
    id in `names` and the id of its value's text in `words`.
    """
    letters, lines, most = np.frombuffer(text, np.uint8), text.count(b"\n"), text.count(b"\t")
    labels, counts, ids, values = (np.empty(size, np.int32) for size in (lines, lines, most, most))

    def work() -> None:
        name = np.empty(len(text), np.uint8)
        _split_attributes(letters, lines, words.header, names.header, add, labels, ids, values, counts, name)

    words.filling((lambda: names.filling(work, most // 4)) if add else work, 64)
    return labels, counts, ids[: counts.sum()], values[: counts.sum()]


def join(words: Lexicon, ids: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """A line of tab-separated words for each row of `ids`, and a blank line after each sequence."""
    lengths = np.diff(words.bounds).astype(np.int32)
    out = np.empty(lengths.take(ids).sum(dtype=np.int64) + ids.size + len(starts) - 1, np.uint8)
    _join(words.header, len(starts) - 1, starts, ids.shape[1], ids, out)
    return out
