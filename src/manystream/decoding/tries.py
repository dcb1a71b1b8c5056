"""Text as the searches see it, and tries of such text.

A text's *symbols* are the UTF-8 bytes of its folded letters, with a space after each word.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from manystream.lm.text.scripts import UNSPACED

_BYTE_VALUES = 256


def as_symbols(folded: str) -> bytes:
    """Return the symbols of a folded text. Each character of a script without spaces becomes a word of its own."""
    spaced = folded if folded.isascii() else UNSPACED.sub(r" \g<0> ", folded)
    return spaced.encode(errors="surrogateescape")


class ByteTrie(NamedTuple):
    """A trie in breadth-first order, as `kernels.native.tries` reads it. Node 0 is the root."""

    symbols: np.ndarray
    children: np.ndarray
    ends: np.ndarray  # the node at which each string ends
    totals: np.ndarray  # for each node, the combined values of the strings that begin with it


def byte_trie(strings: Sequence[bytes], values: np.ndarray, combine: np.ufunc) -> ByteTrie:
    """Build a trie of distinct, sorted strings, a level at a time. Each string has one of the `values`."""
    letters = np.frombuffer(b"".join(strings), np.uint8)
    lengths = np.fromiter(map(len, strings), int, len(strings))
    starts = lengths.cumsum() - lengths
    reached = np.zeros(len(strings), int)  # the node that each string has come to
    node_count = 1
    edges_by_level = [np.zeros(1, int)]  # the edge into a node is its parent · 256 + its symbol
    totals_by_level = [np.array([combine.reduce(values, initial=0)])]
    rows = np.arange(len(strings))
    for depth in range(lengths.max(initial=0)):
        rows = rows[lengths[rows] > depth]
        edges = reached[rows] * _BYTE_VALUES + letters[starts[rows] + depth]
        is_new = np.diff(edges, prepend=-1) != 0
        reached[rows] = node_count + is_new.cumsum() - 1
        edges_by_level.append(edges[is_new])
        totals_by_level.append(combine.reduceat(values[rows], np.flatnonzero(is_new)))
        node_count += len(edges_by_level[-1])
    parents, symbols = np.divmod(np.concatenate(edges_by_level), _BYTE_VALUES)
    children = 1 + np.append(0, np.bincount(parents[1:], minlength=node_count).cumsum())
    return ByteTrie(symbols.astype(np.int32), children.astype(np.int32), reached, np.concatenate(totals_by_level))
