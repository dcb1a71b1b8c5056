"""Fused cells: one launch a time step, a thread per unit and stream. The equations are in `reference`."""

import triton
import triton.language as tl

from manystream.kernels import Array, recurrent
from manystream.kernels.recurrent import GATES, Step

_SIGMOID, _GRU, _LSTM = (tl.constexpr(cell) for cell in (recurrent.SIGMOID, recurrent.GRU, recurrent.LSTM))
_BLOCK = 256


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def _read(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(pointers, mask=mask, other=0.0).to(tl.float32)


@triton.jit
def _forward(
    gates: tl.tensor, keep: tl.tensor, hidden: tl.tensor, memory: tl.tensor, next_hidden: tl.tensor,
    next_memory: tl.tensor, product: tl.tensor, bias: tl.tensor, live: tl.tensor, output: tl.tensor, size: int,
    WIDTH: tl.constexpr, CELL: tl.constexpr, GATES: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask, stream, unit = at < size, at // WIDTH, at % WIDTH
    gate = stream * (GATES * WIDTH) + unit
    gates, product, bias = gates + gate, product + gate, bias + unit
    kept = _read(keep + stream, mask)
    x = _read(gates, mask) + _read(product, mask) + _read(bias, mask)
    if GATES > 1:
        first = tl.sigmoid(x)
        second = tl.sigmoid(_read(gates + WIDTH, mask) + _read(product + WIDTH, mask) + _read(bias + WIDTH, mask))
        x_third = _read(gates + 2 * WIDTH, mask) + _read(bias + 2 * WIDTH, mask)
        h_third = _read(product + 2 * WIDTH, mask)
        if CELL == _LSTM:  # i f g o
            third = _tanh(x_third + h_third)
            x = _read(gates + 3 * WIDTH, mask) + _read(product + 3 * WIDTH, mask) + _read(bias + 3 * WIDTH, mask)
            fourth = tl.sigmoid(x)
            c = second * _read(memory + at, mask) + first * third
            h = fourth * _tanh(c)
            tl.store(next_memory + at, c * kept, mask=mask)
            tl.store(gates + 3 * WIDTH, fourth, mask=mask)
        else:  # r z n
            third = _tanh(x_third + first * h_third)
            h = third + second * (_read(hidden + at, mask) - third)
            tl.store(next_memory + at, h_third, mask=mask)
        tl.store(gates, first, mask=mask)
        tl.store(gates + WIDTH, second, mask=mask)
        tl.store(gates + 2 * WIDTH, third, mask=mask)
    else:
        h = tl.sigmoid(x) * _read(live + unit, mask) if CELL == _SIGMOID else _tanh(x)
        tl.store(gates, h, mask=mask)
    tl.store(output + at, h, mask=mask)
    tl.store(next_hidden + at, h * kept, mask=mask)


@triton.jit
def _backward(
    gates: tl.tensor, keep: tl.tensor, hidden: tl.tensor, memory: tl.tensor, next_memory: tl.tensor,
    d_output: tl.tensor, d_hidden: tl.tensor, d_memory: tl.tensor, d_product: tl.tensor, size: int,
    WIDTH: tl.constexpr, CELL: tl.constexpr, GATES: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask, stream = at < size, at // WIDTH
    gate = stream * (GATES * WIDTH) + at % WIDTH
    gates, d_product = gates + gate, d_product + gate
    kept = _read(keep + stream, mask)
    d_h = _read(d_output + at, mask) + _read(d_hidden + at, mask) * kept
    if CELL == _LSTM:
        i, f = _read(gates, mask), _read(gates + WIDTH, mask)
        g, o = _read(gates + 2 * WIDTH, mask), _read(gates + 3 * WIDTH, mask)
        before = _read(memory + at, mask)
        squashed = _tanh(f * before + i * g)
        d_c = d_h * o * (1 - squashed * squashed) + _read(d_memory + at, mask) * kept
        tl.store(d_memory + at, d_c * f, mask=mask)
        tl.store(gates, d_c * g * i * (1 - i), mask=mask)
        tl.store(gates + WIDTH, d_c * before * f * (1 - f), mask=mask)
        tl.store(gates + 2 * WIDTH, d_c * i * (1 - g * g), mask=mask)
        tl.store(gates + 3 * WIDTH, d_h * squashed * o * (1 - o), mask=mask)
    elif CELL == _GRU:
        r, z, n = _read(gates, mask), _read(gates + WIDTH, mask), _read(gates + 2 * WIDTH, mask)
        d_h += _read(d_memory + at, mask) * kept
        d_n = d_h * (1 - z) * (1 - n * n)
        d_r = d_n * _read(next_memory + at, mask) * r * (1 - r)
        d_z = d_h * (_read(hidden + at, mask) - n) * z * (1 - z)
        tl.store(d_memory + at, d_h * z, mask=mask)
        tl.store(gates, d_r, mask=mask)
        tl.store(gates + WIDTH, d_z, mask=mask)
        tl.store(gates + 2 * WIDTH, d_n, mask=mask)
        tl.store(d_product, d_r, mask=mask)
        tl.store(d_product + WIDTH, d_z, mask=mask)
        tl.store(d_product + 2 * WIDTH, d_n * r, mask=mask)
    else:
        h = _read(gates, mask)
        tl.store(gates, d_h * (1 - h) * (h if CELL == _SIGMOID else 1 + h), mask=mask)


def _launch(kernel: triton.JITFunction, cell: int, step: Step, *arrays: Array) -> None:
    size, width = step.hidden.numel(), step.hidden.shape[1]
    kernel[(triton.cdiv(size, _BLOCK),)](*arrays, size, WIDTH=width, CELL=cell, GATES=GATES[cell], BLOCK=_BLOCK)


def forward(cell: int, step: Step, recurrent: Array, bias: Array, live: Array, output: Array) -> None:
    _launch(_forward, cell, step, *step, recurrent, bias, live, output)


def backward(cell: int, step: Step, d_output: Array, d_hidden: Array, d_memory: Array, d_recurrent: Array) -> None:
    _launch(_backward, cell, step, *step[:4], step.next_memory, d_output, d_hidden, d_memory, d_recurrent)
