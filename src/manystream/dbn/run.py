"""Take stages through their schedules, against the clock, with validation and checkpoints."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from manystream.dbn.stage import Stage
from manystream.kernels.devices import Device
from manystream.runtime.checkpoint_timer import CheckpointTimer
from manystream.runtime.checkpoints import check_arrays, check_numbers, resuming, save_checkpoint
from manystream.runtime.errors import DivergenceError
from manystream.runtime.modelfile import ModelFile, translate_read_errors
from manystream.runtime.progress import Progress

_BLOCK_SECONDS, _MOST_BLOCK_EXAMPLES = 0.25, 1 << 18
_FEWEST_BETWEEN_REPORTS = 5000  # examples
_CHECKPOINT_SECONDS = 30


@dataclass
class Position:
    """In a stage."""

    step: int = 0
    progress: float = 0.0
    seconds: float = 0.0  # spent on it
    best: tuple[float, float] = (math.inf, math.inf)  # validation error and loss
    history: list[dict[str, float]] = field(default_factory=list)


class Run:
    """`snapshot` gives the file to which a checkpoint adds the stage's state."""

    def __init__(
        self, device: Device, progress: Progress, deadline: float = math.inf, checkpoint: Path | None = None,
        every: float | None = None, snapshot: Callable[[], ModelFile] | None = None, earlier: ModelFile | None = None,
    ) -> None:  # fmt: skip
        self._device, self._progress, self._deadline = device, progress, deadline
        self._checkpoint, self._snapshot, self._earlier = checkpoint, snapshot, earlier
        self._timer = CheckpointTimer(checkpoint, every, _CHECKPOINT_SECONDS)

    def _save(self, stage: Stage, position: Position, path: Path) -> None:
        assert self._snapshot is not None
        file = self._snapshot()
        file.header |= {"position": asdict(position), "numbers": stage.numbers}
        file.arrays |= {f"stage/{name}": self._device.get(array) for name, array in stage.arrays.items()}
        save_checkpoint(file, path)

    def _restored(self, stage: Stage, steps: int) -> Position:
        earlier, self._earlier = self._earlier, None
        if earlier is None or self._checkpoint is None:
            return Position()
        with resuming(self._checkpoint), translate_read_errors(self._checkpoint):
            check_numbers(earlier.header["numbers"], stage.numbers, "the optimiser's state")
            stage.numbers.update(earlier.header["numbers"])
            for name, array in stage.arrays.items():
                check_arrays(earlier.arrays, {f"stage/{name}": self._device.get(array)})
                self._device.copy(earlier.arrays[f"stage/{name}"], array)
            check_numbers(earlier.header["position"], asdict(Position()), "the position")
            position = Position(**earlier.header["position"])
            for row in position.history:
                check_numbers(row, dict.fromkeys(("epoch", *row), 0.0), "the history")
            has_ended = position.step >= steps or position.progress >= 1
            if position.step > steps or position.progress < 0 or (has_ended and not position.history):
                raise ValueError("its position is not in its schedule")
        return position

    def finish(
        self, stage: Stage, name: str, epochs: float, share: float = 1.0, judge: Any = None, settled: float = 0.0
    ) -> Position:
        """The stage may take a `share` of the time left.

        With a `judge`, the stage ends with the best weights that it had from progress `settled` on.
        """
        if judge:
            stage.arrays["best"] = stage.weights.zeros()
        steps = math.ceil(epochs * stage.size / stage.batch)
        position = self._restored(stage, steps)
        period, losses = math.ceil(max(stage.size, _FEWEST_BETWEEN_REPORTS) / stage.batch), []
        budget, pace = math.nan, 0.0  # seconds for the stage, and for a step
        with self._timer.handling_signals():
            while position.step < steps and position.progress < 1:
                count = min(steps, (position.step // period + 1) * period) - position.step
                count = min(
                    count, max(1, min(int(_BLOCK_SECONDS / pace), _MOST_BLOCK_EXAMPLES // stage.batch)) if pace else 1
                )
                progress = (position.step + np.arange(count + 1)) / steps
                if not math.isnan(budget):
                    progress = np.clip((position.seconds + pace * np.arange(count + 1)) / budget, progress, 1)
                    progress = np.maximum(progress, position.progress)
                began = time.monotonic()
                losses += [stage.advance(position.step, progress[:-1])] * count
                if not math.isfinite(losses[-1]):
                    raise DivergenceError(f"{name} diverged; lower --learning-rate, or scale the inputs to about 1")
                pace, position.step, position.progress = (
                    (time.monotonic() - began) / count,
                    position.step + count,
                    progress[-1],
                )
                if position.step % period == 0 or position.progress >= 1:
                    self._report(stage, name, position, float(np.mean(losses)), judge, settled)
                    losses = []
                if math.isnan(budget):  # the first step may have compiled kernels. However late it was, some follow.
                    budget, pace = (
                        position.seconds + max(share * (self._deadline - time.monotonic()), share),
                        min(pace, 0.05),
                    )
                else:
                    position.seconds += time.monotonic() - began
                self._progress.update(position.progress, name)
                self._timer.after_step(partial(self._save, stage, position))
        if judge and position.history:
            self._device.copy(stage.arrays["best"], stage.weights.flat)
        return position

    def _report(self, stage: Stage, name: str, position: Position, loss: float, judge: Any, settled: float) -> None:
        row = {"epoch": position.step * stage.batch / stage.size, "loss": loss, "seconds": position.seconds}
        line = f"{name}, epoch {row['epoch']:.3g}: {stage.loss_name} {loss:.4g}"
        if judge:
            row["error_rate"], row["valid_loss"] = result = judge()
            if not math.isfinite(result[1]):
                raise DivergenceError(f"{name} diverged; lower --learning-rate, or scale the inputs to about 1")
            line += f", validation error {result[0]:.2%}"
            if position.progress >= settled and result <= tuple(position.best):
                position.best = result
                self._device.copy(stage.weights.flat, stage.arrays["best"])
        position.history.append(row)
        self._progress.say(line)
