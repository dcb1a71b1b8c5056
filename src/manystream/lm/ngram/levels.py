"""Build a trie in memory from n-grams that arrive in any order, one order after another."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from manystream.kernels.arpa import Entries
from manystream.kernels.ngram import Trie
from manystream.kernels.ngram.cpu import find_children
from manystream.runtime.errors import OptionError

MOST_ENTRIES = 2**31 - 1


def check_entry_count(count: int, remedy: str = "prune it") -> None:
    if count > MOST_ENTRIES:
        raise OptionError(f"a model holds at most {MOST_ENTRIES:,} n-grams, and this one has more; {remedy}")


class Level(NamedTuple):
    """The n-grams of one order, sorted. Indices count from the start of each level."""

    words: np.ndarray  # the last word of each
    scores: np.ndarray  # log10; NaN for an entry that is only a prefix of longer ones
    backoffs: np.ndarray
    bounds: np.ndarray  # n-gram p of the level below is the prefix of those from bounds[p] up to bounds[p + 1]

    def prefixes(self) -> np.ndarray:
        """Return the index of each n-gram's prefix in the level below."""
        return np.repeat(np.arange(len(self.bounds) - 1, dtype=np.int32), np.diff(self.bounds))

    def find(self, prefixes: np.ndarray, words: np.ndarray, threads: int = 1) -> np.ndarray:
        """Return the index of the n-gram that extends each prefix by its word, or −1."""
        if len(self.words) == 0:
            return np.full(len(words), -1, np.int32)
        as_trie = Trie(self.words, self.scores, self.bounds[1:], self.bounds, 1)  # only the back-offs' number counts
        return find_children(as_trie, prefixes, words, threads)


def bounds_of(prefixes: np.ndarray, prefix_count: int) -> np.ndarray:
    """Return `Level.bounds` for n-grams that have these prefixes."""
    bounds = np.zeros(prefix_count + 1, np.int32)
    np.cumsum(np.bincount(prefixes, minlength=prefix_count), out=bounds[1:])
    return bounds


class Located(NamedTuple):
    """N-grams of one order, each named by the index of its prefix and its last word."""

    prefixes: np.ndarray
    words: np.ndarray
    scores: np.ndarray
    backoffs: np.ndarray


class Block(NamedTuple):
    """Some n-grams of one order, parted into those whose prefix is in the model and those whose prefix is not."""

    located: Located
    orphans: Entries


def _sorting_order(keys: np.ndarray) -> np.ndarray:
    """Return a stable argsort. Sorting values is several times faster, so the index rides in the low bits."""
    index_bits = len(keys).bit_length()
    spare_bits = 63 - index_bits
    order = None
    for shift in range(0, max(1, int(keys.max(initial=0)).bit_length()), spare_bits):
        digits = (keys if order is None else keys[order]) >> shift
        digits &= (1 << spare_bits) - 1
        digits <<= index_bits
        digits |= np.arange(len(keys))
        digits.sort()
        digits &= (1 << index_bits) - 1
        order = digits if order is None else order[digits]
    assert order is not None
    return order


class DuplicateError(ValueError):
    """An n-gram was given twice. `args[0]` is the ids of its words."""


class TrieBuilder:
    """Holds a model as `levels`. `<s>` has the id after the vocabulary's last, and is the last of the 1-grams."""

    def __init__(self, levels: Sequence[Level], threads: int = 1) -> None:
        self.levels = list(levels)
        self._width = len(self.levels[0].words)
        self._threads = threads

    @classmethod
    def of_unigrams(cls, scores: np.ndarray, backoffs: np.ndarray, threads: int = 1) -> "TrieBuilder":
        words = np.arange(len(scores), dtype=np.int32)
        bounds = np.array([0, len(words)], np.int32)
        return cls([Level(words, scores.astype(np.float32), backoffs.astype(np.float32), bounds)], threads)

    def find(self, ids: np.ndarray) -> np.ndarray:
        """Return the index within its level of the n-gram in each row of `ids`, or −1."""
        indices = ids[:, 0]
        for column in range(1, ids.shape[1]):
            indices = self.levels[column].find(indices, ids[:, column])
        return indices

    def locate(self, entries: Entries) -> Block:
        """Look up the prefixes of some n-grams. Several threads may do this at once."""
        prefixes = np.array(self.find(entries.ids[:, :-1]), np.int32)
        located = Located(prefixes, entries.ids[:, -1].astype(np.int32), entries.scores, entries.backoffs)
        is_orphan = prefixes < 0
        orphans = Entries(entries.ids[is_orphan], entries.scores[is_orphan], entries.backoffs[is_orphan])
        if len(orphans.ids):
            located = Located(*(array[~is_orphan] for array in located))
        return Block(located, orphans)

    def add_level(self, blocks: list[Block], allow_repeats: bool = False) -> None:
        """Add the next order, from one block or more. The list is emptied, so that their memory is freed."""
        nothing = np.empty(0, np.float32)
        no_bounds = np.zeros(len(self.levels[-1].words) + 1, np.int32)
        self.levels.append(Level(np.empty(0, np.int32), nothing, nothing, no_bounds))
        self.insert(len(self.levels), blocks, allow_repeats)

    def add_bare(self, ids: np.ndarray) -> np.ndarray:
        """Add those of these n-grams that are missing, with no scores. Return what `insert` does."""
        scores = np.full(len(ids), np.nan, np.float32)
        block = self.locate(Entries(ids, scores, np.zeros(len(ids), np.float32)))
        return self.insert(ids.shape[1], [block], allow_repeats=True)

    def insert(self, order: int, blocks: list[Block], allow_repeats: bool) -> np.ndarray:
        """Add n-grams to a level, and first any prefixes that they lack. Return the new index of each old n-gram.

        Of an n-gram that is repeated, the first counts.
        """
        orphans = Entries(*map(np.concatenate, zip(*(block.orphans for block in blocks), strict=True)))
        parts = [block.located for block in blocks]
        blocks.clear()
        if len(orphans.ids):
            moved = self.add_bare(orphans.ids[:, :-1])
            parts = [part._replace(prefixes=moved[part.prefixes]) for part in parts]
            parts.append(self.locate(orphans).located)
        old = self.levels[order - 1]
        parts.insert(0, Located(old.prefixes(), old.words, old.scores, old.backoffs))
        prefixes, words, scores, backoffs = map(np.concatenate, zip(*parts, strict=True))
        del parts
        check_entry_count(len(words))
        keys = prefixes * np.int64(self._width)
        keys += words
        old_indices = np.arange(len(old.words), dtype=np.int32)
        if not (keys[1:] > keys[:-1]).all():
            chosen = self._distinct_order(order, keys, allow_repeats)
            old_indices = np.flatnonzero(chosen < len(old.words)).astype(np.int32)
            prefixes, words, scores, backoffs = (array.take(chosen) for array in (prefixes, words, scores, backoffs))
        self.levels[order - 1] = Level(words, scores, backoffs, bounds_of(prefixes, len(old.bounds) - 1))
        if order < len(self.levels):
            above = self.levels[order]
            self.levels[order] = above._replace(bounds=bounds_of(old_indices[above.prefixes()], len(words)))
        return old_indices

    def _distinct_order(self, order: int, keys: np.ndarray, allow_repeats: bool) -> np.ndarray:
        """Return the index of the first use of each distinct key, in the order of the keys."""
        indices = _sorting_order(keys)
        keys = keys.take(indices)
        is_repeat = keys[1:] == keys[:-1]
        if not is_repeat.any():
            return indices
        if not allow_repeats:
            prefix, word = divmod(int(keys[is_repeat.argmax()]), self._width)
            raise DuplicateError([*self.ids_of(order - 1, np.array([prefix]))[0].tolist(), word])
        return indices[np.append(True, ~is_repeat)]

    def ids_of(self, order: int, indices: np.ndarray) -> np.ndarray:
        """Return the words of some n-grams of one order, as [n-grams, order]."""
        ids = np.empty((len(indices), order), np.int32)
        for column in reversed(range(order)):
            level = self.levels[column]
            ids[:, column] = level.words[indices]
            indices = np.searchsorted(level.bounds, indices.astype(np.int32), side="right") - 1
        return ids

    def trie(self) -> Trie:
        levels = self.levels
        starts = np.cumsum([0, *(len(level.words) for level in levels)]).tolist()
        check_entry_count(starts[-1])
        child_ends = (level.bounds[1:] + start for level, start in zip(levels[1:], starts[1:], strict=False))
        return Trie(
            words=np.concatenate([level.words for level in levels]),
            scores=np.concatenate([level.scores for level in levels], dtype=np.float32),
            backoffs=np.concatenate([[], *(level.backoffs for level in levels[:-1])], dtype=np.float32),
            children=np.concatenate([[self._width], *child_ends], dtype=np.int32),
            reach=len(levels) - 1,
        )


def levels_of(trie: Trie, spans: Sequence[range]) -> list[Level]:
    """Return a trie as levels. `spans` are the indices of each order's entries."""
    all_bounds = [np.array([0, len(spans[0])], np.int32)]
    all_bounds += [
        trie.children[below.start : below.stop + 1] - np.int32(span.start) for below, span in pairwise(spans)
    ]
    levels = []
    for order, (span, bounds) in enumerate(zip(spans, all_bounds, strict=True), 1):
        entries = slice(span.start, span.stop)
        backoffs = trie.backoffs[entries] if order < len(spans) else np.zeros(len(span), np.float32)
        levels.append(Level(trie.words[entries], trie.scores[entries], backoffs, bounds))
    return levels
