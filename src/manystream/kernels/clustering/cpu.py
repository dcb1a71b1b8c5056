"""Keeps the class bigram counts up to date, so that trying a word costs its neighbours' classes × all classes."""

import numpy as np

from manystream.kernels import Doubles, Ints
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import inlined, pointer_to


@inlined
def _move(pairs: Ints, turned: Ints, after: Ints, before: Ints, repeats: int, own: int, size: int, sign: int) -> None:
    """Add a word's bigrams to class `own`, or take them out. `turned` is the transpose of `pairs`."""
    for c in range(size):
        if after[c] or before[c]:
            pairs[own * size + c] += sign * after[c]
            pairs[c * size + own] += sign * before[c]
            turned[c * size + own] += sign * after[c]
            turned[own * size + c] += sign * before[c]
    pairs[own * size + own] += sign * repeats
    turned[own * size + own] += sign * repeats


@inlined
def _add_gains(gains: Doubles, counts: Ints, neighbours: Ints, size: int, x_log_x: Doubles) -> None:
    for c in range(size):
        if neighbours[c]:
            row, raised = pointer_to(counts, c * size), pointer_to(x_log_x, neighbours[c])
            for b in range(size):
                gains[b] += raised[row[b]] - x_log_x[row[b]]


@Kernel
def _exchange(
    part: int, parts: int, text: Ints, length: int, classes: Ints, words: int, size: int, price: Doubles,
    sweeps: int, x_log_x: Doubles, latest: Ints, earlier: Ints, pairs: Ints, turned: Ints, tokens: Ints, members: Ints,
    after: Ints, before: Ints, gains: Doubles,
) -> None:  # fmt: skip
    for at in range(length):  # thread each word's occurrences into a list
        earlier[at], latest[text[at]] = latest[text[at]], at
    for turn in range(sweeps * words):
        word = turn % words
        own = classes[word]
        if word == 0 or members[own] == 1:
            continue
        for c in range(size):
            after[c] = before[c] = 0
        count, repeats, at = 0, 0, latest[word]
        while at >= 0:
            following, previous = text[at + 1 if at + 1 < length else 0], text[at - 1 if at else length - 1]
            repeats += following == word
            after[classes[following]] += following != word
            before[classes[previous]] += previous != word
            count, at = count + 1, earlier[at]
        _move(pairs, turned, after, before, repeats, own, size, -1)
        tokens[own] -= count
        members[own] -= 1

        for b in range(size):
            # A class's pair with itself gains from both sides at once; the sums below count each side alone.
            same, f = pairs[b * size + b], x_log_x
            gains[b] = f[same + after[b] + before[b] + repeats] - f[same + after[b]] - f[same + before[b]] + f[same]
            gains[b] -= 2 * (f[tokens[b] + count] - f[tokens[b]]) + price[0] * (tokens[b] + count * (members[b] + 1))
        _add_gains(gains, turned, after, size, x_log_x)
        _add_gains(gains, pairs, before, size, x_log_x)
        own = 1
        for b in range(2, size):
            own = b if gains[b] > gains[own] else own

        _move(pairs, turned, after, before, repeats, own, size, 1)
        tokens[own] += count
        members[own] += 1
        classes[word] = own


def exchange(text: np.ndarray, classes: np.ndarray, class_count: int, price: float, sweeps: int) -> None:
    labels, words = classes[text], len(classes)
    pairs = np.zeros((class_count, class_count), np.int32)
    np.add.at(pairs, (labels, np.roll(labels, -1)), 1)
    x = np.arange(len(text) + 1.0)
    x[1:] *= np.log(x[1:])
    _exchange(
        text, len(text), classes, words, class_count, np.array([price]), sweeps, x, np.full(words, -1, np.int32),
        labels, pairs, pairs.T.copy(), pairs.sum(axis=1, dtype=np.int32),
        np.bincount(classes, minlength=class_count).astype(np.int32), *np.zeros((2, class_count), np.int32),
        np.zeros(class_count),
    )  # fmt: skip
