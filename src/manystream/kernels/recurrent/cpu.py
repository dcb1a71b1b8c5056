"""Fused cells: one pass over each stream's gates. The equations are in `reference`."""

from manystream.kernels import LANES, Array, Floats
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import load, part_range, sigmoid, store, tanh
from manystream.kernels.recurrent import GRU, LSTM, SIGMOID, TANH, Step


@Kernel
def _elman_forward(
    part: int, parts: int, cell: int, streams: int, width: int, gates: Floats, keep: Floats, hidden: Floats,
    memory: Floats, next_hidden: Floats, next_memory: Floats, recurrent: Floats, bias: Floats, live: Floats,
    output: Floats,
) -> None:  # fmt: skip
    first, last = part_range(streams, part, parts)
    for stream in range(first, last):
        for unit in range(0, width, LANES):
            at = stream * width + unit
            x = load(gates, at) + load(recurrent, at) + load(bias, unit)
            h = sigmoid(x) * load(live, unit) if cell == SIGMOID else tanh(x)
            store(gates, at, h)
            store(output, at, h)
            store(next_hidden, at, h * keep[stream])


@Kernel
def _elman_backward(
    part: int, parts: int, cell: int, streams: int, width: int, gates: Floats, keep: Floats, hidden: Floats,
    memory: Floats, next_memory: Floats, d_output: Floats, d_hidden: Floats, d_memory: Floats,
    d_recurrent: Floats,
) -> None:  # fmt: skip
    first, last = part_range(streams, part, parts)
    for stream in range(first, last):
        for at in range(stream * width, (stream + 1) * width, LANES):
            h = load(gates, at)
            slope = (h if cell == SIGMOID else 1.0 + h) * (1.0 - h)
            store(gates, at, (load(d_output, at) + load(d_hidden, at) * keep[stream]) * slope)


@Kernel
def _gru_forward(
    part: int, parts: int, cell: int, streams: int, width: int, gates: Floats, keep: Floats, hidden: Floats,
    memory: Floats, next_hidden: Floats, next_memory: Floats, recurrent: Floats, bias: Floats, live: Floats,
    output: Floats,
) -> None:  # fmt: skip
    first, last = part_range(streams, part, parts)
    for stream in range(first, last):
        row = stream * 3 * width
        for j in range(0, 2 * width, LANES):
            store(gates, row + j, sigmoid(load(gates, row + j) + load(recurrent, row + j) + load(bias, j)))
        for unit in range(0, width, LANES):
            at, gate = stream * width + unit, row + unit
            h_n = load(recurrent, gate + 2 * width)
            n = tanh(load(gates, gate + 2 * width) + load(bias, unit + 2 * width) + load(gates, gate) * h_n)
            h = n + load(gates, gate + width) * (load(hidden, at) - n)
            store(gates, gate + 2 * width, n)
            store(next_memory, at, h_n)
            store(output, at, h)
            store(next_hidden, at, h * keep[stream])


@Kernel
def _gru_backward(
    part: int, parts: int, cell: int, streams: int, width: int, gates: Floats, keep: Floats, hidden: Floats,
    memory: Floats, next_memory: Floats, d_output: Floats, d_hidden: Floats, d_memory: Floats,
    d_recurrent: Floats,
) -> None:  # fmt: skip
    first, last = part_range(streams, part, parts)
    for stream in range(first, last):
        for unit in range(0, width, LANES):
            at, gate = stream * width + unit, stream * 3 * width + unit
            r, z, n = load(gates, gate), load(gates, gate + width), load(gates, gate + 2 * width)
            d_h = load(d_output, at) + (load(d_hidden, at) + load(d_memory, at)) * keep[stream]
            d_n = d_h * (1.0 - z) * (1.0 - n * n)
            d_r = d_n * load(next_memory, at) * r * (1.0 - r)
            d_z = d_h * (load(hidden, at) - n) * z * (1.0 - z)
            store(d_memory, at, d_h * z)
            store(gates, gate, d_r)
            store(gates, gate + width, d_z)
            store(gates, gate + 2 * width, d_n)
            store(d_recurrent, gate, d_r)
            store(d_recurrent, gate + width, d_z)
            store(d_recurrent, gate + 2 * width, d_n * r)


@Kernel
def _lstm_forward(
    part: int, parts: int, cell: int, streams: int, width: int, gates: Floats, keep: Floats, hidden: Floats,
    memory: Floats, next_hidden: Floats, next_memory: Floats, recurrent: Floats, bias: Floats, live: Floats,
    output: Floats,
) -> None:  # fmt: skip
    first, last = part_range(streams, part, parts)
    for stream in range(first, last):
        row = stream * 4 * width
        # Short loops keep the constants of exp in registers. For the g gate, tanh(x) = 2σ(2x) − 1.
        for j in range(0, 4 * width, LANES):
            stretch = 2.0 if 2 * width <= j < 3 * width else 1.0
            x = load(gates, row + j) + load(recurrent, row + j) + load(bias, j)
            store(gates, row + j, sigmoid(x * stretch) * stretch - (stretch - 1.0))
        for unit in range(0, width, LANES):
            at, gate = stream * width + unit, row + unit
            c = load(gates, gate + width) * load(memory, at) + load(gates, gate) * load(gates, gate + 2 * width)
            h = load(gates, gate + 3 * width) * tanh(c)
            store(output, at, h)
            store(next_hidden, at, h * keep[stream])
            store(next_memory, at, c * keep[stream])


@Kernel
def _lstm_backward(
    part: int, parts: int, cell: int, streams: int, width: int, gates: Floats, keep: Floats, hidden: Floats,
    memory: Floats, next_memory: Floats, d_output: Floats, d_hidden: Floats, d_memory: Floats,
    d_recurrent: Floats,
) -> None:  # fmt: skip
    first, last = part_range(streams, part, parts)
    for stream in range(first, last):
        for unit in range(0, width, LANES):
            at, gate = stream * width + unit, stream * 4 * width + unit
            i, f = load(gates, gate), load(gates, gate + width)
            g, o = load(gates, gate + 2 * width), load(gates, gate + 3 * width)
            squashed = tanh(f * load(memory, at) + i * g)
            d_h = load(d_output, at) + load(d_hidden, at) * keep[stream]
            d_c = d_h * o * (1.0 - squashed * squashed) + load(d_memory, at) * keep[stream]
            store(d_memory, at, d_c * f)
            store(gates, gate, d_c * g * i * (1.0 - i))
            store(gates, gate + width, d_c * load(memory, at) * f * (1.0 - f))
            store(gates, gate + 2 * width, d_c * i * (1.0 - g * g))
            store(gates, gate + 3 * width, d_h * squashed * o * (1.0 - o))


_FORWARD = {SIGMOID: _elman_forward, TANH: _elman_forward, GRU: _gru_forward, LSTM: _lstm_forward}
_BACKWARD = {SIGMOID: _elman_backward, TANH: _elman_backward, GRU: _gru_backward, LSTM: _lstm_backward}


def forward(cell: int, step: Step, recurrent: Array, bias: Array, live: Array, output: Array) -> None:
    _FORWARD[cell](cell, *output.shape, *step, recurrent, bias, live, output)


def backward(cell: int, step: Step, d_output: Array, d_hidden: Array, d_memory: Array, d_recurrent: Array) -> None:
    _BACKWARD[cell](cell, *d_output.shape, *step[:4], step.next_memory, d_output, d_hidden, d_memory, d_recurrent)
