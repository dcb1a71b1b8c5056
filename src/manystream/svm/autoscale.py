"""Decide whether a table's features should be scaled."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from manystream.runtime.progress import Progress
from manystream.svm.features import Matrix, Scaling
from manystream.svm.fitting import Task
from manystream.svm.gram import KernelFunction

_MOST_SAMPLES = 1000
_FOLDS = 5
_MOST_ITERATIONS = 20_000  # features in unlike units may need millions
_ALIKE = 2  # ranges within this factor need no trial
_UNLIKE = 10
_CLEAR_GAIN = 0.01  # in accuracy


def _accuracy(task: Task, kernels: list[KernelFunction], cs: Sequence[float]) -> float:
    with warnings.catch_warnings(action="ignore"):
        return max(task.cross_validate(kernel, cs, _FOLDS).max() for kernel in kernels)


def scaling_helps(task: Task, kernels_for: Callable[[Matrix], list[KernelFunction]], cs: Sequence[float]) -> bool:
    """Cross-validate some of the samples both ways. If neither is clearly better, the features' ranges decide."""
    ranges = np.ptp(task.x, axis=0)
    ranges = ranges[ranges > 0]
    if not len(ranges) or ranges.max() <= _ALIKE * ranges.min():
        return False
    is_unlike = bool(ranges.max() > _UNLIKE * np.quantile(ranges, 0.25, method="lower"))
    rows = np.random.default_rng(task.options.get("seed", 0)).permutation(np.flatnonzero(task.weights))[:_MOST_SAMPLES]
    present, labels = np.unique(task.labels[rows], return_inverse=True)
    if len(present) < 2 or len(rows) < _FOLDS * len(present):
        return is_unlike
    options = {"max_iterations": _MOST_ITERATIONS, "threads": task.options.get("threads"), "device": "cpu"}
    plain = Task(task.x[rows], labels, task.classes[present], task.weights[rows], options, Progress(False))
    scaled = replace(plain, x=Scaling.of(plain.x).applied(plain.x))
    gain = _accuracy(scaled, kernels_for(scaled.x), cs) - _accuracy(plain, kernels_for(plain.x), cs)
    return gain > 0 if abs(gain) > _CLEAR_GAIN else is_unlike
