"""A matrix of weights inside a layer, with its forward and backward products."""

from typing import Any

from manystream.kernels import Array
from manystream.kernels.devices import Device


class Linear:
    """Computes outputs = inputs · matrix. `weights` is the stored matrix, of shape [inputs, outputs]."""

    def __init__(self, device: Device, weights: Array) -> None:
        self.weights = weights
        self._device = device
        self._matrix: Array = None

    def pack(self, matrix: Array = None) -> None:
        """Prepare for `forward`, after the weights have changed. A `matrix`, such as one with dropout, stands in."""
        self._matrix = self._device.rounded(self.weights if matrix is None else matrix, reuse=self._matrix)
        self.packed = self._device.pack(self._matrix)

    def use_packing_of(self, other: "Linear") -> None:
        """Prepare for `forward` at no cost, from another `Linear` of the same weights that is packed."""
        self.packed = other.packed

    def forward(self, inputs: Array, outputs: Array) -> None:
        self._device.matmul.multiply(inputs, self.packed, outputs)

    def pack_transposed(self) -> None:
        """Prepare for `backward_inputs`, after `pack`."""
        self._transposed = self._device.pack(self._matrix, transpose=True)

    def backward_inputs(self, d_outputs: Array, d_inputs: Array) -> None:
        """Set d_inputs = d_outputs · matrixᵀ."""
        self._device.matmul.multiply(d_outputs, self._transposed, d_inputs)

    def pack_gradient(self, d_outputs: Array) -> Any:
        """Prepare `d_outputs` for `backward_weights`. The result serves any matrix that has these outputs."""
        return self._device.pack(d_outputs)

    def backward_weights(self, inputs: Array, packed_gradient: Any, d_weights: Array) -> None:
        """Set d_weights = inputsᵀ · d_outputs."""
        self._device.matmul.multiply_transposed(self._device.pack(inputs), packed_gradient, d_weights)
