"""One time step of a recurrent cell for many streams, given its two matrix products."""

from typing import NamedTuple

from manystream.kernels import Array

SIGMOID, TANH, GRU, LSTM = range(4)
GATES = {SIGMOID: 1, TANH: 1, GRU: 3, LSTM: 4}


class Step(NamedTuple):
    """The arrays of one time step, a row per stream. Gates lie side by side: r z n, or i f g o."""

    gates: Array  # holds x · W_in; `forward` leaves the gates here, and `backward` the gradient of x · W_in
    keep: Array  # 1 to carry the stream's state on after this step, 0 to reset it
    hidden: Array
    memory: Array  # the LSTM's cell state
    next_hidden: Array
    next_memory: Array  # a GRU keeps the n part of its recurrent product here, for `backward`
