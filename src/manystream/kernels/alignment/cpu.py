"""costs[a, b] is that of the cheapest alignment that ends with arc a of the first network and arc b of the second."""

from itertools import pairwise

import numpy as np

from manystream.kernels import Floats, Int64s
from manystream.kernels.alignment import SUBSTITUTION, Network
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import inlined


@inlined
def _cheapest(
    costs: Floats, width: int, rows: Int64s, row_start: int, row_stop: int, columns: Int64s, start: int, stop: int
) -> int:
    """Return the first of the cheapest cells among these rows and columns."""
    best = rows[row_start] * width + columns[start]
    for row in range(row_start, row_stop):
        for column in range(start, stop):
            cell = rows[row] * width + columns[column]
            if costs[cell] < costs[best]:
                best = cell
    return best


@inlined
def _step(
    a: int, b: int, costs: Floats, width: int, words_a: Int64s, skips_a: Floats, bounds_a: Int64s, sources_a: Int64s,
    words_b: Int64s, skips_b: Floats, bounds_b: Int64s, sources_b: Int64s, arcs: Int64s,
) -> tuple[int, np.float32]:  # fmt: skip
    """Return the cell before (a, b), and the cost through it. Of equals, pairing wins, and then skipping arc b."""
    before, least = 0, np.float32(np.inf)
    start_a, stop_a = bounds_a[a], bounds_a[a + 1]
    start_b, stop_b = bounds_b[b], bounds_b[b + 1]
    if a and b:
        before = _cheapest(costs, width, sources_a, start_a, stop_a, sources_b, start_b, stop_b)
        is_match = words_a[a] == words_b[b] and words_a[a] >= 0
        least = costs[before] + np.float32(0 if is_match else SUBSTITUTION)
    if b:
        cell = _cheapest(costs, width, arcs, a, a + 1, sources_b, start_b, stop_b)
        if costs[cell] + skips_b[b] < least:
            before, least = cell, costs[cell] + skips_b[b]
    if a:
        cell = _cheapest(costs, width, sources_a, start_a, stop_a, arcs, b, b + 1)
        if costs[cell] + skips_a[a] < least:
            before, least = cell, costs[cell] + skips_a[a]
    return before, least


@Kernel
def _align(
    part: int, parts: int, height: int, words_a: Int64s, skips_a: Floats, bounds_a: Int64s, sources_a: Int64s, width: int,
    words_b: Int64s, skips_b: Floats, bounds_b: Int64s, sources_b: Int64s, arcs: Int64s, costs: Floats, path: Int64s,
) -> None:  # fmt: skip
    """`arcs` counts from 0. `path` gets the cells of the alignment from last to first, down to cell 0."""
    costs[0] = 0
    for a in range(height):
        for b in range(a == 0, width):
            _, costs[a * width + b] = _step(
                a, b, costs, width, words_a, skips_a, bounds_a, sources_a, words_b, skips_b, bounds_b, sources_b, arcs
            )
    cell = _cheapest(
        costs, width, sources_a, bounds_a[height], bounds_a[height + 1], sources_b, bounds_b[width], bounds_b[width + 1]
    )
    steps = 0
    while cell:
        path[steps] = cell
        steps += 1
        a, b = divmod(cell, width)
        cell, _ = _step(
            a, b, costs, width, words_a, skips_a, bounds_a, sources_a, words_b, skips_b, bounds_b, sources_b, arcs
        )


def align(first: Network, second: Network) -> list[tuple[int, int]]:
    """Return pairs of arcs, in order. An arc that is left unpaired has 0 opposite it."""
    height, width = len(first.words), len(second.words)
    path = np.zeros(height + width, np.int64)
    _align(height, *first, width, *second, np.arange(max(height, width)), np.empty(height * width, np.float32), path)
    cells = [(0, 0), *(divmod(cell, width) for cell in path[::-1].tolist() if cell)]
    return [(a if a != last_a else 0, b if b != last_b else 0) for (last_a, last_b), (a, b) in pairwise(cells)]
