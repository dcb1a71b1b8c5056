"""Cut a stage into blocks of steps, and fit it into a time limit."""

import math
import time
from dataclasses import dataclass, field

import numpy as np

# Signals, checkpoints and the progress bar wait for the end of a block.
_BLOCK_SECONDS = 0.25
_MAX_BLOCK_EXAMPLES = 1 << 18
_MIN_EXAMPLES_PER_REPORT = 5000
_MAX_FIRST_STEP_SECONDS = 0.05  # a first step that takes longer has probably compiled kernels


@dataclass
class Position:
    """How far a stage has come. Checkpoints store the fields by name."""

    step: int = 0
    progress: float = 0.0  # the fraction of the schedule that is over
    seconds: float = 0.0  # spent on the stage
    best: tuple[float, float] = (math.inf, math.inf)  # validation error rate and loss
    history: list[dict[str, float]] = field(default_factory=list)  # a row for each report


class Schedule:
    """Moves a `Position` through a stage, which may take a fraction `time_share` of the time until `deadline`.

    Progress is the fraction of the steps that is done, or the fraction of the time that is spent if that is larger.
    So under a time limit the learning rate still falls all the way to 0.
    """

    def __init__(self, epochs: float, epoch_size: int, batch: int, deadline: float, time_share: float) -> None:
        self.position = Position()
        self.total_steps = math.ceil(epochs * epoch_size / batch)
        self._steps_per_report = math.ceil(max(epoch_size, _MIN_EXAMPLES_PER_REPORT) / batch)
        self._max_block_steps = _MAX_BLOCK_EXAMPLES // batch
        self._deadline = deadline
        self._time_share = time_share
        self._stage_seconds: float | None = None  # the time allowed, which is set after the first block
        self._seconds_per_step = 0.0
        self._block_started = 0.0
        self._block_steps = 0
        self._progress_after_block = 0.0

    @property
    def is_over(self) -> bool:
        return self.position.step >= self.total_steps or self.position.progress >= 1

    @property
    def is_report_due(self) -> bool:
        return self.position.step % self._steps_per_report == 0 or self.position.progress >= 1

    def start_block(self) -> np.ndarray:
        """Plan the next block and start its clock. Return the progress before each of its steps."""
        position = self.position
        self._block_steps = self._next_block_steps()
        steps_ahead = np.arange(self._block_steps + 1)
        progress = (position.step + steps_ahead) / self.total_steps
        if self._stage_seconds is not None:
            by_time = (position.seconds + self._seconds_per_step * steps_ahead) / self._stage_seconds
            progress = np.clip(by_time, progress, 1)
            progress = np.maximum(progress, position.progress)  # a new estimate must not turn the schedule back
        self._progress_after_block = progress[-1]
        self._block_started = time.monotonic()
        return progress[:-1]

    def count_steps(self) -> None:
        """Move the position past the block's steps, which have just ended."""
        self._seconds_per_step = (time.monotonic() - self._block_started) / self._block_steps
        self.position.step += self._block_steps
        self.position.progress = self._progress_after_block

    def count_time(self) -> None:
        """Charge the stage for the time since the block started, any validation included.

        The first block is free, because it may have compiled kernels. The stage's time is measured from its end.
        """
        if self._stage_seconds is not None:
            self.position.seconds += time.monotonic() - self._block_started
            return
        seconds_left = max(self._deadline - time.monotonic(), 1)  # however late it is, some steps follow
        self._stage_seconds = self.position.seconds + self._time_share * seconds_left
        self._seconds_per_step = min(self._seconds_per_step, _MAX_FIRST_STEP_SECONDS)

    def _next_block_steps(self) -> int:
        if not self._seconds_per_step:
            return 1
        step = self.position.step
        steps_to_report = self._steps_per_report - step % self._steps_per_report
        steps_in_time = int(_BLOCK_SECONDS / self._seconds_per_step)
        return max(1, min(self.total_steps - step, steps_to_report, steps_in_time, self._max_block_steps))
