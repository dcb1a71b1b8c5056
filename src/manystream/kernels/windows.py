"""Windows that slide along an array's last axis by a fixed hop, for NumPy arrays and PyTorch tensors alike.

Neighbouring vector lanes or GPU threads work on neighbouring windows. In the plain layout, the elements that they read
at the same time are a hop apart. The polyphase layout makes them adjacent: phases[p, …, i] = x[…, i · hop + p].
"""

import numpy as np

from manystream.kernels import Array


def in_phases(x: Array, hop: int, is_plain: bool = False) -> Array:
    """Return `x` [..., hops · hop] in the polyphase layout [hop, ..., hops].

    If `is_plain`, the result is a view with the same indices, and nothing moves in memory.
    """
    by_hop = x.reshape(*x.shape[:-1], -1, hop)
    if isinstance(x, np.ndarray):
        view = by_hop.transpose(-1, *range(x.ndim))
        return view if is_plain else view.copy()
    view = by_hop.movedim(-1, 0)
    return view if is_plain else view.contiguous()


def window_element(phases: Array, index: int, window_count: int) -> Array:
    """Return a view [..., window] of the element at `index` in each of the first `window_count` windows."""
    hops, phase = divmod(index, len(phases))
    return phases[phase][..., hops : hops + window_count]
