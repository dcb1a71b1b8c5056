"""The cheapest path from the first line of a picture to each of its pixels. It runs only on a CPU.

`reference` and `cpu` each have a function `cheapest_paths(pixel_costs)`, which takes bytes of [y, x] and returns
`Paths`. From one line to the next, a path goes straight on, or one or two columns to a side. Each column costs
`BEND_COST`. A double step pays that once more, and for the pixel that it passes. Of equal steps, the first is taken.
"""

from typing import NamedTuple

from manystream.kernels import Bytes, Ints

BEND_COST = 8
STEPS = (0, -1, 1, -2, 2)


class Paths(NamedTuple):
    """Both are [y, x]."""

    costs: Ints  # with that of the pixel itself
    choices: Bytes  # the index in `STEPS` of the way from the pixel to its column in the line before
