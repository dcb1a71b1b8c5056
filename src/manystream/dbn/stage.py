"""A stage of training: the pre-training of one Boltzmann machine, or the fine-tuning of the whole network."""

from typing import Any

import numpy as np

from manystream.dbn.steps import Examples, Order
from manystream.dbn.weights import Weights
from manystream.kernels import Array, adam


class Stage:
    """Trains some weights, a block of steps at a time. `key` seeds its shuffles and its noise.

    `arrays` and `numbers` are its whole state, so restoring both continues it exactly.
    """

    loss_name = "loss"

    def __init__(self, weights: Weights, examples: Examples, batch: int, key: tuple[int, ...]) -> None:
        self.weights = weights
        self.epoch_size = examples.epoch_size
        self.batch = min(batch, self.epoch_size)
        self.order = Order(self.epoch_size, *key, weights=examples.weights)
        self.arrays: dict[str, Array] = {}
        self.numbers: dict[str, Any] = {}

    def advance(self, first_step: int, progress: np.ndarray) -> float:
        """Take a step for each entry of `progress`, and return the mean loss of an example.

        An entry is the fraction of the schedule that is over before that step, which sets the learning rate.
        """
        raise NotImplementedError

    def batches(self, first_step: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the examples for these steps, end to end, and a seed for each step."""
        rows = self.order.rows(first_step * self.batch, (first_step + steps) * self.batch)
        return rows, self.order.seeds(first_step, steps)


def update_controls(
    rate: np.ndarray, shrink: np.ndarray | float, momentum: float, smoothing: float = 0, limit: float = 1
) -> np.ndarray:
    """Return the controls of `kernels.adam`, with a row for each step's rate."""
    controls = np.zeros((len(rate), adam.CONTROLS))
    controls[:, adam.RATE] = rate
    controls[:, adam.SHRINK] = shrink
    controls[:, adam.MOMENTUM] = momentum
    controls[:, adam.SMOOTHING] = smoothing
    controls[:, adam.LIMIT] = limit
    return controls
