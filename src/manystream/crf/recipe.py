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
_BATCH_ALGORITHMS = ("lbfgs", "rprop")
_AVERAGED_RULES = ("ap", "pa")
_CRFPP_L2 = 0.5
_CRFSUITE_L2 = 1.0
_RULE_ITERATIONS = 30
_SGD_ITERATIONS = 1000


@dataclass(frozen=True)
class Recipe:
    """The settings of a training run. A checkpoint holds a checksum of their values, in this order."""

    algorithm: str = "lbfgs"  # or rprop, l2sgd, or one of RULES
    all_states: bool = True  # whether an attribute gets a weight for every label, or only for those seen with it
    all_transitions: bool = True  # the same for an edge and pairs of labels
    min_count: float = 0
    l1: float = 0.0
    l2: float = 0.0
    max_iterations: int = 10_000
    stopping: Stopping = field(default=Stopping(1e-4, 5, 1e-5))
    memories: int | None = None  # steps that L-BFGS remembers; None picks a number to suit the data
    most_trials: int = 20  # in one line search
    calibration: Calibration = field(default=Calibration())  # of SGD's learning rate
    rule: Rule | None = None
    averaged: bool = False  # whether a rule's result is the mean of the weights over all visits
    variance: float = 1.0  # with which AROW starts
    patience: int = 20  # MIRA skips a sequence that was right this many times in a row
    seed: int = 0

    @property
    def is_online(self) -> bool:
        """Whether the weights change after each sequence."""
        return self.algorithm not in _BATCH_ALGORITHMS


def _penalties(options: Mapping[str, Any], name: str, algorithm: str, has_attributes: bool) -> tuple[float, float]:
    """Return l1 and l2 for the algorithm that the user called `name`."""
    l1 = options.get("l1", 1.0 if name == "owlqn" else 0.0)
    if l1 and algorithm not in _BATCH_ALGORITHMS:
        raise OptionError(f"--algorithm {name} has no --l1 penalty; leave it out, or use lbfgs")
    if algorithm in RULES:
        if options.get("l2"):
            raise OptionError(f"--algorithm {name} has no --l2 penalty; leave it out, or use lbfgs")
        return l1, 0.0
    default_l2 = _CRFSUITE_L2 if has_attributes else _CRFPP_L2
    return l1, options.get("l2", 0.0 if l1 else default_l2)


def recipe_for(options: Mapping[str, Any], has_attributes: bool, layout: str) -> Recipe:
    """Return the recipe for `train`'s options. By default, columns get CRF++'s objective and attributes CRFsuite's."""
    name = options.get("algorithm", "lbfgs")
    algorithm = _ALIASES.get(name, name)
    l1, l2 = _penalties(options, name, algorithm, has_attributes)
    averaged = algorithm in _AVERAGED_RULES
    if algorithm in RULES:
        max_iterations = _RULE_ITERATIONS
        # An average still makes mistakes after the weights have made their last, so no loss is low enough to end it.
        stopping = Stopping(0, 1, -1.0 if averaged else 0.0)
    else:
        defaults = Recipe()
        max_iterations = _SGD_ITERATIONS if algorithm == "l2sgd" else defaults.max_iterations
        stopping = defaults.stopping._replace(tolerance=options.get("tolerance", defaults.stopping.tolerance))
    return Recipe(
        algorithm,
        all_states=layout == "all",
        all_transitions=options.get("transitions", layout) == "all",
        min_count=options.get("min_count", 0),
        l1=l1,
        l2=l2,
        max_iterations=options.get("max_iterations", max_iterations),
        stopping=stopping,
        memories=options.get("memories"),
        rule=RULES.get(algorithm),
        averaged=averaged,
        seed=options.get("seed", 0),
    )
