"""Wapiti's models: text, with each string written as its length, a colon, its bytes and a comma."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from manystream.crf.parameters import Entries, Parameters, check_size
from manystream.crf.templates import Templates
from manystream.kernels.sparse import starts_of
from manystream.kernels.strings.lexicon import Lexicon, as_text


def _heading(lines: Iterator[bytes], tag: bytes) -> list[int]:
    if not (line := next(lines, b"")).startswith(tag):
        raise ValueError(f"no {tag.decode()} line")
    return list(map(int, line[len(tag) :].replace(b"#", b"/").split(b"/")))


def _strings(lines: Iterator[bytes], count: int) -> list[bytes]:
    parts = [line.partition(b":") for line in islice(lines, count)]
    if len(parts) < count or any(len(rest) != int(length) + 1 for length, _, rest in parts):
        raise ValueError("a string is cut short")
    return [rest[:-1] for _, _, rest in parts]


def read(raw: bytes) -> Parameters:
    lines = (line.removesuffix(b"\r") for line in raw.split(b"\n"))
    *kind, count = _heading(lines, b"#mdl#")
    pattern_count, _, *is_maxent = _heading(lines, b"#rdr#")
    if kind not in ([], [2]) or any(is_maxent):
        raise ValueError("it is a maximum-entropy model or an MEMM, and only CRFs can be read")
    patterns = map(as_text, _strings(lines, pattern_count))
    templates = Templates.parse(
        enumerate(patterns, 1), "the model's patterns", "wapiti" if pattern_count else "observations"
    )
    labels = list(map(as_text, _strings(lines, _heading(lines, b"#qrk#")[0])))
    observations = _strings(lines, _heading(lines, b"#qrk#")[0])
    weights = [line.split(b"=") for line in islice(lines, count) if line]
    if len(weights) < count or (count and not raw.endswith(b"\n")):
        raise ValueError("some weights are missing")
    if any(line.strip() for line in lines):
        raise ValueError("it has more weights than its first line says")
    places = np.array([int(place) for place, _ in weights], np.int64)
    values = np.array([float.fromhex(value.decode("latin-1")) for _, value in weights])

    size, kinds = len(labels), np.array([observation[:1] for observation in observations], "S1")
    row_sizes = size * np.isin(kinds, (b"u", b"*"))
    starts = starts_of(row_sizes + size * size * np.isin(kinds, (b"b", b"*")))
    if (np.diff(places, prepend=-1) <= 0).any():
        raise ValueError("its weights are out of order")
    owners = np.searchsorted(starts, places, "right") - 1
    cells = places - starts[owners]
    is_state = cells < row_sizes[owners]
    edges, edge_of = np.unique(owners[~is_state], return_inverse=True)
    check_size(size, len(edges))
    transitions = np.zeros((len(edges), size, size), np.float32)
    transitions[edge_of, *np.divmod((cells - row_sizes[owners])[~is_state], size)] = values[~is_state]
    strings, entries = Lexicon.of(observations), Entries(owners[is_state], cells[is_state], values[is_state])
    return Parameters.from_entries(labels, templates, strings, entries, strings.take(edges), transitions)
