"""CRFsuite's models: a list of the weights that are not zero, tables of strings, and an index into the list."""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from manystream.crf.features import PLAIN_TRANSITIONS, fixed_context
from manystream.crf.formats import cqdb
from manystream.crf.parameters import Entries, Parameters, check_size
from manystream.kernels.sparse import starts_of
from manystream.kernels.strings.lexicon import Lexicon, as_bytes
from manystream.runtime.errors import OptionError

HEADER = struct.Struct("<4sI4s9I")
HEADER_FIELDS = (
    "magic", "size", "type", "version", "num_features", "num_labels", "num_attrs", "off_features", "off_labels",
    "off_attrs", "off_labelrefs", "off_attrrefs",
)  # fmt: skip
_CHUNK = struct.Struct("<4sII")  # tag, size, entries
_FEATURE = np.dtype([("type", "<u4"), ("source", "<u4"), ("target", "<u4"), ("weight", "<f8")])


def read(raw: bytes) -> Parameters:
    _, size, *_, label_count, attribute_count, features_at, labels_at, attributes_at, _, _ = HEADER.unpack_from(raw)
    if size > len(raw):
        raise ValueError(f"{len(raw):,} bytes, where its header says {size:,}")
    features = np.frombuffer(raw, _FEATURE, _CHUNK.unpack_from(raw, features_at)[2], features_at + _CHUNK.size)
    labels, attributes = cqdb.read(raw, labels_at).strings(), cqdb.read(raw, attributes_at)
    states, steps = features[features["type"] == 0], features[features["type"] == 1]
    if (len(labels), len(attributes), len(states) + len(steps)) != (label_count, attribute_count, len(features)):
        raise ValueError("its counts disagree")
    check_size(len(labels), 1)
    keys = states["source"].astype(np.int64) << 32 | states["target"]
    if (
        (states["source"] >= len(attributes)).any()
        or (states["target"] >= len(labels)).any()
        or (np.diff(keys) <= 0).any()
    ):
        raise ValueError("its features are out of range or out of order")
    transitions = np.zeros((1, len(labels), len(labels)), np.float32)
    transitions[0, steps["source"], steps["target"]] = steps["weight"]
    entries, edges = Entries(keys >> 32, keys & 0xFFFFFFFF, states["weight"]), Lexicon.of([PLAIN_TRANSITIONS.encode()])
    return Parameters.from_entries(labels, None, attributes, entries, edges, transitions)


def contents(parameters: Parameters) -> tuple[Lexicon, np.ndarray, np.ndarray]:
    """The attributes that have a weight, the features of states, and those of transitions."""
    if parameters.templates and not parameters.templates.has_fixed_transitions:
        raise OptionError("CRFsuite cannot hold transitions that depend on the input; write the model as crf++")
    entries, matrix = (
        parameters.entries(),
        parameters.transitions[fixed_context(parameters.templates, parameters.edges).ids].sum(axis=0),
    )
    is_new = np.diff(entries.attributes, prepend=-1) > 0
    states, steps = np.zeros(len(is_new), _FEATURE), np.ones(np.count_nonzero(matrix), _FEATURE)
    states["source"], states["target"], states["weight"] = np.cumsum(is_new) - 1, entries.labels, entries.values
    (steps["source"], steps["target"]), steps["weight"] = np.nonzero(matrix), matrix[matrix != 0]
    return parameters.attributes.take(entries.attributes[is_new]), states, steps


def _references(tag: bytes, at: int, sources: np.ndarray, count: int, first: int, unused: int) -> bytes:
    """For each source the offset of its list, and then the lists: a count, and the numbers of its features."""
    counts = np.bincount(sources, minlength=count)
    lists = np.insert(np.arange(first, first + len(sources), dtype="<u4"), starts_of(counts)[:-1], counts)
    head = _CHUNK.size + 4 * (count + unused)
    offsets = (at + head + 4 * starts_of(counts + 1)[:-1]).astype("<u4")
    return (
        _CHUNK.pack(tag, head + lists.nbytes, count + unused) + offsets.tobytes() + bytes(4 * unused) + lists.tobytes()
    )


def write(parameters: Parameters) -> Iterator[Any]:
    attributes, states, steps = contents(parameters)
    if 24 * len(states) + 64 * len(attributes) + len(attributes.letters) > 4.2e9:
        raise OptionError("a CRFsuite model holds 4 GB at most; train with --layout seen, --l1 or --min-count")
    labels = Lexicon.of(list(map(as_bytes, parameters.labels)))
    parts = [_CHUNK.pack(b"FEAT", _CHUNK.size + states.nbytes + steps.nbytes, len(states) + len(steps))]
    parts = [b"".join([*parts, states.tobytes(), steps.tobytes()]), cqdb.write(labels), cqdb.write(attributes)]
    parts[-1] += bytes(-sum(map(len, parts)) % 4)
    parts.append(_references(b"LFRF", HEADER.size + sum(map(len, parts)), steps["source"], len(labels), len(states), 2))
    parts.append(_references(b"AFRF", HEADER.size + sum(map(len, parts)), states["source"], len(attributes), 0, 0))
    *offsets, size = (starts_of(list(map(len, parts))) + HEADER.size).tolist()
    yield HEADER.pack(b"lCRF", size, b"FOMC", 100, 0, len(labels), len(attributes), *offsets)
    yield from parts
