import numpy as np
from scipy import ndimage

from manystream.kernels import Array
from manystream.kernels.dropout.reference import uniform
from manystream.kernels.glyphs import Shape


def fetch(data: Array, rows: Array, out: Array) -> None:
    out[:] = data[rows] / (255 if data.dtype == np.uint8 else 1)


def distort(images: Array, shape: Shape, bases: Array, sizes: Array, seed: Array, out: Array) -> None:
    (height, width), out[:] = shape, 0
    for row, image in enumerate(images):
        keys = int(seed[0]) + row * sizes.size + np.arange(sizes.size).reshape(sizes.shape)
        places = np.indices(shape) + bases[0, :, :height].T @ (sizes * (2 * uniform(keys) - 1)) @ bases[1, :, :width]
        frame = image[: height * width].reshape(shape)
        out[row, : frame.size] = ndimage.map_coordinates(frame, places, order=1, mode="grid-constant").ravel()


def directions(images: Array, shape: Shape, windows: Array, out: Array) -> None:
    height, width = shape
    for row, image in enumerate(images):
        y, x = (ndimage.sobel(image[: height * width].reshape(shape), axis, mode="constant") / 4 for axis in (0, 1))
        straight = [x - abs(y), -x - abs(y), y - abs(x), -y - abs(x)]
        diagonal = [2**0.5 * np.minimum(a, b) for a in (x, -x) for b in (y, -y)]
        planes = np.maximum(np.stack(straight + diagonal), 0)
        out[row] = np.sqrt(windows[0, :, :height] @ planes @ windows[1, :, :width].T).ravel()
