"""Check a model that came from a file, since kernels index by what it says. Each check raises ValueError."""

import sys
from typing import Any, get_args

import numpy as np

from manystream.runtime.sparse import checked_csr
from manystream.svm.features import LARGEST, Scaling
from manystream.svm.gram import KernelFunction
from manystream.svm.model import Model
from manystream.svm.options import MAX_CLASSES, TRAINING, KernelName, Precision

_MAX_DEGREE = TRAINING["degree"][-1]
_MAX_FEATURES = 2**62


def _require(is_sound: Any, complaint: str) -> None:
    if not is_sound:
        raise ValueError(complaint)


def _is_count(value: Any, most: int) -> bool:
    return type(value) is int and 0 <= value <= most


def _is_within(numbers: Any, limit: float = sys.float_info.max) -> bool:
    numbers = np.asarray(numbers)
    return (
        numbers.dtype.kind in "iuf"
        and -limit <= float(numbers.min(initial=0)) <= float(numbers.max(initial=0)) <= limit
    )


def _check_kernel(kernel: KernelFunction) -> None:
    _require(kernel.name in get_args(KernelName), f"no kernel {kernel.name}")
    is_numbers = np.ndim(kernel[1:]) == 1 and _is_within(kernel[1:3])
    _require(is_numbers and kernel.gamma >= 0, "gamma or coef0 is out of range")
    _require(_is_count(kernel.degree, _MAX_DEGREE), f"the degree is not a whole number up to {_MAX_DEGREE:,}")


def _check_scaling(scaling: Scaling, features: int) -> None:
    ids, shifts, factors = scaling
    _require(ids.ndim == 1 and ids.shape == shifts.shape == factors.shape, "its scaling's sizes disagree")
    is_sorted = ids.dtype.kind == "i" and (ids[1:] > ids[:-1]).all()
    _require(is_sorted and ((ids >= 0) & (ids < features)).all(), "its scaling names features that it lacks")
    _require(_is_within(shifts, LARGEST) and _is_within(factors) and (factors > 0).all(), "its scaling is out of range")


def _check_source(source: dict[str, Any], features: int) -> None:
    columns = source.get("columns", [])
    names = [*columns, source.get("label", "")]
    is_named = isinstance(columns, list) and all(isinstance(name, str) for name in names)
    is_placed = _is_count(source.get("first_index", 1), 1) and _is_count(source.get("label_place", 0), features)
    _require(is_named and is_placed, "the layout of its training file is damaged")


def _check_sizes(model: Model) -> None:
    classes, counts, stored = model.classes, model._counts, model._vectors.shape[0]
    is_list = classes.ndim == 1 and classes.dtype.kind in "biufU" and 0 < len(classes) <= MAX_CLASSES
    _require(is_list and len(np.unique(classes)) == len(classes), "its classes are damaged")
    is_counts = (
        counts.shape == classes.shape and counts.dtype.kind == "i" and ((counts >= 0) & (counts <= stored)).all()
    )
    _require(is_counts and counts.sum() == stored, "its counts of support vectors disagree")
    pairs = len(classes) * (len(classes) - 1) // 2
    _require((model._weights.shape, model._intercepts.shape) == ((pairs, stored), (pairs,)), "its sizes disagree")
    _require(model._sigmoids is None or model._sigmoids.shape == (pairs, 2), "its probabilities' sizes disagree")


def checked_model(model: Model) -> Model:
    """Return the model, ready for use. Its support vectors and weights come as compressed rows."""
    _check_kernel(model._kernel)
    _check_sizes(model)
    for name, matrix in (("its table of support vectors", model._vectors), ("its table of weights", model._weights)):
        checked_csr(matrix, name).sum_duplicates()
    sigmoids = 0 if model._sigmoids is None else model._sigmoids
    is_finite = all(map(_is_within, (model._weights.data, model._intercepts, sigmoids)))
    _require(is_finite and _is_within(model._vectors.data, LARGEST), "a number is out of range")
    _require(model.precision in get_args(Precision), f"no precision {model.precision}")
    _require(model.features is None or _is_count(model.features, _MAX_FEATURES), "its count of features is damaged")
    features = model.features or model._vectors.shape[1]
    _check_source(model._source, features)
    if model._scaling is not None:
        _check_scaling(model._scaling, features)
    if model._kernel.name == "precomputed":
        serials = model._vectors[:, :1].toarray()
        is_serials = serials.shape[1] == 1 and ((serials >= 0) & (serials < 2**53) & (serials % 1 == 0)).all()
        _require(is_serials, "a support vector has no serial number")
        model._vectors = serials.astype(int)
    return model
