"""Words, their ids and their classes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import repeat

import numpy as np

from manystream.lm.text.reading import END, LINE_END, OTHER_SPACE, SPELLINGS, START, UNKNOWN

END_ID = 0
# Codes that stand among ids until a text is tidied.
START_CODE, LINE_CODE, UNSEEN_CODE = -1, -2, -3
# A word outside the vocabulary is one of about 10,000 that <unk> stands for. With no <unk> it gets 10⁻⁵. In nats:
UNKNOWN_SHARE_LOSS, CLOSED_LOSS = math.log(1e4), math.log(1e5)


def mark_codes(unknown_id: int) -> dict[str, int]:
    codes = {END: END_ID, START: START_CODE, UNKNOWN: unknown_id}
    return {LINE_END: LINE_CODE} | {spelling: codes[mark] for spelling, mark in SPELLINGS.items()}


def as_sentences(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Drop start marks and blank lines, and leave exactly one END_ID after each sentence."""
    after_end = True
    for codes in blocks:
        ids = codes[codes != START_CODE]
        if len(ids):
            ends = (ids == LINE_CODE) | (ids == END_ID)
            ids[ends] = END_ID
            yield ids[~(ends & np.concatenate([[after_end], ends[:-1]]))]
            after_end = bool(ends[-1])


def as_lines(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Whole lines, blank ones too, each with one end mark: their ids, where each ends, and the codes kept."""
    positions = np.flatnonzero(codes != START_CODE)
    ids = codes[positions]
    # A written end mark is dropped at the start of a line or after another, and then before the line's end.
    positions = positions[(ids != END_ID) | ~np.isin(np.roll(ids, 1), (END_ID, LINE_CODE))]
    ids = codes[positions]
    positions = positions[(ids != END_ID) | (np.roll(ids, -1) != LINE_CODE)]
    ids, kept = codes[positions], np.zeros(len(codes), bool)
    kept[positions] = True
    return np.where(ids == LINE_CODE, np.int32(END_ID), ids), np.flatnonzero(ids == LINE_CODE) + 1, kept


class Vocabulary:
    """Word 0 is `</s>`. A class is a run of ids: class c is class_bounds[c] to class_bounds[c + 1].

    Other words count as `<unk>`, unless the vocabulary is `closed`: then they have no id and no probability.
    """

    def __init__(
        self, words: Sequence[str], counts: np.ndarray, class_bounds: np.ndarray | None = None, closed: bool = False
    ) -> None:
        self.words, self.closed = tuple(words), closed
        self.counts = counts.astype(np.int64)
        self.class_bounds = np.array([0, len(words)] if class_bounds is None else class_bounds, np.int32)
        self.unknown_id = UNSEEN_CODE if closed else self.words.index(UNKNOWN)
        sizes = np.diff(self.class_bounds)
        covered = self.class_bounds[0] == 0 and self.class_bounds[-1] == len(words) and sizes.min() >= 0
        has_marks_right = self.words[END_ID] == END and self.words.count(END) == 1 and LINE_END not in self.words
        if not has_marks_right or self.counts.shape != (len(words),) or not covered:
            raise ValueError("its vocabulary is inconsistent")
        self.class_count, self.largest_class = len(sizes), int(sizes.max())
        self.class_of = np.repeat(np.arange(self.class_count, dtype=np.int32), sizes)

    def __len__(self) -> int:
        return len(self.words)

    @cached_property
    def _codes(self) -> dict[str, int]:
        return mark_codes(self.unknown_id) | dict(zip(self.words, range(len(self)), strict=True))

    @cached_property
    def has_spaced_words(self) -> bool:
        """Whether a word holds a no-break space or the like, which shows that its text was split at ASCII's only."""
        letters = "".join(self.words)
        return not letters.isascii() and OTHER_SPACE.search(letters) is not None

    def code(self, token: str) -> int:
        return self._codes.get(token, UNSEEN_CODE)

    def codes(self, tokens: Sequence[str]) -> np.ndarray:
        return np.fromiter(map(self._codes.get, tokens, repeat(UNSEEN_CODE)), np.int32, len(tokens))

    def charged(self, codes: np.ndarray, losses: np.ndarray) -> np.ndarray:
        """Return losses by which texts can be ranked: all of <unk>'s probability would favour any unknown word."""
        return np.where(codes == UNSEEN_CODE, CLOSED_LOSS if self.closed else losses + UNKNOWN_SHARE_LOSS, losses)

    def charged_mean(self, mean_loss: float, unknown_rate: float) -> float:
        """As `charged`, for a mean in which unknown words count as <unk>, or are left out if there is none."""
        if self.closed:
            return (1 - unknown_rate) * mean_loss + unknown_rate * CLOSED_LOSS
        return mean_loss + unknown_rate * UNKNOWN_SHARE_LOSS

    def to_arrays(self) -> dict[str, np.ndarray]:
        words = np.frombuffer("\n".join(self.words).encode(), np.uint8)
        return {
            "vocabulary.words": words,
            "vocabulary.counts": self.counts,
            "vocabulary.classes": self.class_bounds,
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], closed: bool) -> "Vocabulary":
        words = arrays["vocabulary.words"].tobytes().decode().split("\n")
        return cls(words, arrays["vocabulary.counts"], arrays["vocabulary.classes"], closed)
