"""One time step of a recurrent cell for many streams, given its two matrix products."""

from typing import NamedTuple, Protocol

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


class RecurrentKernels(Protocol):
    """The functions that `device.recurrent` has on every device."""

    def forward(self, cell: int, step: Step, recurrent: Array, bias: Array, live: Array, output: Array) -> None:
        """Advance by one step. `recurrent` is hidden · W_rec; `live` is 0 for units that only pad the width."""

    def backward(
        self, cell: int, step: Step, d_output: Array, d_hidden: Array, d_memory: Array, d_recurrent: Array
    ) -> None:
        """Go back by one step.

        `d_hidden` is the next step's d_recurrent · W_recᵀ. `d_memory` carries the gradient that bypasses that
        product, and is updated. Only a GRU writes `d_recurrent`: for the others it equals `step.gates`.
        """
