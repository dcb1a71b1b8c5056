"""Turn a model into the contents of a model file."""

import numbers
from typing import Any

import numpy as np

from manystream.hmm.hooks import Hooks
from manystream.runtime.modelfile import ModelFile

# Version 2 adds the variational classes. The other classes are written as version 1, which every release reads.
VERSIONS = {"hmm": 2}
WORDS = "hmm-words"  # the kind of a file with a model for each word
WORDS_VERSIONS = {WORDS: 1}
# A model that was trained from files remembers these lists of names. Each key of the header has an attribute.
NAME_LISTS = {"columns": "columns_", "symbols": "symbols_"}
_UNSAVED_ARGUMENTS = ("device", "threads", "verbose")  # they belong to one run, and not to the model


def array_attributes(model_class: type[Hooks]) -> dict[str, str]:
    """Return the attribute that each array of a model file holds, by the array's key."""
    attributes = [*model_class._ATTRIBUTE_BY_LETTER.values(), *model_class._LETTER_BY_DISTRIBUTION]
    return {attribute.strip("_"): attribute for attribute in attributes}


def _built_in_class(model: Hooks) -> type[Hooks]:
    """Return the nearest of the model's classes that this package defines. A user's subclass is saved as that."""
    return next(parent for parent in type(model).__mro__ if parent.__module__.startswith(f"{__package__}."))


def _arguments_as_json(model: Hooks, model_class: type[Hooks]) -> dict[str, Any]:
    arguments = {name: getattr(model, name) for name in model_class._get_param_names()}
    if not isinstance(arguments["random_state"], numbers.Integral):  # a generator's state is not saved
        arguments["random_state"] = None
    return {name: np.asarray(value).tolist() for name, value in arguments.items() if name not in _UNSAVED_ARGUMENTS}


def to_file(model: Hooks) -> ModelFile:
    """Return the model file for a model whose parameters have been checked."""
    model_class = _built_in_class(model)
    header = {"class": model_class.__name__, "arguments": _arguments_as_json(model, model_class)}
    for key, attribute in NAME_LISTS.items():
        if hasattr(model, attribute):
            header[key] = getattr(model, attribute)
    arrays = {
        key: np.asarray(getattr(model, attribute), np.float64)
        for key, attribute in array_attributes(model_class).items()
    }
    version = 2 if model_class._LETTER_BY_DISTRIBUTION else 1
    return ModelFile("hmm", version, header, arrays)
