"""A model's contents, as CRFsuite dumps them and as python-crfsuite parses that dump."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from manystream.crf.formats import crfsuite
from manystream.crf.parameters import Parameters

_STATE_FEATURE = 0  # CRFsuite's numbers for the two types of feature
_TRANSITION_FEATURE = 1

Weights: TypeAlias = dict[tuple[str, str], float]


class ParsedDump(NamedTuple):
    """A model's contents. As in CRFsuite's dump, ids and header fields are strings, and weights have six decimals."""

    header: dict[str, str]
    labels: dict[str, str]  # the id of each
    attributes: dict[str, str]  # the id of each
    transitions: Weights  # by the previous label and the label
    state_features: Weights  # by attribute and label


def _header_text(name: str, value: int | bytes) -> str:
    if isinstance(value, bytes):
        return value.decode()
    is_offset = name.startswith("off_")
    return f"0x{value:X}" if is_offset else str(value)


def _ids_of(strings: list[str]) -> dict[str, str]:
    return {string: str(index) for index, string in enumerate(strings)}


def _weights_of(features: np.ndarray, sources: list[str], targets: list[str]) -> Weights:
    return {(sources[source], targets[target]): round(weight, 6) for _, source, target, weight in features.tolist()}


def dump_of(parameters: Parameters) -> ParsedDump:
    """Return the contents that the model would have as a CRFsuite file."""
    lexicon, state_features, transitions = crfsuite.contents(parameters)
    attributes = lexicon.strings()
    labels = list(parameters.labels)
    header_values = crfsuite.HEADER.unpack(next(crfsuite.write(parameters)))
    header = zip(crfsuite.HEADER_FIELDS, header_values, strict=True)
    return ParsedDump(
        header={name: _header_text(name, value) for name, value in header},
        labels=_ids_of(labels),
        attributes=_ids_of(attributes),
        transitions=_weights_of(transitions, labels, labels),
        state_features=_weights_of(state_features, attributes, labels),
    )


def _id_lines(ids: dict[str, str]) -> Iterator[str]:
    return (f"  {number:>5}: {string}\n" for string, number in ids.items())


def _weight_lines(weights: Weights, feature_type: int) -> Iterator[str]:
    return (f"  ({feature_type}) {source} --> {target}: {weight:f}\n" for (source, target), weight in weights.items())


def format_dump(dump: ParsedDump) -> str:
    """Return the text that `crfsuite dump` prints."""
    sections = {
        "FILEHEADER": (f"  {name}: {value}\n" for name, value in dump.header.items()),
        "LABELS": _id_lines(dump.labels),
        "ATTRIBUTES": _id_lines(dump.attributes),
        "TRANSITIONS": _weight_lines(dump.transitions, _TRANSITION_FEATURE),
        "STATE_FEATURES": _weight_lines(dump.state_features, _STATE_FEATURE),
    }
    return "".join(f"{title} = {{\n{''.join(lines)}}}\n\n" for title, lines in sections.items())
