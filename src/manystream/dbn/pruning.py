"""Fine-tuning that takes blocks of weights away, quickly at first and then ever more slowly (Zhu and Gupta, 2017)."""

from typing import Any

import numpy as np

from manystream.dbn.layers import as_blocks
from manystream.dbn.network import Network
from manystream.dbn.steps import Examples, Steps
from manystream.dbn.tuning import MiniBatch, Tuning
from manystream.kernels import LANES

PRUNED_BY = 0.6  # of the schedule. The rest is for recovery.
_ROUNDS = 60


def block_count(matrices: list[np.ndarray]) -> int:
    return sum(as_blocks(matrix)[..., 0].size for matrix in matrices)


class Pruning(MiniBatch):
    """It ends with `wanted` blocks. Adam's mean squares stand in for the curvature, which says what each is worth."""

    def __init__(self, network: Network, examples: Examples, tuning: Tuning, key: tuple[int, ...], wanted: int) -> None:
        super().__init__(network, examples, tuning, key)
        self._mask, self._round, self._wanted = self.weights.zeros(), 0, wanted
        self._first = sum(int(as_blocks(matrix).any(axis=2).sum()) for matrix in self.weights.on_host()[::2])
        self._keep([as_blocks(matrix).any(axis=2) for matrix in self.weights.on_host()[::2]])

    def _apply(self) -> None:
        flat = self.weights.flat
        self.network.device.vectors.combine(flat, 1, flat, 0, flat, self._mask)

    def _work(self, steps: Steps) -> None:
        super()._work(steps)
        self._apply()

    def _keep(self, masks: list[Any]) -> None:
        arrays = self.weights.on_host()
        for matrix, bias, mask in zip(arrays[::2], arrays[1::2], masks, strict=True):
            matrix[:], bias[:] = mask.T.repeat(LANES, axis=1)[:, : len(bias)], 1
        self.network.device.copy(self.weights.laid_out(arrays), self._mask)
        self._apply()

    def _prune(self, count: int) -> None:
        pairs = zip(self.weights.on_host()[::2], self.weights.on_host(self.arrays["square"])[::2], strict=True)
        worth = [
            as_blocks(matrix * matrix * (np.sqrt(square) + 1e-12)).sum(axis=2, dtype=float) for matrix, square in pairs
        ]
        # As a share of all that is worth no less in the layer, which leaves each layer its best (Lee and others, 2021).
        for own in worth:
            order = np.unravel_index(np.argsort(-own, axis=None), own.shape)
            own[order] /= np.cumsum(own[order]) + 1e-300
        ranks = np.concatenate([own.ravel() for own in worth])
        least = np.partition(ranks, -count - 1)[-count - 1]
        self._keep([own > least for own in worth])

    def _catch_up(self, progress: float) -> None:
        if self._wanted < self._first and (due := min(_ROUNDS, int(progress / PRUNED_BY * _ROUNDS))) > self._round:
            self._round = due
            self._prune(self._wanted + int((self._first - self._wanted - 1) * (1 - due / _ROUNDS) ** 3))

    def advance(self, first: int, progress: np.ndarray) -> float:
        rounds, total, done = np.minimum(_ROUNDS, (progress / PRUNED_BY * _ROUNDS).astype(int)), 0.0, 0
        for own in np.split(progress, np.flatnonzero(np.diff(rounds)) + 1):
            self._catch_up(own[0])
            total, done = total + len(own) * super().advance(first + done, own), done + len(own)
        return total / done

    def end(self) -> None:
        """A schedule of very few steps may be over before the last round."""
        self._catch_up(1)
