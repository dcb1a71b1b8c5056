"""Read and write LIBSVM's model file: a header of keywords, the line `SV`, and then a line for each support vector."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from manystream.runtime.errors import InputError, OptionError
from manystream.runtime.families import SVM
from manystream.runtime.files import FilePath, display_name, read_text, whole_lines
from manystream.runtime.outputs import write_lines
from manystream.svm.gram import KernelFunction
from manystream.svm.options import MAX_CLASSES
from manystream.svm.parameters import Parameters, weights_by_pair
from manystream.svm.sparse_text import SparseLines, counting_from, parse_sparse_lines
from manystream.svm.validation import validated

_LIBSVM_NAMES = {
    "linear": "linear",
    "poly": "polynomial",
    "rbf": "rbf",
    "sigmoid": "sigmoid",
    "precomputed": "precomputed",
}
_OUR_NAMES = {theirs: ours for ours, theirs in _LIBSVM_NAMES.items()}
_KERNELS_THAT_USE = {"degree": ["poly"], "gamma": ["poly", "rbf", "sigmoid"], "coef0": ["poly", "sigmoid"]}
_KEYWORDS = {
    "svm_type",
    "kernel_type",
    "degree",
    "gamma",
    "coef0",
    "nr_class",
    "total_sv",
    "rho",
    "label",
    "proba",
    "probb",
    "prob_density_marks",
    "nr_sv",
}
_INT_LIMIT = 2**31  # LIBSVM keeps labels and indexes in C's int
_NONBLANK_LINE = re.compile(r"\S.*\n")

_Header: TypeAlias = dict[str, list[str]]  # the words after each keyword, in lower case


class _AfterHeader(NamedTuple):
    """The rest of the block of text in which the header ends."""

    text: str
    line_number: int


def require_libsvm_can_hold(classes: np.ndarray, is_scaled: bool) -> None:
    """Raise `OptionError` if LIBSVM's format cannot store such a model."""
    if is_scaled:
        raise OptionError("a LIBSVM model cannot hold the scaling; scale the data itself, and train with --no-scale")
    are_whole_numbers = classes.dtype.kind in "biuf" and not (classes % 1).any()
    if not are_whole_numbers or np.abs(classes.astype(float)).max() >= _INT_LIMIT:
        raise OptionError("a LIBSVM model needs labels that are whole numbers below 2³¹; number the classes")


def _header_lines(parameters: Parameters) -> Iterator[str]:
    kernel = parameters.kernel
    header: dict[str, Any] = {"svm_type": "c_svc", "kernel_type": _LIBSVM_NAMES[kernel.name]}
    for keyword, kernel_names in _KERNELS_THAT_USE.items():
        if kernel.name in kernel_names:
            header[keyword] = getattr(kernel, keyword)
    header["nr_class"] = len(parameters.classes)
    header["total_sv"] = parameters.counts.sum()
    header["rho"] = -parameters.intercepts
    header["label"] = parameters.classes.astype(int)
    if parameters.sigmoids is not None:
        header["probA"] = parameters.sigmoids[:, 0]
        header["probB"] = parameters.sigmoids[:, 1]
    header["nr_sv"] = parameters.counts
    for keyword, values in header.items():
        yield " ".join([keyword, *map(str, np.atleast_1d(values).tolist())])
    yield "SV"


def _vector_lines(parameters: Parameters) -> Iterator[str]:
    if parameters.kernel.name == "precomputed":  # the only feature is 0:serial, which counts from 1
        vectors = sparse.csr_array(parameters.vectors + 1)
        first_index = 0
    else:
        vectors = sparse.csr_array(parameters.vectors)
        first_index = parameters.layout.get("first_index", 1)
    format_value = lru_cache(1 << 16)(str)  # features often have few distinct values, and formatting a float is slow
    for row, coefficients in enumerate(parameters.dual_coefficients().T):
        entries = slice(vectors.indptr[row], vectors.indptr[row + 1])
        indices = (vectors.indices[entries].astype(int) + first_index).tolist()
        values = map(format_value, vectors.data[entries].tolist())
        yield " ".join([*map(str, coefficients.tolist()), *map("{}:{}".format, indices, values)])


def write(parameters: Parameters, path: FilePath) -> None:
    """Write a model file, or raise `OptionError` if the format cannot hold the model."""
    require_libsvm_can_hold(parameters.classes, parameters.scaling is not None)
    if parameters.kernel.name != "precomputed" and parameters.vectors.shape[1] >= _INT_LIMIT:
        raise OptionError("a LIBSVM model needs feature indexes below 2³¹; save it in our own format")
    write_lines(path, chain(_header_lines(parameters), _vector_lines(parameters)), SVM)


def _read_complete_text(path: FilePath) -> Iterator[str]:
    """Yield the file's text in blocks, and require a final line break.

    The format does not count a vector's features, so nothing else shows that the last vector is whole.
    """
    last_block = ""
    for block in read_text(path):
        last_block = block.rstrip(" \t") or last_block
        yield block
    if last_block and not last_block.endswith("\n"):
        raise InputError(f"{display_name(path)}: ends inside a line, so it is cut short; give a whole LIBSVM model")


def _read_header(blocks: Iterator[str], name: str) -> tuple[_Header, _AfterHeader]:
    header: _Header = {}
    first_line = 1  # of the block
    for block in blocks:
        for line in _NONBLANK_LINE.finditer(block):
            keyword, *words = line[0].lower().split()
            line_number = first_line + block.count("\n", 0, line.start())
            if not header and keyword != "svm_type":
                raise InputError(f"{name}: not an SVM model; give a file written by manystream or by LIBSVM")
            if keyword == "sv":
                return header, _AfterHeader(block[line.end() :], line_number + 1)
            if keyword in header or keyword not in _KEYWORDS:
                raise InputError(
                    f"{name}, line {line_number}: {keyword[:40]!r} does not belong here in a LIBSVM model; "
                    "give a whole file"
                )
            header[keyword] = words
        first_line += block.count("\n")
    raise InputError(f"{name}: is empty, or a LIBSVM model that is cut short; give a whole file")


def _kernel_from(header: _Header) -> KernelFunction:
    [libsvm_name] = header["kernel_type"]
    name = _OUR_NAMES[libsvm_name]
    used = {keyword: header[keyword] for keyword, kernel_names in _KERNELS_THAT_USE.items() if name in kernel_names}
    [gamma] = used.get("gamma", ["0"])
    [coef0] = used.get("coef0", ["0"])
    [degree] = used.get("degree", ["3"])
    return KernelFunction(name, float(gamma), float(coef0), int(degree))


def _parameters_from(header: _Header, lines: SparseLines) -> Parameters:
    """Return the model, not yet validated. Damage raises LookupError, ValueError or OverflowError."""
    kernel = _kernel_from(header)
    classes = np.array(header["label"], int)
    counts = np.array(header["nr_sv"], int)
    totals = np.array(header["total_sv"], int)
    vector_count = len(lines.prefixes)
    classes_agree = header["nr_class"] == [str(len(classes))] and 0 < len(counts) == len(classes) <= MAX_CLASSES
    vectors_agree = totals.tolist() == [vector_count] and sum(counts.tolist()) == vector_count
    if not (classes_agree and vectors_agree):
        raise ValueError(f"classes: {len(classes)}; support vectors: {vector_count} of {counts.sum()}")
    coefficients = np.array([prefix.split() for prefix in lines.prefixes], float)
    coefficients = coefficients.reshape(vector_count, len(classes) - 1)
    sigmoids = None
    if "proba" in header or "probb" in header:
        sigmoids = np.array([header["proba"], header["probb"]], float).T
    if kernel.name == "precomputed":
        first_index = 1
        vectors = sparse.csr_array(lines.x[:, :1].toarray() - 1)
    else:
        first_index = 0 if (lines.x.indices == 0).any() else 1
        vectors = counting_from(lines.x, first_index)
    weights = weights_by_pair(coefficients, counts)
    intercepts = -np.array(header["rho"], float)
    return Parameters(
        kernel, classes, counts, vectors, weights, intercepts, sigmoids, layout={"first_index": first_index}
    )


def read(path: FilePath) -> Parameters:
    """Return the validated contents of a C-SVC or ν-SVC model file."""
    name = display_name(path)
    blocks = whole_lines(_read_complete_text(path))
    header, rest = _read_header(blocks, name)
    if header["svm_type"] not in (["c_svc"], ["nu_svc"]):
        raise InputError(f"{name}: its type is {' '.join(header['svm_type'])}; give a classifier, c_svc or nu_svc")
    lines = parse_sparse_lines(chain([rest.text], blocks), name, rest.line_number)
    try:
        return validated(_parameters_from(header, lines))
    except (LookupError, ValueError, OverflowError) as error:
        detail = f"no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{name}: this LIBSVM model is damaged or cut short ({detail}); give a whole file") from None
