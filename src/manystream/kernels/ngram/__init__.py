"""Look-up in a back-off n-gram model. Runs on the host.

score(w | h) is that of the entry "h w" if there is one, and backoff(h) + score(w | h without its first word) if not.
All scores are log10. A negative word id is no word: it gets `UNSEEN_SCORE`, and no n-gram reaches across it.

A context is `reach` integers, which sum up a history. In a trie they are the indices of the entries for its last word,
its last two words and so on. In probing tables they are the ids of its last words. −1 stands for none.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

UNSEEN_SCORE = -100.0  # of a word outside a closed vocabulary; KenLM's figure
BLOCK = 64  # numbers in a block of a `PackedArray`
CODES = 256  # in a codebook


class Trie(NamedTuple):
    """The n-grams in breadth-first order, so a word's id is also the index of its 1-gram. Siblings ascend by word."""

    words: np.ndarray  # the last word of each n-gram
    scores: np.ndarray  # NaN for an entry that is only a prefix of longer ones
    backoffs: np.ndarray  # of the n-grams below the highest order
    children: np.ndarray  # entry p is the prefix of the entries from children[p] up to children[p + 1]
    reach: int  # the length of a context: the order less one
    # Whether each n-gram is known to be there without its first word too. Then a miss spares the longer searches.
    has_suffixes: bool = False


class PackedArray(NamedTuple):
    """Non-negative int32 numbers, in blocks of 64. A block holds differences from its least, in as few bits as fit.

    At w bits each, a block fills w words of `bits`. So the distance between two blocks' offsets is also the width.
    """

    blocks: np.ndarray  # int64: the block's least number · 2³² + its offset in `bits`. One more closes the last block
    bits: np.ndarray  # int64, with a spare word at the end
    length: int


class PackedTrie(NamedTuple):
    """A `Trie` in about a third of the space. Above the 1-grams, a score or back-off is one of 256 for its order."""

    words: PackedArray
    scores: np.ndarray  # uint8 codes of the entries after the 1-grams
    backoffs: np.ndarray  # likewise
    children: PackedArray
    reach: int
    unigram_scores: np.ndarray
    unigram_backoffs: np.ndarray
    score_codebooks: np.ndarray  # [reach, 256], from the 2-grams up
    backoff_codebooks: np.ndarray  # likewise. The last is not used
    has_suffixes: bool = False


class ProbingTables(NamedTuple):
    """KenLM's hash tables, as its binary file holds them. They keep a hash of each n-gram, and not its words."""

    data: np.ndarray  # the file's bytes
    tables: np.ndarray  # [order, 3]: each order's offset in `data`, number of buckets, and bytes in a bucket
    file_ids: np.ndarray  # KenLM's id of each of our words
    word_offsets: np.ndarray  # added to each word's score
    reach: int
    counts: tuple[int, ...]  # of the n-grams of each order


Table: TypeAlias = Trie | PackedTrie | ProbingTables


class Steps(NamedTuple):
    """The result of reading one word in each of some contexts."""

    scores: np.ndarray
    contexts: np.ndarray  # after the word
    lengths: np.ndarray  # of the n-gram that gave the score
