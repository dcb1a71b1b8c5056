"""Count a text's n-grams on all threads and in bounded memory, by a sample sort of its windows.

The windows are dealt into buckets on disk, between splitters that are drawn from the text. Each bucket is then sorted
in memory, and one pass over the buckets in order gives the counts of every order. `kernels.counting` has the method.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from manystream.kernels.counting.cpu import Counter
from manystream.kernels.counting.windows import Splitters, group_rows, make_windows, sort_windows
from manystream.lm.ngram.buckets import BucketFile
from manystream.lm.ngram.levels import check_entry_count
from manystream.lm.text.corpus import Corpus
from manystream.runtime.spill import SpillFile
from manystream.runtime.threads import map_in_order

_QUICKEST_BLOCK = 1 << 18  # rows; a block of them stays in the processor's caches
_SMALLEST_BLOCK = 1 << 10
_SAMPLES_PER_BUCKET = 64
_COPIES_OF_A_BLOCK = 6  # that each thread may need: keys, sorted rows, results that wait, and an overfull bucket


class Resources(NamedTuple):
    """What an estimation may use."""

    threads: int
    memory: float  # bytes, beside the vocabulary
    folder: str | None = None  # for temporary files

    def block_rows(self, tokens: int, order: int) -> int:
        """Return how many windows or n-grams are worked on at a time.

        A bucket is read in as many pieces as there are blocks, so blocks grow with the root of a huge text.
        """
        wanted = max(_QUICKEST_BLOCK, 32 * math.isqrt(tokens))
        row_bytes = 4 * (order + 1) + 8
        affordable = self.memory / (_COPIES_OF_A_BLOCK * (self.threads + 2) * row_bytes)
        return max(_SMALLEST_BLOCK, int(min(wanted, affordable)))


class CountedOrder:
    """The `Counts` of one order in temporary files, with the statistics that smoothing needs."""

    counts_of_counts: np.ndarray  # how many n-grams have an adjusted count of 1, 2, 3 and 4
    first_word_counts = np.zeros(1, np.int64)  # how many begin with each word; not counted for the 1-grams

    def __init__(self, folder: str | None) -> None:
        self.words = SpillFile(np.int32, folder)
        self.adjusted = SpillFile(np.int32, folder)
        self.fanouts = SpillFile(np.int32, folder)
        self.extensions = SpillFile(np.int32, folder)

    @property
    def files(self) -> tuple[SpillFile, ...]:
        """The files in the order of the fields of `Counts`."""
        return self.words, self.adjusted, self.fanouts, self.extensions


class NumberedText(NamedTuple):
    """A corpus, and the id in the model of each id in the corpus."""

    corpus: Corpus
    ids: np.ndarray
    words: int  # that the model keeps. N-grams with a higher id are counted, and then dropped
    start_id: int  # of <s>, after all the others

    def windows(self, order: int, start: int, count: int, sampling_bits: int = 0) -> np.ndarray:
        """Return the windows of up to `count` tokens from position `start` on."""
        stop = min(start + count, len(self.corpus))
        ids = np.zeros(1 + stop - start + order, np.int32)  # the text is framed by end marks
        with_neighbours = self.corpus.read(slice(max(start - 1, 0), stop + order))
        first = 0 if start else 1
        self.ids.take(with_neighbours, out=ids[first : first + len(with_neighbours)], mode="clip")
        return make_windows(ids, order, self.start_id, sampling_bits)


def _draw_splitters(text: NumberedText, order: int, block: int, threads: int) -> Splitters:
    """Return splitters that give buckets of about `block` windows."""
    sampling_bits = (block // _SAMPLES_PER_BUCKET).bit_length() - 1

    def sample(start: int) -> np.ndarray:
        return text.windows(order, start, block, sampling_bits).copy()

    starts = range(0, len(text.corpus), block)
    samples = sort_windows(np.concatenate(list(map_in_order(sample, starts, threads))), text.start_id + 1)
    spacing = block >> sampling_bits
    return Splitters(samples[spacing::spacing], text.start_id + 1)


def _sorted_windows(
    text: NumberedText, order: int, resources: Resources, report: Callable[[float], None]
) -> Iterator[np.ndarray]:
    """Yield all the windows in sorted order, a bucket at a time."""
    block = resources.block_rows(len(text.corpus), order)
    splitters = _draw_splitters(text, order, block, resources.threads)
    buckets = BucketFile(order + 1, resources.folder)

    def deal(start: int) -> tuple[np.ndarray, np.ndarray]:
        rows = text.windows(order, start, block)
        return group_rows(rows, splitters.buckets_of(rows), splitters.bucket_count)

    def sort(bucket: int) -> np.ndarray:
        return sort_windows(buckets.read(bucket), text.start_id + 1)

    starts = range(0, len(text.corpus), block)
    for index, (rows, bounds) in enumerate(map_in_order(deal, starts, resources.threads)):
        buckets.append(rows, bounds)
        report(index / len(starts) / 3)
    for index, rows in enumerate(map_in_order(sort, range(splitters.bucket_count), resources.threads)):
        yield rows
        report((1 + 2 * index / splitters.bucket_count) / 3)
    buckets.close()


def count_ngrams(
    text: NumberedText, cutoffs: Sequence[int], resources: Resources, report: Callable[[float], None]
) -> list[CountedOrder]:
    """Return the counts of each order up to len(cutoffs). `report` is told the share of the work that is done."""
    order = len(cutoffs)
    counter = Counter(cutoffs, text.words, text.start_id)
    counted = [CountedOrder(resources.folder) for _ in cutoffs]

    def count(rows: np.ndarray) -> None:
        for level, news in zip(counted, counter.add(rows), strict=True):
            for file, values in zip(level.files, news, strict=True):
                file.append(values)
            check_entry_count(len(level.words), "lower --order, or estimate from less text")

    for rows in _sorted_windows(text, order, resources, report):
        if len(rows):
            count(rows)
    count(np.empty((0, order + 1), np.int32))
    for n, level in enumerate(counted, 1):
        level.counts_of_counts = counter.counts_of_counts(n)
        if n > 1:
            level.first_word_counts = counter.first_word_counts(n)
    return counted
