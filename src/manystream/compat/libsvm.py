"""Stand-ins for LIBSVM's `svm-train` and `svm-predict`, for classification."""

import math
import os
import sys
import warnings
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from typing import TYPE_CHECKING, get_args

import numpy as np

from manystream.compat.arguments import Parser
from manystream.runtime.errors import OptionError, require_range
from manystream.runtime.families import SVM
from manystream.runtime.options import validate_options
from manystream.runtime.outputs import check_outputs, write_lines
from manystream.runtime.progress import Progress
from manystream.svm.options import CACHE_SIZE, TRAINING, KernelName

if TYPE_CHECKING:
    from manystream.svm.fitting import Fitted, Task
    from manystream.svm.training import Job


def whole_number(text: str) -> int:
    """Parse an integer. Scripts often write 2.0 for 2, which LIBSVM accepts."""
    number = float(text)
    if not number.is_integer():
        raise ValueError(text)
    return int(number)


def _common_parser(command: str, description: str, probability_help: str) -> Parser:
    # argparse's usual -h would clash with LIBSVM's flag for shrinking.
    parser = Parser(f"manystream {command}", description=description, add_help=False, allow_abbrev=False)
    add = parser.add_argument
    add("--help", action="help", help="show this help")
    add("-b", dest="probability", type=whole_number, choices=(0, 1), default=0, help=probability_help)
    add("-q", dest="quiet", action="store_true", help="print nothing")
    add("--device", choices=("auto", "cpu", "cuda"), default="auto", help="auto uses a GPU for a large job")
    add("--threads", type=int, help="the number of CPU threads")
    return parser


def _train_parser() -> Parser:
    description = "Train a classifier. -wLABEL X multiplies C by X for that class."
    parser = _common_parser("svm-train", description, "1 also fits probabilities")
    add = parser.add_argument
    add("data", help="the training file")
    add("model", nargs="?", help="the file to write (default: the data's name with .model added, in this folder)")
    add("-s", dest="type", type=whole_number, default=0, help="the type of SVM; only 0, C-SVC, is supported")
    add(
        "-t",
        dest="kernel",
        type=whole_number,
        default=2,
        help="0 linear, 1 polynomial, 2 RBF, 3 sigmoid, 4 precomputed",
    )
    add("-d", dest="degree", type=whole_number, default=3, help="the degree of the polynomial kernel")
    add("-g", dest="gamma", type=float, default=0, help="the kernel's gamma; 0 means 1 / the largest feature index")
    add("-r", dest="coef0", type=float, default=0, help="the constant in the polynomial and sigmoid kernels")
    add("-c", dest="c", type=float, default=1, help="the cost of a training error")
    add("-m", dest="cache_size", type=float, default=CACHE_SIZE, help="the size of the kernel cache, in MB")
    add("-e", dest="tolerance", type=float, default=1e-3, help="stop once the optimality conditions hold to this")
    add("-v", dest="folds", type=whole_number, help="cross-validate with so many folds, and write no model")
    add("-W", dest="weights", help="a file with a weight for each sample")
    for flag in ("-h", "-n", "-p"):
        add(flag, dest="unused", type=float, help="accepted, and ignored")
    return parser


def _parse_class_weight(flag: str, value: str) -> tuple[int, float]:
    """Return the label and the factor in arguments such as -w1 2.5."""
    with suppress(ValueError):
        if 0 <= float(value) < math.inf:
            return whole_number(flag.removeprefix("-w")), float(value)
    raise OptionError(f"{flag} {value} is no class weight; give a label and a number from 0 up, as in -w1 2.5")


def _take_class_weights(arguments: list[str]) -> tuple[dict[int, float], list[str]]:
    """Return the factors that the -w flags give, and the other arguments in a form that argparse accepts."""
    factors: dict[int, float] = {}
    others = []
    words = iter(arguments)
    for word in words:
        if word.startswith("-w"):
            label, factor = _parse_class_weight(word, next(words, ""))
            factors[label] = factors.get(label, 1) * factor
        elif word in ("-r", "-g"):  # argparse would take a value such as -1e-3 for a flag
            others.append(f"{word}={next(words, '')}")
        else:
            others.append(word)
    return factors, others


def _parse_train_flags(arguments: list[str]) -> Namespace:
    """Return the flags, with the kernel, gamma and the degree turned into the values that `TrainOptions` takes."""
    flags = _train_parser().parse_intermixed_args(arguments)
    if flags.type:
        raise OptionError(f"-s {flags.type} is not supported; use -s 0, which is C-SVC")
    if not 0 <= flags.kernel <= 4:
        raise OptionError(f"-t cannot be {flags.kernel}; give 0 to 4")
    flags.kernel = get_args(KernelName)[flags.kernel]
    if not flags.gamma or flags.kernel in ("linear", "precomputed"):
        flags.gamma = "auto"
    if flags.kernel != "poly":
        flags.degree = None
    require_range("-v", flags.folds, 2, math.inf)
    return flags


def _with_class_weights(task: "Task", factors: dict[int, float]) -> "Task":
    classes = task.classes.tolist()
    for label in factors.keys() - classes:
        warnings.warn(f"-w{label} is ignored, since no sample has that label", stacklevel=2)
    by_class = np.array([factors.get(label, 1.0) for label in classes])
    return replace(task, weights=task.weights * by_class[task.labels])


def _print_cross_validation(job: "Job", folds: int) -> None:
    samples = len(job.task.labels)
    if folds > samples:
        available = "is only 1 sample" if samples == 1 else f"are only {samples} samples"
        warnings.warn(f"there {available} for {folds} folds, so each is left out in turn", stacklevel=2)
    max_folds = TRAINING["folds"][-1]
    require_range("-v", min(folds, samples), 1, max_folds)
    [accuracy] = job.task.cross_validate(job.kernels[0], job.c_values, folds)
    print(f"Cross Validation Accuracy = {100 * accuracy:g}%")


def _print_summary(task: "Task", fitted: "Fitted", c: float) -> None:
    """Print LIBSVM's figures for each pair of classes."""
    parameters = fitted.model._parameters
    class_sizes = np.bincount(task.labels)
    alpha_sums = abs(parameters.weights).sum(axis=1)
    vector_counts = np.diff(parameters.weights.indptr)
    weights_by_class = [set(task.weights[task.labels == label].tolist()) for label in range(len(class_sizes))]
    for pair, (first, second) in enumerate(combinations(range(len(class_sizes)), 2)):
        print(f"optimization finished, #iter = {fitted.steps[pair]}")
        weight, *other_weights = weights_by_class[first] | weights_by_class[second]
        if weight and not other_weights:  # ν = Σα / (C · samples) needs one C for the whole pair
            print(f"nu = {alpha_sums[pair] / (c * weight * (class_sizes[first] + class_sizes[second])):f}")
        print(f"obj = {fitted.objectives[pair]:f}, rho = {-parameters.intercepts[pair]:f}")
        print(f"nSV = {vector_counts[pair]}, nBSV = {fitted.bounded[pair]}")
    print(f"Total nSV = {len(fitted.support)}")


def train(arguments: list[str]) -> None:
    """Run `svm-train` with these command-line arguments."""
    class_weights, other_arguments = _take_class_weights(arguments)
    flags = _parse_train_flags(other_arguments)

    from manystream.svm.fitting import reachable_tolerance
    from manystream.svm.libsvm_format import require_libsvm_can_hold
    from manystream.svm.training import Job

    options = {name: value for name, value in vars(flags).items() if name in TRAINING and name != "folds"}
    options["tolerance"] = reachable_tolerance(flags.tolerance)
    options = validate_options(TRAINING, options) | {"allow_one_class": True}
    model_path = flags.model or f"{os.path.basename(flags.data)}.model"
    check_outputs([None if flags.folds else model_path], [flags.data, flags.weights], SVM)
    with Progress(not flags.quiet and sys.stderr.isatty()) as progress:
        job = Job(flags.data, options, progress)
        job.task = _with_class_weights(job.task, class_weights)
        if len(job.task.classes) == 1:
            warnings.warn(f"{flags.data}: all samples have one label, which the model always predicts", stacklevel=2)
        if flags.folds:
            _print_cross_validation(job, flags.folds)
            return
        require_libsvm_can_hold(job.task.classes, is_scaled=False)
        fitted = job.fit(job.kernels[0], flags.c)
    fitted.model.save(model_path, "libsvm")
    if not flags.quiet:
        _print_summary(job.task, fitted, flags.c)


def _output_lines(classes: np.ndarray, labels: np.ndarray, probabilities: np.ndarray | None) -> list[str]:
    if probabilities is None:
        return list(map(str, labels.tolist()))
    lines = [" ".join(["labels", *map(str, classes.tolist())])]
    for label, row in zip(labels.tolist(), probabilities.tolist(), strict=True):
        lines.append(" ".join([str(label), *(f"{probability:g}" for probability in row)]))
    return lines


def predict(arguments: list[str]) -> None:
    """Run `svm-predict` with these command-line arguments."""
    parser = _common_parser("svm-predict", "Classify a file's samples.", "1 also writes probabilities")
    parser.add_argument("data", help="the samples to classify")
    parser.add_argument("model", help="a model file")
    parser.add_argument("output", help="the file to write, with a line for each sample")
    flags = parser.parse_args(arguments)

    from manystream.svm.prediction import predict_file
    from manystream.svm.storage import load

    check_outputs([flags.output], [flags.data, flags.model])
    model = load(flags.model, device=flags.device, threads=flags.threads)
    if model.has_probabilities and not flags.probability and not flags.quiet:
        print("The model has probabilities, which -b 1 writes.")
    labels, probabilities, correct = predict_file(model, flags.data, flags.probability)
    write_lines(flags.output, _output_lines(model.classes, labels, probabilities))
    if correct is not None and not flags.quiet:
        print(f"Accuracy = {100 * correct / len(labels):g}% ({correct}/{len(labels)}) (classification)")
