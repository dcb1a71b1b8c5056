"""Validate a model that came from a file, since kernels use its numbers as indices. Each check raises ValueError."""

import sys
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from manystream.runtime.sparse import checked_csr
from manystream.svm.features import LARGEST, Matrix, Scaling
from manystream.svm.gram import KernelFunction
from manystream.svm.options import MAX_CLASSES, TRAINING, KernelName, Precision
from manystream.svm.parameters import FileLayout, Parameters, count_pairs

_MAX_DEGREE = TRAINING["degree"][-1]
_MAX_FEATURES = 2**62


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


def _is_count(value: object, maximum: int) -> bool:
    return type(value) is int and 0 <= value <= maximum


def _are_within(numbers: ArrayLike, limit: float = sys.float_info.max) -> bool:
    """Return whether these are real numbers between −limit and limit."""
    array = np.asarray(numbers)
    if array.dtype.kind not in "iuf":
        return False
    return -limit <= float(array.min(initial=0)) <= float(array.max(initial=0)) <= limit


def _check_kernel(kernel: KernelFunction) -> None:
    _require(kernel.name in get_args(KernelName), f"no kernel {kernel.name}")
    are_scalars = np.ndim([kernel.gamma, kernel.coef0, kernel.degree]) == 1
    are_in_range = are_scalars and _are_within([kernel.gamma, kernel.coef0]) and kernel.gamma >= 0
    _require(are_in_range, "gamma or coef0 is out of range")
    _require(_is_count(kernel.degree, _MAX_DEGREE), f"the degree is not a whole number up to {_MAX_DEGREE:,}")


def _check_sizes(parameters: Parameters) -> None:
    classes = parameters.classes
    is_list = classes.ndim == 1 and classes.dtype.kind in "biufU" and 0 < len(classes) <= MAX_CLASSES
    _require(is_list and len(np.unique(classes)) == len(classes), "its classes are damaged")

    counts = parameters.counts
    vector_count = parameters.vectors.shape[0]
    are_integers = counts.shape == classes.shape and counts.dtype.kind == "i"
    are_in_range = are_integers and ((counts >= 0) & (counts <= vector_count)).all()
    _require(are_in_range and counts.sum() == vector_count, "its counts of support vectors disagree")

    pair_count = count_pairs(len(classes))
    _require(parameters.weights.shape == (pair_count, vector_count), "its sizes disagree")
    _require(parameters.intercepts.shape == (pair_count,), "its sizes disagree")
    if parameters.sigmoids is not None:
        _require(parameters.sigmoids.shape == (pair_count, 2), "its probabilities' sizes disagree")


def _check_numbers(parameters: Parameters) -> None:
    complaint = "a number is out of range"
    _require(_are_within(parameters.vectors.data, LARGEST), complaint)
    _require(_are_within(parameters.weights.data), complaint)
    _require(_are_within(parameters.intercepts), complaint)
    _require(parameters.sigmoids is None or _are_within(parameters.sigmoids), complaint)


def _check_layout(layout: FileLayout, width: int) -> None:
    columns = layout.get("columns", [])
    names = [*columns, layout.get("label", "")]
    has_valid_names = isinstance(columns, list) and all(isinstance(name, str) for name in names)
    has_valid_indices = _is_count(layout.get("first_index", 1), 1) and _is_count(layout.get("label_place", 0), width)
    _require(has_valid_names and has_valid_indices, "the layout of its training file is damaged")


def _check_scaling(scaling: Scaling, width: int) -> None:
    ids, shifts, factors = scaling
    _require(ids.ndim == 1 and ids.shape == shifts.shape == factors.shape, "its scaling's sizes disagree")
    is_sorted = ids.dtype.kind == "i" and (ids[1:] > ids[:-1]).all()
    _require(is_sorted and ((ids >= 0) & (ids < width)).all(), "its scaling names features that it lacks")
    is_in_range = _are_within(shifts, LARGEST) and _are_within(factors) and (factors > 0).all()
    _require(is_in_range, "its scaling is out of range")


def _serial_numbers(vectors: Matrix) -> np.ndarray:
    """Return a precomputed kernel's support vectors as integers [vector, 1]."""
    serials = vectors[:, :1].toarray()
    are_valid = serials.shape[1] == 1 and ((serials >= 0) & (serials < 2**53) & (serials % 1 == 0)).all()
    _require(are_valid, "a support vector has no serial number")
    return serials.astype(int)


def validated(parameters: Parameters) -> Parameters:
    """Check parameters whose vectors and weights are CSR arrays, make them ready for use in place, and return them."""
    _check_kernel(parameters.kernel)
    _check_sizes(parameters)
    checked_csr(parameters.vectors, "its table of support vectors").sum_duplicates()
    checked_csr(parameters.weights, "its table of weights").sum_duplicates()
    _check_numbers(parameters)
    _require(parameters.precision in get_args(Precision), f"no precision {parameters.precision}")
    if parameters.features is not None:
        _require(_is_count(parameters.features, _MAX_FEATURES), "its count of features is damaged")
    _check_layout(parameters.layout, parameters.width)
    if parameters.scaling is not None:
        _check_scaling(parameters.scaling, parameters.width)
    if parameters.kernel.name == "precomputed":
        parameters.vectors = _serial_numbers(parameters.vectors)
    return parameters
