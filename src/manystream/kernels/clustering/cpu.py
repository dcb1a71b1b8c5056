"""The exchange algorithm, with the class bigram counts kept up to date as words move.

With f(x) = x log x, the log likelihood is Σ f(N(b, c)) − 2 Σ f(N(c)), constants aside, where N counts bigrams of
classes and tokens of a class. Trying one word in all classes costs its neighbours' classes × all classes.
"""

from typing import NamedTuple

import numpy as np

from manystream.kernels import Doubles, Ints
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import pointer_to


class _Text(NamedTuple):
    """A circular text, with a linked list of each word's positions. The lists end in −1."""

    ids: Ints
    length: int
    last_position: Ints  # for each word
    earlier_position: Ints  # for each position, the one before it that has the same word


class _Clustering(NamedTuple):
    """The class of each word, and the counts that follow from that."""

    class_of: Ints
    word_count: int
    class_count: int
    bigrams: Ints  # [first class, second class]
    bigrams_transposed: Ints
    tokens: Ints  # for each class
    members: Ints  # for each class, its number of words


class _Neighbours(NamedTuple):
    """For each class, how often its words stand beside the word that is being moved, apart from that word itself."""

    after: Ints
    before: Ints


@inlined
def _count_neighbours(text: _Text, clustering: _Clustering, word: int, neighbours: _Neighbours) -> tuple[int, int]:
    """Fill `neighbours`. Return how often the word occurs, and how often it follows itself."""
    for c in range(clustering.class_count):
        neighbours.after[c] = 0
        neighbours.before[c] = 0
    count = 0
    repeats = 0
    position = text.last_position[word]
    while position >= 0:
        following = text.ids[position + 1 if position + 1 < text.length else 0]
        previous = text.ids[position - 1 if position else text.length - 1]
        if following == word:
            repeats += 1
        else:
            neighbours.after[clustering.class_of[following]] += 1
        if previous != word:
            neighbours.before[clustering.class_of[previous]] += 1
        count += 1
        position = text.earlier_position[position]
    return count, repeats


@inlined
def _add_word(clustering: _Clustering, b: int, neighbours: _Neighbours, count: int, repeats: int, sign: int) -> None:
    """Add a word's counts to class b, or with a `sign` of −1, take them out."""
    size = clustering.class_count
    for c in range(size):
        if neighbours.after[c] or neighbours.before[c]:
            clustering.bigrams[b * size + c] += sign * neighbours.after[c]
            clustering.bigrams[c * size + b] += sign * neighbours.before[c]
            clustering.bigrams_transposed[c * size + b] += sign * neighbours.after[c]
            clustering.bigrams_transposed[b * size + c] += sign * neighbours.before[c]
    clustering.bigrams[b * size + b] += sign * repeats
    clustering.bigrams_transposed[b * size + b] += sign * repeats
    clustering.tokens[b] += sign * count
    clustering.members[b] += sign


@inlined
def _add_bigram_gains(gains: Doubles, bigrams: Ints, neighbours: Ints, size: int, f: Doubles) -> None:
    """Add f(bigrams[c, b] + neighbours[c]) − f(bigrams[c, b]) to gains[b], for all classes b and c."""
    for c in range(size):
        if neighbours[c]:
            row = pointer_to(bigrams, c * size)
            f_raised = pointer_to(f, neighbours[c])
            for b in range(size):
                gains[b] += f_raised[row[b]] - f[row[b]]


@inlined
def _compute_gains(
    gains: Doubles, clustering: _Clustering, neighbours: _Neighbours, count: int, repeats: int, f: Doubles,
    size_penalty: float,
) -> None:  # fmt: skip
    """Set gains[b] to the change in penalised log likelihood if a word that is in no class joins class b."""
    size = clustering.class_count
    for b in range(size):
        # A class's bigram with itself gains from both sides at once. The sums below count each side alone.
        same = clustering.bigrams[b * size + b]
        after = neighbours.after[b]
        before = neighbours.before[b]
        gains[b] = f[same + after + before + repeats] - f[same + after] - f[same + before] + f[same]
        tokens = clustering.tokens[b]
        penalty = size_penalty * (tokens + count * (clustering.members[b] + 1))
        gains[b] -= 2 * (f[tokens + count] - f[tokens]) + penalty
    _add_bigram_gains(gains, clustering.bigrams_transposed, neighbours.after, size, f)
    _add_bigram_gains(gains, clustering.bigrams, neighbours.before, size, f)


@Kernel
def _exchange(
    part: int, parts: int, text: _Text, clustering: _Clustering, neighbours: _Neighbours, gains: Doubles,
    x_log_x: Doubles, size_penalty: Doubles, sweeps: int,
) -> None:  # fmt: skip
    for position in range(text.length):
        word = text.ids[position]
        text.earlier_position[position] = text.last_position[word]
        text.last_position[word] = position

    for _ in range(sweeps):
        for word in range(1, clustering.word_count):
            old_class = clustering.class_of[word]
            if clustering.members[old_class] == 1:
                continue
            count, repeats = _count_neighbours(text, clustering, word, neighbours)
            _add_word(clustering, old_class, neighbours, count, repeats, -1)
            _compute_gains(gains, clustering, neighbours, count, repeats, x_log_x, size_penalty[0])
            best_class = 1
            for b in range(2, clustering.class_count):
                if gains[b] > gains[best_class]:
                    best_class = b
            _add_word(clustering, best_class, neighbours, count, repeats, 1)
            clustering.class_of[word] = best_class


def _count_classes(text: np.ndarray, classes: np.ndarray, class_count: int) -> _Clustering:
    token_classes = classes[text]
    bigrams = np.zeros((class_count, class_count), np.int32)
    np.add.at(bigrams, (token_classes, np.roll(token_classes, -1)), 1)
    return _Clustering(
        class_of=classes,
        word_count=len(classes),
        class_count=class_count,
        bigrams=bigrams,
        bigrams_transposed=bigrams.T.copy(),
        tokens=bigrams.sum(axis=1, dtype=np.int32),
        members=np.bincount(classes, minlength=class_count).astype(np.int32),
    )


def exchange(text: np.ndarray, classes: np.ndarray, class_count: int, size_penalty: float, sweeps: int) -> None:
    """Move each word in turn to its best class. The package's docstring explains the arguments."""
    clustering = _count_classes(text, classes, class_count)
    linked_text = _Text(
        ids=text,
        length=len(text),
        last_position=np.full(len(classes), -1, np.int32),
        earlier_position=np.empty(len(text), np.int32),
    )
    neighbours = _Neighbours(after=np.zeros(class_count, np.int32), before=np.zeros(class_count, np.int32))
    gains = np.zeros(class_count)
    x_log_x = np.arange(len(text) + 1.0)  # no count exceeds the text's length
    x_log_x[1:] *= np.log(x_log_x[1:])
    _exchange(linked_text, clustering, neighbours, gains, x_log_x, np.array([size_penalty]), sweeps)
