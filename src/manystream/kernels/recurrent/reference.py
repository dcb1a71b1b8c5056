import numpy as np

from manystream.kernels import Array
from manystream.kernels.recurrent import GRU, LSTM, SIGMOID, Step


def _sigmoid(x: Array) -> Array:
    return (1 + np.tanh(x / 2)) / 2


def forward(cell: int, step: Step, recurrent: Array, bias: Array, live: Array, output: Array) -> None:
    x, keep = step.gates + bias, step.keep[:, None]
    if cell == LSTM:
        i, f, g, o = np.hsplit(x + recurrent, 4)
        i, f, g, o = _sigmoid(i), _sigmoid(f), np.tanh(g), _sigmoid(o)
        memory = f * step.memory + i * g
        output[:] = o * np.tanh(memory)
        step.next_memory[:] = memory * keep
        step.gates[:] = np.hstack([i, f, g, o])
    elif cell == GRU:
        (x_r, x_z, x_n), (h_r, h_z, h_n) = np.hsplit(x, 3), np.hsplit(recurrent, 3)
        r, z = _sigmoid(x_r + h_r), _sigmoid(x_z + h_z)
        n = np.tanh(x_n + r * h_n)
        output[:] = n + z * (step.hidden - n)
        step.next_memory[:] = h_n
        step.gates[:] = np.hstack([r, z, n])
    else:
        step.gates[:] = output[:] = _sigmoid(x + recurrent) * live if cell == SIGMOID else np.tanh(x + recurrent)
    step.next_hidden[:] = output * keep


def backward(cell: int, step: Step, d_output: Array, d_hidden: Array, d_memory: Array, d_recurrent: Array) -> None:
    keep = step.keep[:, None]
    d_h = d_output + d_hidden * keep
    if cell == LSTM:
        i, f, g, o = np.hsplit(step.gates, 4)
        squashed = np.tanh(f * step.memory + i * g)
        d_c = d_h * o * (1 - squashed**2) + d_memory * keep
        d_memory[:] = d_c * f
        d_i, d_f = d_c * g * i * (1 - i), d_c * step.memory * f * (1 - f)
        step.gates[:] = np.hstack([d_i, d_f, d_c * i * (1 - g**2), d_h * squashed * o * (1 - o)])
    elif cell == GRU:
        r, z, n = np.hsplit(step.gates, 3)
        d_h += d_memory * keep
        d_n = d_h * (1 - z) * (1 - n**2)
        d_r, d_z = d_n * step.next_memory * r * (1 - r), d_h * (step.hidden - n) * z * (1 - z)
        d_memory[:] = d_h * z
        d_recurrent[:] = np.hstack([d_r, d_z, d_n * r])
        step.gates[:] = np.hstack([d_r, d_z, d_n])
    else:
        h = step.gates
        step.gates[:] = d_h * (h * (1 - h) if cell == SIGMOID else 1 - h**2)
