"""States that a program holds itself, outside the model's pool, for decoders of its own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from manystream.lm.histories import START, Histories
from manystream.lm.predictor import Predictor
from manystream.runtime.errors import OptionError
from manystream.runtime.forking import ForkSafeLock


class State:
    """What a model remembers of some histories, a row for each. A state never changes."""

    def __init__(self, arrays: list[np.ndarray], model: int) -> None:
        self._arrays = arrays
        self._model = model  # a checksum, so that a copy of the model in another process knows its states too

    def __len__(self) -> int:
        return len(self._arrays[0])

    def __getitem__(self, index: int | slice | Sequence[int] | np.ndarray) -> "State":
        """Pick, repeat or reorder histories."""
        picked = np.atleast_1d(np.arange(len(self))[list(index) if isinstance(index, tuple) else index])
        return State([array[picked] for array in self._arrays], self._model)

    @staticmethod
    def concatenate(states: Sequence["State"]) -> "State":
        if len({state._model for state in states}) != 1:
            raise OptionError("only states of one model can be joined; give at least one, all from that model")
        parts = zip(*(state._arrays for state in states), strict=True)
        return State(list(map(np.concatenate, parts)), states[0]._model)


class SharedPool:
    """A model's pool for its public methods. Threads take turns, and each turn finds the pool empty."""

    def __init__(self, predictor: Predictor) -> None:
        self._histories, self._model, self._lock = predictor.histories(), predictor.fingerprint, ForkSafeLock()
        self.start = self.state_of(np.array([START]))

    def check_own(self, state: State) -> None:
        """Kernels would read another model's state out of bounds, or as nonsense."""
        if not isinstance(state, State) or state._model != self._model:
            raise OptionError("this is no state of this model; get one from its own start and advance")

    @contextmanager
    def holding(self, state: State) -> Iterator[tuple[Histories, np.ndarray]]:
        """Yield the pool, and the state's histories in it."""
        self.check_own(state)
        with self._lock:
            self._histories.reset()
            yield self._histories, self._histories.restore(state._arrays)

    def state_of(self, histories: np.ndarray) -> State:
        return State(self._histories.export(histories), self._model)
