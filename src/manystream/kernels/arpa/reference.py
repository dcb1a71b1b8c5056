import numpy as np

from manystream.kernels.arpa import HEADING, IMPOSSIBLE, TEXT_END, Entries


class Lines:
    def __init__(self, words: list[bytes]) -> None:
        self._words = words

    def parse(self, text: bytes, at: int, order: int) -> tuple[Entries, int, int]:
        """Read whole lines from `at` until one starts with a backslash. Returns where it stopped, and why."""
        ids, numbers, reason = [], [], TEXT_END
        for line in text[at:].splitlines(keepends=True):
            if line.lstrip().startswith(b"\\"):
                reason = HEADING
                break
            at += len(line)
            if fields := line.split():
                ids.append([self._words.index(word) for word in fields[1 : order + 1]])
                numbers.append([float(fields[0]), float([*fields, b"0"][order + 1])])
        table = np.nan_to_num(np.array(numbers).reshape(-1, 2), neginf=IMPOSSIBLE)
        return Entries(np.array(ids).reshape(-1, order), *table.T), at, reason

    def format(self, entries: Entries) -> bytes:
        """Numbers get six decimals, and a back-off of 0 is left out."""
        return b"".join(
            b"%.6f\t%s%s\n" % (score, b" ".join(self._words[i] for i in ids), b"\t%.6f" % backoff if backoff else b"")
            for ids, score, backoff in zip(*entries, strict=True)
        )
