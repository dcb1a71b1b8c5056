"""An n-gram model as sorted arrays, 16 bytes an entry, searched for many words at once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from manystream.lm.predictor import LN_10, Histories, Predictor, with_room
from manystream.lm.text.corpus import Corpus, as_known
from manystream.lm.text.tokenizer import Tokenizer
from manystream.lm.text.vocabulary import END_ID, Vocabulary

_BLOCK_TOKENS = 1 << 17


class Level(NamedTuple):
    """The n-grams of one order. `<s>` takes the id after the vocabulary's last, so there are `width` ids."""

    keys: np.ndarray  # ascending: the place of the first n − 1 words in the level below × width + the last word
    scores: np.ndarray  # log10; NaN for an entry that is only a prefix of longer ones
    backoffs: np.ndarray


def find(level: Level, width: int, prefixes: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """The place of each prefix followed by its word, or −1."""
    places, asked = np.full(len(ids), -1, np.int64), np.flatnonzero((prefixes >= 0) & (ids >= 0))
    if len(level.keys):
        keys = prefixes[asked].astype(np.int64) * width + ids[asked]
        order = np.argsort(keys)  # ascending queries stay in cache
        keys, asked = keys[order], asked[order]
        nearest = np.minimum(np.searchsorted(level.keys, keys), len(level.keys) - 1)
        places[asked] = np.where(level.keys[nearest] == keys, nearest, -1)
    return places


def _values(array: np.ndarray, places: np.ndarray, default: float) -> np.ndarray:
    return np.where(places >= 0, array[places], default) if len(array) else np.full(len(places), default)


class NgramPredictor(Predictor):
    unseen_loss = 100 * LN_10  # KenLM's figure for a file with no <unk>

    def __init__(self, vocabulary: Vocabulary, tokenizer: Tokenizer, levels: Sequence[Level]) -> None:
        self.vocabulary, self.tokenizer, self.levels = vocabulary, tokenizer, levels
        self.start_id, self.width, self.reach = len(vocabulary), len(vocabulary) + 1, len(levels) - 1

    def losses(self, contexts: Sequence[np.ndarray], places: Sequence[np.ndarray]) -> np.ndarray:
        """From each order's place of the words before a token, and of those up to it.

        score(w | h) is the entry's if there is one, and backoff(h) + score(w | h without its first word) if not.
        """
        scores = _values(self.levels[0].scores, places[0], -self.unseen_loss / LN_10).astype(np.float64)
        for below, level, context, place in zip(self.levels, self.levels[1:], contexts, places[1:], strict=False):
            own = _values(level.scores, place, np.nan)
            scores = np.where(np.isnan(own), scores + _values(below.backoffs, context, 0), own)
        return scores * -LN_10

    def _read(self, codes: np.ndarray, is_first: np.ndarray) -> np.ndarray:
        ids = as_known(codes, self.vocabulary)
        contexts: list[np.ndarray] = []
        places = [ids]
        for level in self.levels[1:]:
            contexts.append(np.where(is_first, -1 if contexts else self.start_id, np.roll(places[-1], 1)))
            places.append(find(level, self.width, contexts[-1], ids))
        return self.losses(contexts, places)

    def sentences(self, codes: np.ndarray, ends: np.ndarray, share: bool = False) -> np.ndarray:
        return self._read(codes, np.roll(codes, 1) == END_ID)

    def running(self, corpus: Corpus, adaptation: float = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for start in range(0, len(corpus), _BLOCK_TOKENS):
            lead, stop = min(start, len(self.levels)), min(start + _BLOCK_TOKENS, len(corpus))
            codes = corpus.read(slice(start - lead, stop))
            yield np.arange(start, stop), self._read(codes, np.append(True, codes[:-1] == END_ID))[lead:]

    def histories(self) -> Histories:
        return _NgramHistories(self)

    def word_losses(self) -> np.ndarray:
        return self.levels[0].scores[:-1] * -LN_10

    def spelled(self, order: int, span: slice) -> np.ndarray:
        """The word ids of some entries, a row for each."""
        ids, places = [], span
        for level in reversed(self.levels[:order]):
            places, last = np.divmod(level.keys[places], self.width)
            ids.append(last)
        return np.stack(ids[::-1], axis=1, dtype=np.int32)


class _NgramHistories(Histories):
    """A state is the place of its last word, last two words and so on."""

    def __init__(self, table: NgramPredictor) -> None:
        self._table, self._size = table, 1
        self._contexts = np.full((1, len(table.levels) - 1), -1, np.int32)
        self._contexts[0, :1] = table.start_id

    def reset(self) -> None:
        self._size = 1

    def _places(self, contexts: np.ndarray, codes: np.ndarray) -> list[np.ndarray]:
        table, ids = self._table, as_known(codes, self._table.vocabulary)
        pairs = zip(table.levels[1:], contexts, strict=False)
        return [ids, *(find(level, table.width, context, ids) for level, context in pairs)]

    def extend(self, states: np.ndarray, codes: np.ndarray) -> np.ndarray:
        first, self._size = self._size, self._size + len(states)
        self._contexts = with_room(self._contexts, self._size)
        if self._contexts.shape[1]:
            self._contexts[first : self._size] = np.transpose(self._places(self._contexts[states].T[:-1], codes))
        return np.arange(first, self._size)

    def losses(self, states: np.ndarray, codes: np.ndarray) -> np.ndarray:
        contexts = self._contexts[states].T
        return self._table.losses(list(contexts), self._places(contexts, codes))
