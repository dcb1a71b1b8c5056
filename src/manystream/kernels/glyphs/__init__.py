"""Batches of small images: fetch them, distort them, and compute their gradient features.

An image is a row of a matrix, with its lines of pixels end to end. Pixels beyond its edges count as 0.
"""

from typing import Protocol

import numpy as np

from manystream.kernels import Array, padded

Shape = tuple[int, int]  # height, width
MAX_SIDE = 128
TERMS = 8  # basis functions along each side, from which displacements are made
GRID = 8  # points along each side at which the gradients are sampled
DIRECTIONS = 8
FEATURES = DIRECTIONS * GRID * GRID

_FREQUENCIES = range(1, TERMS - 1)  # of the cosine bases, in half waves along a side


def _stack_sides(shape: Shape, functions: list[np.ndarray]) -> np.ndarray:
    """Join a [function, y] and a [function, x] table into one of [2, function, coordinate], padded with zeros."""
    table = np.zeros((2, len(functions[0]), padded(max(shape))), np.float32)
    for axis, side in enumerate(shape):
        table[axis, :, :side] = functions[axis]
    return table


def displacement_bases(shape: Shape) -> np.ndarray:
    """Return the bases along y and along x, as [2, TERMS, coordinate].

    They are a constant, a line through the middle, and cosines of 1 to 6 half waves.
    """
    bases = []
    for side in shape:
        t = (np.arange(side) + 0.5) / side
        cosines = [np.cos(np.pi * k * t) for k in _FREQUENCIES]
        bases.append(np.stack([np.ones(side), t - 0.5, *cosines]))
    return _stack_sides(shape, bases)


def displacement_sizes(shape: Shape, shift: float, linear: float, elastic: float) -> np.ndarray:
    """Return the largest coefficient of each pair of bases, as [2, TERMS, TERMS], for displacements in y and in x.

    `shift` and `linear` bound the entries of an affine map. `elastic` is the standard deviation of a field with the
    spectrum of white noise blurred over a seventh of the side (Simard and others, 2003). All three are fractions of
    the side, and the result is in pixels.
    """
    spectrum = np.exp(-0.5 * (np.pi * np.array([0, 0, *_FREQUENCIES]) / 7) ** 2)
    spectrum[0] = 0.5**0.5  # the constant then has the mean square of a cosine
    spectrum[1] = 0  # the line belongs to the affine map
    sizes = np.outer(spectrum, spectrum)
    sizes[0, 0] = 0
    sizes *= elastic * np.sqrt(12 / np.square(sizes).sum())  # a uniform draw has variance 1/3, and each cosine 1/2
    sizes[0, 0] = shift
    sizes[0, 1] = sizes[1, 0] = linear
    return np.stack([sizes * side for side in shape]).astype(np.float32)


def blur_windows(shape: Shape) -> np.ndarray:
    """Return a window around each grid point along y and along x, as [2, GRID, coordinate].

    They are Gaussians that sum to 1, and their width is √2 / π of their spacing (Liu and others, 2004).
    """
    windows = []
    for side in shape:
        distances = (np.arange(side) + 0.5) * GRID / side - (np.arange(GRID)[:, None] + 0.5)
        weights = np.exp(-np.square(np.pi * distances / 2))
        windows.append(np.where(weights > 1e-6, weights, 0) / weights.sum(axis=1, keepdims=True))
    return _stack_sides(shape, windows)


class GlyphsKernels(Protocol):
    """The functions that `device.glyphs` has on every device. `images` is [batch, padded(height · width)]."""

    def fetch(self, data: Array, rows: Array, out: Array) -> None:
        """Copy data[rows] to `out`. `data` holds floats, or bytes, which are divided by 255."""

    def distort(self, images: Array, shape: Shape, bases: Array, sizes: Array, seed: Array, out: Array) -> None:
        """Write a randomly distorted copy of each image to `out`. `seed` holds one int32.

        A pixel is interpolated bilinearly at a point displaced by Σ sizes[i, j] · U(−1, 1) · basis_i(y) · basis_j(x).
        `bases` comes from `displacement_bases`, and `sizes` from `displacement_sizes`.
        """

    def directions(self, images: Array, shape: Shape, windows: Array, out: Array) -> None:
        """Write each image's gradient features to `out`, which is [batch, DIRECTIONS · GRID · GRID].

        Each pixel's Sobel gradient is split between the two nearest of eight directions. A feature is the square root
        of one direction's amounts, averaged around one grid point with the `windows` from `blur_windows`.
        """
