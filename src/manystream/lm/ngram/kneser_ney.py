"""Estimate an interpolated modified Kneser-Ney model from counts on disk, one order at a time.

Every file is read and written from start to end, a block at a time, so memory does not grow with the text. Each
n-gram's numbers are computed from whole counts alone, so they do not depend on the blocks or on the threads.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from manystream.kernels.arpa import IMPOSSIBLE
from manystream.kernels.counting.windows import group_rows
from manystream.kernels.kneser_ney.cpu import interpolate, link_extensions
from manystream.kernels.ngram import Trie
from manystream.lm.ngram.buckets import BucketFile
from manystream.lm.ngram.counting import CountedOrder, NumberedText, Resources, count_ngrams
from manystream.lm.ngram.levels import check_entry_count
from manystream.runtime.progress import Progress
from manystream.runtime.spill import SpillFile, check_free_space
from manystream.runtime.threads import map_in_order

FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)

_COUNTING_SHARE = 0.6  # of the time, for the progress bar


@dataclass(frozen=True)
class Smoothing:
    """The choices that decide a model's numbers."""

    cutoffs: Sequence[int]  # an n-gram seen no more than cutoffs[n − 1] times is dropped. Their number is the order
    fallback_discounts: Sequence[float] = FALLBACK_DISCOUNTS
    # The 1-grams are interpolated with a uniform distribution over at least this many words.
    least_vocabulary: int = 0
    # If given, there is no such interpolation, and this word gets all that the discounts leave over, as in SRILM.
    left_over_word: int | None = None


def discounts_from(counts_of_counts: np.ndarray) -> np.ndarray | None:
    """Return the discounts for adjusted counts of 1, 2, and 3 or more, or None if the text is too small or regular.

    `counts_of_counts` says how many n-grams have an adjusted count of 1, 2, 3 and 4.
    """
    if not counts_of_counts[:3].all():
        return None
    n_1, n_2 = counts_of_counts[:2]
    counts = np.arange(1, 4)
    discounts = counts - (counts + 1) * n_1 / (n_1 + 2 * n_2) * counts_of_counts[1:] / counts_of_counts[:3]
    return discounts if (discounts > 0).all() else None


def _log10(probabilities: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.clip(np.log10(probabilities), IMPOSSIBLE, 0)


class _Span(NamedTuple):
    """Some n-grams of one order, with their run of items in a file that has a varying number for each."""

    ngrams: slice
    counts: np.ndarray
    items: slice


def _spans(counts: SpillFile, length: int, block: int) -> Iterator[_Span]:
    """Cut `length` n-grams into runs of about `block` items. `counts` has each one's number, perhaps negated."""
    first_item = 0
    for top in range(0, length, block):
        sizes = np.abs(counts.read(top, min(top + block, length)))
        total = int(sizes.sum(dtype=np.int64))
        cuts = [0, len(sizes)]
        if total > 2 * block:
            cuts[1:1] = np.unique(np.searchsorted(sizes.cumsum(dtype=np.int64), range(block, total, block))).tolist()
        for first, stop in pairwise(cuts):
            items = int(sizes[first:stop].sum(dtype=np.int64))
            yield _Span(slice(top + first, top + stop), sizes[first:stop], slice(first_item, first_item + items))
            first_item += items


def _read(file: SpillFile, span: slice) -> np.ndarray:
    return file.read(span.start, span.stop)


class _Estimator:
    """Builds the trie's four arrays in temporary files."""

    def __init__(self, text: NumberedText, smoothing: Smoothing, resources: Resources, progress: Progress) -> None:
        self._text = text
        self._smoothing = smoothing
        self._resources = resources
        self._progress = progress
        self._block = resources.block_rows(len(text.corpus), len(smoothing.cutoffs))
        self._words = self._new_file(np.int32)
        self._scores = self._new_file(np.float32)
        self._backoffs = self._new_file(np.float32)
        self._children = self._new_file(np.int32)

    def _new_file(self, dtype: type, values: np.ndarray | None = None) -> SpillFile:
        file = SpillFile(dtype, self._resources.folder)
        if values is not None:
            file.append(values)
        return file

    def _discounts(self, order: int, counts_of_counts: np.ndarray) -> np.ndarray:
        discounts = discounts_from(counts_of_counts)
        if discounts is None:
            fallback = tuple(self._smoothing.fallback_discounts)
            self._progress.say(f"too few {order}-grams to estimate discounts: using {fallback}")
            return np.array(fallback, float)
        return discounts

    def _add_unigrams(self, level: CountedOrder) -> SpillFile:
        """Write the 1-grams, and return their probabilities. `level` is changed to list every word, seen or not."""
        text = self._text
        width = text.start_id + 1
        seen = _read(level.words, slice(0, len(level.words)))
        adjusted = np.zeros(width, np.int32)
        adjusted[seen] = level.adjusted.read(0, len(seen))
        adjusted[: text.words] = np.abs(adjusted[: text.words])  # a word of the vocabulary is never dropped
        adjusted[text.start_id] = 0  # <s> is never predicted
        fanouts = np.zeros(width, np.int32)
        fanouts[seen[: len(level.fanouts)]] = level.fanouts.read(0, len(level.fanouts))

        discounts = self._discounts(1, np.bincount(np.minimum(np.abs(adjusted), 5), minlength=5)[1:5])
        left_over_word = self._smoothing.left_over_word
        lower = np.zeros(width, np.float32)
        if left_over_word is None:
            lower[:] = 1 / max(text.words, self._smoothing.least_vocabulary)
        else:
            lower[left_over_word] = 1
        probabilities = interpolate(np.array([width], np.int32), adjusted, lower, discounts).probabilities
        self._words.append(np.arange(text.words + 1))
        self._scores.append(np.append(_log10(probabilities[: text.words]), IMPOSSIBLE))
        self._children.append(np.array([text.words + 1]))

        level.adjusted = self._new_file(np.int32, adjusted)
        level.fanouts = self._new_file(np.int32, fanouts)
        self._is_kept_unigram = (np.arange(width) < text.words) | (np.arange(width) == text.start_id)
        return self._new_file(np.float32, probabilities)

    def _suffix_probabilities(self, below: CountedOrder, probabilities: SpillFile, level: CountedOrder) -> SpillFile:
        """Return for each n-gram of `level` the probability of its last word at the order below."""
        starts = np.append(0, level.first_word_counts.cumsum())
        next_index = starts[:-1].astype(np.int32)
        index_bits = self._block.bit_length()
        bucket_count = (len(level.words) >> index_bits) + 1
        buckets = BucketFile(2, self._resources.folder)

        def links() -> Iterator[np.ndarray]:
            # The n-grams that begin with <s> come last, and have no left extensions.
            extended = len(below.adjusted) - int(below.first_word_counts[-1])
            for span in _spans(below.adjusted, extended, self._block):
                first_words = _read(below.extensions, span.items)
                yield link_extensions(_read(probabilities, span.ngrams), span.counts, first_words, next_index)

        def deal(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return group_rows(rows, rows[:, 0] >> index_bits, bucket_count)

        def arrange(bucket: int) -> np.ndarray:
            rows = buckets.read(bucket)
            values = np.empty(len(rows), np.int32)
            values[rows[:, 0] & ((1 << index_bits) - 1)] = rows[:, 1]
            return values.view(np.float32)

        for rows, bounds in map_in_order(deal, links(), self._resources.threads):
            buckets.append(rows, bounds)
        lower = self._new_file(np.float32)
        for values in map_in_order(arrange, range(bucket_count), self._resources.threads):
            lower.append(values)
        buckets.close()
        return lower

    def _add_order(self, order: int, below: CountedOrder, lower: SpillFile, level: CountedOrder) -> SpillFile:
        """Write the n-grams of one order, and the back-offs and children of the order below.

        Return the probabilities of all the n-grams, dropped or not, unless this is the highest order.
        """
        discounts = self._discounts(order, level.counts_of_counts)
        may_drop = self._smoothing.cutoffs[order - 1] > 0 or self._text.words < self._text.start_id

        def smooth(span: _Span) -> tuple[np.ndarray, ...]:
            adjusted = _read(level.adjusted, span.items)
            result = interpolate(span.counts, adjusted, _read(lower, span.items), discounts)
            kept_ngrams: np.ndarray | slice = slice(None)
            kept_contexts: np.ndarray | slice = slice(None)
            if may_drop:
                kept_ngrams = adjusted > 0
                is_unigram = order == 2
                kept_contexts = (
                    self._is_kept_unigram[span.ngrams] if is_unigram else _read(below.adjusted, span.ngrams) > 0
                )
            words = _read(level.words, span.items)[kept_ngrams]
            scores = _log10(result.probabilities[kept_ngrams])
            backoffs = _log10(result.left_over[kept_contexts])
            return result.probabilities, words, scores, backoffs, result.kept[kept_contexts].cumsum(dtype=np.int32)

        all_probabilities = self._new_file(np.float32)
        spans = _spans(below.fanouts, len(below.fanouts), self._block)
        for probabilities, words, scores, backoffs, ends in map_in_order(smooth, spans, self._resources.threads):
            check_entry_count(len(self._words) + len(words), "drop rare n-grams with --cutoffs, or lower --order")
            self._children.append(ends + np.int32(len(self._words)))
            self._backoffs.append(backoffs)
            self._words.append(words)
            self._scores.append(scores)
            if order < len(self._smoothing.cutoffs):
                all_probabilities.append(probabilities)
        return all_probabilities

    def estimate(self) -> Trie:
        progress = self._progress

        def report_counting(done: float) -> None:
            progress.update(_COUNTING_SHARE * done, "counting n-grams")

        levels = count_ngrams(self._text, self._smoothing.cutoffs, self._resources, report_counting)
        total = sum(len(level.words) for level in levels)
        probabilities = self._add_unigrams(levels[0])
        done = 0
        for order, (below, level) in enumerate(pairwise(levels), 2):
            progress.update(_COUNTING_SHARE + (1 - _COUNTING_SHARE) * done / total, f"smoothing the {order}-grams")
            lower = self._suffix_probabilities(below, probabilities, level)
            probabilities.close()
            below.extensions.close()
            probabilities = self._add_order(order, below, lower, level)
            for file in (lower, *below.files):
                file.close()
            done += len(level.words)
        files = self._words, self._scores, self._backoffs, self._children
        words, scores, backoffs, children = (file.mapped() for file in files)
        return Trie(words, scores, backoffs, children, len(levels) - 1, has_suffixes=True)


def disk_bytes(tokens: int, order: int) -> int:
    """Return the disk space that estimation needs for ordinary text: the windows, and the counts beside them."""
    return tokens * (4 * (order + 1) + 8 * (order - 1))


def estimate(text: NumberedText, smoothing: Smoothing, resources: Resources, progress: Progress) -> Trie:
    """Return the model, whose arrays are mapped from temporary files."""
    check_free_space(disk_bytes(len(text.corpus), len(smoothing.cutoffs)), resources.folder)
    return _Estimator(text, smoothing, resources, progress).estimate()
