"""Score a short list of sentences with an n-gram model in one compiled call, where setting up arrays would dominate."""

import os
import re
from collections.abc import Mapping
from itertools import chain, filterfalse
from typing import Any

import numpy as np

from manystream.kernels.ngram.short_calls import ShortCalls
from manystream.lm.ngram.table import NgramPredictor
from manystream.lm.predictor import LN_10
from manystream.lm.scoring.spelling import TextSpeller
from manystream.lm.text.reading import LINE_END, MARK, SPELLINGS, split_words
from manystream.lm.text.vocabulary import END_ID, UNKNOWN_SHARE_LOSS

_MOST_SENTENCES = 256
_MOST_CHARACTERS = 1 << 15
_NEEDS_CLEANING = re.compile("[\0\ufeff]")
_HAS_DIGIT = re.compile(r"\d").search


class ShortListScorer:
    """Gives the same scores as `Model.score`, for the lists that it accepts."""

    def __init__(self, model: NgramPredictor, spellers: Mapping[bool, TextSpeller]) -> None:
        self._spellers = spellers
        self._start = model.start_context.tobytes()
        self._is_usable = model.tokenizer.pieces is None
        self._of_characters = model.tokenizer.unit == "char"
        self._must_prepare = self._of_characters and model.tokenizer.normalizes
        self._tokenizer = model.tokenizer
        self._unknown_share = 0 if model.vocabulary.closed else -UNKNOWN_SHARE_LOSS / LN_10
        ids = {word: index for index, word in enumerate(model.vocabulary.words) if word not in SPELLINGS}
        self._calls = self._calls_for(model, ids)
        # A first try takes the words as they are. It must miss any that may change, as a numeral may its neighbours.
        self._first_try = self._calls
        if spellers[True].spells_numerals and _HAS_DIGIT("".join(ids)):
            self._first_try = self._calls_for(model, {word: ids[word] for word in filterfalse(_HAS_DIGIT, ids)})

    def _calls_for(self, model: NgramPredictor, ids: Mapping[str, int]) -> ShortCalls:
        encoded = {word.encode(): index for word, index in ids.items()}
        return ShortCalls(model.look_up, encoded, model.vocabulary.unknown_id, END_ID, self._of_characters)

    def score(self, sentences: list[Any], normalize: bool) -> np.ndarray | None:
        """Return each sentence's score, or None if the list is long or needs anything unusual."""
        if not (self._is_usable and 0 < len(sentences) <= _MOST_SENTENCES):
            return None
        try:
            text = "\n".join(sentences) + "\n"
            encoded = text.encode()
        except (TypeError, UnicodeError):
            return None
        if len(text) > _MOST_CHARACTERS or encoded.count(b"\n") != len(sentences):
            return None
        if not ((normalize and self._must_prepare) or (self._of_characters and "<" in text)):
            scores, unknown = self._first_try.lines(encoded, len(sentences), self._start)
            if unknown is None:
                return scores
        return self._score_respelt(sentences, text, normalize)

    def _score_respelt(self, sentences: list[str], text: str, normalize: bool) -> np.ndarray | None:
        may_be_path = "." in sentences[0] or "/" in sentences[0] or "\\" in sentences[0]
        if (may_be_path and os.path.isfile(sentences[0])) or _NEEDS_CLEANING.search(text):
            return None
        speller = self._spellers[normalize]
        if self._must_prepare and normalize:
            text = self._tokenizer.prepare(text)
        text = speller.across_words(text)
        if "<" in text and MARK.search(text):
            return None
        if self._of_characters:
            units = " ".join(text.replace("\n", LINE_END)).split()
        else:
            units = split_words(text.replace("\n", f" {LINE_END} "), speller.ascii_spaces)
        respelt = " ".join(chain.from_iterable(speller.tokens(units)))
        if respelt.count(LINE_END) != len(sentences) or ("<" in respelt and MARK.search(respelt)):
            return None
        scores, unknown = self._calls.lines(respelt.replace(LINE_END, "\n").encode(), len(sentences), self._start)
        return scores if unknown is None else scores + self._unknown_share * unknown
