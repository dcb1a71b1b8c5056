"""Read a model from a model file."""

from typing import Any

import numpy as np

from manystream.hmm.builtin import BuiltInHMM
from manystream.hmm.discrete import CategoricalEmissions, CategoricalHMM, MultinomialHMM, PoissonHMM
from manystream.hmm.gaussian import GaussianHMM
from manystream.hmm.mixture import GMMHMM
from manystream.hmm.storage import NAME_LISTS, VERSIONS, WORDS_VERSIONS, array_attributes
from manystream.hmm.vhmm import VariationalCategoricalHMM, VariationalGaussianHMM
from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath
from manystream.runtime.modelfile import ModelFile, translate_read_errors

_CLASSES = (
    CategoricalHMM,
    GaussianHMM,
    GMMHMM,
    MultinomialHMM,
    PoissonHMM,
    VariationalCategoricalHMM,
    VariationalGaussianHMM,
)
_CLASS_BY_NAME = {model_class.__name__: model_class for model_class in _CLASSES}


def _arguments_from_json(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: np.array(value) if isinstance(value, list) else value for name, value in arguments.items()}


def _set_arrays(model: BuiltInHMM, arrays: dict[str, np.ndarray]) -> None:
    is_tied = getattr(model, "covariance_type", None) == "tied"
    for key, attribute in array_attributes(type(model)).items():
        array = arrays[key]
        if is_tied and key.startswith("dof_"):  # a single number, which a file holds as a vector
            array = array.squeeze()
        setattr(model, attribute, array)


def _set_name_lists(model: BuiltInHMM, header: dict[str, Any]) -> None:
    for key, attribute in NAME_LISTS.items():
        if key in header:
            if not isinstance(header[key], list):
                raise TypeError(f"its {key} are not a list")
            setattr(model, attribute, list(map(str, header[key])))
    if "symbols" not in header:
        return
    if not isinstance(model, CategoricalEmissions) or len(header["symbols"]) != model.n_features:
        raise ValueError("its symbols do not match its arrays")


def from_contents(
    header: dict[str, Any], arrays: dict[str, np.ndarray], device: str, threads: int | None
) -> BuiltInHMM:
    """Return the model that a file's header and arrays describe. Call it inside `translate_read_errors`."""
    with np.errstate(all="ignore"):  # the checks refuse a number that overflows
        arguments = _arguments_from_json(header["arguments"])
        model = _CLASS_BY_NAME[header["class"]](**arguments, device=device, threads=threads)
        model._check_settings()
        _set_arrays(model, arrays)
        model._kernel_parameters()  # checks the arrays
        _set_name_lists(model, header)
    return model


def load(path: FilePath, *, device: str = "auto", threads: int | None = None) -> BuiltInHMM:
    """Return the model that `save` or `manystream hmm train` wrote. A damaged file raises an `InputError`."""
    file = ModelFile.load(path, VERSIONS | WORDS_VERSIONS)
    if file.kind in WORDS_VERSIONS:
        raise InputError(f"{path}: has a model for each of some words; use `hmm recognize`, or `hmm.load_words`")
    with translate_read_errors(path):
        return from_contents(file.header, file.arrays, device, threads)
