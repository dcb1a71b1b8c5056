"""AdamW and gradient clipping, in NumPy."""

import numpy as np

from manystream.kernels import Floats
from manystream.kernels.adam import EPSILON, LIMIT, MOMENTUM, RATE, SHRINK, SMOOTHING


def clip(gradient: Floats, controls: Floats, scale: Floats) -> None:
    scale[0] = controls[LIMIT] / max(np.linalg.norm(gradient), controls[LIMIT])


def update(weights: Floats, gradient: Floats, mean: Floats, square: Floats, controls: Floats, scale: Floats) -> None:
    gradient = gradient * scale[0]
    mean += (1 - controls[MOMENTUM]) * (gradient - mean)
    step = mean
    if square is not None:
        square += (1 - controls[SMOOTHING]) * (gradient**2 - square)
        step = mean / (np.sqrt(square) + EPSILON)
    weights[:] = weights * controls[SHRINK] - controls[RATE] * step
