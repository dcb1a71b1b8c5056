"""The Numba kernel for `DecodePlan`.

The number of layers varies, so the kernel reads them from a table of integers and addresses, with a row for each.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from manystream.kernels import LANES, Floats, Int64s, Ints, padded
from manystream.kernels.decode import SOFTMAX, PackedLayer
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.lanes import load_bytes
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch, empty
from manystream.kernels.native.vector import (
    Vector,
    address_of,
    exp,
    floats_at,
    ints_at,
    lane_max,
    lane_sum,
    load,
    maximum,
    part_range,
    pointer_to,
    signed_bytes_at,
    splat,
    store,
)
from manystream.kernels.units.cpu import activation

# The columns of the table's first row, which describes the whole network.
_LAYER_COUNT, _WIDEST, _INPUT_STRIDE = range(3)
# The columns of a layer's row. Those from _SCALES on hold addresses, with 0 for an array that the layer lacks.
_KIND, _INPUTS, _WIDTH, _IS_INT8, _SCALES, _BIAS, _VALUES, _STARTS, _SOURCES = range(9)
_COLUMNS = 9
_ROWS_PER_PIECE = 16


@inlined
def _weights(address: int, is_int8: bool, index: int) -> Vector:
    return load_bytes(signed_bytes_at(address), index) if is_int8 else load(floats_at(address), index)


@inlined
def _multiply_dense(layer: Int64s, is_int8: bool, x: Floats, out: Floats, nonzero: Ints) -> None:
    """Set out = x · weights. Most pixels and rectifiers are 0, so only the other inputs' rows are read."""
    values = layer[_VALUES]
    width = layer[_WIDTH]
    count = 0
    for i in range(layer[_INPUTS]):
        nonzero[count] = i
        count += x[i] != 0  # a branch here would be unpredictable
    for j in range(0, width, LANES):
        store(out, j, splat(0.0))
    for k in range(0, count - 3, 4):
        a, b, c, d = nonzero[k], nonzero[k + 1], nonzero[k + 2], nonzero[k + 3]
        xa, xb, xc, xd = splat(x[a]), splat(x[b]), splat(x[c]), splat(x[d])
        for j in range(0, width, LANES):
            ab = xa * _weights(values, is_int8, a * width + j) + xb * _weights(values, is_int8, b * width + j)
            cd = xc * _weights(values, is_int8, c * width + j) + xd * _weights(values, is_int8, d * width + j)
            store(out, j, load(out, j) + (ab + cd))
    for k in range(count - count % 4, count):
        for j in range(0, width, LANES):
            store(out, j, load(out, j) + x[nonzero[k]] * _weights(values, is_int8, nonzero[k] * width + j))


@inlined
def _multiply_sparse(layer: Int64s, is_int8: bool, x: Floats, out: Floats) -> None:
    """Set out = x · weights. Four separate sums let the additions overlap."""
    values = layer[_VALUES]
    starts = ints_at(layer[_STARTS])
    sources = ints_at(layer[_SOURCES])
    for panel in range(layer[_WIDTH] // LANES):
        a = b = c = d = splat(0.0)
        block = np.int64(starts[panel])
        end = starts[panel + 1]
        while block + 4 <= end:
            a += x[sources[block]] * _weights(values, is_int8, block * LANES)
            b += x[sources[block + 1]] * _weights(values, is_int8, (block + 1) * LANES)
            c += x[sources[block + 2]] * _weights(values, is_int8, (block + 2) * LANES)
            d += x[sources[block + 3]] * _weights(values, is_int8, (block + 3) * LANES)
            block += 4
        for leftover in range(block, end):
            a += x[sources[leftover]] * _weights(values, is_int8, leftover * LANES)
        store(out, panel * LANES, (a + b) + (c + d))


@inlined
def _softmax(logits: Floats, width: int, peak: float) -> None:
    """Turn logits, whose largest is `peak`, into probabilities in place."""
    total = splat(0.0)
    for j in range(0, width, LANES):
        store(logits, j, exp(load(logits, j) - peak))
        total += load(logits, j)
    inverse = 1.0 / lane_sum(total)
    for j in range(0, width, LANES):
        store(logits, j, load(logits, j) * inverse)


@inlined
def _activate(layer: Int64s, products: Floats, out: Floats) -> None:
    """Set out = f(scales ∘ products + bias)."""
    kind = layer[_KIND]
    width = layer[_WIDTH]
    scales = floats_at(layer[_SCALES])
    bias = floats_at(layer[_BIAS])
    peaks = splat(-np.inf)
    for j in range(0, width, LANES):
        value = load(products, j) * load(scales, j) + load(bias, j)
        peaks = maximum(peaks, value)
        store(out, j, activation(kind, value))
    if kind == SOFTMAX:
        _softmax(out, width, lane_max(peaks))


@Kernel
def _decode(part: int, parts: int, table: Int64s, inputs: Floats, rows: int, out: Floats, scratch: Floats) -> None:
    """`scratch` holds two vectors, to which the layers write in turn, and then the indices of nonzero inputs."""
    layer_count = table[_LAYER_COUNT]
    widest = table[_WIDEST]
    input_stride = table[_INPUT_STRIDE]
    nonzero = ints_at(address_of(pointer_to(scratch, 2 * widest)))
    first, last = part_range(rows, part, parts)
    for row in range(first, last):
        x = pointer_to(inputs, row * input_stride)
        for depth in range(layer_count):
            layer = pointer_to(table, (depth + 1) * _COLUMNS)
            is_last = depth == layer_count - 1
            y = pointer_to(out, row * layer[_WIDTH]) if is_last else pointer_to(scratch, depth % 2 * widest)
            # Each format is spelt out, so that it is compiled as a separate loop.
            if layer[_STARTS] and layer[_IS_INT8]:
                _multiply_sparse(layer, True, x, y)
            elif layer[_STARTS]:
                _multiply_sparse(layer, False, x, y)
            elif layer[_IS_INT8]:
                _multiply_dense(layer, True, x, y, nonzero)
            elif layer[_VALUES]:
                _multiply_dense(layer, False, x, y, nonzero)
            _activate(layer, y if layer[_VALUES] else x, y)
            x = y


class BoundCall(NamedTuple):
    """A call for one input, whose arguments are already bound: binding them costs more than a small model does.

    Fill `inputs`, call `run` and read `out`.
    """

    inputs: np.ndarray
    run: Callable[[], None]
    out: np.ndarray
    kept_alive: object  # the memory to which `run` holds only addresses


def _table_row(layer: PackedLayer) -> list[int]:
    is_int8 = layer.values is not None and layer.values.dtype == np.int8
    arrays = layer.scales, layer.bias, layer.values, layer.starts, layer.sources
    addresses = [0 if array is None else array.ctypes.data for array in arrays]
    return [layer.kind, layer.inputs, layer.width, is_int8, *addresses]


class Plan:
    """Layers that one kernel call runs from first to last."""

    def __init__(self, layers: list[PackedLayer]) -> None:
        self._layers = layers  # which keeps the arrays in the table alive
        self.width = layers[-1].width
        widest = max(max(padded(layer.inputs), layer.width) for layer in layers)
        self._scratch_size = 3 * widest
        self._table = np.zeros((len(layers) + 1, _COLUMNS), np.int64)
        self._table[0, _LAYER_COUNT] = len(layers)
        self._table[0, _WIDEST] = widest
        self._table[0, _INPUT_STRIDE] = padded(layers[0].inputs)
        self._table[1:] = [_table_row(layer) for layer in layers]

    def run(self, inputs: np.ndarray, out: np.ndarray) -> None:
        kernel = _decode.configured(pieces=len(inputs) // _ROWS_PER_PIECE)
        kernel(self._table, inputs, len(inputs), out, Scratch(self._scratch_size))

    def bind(self) -> BoundCall:
        """Return a call for one input at a time. It has new buffers, which only one thread may use."""
        input_count = self._layers[0].inputs
        inputs = empty(padded(input_count))
        out = empty(self.width)
        scratch = empty(self._scratch_size)
        words = _decode.encode(self._table, inputs, 1, out, scratch)
        run = partial(_decode.entry, 0, 1, *words)  # part 0 of 1
        return BoundCall(inputs[:input_count], run, out, kept_alive=(self, scratch))
