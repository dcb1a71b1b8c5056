import numpy as np

from manystream.kernels import Array
from manystream.kernels.dropout import RESOLUTION, site_key
from manystream.kernels.dropout.reference import mix, uniform
from manystream.kernels.units import LINEAR, NORMAL_SCALE, NORMAL_STRIDE, RELU, SIGMOID, Noise, Units


def activate(
    matrix: Array, units: Units, noise: Noise | None = None, samples: Array = None, scale: float = 1.0
) -> None:
    x, real = matrix + units.bias, np.arange(matrix.shape[1]) < units.number
    chance = 1 / (1 + np.exp(-x.clip(-40, 40)))
    matrix[:] = {LINEAR: x, SIGMOID: chance, RELU: np.maximum(x, 0)}[units.kind] * scale * real
    if noise is None:
        return
    keys = np.arange(matrix.size).reshape(matrix.shape) + (int(noise.seed[0]) ^ site_key(noise.site))
    matrix *= mix(keys) >= int(noise.dropout * RESOLUTION)
    if samples is not None:
        normal = (sum(uniform(keys + k * NORMAL_STRIDE) for k in range(4)) - 2) * NORMAL_SCALE
        drawn = {LINEAR: x + normal, SIGMOID: chance > uniform(keys), RELU: np.maximum(x + chance**0.5 * normal, 0)}
        samples[:] = drawn[units.kind] * real


def backpropagate(gradient: Array, outputs: Array, kind: int, scale: float) -> None:
    gradient *= outputs * (1 - outputs / scale) if kind == SIGMOID else (outputs > 0) * scale


def contrast(data: Array, model: Array, sums: Array, squares: Array) -> None:
    sums[:], squares[:] = (model - data).sum(axis=0), np.square(model - data).sum(axis=0)


def mistakes(logits: Array, number: int, targets: Array, out: Array) -> None:
    chosen = logits[np.arange(len(targets)), targets]
    out[:] = ((logits[:, :number] < chosen[:, None]).sum(axis=1) < number - 1) & (targets >= 0)
