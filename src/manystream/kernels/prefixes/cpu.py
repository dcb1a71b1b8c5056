"""Build a prefix tree. A node's first child, which covers most tokens, is found directly; the others are hashed."""

from typing import NamedTuple

import numpy as np

from manystream.kernels import Ints
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.launch import Kernel
from manystream.kernels.prefixes import Tree

# Odd multipliers that spread nodes and words over the hash table.
_NODE_HASH = 0x9E3779B1
_WORD_HASH = 0x85EBCA6B


class _Sentences(NamedTuple):
    """The arguments of `tree`."""

    ids: Ints
    ends: Ints
    follows: Ints
    size: int  # the number of sentences


class _Children(NamedTuple):
    """The way from a node to its children. The root is no node's child, so 0 stands for none."""

    first: Ints  # for each node
    slots: Ints  # a hash table of the later children
    mask: int  # the number of slots, which is a power of two, minus 1


@inlined
def _find_slot(prefixes: Tree, children: _Children, node: int, word: int) -> int:
    """Return the slot that holds this node's child for `word`, or the free slot where that would go."""
    slot = ((node * _NODE_HASH + word * _WORD_HASH) >> 8) & children.mask
    child = children.slots[slot]
    while child != 0 and (prefixes.parents[child] != node or prefixes.words[child] != word):
        slot = (slot + 1) & children.mask
        child = children.slots[slot]
    return slot


@Kernel
def _grow(part: int, parts: int, sentences: _Sentences, children: _Children, prefixes: Tree) -> None:
    node_count = 1
    for sentence in range(sentences.size):
        earlier = sentences.follows[sentence]
        node = 0 if earlier < 0 else prefixes.nodes[sentences.ends[earlier] - 1]
        start = sentences.ends[sentence - 1] if sentence else 0
        for position in range(start, sentences.ends[sentence]):
            word = sentences.ids[position]
            child = children.first[node]
            if child == 0:
                children.first[node] = node_count
            elif prefixes.words[child] != word:
                slot = _find_slot(prefixes, children, node, word)
                child = children.slots[slot]
                if child == 0:
                    children.slots[slot] = node_count
            if child == 0:  # a new prefix, which was linked in above
                child = node_count
                node_count += 1
                prefixes.parents[child] = node
                prefixes.words[child] = word
                prefixes.depths[child] = prefixes.depths[node] + 1
            prefixes.nodes[position] = child
            node = child


def tree(ids: np.ndarray, ends: np.ndarray, follows: np.ndarray) -> Tree:
    """Return the tree of the sentences' prefixes. The package's docstring explains the arguments."""
    sentences = _Sentences(
        ids=np.ascontiguousarray(ids, np.int32),
        ends=np.ascontiguousarray(ends, np.int32),
        follows=np.ascontiguousarray(follows, np.int32),
        size=len(ends),
    )
    slot_count = 2 << len(ends).bit_length()  # a sentence branches off once at most
    first_children, parents, words, depths = np.zeros((4, len(ids) + 1), np.int32)
    children = _Children(first_children, np.zeros(slot_count, np.int32), mask=slot_count - 1)
    nodes = np.empty(len(ids), np.int32)
    _grow(sentences, children, Tree(nodes, parents, words, depths))

    node_count = nodes.max(initial=0) + 1
    return Tree(nodes, parents[:node_count], words[:node_count], depths[:node_count])
