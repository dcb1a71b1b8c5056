"""Count the words of a text on the executors.

Each partition counts its words and sends them, by their hash, to buckets. Each bucket adds up its counts and passes
only its most frequent words to the driver. One more bucket collects the sizes of the partitions.
"""

from __future__ import annotations

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from manystream.cluster.text import MARKS, Block
from manystream.lm.text.reading import END, UNKNOWN

if TYPE_CHECKING:
    from pyspark import RDD

_MAX_BUCKETS = 64
_SPARE_WORDS = 1000  # that a bucket keeps beyond twice its share of the vocabulary

# A word's first use (a number that sorts in the text's order), the word, and its count. A plain tuple pickles faster.
_Entry: TypeAlias = tuple[int, str, int]


class WordCounts(NamedTuple):
    """The words of a text, how often each occurs, and how the text lies in its RDD."""

    words: list[str]  # END, UNKNOWN, and then the others in order of first use
    counts: np.ndarray
    partition_tokens: list[int]

    @property
    def tokens(self) -> int:
        return sum(self.partition_tokens)

    @property
    def checksum(self) -> int:
        """A checksum of the length and the highest counts. Which rare words are left out depends on the partitions."""
        highest_counts = np.sort(self.counts[len(MARKS) :])[-_SPARE_WORDS:]
        return zlib.crc32(np.append(highest_counts, self.tokens).tobytes())


class _PartitionSize(NamedTuple):
    partition: int
    tokens: int
    sentences: int


def _count_partition(buckets: int, partition: int, blocks: Iterable[Block]) -> Iterator[tuple[int, Any]]:
    """Yield each bucket's number with its entries. The bucket numbered `buckets` gets the partition's size."""
    counts: Counter[str] = Counter()
    for block in blocks:
        words = block.words()
        block_counts = np.bincount(block.ids, minlength=len(words)).tolist()
        counts.update(dict(zip(words, block_counts, strict=True)))
    yield buckets, _PartitionSize(partition, counts.total(), counts[END])
    counts.pop(END, None)
    counts.pop(UNKNOWN, None)
    entries_by_bucket: dict[int, list[_Entry]] = defaultdict(list)
    for order, (word, count) in enumerate(counts.items()):
        first_use = partition << 32 | order
        entries_by_bucket[zlib.crc32(word.encode()) % buckets].append((first_use, word, count))
    yield from entries_by_bucket.items()


def _merge_bucket(buckets: int, kept_words: int, record: tuple[int, Iterable[Any]]) -> tuple[int, list[Any]]:
    """Return a bucket's number with the entries of its most frequent words, or with the partitions' sizes in order."""
    bucket, contributions = record
    if bucket == buckets:
        return bucket, sorted(contributions)
    counts: Counter[str] = Counter()
    first_uses: dict[str, int] = {}
    for entries in contributions:
        for first_use, word, count in entries:
            counts[word] += count
            first_uses[word] = min(first_use, first_uses.get(word, first_use))
    return bucket, [(first_uses[word], word, count) for word, count in counts.most_common(kept_words)]


def count_words(blocks: RDD[Block], max_words: int) -> WordCounts:
    """Count a text's words. Those far below the `max_words` most frequent count as UNKNOWN, to spare the driver."""
    buckets = min(_MAX_BUCKETS, blocks.getNumPartitions())
    kept_words = 2 * max_words // buckets + _SPARE_WORDS
    grouped = blocks.mapPartitionsWithIndex(partial(_count_partition, buckets)).groupByKey(buckets)
    by_bucket = dict(grouped.map(partial(_merge_bucket, buckets, kept_words)).collect())
    sizes: list[_PartitionSize] = by_bucket.pop(buckets, [])
    entries: list[_Entry] = sorted(entry for bucket_entries in by_bucket.values() for entry in bucket_entries)

    words = [word for _, word, _ in entries]
    counts = [count for _, _, count in entries]
    partition_tokens = [size.tokens for size in sizes]
    end_count = sum(size.sentences for size in sizes)
    unknown_count = sum(partition_tokens) - end_count - sum(counts)
    return WordCounts([*MARKS, *words], np.array([end_count, unknown_count, *counts], np.int64), partition_tokens)
