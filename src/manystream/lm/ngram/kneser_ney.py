"""Interpolated modified Kneser-Ney estimation (Chen and Goodman 1998), by sorting in memory.

P(w | h) = (a(hw) − D(a(hw))) / Σ a(h·) + γ(h) · P(w | h without its first word). The adjusted count a is the
number of distinct words seen before an n-gram; at the top order, and after <s>, it is the plain count.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from manystream.kernels.arpa import IMPOSSIBLE
from manystream.lm.ngram.levels import Level
from manystream.lm.text.vocabulary import END_ID

FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)


class _Counted(NamedTuple):
    keys: np.ndarray
    counts: np.ndarray
    suffixes: np.ndarray  # the place of the last n − 1 words in the order below


def _sorted_with_order(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorting values is several times faster than `argsort`, so the index rides in the low bits if it fits."""
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        order = np.argsort(keys)
        return keys[order], order
    packed = keys << bits | np.arange(len(keys))
    packed.sort()
    return packed >> bits, packed & ((1 << bits) - 1)


def _count(ids: np.ndarray, width: int, order: int) -> list[_Counted]:
    is_first = np.append(True, ids[:-1] == END_ID)
    counted = [_Counted(np.arange(width), np.bincount(ids, minlength=width), np.zeros(width, np.int32))]
    places = ids  # of the n-gram that ends at each token; −1 if the sentence, with its <s>, is shorter so far
    for n in range(2, order + 1):
        prefixes = np.where(is_first, width - 1 if n == 2 else -1, np.roll(places, 1))
        tokens = np.flatnonzero(prefixes >= 0)
        keys, ranks = _sorted_with_order(prefixes[tokens].astype(np.int64) * width + ids[tokens])
        is_new, tokens = np.diff(keys, prepend=-1) != 0, tokens[ranks]
        firsts = np.flatnonzero(is_new)
        counted.append(_Counted(keys[firsts], np.diff(firsts, append=len(keys)), places[tokens[firsts]]))
        places = np.full(len(ids), -1, np.int32)
        places[tokens] = is_new.cumsum(dtype=np.int32) - 1
    return counted


def discounts(adjusted: np.ndarray) -> np.ndarray | None:
    """For adjusted counts of 1, 2 and 3 or more. None where the text is too small or regular to give them."""
    seen = np.bincount(np.minimum(adjusted, 5), minlength=5)[1:5]
    if not seen[:3].all():
        return None
    counts = np.arange(1, 4)
    found = counts - (counts + 1) * seen[0] / (seen[0] + 2 * seen[1]) * seen[1:] / seen[:3]
    return found if (found > 0).all() else None


def estimate(ids: np.ndarray, words: int, cutoffs: Sequence[int], on_fallback: Callable[[int], None]) -> list[Level]:
    """An n-gram seen no more than cutoffs[n − 1] times is dropped, and its mass goes to the lower order."""
    width, levels = words + 1, list[Level]()
    counted = _count(ids, width, len(cutoffs))
    lower, renumbered = np.array([1 / words]), np.zeros(1, np.int64)
    kept_below = np.ones(1, bool)
    for n, ((keys, counts, suffixes), cutoff) in enumerate(zip(counted, cutoffs, strict=True), 1):
        adjusted = counts
        if n < len(counted):  # nothing is seen before <s>, so only those n-grams have no left neighbour
            neighbours = np.bincount(counted[n].suffixes, minlength=len(keys))
            adjusted = np.where(neighbours > 0, neighbours, counts)
        if (amounts := discounts(adjusted)) is None:
            on_fallback(n)
            amounts = np.array(FALLBACK_DISCOUNTS)
        prefixes, kept = keys // width, (counts > cutoff) | (n == 1)
        own = (adjusted - np.append(0, amounts)[np.minimum(adjusted, 3)]) * kept
        totals, own_totals = (np.bincount(prefixes, values, len(lower)) for values in (adjusted, own))
        left_over = 1 - own_totals / np.maximum(totals, 1)  # γ
        lower = own / totals[prefixes] + left_over[prefixes] * lower[suffixes]
        if levels:
            levels[-1].backoffs[:] = np.log10(left_over[kept_below].astype(np.float32))
        if cutoff:
            keys = (renumbered[prefixes] * width + keys % width)[kept]
        scores = np.minimum(np.log10(lower[kept].astype(np.float32)), 0)
        levels.append(Level(keys, scores, np.zeros(len(keys), np.float32)))
        kept_below, renumbered = kept, kept.cumsum() - 1
    levels[0].scores[words] = IMPOSSIBLE
    return levels
