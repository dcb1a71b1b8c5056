"""An n-gram model as a predictor."""

import zlib
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from manystream.kernels.ngram import UNSEEN_SCORE, PackedTrie, ProbingTables, Steps, Table, Trie
from manystream.kernels.ngram.cpu import LookUp
from manystream.kernels.ngram.packing import unpacked
from manystream.lm.histories import States
from manystream.lm.ngram.quantising import NAN_CODE, plain_trie
from manystream.lm.predictor import LN_10, Predictor
from manystream.lm.text.corpus import Corpus, with_unknown_id
from manystream.lm.text.tokenizer import Tokenizer
from manystream.lm.text.vocabulary import END_ID, Vocabulary
from manystream.runtime.buffers import with_capacity
from manystream.runtime.errors import InputError
from manystream.runtime.spill import blocks_of
from manystream.runtime.threads import map_in_order


class NgramPredictor(Predictor):
    """Looks words up in a `table`, in which `<s>` has the id after the vocabulary's last."""

    unseen_loss = -UNSEEN_SCORE * LN_10

    def __init__(self, vocabulary: Vocabulary, tokenizer: Tokenizer, table: Table, threads: int = 1) -> None:
        self.vocabulary = vocabulary
        self.tokenizer = tokenizer
        self.table = table
        self.threads = threads
        self.reach = table.reach
        self.look_up = LookUp(table)
        self.start_context = np.full(table.reach, -1, np.int32)
        self.start_context[:1] = len(vocabulary)

    def with_table(self, table: Table) -> "NgramPredictor":
        """Return a model of the same words with other n-grams."""
        return NgramPredictor(self.vocabulary, self.tokenizer, table, self.threads)

    def listing_table(self) -> Trie | PackedTrie:
        """Return the table. Raises InputError if its n-grams cannot be listed."""
        if isinstance(self.table, ProbingTables):
            raise InputError(
                "a KenLM probing file keeps only hashes of its n-grams, so it can score text but cannot be converted, "
                "pruned, merged or saved in a mixture; give the ARPA file that it was built from"
            )
        return self.table

    def as_trie(self) -> Trie:
        """Return the n-grams in the plain format."""
        table = self.listing_table()
        return table if isinstance(table, Trie) else plain_trie(table, self.spans)

    @cached_property
    def spans(self) -> list[range]:
        """The indices of each order's entries in the trie."""
        children = self.listing_table().children
        spans = [range(len(self.vocabulary) + 1)]
        for _ in range(self.reach):
            start = spans[-1].stop
            stop = children[start] if isinstance(children, np.ndarray) else unpacked(children, start, start + 1)[0]
            spans.append(range(start, int(stop)))
        return spans

    @cached_property
    def counts(self) -> tuple[int, ...]:
        """The number of n-grams of each order."""
        if isinstance(self.table, ProbingTables):
            return self.table.counts
        counts = [len(self.spans[0])]
        first = 0 if isinstance(self.table, Trie) else counts[0]  # the entry that the scores start with
        for span in self.spans[1:]:
            blocks = blocks_of(self.table.scores[span.start - first : span.stop - first])
            bare = sum(np.count_nonzero(block == NAN_CODE if first else np.isnan(block)) for block in blocks)
            counts.append(len(span) - int(bare))
        return tuple(counts)

    @cached_property
    def _unigram_scores(self) -> np.ndarray:
        ids = np.arange(len(self.vocabulary))
        return self.look_up.step(np.full((len(ids), self.reach), -1, np.int32), ids).scores.astype(np.float32)

    @cached_property
    def fingerprint(self) -> int:
        size = self.table.data.size if isinstance(self.table, ProbingTables) else self.spans[-1].stop
        return zlib.crc32(self._unigram_scores.data, (size + self.reach) % 2**32)

    def word_losses(self) -> np.ndarray:
        return self._unigram_scores * -LN_10

    def with_word_offsets(self, offsets: np.ndarray) -> "NgramPredictor":
        """Return a model in which each word's score is higher by its offset, in any context. The last is `<s>`'s."""
        if isinstance(self.table, ProbingTables):
            return self.with_table(self.table._replace(word_offsets=self.table.word_offsets + offsets))
        trie = self.as_trie()
        return self.with_table(trie._replace(scores=trie.scores + offsets[trie.words]))

    def _losses(self, codes: np.ndarray, threads: int) -> np.ndarray:
        scores = self.look_up.sentences(self.start_context, with_unknown_id(codes, self.vocabulary), END_ID, threads)
        scores *= -LN_10
        return scores

    def sentences(self, codes: np.ndarray, ends: np.ndarray, share: bool = False) -> np.ndarray:
        return self._losses(codes, self.threads)

    def read_through(
        self, blocks: Iterator[np.ndarray], name: str, adaptation: float = 0
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        def with_history() -> Iterator[tuple[np.ndarray, int]]:
            history = np.empty(0, np.int32)
            for block in blocks:
                codes = np.concatenate([history, block])
                yield codes, len(history)
                history = codes[-self.reach - 1 :]

        def score(item: tuple[np.ndarray, int]) -> tuple[np.ndarray, np.ndarray]:
            codes, first = item
            return codes[first:], self._losses(codes, 1)[first:]

        return map_in_order(score, with_history(), self.threads)

    def running(self, corpus: Corpus, adaptation: float = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        start = 0
        for codes, losses in self.read_through(corpus.blocks(), corpus.name):
            yield np.arange(start, start + len(codes)), losses
            start += len(codes)

    def states(self, for_search: bool = False) -> States:
        return _Contexts(self)


class _Contexts(States):
    """The context of each history in a pool."""

    def __init__(self, model: NgramPredictor) -> None:
        self._model = model
        self._contexts = model.start_context[None].copy()

    def reserve(self, slots: int) -> None:
        self._contexts = with_capacity(self._contexts, slots)

    def _step(self, slots: np.ndarray, codes: np.ndarray) -> Steps:
        return self._model.look_up.step(self._contexts[slots], with_unknown_id(codes, self._model.vocabulary))

    def advance(self, parents: np.ndarray, codes: np.ndarray, slots: np.ndarray) -> None:
        following = self._step(parents, codes).contexts
        following[codes == END_ID] = self._model.start_context
        self._contexts[slots] = following

    def losses(self, slots: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return self._step(slots, codes).scores * -LN_10

    def all_losses(self, slots: np.ndarray) -> np.ndarray:
        ids = np.arange(len(self._model.vocabulary), dtype=np.int32)
        rows = [self.losses(np.full(len(ids), slot), ids) for slot in slots]
        return np.reshape(rows, (len(slots), len(ids)))

    def export(self, slots: np.ndarray) -> list[np.ndarray]:
        return [self._contexts[slots]]

    def restore(self, slots: np.ndarray, arrays: Iterator[np.ndarray]) -> None:
        self._contexts[slots] = next(arrays)
