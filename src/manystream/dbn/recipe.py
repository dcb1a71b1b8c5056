"""Choose whatever the user left out."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from manystream.dbn.boltzmann import Rule
from manystream.dbn.options import MAX_UNITS, TRAINING
from manystream.dbn.tuning import Tuning
from manystream.runtime.checkpoints import check_numbers
from manystream.runtime.errors import OptionError, require_range
from manystream.runtime.options import checked_against

MANY_CLASSES = 100
_MOST_LAYERS = 32
_EXAMPLES_SEEN = 3_000_000  # in fine-tuning, unless that is too few or too many epochs


class Recipe(NamedTuple):
    hidden: tuple[int, ...]
    units: str
    visible: str
    pretrain_epochs: float
    rule: Rule
    epochs: float
    tuning: Tuning
    seed: int

    def record(self) -> dict[str, Any]:
        return self._asdict() | {"rule": self.rule._asdict(), "tuning": self.tuning._asdict()}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Recipe":
        """Raises ValueError for a recipe that no options could have given."""
        rule, tuning = Rule(**record["rule"]), Tuning(**record["tuning"])
        recipe = cls(**{**record, "rule": rule, "tuning": tuning, "hidden": hidden_sizes(record["hidden"])})
        options = {name: record[name] for name in ("units", "pretrain_epochs", "epochs", "seed")}
        options |= {name: record["tuning"][name] for name in ("trainer", "batch", "dropout", "input_dropout")}
        check_numbers([*rule, tuning.rate], [1, 0.0, 0.0, 0.0, 1, False, True, 0.0], "its recipe")
        checked_against(TRAINING, {"batch": rule.batch, "gibbs_steps": rule.gibbs_steps})
        if len(checked_against(TRAINING, options)) < len(options) or recipe.visible != "sigmoid":
            raise ValueError("its recipe is incomplete")
        return recipe

    def rule_for(self, visible: str) -> Rule:
        """Unbounded units need a lower rate."""
        bounded = (visible == "sigmoid") + (self.units == "sigmoid")
        return self.rule._replace(rate=self.rule.rate * (0.01, 0.05, 1)[bounded])


def hidden_sizes(given: Any) -> tuple[int, ...]:
    sizes = re.split(r"[,x\s-]+", given.strip()) if isinstance(given, str) else given
    sizes = [str(size) for size in (sizes if hasattr(sizes, "__iter__") else [sizes])]
    if not 1 <= len(sizes) <= _MOST_LAYERS or not all(map(str.isdecimal, sizes)):
        raise OptionError(f"--hidden cannot be {given!r}; give 1 to {_MOST_LAYERS} sizes, such as 500,500,2000")
    for size in sizes:
        require_range("--hidden", int(size), 1, MAX_UNITS)
    return tuple(map(int, sizes))


def default_epochs(count: int) -> int:
    return min(200, max(10, round(_EXAMPLES_SEEN / count)))


def plan_tuning(given: Mapping[str, Any], count: int, units: str, distorted: bool, on_gpu: bool) -> Tuning:
    trainer = given.get("trainer", "adam")
    small = max(32, min(512 if on_gpu else 256, 2 ** round(math.log2(count / 64))))
    batch = {"cg": 1000, "cg-classic": 1000, "rprop": count}.get(trainer, small)
    rate = {"adam": (2e-3, 3e-3), "momentum": (0.1, 0.3)}.get(trainer, (0, 0))[units == "sigmoid"]
    if "learning_rate" in given and not rate:
        raise OptionError(f"--trainer {trainer} finds its own steps; leave --learning-rate out")
    dropout, input_dropout = (0, 0) if not rate else (0.05, 0) if distorted else (0.3, 0.2)
    noise = given.get("dropout", dropout), given.get("input_dropout", input_dropout)
    return Tuning(trainer, min(count, given.get("batch", batch)), given.get("learning_rate", rate), *noise)


def plan(given: Mapping[str, Any], count: int, classes: int, visible: str, distorted: bool, on_gpu: bool) -> Recipe:
    """For `count` labelled examples."""
    width = 256 if count < 5000 else 512
    hidden = hidden_sizes(given.get("hidden", (1024,) if classes > MANY_CLASSES else (2 * width, width)))
    units = given.get("units", "relu")
    tuning = plan_tuning(given, count, units, distorted, on_gpu)
    epochs = default_epochs(count)
    rule = Rule(min(128, tuning.batch), 0.5, 0.9, 2e-4, given.get("gibbs_steps", 1), given.get("persistent", False))
    if rule.persistent:  # the chains must keep up with the weights
        rule = rule._replace(rate=0.1)
    pretraining = given.get("pretrain_epochs", epochs / (25 if units == "relu" else 3))
    epochs = given.get("epochs", max(200, epochs) if tuning.trainer == "rprop" else epochs)
    return Recipe(hidden, units, visible, pretraining, rule, epochs, tuning, given.get("seed", 0))
