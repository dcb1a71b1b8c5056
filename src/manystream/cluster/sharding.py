"""Send each worker its shard of the training text, and all of the validation text, through a Spark shuffle."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from manystream.cluster.text import Block
from manystream.lm.text.corpus import Corpus, with_unknown_id
from manystream.lm.text.vocabulary import END_ID, Vocabulary
from manystream.runtime.errors import InputError

if TYPE_CHECKING:
    from pyspark import RDD, Broadcast

_TRAIN = 0
_VALID = 1
_HELD_OUT = -1  # in place of the number of a copy
_LONGEST_KEPT_WHOLE = 256  # tokens; a longer sentence may be divided between shards
_MAX_HELD_OUT_SPANS = 16
_MIN_SPAN_TOKENS = 500

# The key (worker, _TRAIN or _VALID, and two numbers that sort in the text's order), and the bytes of int32 word ids.
ShardRecord: TypeAlias = tuple[tuple[int, int, int, int], bytes]


class Sharding(NamedTuple):
    """How a text is divided. Copy c of the model trains on the c-th stretch of it, which goes to each of its parts."""

    vocabulary: Broadcast[Vocabulary]
    partition_tokens: list[int]
    held_out: int  # tokens of the training text to validate on
    copies: int
    parts: int

    def shards(self, train: RDD[Block], valid: RDD[Block] | None) -> RDD[ShardRecord]:
        """Return an RDD with a partition for each worker, which `receive_shard` reads."""
        records = train.mapPartitionsWithIndex(self._route_training_text)
        if valid is not None:
            records = records.union(valid.mapPartitionsWithIndex(self._route_validation_text))
        return records.repartitionAndSortWithinPartitions(self.copies * self.parts, lambda key: key[0])

    def _codes(self, block: Block) -> np.ndarray:
        """Return a block's tokens in the vocabulary's numbering. Words outside it are marked as unseen."""
        return self.vocabulary.value.codes(block.words())[block.ids]

    def _route_training_text(self, partition: int, blocks: Iterable[Block]) -> Iterator[ShardRecord]:
        offset = sum(self.partition_tokens[:partition])
        for block in blocks:
            codes = self._codes(block)
            destinations = self._destinations(codes, offset)
            run_starts = np.flatnonzero(np.diff(destinations, prepend=_HELD_OUT - 1)).tolist()
            for start, end in pairwise([*run_starts, len(codes)]):
                yield from self._records(int(destinations[start]), (0, offset + start), codes[start:end])
            offset += len(codes)

    def _route_validation_text(self, partition: int, blocks: Iterable[Block]) -> Iterator[ShardRecord]:
        for number, block in enumerate(blocks):
            yield from self._records(_HELD_OUT, (partition, number), self._codes(block))

    def _destinations(self, codes: np.ndarray, offset: int) -> np.ndarray:
        """Return for each token the copy that trains on it, or _HELD_OUT. The first is token `offset` of the text."""
        total = sum(self.partition_tokens)
        indices = np.arange(len(codes))
        sentence_starts = np.maximum.accumulate(np.where(np.roll(codes, 1) == END_ID, indices, 0))
        # A token goes where the start of its sentence goes.
        positions = offset + np.where(indices - sentence_starts < _LONGEST_KEPT_WHOLE, sentence_starts, indices)
        # The text is cut into `spans` equal stretches, and the middle of each is held out.
        spans = min(_MAX_HELD_OUT_SPANS, max(1, self.held_out // _MIN_SPAN_TOKENS))
        is_held_out = np.abs(positions * spans % total - total // 2) < self.held_out // 2
        return np.where(is_held_out, _HELD_OUT, positions * self.copies // total)

    def _records(self, copy: int, order: tuple[int, int], codes: np.ndarray) -> Iterator[ShardRecord]:
        """Address tokens to the parts of a copy. Validation text goes to all, with its unseen words still marked."""
        if copy == _HELD_OUT:
            role = _VALID
            workers = range(self.copies * self.parts)
        else:
            role = _TRAIN
            workers = range(copy * self.parts, (copy + 1) * self.parts)
            codes = with_unknown_id(codes, self.vocabulary.value)
        for worker in workers:
            yield (worker, role, *order), codes.tobytes()


def _role_of(record: ShardRecord) -> int:
    (_, role, _, _), _ = record
    return role


def receive_shard(records: Iterator[ShardRecord]) -> tuple[Corpus, Corpus | None]:
    """Return a worker's training text, and the validation text if there is any."""
    corpora = {}
    for role, role_records in groupby(records, _role_of):
        corpora[role] = Corpus((np.frombuffer(content, np.int32) for _, content in role_records), "the text")
    if _TRAIN not in corpora:
        raise InputError("the text is too short to give every worker some; lower --workers")
    return corpora[_TRAIN], corpora.get(_VALID)
