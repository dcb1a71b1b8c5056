"""Leave out lines that look like tokens, but are a title, a header row or a comment."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from manystream.crf.data.block import Block
from manystream.kernels.sparse import starts_of

_NAMES_OF_LABEL_COLUMNS = frozenset(
    ["label", "labels", "tag", "tags", "class", "target", "chunk", "ner", "ner_tag", "ner_tags", "entity", "pos"]
)
_MIN_TOKENS_TO_TELL_RARITY = 50
_TOKENS_PER_RARE_LABEL = 1000


def _label_of(block: Block, token: int) -> str:
    return block.words.take(block.labels[[token]]).strings()[0]


def _has_unique_label(block: Block, known_labels: Collection[str]) -> np.ndarray:
    """Return for each token whether its label is new and occurs nowhere else."""
    is_unique = np.bincount(block.labels) == 1
    candidates = np.flatnonzero(is_unique)
    is_unique[candidates] = [label not in known_labels for label in block.words.take(candidates).strings()]
    return is_unique[block.labels]


def _find_headings(block: Block, known_labels: Collection[str]) -> np.ndarray:
    """Return for each token whether it is a heading. A heading's label is new, and occurs nowhere else.

    That is enough for a line with no attributes in a file of attributes. It is enough for the first line if its label
    is a usual name of the label column, or if hardly any other label is as rare.
    """
    tokens = len(block.cells)
    has_unique_label = _has_unique_label(block, known_labels)
    is_heading = np.zeros(tokens, bool)
    if block.tokens is not None and len(block.tokens.ids):
        is_heading = has_unique_label & (np.diff(block.tokens.starts) == 0)
    if has_unique_label[0] and tokens > 1:
        unique_labels = (has_unique_label & ~is_heading).sum()
        stands_out = tokens >= _MIN_TOKENS_TO_TELL_RARITY and unique_labels <= 1 + tokens // _TOKENS_PER_RARE_LABEL
        if stands_out or _label_of(block, 0).lower() in _NAMES_OF_LABEL_COLUMNS:
            is_heading[0] = True
    return is_heading


def without_headings(block: Block, known_labels: Collection[str]) -> Block:
    """Return the block without its headings, and with a `warning` if it had any."""
    is_heading = _find_headings(block, frozenset(known_labels))
    if not is_heading.any() or is_heading.all():
        return block
    locate = block.locate
    first = int(is_heading.argmax())
    label = _label_of(block, first)
    warning = f"{locate(first)}: left out as a heading, since no other line has the label {label[:40]!r}"
    others = int(is_heading.sum()) - 1
    if others:
        warning += f"; so {'was' if others == 1 else 'were'} {others:,} more"
    kept = np.flatnonzero(~is_heading)
    lengths = np.diff(kept.searchsorted(block.starts))  # 0 where a title was a sequence of its own
    return replace(
        block,
        starts=starts_of(lengths[lengths > 0]),
        cells=block.cells[kept],
        locate=lambda token: locate(kept[token]),
        tokens=None if block.tokens is None else block.tokens.take(kept),
        weights=None if block.weights is None else block.weights[lengths > 0],
        warning=warning,
    )
