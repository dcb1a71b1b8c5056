"""Wapiti's models, which are text. A string is written as its length, a colon, its bytes and a comma.

Wapiti calls an attribute an observation. One that starts with u has a row of weights, one with b has a matrix, and one
with * has both. The weights of all observations are numbered in one run, and the file lists those that are not zero.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from manystream.crf.parameters import Entries, Parameters, check_size
from manystream.crf.templates import Templates
from manystream.kernels.sparse import starts_of
from manystream.kernels.strings.lexicon import Lexicon, as_text

_CRF_TYPE = 2  # old files give no type, and have a flag for maximum entropy in their second line


def _read_heading(lines: Iterator[bytes], tag: bytes) -> list[int]:
    """Return the numbers in the next line, which must start with `tag`."""
    line = next(lines, b"")
    if not line.startswith(tag):
        raise ValueError(f"no {tag.decode()} line")
    return list(map(int, line.removeprefix(tag).replace(b"#", b"/").split(b"/")))


def _read_strings(lines: Iterator[bytes], count: int) -> list[bytes]:
    parts = [line.partition(b":") for line in islice(lines, count)]
    if len(parts) < count or any(len(rest) != int(length) + 1 for length, _, rest in parts):
        raise ValueError("a string is cut short")
    return [rest[:-1] for _, _, rest in parts]


def _read_string_table(lines: Iterator[bytes]) -> list[bytes]:
    return _read_strings(lines, _read_heading(lines, b"#qrk#")[0])


def _read_weights(lines: Iterator[bytes], count: int, ends_in_line_break: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and the values in the file's last lines, which have the form `index=hexadecimal float`."""
    pairs = [line.split(b"=") for line in islice(lines, count) if line]
    if len(pairs) < count or (count and not ends_in_line_break):
        raise ValueError("some weights are missing")
    if any(line.strip() for line in lines):
        raise ValueError("it has more weights than its first line says")
    indices = np.array([int(index) for index, _ in pairs], np.int64)
    values = np.array([float.fromhex(value.decode("latin-1")) for _, value in pairs])
    if (np.diff(indices, prepend=-1) <= 0).any():
        raise ValueError("its weights are out of order")
    return indices, values


def _assemble(
    labels: list[str], templates: Templates, observations: list[bytes], indices: np.ndarray, values: np.ndarray
) -> Parameters:
    """Return the model that has these weights, in Wapiti's numbering."""
    label_count = len(labels)
    initials = np.array([observation[:1] for observation in observations], "S1")
    row_sizes = np.where(np.isin(initials, (b"u", b"*")), label_count, 0)
    matrix_sizes = np.where(np.isin(initials, (b"b", b"*")), label_count**2, 0)
    starts = starts_of(row_sizes + matrix_sizes)
    observation_of = np.searchsorted(starts, indices, "right") - 1
    offsets = indices - starts[observation_of]
    matrix_offsets = offsets - row_sizes[observation_of]
    is_state = matrix_offsets < 0
    entries = Entries(observation_of[is_state], offsets[is_state], values[is_state])

    edges, edge_of = np.unique(observation_of[~is_state], return_inverse=True)
    check_size(label_count, len(edges))
    transitions = np.zeros((len(edges), label_count, label_count), np.float32)
    previous, current = np.divmod(matrix_offsets[~is_state], label_count)
    transitions[edge_of, previous, current] = values[~is_state]
    strings = Lexicon.of(observations)
    return Parameters.from_entries(labels, templates, strings, entries, strings.take(edges), transitions)


def read(raw: bytes) -> Parameters:
    """Read a model."""
    lines = (line.removesuffix(b"\r") for line in raw.split(b"\n"))
    *model_type, weight_count = _read_heading(lines, b"#mdl#")
    pattern_count, _, *is_maxent = _read_heading(lines, b"#rdr#")
    if model_type not in ([], [_CRF_TYPE]) or any(is_maxent):
        raise ValueError("it is a maximum-entropy model or an MEMM, and only CRFs can be read")
    patterns = map(as_text, _read_strings(lines, pattern_count))
    dialect = "wapiti" if pattern_count else "observations"
    templates = Templates.parse(enumerate(patterns, 1), "the model's patterns", dialect)
    labels = list(map(as_text, _read_string_table(lines)))
    observations = _read_string_table(lines)
    indices, values = _read_weights(lines, weight_count, raw.endswith(b"\n"))
    return _assemble(labels, templates, observations, indices, values)
