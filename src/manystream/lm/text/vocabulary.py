"""Words, their ids and their classes.

A token's *code* is its id in a vocabulary, or one of the negative codes below if it has no id.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import repeat

import numpy as np

from manystream.kernels import ngram_keys
from manystream.lm.text.reading import END, LINE_END, OTHER_SPACE, SPELLINGS, START, UNKNOWN

END_ID = 0
START_CODE = -1  # <s>
LINE_CODE = -2  # a line break
UNSEEN_CODE = -3  # a word outside the vocabulary

# <unk> stands for about 10,000 words, so each of them has this loss, in nats, on top of that of <unk>.
UNKNOWN_SHARE_LOSS = math.log(1e4)
# The whole loss of an unknown word, if the vocabulary has no <unk>.
CLOSED_LOSS = math.log(1e5)


def mark_codes(unknown_id: int) -> dict[str, int]:
    """Return the codes of LINE_END and of every spelling of `<s>`, `</s>` and `<unk>`."""
    codes = {END: END_ID, START: START_CODE, UNKNOWN: unknown_id}
    return {LINE_END: LINE_CODE} | {spelling: codes[mark] for spelling, mark in SPELLINGS.items()}


def as_sentences(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield blocks of codes without start marks and blank lines, and with exactly one END_ID after each sentence."""
    previous_was_end = True
    for codes in blocks:
        ids = codes[codes != START_CODE]
        if len(ids) == 0:
            continue
        is_end = (ids == LINE_CODE) | (ids == END_ID)
        ids[is_end] = END_ID
        follows_end = np.concatenate([[previous_was_end], is_end[:-1]])
        yield ids[~(is_end & follows_end)]
        previous_was_end = bool(is_end[-1])


def as_lines(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Drop the start marks from some whole lines, and end each line, even a blank one, with exactly one END_ID.

    Returns the new codes, the index after each line's end, and a mask of the old codes that were kept.
    """
    positions = np.flatnonzero(codes != START_CODE)
    ids = codes[positions]
    # Drop a written end mark that starts a line or follows another.
    follows_end = np.isin(np.roll(ids, 1), (END_ID, LINE_CODE))
    positions = positions[(ids != END_ID) | ~follows_end]
    ids = codes[positions]
    # Drop one that stands last in its line, because the line break becomes an end mark.
    positions = positions[(ids != END_ID) | (np.roll(ids, -1) != LINE_CODE)]
    ids = codes[positions]

    is_kept = np.zeros(len(codes), bool)
    is_kept[positions] = True
    is_line_break = ids == LINE_CODE
    return np.where(is_line_break, np.int32(END_ID), ids), np.flatnonzero(is_line_break) + 1, is_kept


class Vocabulary:
    """A model's words, with their counts in the training text and their classes. Word 0 is `</s>`.

    Class c is the run of ids from class_bounds[c] up to class_bounds[c + 1]. Other words count as `<unk>`, unless the
    vocabulary is `closed`: then they have no id and no probability. `ngrams` has the sorted keys of the n-grams for
    which a network has vectors.
    """

    def __init__(
        self,
        words: Sequence[str],
        counts: np.ndarray,
        class_bounds: np.ndarray | None = None,
        closed: bool = False,
        ngrams: np.ndarray | None = None,
    ) -> None:
        self.words = tuple(words)
        self.closed = closed
        self.ngrams = np.empty(0, np.int64) if ngrams is None else ngrams
        self.counts = counts.astype(np.int64)
        self.class_bounds = np.array([0, len(words)] if class_bounds is None else class_bounds, np.int32)
        self.unknown_id = UNSEEN_CODE if closed else self.words.index(UNKNOWN)

        class_sizes = np.diff(self.class_bounds)
        classes_fit = self.class_bounds[0] == 0 and self.class_bounds[-1] == len(words) and class_sizes.min() >= 0
        marks_fit = self.words[END_ID] == END and self.words.count(END) == 1 and LINE_END not in self.words
        ngrams_fit = ngrams is None or ngram_keys.are_sorted_keys(ngrams)
        if not (classes_fit and marks_fit and ngrams_fit and self.counts.shape == (len(words),)):
            raise ValueError("its vocabulary is inconsistent")

        self.class_count = len(class_sizes)
        self.largest_class = int(class_sizes.max())
        self.class_of = np.repeat(np.arange(self.class_count, dtype=np.int32), class_sizes)

    def __len__(self) -> int:
        return len(self.words)

    @cached_property
    def _codes(self) -> dict[str, int]:
        return mark_codes(self.unknown_id) | dict(zip(self.words, range(len(self)), strict=True))

    @cached_property
    def ngram_index(self) -> ngram_keys.Index:
        return ngram_keys.index_of(self.ngrams)

    def with_ngrams(self, ngrams: np.ndarray | None) -> "Vocabulary":
        """Return the same words, with these keys of n-grams."""
        return Vocabulary(self.words, self.counts, self.class_bounds, self.closed, ngrams)

    @cached_property
    def has_spaced_words(self) -> bool:
        """Whether a word holds a no-break space or the like, which shows that its text was split at ASCII's only."""
        letters = "".join(self.words)
        return not letters.isascii() and OTHER_SPACE.search(letters) is not None

    def code(self, token: str) -> int:
        """Return a token's id, or one of the negative codes."""
        return self._codes.get(token, UNSEEN_CODE)

    def codes(self, tokens: Sequence[str]) -> np.ndarray:
        """Return the code of each token, as int32."""
        return np.fromiter(map(self._codes.get, tokens, repeat(UNSEEN_CODE)), np.int32, len(tokens))

    def charged(self, codes: np.ndarray, losses: np.ndarray) -> np.ndarray:
        """Return the losses with each unknown word given only its share of `<unk>`, or CLOSED_LOSS if there is none.

        Texts can be ranked by these. With all of `<unk>`'s probability, any unknown word would be favoured.
        """
        unknown_losses = CLOSED_LOSS if self.closed else losses + UNKNOWN_SHARE_LOSS
        return np.where(codes == UNSEEN_CODE, unknown_losses, losses)

    def charged_mean(self, mean_loss: float, unknown_rate: float) -> float:
        """Return the mean that the losses would have after `charged`.

        In `mean_loss`, unknown words count as `<unk>`, or are left out if the vocabulary is closed.
        """
        if self.closed:
            return (1 - unknown_rate) * mean_loss + unknown_rate * CLOSED_LOSS
        return mean_loss + unknown_rate * UNKNOWN_SHARE_LOSS

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays that a model file stores."""
        words = np.frombuffer("\n".join(self.words).encode(), np.uint8)
        arrays: dict[str, np.ndarray] = {
            "vocabulary.words": words,
            "vocabulary.counts": self.counts,
            "vocabulary.classes": self.class_bounds,
        }
        return arrays | {"vocabulary.ngrams": self.ngrams} if len(self.ngrams) else arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], closed: bool) -> "Vocabulary":
        """Return the vocabulary among a model file's arrays."""
        words = arrays["vocabulary.words"].tobytes().decode().split("\n")
        return cls(
            words, arrays["vocabulary.counts"], arrays["vocabulary.classes"], closed, arrays.get("vocabulary.ngrams")
        )
