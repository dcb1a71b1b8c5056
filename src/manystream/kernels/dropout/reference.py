"""Hashed dropout masks, in NumPy."""

import numpy as np

from manystream.kernels import Floats, Ints
from manystream.kernels.dropout import MIX_1, MIX_2, RESOLUTION, site_key


def mix(keys: np.ndarray) -> np.ndarray:
    """Hash 32-bit keys to whole numbers below RESOLUTION."""
    keys = keys.astype(np.uint32)
    keys = (keys ^ keys >> 16) * np.uint32(MIX_1)
    return (keys ^ keys >> 13) * np.uint32(MIX_2) >> 16


def uniform(keys: np.ndarray) -> np.ndarray:
    """Hash 32-bit keys to numbers strictly between 0 and 1."""
    return (mix(keys) + 0.5) / RESOLUTION


def apply(matrix: Floats, out: Floats, rate: float, seed: Ints, site: int, period: int) -> None:
    rows, width = matrix.shape
    threshold = int(rate * RESOLUTION)
    positions = np.arange(rows)[:, None] % period * width + np.arange(width)
    kept = mix(positions + (int(seed[0]) ^ site_key(site))) >= threshold
    out[:] = matrix * kept * (RESOLUTION / (RESOLUTION - threshold))
