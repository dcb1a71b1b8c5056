"""A V-cycle for Poisson's equation, 4u − (its four neighbours) = f, on a stack of grids with zero edges.

A grid has 2ᵏ + 2 columns, the last of them spare, and is held in phases of two. Then each of the red-black
smoother's stencils, which step two columns at a time, reads adjacent memory.
"""

from itertools import product

import numpy as np

from manystream.kernels import Array
from manystream.kernels.windows import element, in_phases

_RED, _BLACK = ((1, 1), (2, 2)), ((1, 2), (2, 1))  # first rows and columns, from which each steps by two
OPERATIONS_A_POINT = 30  # four sweeps of 5, a residual and the transfers, on grids that add up to 4/3 of the finest


def _zeros(like: Array, side: int, is_plain: bool) -> Array:
    shape = like.shape[1], side + 1, side + 2
    return in_phases(
        np.zeros(shape, like.dtype) if isinstance(like, np.ndarray) else like.new_zeros(shape), 2, is_plain
    )


def _points(grid: Array, row: int, column: int, down: int = 0, right: int = 0) -> Array:
    """Every other inner point from (row, column), moved by (down, right)."""
    side = grid.shape[2] - 1
    return element(grid, column + right, (side + 1 - column) // 2)[:, row + down : side + down : 2]


def _pull(u: Array, f: Array, row: int, column: int) -> Array:
    total = _points(f, row, column) + _points(u, row, column, -1)
    for down, right in ((1, 0), (0, -1), (0, 1)):
        total += _points(u, row, column, down, right)
    return total


def _smooth(u: Array, f: Array, sweeps: int) -> None:
    for _, start in product(range(sweeps), _RED + _BLACK):
        total = _pull(u, f, *start)
        total *= 0.25
        _points(u, *start)[...] = total


def _cycle(u: Array, f: Array, is_plain: bool) -> None:
    side = u.shape[2] - 1
    _smooth(u, f, 2)
    if side == 2:
        return
    # Only red points have a residual now. Full weighting takes 1/4 and 1/16 of them, and the coarser step needs 4x.
    odd, even = (_pull(u, f, *start) - 4 * _points(u, *start) for start in _RED)
    odd = odd[:, :-1] + odd[:, 1:]
    even += 0.25 * (odd[..., :-1] + odd[..., 1:])
    coarse_u, coarse_f = (_zeros(u, side // 2, is_plain) for _ in range(2))
    coarse_f[1, :, 1:-1, :-1], coarse_f[0, :, 1:-1, 1:-1] = even[..., ::2], even[..., 1::2]
    _cycle(coarse_u, coarse_f, is_plain)
    # Red points need no correction, for the smoother sets them from the black ones first.
    error = out_of_phases(coarse_u)[..., :-1]
    _points(u, 1, 2)[...] += 0.5 * (error[:, :-1, 1:-1] + error[:, 1:, 1:-1])
    _points(u, 2, 1)[...] += 0.5 * (error[:, 1:-1, :-1] + error[:, 1:-1, 1:])
    _smooth(u, f, 2)


def out_of_phases(grid: Array) -> Array:
    shape = *grid.shape[1:3], 2 * grid.shape[3]
    out = np.empty(shape, grid.dtype) if isinstance(grid, np.ndarray) else grid.new_empty(shape)
    out[..., ::2], out[..., 1::2] = grid[0], grid[1]
    return out


def v_cycle(f: Array, is_plain: bool = False) -> Array:
    """An estimate of u, from zero. Both are [grids, 2ᵏ + 1, 2ᵏ + 2]."""
    f = in_phases(f, 2, is_plain)
    _cycle(u := _zeros(f, f.shape[2] - 1, is_plain), f, is_plain)
    return out_of_phases(u)
