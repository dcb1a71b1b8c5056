"""The methods that give each frame a score from 0 to 1. Each has a module here, whose `method()` makes one."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from manystream.vad.framing import Frames, SlidingStage

_LARGEST_LOGIT = 60  # keeps the exponential within float32


class Method(Protocol):
    """Scores one stream of frames."""

    lookahead: int  # how many later frames a frame's score may have to wait for

    def push(self, frames: Frames, is_last: bool) -> np.ndarray | None:
        """Return the scores that these frames complete, or None if they complete none."""


class Pipeline:
    """A method that measures a row of numbers for each frame, and passes the rows through each stage in turn."""

    def __init__(self, measure: Callable[[Frames], np.ndarray], stages: list[SlidingStage]) -> None:
        self._measure = measure
        self._stages = stages
        self.lookahead = sum(stage.after for stage in stages)

    def push(self, frames: Frames, is_last: bool) -> np.ndarray | None:
        rows = self._measure(frames) if len(frames) else None
        for stage in self._stages:
            if rows is None and not is_last:
                return None
            rows = stage.push(rows, is_last)
        return rows


def logistic(logits: np.ndarray) -> np.ndarray:
    """Return 1 / (1 + e^−x) for each logit x."""
    return 1 / (1 + np.exp(-np.clip(logits, -_LARGEST_LOGIT, _LARGEST_LOGIT)))
