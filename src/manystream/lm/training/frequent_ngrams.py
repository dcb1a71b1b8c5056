"""Choose the n-grams that get vectors: the most frequent in the training text."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from manystream.kernels.ngram_keys import HISTORY, ORDERS, SLICES
from manystream.kernels.ngram_keys.cpu import keys_of
from manystream.lm.text.corpus import Corpus
from manystream.runtime.threads import map_in_order

# A longer text is sampled, which bounds the memory. The n-grams that fill a table are frequent enough to show.
_MOST_COUNTED_TOKENS = 1 << 25
_RUN_TOKENS = 1 << 17
_MOST_THREADS = 3


def _histories(corpus: Corpus) -> Iterator[np.ndarray]:
    """Yield the history after each token, in runs that are spread evenly over the text."""
    stride = max(_RUN_TOKENS, math.ceil(_RUN_TOKENS * len(corpus) / _MOST_COUNTED_TOKENS))
    for start in range(0, len(corpus), stride):
        ids = corpus.read(np.arange(start + 1 - HISTORY, min(start + _RUN_TOKENS, len(corpus))))
        yield sliding_window_view(ids, HISTORY)[:, ::-1]


def _repeated(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the keys that occur more than once, and their counts. The vector of any other would never be used."""
    keys.sort()
    repeats = keys[1:][keys[1:] == keys[:-1]]
    firsts = np.flatnonzero(np.diff(repeats, prepend=-1))
    return repeats[firsts], 1 + np.diff(firsts, append=len(repeats))


def frequent_ngrams(corpus: Corpus, most: int, threads: int) -> np.ndarray:
    """Return up to `most` keys, in order."""

    def count(order: int) -> tuple[np.ndarray, np.ndarray]:
        position = ORDERS.index(order)
        keys = np.empty(min(len(corpus), _MOST_COUNTED_TOKENS), np.int64)
        filled = 0
        for histories in _histories(corpus):
            keys[filled : filled + len(histories)] = keys_of(histories)[:, position]
            filled += len(histories)
        repeated, counts = _repeated(keys[:filled])
        return repeated // SLICES, counts

    orders = sorted(set(ORDERS))
    hashes_and_counts = dict(zip(orders, map_in_order(count, orders, min(threads, _MOST_THREADS)), strict=True))
    keys = np.concatenate([hashes_and_counts[order][0] * SLICES + position for position, order in enumerate(ORDERS)])
    counts = np.concatenate([hashes_and_counts[order][1] for order in ORDERS])
    return np.sort(keys[np.argsort(-counts, kind="stable")[:most]])  # a tie goes to the lower order
