"""N-grams as estimation and the ARPA reader make them: sorted arrays, one set for each order."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from manystream.kernels.ngram import Trie
from manystream.runtime.errors import OptionError

MOST_ENTRIES = 2**31 - 1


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


def as_trie(levels: Sequence[Level]) -> Trie:
    starts = np.cumsum([0, *(len(level.keys) for level in levels)]).tolist()
    if starts[-1] > MOST_ENTRIES:
        raise OptionError(f"a model holds {MOST_ENTRIES:,} n-grams at most, and this has {starts[-1]:,}; prune it")
    width, prefixes = len(levels[0].keys), starts[-2]
    words, children = np.empty(starts[-1], np.int32), np.full(prefixes + 1, width, np.int32)
    for level, (start, stop) in zip(levels, pairwise(starts), strict=True):
        np.remainder(level.keys, width, out=words[start:stop], casting="unsafe")
    for level, (start, stop) in zip(levels[1:], pairwise(starts), strict=False):
        children[start + 1 : stop + 1] = stop + np.bincount(level.keys // width, minlength=stop - start).cumsum()
    scores = np.concatenate([level.scores for level in levels], dtype=np.float32)
    backoffs = np.concatenate([[], *(level.backoffs for level in levels[:-1])], dtype=np.float32)
    return Trie(words, scores, backoffs, children, len(levels) - 1)
