"""Sets of baskets as bits. The support of an itemset is the population count of the AND of its items' rows.

`count(bitmaps, candidates, counts)` adds each candidate's support to its count, and skips those that are negative.
"""

from typing import NamedTuple, Protocol

import numpy as np

from manystream.kernels import Array
from manystream.kernels.sparse import starts_of

ROW_WORDS = 8  # a row is a multiple of so many words long


class Bitmaps(NamedTuple):
    words: Array  # int64
    starts: Array  # of each row in `words`, and the end


class Candidates(NamedTuple):
    """Parent p joins each of the parents after it, up to offsets[p + 1] − offsets[p] of them.

    Those share all its rows but the last, and their rows are all of one length.
    """

    parents: Array  # int32 [parent, k]: rows of the bitmaps. The last ones may be there only to be joined
    offsets: Array  # int64: where each parent's counts start
    longest: int  # words in a row


def words_for(baskets: np.ndarray) -> np.ndarray:
    return -(-baskets.astype(np.int64) // (64 * ROW_WORDS)) * ROW_WORDS


def blank(baskets: np.ndarray) -> Bitmaps:
    """A row of zeros for each number of baskets."""
    from manystream.kernels.native.memory import zeros

    starts = starts_of(words_for(baskets))
    return Bitmaps(zeros(int(starts[-1]), np.int64), starts)


class BitsetsKernels(Protocol):
    """The functions that `device.bitsets` has on every device."""

    def count(self, bitmaps: Bitmaps, candidates: Candidates, counts: Array) -> None: ...
