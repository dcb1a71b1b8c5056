"""Turn an alphabet, models and weights into the record that the CTC kernels read.

An n-gram model of whole words, or of Chinese characters, works inside the kernel. Any other is *outer*: the kernel
goes on with an estimate, and every few frames that model reads the words that are still in the beam and corrects it.
"""

import math
from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np

from manystream.decoding.alphabet import Alphabet
from manystream.decoding.guide import Guide
from manystream.decoding.hotwords import HotWords
from manystream.decoding.lexicon import Lexicon, unknown_loss
from manystream.decoding.reader import Reader
from manystream.decoding.tries import as_symbols
from manystream.kernels.ctc import NO_WORD, Spellings
from manystream.kernels.ctc.records import SEARCH
from manystream.kernels.native.records import fill
from manystream.kernels.ngram import Trie
from manystream.kernels.ngram.cpu import as_record
from manystream.lm.mixture import MixturePredictor
from manystream.lm.ngram.table import NgramPredictor
from manystream.lm.predictor import LN_10, Predictor
from manystream.lm.text.vocabulary import CLOSED_LOSS, END_ID, UNKNOWN_SHARE_LOSS

_WEIGHTS = {"lm_scale": 0.55, "word_bonus": -1.0, "letter_penalty": 0.7}
_MOST_LABELS = 32  # tried in one frame
_LABEL_MARGIN = 3  # nats; a label is tried only if it would be this far inside the beam
_LETTER_LOSS = 1.0  # nats; the estimate for a model whose tokens are not words
_RARE_LOSS = 10
_OUTER_HISTORY = 3  # words
_NO_SPELLINGS = Spellings(np.zeros(1, np.int32), np.ones(2, np.int32), np.full(1, NO_WORD, np.int32), np.zeros(1))


def _has_word_tokens(reader: Reader) -> bool:
    """Whether each of the search's words is one of the model's tokens."""
    predictor = reader.predictor
    if reader.normalizer.language == "zh":
        return predictor.tokenizer.unit == "char"
    clitic = predictor.vocabulary.code("n't")  # the Penn Treebank writes "do n't"
    return predictor.tokenizer.unit == "word" and (clitic < 0 or predictor.word_losses()[clitic] > _RARE_LOSS)


def _ngram_in(predictor: Predictor) -> NgramPredictor | None:
    if isinstance(predictor, MixturePredictor):
        return next(filter(None, map(_ngram_in, predictor.parts)), None)
    return predictor if isinstance(predictor, NgramPredictor) else None


def _unigram_model(predictor: Predictor) -> NgramPredictor:
    scores = np.append(predictor.word_losses() / -LN_10, 0).astype(np.float32)
    trie = Trie(np.arange(len(scores), dtype=np.int32), scores, scores[:0], np.array([len(scores)], np.int32), 0)
    return NgramPredictor(predictor.vocabulary, predictor.tokenizer, trie)


def hot_fields(hotwords: HotWords) -> dict[str, Any]:
    return {f"hot_{name}": array for name, array in hotwords.automaton._asdict().items()} | {
        "hot_start": hotwords.start
    }


def default_weights(guide: Guide) -> dict[str, float]:
    weights = {}
    if guide.readers:
        weights = {name: round(value * guide.breadth**2, 3) for name, value in _WEIGHTS.items()}
    return weights | ({"hotword_bonus": round(3.5 + 0.7 * guide.hotwords.rarity, 2)} if guide.phrases else {})


class Setup:
    """Holds every array that its records point at. With `is_literal`, case and punctuation tell words apart."""

    def __init__(self, alphabet: Alphabet, guide: Guide, is_literal: bool = False) -> None:
        self.alphabet, self.guide = alphabet, guide
        fold = str if is_literal or not guide else guide.normalizer.fold_letters
        runs = [as_symbols(fold(own) if own.isprintable() else own) for own in alphabet.spellings]
        runs = [own.encode() for own in alphabet.spellings] if is_literal else runs
        self._symbols = np.frombuffer(b"".join(runs) + b" ", np.uint8)
        self._bounds = np.cumsum([0, *map(len, runs)], dtype=np.int32)
        self.most_words = max(1, *(run.count(b" ") for run in runs))
        of_words = [reader for reader in guide.readers if _has_word_tokens(reader) or is_literal]
        inner = next((reader for reader in of_words if isinstance(reader.predictor, NgramPredictor)), None)
        self.outer = [reader for reader in guide.readers if reader is not inner]
        self.ngram, self._spellings = None, _NO_SPELLINGS
        if of_words:
            predictor = (inner or of_words[0]).predictor
            self.ngram = _ngram_in(predictor) or _unigram_model(predictor)
            self._spellings = Lexicon(self.ngram, fold).spellings(guide.hotwords.words)
            self._table = as_record(self.ngram.trie)

    def forked(self) -> "Setup":
        """Return a copy whose outer models have pools of their own, for a search that outlasts others."""
        twin = copy(self)
        twin.outer = [reader.forked() for reader in self.outer]
        return twin

    @property
    def start_context(self) -> np.ndarray:
        return self.ngram.start_context if self.ngram else np.zeros(0, np.int32)

    def _model_fields(self) -> dict[str, Any]:
        if self.ngram is None:
            return {"letter_loss": _LETTER_LOSS, "end_id": -1}
        vocabulary = self.ngram.vocabulary
        return {
            "table": self._table,
            "unknown_id": vocabulary.unknown_id,
            "end_id": END_ID,
            "unknown_loss": CLOSED_LOSS if vocabulary.closed else UNKNOWN_SHARE_LOSS,
            "unknown_guess": 0 if vocabulary.closed else unknown_loss(self.ngram),
        }

    def record(self, weights: Mapping[str, float], beam: int, keeps_variants: bool) -> np.ndarray:
        """A wider beam also prunes less by score. Without `keeps_variants`, only the best text is sure to be right."""
        scale, hot_bonus = weights.get("lm_scale", 0), weights.get("hotword_bonus", 0)
        most_labels, margin = (
            min(_MOST_LABELS, len(self.alphabet) - 1),
            2 + 1.4 * math.log(beam) + beam / 100 + hot_bonus,
        )
        history = max(len(self.start_context), _OUTER_HISTORY if self.outer else 1)
        record = fill(
            np.zeros(1, SEARCH),
            width=len(self.alphabet), blank=self.alphabet.blank, symbols=self._symbols, bounds=self._bounds,
            beam=beam, most_labels=most_labels, slots=1 << (2 * beam * (most_labels + 1)).bit_length(),
            most_words=self.most_words, history_bits=0 if keeps_variants else 63 // history, crowd=beam,
            margin=margin, label_floor=min(_LABEL_MARGIN - margin, -_LABEL_MARGIN), slack=1 + hot_bonus / 2,
            scale=scale, word_bonus=weights.get("word_bonus", 0), hot_bonus=hot_bonus,
        )  # fmt: skip
        fill(record, **self._model_fields())
        if self.ngram:  # the letters take the place of the flat price of an unknown word
            unknown_penalty = -scale * UNKNOWN_SHARE_LOSS * (not self.ngram.vocabulary.closed)
            fill(record, letter_penalty=weights.get("letter_penalty", 0), unknown_penalty=unknown_penalty)
        fill(record, **{f"lexicon_{name}": array for name, array in self._spellings._asdict().items()})
        return fill(record, **hot_fields(self.guide.hotwords))
