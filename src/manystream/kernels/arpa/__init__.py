"""Parse and format the lines of an ARPA file: a score, some words and perhaps a back-off. Runs on the host."""

from typing import NamedTuple

import numpy as np

IMPOSSIBLE = -99.0  # stands for log 0, as is usual in these files

NO_FAULT, BAD_NUMBER, BAD_FIELDS, UNLISTED_WORD = range(4)


class Entries(NamedTuple):
    """N-grams of one order."""

    ids: np.ndarray  # [n-grams, order]
    scores: np.ndarray
    backoffs: np.ndarray  # 0 where a line has none


class Parsed(NamedTuple):
    """The entries of some lines, up to the first line that has a fault."""

    entries: Entries
    stop: int  # the offset of that line, or the length of the text
    fault: int
