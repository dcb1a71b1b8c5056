"""Sets of baskets as bitmaps. An itemset's count is the number of bits that are set in all its items' bitmaps."""

from typing import NamedTuple, Protocol

import numpy as np

from manystream.kernels import Array
from manystream.kernels.sparse import starts_of

ROW_WORDS = 8  # the length of a bitmap is a multiple of so many 64-bit words


class Bitmaps(NamedTuple):
    """Bitmaps of various lengths, end to end. Row r is words[starts[r] : starts[r + 1]]."""

    words: Array  # int64
    starts: Array  # int64


class Candidates(NamedTuple):
    """Itemsets of k + 1 items, each of which joins a parent of k items with a sibling's last item.

    The siblings of parent p are the offsets[p + 1] − offsets[p] parents that follow it. They share all its items but
    the last, and all their bitmaps have the same length.
    """

    parents: Array  # int32 [parent, k]: rows of the bitmaps. The last parents may be there only as siblings
    offsets: Array  # int64: where each parent's candidates start in the counts, and then the end
    max_words: int  # in one bitmap


def words_for(baskets: np.ndarray) -> np.ndarray:
    """Return the length in words of a bitmap for each number of baskets."""
    return -(-baskets.astype(np.int64) // (64 * ROW_WORDS)) * ROW_WORDS


def empty_bitmaps(baskets: np.ndarray) -> Bitmaps:
    """Return a bitmap of zeros for each number of baskets."""
    from manystream.kernels.native.memory import zeros

    starts = starts_of(words_for(baskets))
    return Bitmaps(zeros(int(starts[-1]), np.int64), starts)


class BitsetsKernels(Protocol):
    """The functions that `device.bitsets` has on every device."""

    def count(self, bitmaps: Bitmaps, candidates: Candidates, counts: Array) -> None:
        """Add to the int32 `counts` [candidate] the number of baskets that hold each candidate.

        A candidate whose count is negative is skipped.
        """
