"""An n-gram model as a predictor. Its trie takes 16 bytes an entry, and 8 in the highest order."""

import zlib
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from manystream.kernels.arpa import Entries
from manystream.kernels.ngram import UNSEEN_SCORE, Trie
from manystream.kernels.ngram import cpu as look_up
from manystream.lm.histories import States, with_capacity
from manystream.lm.predictor import LN_10, Predictor
from manystream.lm.text.corpus import Corpus, with_unknown_id
from manystream.lm.text.tokenizer import Tokenizer
from manystream.lm.text.vocabulary import END_ID, Vocabulary

_BLOCK_TOKENS = 1 << 17


class NgramPredictor(Predictor):
    """`<s>` takes the id after the vocabulary's last."""

    unseen_loss = -UNSEEN_SCORE * LN_10

    def __init__(self, vocabulary: Vocabulary, tokenizer: Tokenizer, trie: Trie) -> None:
        self.vocabulary, self.tokenizer, self.trie, self.reach = vocabulary, tokenizer, trie, trie.reach
        self.start_context = np.full(trie.reach, -1, np.int32)
        self.start_context[:1] = len(vocabulary)

    @cached_property
    def spans(self) -> list[range]:
        """The places of each order's entries."""
        spans = [range(len(self.vocabulary) + 1)]
        for _ in range(self.reach):
            spans.append(range(spans[-1].stop, int(self.trie.children[spans[-1].stop])))
        return spans

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(int(np.count_nonzero(~np.isnan(self.trie.scores[own.start : own.stop]))) for own in self.spans)

    @cached_property
    def fingerprint(self) -> int:
        return zlib.crc32(self.trie.scores[: len(self.vocabulary)].data, len(self.trie.words) + self.reach)

    def _read(self, codes: np.ndarray) -> np.ndarray:
        return (
            look_up.sentences(self.trie, self.start_context, with_unknown_id(codes, self.vocabulary), END_ID) * -LN_10
        )

    def sentences(self, codes: np.ndarray, ends: np.ndarray, share: bool = False) -> np.ndarray:
        return self._read(codes)

    def running(self, corpus: Corpus, adaptation: float = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for start in range(0, len(corpus), _BLOCK_TOKENS):
            lead, stop = min(start, self.reach + 1), min(start + _BLOCK_TOKENS, len(corpus))
            yield np.arange(start, stop), self._read(corpus.read(slice(start - lead, stop)))[lead:]

    def states(self) -> States:
        return _Contexts(self)

    def word_losses(self) -> np.ndarray:
        return self.trie.scores[: len(self.vocabulary)] * -LN_10

    def entries(self, order: int, span: range) -> Entries:
        """Return the n-grams at these places, which are all of one order."""
        trie, places = self.trie, np.arange(span.start, span.stop, dtype=np.int32)
        places = places[~np.isnan(trie.scores[places])]
        scores = trie.scores[places]
        backoffs = trie.backoffs[places] if order <= self.reach else np.zeros_like(scores)
        columns = [trie.words[places]]
        for _ in range(order - 1):
            places = (np.searchsorted(trie.children, places, side="right") - 1).astype(np.int32)
            columns.append(trie.words[places])
        return Entries(np.stack(columns[::-1], axis=1), scores, backoffs)


class _Contexts(States):
    def __init__(self, table: NgramPredictor) -> None:
        self._table, self._contexts = table, table.start_context[None].copy()

    def reserve(self, slots: int) -> None:
        self._contexts = with_capacity(self._contexts, slots)

    def _step(self, slots: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return look_up.step(self._table.trie, self._contexts[slots], with_unknown_id(codes, self._table.vocabulary))

    def advance(self, parents: np.ndarray, codes: np.ndarray, slots: np.ndarray) -> None:
        _, following = self._step(parents, codes)
        following[codes == END_ID] = self._table.start_context
        self._contexts[slots] = following

    def losses(self, slots: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return self._step(slots, codes)[0] * -LN_10

    def all_losses(self, slots: np.ndarray) -> np.ndarray:
        ids = np.arange(len(self._table.vocabulary), dtype=np.int32)
        return np.reshape([self.losses(np.full(len(ids), slot), ids) for slot in slots], (len(slots), len(ids)))

    def export(self, slots: np.ndarray) -> list[np.ndarray]:
        return [self._contexts[slots]]

    def restore(self, slots: np.ndarray, arrays: Iterator[np.ndarray]) -> None:
        self._contexts[slots] = next(arrays)
