"""Kneser-Ney's interpolation, in NumPy."""

import numpy as np

from manystream.kernels.kneser_ney import Interpolated


def interpolate(fanouts: np.ndarray, adjusted: np.ndarray, lower: np.ndarray, discounts: np.ndarray) -> Interpolated:
    """Context i has the next fanouts[i] n-grams. `lower` holds their probabilities at the order below.

    An n-gram whose adjusted count is negative is dropped, and all its mass goes to γ.
    """
    contexts = np.repeat(np.arange(len(fanouts)), fanouts)
    discounted = np.where(adjusted > 0, adjusted - discounts[np.clip(adjusted, 1, 3) - 1], 0)
    totals = np.maximum(np.bincount(contexts, np.abs(adjusted), len(fanouts)), 1)
    left_over = 1 - np.bincount(contexts, discounted, len(fanouts)) / totals
    probabilities = discounted / totals[contexts] + left_over[contexts] * lower
    return Interpolated(probabilities, left_over, np.bincount(contexts[adjusted > 0], minlength=len(fanouts)))


def link_extensions(
    probabilities: np.ndarray, counts: np.ndarray, first_words: np.ndarray, next_index: np.ndarray
) -> np.ndarray:
    """Return a row for each left extension: its index in the order above, and the bits of its suffix's probability.

    N-gram i has the next counts[i] of `first_words`. The longer n-grams that begin with one word are sorted like their
    suffixes, so each is the next that begins with its word. `next_index` holds that index by word, and is advanced.
    """
    rows = np.empty((len(first_words), 2), np.int32)
    rows[:, 1] = np.repeat(probabilities, counts).view(np.int32)
    for row, word in zip(rows, first_words, strict=True):
        row[0] = next_index[word]
        next_index[word] += 1
    return rows
