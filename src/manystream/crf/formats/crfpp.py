"""CRF++'s models. Each string owns a run of weights, a row if it starts with U and a matrix if with B."""

import re
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from manystream.crf.parameters import Parameters, pair_owners
from manystream.crf.templates import Templates
from manystream.kernels.sparse import Table, starts_of
from manystream.kernels.strings import trie
from manystream.kernels.strings.lexicon import Lexicon, as_bytes, as_text
from manystream.runtime.errors import OptionError

_VERSION = 100
_HEADER = struct.Struct("<IidIII")  # version, type, cost factor, weights, columns, bytes of the double array
_FARTHEST_ROW = 8
_LINES_AT_ONCE = 1 << 16


def _assemble(
    labels: list[bytes], lines: list[bytes], strings: Lexicon, ids: np.ndarray, weights: np.ndarray
) -> Parameters:
    size, order = len(labels), np.argsort(ids)
    templates = Templates.parse(enumerate(map(as_text, lines), 1), "the model's templates", "crf++")
    kinds = strings.letters[strings.bounds[order]]
    if not (np.diff(strings.bounds).all() and np.isin(kinds, list(b"UB")).all()):
        raise ValueError("a string starts with neither U nor B")
    is_bigram = kinds == ord("B")
    states, steps = order[~is_bigram], order[is_bigram]
    starts = starts_of(np.where(is_bigram, size * size, size))
    if not size or starts[-1] != len(weights) or (ids[order] != starts[:-1]).any():
        raise ValueError("its weights do not match its strings")
    table, rows = Table.dense(size, 1, len(states)), weights.reshape(-1, size)
    made = Parameters.blank(list(map(as_text, labels)), templates, strings.take(states), strings.take(steps), table)
    made.rows[:], made.transitions[:] = (
        rows.take(ids[states] // size, axis=0),
        rows[ids[steps, None] // size + np.arange(size)],
    )
    return made


def read_binary(raw: bytes) -> Parameters:
    *_, count, _, trie_bytes = _HEADER.unpack_from(raw)
    at, lists = _HEADER.size, []
    for _ in ("labels", "templates"):
        [size] = struct.unpack_from("<I", raw, at)
        lists.append([text for text in raw[at + 4 : at + 4 + size].split(b"\0") if text])
        at += 4 + size
    if len(raw) != at + trie_bytes + 4 * count:
        raise ValueError(f"{len(raw):,} bytes, where its header says {at + trie_bytes + 4 * count:,}")
    cells = np.frombuffer(raw, "<i4", trie_bytes // 4, at).reshape(-1, 2)
    return _assemble(lists[0], lists[1], *trie.entries(cells), np.frombuffer(raw, "<f4", count, at + trie_bytes))


def read_text(raw: bytes) -> Parameters:
    if not re.search(rb"(\n|\.\d{16})\s*\Z", raw[-100:]):  # CRF++ writes 16 decimals
        raise ValueError("it ends inside a line")
    if not re.match(rb"version: \d+\n", raw):  # an editor has changed the ends of its lines
        raw = b"\n".join(line.rstrip() for line in raw.splitlines())
    _, labels, lines, rest = raw.split(b"\n\n", 3)
    entries, _, weights = (b"\n" + rest).partition(b"\n\n")
    pairs = [line.split(b" ", 1) for line in entries.split(b"\n")[1:]]
    strings, ids = Lexicon.of([string for _, string in pairs]), np.array([int(number) for number, _ in pairs], np.int64)
    return _assemble(
        labels.split(b"\n"), lines.split(b"\n"), strings, ids, np.fromstring(weights, np.float32, sep="\n")
    )


def check_templates(templates: Templates | None) -> Templates:
    if templates is None:
        raise OptionError("CRF++ needs templates, and this model takes attributes; write it as crfsuite")
    if templates.dialect != "crf++" or any(m.transform or abs(m.offset) > _FARTHEST_ROW for m in templates.macros):
        raise OptionError(
            f"CRF++ knows only U and B templates with %x[row,column] and rows within ±{_FARTHEST_ROW}; train with "
            "such a template file, or write the model as crfsuite"
        )
    return templates


def _contents(parameters: Parameters) -> tuple[list[bytes], list[bytes], list[tuple[bytes, int]], np.ndarray]:
    templates, table, size = check_templates(parameters.templates), parameters.table, len(parameters.labels)
    if not all(re.fullmatch(r"[^ \t\n]+", label) for label in parameters.labels):
        raise OptionError("CRF++ cannot hold a label that is empty or has a blank in it; write the model as crfsuite")
    rows = np.zeros((table.attributes, size), "<f4")
    rows[: table.full] = parameters.rows
    rows[pair_owners(table), table.pair_labels] = parameters.weights[parameters.rows.size : table.size]
    weights = np.concatenate([rows.ravel(), parameters.transitions.ravel()])
    ids = [*range(0, rows.size, size), *range(rows.size, len(weights), size * size)]
    entries = sorted(zip(parameters.attributes.raw() + parameters.edges.raw(), ids, strict=True))
    lines = sorted(templates.lines, key=lambda line: line[0] == "B")
    return list(map(as_bytes, parameters.labels)), list(map(as_bytes, lines)), entries, weights


def write_binary(parameters: Parameters) -> Iterator[Any]:
    labels, lines, entries, weights = _contents(parameters)
    cells = trie.build(
        Lexicon.of([string for string, _ in entries]), np.array([number for _, number in entries], np.int32)
    )
    labels_text, lines_text = (b"\0".join([*texts, b""]) for texts in (labels, lines))
    lines_text += bytes(-len(labels_text + lines_text) % 4)
    yield _HEADER.pack(_VERSION, 0, 1.0, len(weights), check_templates(parameters.templates).columns, cells.nbytes)
    yield from (struct.pack("<I", len(text)) + text for text in (labels_text, lines_text))
    yield from (cells.astype("<i4").tobytes(), weights.data)


def write_text(parameters: Parameters) -> Iterator[bytes]:
    labels, lines, entries, weights = _contents(parameters)
    if b"\n" in parameters.attributes.letters.tobytes() + parameters.edges.letters.tobytes():
        raise OptionError("a CRF++ text model cannot hold a word with a line break in it; write the model as crf++")
    columns = check_templates(parameters.templates).columns
    yield b"version: %d\ncost-factor: 1\nmaxid: %d\nxsize: %d\n\n" % (_VERSION, len(weights), columns)
    for block in (labels, lines, [b"%d %s" % (number, string) for string, number in entries]):
        yield b"\n".join([*block, b"\n"])
    for first in range(0, len(weights), _LINES_AT_ONCE):
        part = weights[first : first + _LINES_AT_ONCE].tolist()
        yield b"%.16f\n" * len(part) % tuple(part)
