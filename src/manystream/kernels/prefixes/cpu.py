"""A node's first child is found directly, which covers most tokens. Later children go in a hash table."""

import numpy as np

from manystream.kernels import Ints
from manystream.kernels.native.launch import Kernel
from manystream.kernels.prefixes import Tree


@Kernel
def _grow(
    part: int, parts: int, ids: Ints, ends: Ints, follows: Ints, count: int, slots: Ints, mask: int, firsts: Ints,
    nodes: Ints, parents: Ints, words: Ints, depths: Ints,
) -> None:  # fmt: skip
    size = 1
    for sentence in range(count):
        node = 0 if follows[sentence] < 0 else nodes[ends[follows[sentence]] - 1]
        for at in range(ends[sentence - 1] if sentence else 0, ends[sentence]):
            word, child = ids[at], firsts[node]
            if child == 0:
                firsts[node] = size
            elif words[child] != word:
                slot = (node * 0x9E3779B1 + word * 0x85EBCA6B) >> 8 & mask
                while slots[slot] and (parents[slots[slot]] != node or words[slots[slot]] != word):
                    slot = (slot + 1) & mask
                child = slots[slot]
                if child == 0:
                    slots[slot] = size
            if child == 0:
                child, size = size, size + 1
                parents[child], words[child], depths[child] = node, word, depths[node] + 1
            nodes[at] = node = child


def tree(ids: np.ndarray, ends: np.ndarray, follows: np.ndarray) -> Tree:
    slots = np.zeros(2 << len(ends).bit_length(), np.int32)  # a sentence branches off once at most
    nodes, (firsts, *columns) = np.empty(len(ids), np.int32), np.zeros((4, len(ids) + 1), np.int32)
    sentences = (np.ascontiguousarray(array, np.int32) for array in (ids, ends, follows))
    _grow(*sentences, len(ends), slots, len(slots) - 1, firsts, nodes, *columns)
    size = nodes.max(initial=0) + 1
    return Tree(nodes, *(column[:size] for column in columns))
