"""Cut lines of bytes at ASCII white space, and look each word up in a fixed list. Runs on the host."""

from typing import NamedTuple

import numpy as np

NO_ID = -(2**31)  # of a word that is not in the list


class Tokens(NamedTuple):
    """The words and line ends of a text."""

    ids: np.ndarray  # int32
    unknown: np.ndarray  # [words that got NO_ID, 3]: the index in `ids`, and the first byte and the end in the text
