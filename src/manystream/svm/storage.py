"""Models as files: ours, and LIBSVM's."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import Any, get_args

import numpy as np
from scipy import sparse

from manystream.runtime.errors import InputError, OptionError, require_choice
from manystream.runtime.families import SVM
from manystream.runtime.files import FilePath, display_name, read_text, whole_lines
from manystream.runtime.modelfile import ModelFile, is_model_file, translate_read_errors
from manystream.runtime.outputs import write_lines
from manystream.svm.features import Matrix, Scaling, rows_of
from manystream.svm.files import from_index, sparse_lines
from manystream.svm.formats import start_of
from manystream.svm.gram import KernelFunction
from manystream.svm.model import Model
from manystream.svm.options import MAX_CLASSES, KernelName
from manystream.svm.validation import checked_model

VERSIONS = {"svm": 1}
_PARTS = ("data", "indices", "indptr")
_LIBSVM_KERNELS = dict(
    zip(get_args(KernelName), ("linear", "polynomial", "rbf", "sigmoid", "precomputed"), strict=True)
)
_KERNELS_THAT_USE = {"degree": ["poly"], "gamma": ["poly", "rbf", "sigmoid"], "coef0": ["poly", "sigmoid"]}
_LIBSVM_KEYWORDS = frozenset(
    "svm_type kernel_type degree gamma coef0 nr_class total_sv rho label proba probb prob_density_marks nr_sv".split()  # noqa: SIM905
)
_FILLED_LINE = re.compile(r"\S.*\n")


def require_libsvm_can_hold(classes: np.ndarray, is_scaled: bool) -> None:
    if is_scaled:
        raise OptionError("a LIBSVM model cannot hold the scaling; scale the data itself, and train with --no-scale")
    if classes.dtype.kind not in "biuf" or (classes % 1).any() or np.abs(classes.astype(float)).max() >= 2**31:
        raise OptionError("a LIBSVM model needs labels that are whole numbers below 2³¹; number the classes")


def _libsvm_lines(model: Model) -> Iterator[str]:
    kernel, base = model._kernel, model._source.get("first_index", 1)
    header: dict[str, Any] = {"svm_type": "c_svc", "kernel_type": _LIBSVM_KERNELS[kernel.name]}
    header |= {name: getattr(kernel, name) for name, kinds in _KERNELS_THAT_USE.items() if kernel.name in kinds}
    header |= {"nr_class": len(model.classes), "total_sv": model._counts.sum(), "rho": -model._intercepts}
    header["label"] = model.classes.astype(int)
    header |= {} if model._sigmoids is None else {"probA": model._sigmoids[:, 0], "probB": model._sigmoids[:, 1]}
    header |= {"nr_sv": model._counts, "SV": []}
    for name, values in header.items():
        yield " ".join(map(str, [name, *np.atleast_1d(values).tolist()]))
    is_given = kernel.name == "precomputed"
    vectors, base = sparse.csr_array(model._vectors + 1 if is_given else model._vectors), 0 if is_given else base
    spelt = lru_cache(1 << 16)(str)  # features often have few values, and spelling a float is slow
    for row, weights in enumerate(model._dual_coefficients().T):
        own = slice(*vectors.indptr[row : row + 2])
        pairs = map(
            "{}:{}".format, (vectors.indices[own].astype(int) + base).tolist(), map(spelt, vectors.data[own].tolist())
        )
        yield " ".join([*map(str, weights.tolist()), *pairs])


def save(model: Model, path: FilePath, form: str) -> None:
    require_choice("--format", form, ("manystream", "libsvm"))
    if form == "libsvm":
        require_libsvm_can_hold(model.classes, model._scaling is not None)
        if model._kernel.name != "precomputed" and model._vectors.shape[1] >= 2**31:
            raise OptionError("a LIBSVM model needs feature indexes below 2³¹; save it in our own format")
        write_lines(path, _libsvm_lines(model), SVM)
        return
    arrays = {"counts": model._counts, "intercepts": model._intercepts}
    for name, matrix in (("vectors", model._vectors), ("weights", model._weights)):
        arrays |= {f"{name}.{part}": getattr(sparse.csr_array(matrix), part) for part in _PARTS}
    arrays |= {} if model._sigmoids is None else {"sigmoids": model._sigmoids}
    arrays |= {f"scaling.{name}": own for name, own in model._scaling._asdict().items()} if model._scaling else {}
    header = {"kernel": model._kernel._asdict(), "classes": model.classes.tolist(), "features": model.features}
    header |= {"width": model._vectors.shape[1], "precision": model.precision, "source": model._source}
    header["scaled"] = model._scaling is not None
    ModelFile("svm", VERSIONS["svm"], header, arrays).save(path)


def _load_ours(path: FilePath) -> Model:
    file = ModelFile.load(path, VERSIONS)
    with translate_read_errors(path):
        header, arrays = file.header, dict(file.arrays)

        def matrix(name: str, width: int) -> Matrix:
            values, ids, starts = (arrays.pop(f"{name}.{part}") for part in _PARTS)
            if (ids.dtype.kind, starts.dtype.kind) != ("i", "i") or starts[-1] != len(values):
                raise ValueError(f"the indexes of its {name} are damaged")
            return rows_of(values.astype(float), ids, starts, width)

        vectors = matrix("vectors", header["width"])
        known = arrays.pop("counts"), vectors, matrix("weights", vectors.shape[0]), arrays.pop("intercepts")
        kernel, classes = KernelFunction(**header["kernel"]), np.array(header["classes"])
        model = Model(kernel, classes, *known, arrays.pop("sigmoids", None))
        model.features, model.precision, model._source = header["features"], header["precision"], header["source"]
        if arrays or header.get("scaled"):  # only the scaling's arrays may be left
            model._scaling = Scaling(*(arrays[f"scaling.{name}"] for name in Scaling._fields))
        return checked_model(model)


def _weights_by_pair(coefficients: np.ndarray, counts: np.ndarray) -> Matrix:
    if counts.min() < 0:
        raise ValueError("a count of support vectors is negative")
    columns, rows = coefficients.nonzero()
    own, classes = np.arange(len(counts)).repeat(counts)[columns], len(counts)
    first, second = np.minimum(own, rows), np.maximum(own, rows + (rows >= own))
    pairs = first * (2 * classes - first - 1) // 2 + second - first - 1
    return sparse.csr_array(
        (coefficients[columns, rows], (pairs, columns)), (classes * (classes - 1) // 2, counts.sum())
    )


def _libsvm_header(blocks: Iterator[str], name: str) -> tuple[dict[str, list[str]], str, int]:
    """Return the words after each keyword, the rest of the block in which the header ends, and that rest's line."""
    header, number = dict[str, list[str]](), 1
    for block in blocks:
        for line in _FILLED_LINE.finditer(block):
            keyword, *words = line[0].lower().split()
            if not header and keyword != "svm_type":
                raise InputError(f"{name}: not an SVM model; give a file written by manystream or by LIBSVM")
            if keyword == "sv":
                return header, block[line.end() :], number + block.count("\n", 0, line.end())
            if keyword in header or keyword not in _LIBSVM_KEYWORDS:
                place = f"{name}, line {number + block.count(chr(10), 0, line.start())}"
                raise InputError(f"{place}: {keyword[:40]!r} does not belong here in a LIBSVM model; give a whole file")
            header[keyword] = words
        number += block.count("\n")
    raise InputError(f"{name}: is empty, or a LIBSVM model that is cut short; give a whole file")


def _libsvm_kernel(header: dict[str, list[str]]) -> KernelFunction:
    [spelt] = header["kernel_type"]
    kind = {theirs: ours for ours, theirs in _LIBSVM_KERNELS.items()}[spelt]
    used = {setting: header[setting] for setting, kinds in _KERNELS_THAT_USE.items() if kind in kinds}
    [gamma], [coef0], [degree] = used.get("gamma", ["0"]), used.get("coef0", ["0"]), used.get("degree", ["3"])
    return KernelFunction(kind, float(gamma), float(coef0), int(degree))


def _up_to_a_line_break(path: FilePath) -> Iterator[str]:
    """Yield a model's text. Nothing counts a vector's features, so only the line break shows that the last is whole."""
    last = ""
    for block in read_text(path):
        last = block.rstrip(" \t") or last
        yield block
    if last and not last.endswith("\n"):
        raise InputError(f"{display_name(path)}: ends inside a line, so it is cut short; give a whole LIBSVM model")


def _load_libsvm(path: FilePath) -> Model:
    name, blocks = display_name(path), whole_lines(_up_to_a_line_break(path))
    header, rest, line = _libsvm_header(blocks, name)
    if header["svm_type"] not in (["c_svc"], ["nu_svc"]):
        raise InputError(f"{name}: its type is {' '.join(header['svm_type'])}; give a classifier, c_svc or nu_svc")
    heads, vectors, _ = sparse_lines(chain([rest], blocks), name, line)
    try:
        kernel = _libsvm_kernel(header)
        classes, counts, totals = (np.array(header[key], int) for key in ("label", "nr_sv", "total_sv"))
        is_counted = header["nr_class"] == [str(len(classes))] and 0 < len(counts) == len(classes) <= MAX_CLASSES
        if not is_counted or totals.tolist() != [len(heads)] or sum(counts.tolist()) != len(heads):
            raise ValueError(f"{len(classes)} classes, and {len(heads)} of {counts.sum()} support vectors")
        coefficients = np.array([head.split() for head in heads], float).reshape(len(heads), len(classes) - 1)
        has_sigmoids = "proba" in header or "probb" in header
        sigmoids = np.array([header["proba"], header["probb"]], float).T if has_sigmoids else None
        is_given = kernel.name == "precomputed"
        base = int(is_given or not (vectors.indices == 0).any())
        vectors = sparse.csr_array(vectors[:, :1].toarray() - 1) if is_given else from_index(vectors, base)
        known = vectors, _weights_by_pair(coefficients, counts), -np.array(header["rho"], float), sigmoids
        model = checked_model(Model(kernel, classes, counts, *known))
    except (LookupError, ValueError, OverflowError) as error:
        detail = f"no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{name}: this LIBSVM model is damaged or cut short ({detail}); give a whole file") from None
    model._source = {"first_index": base}
    return model


def load(path: FilePath, *, device: str = "auto", threads: int | None = None) -> Model:
    """Ours, or LIBSVM's."""
    model = _load_ours(path) if is_model_file(start_of(path)) else _load_libsvm(path)
    model.device, model.threads = device, threads
    return model
