"""CRF++'s binary and text models.

A model maps each attribute's string to an id, which is the index of its first weight. A string that starts with U has a
row of weights, and one that starts with B has a matrix.
"""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from manystream.crf.parameters import Parameters, pair_attributes
from manystream.crf.templates import Templates
from manystream.kernels.sparse import Table, starts_of
from manystream.kernels.strings import trie
from manystream.kernels.strings.lexicon import Lexicon, as_bytes, as_text
from manystream.runtime.errors import OptionError

_VERSION = 100
_HEADER = struct.Struct("<IidIII")  # version, type, cost factor, weights, columns, bytes of the double array
_LENGTH = struct.Struct("<I")
_MAX_ROW_OFFSET = 8
_LINES_AT_ONCE = 1 << 16


class _Contents(NamedTuple):
    """What both kinds of file hold."""

    labels: list[bytes]
    template_lines: list[bytes]
    columns: int  # that the templates read
    entries: list[tuple[bytes, int]]  # each string and its id, sorted
    weights: np.ndarray


def _assemble(
    labels: list[bytes], template_lines: list[bytes], strings: Lexicon, ids: np.ndarray, weights: np.ndarray
) -> Parameters:
    """Check that the strings' weights follow each other without gaps, and return the model."""
    label_count = len(labels)
    templates = Templates.parse(enumerate(map(as_text, template_lines), 1), "the model's templates", "crf++")
    order = np.argsort(ids)
    initials = strings.letters[strings.bounds[order]]
    if not (np.diff(strings.bounds).all() and np.isin(initials, list(b"UB")).all()):
        raise ValueError("a string starts with neither U nor B")
    is_bigram = initials == ord("B")
    starts = starts_of(np.where(is_bigram, label_count**2, label_count))
    if not label_count or starts[-1] != len(weights) or (ids[order] != starts[:-1]).any():
        raise ValueError("its weights do not match its strings")

    unigrams = order[~is_bigram]
    bigrams = order[is_bigram]
    table = Table.dense(label_count, 1, len(unigrams))
    label_names = list(map(as_text, labels))
    parameters = Parameters.blank(label_names, templates, strings.take(unigrams), strings.take(bigrams), table)
    rows = weights.reshape(-1, label_count)
    parameters.rows[:] = rows.take(ids[unigrams] // label_count, axis=0)
    parameters.transitions[:] = rows[ids[bigrams, None] // label_count + np.arange(label_count)]
    return parameters


def _read_strings(raw: bytes, offset: int) -> tuple[list[bytes], int]:
    """Read a length and then strings that end in NULs. Return the strings, and the offset after them."""
    [length] = _LENGTH.unpack_from(raw, offset)
    start = offset + _LENGTH.size
    return [string for string in raw[start : start + length].split(b"\0") if string], start + length


def read_binary(raw: bytes) -> Parameters:
    """Read a binary model."""
    *_, weight_count, _, trie_bytes = _HEADER.unpack_from(raw)
    labels, offset = _read_strings(raw, _HEADER.size)
    template_lines, offset = _read_strings(raw, offset)
    expected_size = offset + trie_bytes + 4 * weight_count
    if len(raw) != expected_size:
        raise ValueError(f"{len(raw):,} bytes, where its header says {expected_size:,}")
    strings, ids = trie.entries(np.frombuffer(raw, "<i4", trie_bytes // 4, offset).reshape(-1, 2))
    weights = np.frombuffer(raw, "<f4", weight_count, offset + trie_bytes)
    return _assemble(labels, template_lines, strings, ids, weights)


def read_text(raw: bytes) -> Parameters:
    """Read a text model: a header, labels, templates, lines of `id string`, and weights, with blank lines between."""
    if not re.search(rb"(\n|\.\d{16})\s*\Z", raw[-100:]):  # CRF++ writes 16 decimals
        raise ValueError("it ends inside a line")
    if not re.match(rb"version: \d+\n", raw):  # an editor has changed the ends of its lines
        raw = b"\n".join(line.rstrip() for line in raw.splitlines())
    _, label_text, template_text, rest = raw.split(b"\n\n", 3)
    entry_text, _, weight_text = (b"\n" + rest).partition(b"\n\n")  # there may be no entries
    entries = [line.split(b" ", 1) for line in entry_text.split(b"\n")[1:]]
    strings = Lexicon.of([string for _, string in entries])
    ids = np.array([int(number) for number, _ in entries], np.int64)
    weights = np.fromstring(weight_text, np.float32, sep="\n")
    return _assemble(label_text.split(b"\n"), template_text.split(b"\n"), strings, ids, weights)


def check_templates(templates: Templates | None) -> Templates:
    """Return the templates, or raise an error if CRF++ could not use them."""
    if templates is None:
        raise OptionError("CRF++ needs templates, and this model takes attributes; write it as crfsuite")
    has_other_macros = any(macro.transform or abs(macro.offset) > _MAX_ROW_OFFSET for macro in templates.macros)
    if templates.dialect != "crf++" or has_other_macros:
        raise OptionError(
            f"CRF++ knows only U and B templates with %x[row,column] and rows within ±{_MAX_ROW_OFFSET}; train with "
            "such a template file, or write the model as crfsuite"
        )
    return templates


def _contents(parameters: Parameters) -> _Contents:
    """Return a model in CRF++'s terms, in which every attribute has a full row."""
    templates = check_templates(parameters.templates)
    if not all(re.fullmatch(r"[^ \t\n]+", label) for label in parameters.labels):
        raise OptionError("CRF++ cannot hold a label that is empty or has a blank in it; write the model as crfsuite")
    table = parameters.table
    label_count = len(parameters.labels)
    rows = np.zeros((table.attributes, label_count), "<f4")
    rows[: table.full] = parameters.rows
    rows[pair_attributes(table), table.pair_labels] = parameters.weights[parameters.rows.size : table.size]
    weights = np.concatenate([rows.ravel(), parameters.transitions.ravel()])
    ids = [*range(0, rows.size, label_count), *range(rows.size, len(weights), label_count**2)]
    entries = sorted(zip(parameters.attributes.raw() + parameters.edges.raw(), ids, strict=True))
    unigrams_first = sorted(templates.lines, key=lambda line: line[0] == "B")
    labels = list(map(as_bytes, parameters.labels))
    return _Contents(labels, list(map(as_bytes, unigrams_first)), templates.columns, entries, weights)


def write_binary(parameters: Parameters) -> Iterator[bytes | memoryview]:
    """Yield the parts of a binary model."""
    contents = _contents(parameters)
    strings = Lexicon.of([string for string, _ in contents.entries])
    cells = trie.build(strings, np.array([number for _, number in contents.entries], np.int32))
    label_text = b"\0".join([*contents.labels, b""])
    template_text = b"\0".join([*contents.template_lines, b""])
    template_text += bytes(-(len(label_text) + len(template_text)) % 4)  # aligns the double array
    yield _HEADER.pack(_VERSION, 0, 1.0, len(contents.weights), contents.columns, cells.nbytes)
    yield _LENGTH.pack(len(label_text)) + label_text
    yield _LENGTH.pack(len(template_text)) + template_text
    yield cells.astype("<i4").tobytes()
    yield contents.weights.data


def write_text(parameters: Parameters) -> Iterator[bytes]:
    """Yield the parts of a text model."""
    contents = _contents(parameters)
    weights = contents.weights
    if b"\n" in parameters.attributes.letters.tobytes() + parameters.edges.letters.tobytes():
        raise OptionError("a CRF++ text model cannot hold a word with a line break in it; write the model as crf++")
    yield b"version: %d\ncost-factor: 1\nmaxid: %d\nxsize: %d\n\n" % (_VERSION, len(weights), contents.columns)
    entry_lines = [b"%d %s" % (number, string) for string, number in contents.entries]
    for lines in (contents.labels, contents.template_lines, entry_lines):
        yield b"\n".join([*lines, b"\n"])
    for first in range(0, len(weights), _LINES_AT_ONCE):
        numbers = tuple(weights[first : first + _LINES_AT_ONCE].tolist())
        yield (b"%.16f\n" * len(numbers)) % numbers
