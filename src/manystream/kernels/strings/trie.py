"""Read and build a double-array trie, as in CRF++'s binary models. It is an array of cells (base, check).

A node with base s has its child for byte b in cell s + b + 1, and its own value, as −value − 1, in the base of cell
s. Those cells have check s. The root's base is in cell 0.
"""

from typing import NamedTuple

import numpy as np

from manystream.kernels import Bytes, Int64s, Ints
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import address_of
from manystream.kernels.sparse import starts_of
from manystream.kernels.strings.lexicon import Lexicon

_CODES = 257  # 0 for the end of a key, and b + 1 for byte b
_LONGEST_KEY = 1 << 20
_LETTERS_PER_CELL = 256  # keys that share long prefixes could otherwise spell out the square of the trie's size


class _Entries(NamedTuple):
    """Sorted keys, in the arrays of a `Lexicon`, and their values."""

    letters: Bytes
    bounds: Int64s
    values: Ints


class _Nodes(NamedTuple):
    """A stack of the nodes that wait for a base. A node has the keys from its first up to its last."""

    cells: Int64s
    depths: Int64s
    first_keys: Int64s
    last_keys: Int64s


class _Children(NamedTuple):
    """The children of one node."""

    codes: Int64s
    first_keys: Int64s


@Kernel
def _climb(
    part: int, parts: int, count: int, leaves: Ints, cells: Ints, node_of_base: Ints, size: int, bounds: Int64s,
    letters: Bytes,
) -> None:  # fmt: skip
    """Climb from each leaf to the root, and write its key backwards into `letters`.

    If `letters` is None, write each key's length in `bounds` instead. A key that never reaches the root gets −1 there.
    """
    letters_left = _LETTERS_PER_CELL * size
    for key in range(count):
        length = 0
        cell = node_of_base[leaves[key]]
        while cell > 0 and length < min(size, _LONGEST_KEY):
            parent_base = cells[2 * cell + 1]
            length += 1
            if address_of(letters):
                letters[bounds[key + 1] - length] = cell - parent_base - 1
            cell = node_of_base[parent_base]
        letters_left -= length
        if cell != 0 or letters_left < 0:
            bounds[key] = -1
            return
        if not address_of(letters):
            bounds[key] = length


@inlined
def _list_children(keys: _Entries, first: int, last: int, depth: int, children: _Children) -> int:
    """List the distinct codes that the keys from `first` up to `last` have at `depth`, and return their number."""
    count = 0
    for key in range(first, last):
        position = keys.bounds[key] + depth
        code = keys.letters[position] + 1 if position < keys.bounds[key + 1] else 0
        if not count or code != children.codes[count - 1]:
            children.codes[count] = code
            children.first_keys[count] = key
            count += 1
    return count


@inlined
def _push(stack: _Nodes, height: int, cell: int, depth: int, first_key: int, last_key: int) -> int:
    """Push a node, and return the stack's new height."""
    stack.cells[height] = cell
    stack.depths[height] = depth
    stack.first_keys[height] = first_key
    stack.last_keys[height] = last_key
    return height + 1


@Kernel
def _build(
    part: int, parts: int, count: int, keys: _Entries, cells: Ints, is_base: Bytes, capacity: int, stack: _Nodes,
    children: _Children, cells_used: Int64s,
) -> None:  # fmt: skip
    """Give each node the first base at which all its children's cells are free. `cells_used` is −1 if there is none."""
    height = _push(stack, 0, 0, 0, 0, count)
    search_start = 1
    while height:
        height -= 1
        cell = stack.cells[height]
        depth = stack.depths[height]
        last_key = stack.last_keys[height]
        child_count = _list_children(keys, stack.first_keys[height], last_key, depth, children)

        first_child_cell = max(search_start, children.codes[0] + 1) - 1
        fits = False
        while not fits:
            first_child_cell += 1
            base = first_child_cell - children.codes[0]
            if base + 2 * _CODES >= capacity:
                cells_used[0] = -1
                return
            fits = not is_base[base]
            for child in range(child_count):
                fits = fits and not cells[2 * (base + children.codes[child]) + 1]
        search_start += (first_child_cell - search_start + 7) // 8  # slowly gives up on gaps that nothing fits

        cells[2 * cell] = base
        is_base[base] = 1
        cells_used[0] = max(cells_used[0], base + 2 * _CODES)
        for child in range(child_count - 1, -1, -1):
            child_cell = base + children.codes[child]
            first_key = children.first_keys[child]
            cells[2 * child_cell] = -keys.values[first_key] - 1  # an inner node replaces this with its base
            cells[2 * child_cell + 1] = base
            if children.codes[child]:
                height = _push(stack, height, child_cell, depth + 1, first_key, last_key)
            last_key = first_key


def entries(cells: np.ndarray) -> tuple[Lexicon, np.ndarray]:
    """Return the keys and their values. Raise ValueError or IndexError if the cells, [size, 2], are not a trie."""
    cells = np.ascontiguousarray(cells, np.int32)
    size = len(cells)
    bases = cells[:, 0]
    checks = cells[:, 1]
    if not size or checks.min() < 0 or checks.max() >= size:
        raise ValueError("its double array is damaged")
    indices = np.arange(size, dtype=np.int32)
    leaves = indices[(checks == indices) & (bases < 0)]
    inner_nodes = indices[(bases > 0) & ((checks > 0) | (indices == 0))]
    node_of_base = np.full(size, -1, np.int32)
    node_of_base[bases[inner_nodes]] = inner_nodes

    lengths = np.zeros(len(leaves), np.int64)
    _climb(len(leaves), leaves, cells, node_of_base, size, lengths, None)
    if (lengths <= 0).any():
        raise ValueError("its double array is damaged")
    bounds = starts_of(lengths)
    letters = np.empty(lengths.sum(), np.uint8)
    _climb(len(leaves), leaves, cells, node_of_base, size, bounds, letters)
    return Lexicon(letters, bounds), -bases[leaves].astype(np.int64) - 1


def build(keys: Lexicon, values: np.ndarray) -> np.ndarray:
    """Return the cells, [size, 2], of a trie of these sorted keys and their int32 values."""
    sorted_entries = _Entries(keys.letters, keys.bounds, values)
    stack = _Nodes(*np.empty((4, len(keys) + 1), np.int64))
    capacity = len(keys.letters) // 2 + 4 * _CODES
    while True:
        capacity *= 2
        cells = np.zeros((capacity, 2), np.int32)
        is_base = np.zeros(capacity, np.uint8)
        children = _Children(*np.zeros((2, _CODES), np.int64))
        cells_used = np.zeros(1, np.int64)
        _build(len(keys), sorted_entries, cells, is_base, capacity, stack, children, cells_used)
        if cells_used[0] >= 0:
            return cells[: cells_used[0]]
