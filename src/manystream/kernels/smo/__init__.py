"""Sequential minimal optimisation of many small problems, each with its whole kernel matrix.

With β = y α and g = y − K β, a problem is to maximise y · β − ½ β K β within low ≤ β ≤ high, keeping Σ β. A step raises
the β_i with the largest g, and lowers the β_j that gains most: (g_i − g_j)² / (K_ii + K_jj − 2 K_ij).

`solve(matrices, states, tolerances, steps)` takes matrices [problem · q, q] and states [problem, 4, q] of β, g, low and
high. It stops when no such g_i − g_j reaches the tolerance, or after `steps`, which it sets to the number taken.
"""

from typing import Protocol

from manystream.kernels import Array

FLATTEST = 1e-12  # stands in for a curvature that is not positive
FAR = 1e300


class SmoKernels(Protocol):
    """The functions that `device.smo` has on every device."""

    def solve(self, matrices: Array, states: Array, tolerances: Array, steps: Array) -> None: ...
