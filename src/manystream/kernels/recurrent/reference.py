"""The equations of each cell, in NumPy."""

import numpy as np

from manystream.kernels import Floats
from manystream.kernels.recurrent import Gradients, Step


def _sigmoid(x: Floats) -> Floats:
    return (1 + np.tanh(x / 2)) / 2


def _sigmoid_forward(step: Step, product: Floats, bias: Floats, live: Floats, output: Floats) -> None:
    output[:] = _sigmoid(step.gates + bias + product) * live
    step.gates[:] = output


def _sigmoid_backward(step: Step, d_h: Floats, d: Gradients) -> None:
    h = step.gates
    step.gates[:] = d_h * (h * (1 - h))


def _tanh_forward(step: Step, product: Floats, bias: Floats, live: Floats, output: Floats) -> None:
    output[:] = np.tanh(step.gates + bias + product)
    step.gates[:] = output


def _tanh_backward(step: Step, d_h: Floats, d: Gradients) -> None:
    h = step.gates
    step.gates[:] = d_h * (1 - h**2)


def _gru_forward(step: Step, product: Floats, bias: Floats, live: Floats, output: Floats) -> None:
    x_r, x_z, x_n = np.hsplit(step.gates + bias, 3)
    h_r, h_z, h_n = np.hsplit(product, 3)
    r = _sigmoid(x_r + h_r)
    z = _sigmoid(x_z + h_z)
    n = np.tanh(x_n + r * h_n)
    output[:] = n + z * (step.hidden - n)
    step.next_cell_state[:] = h_n
    step.gates[:] = np.hstack([r, z, n])


def _gru_backward(step: Step, d_h: Floats, d: Gradients) -> None:
    r, z, n = np.hsplit(step.gates, 3)
    h_n = step.next_cell_state
    d_h = d_h + d.bypass * step.keep[:, None]
    d_n = d_h * (1 - z) * (1 - n**2)
    d_r = d_n * h_n * r * (1 - r)
    d_z = d_h * (step.hidden - n) * z * (1 - z)
    d.bypass[:] = d_h * z
    d.product[:] = np.hstack([d_r, d_z, d_n * r])
    step.gates[:] = np.hstack([d_r, d_z, d_n])


def _lstm_forward(step: Step, product: Floats, bias: Floats, live: Floats, output: Floats) -> None:
    x_i, x_f, x_g, x_o = np.hsplit(step.gates + bias + product, 4)
    i = _sigmoid(x_i)
    f = _sigmoid(x_f)
    g = np.tanh(x_g)
    o = _sigmoid(x_o)
    c = f * step.cell_state + i * g
    output[:] = o * np.tanh(c)
    step.next_cell_state[:] = c * step.keep[:, None]
    step.gates[:] = np.hstack([i, f, g, o])


def _lstm_backward(step: Step, d_h: Floats, d: Gradients) -> None:
    i, f, g, o = np.hsplit(step.gates, 4)
    tanh_c = np.tanh(f * step.cell_state + i * g)
    d_c = d_h * o * (1 - tanh_c**2) + d.bypass * step.keep[:, None]
    d_i = d_c * g * i * (1 - i)
    d_f = d_c * step.cell_state * f * (1 - f)
    d_g = d_c * i * (1 - g**2)
    d_o = d_h * tanh_c * o * (1 - o)
    d.bypass[:] = d_c * f
    step.gates[:] = np.hstack([d_i, d_f, d_g, d_o])


CELLS = {
    "sigmoid": (_sigmoid_forward, _sigmoid_backward),
    "tanh": (_tanh_forward, _tanh_backward),
    "gru": (_gru_forward, _gru_backward),
    "lstm": (_lstm_forward, _lstm_backward),
}


def forward(cell: str, step: Step, product: Floats, bias: Floats, live: Floats, output: Floats) -> None:
    cell_forward, _ = CELLS[cell]
    cell_forward(step, product, bias, live, output)
    step.next_hidden[:] = output * step.keep[:, None]


def backward(cell: str, step: Step, d: Gradients) -> None:
    _, cell_backward = CELLS[cell]
    d_h = d.output + d.hidden * step.keep[:, None]
    cell_backward(step, d_h, d)
