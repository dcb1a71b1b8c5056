"""What the attention search adds to a recogniser's score: its models' losses, a text's length and its hot words."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from manystream.decoding.hotwords import HotWords
from manystream.decoding.reader import REMEMBERED_MOVES, Piece, Reader, lacks_one_byte, settle
from manystream.decoding.tries import as_symbols
from manystream.lm.text.normalizer import Normalizer

ACOUSTIC, LOSS, UNIGRAM, WORDS, HOT, DRIFT = range(6)  # a text's features. The search fills the first and the last
_TEXT = np.dtype([("pending", object), ("hash", np.int64), ("words", np.int32), ("node", np.int32), ("reward", float)])


class Texts(NamedTuple):
    """Texts that are being written, a row for each."""

    own: np.ndarray
    readings: list[np.ndarray]  # for each model
    features: np.ndarray
    keys: np.ndarray  # equal for texts that normalise alike

    def take(self, rows: np.ndarray) -> "Texts":
        return Texts(self.own[rows], [own[rows] for own in self.readings], self.features[rows], self.keys[rows])


class Fusion:
    """Several models count equally: their losses are averaged."""

    def __init__(self, readers: Sequence[Reader], hotwords: HotWords, normalizer: Normalizer) -> None:
        self._readers, self._hotwords, self._normalizer = readers, hotwords, normalizer
        self._move = lru_cache(REMEMBERED_MOVES)(self._find_move)
        self._words = lru_cache(REMEMBERED_MOVES)(lambda text: tuple(as_symbols(normalizer.normalize(text)).split()))

    def _find_move(self, pending: bytes, piece: Piece) -> tuple[bytes, tuple[bytes, ...], bytes, int]:
        """Return what is pending now, the settled words, the pending text's symbols, and its number of words."""
        settled, open_text, partial = settle(self._normalizer, pending, piece)
        words = self._words(open_text)
        symbols = b"".join(word + b" " for word in words)
        symbols = symbols[:-1] if open_text[-1:].isalnum() else symbols
        return (
            open_text.encode() + partial,
            self._words(settled),
            symbols + partial,
            len(words) + lacks_one_byte(partial),
        )

    def _advance(self, text: tuple[bytes, int, int, int, float], piece: Piece) -> tuple[Any, ...]:
        pending, text_hash, words, node, reward = text
        pending, settled, open_symbols, open_words = self._move(pending, piece)
        for word in settled:
            text_hash = hash((text_hash, word))
        words, credit, hot = words + len(settled), 0.0, self._hotwords
        if hot.count:
            node, earned = hot.walk(node, b"".join(word + b" " for word in settled))
            last_node, promised = hot.walk(node, open_symbols)
            reward += earned
            credit = promised + hot.automaton.credits[last_node] * (piece is not None)
        key = hash((text_hash, open_symbols, piece is None))
        return (pending, text_hash, words, node, reward), words + open_words, reward + credit, key, settled

    def start(self, count: int) -> Texts:
        own = np.array([(b"", 0, 0, self._hotwords.start, 0)] * count, _TEXT)
        return Texts(own, [reader.start(count) for reader in self._readers], np.zeros((count, DRIFT + 1)), own["hash"])

    def read(self, texts: Texts, pieces: Sequence[Piece]) -> tuple[Texts, Sequence[tuple[bytes, ...]]]:
        """Return each text with its piece, and the words that this settles."""
        own, counts, rewards, keys, settled = zip(*map(self._advance, texts.own.tolist(), pieces), strict=True)
        features, readings = np.zeros_like(texts.features), []
        features[:, WORDS], features[:, HOT] = counts, rewards
        for reader, before in zip(self._readers, texts.readings, strict=True):
            after, losses, unigram_losses = reader.read(before, pieces)
            readings.append(after)
            features[:, LOSS] += losses / len(self._readers)
            features[:, UNIGRAM] += unigram_losses / len(self._readers)
        return Texts(np.array(list(own), _TEXT), readings, features, np.array(keys)), settled

    def known_share(self, text: str) -> float:
        return max((reader.known_share(text) for reader in self._readers), default=1)

    def release_all_but(self, texts: Texts) -> None:
        for reader, readings in zip(self._readers, texts.readings, strict=True):
            if reader.is_crowded:
                reader.keep(readings)
