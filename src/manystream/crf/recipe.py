"""Every setting that decides which weights training ends with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from manystream.kernels.online import AROW, MIRA, PASSIVE_AGGRESSIVE, PERCEPTRON, Rule
from manystream.optim.base import Stopping
from manystream.optim.online import Calibration
from manystream.runtime.errors import OptionError

RULES = {
    "ap": Rule(PERCEPTRON),
    "pa": Rule(PASSIVE_AGGRESSIVE, power=0.5, limit=1.0),
    "arow": Rule(AROW, softness=1.0),
    "mira": Rule(MIRA, limit=1.0),
}
_ALIASES = {"owlqn": "lbfgs", "sgd": "l2sgd", "perceptron": "ap"}


@dataclass(frozen=True)
class Recipe:
    algorithm: str = "lbfgs"  # or rprop, l2sgd, or one of RULES
    all_states: bool = True
    all_transitions: bool = True
    min_count: float = 0
    l1: float = 0.0
    l2: float = 0.0
    max_iterations: int = 10_000
    stopping: Stopping = field(default=Stopping(1e-4, 5, 1e-5))
    memories: int | None = None  # as many as pay
    most_trials: int = 20
    calibration: Calibration = field(default=Calibration())
    rule: Rule | None = None
    averaged: bool = False
    variance: float = 1.0
    patience: int = 20
    seed: int = 0

    @property
    def is_online(self) -> bool:
        return self.algorithm not in ("lbfgs", "rprop")


def recipe_for(options: Mapping[str, Any], has_attributes: bool, layout: str) -> Recipe:
    """Without flags, columns get CRF++'s objective and attributes get CRFsuite's."""
    name = options.get("algorithm", "lbfgs")
    algorithm, l1 = _ALIASES.get(name, name), options.get("l1", float(name == "owlqn"))
    rule, l2 = RULES.get(algorithm), options.get("l2", 0.0 if l1 else 1.0 if has_attributes else 0.5)
    for flag, given, allowed in (("--l1", l1, algorithm in ("lbfgs", "rprop")), ("--l2", options.get("l2"), not rule)):
        if given and not allowed:
            raise OptionError(f"--algorithm {name} has no {flag} penalty; leave it out, or use lbfgs")
    usual, averaged = Recipe(), algorithm in ("ap", "pa")
    stopping = usual.stopping._replace(tolerance=options.get("tolerance", usual.stopping.tolerance))
    if rule:
        # An average still makes mistakes after the weights have made their last, so no loss is low enough to end it.
        stopping = Stopping(0, 1, -1.0 if averaged else 0.0)
    return Recipe(
        algorithm,
        all_states=layout == "all",
        all_transitions=options.get("transitions", layout) == "all",
        min_count=options.get("min_count", 0),
        l1=l1,
        l2=0.0 if rule else l2,
        max_iterations=options.get(
            "max_iterations", 30 if rule else 1000 if algorithm == "l2sgd" else usual.max_iterations
        ),
        stopping=stopping,
        memories=options.get("memories"),
        rule=rule,
        averaged=averaged,
        seed=options.get("seed", 0),
    )
