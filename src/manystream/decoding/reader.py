"""A language model that reads a recogniser's text as it arrives, in pieces of any size, whatever its own units.

Text is held back until no later text can change its tokens. Meanwhile it is scored as if it ended there, or went on
to any longer word. Case and punctuation cost nothing.
"""

import codecs
import math
import re
from collections.abc import Sequence
from copy import copy
from functools import cache, cached_property, lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from manystream.decoding.lexicon import Lexicon, unknown_loss
from manystream.lm.histories import START
from manystream.lm.predictor import Predictor
from manystream.lm.scoring.spelling import TextSpeller
from manystream.lm.text.corpus import Spelled
from manystream.lm.text.normalizer import Normalizer
from manystream.lm.text.scripts import UNSPACED, without_gaps
from manystream.lm.text.vocabulary import END_ID, UNSEEN_CODE
from manystream.runtime.errors import OptionError

Piece = bytes | None  # None ends the sentence
# The losses are those of the settled text: in context, and with no context.
READING = np.dtype([("history", np.int32), ("pending", object), ("loss", float), ("unigram", float)])
REMEMBERED_MOVES = 1 << 17
_MOST_HELD, _LEAST_HELD = 7, 3  # characters, for a model whose tokens join those of a script without spaces
_MOST_COMPLETIONS = 10
_MOST_PENDING_GAIN = 4.0  # nats
_BEFORE_THE_RUN = re.compile(r"(?:.*[A-Za-z])?", re.DOTALL)


def settle(normalizer: Normalizer, pending: bytes, piece: Piece) -> tuple[str, str, bytes]:
    """Return the text that is now certain, the text that is not, and the first bytes of a character."""
    data = pending + (piece or b"")
    text, used = codecs.utf_8_decode(data, "ignore", piece is None)
    cut = len(text) if piece is None else normalizer.settled_length(text)
    if normalizer.language != "zh" and not text.isascii():
        cut = max([cut, *(match.end() for match in UNSPACED.finditer(text))])
    return text[:cut], text[cut:], data[used:]


def lacks_one_byte(partial: bytes) -> bool:
    """Whether the first bytes of a character say enough of it for a guess."""
    return len(partial) == 2 and partial[0] < 0xF0


class _Move(NamedTuple):
    settled: tuple[int, ...]
    settled_unigram: float
    pending: bytes
    guessed: tuple[int, ...]  # the pending text's tokens, if it ends here
    guessed_unigram: float
    longer_loss: float  # of all the words that it could still become, with no context
    completions: tuple[int, ...]  # the commonest characters that its last bytes could become


def _spelled(sequences: Sequence[tuple[int, ...]]) -> Spelled:
    lengths = np.fromiter(map(len, sequences), np.int64, len(sequences))
    return Spelled(np.fromiter(chain.from_iterable(sequences), np.int32), lengths.cumsum() - lengths, lengths)


class Reader:
    def __init__(self, predictor: Predictor) -> None:
        if predictor.reverse:
            raise OptionError("a right-to-left model cannot follow a search; use it to rescore the n-best lists")
        self.predictor, self._speller = predictor, TextSpeller(predictor, normalize=True, any_case=True)
        self.normalizer, self._histories = self._speller.normalizer, predictor.histories()
        self._codes = lru_cache(REMEMBERED_MOVES)(self._speller.codes_of)
        self._completions = cache(self._find_completions)
        self._move = lru_cache(REMEMBERED_MOVES)(self._find_move)

    def forked(self) -> "Reader":
        twin = copy(self)
        twin._histories = self.predictor.histories()
        return twin

    @cached_property
    def _lexicon(self) -> Lexicon:
        return Lexicon(self.predictor, self.normalizer.fold_letters)

    @cached_property
    def _unigram_losses(self) -> list[float]:
        """Indexed by code, UNSEEN_CODE included."""
        losses = np.append(self.predictor.word_losses(), [unknown_loss(self.predictor)] * -UNSEEN_CODE)
        codes = np.append(np.arange(len(self.predictor.vocabulary)), [UNSEEN_CODE] * -UNSEEN_CODE)
        return self.predictor.vocabulary.charged(codes, losses).tolist()

    def _hold_back(self, text: str) -> tuple[str, str]:
        """Return a text that ends in an unspaced run, in two parts: tokens that are far from its end, and the rest."""
        first, last = len(_BEFORE_THE_RUN.match(text)[0]), len(text) - _LEAST_HELD  # type: ignore[index]
        if len(text) - first <= _MOST_HELD:
            return text[:first], text[first:]
        codes = self._codes
        clean_cuts = (cut for cut in range(last, first, -1) if codes(text[:cut]) + codes(text[cut:]) == codes(text))
        cut = next(clean_cuts, last)
        return text[:cut], text[cut:]

    def _loss_of_longer(self, start: bytes) -> float:
        chance = self._lexicon.chance_of_longer(start)
        return -math.log(chance) if chance > 0 else math.inf

    def _find_completions(self, partial: bytes) -> tuple[int, ...]:
        if not lacks_one_byte(partial):
            return ()
        characters = ((partial + bytes([last])).decode(errors="ignore") for last in range(0x80, 0xC0))
        codes = {own[0] for own in map(self._codes, characters) if len(own) == 1}
        return tuple(sorted(codes, key=self._unigram_losses.__getitem__)[:_MOST_COMPLETIONS])

    def _find_move(self, pending: bytes, piece: Piece) -> _Move:
        settled, open_text, partial = settle(self.normalizer, pending, piece)
        unit = self.predictor.tokenizer.unit
        if unit != "char" and not settled.isascii():
            settled = without_gaps(settled)
            if piece is not None and UNSPACED.match(settled.rstrip()[-1:]):
                settled, held = self._hold_back(settled)
                open_text = held + open_text
        codes = self._codes(settled) + (END_ID,) * (piece is None)
        guessed, folded = self._codes(open_text), self.normalizer.fold_letters(open_text).lstrip()
        may_grow = unit == "word" and folded[-1:].isalpha()
        return _Move(
            codes,
            sum(map(self._unigram_losses.__getitem__, codes)),
            open_text.encode() + partial,
            guessed,
            sum(map(self._unigram_losses.__getitem__, guessed)),
            self._loss_of_longer(folded.encode()) if may_grow else math.inf,
            self._completions(partial),
        )

    def known_share(self, text: str) -> float:
        """Return the share of a text's tokens that the model has."""
        codes = self._speller.codes_of(text)
        return 1 - codes.count(UNSEEN_CODE) / max(1, len(codes))

    def start(self, count: int) -> np.ndarray:
        return np.array([(START, b"", 0, 0)] * count, READING)

    def _partial_losses(self, histories: np.ndarray, completions: Spelled) -> np.ndarray:
        """Return the loss of any one of each history's completions: in context, and with none."""
        totals, codes = np.zeros((2, len(histories))), completions.codes
        if len(codes):
            rows = np.flatnonzero(completions.lengths)
            losses = self._histories.losses(histories.repeat(completions.lengths), codes)
            unigram_losses = list(map(self._unigram_losses.__getitem__, codes))
            both = np.array([self.predictor.vocabulary.charged(codes, losses), unigram_losses])
            totals[:, rows] = -np.logaddexp.reduceat(-both, completions.starts[rows], axis=1)
        return totals

    def read(self, before: np.ndarray, pieces: Sequence[Piece]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the readings after each piece, and their texts' whole losses: in context, and with none."""
        moves: Any = _Move._make(zip(*map(self._move, before["pending"], pieces), strict=True))  # a column a field
        pool, charge, settled = self._histories, self.predictor.vocabulary.charged, _spelled(moves.settled)
        after = before.copy()
        after["loss"] += pool.word_losses(before["history"], settled, charge)
        after["history"] = pool.after_words(before["history"], settled)
        after["unigram"] += moves.settled_unigram
        after["pending"] = np.array(moves.pending, object)
        longer = np.negative(moves.longer_loss)
        partial, partial_unigram = self._partial_losses(after["history"], _spelled(moves.completions))
        guessed = pool.word_losses(after["history"], _spelled(moves.guessed), charge)
        pending_loss = partial - np.logaddexp(-guessed, longer)
        pending_unigram = partial_unigram - np.logaddexp(np.negative(moves.guessed_unigram), longer)
        # A run of digits or letters that never settles could otherwise earn from its own predictability without end.
        pending_unigram = np.minimum(pending_unigram, pending_loss + _MOST_PENDING_GAIN)
        return after, after["loss"] + pending_loss, after["unigram"] + pending_unigram

    @property
    def is_crowded(self) -> bool:
        return self._histories.is_crowded

    def keep(self, readings: np.ndarray) -> None:
        """Release the model's states of all other readings."""
        self._histories.keep(readings["history"])
