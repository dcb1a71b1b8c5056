"""A file as a model."""

from typing import Any

import numpy as np

from manystream.hmm.builtin import BuiltIn
from manystream.hmm.discrete import Categorical, CategoricalHMM, MultinomialHMM, PoissonHMM
from manystream.hmm.gaussian import GaussianHMM
from manystream.hmm.mixture import GMMHMM
from manystream.hmm.storage import NAMES, VERSIONS, array_names
from manystream.hmm.vhmm import VariationalCategoricalHMM, VariationalGaussianHMM
from manystream.runtime.files import FilePath
from manystream.runtime.modelfile import ModelFile, translate_read_errors

_ESTIMATED = (CategoricalHMM, GaussianHMM, GMMHMM, MultinomialHMM, PoissonHMM)
_CLASSES = {own.__name__: own for own in (*_ESTIMATED, VariationalCategoricalHMM, VariationalGaussianHMM)}


def _set_arrays(model: BuiltIn, arrays: dict[str, np.ndarray]) -> None:
    for key, name in array_names(model).items():
        # A file holds a single number as a vector.
        is_one_number = key.startswith("dof_") and getattr(model, "covariance_type", None) == "tied"
        setattr(model, name, arrays[key].squeeze() if is_one_number else arrays[key])


def _set_names(model: BuiltIn, header: dict[str, Any]) -> None:
    for key, name in NAMES.items():
        if key in header:
            if not isinstance(header[key], list):
                raise TypeError(f"its {key} are not a list")
            setattr(model, name, list(map(str, header[key])))
    if "symbols" in header and not (isinstance(model, Categorical) and len(header["symbols"]) == model.n_features):
        raise ValueError("its symbols do not match its arrays")


def load(path: FilePath, *, device: str = "auto", threads: int | None = None) -> BuiltIn:
    file = ModelFile.load(path, VERSIONS)
    with translate_read_errors(path), np.errstate(all="ignore"):  # a number that overflows is refused by the checks
        given: dict[str, Any] = {
            name: np.array(own) if isinstance(own, list) else own for name, own in file.header["arguments"].items()
        }
        model = _CLASSES[file.header["class"]](**given, device=device, threads=threads)
        model._check_settings()
        _set_arrays(model, file.arrays)
        model._parameters()
        _set_names(model, file.header)
    return model
