"""A double-array trie: cells of (base, check).

A node with base s has its child for byte b in cell s + b + 1, and its own value, as −value − 1, in the base of cell
s. Those cells have check s. The root's base is in cell 0.
"""

import numpy as np

from manystream.kernels import Bytes, Int64s, Ints
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import address_of, inlined
from manystream.kernels.sparse import starts_of
from manystream.kernels.strings.lexicon import Lexicon

_CODES = 257
_LONGEST_KEY = 1 << 20
_LETTERS_PER_CELL = 256  # keys that share long prefixes could otherwise spell out the square of the trie's size


@Kernel
def _climb(
    part: int,
    parts: int,
    count: int,
    leaves: Ints,
    cells: Ints,
    owners: Ints,
    size: int,
    bounds: Int64s,
    letters: Bytes,
) -> None:
    """From each leaf to the root. With no `letters`, leaves each key's length in `bounds`, or −1 if it has no root."""
    letters_left = _LETTERS_PER_CELL * size
    for key in range(count):
        length, cell = 0, owners[leaves[key]]
        while cell > 0 and length < min(size, _LONGEST_KEY):
            length += 1
            if address_of(letters):
                letters[bounds[key + 1] - length] = cell - cells[2 * cell + 1] - 1
            cell = owners[cells[2 * cell + 1]]
        letters_left -= length
        if cell != 0 or letters_left < 0:
            bounds[key] = -1
            return
        if not address_of(letters):
            bounds[key] = length


@inlined
def _code(letters: Bytes, bounds: Int64s, key: int, depth: int) -> int:
    return letters[bounds[key] + depth] + 1 if bounds[key] + depth < bounds[key + 1] else 0


@Kernel
def _build(
    part: int, parts: int, count: int, letters: Bytes, bounds: Int64s, values: Ints, cells: Ints, is_base: Bytes,
    room: int, stack: Int64s, children: Int64s, used: Int64s,
) -> None:  # fmt: skip
    """A node waits on the stack as its cell, its depth and its range of keys. Each takes the first base that fits."""
    stack[0], stack[1], stack[2], stack[3], waiting, start = 0, 0, 0, count, 1, 1
    while waiting:
        waiting -= 1
        cell, depth, first, last = (
            stack[4 * waiting],
            stack[4 * waiting + 1],
            stack[4 * waiting + 2],
            stack[4 * waiting + 3],
        )
        found = 0
        for key in range(first, last):
            if not found or _code(letters, bounds, key, depth) != children[2 * found - 2]:
                children[2 * found], children[2 * found + 1], found = _code(letters, bounds, key, depth), key, found + 1
        place, fits = max(start, children[0] + 1) - 1, False
        while not fits:
            place += 1
            base = place - children[0]
            if base + 2 * _CODES >= room:
                used[0] = -1
                return
            fits = not is_base[base]
            for child in range(found):
                fits = fits and not cells[2 * (base + children[2 * child]) + 1]
        start += (place - start + 7) // 8  # gives up, little by little, on gaps that nothing fits
        cells[2 * cell], is_base[base], used[0] = base, 1, max(used[0], base + 2 * _CODES)
        for child in range(found - 1, -1, -1):
            own, key = base + children[2 * child], children[2 * child + 1]
            cells[2 * own], cells[2 * own + 1] = -values[key] - 1, base
            if children[2 * child]:
                stack[4 * waiting], stack[4 * waiting + 1], stack[4 * waiting + 2], stack[4 * waiting + 3] = (
                    own,
                    depth + 1,
                    key,
                    last,
                )
                waiting += 1
            last = key


def entries(cells: np.ndarray) -> tuple[Lexicon, np.ndarray]:
    """The keys and their values. Raises ValueError or IndexError if the cells are no trie."""
    cells, size = np.ascontiguousarray(cells, np.int32), len(cells)
    bases, checks, places = cells[:, 0], cells[:, 1], np.arange(size, dtype=np.int32)
    if not size or checks.min() < 0 or checks.max() >= size:
        raise ValueError("its double array is damaged")
    leaves = places[(checks == places) & (bases < 0)]
    inner, owners = places[(bases > 0) & ((checks > 0) | (places == 0))], np.full(size, -1, np.int32)
    owners[bases[inner]] = inner
    lengths = np.zeros(len(leaves), np.int64)
    _climb(len(leaves), leaves, cells, owners, size, lengths, None)
    if (lengths <= 0).any():
        raise ValueError("its double array is damaged")
    bounds, letters = starts_of(lengths), np.empty(lengths.sum(), np.uint8)
    _climb(len(leaves), leaves, cells, owners, size, bounds, letters)
    return Lexicon(letters, bounds), -bases[leaves].astype(np.int64) - 1


def build(keys: Lexicon, values: np.ndarray) -> np.ndarray:
    """The keys are sorted."""
    room, used = len(keys.letters) // 2 + 4 * _CODES, np.full(1, -1)
    while used[0] < 0:
        room *= 2
        cells, used, stack = np.zeros((room, 2), np.int32), np.zeros(1, np.int64), np.empty(4 * len(keys) + 4, np.int64)
        children = np.zeros(2 * _CODES, np.int64)
        _build(
            len(keys), keys.letters, keys.bounds, values, cells, np.zeros(room, np.uint8), room, stack, children, used
        )
    return cells[: used[0]]
