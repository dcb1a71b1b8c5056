"""`UnitsKernels` in plain NumPy."""

import numpy as np

from manystream.kernels import Array
from manystream.kernels.dropout import RESOLUTION, site_key
from manystream.kernels.dropout.reference import mix, uniform
from manystream.kernels.units import LINEAR, NORMAL_SCALE, NORMAL_STRIDE, RELU, SIGMOID, Noise, Units


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x.clip(-40, 40)))


def activation(kind: int, x: np.ndarray) -> np.ndarray:
    """Return f(x) for a sigmoid or a rectifier, and x for any other kind of unit."""
    if kind == SIGMOID:
        return _sigmoid(x)
    if kind == RELU:
        return np.maximum(x, 0)
    return x


def _draw(kind: int, x: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return random states of units whose inputs are x."""
    if kind == SIGMOID:
        return _sigmoid(x) > uniform(keys)
    normal = (sum(uniform(keys + k * NORMAL_STRIDE) for k in range(4)) - 2) * NORMAL_SCALE
    if kind == LINEAR:
        return x + normal
    return np.maximum(x + _sigmoid(x) ** 0.5 * normal, 0)


def activate(
    matrix: Array, units: Units, noise: Noise | None = None, samples: Array = None, scale: float = 1.0
) -> None:
    x = matrix + units.bias
    is_unit = np.arange(matrix.shape[1]) < units.size
    matrix[:] = activation(units.kind, x) * scale * is_unit
    if noise is None:
        return
    keys = np.arange(matrix.size).reshape(matrix.shape) + (int(noise.seed[0]) ^ site_key(noise.site))
    matrix *= mix(keys) >= int(noise.dropout * RESOLUTION)
    if samples is not None:
        samples[:] = _draw(units.kind, x, keys) * is_unit


def backpropagate(gradient: Array, outputs: Array, kind: int, scale: float) -> None:
    if kind == SIGMOID:
        gradient *= outputs * (1 - outputs / scale)
    else:
        gradient *= np.where(outputs > 0, scale, 0)


def contrast(data: Array, model: Array, sums: Array, squares: Array) -> None:
    difference = model - data
    sums[:] = difference.sum(axis=0)
    squares[:] = np.square(difference).sum(axis=0)


def mistakes(logits: Array, classes: int, targets: Array, out: Array) -> None:
    target_logits = logits[np.arange(len(targets)), targets]
    beaten = (logits[:, :classes] < target_logits[:, None]).sum(axis=1)
    out[:] = (beaten < classes - 1) & (targets >= 0)
