"""All that a run needs to continue. Random draws depend on seed and step alone, so they need no state."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from manystream.lm.options import checked
from manystream.lm.rnn.learner import Recipe
from manystream.lm.rnn.storage import CHECKPOINT, VERSIONS, StoredModel
from manystream.lm.training.schedule import Schedule
from manystream.runtime.checkpoints import check_arrays, check_numbers, save_checkpoint
from manystream.runtime.modelfile import ModelFile, translate_read_errors

HIGHEST_LOSS = 40  # nats a token; a run stops as diverged before that


@dataclass
class Position:
    """How far a run has come."""

    epoch: int = 0
    window: int = 0
    validated_at: int = 0  # tokens
    train_loss: float = 0.0  # summed since then
    seconds: float = 0.0
    learning_seconds: float = 0.0  # in training steps alone
    history: list[dict[str, float]] = field(default_factory=list)


def checked_recipe(stored: dict[str, Any]) -> Recipe:
    """Return a stored recipe, if the options of the same names could have given it."""
    return Recipe(**checked(stored))


def checked_progress(header: dict[str, Any]) -> tuple[Schedule, Position]:
    """Return the schedule and the position in a checkpoint's header. Raises ValueError if no run could reach them."""
    check_numbers(header["schedule"], asdict(Schedule(1.0, 1, True)), "the schedule")
    check_numbers(header["position"], asdict(Position()), "the position")
    schedule, position = Schedule(**header["schedule"]), Position(**header["position"])
    for entry in position.history:
        check_numbers(entry, dict.fromkeys(("epoch", "seconds", "valid_perplexity", *entry), 0.0), "the history")
    if not (
        schedule.warm_up_steps > 0
        and 0 <= schedule.progress <= 1
        and position.validated_at <= schedule.tokens
        and 0 <= position.train_loss <= HIGHEST_LOSS * (schedule.tokens - position.validated_at)
        and (0 <= schedule.best_loss <= HIGHEST_LOSS or not position.history)
        and position.learning_seconds > 0
    ):
        raise ValueError("its schedule and position do not fit together")
    return schedule, position


class Checkpoint(NamedTuple):
    model: StoredModel  # the latest weights
    best: dict[str, np.ndarray]  # the best so far; empty before the first validation
    learner: dict[str, np.ndarray]  # the optimisers' state and the streams'
    recipe: Recipe
    schedule: Schedule
    position: Position
    inputs: dict[str, Any]  # the options given, the text's checksums and the size held out

    def save(self, path: Path) -> None:
        file = self.model.as_file(CHECKPOINT)
        file.header |= {name: asdict(getattr(self, name)) for name in ("recipe", "schedule", "position")}
        file.header["inputs"] = self.inputs
        for group in ("best", "learner"):
            file.arrays |= {f"{group}/{name}": array for name, array in getattr(self, group).items()}
        save_checkpoint(file, path)

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        with translate_read_errors(path):
            file = ModelFile.load(path, {CHECKPOINT: VERSIONS[CHECKPOINT]})
            best, learner = (
                {name.removeprefix(group): array for name, array in file.arrays.items() if name.startswith(group)}
                for group in ("best/", "learner/")
            )
            model, inputs = StoredModel.from_file(file), file.header["inputs"]
            schedule, position = checked_progress(file.header)
            if best or schedule.best_loss < math.inf or schedule.finished:
                check_arrays(best, model.weights)
                best = {name: best[name] for name in model.weights}
            if not learner:
                raise ValueError("it holds no state of the optimiser")
            check_numbers([inputs["held_out"], inputs["checksums"]], [0, [0, 0]], "the record of the text")
            inputs["options"] = checked(inputs["options"])
            return cls(model, best, learner, checked_recipe(file.header["recipe"]), schedule, position, inputs)
