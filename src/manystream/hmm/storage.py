"""A model as a file."""

import numbers
from typing import Any

import numpy as np

from manystream.runtime.modelfile import ModelFile

VERSIONS = {"hmm": 2}  # 2 adds the variational classes. The others are written as 1, which every release reads
NAMES = {"columns": "columns_", "symbols": "symbols_"}  # what a model that was trained from files knows of them
_OF_THIS_RUN = ("device", "threads", "verbose")


def array_names(family: Any) -> dict[str, str]:
    """Return the attribute that each array of a model file holds."""
    return {name.strip("_"): name for name in (*family._LEARNT.values(), *family._DISTRIBUTIONS)}


def to_file(model: Any) -> ModelFile:
    family: Any = next(own for own in type(model).__mro__ if own.__module__.startswith(f"{__package__}."))
    given = {name: getattr(model, name) for name in family._get_param_names() if name not in _OF_THIS_RUN}
    if not isinstance(given["random_state"], numbers.Integral):
        given["random_state"] = None
    header = {"class": family.__name__, "arguments": {name: np.asarray(own).tolist() for name, own in given.items()}}
    header |= {key: getattr(model, name) for key, name in NAMES.items() if hasattr(model, name)}
    arrays = {key: np.asarray(getattr(model, name), np.float64) for key, name in array_names(family).items()}
    return ModelFile("hmm", 2 if family._DISTRIBUTIONS else 1, header, arrays)
