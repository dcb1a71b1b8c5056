"""A checkpoint: all that a run needs to continue.

Random draws depend only on the seed and the step, so no state of a random generator is stored.
"""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from manystream.lm.options import validate_train_options
from manystream.lm.rnn.learner import Recipe
from manystream.lm.rnn.storage import CHECKPOINT, VERSIONS, StoredModel
from manystream.lm.training.schedule import Schedule
from manystream.runtime.checkpoints import check_arrays, check_numbers, save_checkpoint
from manystream.runtime.modelfile import ModelFile, translate_read_errors

HIGHEST_LOSS = 40  # nats a token; a run is stopped as diverged before its loss gets this high


@dataclass
class Position:
    """How far a run has come."""

    epoch: int = 0
    window: int = 0  # the next one of this epoch
    validated_at: int = 0  # the number of tokens seen at the latest validation
    train_loss: float = 0.0  # summed over the tokens since then
    seconds: float = 0.0
    learning_seconds: float = 0.0  # in training steps alone
    history: list[dict[str, float]] = field(default_factory=list)


def checked_recipe(stored: dict[str, Any]) -> Recipe:
    """Return a stored recipe, after validating each field as the option of the same name."""
    return Recipe(**validate_train_options(stored))


def _is_reachable(schedule: Schedule, position: Position) -> bool:
    """Return whether a run could have saved this schedule together with this position."""
    tokens_since_validation = schedule.tokens - position.validated_at
    return (
        schedule.warm_up_steps > 0
        and 0 <= schedule.progress <= 1
        and tokens_since_validation >= 0
        and 0 <= position.train_loss <= HIGHEST_LOSS * tokens_since_validation
        and (0 <= schedule.best_loss <= HIGHEST_LOSS or not position.history)
        and position.learning_seconds > 0
    )


def checked_progress(header: dict[str, Any]) -> tuple[Schedule, Position]:
    """Return the schedule and the position in a checkpoint's header. Raises ValueError if no run could reach them."""
    example_schedule = Schedule(planned_tokens=1.0, warm_up_steps=1, may_stop_early=True)
    check_numbers(header["schedule"], asdict(example_schedule), "the schedule")
    check_numbers(header["position"], asdict(Position()), "the position")
    schedule = Schedule(**header["schedule"])
    position = Position(**header["position"])
    for entry in position.history:
        # An entry must have these three keys, and all its values must be numbers.
        example_entry = dict.fromkeys(("epoch", "seconds", "valid_perplexity", *entry), 0.0)
        check_numbers(entry, example_entry, "the history")
    if not _is_reachable(schedule, position):
        raise ValueError("its schedule and position do not fit together")
    return schedule, position


def _arrays_under(prefix: str, file: ModelFile) -> dict[str, np.ndarray]:
    """Return the arrays whose names have this prefix, by the rest of their names."""
    return {name.removeprefix(prefix): array for name, array in file.arrays.items() if name.startswith(prefix)}


class Checkpoint(NamedTuple):
    """The state of a run between two steps."""

    model: StoredModel  # the latest weights
    best: dict[str, np.ndarray]  # the best so far; empty before the first validation
    learner: dict[str, np.ndarray]  # the state of the optimisers, and the network's state in each stream
    recipe: Recipe
    schedule: Schedule
    position: Position
    inputs: dict[str, Any]  # the options given, the text's checksums and the size held out

    def save(self, path: Path) -> None:
        """Write a checkpoint file, which can also be loaded as a model."""
        file = self.model.as_file(CHECKPOINT)
        file.header["recipe"] = asdict(self.recipe)
        file.header["schedule"] = asdict(self.schedule)
        file.header["position"] = asdict(self.position)
        file.header["inputs"] = self.inputs
        file.arrays |= {f"best/{name}": array for name, array in self.best.items()}
        file.arrays |= {f"learner/{name}": array for name, array in self.learner.items()}
        save_checkpoint(file, path)

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        """Read and validate a checkpoint file. Raises InputError if it is damaged."""
        with translate_read_errors(path):
            file = ModelFile.load(path, {CHECKPOINT: VERSIONS[CHECKPOINT]})
            model = StoredModel.from_file(file)
            inputs = file.header["inputs"]
            schedule, position = checked_progress(file.header)

            best = _arrays_under("best/", file)
            if best or schedule.best_loss < math.inf or schedule.finished:
                check_arrays(best, model.weights)
                best = {name: best[name] for name in model.weights}
            learner = _arrays_under("learner/", file)
            if not learner:
                raise ValueError("it holds no state of the optimiser")

            check_numbers([inputs["held_out"], inputs["checksums"]], [0, [0, 0]], "the record of the text")
            inputs["options"] = validate_train_options(inputs["options"])
            recipe = checked_recipe(file.header["recipe"])
            return cls(model, best, learner, recipe, schedule, position, inputs)
