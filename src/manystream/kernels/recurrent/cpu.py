"""Fused cells, which make one pass over each stream's gates. The equations are in `reference`.

`index` is the position of a vector of units in a [streams, width] array, and `gate` that of their first gate.
"""

from typing import NamedTuple

from manystream.kernels import LANES, Floats
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import Vector, load, part_range, sigmoid, store, tanh
from manystream.kernels.recurrent import Gradients, Step


class _Operands(NamedTuple):
    """What a forward step takes beside the `Step`."""

    product: Floats
    bias: Floats
    live: Floats
    output: Floats


@inlined
def _gate_input(step: Step, operands: _Operands, gate: int, column: int) -> Vector:
    """Return x · W_in + hidden · W_rec + bias."""
    return load(step.gates, gate) + load(operands.product, gate) + load(operands.bias, column)


@inlined
def _store_output(step: Step, operands: _Operands, stream: int, index: int, h: Vector) -> None:
    store(operands.output, index, h)
    store(step.next_hidden, index, h * step.keep[stream])


@inlined
def _output_gradient(step: Step, d: Gradients, stream: int, index: int) -> Vector:
    """Return the gradient of h: from the layer above, and through the next step's recurrent product."""
    return load(d.output, index) + load(d.hidden, index) * step.keep[stream]


@Kernel
def _sigmoid_forward(part: int, parts: int, streams: int, width: int, step: Step, operands: _Operands) -> None:
    first, last = part_range(streams, part, parts)
    for stream in range(first, last):
        for unit in range(0, width, LANES):
            index = stream * width + unit
            h = sigmoid(_gate_input(step, operands, index, unit)) * load(operands.live, unit)
            store(step.gates, index, h)
            _store_output(step, operands, stream, index, h)


@Kernel
def _sigmoid_backward(part: int, parts: int, streams: int, width: int, step: Step, d: Gradients) -> None:
    first, last = part_range(streams, part, parts)
    for stream in range(first, last):
        for index in range(stream * width, (stream + 1) * width, LANES):
            h = load(step.gates, index)
            slope = h * (1.0 - h)
            store(step.gates, index, _output_gradient(step, d, stream, index) * slope)


@Kernel
def _tanh_forward(part: int, parts: int, streams: int, width: int, step: Step, operands: _Operands) -> None:
    first, last = part_range(streams, part, parts)
    for stream in range(first, last):
        for unit in range(0, width, LANES):
            index = stream * width + unit
            h = tanh(_gate_input(step, operands, index, unit))
            store(step.gates, index, h)
            _store_output(step, operands, stream, index, h)


@Kernel
def _tanh_backward(part: int, parts: int, streams: int, width: int, step: Step, d: Gradients) -> None:
    first, last = part_range(streams, part, parts)
    for stream in range(first, last):
        for index in range(stream * width, (stream + 1) * width, LANES):
            h = load(step.gates, index)
            slope = (1.0 + h) * (1.0 - h)
            store(step.gates, index, _output_gradient(step, d, stream, index) * slope)


@Kernel
def _gru_forward(part: int, parts: int, streams: int, width: int, step: Step, operands: _Operands) -> None:
    gates = step.gates
    first, last = part_range(streams, part, parts)
    for stream in range(first, last):
        row = stream * 3 * width
        for column in range(0, 2 * width, LANES):
            store(gates, row + column, sigmoid(_gate_input(step, operands, row + column, column)))
        for unit in range(0, width, LANES):
            index = stream * width + unit
            gate = row + unit
            h_n = load(operands.product, gate + 2 * width)
            x_n = load(gates, gate + 2 * width) + load(operands.bias, unit + 2 * width)
            n = tanh(x_n + load(gates, gate) * h_n)
            h = n + load(gates, gate + width) * (load(step.hidden, index) - n)
            store(gates, gate + 2 * width, n)
            store(step.next_cell_state, index, h_n)
            _store_output(step, operands, stream, index, h)


@Kernel
def _gru_backward(part: int, parts: int, streams: int, width: int, step: Step, d: Gradients) -> None:
    gates = step.gates
    first, last = part_range(streams, part, parts)
    for stream in range(first, last):
        for unit in range(0, width, LANES):
            index = stream * width + unit
            gate = stream * 3 * width + unit
            r = load(gates, gate)
            z = load(gates, gate + width)
            n = load(gates, gate + 2 * width)
            d_h = load(d.output, index) + (load(d.hidden, index) + load(d.bypass, index)) * step.keep[stream]
            d_n = d_h * (1.0 - z) * (1.0 - n * n)
            d_r = d_n * load(step.next_cell_state, index) * r * (1.0 - r)
            d_z = d_h * (load(step.hidden, index) - n) * z * (1.0 - z)
            store(d.bypass, index, d_h * z)
            store(gates, gate, d_r)
            store(gates, gate + width, d_z)
            store(gates, gate + 2 * width, d_n)
            store(d.product, gate, d_r)
            store(d.product, gate + width, d_z)
            store(d.product, gate + 2 * width, d_n * r)


@Kernel
def _lstm_forward(part: int, parts: int, streams: int, width: int, step: Step, operands: _Operands) -> None:
    gates = step.gates
    first, last = part_range(streams, part, parts)
    for stream in range(first, last):
        row = stream * 4 * width
        # Short loops keep the constants of exp in registers. For the g gate, tanh(x) = 2σ(2x) − 1.
        for column in range(0, 4 * width, LANES):
            stretch = 2.0 if 2 * width <= column < 3 * width else 1.0
            x = _gate_input(step, operands, row + column, column)
            store(gates, row + column, sigmoid(x * stretch) * stretch - (stretch - 1.0))
        for unit in range(0, width, LANES):
            index = stream * width + unit
            gate = row + unit
            f_c = load(gates, gate + width) * load(step.cell_state, index)
            c = f_c + load(gates, gate) * load(gates, gate + 2 * width)
            h = load(gates, gate + 3 * width) * tanh(c)
            _store_output(step, operands, stream, index, h)
            store(step.next_cell_state, index, c * step.keep[stream])


@Kernel
def _lstm_backward(part: int, parts: int, streams: int, width: int, step: Step, d: Gradients) -> None:
    gates = step.gates
    first, last = part_range(streams, part, parts)
    for stream in range(first, last):
        for unit in range(0, width, LANES):
            index = stream * width + unit
            gate = stream * 4 * width + unit
            i = load(gates, gate)
            f = load(gates, gate + width)
            g = load(gates, gate + 2 * width)
            o = load(gates, gate + 3 * width)
            tanh_c = tanh(f * load(step.cell_state, index) + i * g)
            d_h = _output_gradient(step, d, stream, index)
            d_c = d_h * o * (1.0 - tanh_c * tanh_c) + load(d.bypass, index) * step.keep[stream]
            store(d.bypass, index, d_c * f)
            store(gates, gate, d_c * g * i * (1.0 - i))
            store(gates, gate + width, d_c * load(step.cell_state, index) * f * (1.0 - f))
            store(gates, gate + 2 * width, d_c * i * (1.0 - g * g))
            store(gates, gate + 3 * width, d_h * tanh_c * o * (1.0 - o))


CELLS = {
    "sigmoid": (_sigmoid_forward, _sigmoid_backward),
    "tanh": (_tanh_forward, _tanh_backward),
    "gru": (_gru_forward, _gru_backward),
    "lstm": (_lstm_forward, _lstm_backward),
}


def forward(cell: str, step: Step, product: Floats, bias: Floats, live: Floats, output: Floats) -> None:
    streams, width = output.shape
    kernel, _ = CELLS[cell]
    kernel(streams, width, step, _Operands(product, bias, live, output))


def backward(cell: str, step: Step, d: Gradients) -> None:
    streams, width = d.output.shape
    _, kernel = CELLS[cell]
    kernel(streams, width, step, d)
