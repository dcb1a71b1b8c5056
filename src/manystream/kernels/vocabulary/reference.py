"""Word look-up with a dictionary."""

import re
from collections.abc import Sequence

import numpy as np

from manystream.kernels.vocabulary import NO_ID, Tokens


class WordTable:
    """Gives `words[i]` the id `ids[i]`. Of a word that is listed twice, the last id counts."""

    def __init__(self, words: Sequence[bytes], ids: np.ndarray) -> None:
        self._ids = dict(zip(words, ids.tolist(), strict=True))

    def look_up(self, text: bytes, line_end_id: int) -> Tokens:
        """Return the ids of a text that ends in white space, with `line_end_id` for each line break."""
        ids, unknown = [], []
        for index, match in enumerate(re.finditer(rb"\S+|\n", text)):
            ids.append(line_end_id if match[0] == b"\n" else self._ids.get(match[0], NO_ID))
            if ids[-1] == NO_ID:
                unknown.append((index, *match.span()))
        return Tokens(np.array(ids, np.int32), np.array(unknown, np.int64).reshape(-1, 3))
