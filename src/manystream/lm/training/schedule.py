"""The learning rate over a run: a short warm-up, a plateau, then a linear decay to zero at the planned end."""

import math
from dataclasses import dataclass

import numpy as np

_DECAY_SHARE = 0.5  # the share of the run over which the rate falls
_PATIENCE = 2  # validations without a new best before the run is cut short
_COOL_DOWN_SHARE = 0.3  # a run that is cut short goes on for this share of the tokens that it has seen


@dataclass
class Schedule:
    """The state of the learning rate's schedule. A checkpoint stores these fields.

    `progress` runs from 0 to 1, and the rate is a function of it. It speeds up when time runs short or validation stops
    improving.
    """

    planned_tokens: float
    warm_up_steps: int
    may_stop_early: bool
    tokens: int = 0  # seen so far
    steps: int = 0
    progress: float = 0.0
    best_loss: float = math.inf
    misses: int = 0  # validations since the best one

    @property
    def finished(self) -> bool:
        """Whether the run has reached its end."""
        return self.progress >= 1

    def tokens_left(self, affordable: float = math.inf) -> float:
        """Return how many more tokens the run will see, if there is time for only `affordable` more."""
        return max(1.0, min(self.planned_tokens - self.tokens, affordable))

    def advance(self, step_tokens: np.ndarray, affordable: float = math.inf) -> np.ndarray:
        """Move on by steps of these numbers of tokens, and return each step's factor on the learning rate.

        Steps past the end of the run are not taken, so the result may be shorter than `step_tokens`.
        """
        tokens_left = self.tokens_left(affordable)
        tokens_after = np.cumsum(step_tokens)
        step_count = min(len(step_tokens), int(np.searchsorted(tokens_after, tokens_left)) + 1)
        tokens_before = (tokens_after - step_tokens)[:step_count]
        tokens_taken = int(tokens_after[step_count - 1])

        # The rest of the progress is spread evenly over the tokens that are left.
        progress_left = 1 - self.progress
        step_progress = self.progress + progress_left * tokens_before / tokens_left
        warm_up = (self.steps + 1 + np.arange(step_count)) / self.warm_up_steps
        decay = (1 - step_progress) / _DECAY_SHARE

        if tokens_taken >= tokens_left:
            self.progress = 1.0
        else:
            self.progress += progress_left * tokens_taken / tokens_left
        self.tokens += tokens_taken
        self.steps += step_count
        return np.minimum(1, np.minimum(warm_up, decay))

    def record(self, loss: float) -> bool:
        """Take note of a validation loss, and return whether it is the best so far."""
        if loss < self.best_loss:
            self.best_loss = loss
            self.misses = 0
            return True
        self.misses += 1
        if self.may_stop_early and self.misses >= _PATIENCE:
            self.planned_tokens = min(self.planned_tokens, self.tokens * (1 + _COOL_DOWN_SHARE))
            self.progress = max(self.progress, 1 - _DECAY_SHARE)  # the decay begins at once
        return False
