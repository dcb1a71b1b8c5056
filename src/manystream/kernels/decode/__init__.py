"""Pass one input at a time through layers as they are stored: dense or sparse, in float32 or in 8 bits.

This operation runs only on the host. `reference.Plan` and `cpu.Plan` implement it.
"""

from typing import NamedTuple, Protocol

import numpy as np

SOFTMAX = 3  # a kind of unit, after those of `kernels.units`


class PackedLayer(NamedTuple):
    """A layer that computes outputs = f(scales ∘ (inputs · weights) + bias). Its width is a multiple of `LANES`.

    A dense layer's `values` are its weights, as [inputs, width]. A sparse layer's are blocks, as [blocks, LANES]. A
    block holds one input's weights for one panel, which is `LANES` neighbouring outputs. A layer with no `values`
    takes the products as its inputs, and only applies the scales, the bias and f.
    """

    kind: int  # of its units
    inputs: int
    scales: np.ndarray  # [width]
    bias: np.ndarray  # [width]
    values: np.ndarray | None = None  # float32 or int8
    starts: np.ndarray | None = None  # if sparse, int32: panel p has the blocks from starts[p] up to starts[p + 1]
    sources: np.ndarray | None = None  # if sparse, int32: the input that each block reads

    @property
    def width(self) -> int:
        return len(self.bias)


class DecodePlan(Protocol):
    """A list of layers that is ready to run."""

    width: int  # of the last layer

    def run(self, inputs: np.ndarray, out: np.ndarray) -> None:
        """Pass each row of `inputs` [rows, padded inputs] through the layers, and write it to `out` [rows, width]."""
