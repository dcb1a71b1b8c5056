"""Try each step at each pixel."""

import numpy as np

from manystream.kernels.seams import BEND_COST, STEPS, Paths


def cheapest_paths(pixel_costs: np.ndarray) -> Paths:
    height, width = pixel_costs.shape
    costs = pixel_costs.astype(np.int32)
    choices = np.zeros((height, width), np.uint8)
    for y, x in np.ndindex(height - 1, width):
        options = np.full(len(STEPS), np.inf)
        for index, step in enumerate(STEPS):
            if 0 <= x + step < width:
                passed = BEND_COST + int(pixel_costs[y + 1, x + step // 2]) if abs(step) == 2 else 0
                options[index] = costs[y, x + step] + abs(step) * BEND_COST + passed
        costs[y + 1, x] += options.min()
        choices[y + 1, x] = options.argmin()
    return Paths(costs, choices)
