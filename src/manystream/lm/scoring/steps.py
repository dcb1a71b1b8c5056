"""The public `State`, with which a user's decoder steps a model. It holds copies of rows of the model's pool."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from manystream.lm.histories import START, Histories
from manystream.lm.predictor import Predictor
from manystream.runtime.errors import OptionError
from manystream.runtime.forking import ForkSafeLock


class State:
    """What a model remembers of some histories, with a row for each. A state never changes."""

    def __init__(self, arrays: list[np.ndarray], fingerprint: int) -> None:
        self._arrays = arrays
        # The model is named by its checksum, so that a copy of it in another process accepts the state too.
        self._fingerprint = fingerprint

    def __len__(self) -> int:
        return len(self._arrays[0])

    def __getitem__(self, index: int | slice | Sequence[int] | np.ndarray) -> "State":
        """Pick, repeat or reorder histories."""
        if isinstance(index, tuple):  # NumPy would take it for an index on each axis
            index = list(index)
        rows = np.atleast_1d(np.arange(len(self))[index])
        return State([array[rows] for array in self._arrays], self._fingerprint)

    @staticmethod
    def concatenate(states: Sequence["State"]) -> "State":
        """Return one state with the histories of all these, which must come from one model."""
        if len({state._fingerprint for state in states}) != 1:
            raise OptionError("only states of one model can be joined; give at least one, all from that model")
        matching_arrays = zip(*(state._arrays for state in states), strict=True)
        return State(list(map(np.concatenate, matching_arrays)), states[0]._fingerprint)


class SharedPool:
    """The pool that a model's public methods use. Threads take turns, and each turn finds the pool empty."""

    def __init__(self, predictor: Predictor) -> None:
        self._histories = predictor.histories()
        self._fingerprint = predictor.fingerprint
        self._lock = ForkSafeLock()
        self.start = self.state_of(np.array([START]))

    def validate(self, state: State) -> None:
        """Refuse another model's state, which kernels would read out of bounds or as nonsense."""
        if not isinstance(state, State) or state._fingerprint != self._fingerprint:
            raise OptionError("this is no state of this model; get one from this model's start() or advance()")

    @contextmanager
    def holding(self, state: State) -> Iterator[tuple[Histories, np.ndarray]]:
        """Lock the pool and put the state's histories in it. Yield the pool and their slots."""
        self.validate(state)
        with self._lock:
            self._histories.reset()
            yield self._histories, self._histories.restore(state._arrays)

    def state_of(self, histories: np.ndarray) -> State:
        """Return a copy of these histories of the pool."""
        return State(self._histories.export(histories), self._fingerprint)
