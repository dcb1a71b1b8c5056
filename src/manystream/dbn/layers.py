"""A layer's weights as they are stored and executed: dense or in sparse blocks, in float32 or in 8 bits.

A panel is `LANES` (16) neighbouring units. A block is one input's weights for one panel, which a CPU multiplies in one
vector instruction. A sparse layer keeps or drops whole blocks.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from manystream.kernels import LANES, padded
from manystream.kernels.units import KINDS

UNITS = (*KINDS, "softmax")
_INT8_PEAK = np.float32(127)


def pad_to_lanes(array: np.ndarray) -> np.ndarray:
    """Return the array with zeros added to its last axis, up to a multiple of `LANES`."""
    missing = padded(array.shape[-1]) - array.shape[-1]
    if not missing:
        return array
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, missing)])


def as_blocks(weights: np.ndarray) -> np.ndarray:
    """Rearrange weights from [input, unit] to [panel, input, lane]."""
    return pad_to_lanes(weights).reshape(len(weights), -1, LANES).swapaxes(0, 1)


@dataclass(frozen=True)
class Layer:
    """One matrix, bias and activation. A layer of low rank is two of these, the first with linear units."""

    unit: str  # one of UNITS
    inputs: int
    values: np.ndarray  # [inputs, units], or if sparse [blocks, LANES] in the order of `kept`
    bias: np.ndarray
    scales: np.ndarray | None = None  # if the values have 8 bits, the factor of each unit's weights
    kept: np.ndarray | None = None  # if sparse, a bit for each [panel, input], packed into bytes

    @classmethod
    def of(cls, unit: str, weights: np.ndarray, bias: np.ndarray) -> "Layer":
        """Return a dense float32 layer with copies of the weights [inputs, units] and the bias."""
        return cls(unit, len(weights), np.array(weights, np.float32, order="C"), np.array(bias, np.float32))

    @property
    def outputs(self) -> int:
        """The number of units."""
        return len(self.bias)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """The arrays that a file holds for this layer, by name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    @property
    def _mask_shape(self) -> tuple[int, int]:
        return padded(self.outputs) // LANES, self.inputs

    @property
    def mask(self) -> np.ndarray:
        """Whether each block is stored, as [panel, input]."""
        shape = self._mask_shape
        if self.kept is None:
            return np.ones(shape, bool)
        return np.unpackbits(self.kept, count=math.prod(shape)).reshape(shape).view(bool)

    @property
    def weights(self) -> np.ndarray:
        """The weights as a dense float32 matrix of [inputs, units]."""
        values = self.values
        if self.kept is not None:
            blocks = np.zeros((*self._mask_shape, LANES), values.dtype)
            blocks[self.mask] = values
            values = blocks.swapaxes(0, 1).reshape(self.inputs, -1)[:, : self.outputs]
        return values if self.scales is None else values * self.scales

    def stored(self, bits: int) -> "Layer":
        """Return this layer with 8 or 32 bits for each weight, dense or sparse, whichever is smaller."""
        dense = Layer.of(self.unit, self.weights, self.bias)
        if bits == 8:
            scales = np.maximum(np.abs(dense.values).max(axis=0), 1e-20) / _INT8_PEAK
            dense = replace(dense, values=np.rint(dense.values / scales).astype(np.int8), scales=scales)
        blocks = as_blocks(dense.values)
        mask = blocks.any(axis=2)
        sparse = replace(dense, values=blocks[mask], kept=np.packbits(mask))
        return min(dense, sparse, key=Layer._size_in_bytes)

    def _size_in_bytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())

    def check(self) -> None:
        """Raise ValueError unless the arrays fit together. Kernels rely on that, and check no bounds."""
        values_shape = self.inputs, self.outputs
        if self.kept is not None:
            bitmap_bytes = -(-math.prod(self._mask_shape) // 8)
            if self.kept.dtype != np.uint8 or self.kept.shape != (bitmap_bytes,):
                raise ValueError("a layer's bitmap does not fit it")
            values_shape = self.mask.sum(), LANES
        values_dtype = np.float32 if self.scales is None else np.int8
        per_unit = [self.bias] if self.scales is None else [self.bias, self.scales]
        if (
            self.unit not in UNITS
            or min(self.inputs, self.outputs) < 1
            or self.values.shape != values_shape
            or self.values.dtype != values_dtype
            or any(array.shape != (self.outputs,) or array.dtype != np.float32 for array in per_unit)
            or not all(np.isfinite(array).all() for array in (*per_unit, self.values))
        ):
            raise ValueError("a layer's arrays do not fit together")

    def describe(self) -> str:
        """Return a summary such as "784x512 relu, 90.0% pruned, 8 bits"."""
        facts = [f"{self.inputs}x{self.outputs} {self.unit}"]
        if self.kept is not None:
            facts.append(f"{1 - self.mask.mean():.1%} pruned")
        if self.scales is not None:
            facts.append("8 bits")
        return ", ".join(facts)
