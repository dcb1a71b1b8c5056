"""A method gives each frame a score from 0 to 1. Each module here makes one, with `method()`."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from manystream.vad.framing import Context, Frames


class Method(Protocol):
    lookahead: int  # frames

    def push(self, frames: Frames, is_last: bool) -> np.ndarray | None:
        """The scores that have become ready."""


class Stages:
    """A row of measures for each frame goes through each stage in turn."""

    def __init__(self, measure: Callable[[Frames], np.ndarray], stages: list[Context]) -> None:
        self._measure, self._stages, self.lookahead = measure, stages, sum(stage.after for stage in stages)

    def push(self, frames: Frames, is_last: bool) -> np.ndarray | None:
        rows = self._measure(frames) if len(frames) else None
        for stage in self._stages:
            rows = stage.push(rows, is_last) if rows is not None or is_last else None
        return rows


def logistic(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.clip(x, -60, 60)))
