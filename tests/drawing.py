"""Made-up handwriting: five shapes, drawn with a shaky pen."""

import struct

import numpy as np
from PIL import Image, ImageDraw

STROKES = {
    "L": [[(0, 0), (0, 1), (1, 1)]],
    "O": [[(0.5, 0), (0, 0.3), (0, 0.7), (0.5, 1), (1, 0.7), (1, 0.3), (0.5, 0)]],
    "T": [[(0, 0), (1, 0)], [(0.5, 0), (0.5, 1)]],
    "X": [[(0, 0), (1, 1)], [(1, 0), (0, 1)]],
    "Z": [[(0, 0), (1, 0), (0, 1), (1, 1)]],
}
QUICK = {"hidden": "48,32", "epochs": 12, "pretrain_epochs": 1, "device": "cpu", "threads": 1}


def picture(text, size=(200, 150), corner=(30, 20), side=80, pen=9, paper=255, ink=0, mode="L", seed=0):
    image, random = Image.new(mode, size, paper), np.random.default_rng(seed)
    for position, letter in enumerate(text):
        for stroke in STROKES[letter]:
            points = (stroke + random.normal(0, 0.04, np.shape(stroke))) * (0.8 * side, side) + corner
            points[:, 0] += 1.3 * side * position
            ImageDraw.Draw(image).line(points.ravel().tolist(), ink, pen, "curve")
    return image


def samples(count, seed=0):
    """Return images of 20 by 20 pixels, light on dark, and their labels."""
    labels = [list(STROKES)[index % 5] for index in range(count)]
    drawn = (picture(label, (80, 80), (18, 12), 56, 8, 0, 255, seed=[seed, i]) for i, label in enumerate(labels))
    return np.stack([np.asarray(image.reduce(4)) for image in drawn]), labels


def idx(array):
    """Return an array as the bytes of an IDX file, which is MNIST's format."""
    return struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()


def gnt(images, labels):
    """Return images as the bytes of a GNT file, which is CASIA's format."""
    return b"".join(
        struct.pack("<I2sHH", 10 + image.size, label.encode("gbk"), *image.shape[::-1]) + (255 - image).tobytes()
        for image, label in zip(images, labels, strict=True)
    )
