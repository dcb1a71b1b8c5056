"""The searches see text as symbols: the UTF-8 bytes of its folded letters, with a space after each word."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from manystream.lm.text.scripts import UNSPACED


def as_symbols(folded: str) -> bytes:
    """A character of a script without spaces is a word of its own."""
    return (folded if folded.isascii() else UNSPACED.sub(r" \g<0> ", folded)).encode(errors="surrogateescape")


class ByteTrie(NamedTuple):
    """In breadth-first order, as `kernels.native.tries` reads it. Node 0 is the root."""

    symbols: np.ndarray
    children: np.ndarray
    ends: np.ndarray  # the node of each string
    totals: np.ndarray  # for each node, the values of the strings that begin with it, combined


def byte_trie(strings: Sequence[bytes], values: np.ndarray, combine: np.ufunc) -> ByteTrie:
    """The strings must be distinct and in order."""
    letters, lengths = np.frombuffer(b"".join(strings), np.uint8), np.fromiter(map(len, strings), int, len(strings))
    starts, ends, nodes = lengths.cumsum() - lengths, np.zeros(len(strings), int), 1
    keys, totals = [np.zeros(1, int)], [np.array([combine.reduce(values, initial=0)])]
    rows = np.arange(len(strings))
    for depth in range(lengths.max(initial=0)):
        rows = rows[lengths[rows] > depth]
        own = ends[rows] * 256 + letters[starts[rows] + depth]
        is_new = np.diff(own, prepend=-1) != 0
        ends[rows] = nodes + is_new.cumsum() - 1
        keys.append(own[is_new])
        totals.append(combine.reduceat(values[rows], np.flatnonzero(is_new)))
        nodes += len(keys[-1])
    parents, symbols = np.divmod(np.concatenate(keys), 256)
    children = 1 + np.append(0, np.bincount(parents[1:], minlength=nodes).cumsum())
    return ByteTrie(symbols.astype(np.int32), children.astype(np.int32), ends, np.concatenate(totals))
