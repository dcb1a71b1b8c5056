"""How options are declared and validated, and the options that all families of models share.

A family declares its keyword arguments once, as the fields of a TypedDict. Each field is `Annotated` with its help
text and, for a number, its lowest and highest value. That one declaration gives mypy the type, the Python function its
validation, and the command its flag:

    hidden: Annotated[int, "Units in each layer.", 1, 16384]

A shared option may be annotated again. More text is added to its help, and another range replaces its range:

    checkpoint_every: Annotated[CheckpointEvery, "Default: 30."]
"""

import numbers
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

from manystream.runtime.errors import OptionError, require_choice, require_range


class Metavar(NamedTuple):
    """An annotation that names a flag's value in `--help`, as SECONDS does in `--max-time SECONDS`."""

    name: str


class Declaration(NamedTuple):
    """What is known about one option. A number has an inclusive range, `low` to `high`, of its own type."""

    type: Any
    help: str
    metavar: str | None = None
    low: Any = None
    high: Any = None


Declared = Mapping[str, Declaration]  # by the option's name

DeviceName = Literal["auto", "cpu", "cuda"]
Device = Annotated[DeviceName, "Where to compute."]
DeviceForAnyJob = Annotated[Device, "Default: auto, which uses a GPU if there is one."]
DeviceForLargeJobs = Annotated[Device, "Default: auto, which uses a GPU if there is one and the job is large."]
Threads = Annotated[int, "Number of CPU threads. Default: one for each core, up to 16.", 1, 1024]
Precision = Annotated[
    Literal["fp32", "bf16", "int16", "fp16"],
    "Number format in which matrices are multiplied. int16 is for CPUs, and fp16 for GPUs. Default: the fastest.",
]
Seed = Annotated[int, "Seed of the random numbers. Default: 0.", 0, 2**63 - 1]
Seed32 = Annotated[Seed, 0, 2**32 - 1]  # for NumPy's RandomState, which takes no larger seed
Encoding = Annotated[str, "Encoding of the text files, such as gb18030 or utf-16. Default: utf-8."]
Channel = Annotated[int, "Use only this audio channel, counting from 1. Default: the mean of all channels.", 1, 1024]
MaxTime = Annotated[float, "Plan the training so that it ends within this time.", Metavar("SECONDS"), 0.001, 10**9]
CheckpointEvery = Annotated[float, "Time between checkpoints.", Metavar("SECONDS"), 0, 10**9]
Resume = Annotated[
    bool,
    "Continue from the checkpoint, or discard it and start again. Default: continue if the command is the same.",
]


def declaration_of(annotation: Any) -> Declaration:
    """Return the declaration that an `Annotated` type holds."""
    value_type, *metadata = get_args(annotation)
    help_text = " ".join(item for item in metadata if isinstance(item, str))
    metavar = next((item.name for item in metadata if isinstance(item, Metavar)), None)
    limits = [item for item in metadata if isinstance(item, int | float)]
    return Declaration(value_type, help_text, metavar, *limits[-2:])


def declarations(options: type) -> Declared:
    """Return the declaration of each field of a TypedDict."""
    return {name: declaration_of(hint) for name, hint in get_type_hints(options, include_extras=True).items()}


def flag(name: str) -> str:
    """Return the command-line flag for a keyword argument: `--max-time` for `max_time`."""
    return "--" + name.replace("_", "-")


def validate_options(declared: Declared, options: Mapping[str, Any]) -> dict[str, Any]:
    """Validate the options, and return those that are not None, with numbers and booleans as plain Python values."""
    checked = {}
    for name, value in options.items():
        if name not in declared:
            [closest] = get_close_matches(name, declared, n=1, cutoff=0)
            raise OptionError(f"there is no option {name!r}; did you mean {closest!r}?")
        if value is not None:
            checked[name] = _checked_value(name, value, declared[name])
    return checked


def _checked_value(name: str, value: Any, declaration: Declaration) -> Any:
    value_type = declaration.type
    if value_type is bool:
        return bool(value)
    if get_origin(value_type) is Literal:
        require_choice(flag(name), value, get_args(value_type))
    elif value_type in (int, float):
        accepted = numbers.Integral if value_type is int else numbers.Real
        if not isinstance(value, accepted):
            raise OptionError(f"{flag(name)} cannot be {value!r}; give a value of type {value_type.__name__}")
        value = value_type(value)
        require_range(flag(name), value, declaration.low, declaration.high)
    return value
