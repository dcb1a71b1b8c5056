"""Align two networks by dynamic programming.

costs[a, b] is the cost of the cheapest alignment that ends with arc a of the first network and arc b of the second.
A cell is an index into that matrix: a * width + b.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from manystream.kernels import Floats, Int64s
from manystream.kernels.alignment import SUBSTITUTION, Network
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.launch import Kernel


class _Grid(NamedTuple):
    """The matrix of costs."""

    height: int  # the arcs of the first network
    width: int  # the arcs of the second
    costs: Floats  # [height, width]
    identity: Int64s  # 0, 1, 2, ...; with it, `_cheapest` can be given a single row or column


@inlined
def _cheapest(
    grid: _Grid, rows: Int64s, row_start: int, row_stop: int, columns: Int64s, column_start: int, column_stop: int
) -> int:
    """Return the first of the cheapest cells in rows[row_start:row_stop] and columns[column_start:column_stop]."""
    best = rows[row_start] * grid.width + columns[column_start]
    for row in range(row_start, row_stop):
        for column in range(column_start, column_stop):
            cell = rows[row] * grid.width + columns[column]
            if grid.costs[cell] < grid.costs[best]:
                best = cell
    return best


@inlined
def _best_predecessor(grid: _Grid, first: Network, second: Network, a: int, b: int) -> tuple[int, np.float32]:
    """Return the cell before (a, b), and the cost through it. In a tie, pairing wins, and then skipping arc b."""
    predecessor = 0
    least = np.float32(np.inf)
    start_a, stop_a = first.bounds[a], first.bounds[a + 1]
    start_b, stop_b = second.bounds[b], second.bounds[b + 1]
    if a and b:  # pair the two arcs
        predecessor = _cheapest(grid, first.sources, start_a, stop_a, second.sources, start_b, stop_b)
        is_match = first.words[a] == second.words[b] and first.words[a] >= 0
        least = grid.costs[predecessor] + np.float32(0 if is_match else SUBSTITUTION)
    if b:  # skip arc b
        cell = _cheapest(grid, grid.identity, a, a + 1, second.sources, start_b, stop_b)
        cost = grid.costs[cell] + second.skip_costs[b]
        if cost < least:
            predecessor = cell
            least = cost
    if a:  # skip arc a
        cell = _cheapest(grid, first.sources, start_a, stop_a, grid.identity, b, b + 1)
        cost = grid.costs[cell] + first.skip_costs[a]
        if cost < least:
            predecessor = cell
            least = cost
    return predecessor, least


@Kernel
def _align(part: int, parts: int, first: Network, second: Network, grid: _Grid, path: Int64s) -> None:
    """Fill the grid, and write the cells of the alignment to `path`, from the last back to the one after cell 0."""
    grid.costs[0] = 0
    for a in range(grid.height):
        for b in range(1 if a == 0 else 0, grid.width):
            _, cost = _best_predecessor(grid, first, second, a, b)
            grid.costs[a * grid.width + b] = cost

    start_a, stop_a = first.bounds[grid.height], first.bounds[grid.height + 1]
    start_b, stop_b = second.bounds[grid.width], second.bounds[grid.width + 1]
    cell = _cheapest(grid, first.sources, start_a, stop_a, second.sources, start_b, stop_b)
    steps = 0
    while cell:
        path[steps] = cell
        steps += 1
        a, b = divmod(cell, grid.width)
        cell, _ = _best_predecessor(grid, first, second, a, b)


def align(first: Network, second: Network) -> list[tuple[int, int]]:
    """Return the cheapest alignment as pairs of arcs, in order. An arc that is left unpaired has 0 opposite it."""
    height = len(first.words)
    width = len(second.words)
    grid = _Grid(height, width, np.empty(height * width, np.float32), np.arange(max(height, width)))
    path = np.zeros(height + width, np.int64)
    _align(first, second, grid, path)
    cells = [(0, 0)] + [divmod(cell, width) for cell in path[::-1].tolist() if cell]
    # A side that stays on its arc from one cell to the next has a gap there.
    return [(a if a != last_a else 0, b if b != last_b else 0) for (last_a, last_b), (a, b) in pairwise(cells)]
