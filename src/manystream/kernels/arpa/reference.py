"""The lines of an ARPA file, with Python's own conversions. The lines are taken to have no faults."""

from collections.abc import Sequence

import numpy as np

from manystream.kernels.arpa import IMPOSSIBLE, NO_FAULT, Entries, Parsed


class Lines:
    """Converts the lines of a model in which word i is spelt `words[i]`."""

    def __init__(self, words: Sequence[bytes]) -> None:
        self._words = words

    def parse(self, text: bytes, order: int) -> Parsed:
        """Read whole lines, and skip blank ones."""
        ids = []
        numbers = []
        for fields in filter(None, map(bytes.split, text.splitlines())):
            ids.append([self._words.index(word) for word in fields[1 : order + 1]])
            numbers.append([float(fields[0]), float([*fields, b"0"][order + 1])])
        scores, backoffs = np.nan_to_num(np.array(numbers).reshape(-1, 2), neginf=IMPOSSIBLE).T
        return Parsed(Entries(np.array(ids).reshape(-1, order), scores, backoffs), len(text), NO_FAULT)

    def format(self, entries: Entries) -> bytes:
        """Return a line for each entry. Numbers get six decimals, and a back-off of 0 is left out."""
        lines = []
        for ids, score, backoff in zip(*entries, strict=True):
            words = b" ".join(self._words[word] for word in ids)
            lines.append(b"%.6f\t%s%s\n" % (score, words, b"\t%.6f" % backoff if backoff else b""))
        return b"".join(lines)
