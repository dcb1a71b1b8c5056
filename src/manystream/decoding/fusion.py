"""What the attention search adds to a recogniser's score: its models' losses, a text's length and its hot words."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from manystream.decoding.hotwords import HotWords
from manystream.decoding.reader import CACHE_SIZE, Piece, Reader, lacks_one_byte, settle
from manystream.decoding.tries import as_symbols
from manystream.lm.text.normalizer import Normalizer

# The columns of a text's features. The search itself fills ACOUSTIC and DRIFT.
FEATURE_COUNT = 6
ACOUSTIC, LOSS, UNIGRAM, WORDS, HOT, DRIFT = range(FEATURE_COUNT)

# A text's state. All but the first field describe its settled words, which no later piece can change.
_STATE = np.dtype(
    [("pending", object), ("hash", np.int64), ("word_count", np.int32), ("hot_node", np.int32), ("hot_reward", float)]
)
_State = tuple[bytes, int, int, int, float]  # a plain tuple, because one is made for every candidate
_Words = tuple[bytes, ...]


class Texts(NamedTuple):
    """Texts that are being written, with a row for each."""

    states: np.ndarray
    readings: list[np.ndarray]  # an array for each model
    features: np.ndarray  # [rows, FEATURE_COUNT]
    keys: np.ndarray  # equal for texts that normalise alike

    def take(self, rows: np.ndarray) -> "Texts":
        readings = [model_readings[rows] for model_readings in self.readings]
        return Texts(self.states[rows], readings, self.features[rows], self.keys[rows])


class _Transition(NamedTuple):
    """What one piece does to a pending text."""

    pending: bytes
    settled_words: _Words
    pending_symbols: bytes
    pending_word_count: int


class Fusion:
    """Computes the features of growing texts. Several models count equally: their losses are averaged."""

    def __init__(self, readers: Sequence[Reader], hotwords: HotWords, normalizer: Normalizer) -> None:
        self._readers = readers
        self._hotwords = hotwords
        self._normalizer = normalizer
        self._transition = lru_cache(CACHE_SIZE)(self._find_transition)
        self._words = lru_cache(CACHE_SIZE)(self._find_words)

    def _find_words(self, text: str) -> _Words:
        return tuple(as_symbols(self._normalizer.normalize(text)).split())

    def _find_transition(self, pending: bytes, piece: Piece) -> _Transition:
        settled_text, pending_text, partial_character = settle(self._normalizer, pending, piece)
        pending_words = self._words(pending_text)
        symbols = b"".join(word + b" " for word in pending_words)
        if pending_text[-1:].isalnum():  # the last word may go on
            symbols = symbols[:-1]
        word_count = len(pending_words)
        if lacks_one_byte(partial_character):
            word_count += 1
        return _Transition(
            pending=pending_text.encode() + partial_character,
            settled_words=self._words(settled_text),
            pending_symbols=symbols + partial_character,
            pending_word_count=word_count,
        )

    def _advance(self, state: _State, piece: Piece) -> tuple[_State, int, float, int, _Words]:
        """Return a text's state after a piece, its WORDS and HOT features, its key, and the newly settled words."""
        pending, text_hash, word_count, hot_node, hot_reward = state
        pending, settled_words, pending_symbols, pending_word_count = self._transition(pending, piece)
        for word in settled_words:
            text_hash = hash((text_hash, word))
        word_count += len(settled_words)

        provisional_reward = 0.0
        hotwords = self._hotwords
        if hotwords.count:
            hot_node, earned = hotwords.walk(hot_node, b"".join(word + b" " for word in settled_words))
            hot_reward += earned
            pending_node, provisional_reward = hotwords.walk(hot_node, pending_symbols)
            if piece is not None:
                provisional_reward += hotwords.automaton.credits[pending_node]

        key = hash((text_hash, pending_symbols, piece is None))
        state = (pending, text_hash, word_count, hot_node, hot_reward)
        return state, word_count + pending_word_count, hot_reward + provisional_reward, key, settled_words

    def start(self, count: int) -> Texts:
        """Return `count` empty texts."""
        states = np.array([(b"", 0, 0, self._hotwords.start, 0)] * count, _STATE)
        readings = [reader.start(count) for reader in self._readers]
        return Texts(states, readings, np.zeros((count, FEATURE_COUNT)), states["hash"])

    def read(self, texts: Texts, pieces: Sequence[Piece]) -> tuple[Texts, Sequence[_Words]]:
        """Return each text with its piece added, and the words that this settles."""
        advanced = map(self._advance, texts.states.tolist(), pieces)
        states, word_counts, hot_rewards, keys, settled_words = zip(*advanced, strict=True)
        features = np.zeros_like(texts.features)
        features[:, WORDS] = word_counts
        features[:, HOT] = hot_rewards
        readings = []
        for reader, before in zip(self._readers, texts.readings, strict=True):
            after, losses, unigram_losses = reader.read(before, pieces)
            readings.append(after)
            features[:, LOSS] += losses / len(self._readers)
            features[:, UNIGRAM] += unigram_losses / len(self._readers)
        return Texts(np.array(list(states), _STATE), readings, features, np.array(keys)), settled_words

    def known_share(self, text: str) -> float:
        """Return the largest share of a text's tokens that one of the models has."""
        return max((reader.known_share(text) for reader in self._readers), default=1)

    def release_all_but(self, texts: Texts) -> None:
        """Let each model whose pool of states is filling up release those of all other texts."""
        for reader, readings in zip(self._readers, texts.readings, strict=True):
            if reader.is_crowded:
                reader.release_all_but(readings)
