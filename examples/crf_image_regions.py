"""Segment noisy images: each row and each column is a chain of pixels, and their marginals are multiplied.

python examples/crf_image_regions.py
"""

import numpy as np

from manystream import crf

SIZE = 48
NOISE = 0.4
NAMES = np.array(["sky", "grass", "ball"])
COLOURS = np.array([[0.2, 0.5, 0.9], [0.2, 0.7, 0.2], [0.9, 0.3, 0.2]])
BALL = 2
random = np.random.default_rng(0)


def draw_scene() -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's features, which are its colour and a constant, and its region as an index in NAMES."""
    y, x = np.mgrid[:SIZE, :SIZE]
    horizon = random.uniform(15, 35) + random.uniform(-0.3, 0.3) * x
    regions = (y > horizon).astype(int)
    distance_to_ball = np.hypot(y - random.uniform(10, 38), x - random.uniform(10, 38))
    regions[distance_to_ball < random.uniform(6, 12)] = BALL
    colours = COLOURS[regions] + random.normal(0, NOISE, (SIZE, SIZE, 3))
    return np.dstack([colours, np.ones((SIZE, SIZE))]), regions


def rows_and_columns(image: np.ndarray) -> list[np.ndarray]:
    return [*image, *image.swapaxes(0, 1)]


sequences = []
labels = []
for _ in range(10):
    pixels, regions = draw_scene()
    sequences += rows_and_columns(pixels)
    labels += [NAMES[line].tolist() for line in rows_and_columns(regions)]
model = crf.train(sequences, labels=labels).model

pixels, regions = draw_scene()
by_row, by_column = np.split(np.array(model.marginals_many(rows_and_columns(pixels))), 2)
predicted = np.array(model.labels)[(by_row * by_column.swapaxes(0, 1)).argmax(axis=2)]
nearest_colour = np.linalg.norm(pixels[:, :, None, :3] - COLOURS, axis=3).argmin(axis=2)
print(f"accuracy {(predicted == NAMES[regions]).mean():.4f}; by colour alone {(nearest_colour == regions).mean():.4f}")
