"""CRFsuite's training parameters, and the recipe that they stand for."""

from collections.abc import Mapping
from dataclasses import replace
from math import inf, nextafter
from typing import Any, NamedTuple

from manystream.crf.recipe import RULES, Recipe
from manystream.optim.base import Stopping
from manystream.optim.online import Calibration
from manystream.runtime.errors import OptionError, require_choice, require_range


class Parameter(NamedTuple):
    default: Any  # its type is the parameter's
    help: str
    low: float = 0
    high: float = inf


_FEATURES = {
    "feature.minfreq": Parameter(0.0, "Drop pairs whose values sum to less, if this is positive.", -inf),
    "feature.possible_states": Parameter(False, "Give each attribute a weight for every label."),
    "feature.possible_transitions": Parameter(False, "Give every pair of labels a weight."),
}
_PASSES = {
    "max_iterations": Parameter(100, "Passes over the data at most."),
    "epsilon": Parameter(0.0, "Stop once the mean loss of a sequence falls below this."),
}
_L2 = Parameter(1.0, "The L2 penalty: this times the sum of the squared weights.", high=1e12)
_PERIOD = Parameter(10, "Iterations over which delta is measured.")
_MOST_MEMORIES = 100
_DELTA = "Stop once the objective changes by a smaller fraction."
PARAMETERS = {
    "lbfgs": {
        **_FEATURES,
        "c1": Parameter(0.0, "The L1 penalty: this times the sum of the weights' magnitudes.", high=1e12),
        "c2": _L2,
        "max_iterations": Parameter(2**31 - 1, "Iterations at most."),
        "num_memories": Parameter(6, f"Steps that are remembered; {_MOST_MEMORIES} are used at most.", 1),
        "epsilon": Parameter(1e-5, "Stop once the gradient's length is this fraction of the weights'."),
        "period": _PERIOD,
        "delta": Parameter(1e-5, _DELTA),
        "linesearch": Parameter("MoreThuente", "Accepted; the search always backtracks."),
        "max_linesearch": Parameter(20, "Trials in a line search at most.", 1),
    },
    "l2sgd": {
        **_FEATURES,
        "c2": _L2,
        "max_iterations": Parameter(1000, "Passes over the data at most."),
        "period": _PERIOD,
        "delta": Parameter(1e-6, _DELTA),
        "calibration.eta": Parameter(0.1, "The first learning rate to try.", 1e-30),
        "calibration.rate": Parameter(2.0, "The factor between rates tried.", 1.001),
        "calibration.samples": Parameter(1000, "Sequences to try them on.", 1),
        "calibration.candidates": Parameter(10, "Good rates to find in each direction.", 1),
        "calibration.max_trials": Parameter(20, "Rates to try at most.", 1),
    },
    "ap": _FEATURES | _PASSES,
    "pa": {
        **_FEATURES,
        "type": Parameter(1, "0: steps in full; 1: of c at most; 2: softened by 1/(2c).", high=2),
        "c": Parameter(1.0, "Aggressiveness.", 1e-30),
        "error_sensitive": Parameter(True, "Ask for a margin that grows with the wrong tokens."),
        "averaging": Parameter(True, "Return the mean of the weights over all visits."),
        **_PASSES,
    },
    "arow": {
        **_FEATURES,
        "variance": Parameter(1.0, "Of each weight at the start.", 1e-30),
        "gamma": Parameter(1.0, "Holds changes back.", 1e-30),
        **_PASSES,
    },
}
_ALIASES = {"averaged-perceptron": "ap", "passive-aggressive": "pa"}


def algorithm_named(name: str) -> str:
    algorithm = _ALIASES.get(str(name).lower(), str(name).lower())
    require_choice("algorithm", algorithm, tuple(PARAMETERS))
    return algorithm


def parameter_named(algorithm: str, name: str) -> Parameter:
    if name not in PARAMETERS[algorithm]:
        raise OptionError(f"{algorithm} has no parameter {name!r}; choose from {', '.join(PARAMETERS[algorithm])}")
    return PARAMETERS[algorithm][name]


def typed(algorithm: str, name: str, value: Any) -> Any:
    default, _, low, high = parameter_named(algorithm, name)
    if isinstance(default, str):
        return str(value)
    try:
        number = float(value)
        result = type(default)(number)
    except (TypeError, ValueError, OverflowError):
        raise OptionError(f"{name} cannot be {value!r}; give a number") from None
    require_range(name, number, low, high)
    return result


def recipe_of(algorithm: str, values: Mapping[str, Any]) -> Recipe:
    keeps_unseen = values["feature.minfreq"] <= 0  # a pair that never occurs has frequency 0
    period = values.get("period", 0)
    epsilon = values.get("epsilon", 0.0)
    if algorithm in ("ap", "pa"):
        # These stop only below epsilon, so by default the average goes on settling after the last mistake.
        epsilon = nextafter(epsilon, -inf)
    recipe = Recipe(
        algorithm,
        all_states=values["feature.possible_states"] and keeps_unseen,
        all_transitions=values["feature.possible_transitions"] and keeps_unseen,
        min_count=values["feature.minfreq"],
        l1=values.get("c1", 0.0),
        l2=values.get("c2", 0.0),
        max_iterations=values["max_iterations"] or (2**31 - 1) * (algorithm == "lbfgs"),
        stopping=Stopping(values["delta"] if period else 0.0, period, epsilon),
        rule=RULES.get(algorithm),
        averaged=values.get("averaging", algorithm == "ap"),
    )
    if algorithm == "lbfgs":
        memories = min(values["num_memories"], _MOST_MEMORIES)
        return replace(recipe, memories=memories, most_trials=values["max_linesearch"])
    if algorithm == "l2sgd":
        return replace(
            recipe, calibration=Calibration(*(values[f"calibration.{name}"] for name in Calibration._fields))
        )
    if algorithm == "pa":
        limit, softness = values["c"] if values["type"] == 1 else inf, 0.5 / values["c"] if values["type"] == 2 else 0.0
        return replace(
            recipe, rule=RULES["pa"]._replace(power=0.5 * values["error_sensitive"], limit=limit, softness=softness)
        )
    if algorithm == "arow":
        return replace(recipe, rule=RULES["arow"]._replace(softness=values["gamma"]), variance=values["variance"])
    return recipe
