"""The learning rate over a run: a short warm-up, a plateau, then a straight fall to zero at the planned end."""

import math
from dataclasses import dataclass

import numpy as np

_FALL = 0.5  # the share of the run over which the rate falls
_PATIENCE = 2  # validations without a new best before the run is cut short
_COOL_DOWN = 0.3  # a run that is cut short falls for this share of the tokens seen


@dataclass
class Schedule:
    """`progress` runs from 0 to 1. It speeds up when time runs short or validation stops improving."""

    planned_tokens: float
    warm_up_steps: int
    may_stop_early: bool
    tokens: int = 0
    steps: int = 0
    progress: float = 0.0
    best_loss: float = math.inf
    misses: int = 0

    @property
    def finished(self) -> bool:
        return self.progress >= 1

    def tokens_left(self, affordable: float = math.inf) -> float:
        return max(1.0, min(self.planned_tokens - self.tokens, affordable))

    def advance(self, step_tokens: np.ndarray, affordable: float = math.inf) -> np.ndarray:
        """Factors on the rate for steps of these sizes. Steps past the end of the run are left out."""
        left, done = self.tokens_left(affordable), np.cumsum(step_tokens)
        done = done[: np.searchsorted(done, left) + 1]
        before = self.progress + (1 - self.progress) * (done - step_tokens[: len(done)]) / left
        warm_up = (self.steps + 1 + np.arange(len(done))) / self.warm_up_steps
        self.progress = 1.0 if done[-1] >= left else self.progress + (1 - self.progress) * float(done[-1]) / left
        self.tokens += int(done[-1])
        self.steps += len(done)
        return np.minimum(1, np.minimum(warm_up, (1 - before) / _FALL))

    def record(self, loss: float) -> bool:
        """Take note of a validation loss, and return whether it is the best so far."""
        if loss < self.best_loss:
            self.best_loss, self.misses = loss, 0
            return True
        self.misses += 1
        if self.may_stop_early and self.misses >= _PATIENCE:
            self.planned_tokens = min(self.planned_tokens, self.tokens * (1 + _COOL_DOWN))
            self.progress = max(self.progress, 1 - _FALL)
        return False
