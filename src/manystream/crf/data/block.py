from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from manystream.kernels.sparse import Rows, starts_of
from manystream.kernels.strings.lexicon import Lexicon

MAX_VALUE = 1e12
VALUE_RULE = f"give a number within ±{MAX_VALUE:g}"


@dataclass
class Block:
    """Sequences that are not empty. Their columns are ids in `words`; attributes, if given, are in `tokens`."""

    name: str
    starts: np.ndarray
    words: Lexicon
    cells: np.ndarray  # [token, column]
    label_column: int | None
    place: Callable[[int], str]  # where a token came from, for messages
    tokens: Rows | None = None
    weights: np.ndarray | None = None
    rewrite: Callable[[list[str]], str] | None = None  # the block's own text, with these labels filled in
    whole_lines: np.ndarray | None = None  # in `words`, where some lines have more columns than `cells` holds
    warning: str = ""

    @property
    def count(self) -> int:
        return len(self.starts) - 1

    @property
    def printed(self) -> np.ndarray:
        """[token, column]: the words that tagged output repeats."""
        return self.cells if self.whole_lines is None else self.whole_lines[:, None]

    @property
    def labels(self) -> np.ndarray:
        return self.cells[:, self.label_column]


def joined(blocks: list[Block]) -> Block:
    """The blocks share their `words`."""
    first, offsets, places = blocks[0], starts_of([len(block.cells) for block in blocks]), [b.place for b in blocks]

    def place(token: int) -> str:
        index = np.searchsorted(offsets, token, "right") - 1
        return places[index](token - offsets[index])

    starts = starts_of(np.concatenate([np.diff(block.starts) for block in blocks]))
    whole = Block(first.name, starts, first.words, np.concatenate([b.cells for b in blocks]), first.label_column, place)
    if first.tokens is not None:
        whole.tokens = Rows.joined([block.tokens for block in blocks if block.tokens is not None])
    if any(block.weights is not None for block in blocks):
        whole.weights = np.concatenate([np.ones(b.count) if b.weights is None else b.weights for b in blocks])
    return whole
