"""All that a run needs to continue. Random draws depend on seed and step alone, so they need no state."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from manystream.lm.rnn.learner import Recipe
from manystream.lm.rnn.storage import CHECKPOINT, VERSIONS, StoredModel
from manystream.lm.training.schedule import Schedule
from manystream.runtime.modelfile import ModelFile, understanding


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
        file.save(path)

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        with understanding(path):
            file = ModelFile.load(path, {CHECKPOINT: VERSIONS[CHECKPOINT]})
            best, learner = (
                {name.removeprefix(group): array for name, array in file.arrays.items() if name.startswith(group)}
                for group in ("best/", "learner/")
            )
            header = file.header
            state = Recipe(**header["recipe"]), Schedule(**header["schedule"]), Position(**header["position"])
            return cls(StoredModel.from_file(file), best, learner, *state, header["inputs"])
