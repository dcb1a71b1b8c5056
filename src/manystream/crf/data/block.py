"""A block of sequences, as every reader hands them on."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from manystream.kernels.sparse import Rows, starts_of
from manystream.kernels.strings.lexicon import Lexicon

MAX_VALUE = 1e12  # of an attribute, or of a sequence's weight
VALUE_RULE = f"give a number within ±{MAX_VALUE:g}"


@dataclass
class Block:
    """Some whole sequences, none of them empty. Their tokens have columns of words, or attributes and a label."""

    name: str  # of the source, for messages
    starts: np.ndarray  # the first token of each sequence, and then the number of tokens
    words: Lexicon
    cells: np.ndarray  # [token, column]: ids in `words`
    label_column: int | None
    locate: Callable[[int], str]  # says where a token came from, for messages
    tokens: Rows | None = None  # each token's attributes, if the source gave attributes
    weights: np.ndarray | None = None  # of the sequences
    rewrite: Callable[[list[str]], str] | None = None  # returns the block's original text with these labels filled in
    whole_lines: np.ndarray | None = None  # each line as one word, if some lines have more columns than `cells` holds
    warning: str = ""

    @property
    def count(self) -> int:
        """The number of sequences."""
        return len(self.starts) - 1

    @property
    def printed(self) -> np.ndarray:
        """The words that tagged output repeats, as [token, column]."""
        return self.cells if self.whole_lines is None else self.whole_lines[:, None]

    @property
    def labels(self) -> np.ndarray:
        """Each token's label, as an id in `words`."""
        return self.cells[:, self.label_column]

    def weights_or_ones(self) -> np.ndarray:
        """Return the weight of each sequence."""
        return np.ones(self.count) if self.weights is None else self.weights


def join_blocks(blocks: list[Block]) -> Block:
    """Return one block with the sequences of all these, which must share their `words`."""
    offsets = starts_of([len(block.cells) for block in blocks])
    locators = [block.locate for block in blocks]  # so that `locate` does not keep the blocks' arrays alive

    def locate(token: int) -> str:
        index = np.searchsorted(offsets, token, "right") - 1
        return locators[index](token - offsets[index])

    first = blocks[0]
    starts = starts_of(np.concatenate([np.diff(block.starts) for block in blocks]))
    cells = np.concatenate([block.cells for block in blocks])
    joined = Block(first.name, starts, first.words, cells, first.label_column, locate)
    if first.tokens is not None:
        joined.tokens = Rows.joined([block.tokens for block in blocks if block.tokens is not None])
    if any(block.weights is not None for block in blocks):
        joined.weights = np.concatenate([block.weights_or_ones() for block in blocks])
    return joined
