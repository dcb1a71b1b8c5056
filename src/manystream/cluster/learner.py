"""The single machine's learner, on one worker of many."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from manystream.cluster.member import Member
from manystream.cluster.merging import Merger
from manystream.cluster.part import PartWeights
from manystream.cluster.sharing import Together
from manystream.kernels import Array
from manystream.lm.rnn.learner import FIRST_SQUARES, Learner, Recipe
from manystream.lm.text.streams import Windows

_FIRST_ROUND = 6  # steps
_IN_FLIGHT = 1 / 8  # the share of a round's steps for which each of its two messages is on its way


class Division(NamedTuple):
    """Worker w holds part w mod `parts` of copy w div `parts`."""

    copies: int
    parts: int
    merge_every: int
    block_momentum: float
    wire: str

    @property
    def takes_local_steps(self) -> bool:
        return self.copies > 1 and self.merge_every > 1


class WholeText:
    """What a learner and a run ask of the text, when it is spread over the workers."""

    def __init__(self, tokens: int, counts: np.ndarray) -> None:
        self._tokens, self._counts = tokens, counts

    def __len__(self) -> int:
        return self._tokens

    def counts(self, words: int) -> np.ndarray:
        return self._counts


class SharedLearner(Learner):
    """The recipe's streams are those of all copies together."""

    def __init__(
        self, member: Member, division: Division, weights: PartWeights, recipe: Recipe, text: WholeText,
        state: Mapping[str, np.ndarray],
    ) -> None:  # fmt: skip
        (copy, part), self._division, self._traffic = divmod(member.rank, division.parts), division, member.traffic
        ranks = np.arange(member.size).reshape(division.copies, division.parts)
        parts = member.group("parts", ranks[copy].tolist()) if division.parts > 1 else None
        copies = member.group("copies", ranks[:, part].tolist(), wire=division.wire) if division.copies > 1 else None
        in_step = None if division.takes_local_steps else copies
        if parts or in_step:
            weights.sharing = Together(weights.device, weights.part, parts, in_step)
        if division.takes_local_steps:
            text = WholeText(len(text) // division.copies, text.counts(0))
        own = replace(recipe, streams=max(1, recipe.streams // division.copies), seed=recipe.seed + copy)
        super().__init__(weights, own, text)  # type: ignore[arg-type]
        self._part_weights, self._merger, self._steps = weights, None, self._loop
        if state:
            self.restore(state)
        if copies and division.takes_local_steps:
            self._merger = Merger(copies, weights.flat, weights.arrays, self._squares, division.block_momentum)
        self._loop = self._run

    def learn(self, windows: Windows, first_step: int, epoch: int, factors: np.ndarray) -> np.ndarray:
        """Copies of a new model part ways quickly, so at first they merge more often."""
        self._round_steps = min(self._division.merge_every, _FIRST_ROUND + first_step // _FIRST_ROUND)
        return super().learn(windows, first_step, epoch, factors)

    def _run(self, rows: np.ndarray) -> np.ndarray:
        if not self._merger:
            self._traffic.rounds += len(rows)
            return self._steps.run(rows)
        losses = []
        for steps in np.array_split(rows, -(-len(rows) // self._round_steps)):
            merging, lag = self._merger.round(), int(_IN_FLIGHT * len(steps))
            for stretch in np.split(steps, [len(steps) - 2 * lag, len(steps) - lag]):
                losses += [self._steps.run(stretch)] if len(stretch) else []
                next(merging, None)
        return np.concatenate(losses)

    def agree(self) -> None:
        """Leave all copies with the same weights."""
        if self._merger:
            list(self._merger.round(everything=True))

    def _shrink(self, name: str, weights_kept: float, squares_kept: float) -> None:
        super()._shrink(name, weights_kept, squares_kept)
        if self._merger:
            self._merger.shrink(name, weights_kept, squares_kept, FIRST_SQUARES[name])

    def _state(self) -> dict[str, Array]:
        """By the name of the weights that each array goes with. The streams' own state is left to start afresh."""
        groups = {"mean": self._mean, "square": self._square}
        layers = {group: self._weights.layer_views(flat) for group, flat in groups.items()} | {"sums": self._squares}
        return {f"{group}/{name}": array for group, arrays in layers.items() for name, array in arrays.items()}

    def state(self) -> dict[str, np.ndarray]:
        return {name: self._part_weights.read(name, array) for name, array in self._state().items()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        for name, array in self._state().items():
            self._part_weights.write(name, array, state[name])

    def sizes(self) -> dict[str, Any]:
        """Bytes of weights and optimiser state here."""
        arrays = [*self._weights.arrays.values(), *self._state().values(), self._gradient]
        return {"model_bytes": sum(array.nbytes for array in arrays)}
