"""A multigrid V-cycle for Poisson's equation, 4u − (its four neighbours) = f, on a stack of grids with zero edges.

A grid has 2ᵏ + 1 rows and 2ᵏ + 2 columns, of which the last is spare. It is held in two phases, the even columns and
the odd ones, as [2, grids, rows, columns / 2]. Then each stencil of the red-black smoother, which steps two columns
at a time, reads adjacent memory. With `is_plain`, the phases are only views of the ordinary layout, for comparison.
"""

import numpy as np

from manystream.kernels import Array
from manystream.kernels.windows import in_phases, window_element

OPERATIONS_PER_POINT = 30  # four sweeps of 5, a residual and the transfers, on grids that add up to 4/3 of the finest

# Each colour is two sets of points. A set starts at this row and column, and steps by two in both directions.
_RED = ((1, 1), (2, 2))
_BLACK = ((1, 2), (2, 1))
_SWEEPS = 2  # before and after each coarse-grid correction


def v_cycle(f: Array, is_plain: bool = False) -> Array:
    """Return the estimate of u after one cycle from zero. u and f are [grids, 2ᵏ + 1, 2ᵏ + 2]."""
    f = in_phases(f, 2, is_plain)
    u = _zero_grids(f, _intervals(f), is_plain)
    _cycle(u, f, is_plain)
    return _out_of_phases(u)


def _intervals(grid: Array) -> int:
    """Return 2ᵏ, the number of intervals along a grid's side."""
    return grid.shape[2] - 1


def _zero_grids(like: Array, intervals: int, is_plain: bool) -> Array:
    """Return as many zero grids as `like` has, of its dtype and on its device, in phases."""
    shape = (like.shape[1], intervals + 1, intervals + 2)
    zeros = np.zeros(shape, like.dtype) if isinstance(like, np.ndarray) else like.new_zeros(shape)
    return in_phases(zeros, 2, is_plain)


def _out_of_phases(grid: Array) -> Array:
    """Return a copy of the grids in the ordinary layout, [grids, rows, columns]."""
    _, grids, rows, half_columns = grid.shape
    shape = (grids, rows, 2 * half_columns)
    plain = np.empty(shape, grid.dtype) if isinstance(grid, np.ndarray) else grid.new_empty(shape)
    plain[..., ::2] = grid[0]
    plain[..., 1::2] = grid[1]
    return plain


def _points(grid: Array, row: int, column: int, down: int = 0, right: int = 0) -> Array:
    """Return a view of every other inner point from (row, column) on, shifted by (down, right)."""
    intervals = _intervals(grid)
    columns = window_element(grid, column + right, (intervals + 1 - column) // 2)
    return columns[:, row + down : intervals + down : 2]


def _f_plus_neighbours(u: Array, f: Array, row: int, column: int) -> Array:
    """Return f plus the four neighbouring values of u, at the set of points that starts at (row, column)."""
    total = _points(f, row, column) + _points(u, row, column, down=-1)
    for down, right in ((1, 0), (0, -1), (0, 1)):
        total += _points(u, row, column, down, right)
    return total


def _smooth(u: Array, f: Array) -> None:
    """Run red-black Gauss-Seidel sweeps on u, in place."""
    for _ in range(_SWEEPS):
        for row, column in _RED + _BLACK:
            total = _f_plus_neighbours(u, f, row, column)
            total *= 0.25
            _points(u, row, column)[...] = total


def _restricted_residual(u: Array, f: Array, is_plain: bool) -> Array:
    """Return the right-hand side for the grid of half as many intervals.

    After smoothing, only red points have a residual. Full weighting takes 1/4 of the even ones and 1/16 of the odd
    ones, and the coarser grid's step needs four times that.
    """
    odd = _f_plus_neighbours(u, f, 1, 1) - 4 * _points(u, 1, 1)
    even = _f_plus_neighbours(u, f, 2, 2) - 4 * _points(u, 2, 2)
    odd = odd[:, :-1] + odd[:, 1:]
    even += 0.25 * (odd[..., :-1] + odd[..., 1:])
    coarse_f = _zero_grids(u, _intervals(u) // 2, is_plain)
    coarse_f[1, :, 1:-1, :-1] = even[..., ::2]
    coarse_f[0, :, 1:-1, 1:-1] = even[..., 1::2]
    return coarse_f


def _add_correction(u: Array, coarse_u: Array) -> None:
    """Interpolate the coarse solution into u's black points. The smoother then sets the red ones from those."""
    correction = _out_of_phases(coarse_u)[..., :-1]
    _points(u, 1, 2)[...] += 0.5 * (correction[:, :-1, 1:-1] + correction[:, 1:, 1:-1])
    _points(u, 2, 1)[...] += 0.5 * (correction[:, 1:-1, :-1] + correction[:, 1:-1, 1:])


def _cycle(u: Array, f: Array, is_plain: bool) -> None:
    """Improve u in place: smooth it, correct it from a coarser grid, and smooth it again."""
    _smooth(u, f)
    if _intervals(u) == 2:  # there is one inner point, which smoothing has solved
        return
    coarse_f = _restricted_residual(u, f, is_plain)
    coarse_u = _zero_grids(u, _intervals(coarse_f), is_plain)
    _cycle(coarse_u, coarse_f, is_plain)
    _add_correction(u, coarse_u)
    _smooth(u, f)
