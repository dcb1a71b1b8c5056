"""`DecodePlan` in plain NumPy."""

import numpy as np

from manystream.kernels import LANES
from manystream.kernels.decode import SOFTMAX, PackedLayer
from manystream.kernels.units.reference import activation


def _products(layer: PackedLayer, x: np.ndarray) -> np.ndarray:
    """Return x · weights, as [rows, width]."""
    if layer.values is None:
        return x
    if layer.starts is None or layer.sources is None:
        return x @ layer.values
    products = np.zeros((len(x), layer.width))
    for panel in range(layer.width // LANES):
        blocks = slice(layer.starts[panel], layer.starts[panel + 1])
        products[:, panel * LANES : (panel + 1) * LANES] = x[:, layer.sources[blocks]] @ layer.values[blocks]
    return products


def _softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


class Plan:
    """Layers that run in float64, one matrix product after another."""

    def __init__(self, layers: list[PackedLayer]) -> None:
        self._layers = layers
        self.width = layers[-1].width

    def run(self, inputs: np.ndarray, out: np.ndarray) -> None:
        x = inputs.astype(float)
        for layer in self._layers:
            x = _products(layer, x[:, : layer.inputs]) * layer.scales + layer.bias
            x = _softmax(x) if layer.kind == SOFTMAX else activation(layer.kind, x)
        out[:] = x
