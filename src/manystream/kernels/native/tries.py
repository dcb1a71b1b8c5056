"""Tries in breadth-first order: node p has the children children[p] to children[p + 1], sorted by their symbols."""

from manystream.kernels import Ints
from manystream.kernels.native.vector import inlined


@inlined
def find_symbol(symbols: Ints, first: int, stop: int, symbol: int) -> int:
    """Return the place of `symbol` among symbols[first:stop], or −1. Halving without a branch is never mispredicted."""
    count = stop - first
    if count <= 0:
        return -1
    while count > 1:
        half = count >> 1
        first += half * (symbols[first + half] <= symbol)
        count -= half
    return first if symbols[first] == symbol else -1
