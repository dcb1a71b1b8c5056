"""Fused cells, with one launch for each time step and a thread for each unit. The equations are in `reference`.

`index` is the position of a unit in a [streams, width] array, and `gate` that of its first gate.
"""

import triton
import triton.language as tl

from manystream.kernels import Floats
from manystream.kernels.recurrent import Gradients, Step

_BLOCK = tl.constexpr(256)


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def _read(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(pointers, mask=mask, other=0.0).to(tl.float32)


@triton.jit
def _units(program: tl.tensor, step: Step, size: int, WIDTH: tl.constexpr, GATES: tl.constexpr) -> tl.tensor:
    """Return `index`, `gate`, the mask and the keep flags of a program's units."""
    index = program * _BLOCK + tl.arange(0, _BLOCK)
    mask = index < size
    stream = index // WIDTH
    return index, stream * (GATES * WIDTH) + index % WIDTH, mask, _read(step.keep + stream, mask)


@triton.jit
def _gate_input(
    step: Step, product: tl.tensor, bias: tl.tensor, gate: tl.tensor, mask: tl.tensor, COLUMNS: tl.constexpr
) -> tl.tensor:
    """Return x · W_in + hidden · W_rec + bias, for gates in rows of `COLUMNS`."""
    return _read(step.gates + gate, mask) + _read(product + gate, mask) + _read(bias + gate % COLUMNS, mask)


@triton.jit
def _sigmoid_forward(
    step: Step, product: tl.tensor, bias: tl.tensor, live: tl.tensor, output: tl.tensor, size: int, WIDTH: tl.constexpr
) -> None:
    index, gate, mask, keep = _units(tl.program_id(0), step, size, WIDTH, 1)
    h = tl.sigmoid(_gate_input(step, product, bias, gate, mask, WIDTH)) * _read(live + index % WIDTH, mask)
    tl.store(step.gates + gate, h, mask=mask)
    tl.store(output + index, h, mask=mask)
    tl.store(step.next_hidden + index, h * keep, mask=mask)


@triton.jit
def _sigmoid_backward(step: Step, d: Gradients, size: int, WIDTH: tl.constexpr) -> None:
    index, gate, mask, keep = _units(tl.program_id(0), step, size, WIDTH, 1)
    d_h = _read(d.output + index, mask) + _read(d.hidden + index, mask) * keep
    h = _read(step.gates + gate, mask)
    tl.store(step.gates + gate, d_h * (1 - h) * h, mask=mask)


@triton.jit
def _tanh_forward(
    step: Step, product: tl.tensor, bias: tl.tensor, live: tl.tensor, output: tl.tensor, size: int, WIDTH: tl.constexpr
) -> None:
    index, gate, mask, keep = _units(tl.program_id(0), step, size, WIDTH, 1)
    h = _tanh(_gate_input(step, product, bias, gate, mask, WIDTH))
    tl.store(step.gates + gate, h, mask=mask)
    tl.store(output + index, h, mask=mask)
    tl.store(step.next_hidden + index, h * keep, mask=mask)


@triton.jit
def _tanh_backward(step: Step, d: Gradients, size: int, WIDTH: tl.constexpr) -> None:
    index, gate, mask, keep = _units(tl.program_id(0), step, size, WIDTH, 1)
    d_h = _read(d.output + index, mask) + _read(d.hidden + index, mask) * keep
    h = _read(step.gates + gate, mask)
    tl.store(step.gates + gate, d_h * (1 - h) * (1 + h), mask=mask)


@triton.jit
def _gru_forward(
    step: Step, product: tl.tensor, bias: tl.tensor, live: tl.tensor, output: tl.tensor, size: int, WIDTH: tl.constexpr
) -> None:
    index, gate, mask, keep = _units(tl.program_id(0), step, size, WIDTH, 3)
    gates = step.gates + gate
    r = tl.sigmoid(_gate_input(step, product, bias, gate, mask, 3 * WIDTH))
    z = tl.sigmoid(_gate_input(step, product, bias, gate + WIDTH, mask, 3 * WIDTH))
    x_n = _read(gates + 2 * WIDTH, mask) + _read(bias + index % WIDTH + 2 * WIDTH, mask)
    h_n = _read(product + gate + 2 * WIDTH, mask)
    n = _tanh(x_n + r * h_n)
    h = n + z * (_read(step.hidden + index, mask) - n)
    tl.store(gates, r, mask=mask)
    tl.store(gates + WIDTH, z, mask=mask)
    tl.store(gates + 2 * WIDTH, n, mask=mask)
    tl.store(step.next_cell_state + index, h_n, mask=mask)
    tl.store(output + index, h, mask=mask)
    tl.store(step.next_hidden + index, h * keep, mask=mask)


@triton.jit
def _gru_backward(step: Step, d: Gradients, size: int, WIDTH: tl.constexpr) -> None:
    index, gate, mask, keep = _units(tl.program_id(0), step, size, WIDTH, 3)
    gates = step.gates + gate
    r = _read(gates, mask)
    z = _read(gates + WIDTH, mask)
    n = _read(gates + 2 * WIDTH, mask)
    d_h = _read(d.output + index, mask) + _read(d.hidden + index, mask) * keep
    d_h += _read(d.bypass + index, mask) * keep
    d_n = d_h * (1 - z) * (1 - n * n)
    d_r = d_n * _read(step.next_cell_state + index, mask) * r * (1 - r)
    d_z = d_h * (_read(step.hidden + index, mask) - n) * z * (1 - z)
    tl.store(d.bypass + index, d_h * z, mask=mask)
    tl.store(gates, d_r, mask=mask)
    tl.store(gates + WIDTH, d_z, mask=mask)
    tl.store(gates + 2 * WIDTH, d_n, mask=mask)
    tl.store(d.product + gate, d_r, mask=mask)
    tl.store(d.product + gate + WIDTH, d_z, mask=mask)
    tl.store(d.product + gate + 2 * WIDTH, d_n * r, mask=mask)


@triton.jit
def _lstm_forward(
    step: Step, product: tl.tensor, bias: tl.tensor, live: tl.tensor, output: tl.tensor, size: int, WIDTH: tl.constexpr
) -> None:
    index, gate, mask, keep = _units(tl.program_id(0), step, size, WIDTH, 4)
    gates = step.gates + gate
    i = tl.sigmoid(_gate_input(step, product, bias, gate, mask, 4 * WIDTH))
    f = tl.sigmoid(_gate_input(step, product, bias, gate + WIDTH, mask, 4 * WIDTH))
    g = _tanh(_gate_input(step, product, bias, gate + 2 * WIDTH, mask, 4 * WIDTH))
    o = tl.sigmoid(_gate_input(step, product, bias, gate + 3 * WIDTH, mask, 4 * WIDTH))
    c = f * _read(step.cell_state + index, mask) + i * g
    h = o * _tanh(c)
    tl.store(gates, i, mask=mask)
    tl.store(gates + WIDTH, f, mask=mask)
    tl.store(gates + 2 * WIDTH, g, mask=mask)
    tl.store(gates + 3 * WIDTH, o, mask=mask)
    tl.store(step.next_cell_state + index, c * keep, mask=mask)
    tl.store(output + index, h, mask=mask)
    tl.store(step.next_hidden + index, h * keep, mask=mask)


@triton.jit
def _lstm_backward(step: Step, d: Gradients, size: int, WIDTH: tl.constexpr) -> None:
    index, gate, mask, keep = _units(tl.program_id(0), step, size, WIDTH, 4)
    gates = step.gates + gate
    i = _read(gates, mask)
    f = _read(gates + WIDTH, mask)
    g = _read(gates + 2 * WIDTH, mask)
    o = _read(gates + 3 * WIDTH, mask)
    c_before = _read(step.cell_state + index, mask)
    tanh_c = _tanh(f * c_before + i * g)
    d_h = _read(d.output + index, mask) + _read(d.hidden + index, mask) * keep
    d_c = d_h * o * (1 - tanh_c * tanh_c) + _read(d.bypass + index, mask) * keep
    tl.store(d.bypass + index, d_c * f, mask=mask)
    tl.store(gates, d_c * g * i * (1 - i), mask=mask)
    tl.store(gates + WIDTH, d_c * c_before * f * (1 - f), mask=mask)
    tl.store(gates + 2 * WIDTH, d_c * i * (1 - g * g), mask=mask)
    tl.store(gates + 3 * WIDTH, d_h * tanh_c * o * (1 - o), mask=mask)


CELLS = {
    "sigmoid": (_sigmoid_forward, _sigmoid_backward),
    "tanh": (_tanh_forward, _tanh_backward),
    "gru": (_gru_forward, _gru_backward),
    "lstm": (_lstm_forward, _lstm_backward),
}


def _grid(size: int) -> tuple[int]:
    return (triton.cdiv(size, _BLOCK.value),)


def forward(cell: str, step: Step, product: Floats, bias: Floats, live: Floats, output: Floats) -> None:
    kernel, _ = CELLS[cell]
    size = output.numel()
    kernel[_grid(size)](step, product, bias, live, output, size, WIDTH=output.shape[1])


def backward(cell: str, step: Step, d: Gradients) -> None:
    _, kernel = CELLS[cell]
    size = d.output.numel()
    kernel[_grid(size)](step, d, size, WIDTH=d.output.shape[1])
