import numpy as np

from manystream.kernels import Array
from manystream.kernels.adam import EPSILON, LIMIT, MOMENTUM, RATE, SHRINK, SMOOTHING


def clip(gradient: Array, controls: Array, scale: Array) -> None:
    """scale[0] = the factor, at most 1, that brings the gradient's length within the limit."""
    scale[0] = controls[LIMIT] / max(np.linalg.norm(gradient), controls[LIMIT])


def update(weights: Array, gradient: Array, mean: Array, square: Array, controls: Array, scale: Array) -> None:
    """The rate includes Adam's bias corrections; the weights are multiplied by controls[SHRINK]."""
    gradient = gradient * scale[0]
    mean += (1 - controls[MOMENTUM]) * (gradient - mean)
    square += (1 - controls[SMOOTHING]) * (gradient**2 - square)
    weights[:] = weights * controls[SHRINK] - controls[RATE] * mean / (np.sqrt(square) + EPSILON)
