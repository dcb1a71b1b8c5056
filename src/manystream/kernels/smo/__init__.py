"""Sequential minimal optimisation (SMO) of many small SVM problems, each with its whole kernel matrix K.

With β = y α, a problem is to maximise y · β − ½ β K β within low ≤ β ≤ high, while Σ β stays constant. Its gradient is
g = y − K β. A step raises the β_i with the largest g among those that can rise. It lowers, by the same amount, the β_j
that promises the largest gain: (g_i − g_j)² / (K_ii + K_jj − 2 K_ij).
"""

from typing import Protocol

from manystream.kernels import Array

BETA, GRADIENT, LOW, HIGH = range(4)  # the rows of a problem's state
MIN_CURVATURE = 1e-12  # stands in for a curvature that is not positive
HUGE = 1e300  # stands in for infinity, and unlike it, gives 0 when multiplied by 0


class SmoKernels(Protocol):
    """The functions that `device.smo` has on every device."""

    def solve(self, matrices: Array, states: Array, tolerances: Array, steps: Array) -> None:
        """Optimise problems of q variables each, and update their β and g in place.

        `matrices` is [problem · q, q], and `states` is float64 [problem, 4, q] with the rows β, g, low and high. A
        problem stops once g_i − g_j is below its entry of `tolerances` wherever β_i can rise and β_j can fall. The
        int64 `steps` [problem] holds the most steps allowed, and afterwards the number of steps taken.
        """
