"""Batches of small images: fetch them, distort them, and take their gradient features.

An image is a row of a matrix, with its lines end to end. Outside its frame it is 0.
"""

from typing import Protocol

import numpy as np

from manystream.kernels import Array, padded

Shape = tuple[int, int]  # height, width
MAX_SIDE = 128
TERMS = 8  # functions of a coordinate, of which displacements are made
GRID = 8  # places along each side at which each direction is measured
DIRECTIONS = 8
FEATURES = DIRECTIONS * GRID * GRID


def _along_sides(shape: Shape, functions: list[np.ndarray]) -> np.ndarray:
    """[side, function, coordinate], padded with zeros."""
    table = np.zeros((2, len(functions[0]), padded(max(shape))), np.float32)
    for own, values, side in zip(table, functions, shape, strict=True):
        own[:, :side] = values
    return table


def displacement_bases(shape: Shape) -> np.ndarray:
    """A constant, a line through the middle, and cosines of 1 to 6 half waves. Along a side, t runs from 0 to 1."""
    places = [(np.arange(side) + 0.5) / side for side in shape]
    return _along_sides(
        shape, [np.stack([t**0, t - 0.5, *(np.cos(np.pi * k * t) for k in range(1, TERMS - 1))]) for t in places]
    )


def displacement_sizes(shape: Shape, shift: float, linear: float, elastic: float) -> np.ndarray:
    """The largest coefficient of each pair of bases, for displacements in y and in x.

    `shift` and `linear` bound the entries of an affine map. `elastic` is the standard deviation of a field with the
    spectrum of white noise blurred over a seventh of the side (Simard and others, 2003). All are shares of the side.
    """
    spectrum = np.exp(-0.5 * (np.pi * np.array([0, 0, *range(1, TERMS - 1)]) / 7) ** 2)
    spectrum[:2] = 0.5**0.5, 0
    sizes = np.outer(spectrum, spectrum)
    sizes[0, 0] = 0
    sizes *= elastic * np.sqrt(12 / np.square(sizes).sum())  # a uniform draw has variance 1/3, and each cosine 1/2
    sizes[0, 0], sizes[0, 1], sizes[1, 0] = shift, linear, linear
    return np.stack([sizes * side for side in shape]).astype(np.float32)


def blur_windows(shape: Shape) -> np.ndarray:
    """Gaussians that sum to 1, of width √2 / π of their spacing (Liu and others, 2004)."""
    windows = []
    for side in shape:
        distances = (np.arange(side) + 0.5) * GRID / side - (np.arange(GRID)[:, None] + 0.5)
        weights = np.exp(-np.square(np.pi * distances / 2))
        windows.append(np.where(weights > 1e-6, weights, 0) / weights.sum(axis=1, keepdims=True))
    return _along_sides(shape, windows)


class GlyphsKernels(Protocol):
    """The functions that `device.glyphs` has on every device."""

    def fetch(self, data: Array, rows: Array, out: Array) -> None:
        """Bytes are divided by 255."""

    def distort(self, images: Array, shape: Shape, bases: Array, sizes: Array, seed: Array, out: Array) -> None:
        """Each pixel is read, bilinearly, from a place displaced by Σ sizes[i, j] · U(−1, 1) · basis_i(y) · basis_j(x)."""

    def directions(self, images: Array, shape: Shape, windows: Array, out: Array) -> None:
        """Split each Sobel gradient between the two nearest of eight directions, blur each plane, and take roots."""
