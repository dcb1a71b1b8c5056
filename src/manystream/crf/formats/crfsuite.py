"""CRFsuite's models: a list of the weights that are not zero, tables of strings, and two indexes into the list.

CRFsuite calls a weight a feature. A feature leads from a source, which is an attribute or the previous label, to a
target label.
"""

import struct
from collections.abc import Iterator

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
_VERSION = 100
_CHUNK = struct.Struct("<4sII")  # tag, size, entries
_FEATURE = np.dtype([("type", "<u4"), ("source", "<u4"), ("target", "<u4"), ("weight", "<f8")])
_STATE = 0  # the types of feature
_TRANSITION = 1

# Offsets have 32 bits. These figures give a file's size roughly, before it is built.
_MAX_BYTES = 4.2e9
_BYTES_PER_FEATURE = 24
_BYTES_PER_ATTRIBUTE = 64


def read(raw: bytes) -> Parameters:
    """Read a model."""
    header = dict(zip(HEADER_FIELDS, HEADER.unpack_from(raw), strict=True))
    if header["size"] > len(raw):
        raise ValueError(f"{len(raw):,} bytes, where its header says {header['size']:,}")
    _, _, feature_count = _CHUNK.unpack_from(raw, header["off_features"])
    features = np.frombuffer(raw, _FEATURE, feature_count, header["off_features"] + _CHUNK.size)
    labels = cqdb.read(raw, header["off_labels"]).strings()
    attributes = cqdb.read(raw, header["off_attrs"])
    states = features[features["type"] == _STATE]
    transitions = features[features["type"] == _TRANSITION]
    counts = len(labels), len(attributes), len(states) + len(transitions)
    if counts != (header["num_labels"], header["num_attrs"], feature_count):
        raise ValueError("its counts disagree")
    check_size(len(labels), 1)

    keys = states["source"].astype(np.int64) << 32 | states["target"]
    is_in_range = (states["source"] < len(attributes)).all() and (states["target"] < len(labels)).all()
    if not is_in_range or (np.diff(keys) <= 0).any():
        raise ValueError("its features are out of range or out of order")
    entries = Entries(keys >> 32, keys & 0xFFFFFFFF, states["weight"])
    matrices = np.zeros((1, len(labels), len(labels)), np.float32)
    matrices[0, transitions["source"], transitions["target"]] = transitions["weight"]
    edges = Lexicon.of([PLAIN_TRANSITIONS.encode()])
    return Parameters.from_entries(labels, None, attributes, entries, edges, matrices)


def _features(feature_type: int, sources: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    features = np.empty(len(weights), _FEATURE)
    features["type"] = feature_type
    features["source"] = sources
    features["target"] = targets
    features["weight"] = weights
    return features


def contents(parameters: Parameters) -> tuple[Lexicon, np.ndarray, np.ndarray]:
    """Return the attributes that have a weight, the features of states, and the features of transitions."""
    if parameters.templates and not parameters.templates.has_fixed_transitions:
        raise OptionError("CRFsuite cannot hold transitions that depend on the input; write the model as crf++")
    entries = parameters.entries()
    is_new_attribute = np.diff(entries.attributes, prepend=-1) > 0
    states = _features(_STATE, np.cumsum(is_new_attribute) - 1, entries.labels, entries.values)
    matrix = parameters.transitions[fixed_context(parameters.templates, parameters.edges).ids].sum(axis=0)
    sources, targets = np.nonzero(matrix)
    transitions = _features(_TRANSITION, sources, targets, matrix[sources, targets])
    return parameters.attributes.take(entries.attributes[is_new_attribute]), states, transitions


def _index_chunk(
    tag: bytes, offset: int, sources: np.ndarray, source_count: int, first_feature: int, unused_slots: int
) -> bytes:
    """Return the chunk, for this `offset` in the file, that lists each source's features.

    It holds the offset of each source's list, and then the lists. A list is a count and the numbers of its features.
    `sources` are those of consecutive features, numbered from `first_feature`.
    """
    counts = np.bincount(sources, minlength=source_count)
    feature_numbers = np.arange(first_feature, first_feature + len(sources), dtype="<u4")
    lists = np.insert(feature_numbers, starts_of(counts)[:-1], counts)
    slots = source_count + unused_slots
    head_size = _CHUNK.size + 4 * slots
    list_offsets = (offset + head_size + 4 * starts_of(counts + 1)[:-1]).astype("<u4")
    head = _CHUNK.pack(tag, head_size + lists.nbytes, slots) + list_offsets.tobytes() + bytes(4 * unused_slots)
    return head + lists.tobytes()


def write(parameters: Parameters) -> Iterator[bytes]:
    """Yield the header of a model, and then its chunks."""
    attributes, states, transitions = contents(parameters)
    rough_size = _BYTES_PER_FEATURE * len(states) + _BYTES_PER_ATTRIBUTE * len(attributes) + len(attributes.letters)
    if rough_size > _MAX_BYTES:
        raise OptionError("a CRFsuite model holds 4 GB at most; train with --layout seen, --l1 or --min-count")
    labels = Lexicon.of(list(map(as_bytes, parameters.labels)))
    head = _CHUNK.pack(b"FEAT", _CHUNK.size + states.nbytes + transitions.nbytes, len(states) + len(transitions))
    chunks = [b"".join([head, states.tobytes(), transitions.tobytes()]), cqdb.write(labels), cqdb.write(attributes)]

    def end_offset() -> int:
        return HEADER.size + sum(map(len, chunks))

    chunks[-1] += bytes(-end_offset() % 4)
    chunks.append(_index_chunk(b"LFRF", end_offset(), transitions["source"], len(labels), len(states), unused_slots=2))
    chunks.append(_index_chunk(b"AFRF", end_offset(), states["source"], len(attributes), 0, unused_slots=0))
    *offsets, size = (starts_of(list(map(len, chunks))) + HEADER.size).tolist()
    yield HEADER.pack(b"lCRF", size, b"FOMC", _VERSION, 0, len(labels), len(attributes), *offsets)
    yield from chunks
