"""Leave out lines that have the form of a token, but are a title, a header row or a comment."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from manystream.crf.data.block import Block
from manystream.kernels.sparse import starts_of

_HEADINGS_OF_LABELS = frozenset(
    ["label", "labels", "tag", "tags", "class", "target", "chunk", "ner", "ner_tag", "ner_tags", "entity", "pos"]
)
_ENOUGH_TO_JUDGE = 50  # tokens
_TOKENS_PER_RARE_LABEL = 1000


def _label_of(block: Block, token: int) -> str:
    return block.words.take(block.labels[[token]]).strings()[0]


def _headings(block: Block, known_labels: Collection[str]) -> np.ndarray:
    """Mark the tokens that are headings. A heading's label is new, and occurs nowhere else.

    That suffices for a line with no attributes in a file of attributes. It suffices for the first line if the label is
    a usual name of the label column, or if hardly any other label is as rare.
    """
    is_lone_label = np.bincount(block.labels) == 1
    lone = np.flatnonzero(is_lone_label)
    is_lone_label[lone] = [label not in known_labels for label in block.words.take(lone).strings()]
    is_lone, tokens = is_lone_label[block.labels], len(block.cells)
    marks = np.zeros(tokens, bool)
    if block.tokens is not None and len(block.tokens.ids):
        marks = is_lone & (np.diff(block.tokens.starts) == 0)
    if is_lone[0] and tokens > 1:
        stands_out = tokens >= _ENOUGH_TO_JUDGE and (is_lone & ~marks).sum() <= 1 + tokens // _TOKENS_PER_RARE_LABEL
        marks[0] |= stands_out or _label_of(block, 0).lower() in _HEADINGS_OF_LABELS
    return marks


def without_headings(block: Block, known_labels: Collection[str]) -> Block:
    marks = _headings(block, frozenset(known_labels))
    if not marks.any() or marks.all():
        return block
    kept, first, others = np.flatnonzero(~marks), int(marks.argmax()), int(marks.sum()) - 1
    lengths = np.diff(kept.searchsorted(block.starts))  # a title may be a sequence of its own
    place, label = block.place, _label_of(block, first)
    warning = f"{place(first)}: left out as a heading, since no other line has the label {label[:40]!r}"
    return replace(
        block,
        starts=starts_of(lengths[lengths > 0]),
        cells=block.cells[kept],
        place=lambda token: place(kept[token]),
        tokens=None if block.tokens is None else block.tokens.take(kept),
        weights=None if block.weights is None else block.weights[lengths > 0],
        warning=f"{warning}; so were {others:,} more" if others else warning,
    )
