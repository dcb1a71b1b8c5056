"""A language model that reads a recogniser's text as it arrives, in pieces of any size, whatever its own units.

Text is *pending* until no later text can change its tokens, and then it is *settled*. Pending text is scored as if it
ended there, or went on to any longer word. Case and punctuation cost nothing.
"""

import codecs
import math
import re
from collections.abc import Sequence
from copy import copy
from functools import cache, cached_property, lru_cache
from itertools import chain
from typing import NamedTuple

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

# A model's state after reading some text. The losses are those of the settled text, in nats.
READING = np.dtype([("history", np.int32), ("pending", object), ("loss", float), ("unigram_loss", float)])
CACHE_SIZE = 1 << 17

# The characters that stay pending, when a model's tokens may join those of a script without spaces.
_MAX_HELD = 7
_MIN_HELD = 3
_MAX_COMPLETIONS = 10
_MAX_PENDING_GAIN = 4.0  # nats
_UP_TO_LAST_LATIN_LETTER = re.compile(r".*[A-Za-z]", re.DOTALL)
_CONTINUATION_BYTES = range(0x80, 0xC0)  # of UTF-8
_FIRST_FOUR_BYTE_LEAD = 0xF0


def settle(normalizer: Normalizer, pending: bytes, piece: Piece) -> tuple[str, str, bytes]:
    """Add a piece. Return the text that this settles, the pending text, and the bytes of an unfinished character."""
    data = pending + (piece or b"")
    is_final = piece is None
    text, decoded_bytes = codecs.utf_8_decode(data, "ignore", is_final)
    cut = len(text) if is_final else normalizer.settled_length(text)
    if normalizer.language != "zh" and not text.isascii():
        for character in UNSPACED.finditer(text):
            cut = max(cut, character.end())
    return text[:cut], text[cut:], data[decoded_bytes:]


def lacks_one_byte(partial_character: bytes) -> bool:
    """Return whether these are two bytes of a character of three, which say enough of it for a guess."""
    return len(partial_character) == 2 and partial_character[0] < _FIRST_FOUR_BYTE_LEAD


class _Transition(NamedTuple):
    """What one piece does to a pending text."""

    settled_codes: tuple[int, ...]
    settled_unigram_loss: float
    pending: bytes
    pending_codes: tuple[int, ...]  # the pending text's tokens, if it ends here
    pending_unigram_loss: float
    longer_loss: float  # the unigram loss of all the longer words that it could still become, taken together
    completions: tuple[int, ...]  # the commonest characters that its unfinished character could become


def _as_spelled(sequences: Sequence[tuple[int, ...]]) -> Spelled:
    lengths = np.fromiter(map(len, sequences), np.int64, len(sequences))
    return Spelled(np.fromiter(chain.from_iterable(sequences), np.int32), lengths.cumsum() - lengths, lengths)


class Reader:
    """Steps one model through many growing texts at once. Each text's state is a row of an array of `READING`."""

    def __init__(self, predictor: Predictor) -> None:
        if predictor.reverse:
            raise OptionError("a right-to-left model cannot follow a search; use it to rescore the n-best lists")
        self.predictor = predictor
        self._speller = TextSpeller(predictor, normalize=True, any_case=True)
        self.normalizer = self._speller.normalizer
        self._histories = predictor.histories(for_search=True)
        self._codes = lru_cache(CACHE_SIZE)(self._speller.codes_of)
        self._completions = cache(self._find_completions)
        self._transition = lru_cache(CACHE_SIZE)(self._find_transition)

    def forked(self) -> "Reader":
        """Return a copy that shares the caches, and has a pool of histories of its own."""
        fork = copy(self)
        fork._histories = self.predictor.histories(for_search=True)
        return fork

    @cached_property
    def _lexicon(self) -> Lexicon:
        return Lexicon(self.predictor, self.normalizer.fold_letters)

    @cached_property
    def _unigram_losses(self) -> list[float]:
        """The unigram loss of each code. UNSEEN_CODE is negative, so extra entries at the end serve it."""
        extra_entries = -UNSEEN_CODE
        losses = np.append(self.predictor.word_losses(), [unknown_loss(self.predictor)] * extra_entries)
        codes = np.append(np.arange(len(self.predictor.vocabulary)), [UNSEEN_CODE] * extra_entries)
        return self.predictor.vocabulary.charged(codes, losses).tolist()

    def _hold_back(self, text: str) -> tuple[str, str]:
        """Cut a text that ends in a run without spaces into tokens that are far from its end, and the rest."""
        before_run = _UP_TO_LAST_LATIN_LETTER.match(text)
        run_start = before_run.end() if before_run else 0
        if len(text) - run_start <= _MAX_HELD:
            return text[:run_start], text[run_start:]
        last_cut = len(text) - _MIN_HELD
        for cut in range(last_cut, run_start, -1):
            if self._codes(text[:cut]) + self._codes(text[cut:]) == self._codes(text):
                return text[:cut], text[cut:]
        return text[:last_cut], text[last_cut:]

    def _loss_of_longer_words(self, pending_text: str) -> float:
        """Return the unigram loss of all the words that begin with this text and go on, or ∞ if there are none."""
        folded = self.normalizer.fold_letters(pending_text).lstrip()
        if self.predictor.tokenizer.unit != "word" or not folded[-1:].isalpha():
            return math.inf
        probability = self._lexicon.probability_of_longer(folded.encode())
        return -math.log(probability) if probability > 0 else math.inf

    def _find_completions(self, partial_character: bytes) -> tuple[int, ...]:
        if not lacks_one_byte(partial_character):
            return ()
        characters = ((partial_character + bytes([last])).decode(errors="ignore") for last in _CONTINUATION_BYTES)
        single_codes = {codes[0] for codes in map(self._codes, characters) if len(codes) == 1}
        return tuple(sorted(single_codes, key=self._unigram_losses.__getitem__)[:_MAX_COMPLETIONS])

    def _find_transition(self, pending: bytes, piece: Piece) -> _Transition:
        settled_text, pending_text, partial_character = settle(self.normalizer, pending, piece)
        if self.predictor.tokenizer.unit != "char" and not settled_text.isascii():
            settled_text = without_gaps(settled_text)
            if piece is not None and UNSPACED.match(settled_text.rstrip()[-1:]):
                settled_text, held_text = self._hold_back(settled_text)
                pending_text = held_text + pending_text
        settled_codes = self._codes(settled_text)
        if piece is None:
            settled_codes += (END_ID,)
        pending_codes = self._codes(pending_text)
        return _Transition(
            settled_codes=settled_codes,
            settled_unigram_loss=sum(map(self._unigram_losses.__getitem__, settled_codes)),
            pending=pending_text.encode() + partial_character,
            pending_codes=pending_codes,
            pending_unigram_loss=sum(map(self._unigram_losses.__getitem__, pending_codes)),
            longer_loss=self._loss_of_longer_words(pending_text),
            completions=self._completions(partial_character),
        )

    def known_share(self, text: str) -> float:
        """Return the share of a text's tokens that the model has."""
        codes = self._speller.codes_of(text)
        return 1 - codes.count(UNSEEN_CODE) / max(1, len(codes))

    def start(self, count: int) -> np.ndarray:
        """Return the readings of `count` empty texts."""
        return np.array([(START, b"", 0, 0)] * count, READING)

    def _completion_losses(self, histories: np.ndarray, completions: Spelled) -> np.ndarray:
        """Return [2, histories]: the loss of all a history's completions together, in context and as unigrams."""
        totals = np.zeros((2, len(histories)))
        codes = completions.codes
        if len(codes):
            rows = np.flatnonzero(completions.lengths)
            losses = self._histories.losses(histories.repeat(completions.lengths), codes)
            unigram_losses = list(map(self._unigram_losses.__getitem__, codes))
            both = np.array([self.predictor.vocabulary.charged(codes, losses), unigram_losses])
            totals[:, rows] = -np.logaddexp.reduceat(-both, completions.starts[rows], axis=1)
        return totals

    def read(self, before: np.ndarray, pieces: Sequence[Piece]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Add a piece to each text. Return the new readings, and each whole text's loss and unigram loss."""
        columns = zip(*map(self._transition, before["pending"], pieces), strict=True)
        settled_codes, settled_unigram, pending, pending_codes, unigram_if_ended, longer_losses, completions = columns
        pool = self._histories
        charge = self.predictor.vocabulary.charged

        settled = _as_spelled(settled_codes)
        after = before.copy()
        after["loss"] += pool.word_losses(before["history"], settled, charge)
        after["history"] = pool.after_words(before["history"], settled)
        after["unigram_loss"] += settled_unigram
        after["pending"] = np.array(pending, object)

        # P(pending) = P(its unfinished character) · (P(the text ends here) + P(it becomes a longer word))
        longer = np.negative(longer_losses)
        character_loss, character_unigram = self._completion_losses(after["history"], _as_spelled(completions))
        loss_if_ended = pool.word_losses(after["history"], _as_spelled(pending_codes), charge)
        pending_loss = character_loss - np.logaddexp(-loss_if_ended, longer)
        pending_unigram = character_unigram - np.logaddexp(np.negative(unigram_if_ended), longer)
        # A run of digits or letters that never settles could otherwise earn from its own predictability without end.
        pending_unigram = np.minimum(pending_unigram, pending_loss + _MAX_PENDING_GAIN)
        return after, after["loss"] + pending_loss, after["unigram_loss"] + pending_unigram

    @property
    def is_crowded(self) -> bool:
        """Whether the pool of histories is full enough to be worth a call of `release_all_but`."""
        return self._histories.is_crowded

    def release_all_but(self, readings: np.ndarray) -> None:
        """Release the model's states of all other readings."""
        self._histories.keep(readings["history"])
