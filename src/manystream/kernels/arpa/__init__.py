"""Lines of an n-gram table, between bytes and arrays: a score, words and perhaps a back-off. Runs on the host."""

from typing import NamedTuple

import numpy as np


class Entries(NamedTuple):
    ids: np.ndarray  # [entry, order]
    scores: np.ndarray
    backoffs: np.ndarray  # 0 where a line has none


# Why parsing stopped.
TEXT_END, HEADING, BAD_NUMBER, BAD_FIELDS, UNLISTED_WORD = range(5)
IMPOSSIBLE = -99.0  # stands for log 0, as is usual in these files
