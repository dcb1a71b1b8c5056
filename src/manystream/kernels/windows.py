"""Windows that slide along an array's last axis by a fixed hop, for NumPy arrays and PyTorch tensors alike.

Neighbouring lanes or threads take neighbouring windows. In the plain layout, their elements are a hop apart. In
phases they are adjacent: phases[p, …, i] = x[…, i · hop + p].
"""

import numpy as np

from manystream.kernels import Array


def in_phases(x: Array, hop: int, is_plain: bool = False) -> Array:
    """The last axis is a whole number of hops. If `is_plain`, nothing is moved and the result is a view."""
    hops = x.reshape(*x.shape[:-1], -1, hop)
    if isinstance(x, np.ndarray):
        view = hops.transpose(-1, *range(x.ndim))
        return view if is_plain else view.copy()
    return hops.movedim(-1, 0) if is_plain else hops.movedim(-1, 0).contiguous()


def element(phases: Array, place: int, count: int) -> Array:
    """The one at `place` in each of the first `count` windows."""
    hops, phase = divmod(place, len(phases))
    return phases[phase][..., hops : hops + count]
