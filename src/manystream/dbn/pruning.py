"""Fine-tuning that takes blocks of weights away, quickly at first and then ever more slowly (Zhu and Gupta, 2017)."""

import numpy as np

from manystream.dbn.layers import as_blocks
from manystream.dbn.network import Network
from manystream.dbn.steps import Examples, Steps
from manystream.dbn.tuning import MiniBatch, Tuning
from manystream.kernels import LANES, Array

PRUNING_ENDS = 0.6  # at this fraction of the schedule. The rest is for recovery
_ROUNDS = 60


def block_count(matrices: list[np.ndarray]) -> int:
    """Return the number of blocks in these matrices, zeros included."""
    return sum(as_blocks(matrix)[..., 0].size for matrix in matrices)


def _importance(matrix: np.ndarray, mean_square: np.ndarray) -> np.ndarray:
    """Return a score for each block of a layer, as [panel, input], which can be compared between layers.

    A block is worth its weights squared times the curvature, for which Adam's root mean square gradient stands in.
    Its score is that worth divided by the total of the layer's blocks that are worth as much or more. So each layer's
    best block scores 1, and is pruned last (Lee and others, 2021).
    """
    scores = as_blocks(matrix * matrix * (np.sqrt(mean_square) + 1e-12)).sum(axis=2, dtype=float)
    best_first = np.unravel_index(np.argsort(-scores, axis=None), scores.shape)
    scores[best_first] /= np.cumsum(scores[best_first]) + 1e-300
    return scores


class Pruning(MiniBatch):
    """Trains by Adam, and prunes in rounds until `final_blocks` blocks are left in the whole network."""

    def __init__(
        self, network: Network, examples: Examples, tuning: Tuning, key: tuple[int, ...], final_blocks: int
    ) -> None:
        super().__init__(network, examples, tuning, key)
        self._mask = self.weights.zeros()  # 1 for each weight that is kept
        self._round = 0
        self._final_blocks = final_blocks
        nonzero_blocks = [
            np.count_nonzero(as_blocks(matrix), axis=2) > 0 for matrix in self._matrices(self.weights.flat)
        ]
        self._initial_blocks = sum(int(mask.sum()) for mask in nonzero_blocks)
        self._keep_only(nonzero_blocks)

    def advance(self, first_step: int, progress: np.ndarray) -> float:
        rounds = np.minimum(_ROUNDS, (progress / PRUNING_ENDS * _ROUNDS).astype(int))
        round_starts = np.flatnonzero(np.diff(rounds)) + 1
        total_loss = 0.0
        steps_done = 0
        for round_progress in np.split(progress, round_starts):
            self._prune_if_due(round_progress[0])
            total_loss += len(round_progress) * super().advance(first_step + steps_done, round_progress)
            steps_done += len(round_progress)
        return total_loss / steps_done

    def finish_pruning(self) -> None:
        """Prune to the final size, since a schedule of very few steps may be over before the last round."""
        self._prune_if_due(1)

    def _step(self, steps: Steps) -> None:
        super()._step(steps)
        self._apply_mask()

    def _matrices(self, vector: Array) -> list[np.ndarray]:
        """Return each layer's matrix from a vector in the layout of the weights."""
        return self.weights.on_host(vector)[::2]

    def _apply_mask(self) -> None:
        flat = self.weights.flat
        self.network.device.vectors.combine(flat, 1, flat, 0, flat, factors=self._mask)

    def _keep_only(self, block_masks: list[np.ndarray]) -> None:
        """Zero all blocks but those marked in each layer's [panel, input] mask, and hold them at zero."""
        arrays = self.weights.on_host()
        for matrix, bias, block_mask in zip(arrays[::2], arrays[1::2], block_masks, strict=True):
            matrix[:] = block_mask.T.repeat(LANES, axis=1)[:, : len(bias)]
            bias[:] = 1
        self.network.device.copy(self.weights.flatten(arrays), self._mask)
        self._apply_mask()

    def _prune_to(self, blocks: int) -> None:
        scores = list(map(_importance, self._matrices(self.weights.flat), self._matrices(self.arrays["square"])))
        all_scores = np.concatenate([layer_scores.ravel() for layer_scores in scores])
        best_pruned = np.partition(all_scores, -blocks - 1)[-blocks - 1]
        self._keep_only([layer_scores > best_pruned for layer_scores in scores])

    def _prune_if_due(self, progress: float) -> None:
        due_round = min(_ROUNDS, int(progress / PRUNING_ENDS * _ROUNDS))
        if self._final_blocks >= self._initial_blocks or due_round <= self._round:
            return
        self._round = due_round
        surplus = self._initial_blocks - self._final_blocks - 1  # `_prune_to` must have a block to remove
        self._prune_to(self._final_blocks + int(surplus * (1 - due_round / _ROUNDS) ** 3))
