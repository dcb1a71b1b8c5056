"""A line at a time. The lowest three bits of each option are its index in `STEPS`, so one minimum gives both."""

import numpy as np

from manystream.kernels import Bytes, Ints
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import pointer_to
from manystream.kernels.seams import BEND_COST, Paths

_BLOCKED = 1 << 29
_MARGIN = 2  # columns


@Kernel
def _sweep(part: int, parts: int, height: int, width: int, padded_costs: Bytes, above: Ints, paths: Paths) -> None:
    """`padded_costs` and `above` have a margin on each side. `above` holds the last line's costs, shifted."""
    for y in range(height):
        line = pointer_to(padded_costs, y * (width + 2 * _MARGIN))
        costs = pointer_to(paths.costs, y * width)
        choices = pointer_to(paths.choices, y * width)
        for x in range(width):
            single = min(above[x + 1] + 1, above[x + 3] + 2) + 8 * BEND_COST
            double = min(above[x] + 8 * line[x + 1] + 3, above[x + 4] + 8 * line[x + 3] + 4) + 24 * BEND_COST
            best = min(above[x + 2], single, double)
            costs[x] = (best >> 3) + line[x + 2]
            choices[x] = best & 7
        for x in range(width):
            above[x + _MARGIN] = costs[x] << 3


def cheapest_paths(pixel_costs: np.ndarray) -> Paths:
    height, width = pixel_costs.shape
    paths = Paths(np.empty((height, width), np.int32), np.empty((height, width), np.uint8))
    above = np.pad(np.zeros(width, np.int32), _MARGIN, constant_values=_BLOCKED)
    _sweep(height, width, np.pad(np.ascontiguousarray(pixel_costs), ((0, 0), (_MARGIN, _MARGIN))), above, paths)
    return paths
