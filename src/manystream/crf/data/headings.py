"""Leave out a first line that has the form of a token but is a title or a header row."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from manystream.crf.data.block import Block

_HEADINGS_OF_LABELS = frozenset(
    ["label", "labels", "tag", "tags", "class", "target", "chunk", "ner", "ner_tag", "ner_tags", "entity", "pos"]
)
_ENOUGH_TO_JUDGE = 50  # tokens
_TOKENS_PER_RARE_LABEL = 1000


def _starts_with_heading(block: Block, known_labels: Collection[str]) -> bool:
    """A heading's label is new, and occurs nowhere else.

    That suffices if it is a usual name of the label column, or if hardly any other label is as rare.
    """
    counts, first = np.bincount(block.labels), block.labels[:1]
    [label] = block.words.take(first).strings()
    if len(block.cells) < 2 or counts[first[0]] > 1 or label in known_labels:
        return False
    if label.lower() in _HEADINGS_OF_LABELS:
        return True
    as_rare = set(block.words.take(np.flatnonzero(counts == 1)).strings()).difference(known_labels)
    tokens = len(block.cells)
    return tokens >= _ENOUGH_TO_JUDGE and len(as_rare) <= 1 + tokens // _TOKENS_PER_RARE_LABEL


def without_heading(block: Block, known_labels: Collection[str]) -> Block:
    if not _starts_with_heading(block, known_labels):
        return block
    [label] = block.words.take(block.labels[:1]).strings()
    first_sequence = int(block.starts[1] == 1)  # a title may be a sequence of its own
    place = block.place
    return replace(
        block,
        starts=np.maximum(block.starts[first_sequence:] - 1, 0),
        cells=block.cells[1:],
        place=lambda token: place(token + 1),
        tokens=None if block.tokens is None else block.tokens.take(np.arange(1, len(block.cells))),
        weights=None if block.weights is None else block.weights[first_sequence:],
        warning=f"{place(0)}: left out as a heading, since no other line has the label {label[:40]!r}",
    )
