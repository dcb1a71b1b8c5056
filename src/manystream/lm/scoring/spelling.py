"""Spell the words of a recogniser, or of a question, in the tokens of a model that may cut text differently."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from manystream.lm.predictor import LN_10, Predictor
from manystream.lm.text.numbered import Numbered
from manystream.lm.text.reading import CHARACTER, END, LINE_END, SPELLINGS, START, UNKNOWN, UNSPACED, UNSPACED_LETTERS
from manystream.lm.text.vocabulary import END_ID, UNSEEN_CODE

# A word outside the vocabulary is one of about 10,000 that <unk> stands for. With no <unk> it gets 10⁻⁵.
_UNKNOWN_SHARE_LOSS, _CLOSED_LOSS = 4 * LN_10, 5 * LN_10
_LONGEST_WORD = 12  # characters, when cutting unsegmented text
_FILLER = re.compile(r"<[^<>]+>|\[[^\[\]]+\]|\+\+.+\+\+|![A-Z_]+|#\d+|sil|SIL")
_RUNS = re.compile(f"[{UNSPACED_LETTERS}]+|[^{UNSPACED_LETTERS}]+")
_LOOSE_MARK = re.compile(r"(?<!\w)['.-]|['.-](?!\w)")


def is_filler(word: str) -> bool:
    """Silence, noise and sentence marks, as recognisers write them."""
    return SPELLINGS.get(word) != UNKNOWN and _FILLER.fullmatch(word) is not None


def normalized(text: str) -> str:
    """Lower case, with no punctuation but the apostrophes, hyphens and points inside words."""
    text = unicodedata.normalize("NFKC", text).replace("’", "'").lower()
    letters = (" " if c not in "'.-" and unicodedata.category(c)[0] == "P" else c for c in text)
    return _LOOSE_MARK.sub(" ", "".join(letters))


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """All the indices of these ranges, one range after another."""
    return np.repeat(starts - lengths.cumsum() + lengths, lengths) + np.arange(lengths.sum())


class Spelled(NamedTuple):
    """Word i is codes[starts[i] : starts[i] + lengths[i]]."""

    codes: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray


class Speller:
    def __init__(self, predictor: Predictor, normalize: bool) -> None:
        self.predictor, self._normalize, self._code = predictor, normalize, predictor.vocabulary.code
        self._known: dict[str, list[int]] = {LINE_END: [END_ID]}

    @cached_property
    def _word_losses(self) -> list[float]:
        return self.predictor.word_losses().tolist()

    def _segmented(self, run: str) -> list[int]:
        """The likeliest cut into the model's words. A character that fits none is an unknown word."""
        best: list[tuple[float, int, int]] = [(0.0, 0, 0)]  # for each end: loss, start and code of the last word
        for end in range(1, len(run) + 1):
            best.append((best[-1][0] + 10 * _CLOSED_LOSS, end - 1, UNSEEN_CODE))
            for start in range(max(0, end - _LONGEST_WORD), end):
                if (code := self._code(run[start:end])) > END_ID:
                    best[end] = min(best[end], (best[start][0] + self._word_losses[code], start, code))
        codes, end = [], len(run)
        while end:
            _, end, code = best[end]
            codes.append(code)
        return codes[::-1]

    def _lookup(self, token: str) -> int:
        forms = (token.lower(), token.upper(), token.capitalize(), token) if self._normalize else (token,)
        return next((code for code in map(self._code, forms) if code > END_ID), UNSEEN_CODE)

    def _cut(self, word: str) -> list[int]:
        if self.predictor.unit == "char":
            return [self._lookup(character) for character in CHARACTER.findall(word)]
        if (code := self._lookup(word)) != UNSEEN_CODE:
            return [code]
        if UNSPACED.search(word):
            runs = _RUNS.findall(word)
            return [code for run in runs for code in (self._segmented(run) if UNSPACED.match(run) else self._cut(run))]
        if self._normalize and "-" in word:
            return [self._lookup(part) for part in word.split("-")]
        return [UNSEEN_CODE]

    def _spell(self, word: str) -> list[int]:
        if SPELLINGS.get(word) in (START, END) or (is_filler(word) and self._code(word) == UNSEEN_CODE):
            return []
        if word in SPELLINGS:
            return [self._code(word)]
        is_listed = self.predictor.unit == "word" and any(map(str.isalnum, word)) and self._lookup(word) > END_ID
        pieces = normalized(word).split() if self._normalize and not is_listed else [word]
        return [code for piece in pieces for code in self._cut(piece)]

    def spell(self, words: Sequence[str]) -> Spelled:
        if len(self._known) > 1_000_000:
            self._known = {LINE_END: [END_ID]}
        for word in words:
            if word not in self._known:
                self._known[word] = self._spell(word)
        spellings = list(map(self._known.__getitem__, words))
        lengths = np.fromiter(map(len, spellings), np.int64, len(words))
        return Spelled(np.fromiter(chain.from_iterable(spellings), np.int32), lengths.cumsum() - lengths, lengths)

    def sentences(self, lines: Numbered) -> tuple[np.ndarray, np.ndarray]:
        """The lines' codes, and where each line ends."""
        codes, starts, lengths = self.spell(lines.words)
        if (lengths == 1).all():
            codes = codes[lines.numbers]
        else:
            codes = codes[spans(starts[lines.numbers], lengths[lines.numbers])]
        return codes, np.flatnonzero(codes == END_ID) + 1

    def for_choosing(self, codes: np.ndarray, losses: np.ndarray) -> np.ndarray:
        """Losses by which texts can be ranked: all of <unk>'s probability would favour any unknown word."""
        unseen = _CLOSED_LOSS if self.predictor.vocabulary.closed else losses + _UNKNOWN_SHARE_LOSS
        return np.where(codes == UNSEEN_CODE, unseen, losses)
