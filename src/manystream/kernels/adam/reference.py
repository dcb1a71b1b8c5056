import numpy as np

from manystream.kernels import Array
from manystream.kernels.adam import EPSILON, LIMIT, MOMENTUM, RATE, SHRINK, SMOOTHING


def clip(gradient: Array, controls: Array, scale: Array) -> None:
    scale[0] = controls[LIMIT] / max(np.linalg.norm(gradient), controls[LIMIT])


def update(weights: Array, gradient: Array, mean: Array, square: Array, controls: Array, scale: Array) -> None:
    gradient = gradient * scale[0]
    mean += (1 - controls[MOMENTUM]) * (gradient - mean)
    step = mean
    if square is not None:
        square += (1 - controls[SMOOTHING]) * (gradient**2 - square)
        step = mean / (np.sqrt(square) + EPSILON)
    weights[:] = weights * controls[SHRINK] - controls[RATE] * step
