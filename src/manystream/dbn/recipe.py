"""The complete settings of a training run, with a default for every option that the user left out."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from manystream.dbn.boltzmann import Rule
from manystream.dbn.options import MAX_UNITS, TRAINING
from manystream.dbn.tuning import MINI_BATCH_TRAINERS, Tuning
from manystream.runtime.checkpoints import check_numbers
from manystream.runtime.errors import OptionError, require_range
from manystream.runtime.options import validate_options

MANY_CLASSES = 100  # with more, the defaults are those for Chinese characters
_FEW_EXAMPLES = 5000  # with fewer, the default network is half as wide
_MAX_LAYERS = 32

_EXAMPLES_SEEN = 3_000_000  # in fine-tuning, unless that is too few or too many epochs
_MIN_EPOCHS = 10
_MAX_EPOCHS = 200

_CG_BATCH = 1000
_STEPS_PER_EPOCH = 64  # that the size of a mini-batch aims for
_LEARNING_RATES = {"adam": {"relu": 2e-3, "sigmoid": 3e-3}, "momentum": {"relu": 0.1, "sigmoid": 0.3}}
_RBM_RATE_FACTORS = (0.01, 0.05, 1)  # for a machine with binary units on neither side, on one, and on both


class Recipe(NamedTuple):
    """Everything that shapes a run, apart from its data. Checkpoints store the fields by name."""

    hidden: tuple[int, ...]  # the size of each hidden layer
    units: str  # their kind
    visible: str  # the kind of the first machine's visible units
    pretrain_epochs: float  # for each layer
    rule: Rule
    epochs: float  # of fine-tuning
    tuning: Tuning
    seed: int

    def record(self) -> dict[str, Any]:
        """Return the recipe as data for JSON."""
        return self._asdict() | {"rule": self.rule._asdict(), "tuning": self.tuning._asdict()}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Recipe":
        """Return a checkpoint's recipe. Raise ValueError if no options could have given it."""
        rule = Rule(**record["rule"])
        tuning = Tuning(**record["tuning"])
        recipe = cls(**{**record, "rule": rule, "tuning": tuning, "hidden": hidden_sizes(record["hidden"])})

        typical_rule = Rule(batch=1, rate=0.0)
        check_numbers([*rule, tuning.rate], [*typical_rule, 0.0], "its recipe")
        validate_options(TRAINING, {"batch": rule.batch, "gibbs_steps": rule.gibbs_steps})
        options = {name: record[name] for name in ("units", "pretrain_epochs", "epochs", "seed")}
        options |= {name: record["tuning"][name] for name in ("trainer", "batch", "dropout", "input_dropout")}
        lacks_an_option = len(validate_options(TRAINING, options)) < len(options)  # the check drops each None
        if lacks_an_option or recipe.visible != "sigmoid":
            raise ValueError("its recipe is incomplete")
        return recipe

    def rule_for(self, visible: str) -> Rule:
        """Return the rule for a machine with this kind of visible unit. Unbounded units need a lower rate."""
        binary_sides = [visible, self.units].count("sigmoid")
        return self.rule._replace(rate=self.rule.rate * _RBM_RATE_FACTORS[binary_sides])


def hidden_sizes(hidden: str | int | Iterable[int]) -> tuple[int, ...]:
    """Return the sizes of the hidden layers, from text such as "500,500", from one number or from several."""
    if isinstance(hidden, str):
        sizes = re.split(r"[,x\s-]+", hidden.strip())
    elif isinstance(hidden, Iterable):
        sizes = [str(size) for size in hidden]
    else:
        sizes = [str(hidden)]
    if not 1 <= len(sizes) <= _MAX_LAYERS or not all(map(str.isdecimal, sizes)):
        raise OptionError(f"--hidden cannot be {hidden!r}; give 1 to {_MAX_LAYERS} sizes, such as 500,500,2000")
    for size in sizes:
        require_range("--hidden", int(size), 1, MAX_UNITS)
    return tuple(map(int, sizes))


def default_epochs(examples: int) -> int:
    """Return the number of fine-tuning epochs that suits this many labelled examples."""
    return min(_MAX_EPOCHS, max(_MIN_EPOCHS, round(_EXAMPLES_SEEN / examples)))


def _default_hidden(examples: int, classes: int) -> tuple[int, ...]:
    if classes > MANY_CLASSES:
        return (1024,)
    return (512, 256) if examples < _FEW_EXAMPLES else (1024, 512)


def _default_batch(trainer: str, examples: int, on_gpu: bool) -> int:
    if trainer == "rprop":
        return examples
    if trainer not in MINI_BATCH_TRAINERS:
        return _CG_BATCH
    power_of_two = 2 ** round(math.log2(examples / _STEPS_PER_EPOCH))
    largest = 512 if on_gpu else 256
    return max(32, min(largest, power_of_two))


def _default_dropouts(trainer: str, distorted: bool) -> tuple[float, float]:
    """Return the dropout of the hidden units and of the inputs. Distortion does most of their job."""
    if trainer not in MINI_BATCH_TRAINERS:
        return 0, 0
    return (0.05, 0) if distorted else (0.3, 0.2)


def plan_tuning(options: Mapping[str, Any], examples: int, units: str, distorted: bool, on_gpu: bool) -> Tuning:
    """Return the settings for fine-tuning on this many labelled examples."""
    trainer = options.get("trainer", "adam")
    rate = 0
    if trainer in MINI_BATCH_TRAINERS:
        rate = options.get("learning_rate", _LEARNING_RATES[trainer][units])
    elif "learning_rate" in options:
        raise OptionError(f"--trainer {trainer} finds its own steps; leave --learning-rate out")
    batch = min(examples, options.get("batch", _default_batch(trainer, examples, on_gpu)))
    dropout, input_dropout = _default_dropouts(trainer, distorted)
    return Tuning(trainer, batch, rate, options.get("dropout", dropout), options.get("input_dropout", input_dropout))


def _plan_pretraining(options: Mapping[str, Any], tuning_batch: int) -> Rule:
    persistent = options.get("persistent", False)
    return Rule(
        batch=min(128, tuning_batch),
        rate=0.1 if persistent else 0.5,  # persistent chains must keep up with the weights
        momentum=0.9,
        decay=2e-4,
        gibbs_steps=options.get("gibbs_steps", 1),
        persistent=persistent,
    )


def plan(
    options: Mapping[str, Any], examples: int, classes: int, visible: str, distorted: bool, on_gpu: bool
) -> Recipe:
    """Return the recipe for this many labelled examples, whose inputs are `visible` units."""
    hidden = hidden_sizes(options.get("hidden", _default_hidden(examples, classes)))
    units = options.get("units", "relu")
    tuning = plan_tuning(options, examples, units, distorted, on_gpu)
    usual_epochs = default_epochs(examples)
    usual_pretrain_epochs = usual_epochs / (25 if units == "relu" else 3)
    if tuning.trainer == "rprop":  # which takes only one step in an epoch
        usual_epochs = _MAX_EPOCHS
    return Recipe(
        hidden=hidden,
        units=units,
        visible=visible,
        pretrain_epochs=options.get("pretrain_epochs", usual_pretrain_epochs),
        rule=_plan_pretraining(options, tuning.batch),
        epochs=options.get("epochs", usual_epochs),
        tuning=tuning,
        seed=options.get("seed", 0),
    )
