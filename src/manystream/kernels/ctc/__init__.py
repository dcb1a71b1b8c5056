"""CTC prefix beam search, with an n-gram model and hot words inside it. Runs on the host.

A label spells a run of symbols, in which a space ends a word. A hypothesis is a text and its last label, with the
summed probability of all its alignments. Its score adds that of its finished words, a guess at its unfinished one,
and what its hot words earn.
"""

from typing import NamedTuple

import numpy as np

SPACE = 0x20
NO_WORD, LISTED = -1, -2  # in place of a word's code: no word ends here; a hot word that the model lacks


class Spellings(NamedTuple):
    """A trie of the model's words."""

    symbols: np.ndarray
    children: np.ndarray
    codes: np.ndarray
    losses: np.ndarray  # of all the words that begin so, with no context


class Automaton(NamedTuple):
    """A trie of the hot phrases. Where a node has no child for a symbol, its `fails` node is tried."""

    symbols: np.ndarray
    children: np.ndarray
    fails: np.ndarray
    rewards: np.ndarray  # earned on reaching a node
    credits: np.ndarray  # held while at a node
