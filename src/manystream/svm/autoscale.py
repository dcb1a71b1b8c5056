"""Decide whether a table's features should be scaled."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from manystream.runtime.progress import Progress
from manystream.svm.features import Matrix, Scaling
from manystream.svm.fitting import Task
from manystream.svm.gram import KernelFunction

_MAX_SAMPLES = 1000
_FOLDS = 5
_MAX_ITERATIONS = 20_000  # without a limit, features in different units may need millions
_SIMILAR_RANGES = 2  # ranges within this factor of each other need no trial
_DISSIMILAR_RANGES = 10  # the widest range, as a multiple of the lower quartile
_CLEAR_GAIN = 0.01  # in accuracy


def _best_accuracy(task: Task, kernels: list[KernelFunction], c_values: Sequence[float]) -> float:
    with warnings.catch_warnings(action="ignore"):
        return max(task.cross_validate(kernel, c_values, _FOLDS).max() for kernel in kernels)


def scaling_helps(task: Task, kernels_for: Callable[[Matrix], list[KernelFunction]], c_values: Sequence[float]) -> bool:
    """Cross-validate some samples with and without scaling. If neither is clearly better, the ranges decide.

    `kernels_for` returns the kernels to try on a matrix, since gamma may depend on the data.
    """
    ranges = np.ptp(task.x, axis=0)
    ranges = ranges[ranges > 0]
    if not len(ranges) or ranges.max() <= _SIMILAR_RANGES * ranges.min():
        return False
    are_dissimilar = bool(ranges.max() > _DISSIMILAR_RANGES * np.quantile(ranges, 0.25, method="lower"))

    random = np.random.default_rng(task.options.get("seed", 0))
    rows = random.permutation(np.flatnonzero(task.weights))[:_MAX_SAMPLES]
    present, labels = np.unique(task.labels[rows], return_inverse=True)
    if len(present) < 2 or len(rows) < _FOLDS * len(present):
        return are_dissimilar
    options = {"max_iterations": _MAX_ITERATIONS, "threads": task.options.get("threads"), "device": "cpu"}
    plain = Task(task.x[rows], labels, task.classes[present], task.weights[rows], options, Progress(False))
    scaled = replace(plain, x=Scaling.of(plain.x).apply(plain.x))
    scaled_accuracy = _best_accuracy(scaled, kernels_for(scaled.x), c_values)
    plain_accuracy = _best_accuracy(plain, kernels_for(plain.x), c_values)
    gain = scaled_accuracy - plain_accuracy
    return gain > 0 if abs(gain) > _CLEAR_GAIN else are_dissimilar
