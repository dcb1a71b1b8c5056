"""N-gram counts from dictionaries."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from manystream.kernels.counting import Counts


def windows(ids: np.ndarray, order: int, start_id: int) -> np.ndarray:
    """Return the windows of whole sentences, sorted."""
    rows = []
    for sentence in np.split(ids, np.flatnonzero(ids == 0)[:-1] + 1):
        tokens = [-1, start_id, *sentence, *[0] * order]
        rows += [[*tokens[index : index + order], tokens[index - 1]] for index in range(1, len(sentence) + 2)]
    return np.array(sorted(rows), np.int32)


def count(rows: np.ndarray, cutoffs: Sequence[int], first_banned: int, start_id: int) -> list[Counts]:
    """Return the counts of each order.

    An n-gram is dropped if it has no more than cutoffs[n − 1] uses, or a word from `first_banned` on other than <s>.
    """
    order = len(cutoffs)
    uses: Counter[tuple[int, ...]] = Counter()
    before: dict[tuple[int, ...], set[int]] = defaultdict(set)
    for *window, previous in rows.tolist():
        length = min(order, [*window, 0].index(0) + 1)
        for n in range(1, length + 1):
            uses[tuple(window[:n])] += 1
            before[tuple(window[:n])] |= {previous} - {-1} if n < order else set()
    fanouts = Counter(ngram[:-1] for ngram in uses)
    levels = []
    for n, cutoff in enumerate(cutoffs, 1):
        ngrams = sorted(ngram for ngram in uses if len(ngram) == n)
        is_dropped = [uses[g] <= cutoff or any(first_banned <= word < start_id for word in g) for g in ngrams]
        adjusted = [len(before[ngram]) or uses[ngram] for ngram in ngrams]
        levels.append(
            Counts(
                np.array([ngram[-1] for ngram in ngrams], np.int32),
                np.where(is_dropped, -1, 1) * np.array(adjusted, np.int32),
                np.array([fanouts[ngram] for ngram in ngrams if n < order], np.int32),
                np.array([word for ngram in ngrams for word in sorted(before[ngram])], np.int32),
            )
        )
    return levels
