"""CTC prefix beam search, with an n-gram model and hot words inside it. It runs only on the host.

A label spells a run of symbols (bytes), in which a space ends a word. A hypothesis is a text and its last label, with
the summed probability of all its alignments. Its score adds the score of its finished words, a guess for its
unfinished word, and what its hot words earn.

Both tries below are in breadth-first order, as `kernels.native.tries` reads them, with one entry for each node.
"""

from typing import NamedTuple

import numpy as np

SPACE = 0x20

# These stand in for a word's code in the lexicon.
NO_WORD = -1  # no word ends at this node
HOT_WORD_ONLY = -2  # a hot word ends here, and the model lacks it


class LexiconTrie(NamedTuple):
    """A trie of the spellings of the model's words."""

    symbols: np.ndarray
    children: np.ndarray
    codes: np.ndarray  # of the word that ends at the node
    losses: np.ndarray  # −log of the summed unigram probabilities of the words that begin with the node


class Automaton(NamedTuple):
    """An Aho-Corasick automaton of the hot phrases."""

    symbols: np.ndarray
    children: np.ndarray
    fails: np.ndarray  # the node to try next, when this one has no child for a symbol
    rewards: np.ndarray  # earned for good on reaching the node
    credits: np.ndarray  # held only while at the node
