"""CRFsuite's training parameters, and their translation into our training recipe."""

from collections.abc import Mapping
from dataclasses import replace
from math import inf, nextafter
from typing import Any, NamedTuple

from manystream.crf.recipe import RULES, Recipe
from manystream.optim.base import Stopping
from manystream.optim.online import Calibration
from manystream.runtime.errors import OptionError, require_choice, require_range


class Parameter(NamedTuple):
    """One of CRFsuite's training parameters, with the range that it may have."""

    default: Any  # a value is converted to the type of this
    help: str
    low: float = 0
    high: float = inf


_FEATURES = {
    "feature.minfreq": Parameter(0.0, "If positive, drop the features whose values sum to less than this.", -inf),
    "feature.possible_states": Parameter(False, "Give each attribute a weight for every label."),
    "feature.possible_transitions": Parameter(False, "Give every pair of labels a weight."),
}
_PASSES = {
    "max_iterations": Parameter(100, "The most passes over the data."),
    "epsilon": Parameter(0.0, "Stop once the mean loss of a sequence falls below this."),
}
_L2 = Parameter(1.0, "The coefficient of the L2 penalty, the sum of the squared weights.", high=1e12)
_PERIOD = Parameter(10, "The number of iterations over which delta is measured.")
_MAX_MEMORIES = 100
_UNLIMITED = 2**31 - 1
_DELTA_HELP = "Stop once the objective changes by less than this fraction over one period."
PARAMETERS = {
    "lbfgs": {
        **_FEATURES,
        "c1": Parameter(0.0, "The coefficient of the L1 penalty, the sum of the weights' magnitudes.", high=1e12),
        "c2": _L2,
        "max_iterations": Parameter(_UNLIMITED, "The most iterations."),
        "num_memories": Parameter(
            6, f"The number of steps that L-BFGS remembers; at most {_MAX_MEMORIES} are used.", 1
        ),
        "epsilon": Parameter(1e-5, "Stop once the gradient's norm falls to this fraction of the weights' norm."),
        "period": _PERIOD,
        "delta": Parameter(1e-5, _DELTA_HELP),
        "linesearch": Parameter("MoreThuente", "Accepted, but the line search always backtracks."),
        "max_linesearch": Parameter(20, "The most trials in one line search.", 1),
    },
    "l2sgd": {
        **_FEATURES,
        "c2": _L2,
        "max_iterations": Parameter(1000, "The most passes over the data."),
        "period": _PERIOD,
        "delta": Parameter(1e-6, _DELTA_HELP),
        "calibration.eta": Parameter(0.1, "The first learning rate to try.", 1e-30),
        "calibration.rate": Parameter(2.0, "The factor from one learning rate to the next.", 1.001),
        "calibration.samples": Parameter(1000, "The number of sequences on which a rate is tried.", 1),
        "calibration.candidates": Parameter(10, "The number of good rates to find in each direction.", 1),
        "calibration.max_trials": Parameter(20, "The most learning rates to try.", 1),
    },
    "ap": _FEATURES | _PASSES,
    "pa": {
        **_FEATURES,
        "type": Parameter(1, "0: full steps; 1: steps of at most c (PA-I); 2: steps damped by 1/(2c) (PA-II).", high=2),
        "c": Parameter(1.0, "The aggressiveness: a larger value allows larger steps.", 1e-30),
        "error_sensitive": Parameter(True, "Ask for a margin that grows with the number of wrong tokens."),
        "averaging": Parameter(True, "Return the mean of the weights over the whole run."),
        **_PASSES,
    },
    "arow": {
        **_FEATURES,
        "variance": Parameter(1.0, "The variance of each weight at the start.", 1e-30),
        "gamma": Parameter(1.0, "The regularisation: a larger value makes the updates smaller.", 1e-30),
        **_PASSES,
    },
}
_ALIASES = {"averaged-perceptron": "ap", "passive-aggressive": "pa"}


def canonical_algorithm(name: str) -> str:
    """Return the short name of an algorithm, or raise `OptionError`."""
    lowered = str(name).lower()
    algorithm = _ALIASES.get(lowered, lowered)
    require_choice("algorithm", algorithm, tuple(PARAMETERS))
    return algorithm


def find_parameter(algorithm: str, name: str) -> Parameter:
    """Return one of an algorithm's parameters, or raise `OptionError`."""
    if name not in PARAMETERS[algorithm]:
        raise OptionError(f"{algorithm} has no parameter {name!r}; choose from {', '.join(PARAMETERS[algorithm])}")
    return PARAMETERS[algorithm][name]


def convert_value(algorithm: str, name: str, value: Any) -> Any:
    """Return a value in its parameter's type, or raise `OptionError` if it is no number or is out of range."""
    parameter = find_parameter(algorithm, name)
    if isinstance(parameter.default, str):
        return str(value)
    try:
        number = float(value)
        converted = type(parameter.default)(number)
    except (TypeError, ValueError, OverflowError):
        raise OptionError(f"{name} cannot be {value!r}; give a number") from None
    require_range(name, number, parameter.low, parameter.high)
    return converted


def _stopping(algorithm: str, values: Mapping[str, Any]) -> Stopping:
    period = values.get("period", 0)
    delta = values["delta"] if period else 0.0
    epsilon = values.get("epsilon", 0.0)
    if algorithm in ("ap", "pa"):
        # These stop only below epsilon, so by default the average goes on settling after the last mistake.
        epsilon = nextafter(epsilon, -inf)
    return Stopping(delta, period, epsilon)


def recipe_of(algorithm: str, values: Mapping[str, Any]) -> Recipe:
    """Return the recipe for an algorithm, given a value for each of its parameters."""
    keeps_unseen = values["feature.minfreq"] <= 0  # a feature that never occurs has frequency 0
    recipe = Recipe(
        algorithm,
        all_states=values["feature.possible_states"] and keeps_unseen,
        all_transitions=values["feature.possible_transitions"] and keeps_unseen,
        min_count=values["feature.minfreq"],
        l1=values.get("c1", 0.0),
        l2=values.get("c2", 0.0),
        max_iterations=values["max_iterations"],
        stopping=_stopping(algorithm, values),
        rule=RULES.get(algorithm),
        averaged=values.get("averaging", algorithm == "ap"),
    )
    if algorithm == "lbfgs":
        return replace(
            recipe,
            max_iterations=values["max_iterations"] or _UNLIMITED,  # only here does 0 mean no limit
            memories=min(values["num_memories"], _MAX_MEMORIES),
            most_trials=values["max_linesearch"],
        )
    if algorithm == "l2sgd":
        calibration = Calibration(*(values[f"calibration.{name}"] for name in Calibration._fields))
        return replace(recipe, calibration=calibration)
    if algorithm == "pa":
        power = 0.5 if values["error_sensitive"] else 0.0  # the margin is the number of wrong tokens to this power
        limit = values["c"] if values["type"] == 1 else inf
        softness = 0.5 / values["c"] if values["type"] == 2 else 0.0
        return replace(recipe, rule=RULES["pa"]._replace(power=power, limit=limit, softness=softness))
    if algorithm == "arow":
        return replace(recipe, rule=RULES["arow"]._replace(softness=values["gamma"]), variance=values["variance"])
    return recipe
