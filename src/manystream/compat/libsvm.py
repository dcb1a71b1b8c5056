"""LIBSVM's `svm-train` and `svm-predict`, for classification."""

import math
import os
import sys
import warnings
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from manystream.compat.arguments import Parser
from manystream.runtime.errors import OptionError, require_range
from manystream.runtime.families import SVM
from manystream.runtime.options import checked_against
from manystream.runtime.outputs import check_outputs, write_lines
from manystream.runtime.progress import Progress
from manystream.svm.options import CACHE_SIZE, TRAINING, KernelName

if TYPE_CHECKING:
    from manystream.svm.fitting import Fitted, Task
    from manystream.svm.training import Job


def whole_number(text: str) -> int:
    """Scripts often write 2.0 for 2, which LIBSVM accepts."""
    if not float(text).is_integer():
        raise ValueError(text)
    return int(float(text))


def _parser(name: str, description: str, probability: str) -> Parser:
    parser = Parser(f"manystream {name}", description=description, add_help=False, allow_abbrev=False)
    parser.add_argument("--help", action="help", help="show this")
    parser.add_argument("-b", dest="probability", type=whole_number, choices=(0, 1), default=0, help=probability)
    parser.add_argument("-q", dest="quiet", action="store_true", help="print nothing")
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    parser.add_argument("--threads", type=int)
    return parser


def _class_weight(flag: str, value: str) -> tuple[int, float]:
    with suppress(ValueError):
        if 0 <= float(value) < math.inf:
            return whole_number(flag[2:]), float(value)
    raise OptionError(f"{flag} {value} is no class weight; give a label and a number from 0 up, as in -w1 2.5")


def _training_flags(arguments: list[str]) -> Any:
    parser = _parser("svm-train", "Train a classifier. -wLABEL X multiplies C for that class.", "1: fit probabilities")
    parser.add_argument("data")
    parser.add_argument("model", nargs="?", help="default: the data's name and .model, in this folder")
    declared: tuple[tuple[str, str, Any, Any, str], ...] = (
        ("-s", "type", whole_number, 0, "0, C-SVC, is the only one"),
        ("-t", "kernel", whole_number, 2, "0 linear, 1 polynomial, 2 RBF, 3 sigmoid, 4 precomputed"),
        ("-d", "degree", whole_number, 3, "of the polynomial"),
        ("-g", "gamma", float, 0, "0 stands for 1 / the largest index"),
        ("-r", "coef0", float, 0, "added in the polynomial and sigmoid kernels"),
        ("-c", "c", float, 1, "the cost of an error"),
        ("-m", "cache_size", float, CACHE_SIZE, "in MB"),
        ("-e", "tolerance", float, 1e-3, "of the optimality conditions"),
        ("-v", "folds", whole_number, None, "cross-validate, and write no model"),
        ("-W", "weights", str, None, "a file with a weight for each sample"),
        *((flag, "unused", float, None, "accepted, and ignored") for flag in ("-h", "-n", "-p")),
    )
    for flag, name, kind, default, text in declared:
        parser.add_argument(flag, dest=name, type=kind, default=default, help=text)
    factors, rest, words = dict[int, float](), [], iter(arguments)
    for word in words:
        if word.startswith("-w"):
            label, factor = _class_weight(word, next(words, ""))
            factors[label] = factors.get(label, 1) * factor
        elif word in ("-r", "-g"):  # argparse would take -1e-3 for a flag
            rest.append(f"{word}={next(words, '')}")
        else:
            rest.append(word)
    flags = parser.parse_intermixed_args(rest)
    if flags.type:
        raise OptionError(f"-s {flags.type} is not supported; use -s 0, which is C-SVC")
    if not 0 <= flags.kernel <= 4:
        raise OptionError(f"-t cannot be {flags.kernel}; give 0 to 4")
    flags.kernel, flags.factors = get_args(KernelName)[flags.kernel], factors
    flags.gamma = flags.gamma if flags.gamma and flags.kernel not in ("linear", "precomputed") else "auto"
    flags.degree = flags.degree if flags.kernel == "poly" else None
    require_range("-v", flags.folds, 2, math.inf)
    return flags


def _weighted(task: "Task", factors: dict[int, float]) -> "Task":
    classes = task.classes.tolist()
    for label in factors.keys() - classes:
        warnings.warn(f"-w{label} is ignored, since no sample has that label", stacklevel=2)
    by_class = np.array([factors.get(label, 1.0) for label in classes])
    return replace(task, weights=task.weights * by_class[task.labels])


def _cross_validate(job: "Job", folds: int) -> None:
    samples = len(job.task.labels)
    if folds > samples:
        warnings.warn(f"there are only {samples} samples for {folds} folds, so each is left out in turn", stacklevel=2)
    require_range("-v", min(folds, samples), 1, TRAINING["folds"][-1])
    accuracy = job.task.cross_validate(job.kernels[0], job.cs, folds)[0]
    print(f"Cross Validation Accuracy = {100 * accuracy:g}%")


def _print_summary(task: "Task", fitted: "Fitted", c: float) -> None:
    model, sizes = fitted.model, np.bincount(task.labels)
    alphas, vectors = abs(model._weights).sum(axis=1), np.diff(model._weights.indptr)
    weights = [set(task.weights[task.labels == label].tolist()) for label in range(len(sizes))]
    for pair, (first, second) in enumerate(combinations(range(len(sizes)), 2)):
        print(f"optimization finished, #iter = {fitted.steps[pair]}")
        weight, *others = weights[first] | weights[second]
        if weight and not others:  # ν = Σα / (C · samples) needs one C for the whole pair
            print(f"nu = {alphas[pair] / (c * weight * (sizes[first] + sizes[second])):f}")
        print(f"obj = {fitted.objectives[pair]:f}, rho = {-model._intercepts[pair]:f}")
        print(f"nSV = {vectors[pair]}, nBSV = {fitted.bounded[pair]}")
    print(f"Total nSV = {len(fitted.support)}")


def train(arguments: list[str]) -> None:
    flags = _training_flags(arguments)
    from manystream.svm.fitting import reachable_tolerance
    from manystream.svm.storage import require_libsvm_can_hold
    from manystream.svm.training import Job

    options = vars(flags) | {"folds": None, "tolerance": reachable_tolerance(flags.tolerance)}
    given = checked_against(TRAINING, {name: value for name, value in options.items() if name in TRAINING})
    output = None if flags.folds else flags.model or f"{os.path.basename(flags.data)}.model"
    check_outputs([output], [flags.data, flags.weights], SVM)
    with Progress(not flags.quiet and sys.stderr.isatty()) as progress:
        job = Job(flags.data, given | {"allow_one_class": True}, progress)
        job.task = _weighted(job.task, flags.factors)
        if len(job.task.classes) == 1:
            warnings.warn(f"{flags.data}: all samples have one label, which the model always predicts", stacklevel=2)
        if output is None:
            _cross_validate(job, flags.folds)
            return
        require_libsvm_can_hold(job.task.classes, False)
        fitted = job.fit(job.kernels[0], flags.c)
    fitted.model.save(output, "libsvm")
    if not flags.quiet:
        _print_summary(job.task, fitted, flags.c)


def predict(arguments: list[str]) -> None:
    parser = _parser("svm-predict", "Classify a file's samples.", "1: write probabilities")
    for name in ("data", "model", "output"):
        parser.add_argument(name)
    flags = parser.parse_args(arguments)
    from manystream.svm.prediction import predict_file
    from manystream.svm.storage import load

    check_outputs([flags.output], [flags.data, flags.model])
    model = load(flags.model, device=flags.device, threads=flags.threads)
    if model.has_probabilities and not flags.probability and not flags.quiet:
        print("The model has probabilities, which -b 1 writes.")
    labels, chances, correct = predict_file(model, flags.data, flags.probability)
    lines = list(map(str, labels.tolist()))
    if chances is not None:
        rows = (" ".join([line, *(f"{p:g}" for p in row)]) for line, row in zip(lines, chances.tolist(), strict=True))
        lines = [" ".join(["labels", *map(str, model.classes.tolist())]), *rows]
    write_lines(flags.output, lines)
    if correct is not None and not flags.quiet:
        print(f"Accuracy = {100 * correct / len(labels):g}% ({correct}/{len(labels)}) (classification)")
