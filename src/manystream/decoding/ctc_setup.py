"""Turn an alphabet, models and weights into the record that the CTC kernels read.

An n-gram model of whole words, or of Chinese characters, works inside the kernel. Any other is *outer*: the kernel
goes on with an estimate, and every few frames that model reads the words that are still in the beam and corrects it.
"""

import math
from collections.abc import Callable, Mapping
from copy import copy

import numpy as np

from manystream.decoding.alphabet import Alphabet
from manystream.decoding.guide import Guide
from manystream.decoding.hotwords import HotWords
from manystream.decoding.lexicon import Lexicon, unknown_loss
from manystream.decoding.reader import Reader
from manystream.decoding.tries import as_symbols
from manystream.kernels.ctc import NO_WORD, LexiconTrie
from manystream.kernels.ctc.records import SEARCH
from manystream.kernels.native.records import fill
from manystream.kernels.ngram import Trie
from manystream.kernels.ngram.records import as_record
from manystream.lm.mixture import MixturePredictor
from manystream.lm.ngram.table import NgramPredictor
from manystream.lm.predictor import LN_10, Predictor
from manystream.lm.text.vocabulary import CLOSED_LOSS, END_ID, UNKNOWN_SHARE_LOSS

_BROAD_MODEL_WEIGHTS = {"lm_scale": 0.55, "word_bonus": -1.0, "letter_penalty": 0.7}
_LONG_LIST_BONUS = 3.5  # for a hot word
_BONUS_PER_RARITY = 0.7
_MAX_LABELS = 32  # tried in one frame
_LABEL_MARGIN = 3  # nats; a label is tried only if it would be this far inside the beam
_LETTER_LOSS = 1.0  # nats; the estimate for a model whose tokens are not words
_RARE_LOSS = 10  # nats
_OUTER_HISTORY = 3  # the last words that an outer model is taken to depend on
_HASH_BITS = 63
_EMPTY_LEXICON = LexiconTrie(np.zeros(1, np.int32), np.ones(2, np.int32), np.full(1, NO_WORD, np.int32), np.zeros(1))


def _has_word_tokens(reader: Reader) -> bool:
    """Return whether each of the search's words is one of the model's tokens."""
    predictor = reader.predictor
    if reader.normalizer.language == "zh":
        return predictor.tokenizer.unit == "char"
    clitic = predictor.vocabulary.code("n't")  # the Penn Treebank writes "do n't"
    return predictor.tokenizer.unit == "word" and (clitic < 0 or predictor.word_losses()[clitic] > _RARE_LOSS)


def _ngram_in(predictor: Predictor) -> NgramPredictor | None:
    """Return the predictor if it is an n-gram model, or the first one in a mixture."""
    if isinstance(predictor, MixturePredictor):
        return next(filter(None, map(_ngram_in, predictor.parts)), None)
    return predictor if isinstance(predictor, NgramPredictor) else None


def _unigram_model(predictor: Predictor) -> NgramPredictor:
    """Return a model of order 1 with the predictor's words, which gives the kernel its estimate."""
    scores = np.append(predictor.word_losses() / -LN_10, 0).astype(np.float32)  # the last is the start mark's
    trie = Trie(np.arange(len(scores), dtype=np.int32), scores, scores[:0], np.array([len(scores)], np.int32), 0)
    return NgramPredictor(predictor.vocabulary, predictor.tokenizer, trie)


def _label_symbols(alphabet: Alphabet, fold: Callable[[str], str], is_literal: bool) -> list[bytes]:
    """Return the symbols that each label spells. A lone byte of UTF-8 is not printable, and is not folded."""
    if is_literal:
        return [spelling.encode() for spelling in alphabet.spellings]
    return [as_symbols(fold(spelling) if spelling.isprintable() else spelling) for spelling in alphabet.spellings]


def fill_hot_words(record: np.ndarray, hotwords: HotWords) -> None:
    """Point a SEARCH record at the automaton of `hotwords`, which the caller must keep alive."""
    automaton = hotwords.automaton
    fill(
        record,
        hot_symbols=automaton.symbols,
        hot_children=automaton.children,
        hot_fails=automaton.fails,
        hot_rewards=automaton.rewards,
        hot_credits=automaton.credits,
        hot_start=hotwords.start,
    )


def default_weights(guide: Guide) -> dict[str, float]:
    """Return the CTC search's default for each weight that applies. A narrow model gets smaller ones."""
    weights = {}
    if guide.readers:
        weights = {name: round(value * guide.breadth**2, 3) for name, value in _BROAD_MODEL_WEIGHTS.items()}
    if guide.phrases:
        weights["hotword_bonus"] = round(_LONG_LIST_BONUS + _BONUS_PER_RARITY * guide.hotwords.rarity, 2)
    return weights


class Setup:
    """Makes SEARCH records, and keeps alive the arrays that they point at.

    With `is_literal`, case and punctuation tell words apart.
    """

    def __init__(self, alphabet: Alphabet, guide: Guide, is_literal: bool = False) -> None:
        self.alphabet = alphabet
        self.guide = guide
        fold = str if is_literal or not guide else guide.normalizer.fold_letters
        label_symbols = _label_symbols(alphabet, fold, is_literal)
        self._symbols = np.frombuffer(b"".join(label_symbols) + b" ", np.uint8)
        self._bounds = np.cumsum([0, *map(len, label_symbols)], dtype=np.int32)
        self.max_words_per_label = max(1, *(symbols.count(b" ") for symbols in label_symbols))

        word_readers = [reader for reader in guide.readers if _has_word_tokens(reader) or is_literal]
        inner = next((reader for reader in word_readers if isinstance(reader.predictor, NgramPredictor)), None)
        self.outer_readers = [reader for reader in guide.readers if reader is not inner]
        self.ngram: NgramPredictor | None = None  # the inner model, or the kernel's estimate of an outer one
        self._lexicon = _EMPTY_LEXICON
        if word_readers:
            predictor = (inner or word_readers[0]).predictor
            self.ngram = _ngram_in(predictor) or _unigram_model(predictor)
            self._lexicon = Lexicon(self.ngram, fold).trie(guide.hotwords.words)
            self._table = as_record(self.ngram.table)

    def forked(self) -> "Setup":
        """Return a copy whose outer models have pools of their own, for a search that outlasts others."""
        fork = copy(self)
        fork.outer_readers = [reader.forked() for reader in self.outer_readers]
        return fork

    @property
    def start_context(self) -> np.ndarray:
        """The n-gram model's context at the start of a sentence."""
        return self.ngram.start_context if self.ngram else np.zeros(0, np.int32)

    def _fill_pruning(self, record: np.ndarray, beam: int, hot_bonus: float, recombines: bool) -> None:
        max_labels = min(_MAX_LABELS, len(self.alphabet) - 1)
        margin = 2 + 1.4 * math.log(beam) + beam / 100 + hot_bonus  # a wider beam also prunes less by score
        history_words = max(len(self.start_context), _OUTER_HISTORY if self.outer_readers else 1)
        fill(
            record,
            beam=beam,
            max_labels=max_labels,
            slot_count=1 << (2 * beam * (max_labels + 1)).bit_length(),
            history_bits=_HASH_BITS // history_words if recombines else 0,
            recombine_above=beam,
            margin=margin,
            label_floor=min(_LABEL_MARGIN - margin, -_LABEL_MARGIN),
            max_label_bonus=1 + hot_bonus / 2,
        )

    def _fill_model(self, record: np.ndarray, lm_scale: float, letter_penalty: float) -> None:
        if self.ngram is None:
            fill(record, letter_loss=_LETTER_LOSS, end_id=-1)
            return
        vocabulary = self.ngram.vocabulary
        fill(record, table=self._table, unknown_id=vocabulary.unknown_id, end_id=END_ID, letter_penalty=letter_penalty)
        if vocabulary.closed:
            fill(record, unknown_loss=CLOSED_LOSS)
        else:
            fill(record, unknown_loss=UNKNOWN_SHARE_LOSS, unknown_guess=unknown_loss(self.ngram))
            # The penalty for its letters takes the place of the flat price of an unknown word.
            fill(record, unknown_penalty=-lm_scale * UNKNOWN_SHARE_LOSS)

    def search_record(self, weights: Mapping[str, float], beam: int, recombines: bool) -> np.ndarray:
        """Return a SEARCH record.

        If it `recombines`, hypotheses that differ only in their older words compete, and only the best text is sure
        to be right.
        """
        lm_scale = weights.get("lm_scale", 0)
        hot_bonus = weights.get("hotword_bonus", 0)
        record = fill(
            np.zeros(1, SEARCH),
            label_count=len(self.alphabet),
            blank=self.alphabet.blank,
            symbols=self._symbols,
            bounds=self._bounds,
            max_words_per_label=self.max_words_per_label,
            lexicon_symbols=self._lexicon.symbols,
            lexicon_children=self._lexicon.children,
            lexicon_codes=self._lexicon.codes,
            lexicon_losses=self._lexicon.losses,
            lm_scale=lm_scale,
            word_bonus=weights.get("word_bonus", 0),
            hot_bonus=hot_bonus,
        )
        self._fill_pruning(record, beam, hot_bonus, recombines)
        self._fill_model(record, lm_scale, weights.get("letter_penalty", 0))
        fill_hot_words(record, self.guide.hotwords)
        return record
