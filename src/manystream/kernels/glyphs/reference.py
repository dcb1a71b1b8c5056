"""`GlyphsKernels` in plain NumPy and SciPy."""

import numpy as np
from scipy import ndimage

from manystream.kernels import Array
from manystream.kernels.dropout.reference import uniform
from manystream.kernels.glyphs import Shape


def fetch(data: Array, rows: Array, out: Array) -> None:
    out[:] = data[rows] / (255 if data.dtype == np.uint8 else 1)


def distort(images: Array, shape: Shape, bases: Array, sizes: Array, seed: Array, out: Array) -> None:
    height, width = shape
    out[:] = 0
    for row, pixels in enumerate(images):
        keys = int(seed[0]) + row * sizes.size + np.arange(sizes.size).reshape(sizes.shape)
        coefficients = sizes * (2 * uniform(keys) - 1)
        sources = np.indices(shape) + bases[0, :, :height].T @ coefficients @ bases[1, :, :width]
        image = pixels[: height * width].reshape(shape)
        out[row, : image.size] = ndimage.map_coordinates(image, sources, order=1, mode="grid-constant").ravel()


def directions(images: Array, shape: Shape, windows: Array, out: Array) -> None:
    height, width = shape
    for row, pixels in enumerate(images):
        image = pixels[: height * width].reshape(shape)
        y = ndimage.sobel(image, 0, mode="constant") / 4
        x = ndimage.sobel(image, 1, mode="constant") / 4
        straight = [x - abs(y), -x - abs(y), y - abs(x), -y - abs(x)]
        diagonal = [2**0.5 * np.minimum(a, b) for a in (x, -x) for b in (y, -y)]
        amounts = np.maximum(np.stack(straight + diagonal), 0)
        out[row] = np.sqrt(windows[0, :, :height] @ amounts @ windows[1, :, :width].T).ravel()
