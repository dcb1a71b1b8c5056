"""Take stages through their schedules, with reports, validation and checkpoints."""

import math
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

from manystream.dbn.network import Validator
from manystream.dbn.schedule import Position, Schedule
from manystream.dbn.stage import Stage
from manystream.kernels.devices import Device
from manystream.runtime.checkpoint_timer import CheckpointTimer
from manystream.runtime.checkpoints import check_arrays, check_numbers, resuming, save_checkpoint
from manystream.runtime.errors import DivergenceError
from manystream.runtime.modelfile import ModelFile, translate_read_errors
from manystream.runtime.progress import Progress

_CHECKPOINT_SECONDS = 30


class _Monitor:
    """Watches one stage: reports its loss, validates it, and keeps its best weights."""

    def __init__(
        self, device: Device, progress: Progress, stage: Stage, name: str, validate: Validator | None, best_from: float
    ) -> None:
        self._device = device
        self._progress = progress
        self._stage = stage
        self._name = name
        self._validate = validate
        self._best_from = best_from
        self._losses: list[float] = []  # one for each step since the last report
        if validate:
            stage.arrays["best"] = stage.weights.zeros()  # among the stage's arrays, so that checkpoints hold it

    def after_block(self, schedule: Schedule, loss: float, steps: int) -> None:
        """Take note of a block's mean loss, and make a report if one is due."""
        self._require_finite(loss)
        self._losses += [loss] * steps
        if schedule.is_report_due:
            self._report(schedule.position, float(np.mean(self._losses)))
            self._losses = []
        self._progress.update(schedule.position.progress, self._name)

    def restore_best_weights(self, position: Position) -> None:
        """Give the stage the weights that validated best, if any were validated."""
        if self._validate and position.history:
            self._device.copy(self._stage.arrays["best"], self._stage.weights.flat)

    def _require_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise DivergenceError(f"{self._name} diverged; lower --learning-rate, or scale the inputs to about 1")

    def _report(self, position: Position, loss: float) -> None:
        stage = self._stage
        epoch = position.step * stage.batch / stage.epoch_size
        row = {"epoch": epoch, "loss": loss, "seconds": position.seconds}
        line = f"{self._name}, epoch {epoch:.3g}: {stage.loss_name} {loss:.4g}"
        if self._validate:
            validation = self._validate()
            self._require_finite(validation.loss)
            row |= {"error_rate": validation.error_rate, "valid_loss": validation.loss}
            line += f", validation error {validation.error_rate:.2%}"
            if position.progress >= self._best_from and validation <= tuple(position.best):
                position.best = validation
                self._device.copy(stage.weights.flat, stage.arrays["best"])
        position.history.append(row)
        self._progress.say(line)


class Run:
    """Runs stages one after another, until `deadline` on the clock of `time.monotonic` at the latest.

    A checkpoint is the file that `snapshot` returns, plus the current stage's state. `resume_from` is such a file, and
    the first stage that is run continues from it.
    """

    def __init__(
        self, device: Device, progress: Progress, deadline: float = math.inf, *, checkpoint: Path | None = None,
        checkpoint_every: float | None = None, snapshot: Callable[[], ModelFile] | None = None,
        resume_from: ModelFile | None = None,
    ) -> None:  # fmt: skip
        self._device = device
        self._progress = progress
        self._deadline = deadline
        self._checkpoint = checkpoint
        self._snapshot = snapshot
        self._resume_from = resume_from
        self._timer = CheckpointTimer(checkpoint, checkpoint_every, _CHECKPOINT_SECONDS)

    def finish(
        self, stage: Stage, name: str, epochs: float, *, time_share: float = 1.0, validate: Validator | None = None,
        best_from: float = 0.0,
    ) -> Position:  # fmt: skip
        """Train a stage to its end, in at most a fraction `time_share` of the time left, and return its position.

        With `validate`, the stage ends with the best weights that it had once its progress had reached `best_from`.
        """
        schedule = Schedule(epochs, stage.epoch_size, stage.batch, self._deadline, time_share)
        monitor = _Monitor(self._device, self._progress, stage, name, validate, best_from)
        self._resume(stage, schedule)
        save = partial(self._save, stage, schedule.position)
        with self._timer.handling_signals():
            while not schedule.is_over:
                progress = schedule.start_block()
                loss = stage.advance(schedule.position.step, progress)
                schedule.count_steps()
                monitor.after_block(schedule, loss, len(progress))
                schedule.count_time()
                self._timer.after_step(save)
        monitor.restore_best_weights(schedule.position)
        return schedule.position

    def _save(self, stage: Stage, position: Position, path: Path) -> None:
        assert self._snapshot is not None
        file = self._snapshot()
        file.header |= {"position": asdict(position), "numbers": stage.numbers}
        file.arrays |= {f"stage/{name}": self._device.get(array) for name, array in stage.arrays.items()}
        save_checkpoint(file, path)

    def _resume(self, stage: Stage, schedule: Schedule) -> None:
        """Load the stage's state and position from the checkpoint, unless an earlier stage has used it."""
        file = self._resume_from
        self._resume_from = None
        if file is None or self._checkpoint is None:
            return
        with resuming(self._checkpoint), translate_read_errors(self._checkpoint):
            self._restore_state(stage, file)
            _restore_position(schedule, file)

    def _restore_state(self, stage: Stage, file: ModelFile) -> None:
        check_numbers(file.header["numbers"], stage.numbers, "the optimiser's state")
        stage.numbers.update(file.header["numbers"])
        for name, array in stage.arrays.items():
            key = f"stage/{name}"
            check_arrays(file.arrays, {key: self._device.get(array)})
            self._device.copy(file.arrays[key], array)


def _restore_position(schedule: Schedule, file: ModelFile) -> None:
    """Move the schedule to a checkpoint's position. Raise ValueError or KeyError if no run can have been there."""
    check_numbers(file.header["position"], asdict(Position()), "the position")
    position = Position(**file.header["position"])
    for row in position.history:
        check_numbers(row, dict.fromkeys(("epoch", *row), 0.0), "the history")
    schedule.position = position
    lacks_final_report = schedule.is_over and not position.history
    if position.step > schedule.total_steps or position.progress < 0 or lacks_final_report:
        raise ValueError("its position is not in its schedule")
