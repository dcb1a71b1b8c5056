"""Search in tries that are stored in breadth-first order.

The children of node p are the nodes from children[p] up to children[p + 1], sorted by their symbols.
"""

from manystream.kernels import Ints
from manystream.kernels.native.compiler import inlined


@inlined
def find_symbol(symbols: Ints, first: int, stop: int, symbol: int) -> int:
    """Return the index of `symbol` in `symbols`, or −1. Only the sorted range from `first` up to `stop` is searched."""
    count = stop - first
    if count <= 0:
        return -1
    while count > 1:
        half = count >> 1
        first += half * (symbols[first + half] <= symbol)  # a branch here would often be mispredicted
        count -= half
    return first if symbols[first] == symbol else -1
