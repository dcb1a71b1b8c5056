"""Train from a file, and choose C and gamma if several are given."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
from scipy import sparse

from manystream.runtime.devices import pick_device
from manystream.runtime.errors import DataError, InputError, OptionError
from manystream.runtime.families import SVM
from manystream.runtime.files import FilePath, display_name, numbered_lines, read_text
from manystream.runtime.options import checked_against
from manystream.runtime.outputs import check_outputs
from manystream.runtime.progress import Progress
from manystream.runtime.tables import Table
from manystream.svm.autoscale import scaling_helps
from manystream.svm.features import Matrix, Scaling
from manystream.svm.files import Samples, as_labels, read_samples
from manystream.svm.fitting import Fitted, Task, class_factors, gamma_for
from manystream.svm.gram import KernelFunction
from manystream.svm.model import Model
from manystream.svm.options import TRAINING, TrainOptions
from manystream.svm.storage import require_libsvm_can_hold


@dataclass(frozen=True)
class TrainingResult:
    model: Model
    c: float
    gamma: float
    support_vectors: int
    objective: float  # ½ α Q α − Σ α, summed over the pairs of classes
    iterations: int
    converged: bool
    cross_validation: dict[tuple[float, float], float]  # the accuracy for each C and gamma
    seconds: float


def _float(text: Any) -> float:
    """Return NaN for what is no number."""
    try:
        return float(text)
    except (TypeError, ValueError):
        return math.nan


def _several(name: str, given: Any, words: tuple[str, ...] = ()) -> list[Any]:
    parts = [own.strip().lower() for own in given.split(",")] if isinstance(given, str) else np.ravel(given).tolist()
    if not parts or not all(own in words or 0 < _float(own) < 1e100 for own in parts):
        raise OptionError(f"{name} cannot be {given!r}; give {' or '.join(['numbers above 0', *words])}")
    return [own if own in words else float(own) for own in parts]


def _class_weights(given: Any, classes: np.ndarray) -> Any:
    if not isinstance(given, str) or given.lower() == "balanced":
        return given.lower() if isinstance(given, str) else given
    parts = [own.rpartition("=") for own in given.split(",")]
    if not all(label and math.isfinite(_float(weight)) for label, _, weight in parts):
        raise OptionError(f"--class-weight cannot be {given!r}; give balanced, or pairs such as cat=2,dog=0.5")
    labels = [label.strip() for label, _, _ in parts]
    keys = labels if classes.dtype.kind == "U" else as_labels(labels).tolist()
    return dict(zip(keys, (float(weight) for _, _, weight in parts), strict=True))


def _sample_weights(path: FilePath | None, count: int) -> np.ndarray:
    if path is None:
        return np.ones(count)
    table = Table(numbered_lines(read_text(path)), display_name(path))
    if table.sample and len(places := table.places()) != 1:
        raise InputError(f"{table.name}: has {len(places)} columns; give one weight on each line")
    numbers, _, lines = table.read(table.places())
    if len(numbers) != count:
        raise InputError(f"{table.name}: has {len(numbers):,} weights for {count:,} samples; give one for each")
    if numbers.min() < 0:
        raise InputError(f"{table.name}, line {lines[numbers.argmin()]}: the weight is negative; give one from 0 up")
    return numbers[:, 0]


def _numbered(labels: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Classes are in LIBSVM's order, which settles tied votes: as they appear, but +1 before −1."""
    if labels is None:
        raise DataError("has no labels; start each line with one")
    if labels.dtype.kind == "f" and (labels % 1).any():
        raise DataError(f"the label {labels[labels % 1 != 0][0]} is no class; give whole numbers or words")
    classes, firsts, places = np.unique(labels, return_index=True, return_inverse=True)
    order = np.array([1, 0]) if classes.tolist() == [-1, 1] else firsts.argsort()
    return classes[order], order.argsort()[places]


def _kernel_columns(samples: Samples) -> np.ndarray:
    rows, width = samples.X.shape
    serials = np.arange(1, rows + 1) if samples._serials is None else samples._serials
    if not ((serials >= 1) & (serials <= width)).all() or (samples._serials is None and rows != width):
        raise DataError("is no kernel matrix; give a square table, or lines of label 0:serial 1:K(x,1) 2:K(x,2) ...")
    return serials.astype(int) - 1


class Job:
    """A file that has been read, and the options that go with it."""

    def __init__(self, data: FilePath, given: Mapping[str, Any], progress: Progress) -> None:
        self.cs, name = _several("-c", given.get("c", 1)), given.get("kernel", "rbf")
        self._gammas = _several("--gamma", given.get("gamma", "scale"), ("scale", "auto"))
        if given.get("scale") and name == "precomputed":
            raise OptionError("--scale does not apply to a precomputed kernel; leave it out")
        self._samples = samples = read_samples(data, given, None, name == "precomputed")
        self._scaling = Scaling.of(samples.X) if given.get("scale") else None
        x = self._scaling.applied(samples.X) if self._scaling else samples.X
        try:
            columns = _kernel_columns(samples) if name == "precomputed" else None
            x = x.toarray() if name == "precomputed" and sparse.issparse(x) else x
            classes, labels = _numbered(samples.labels)
            weights = _sample_weights(given.get("weights"), len(labels))
            weights *= class_factors(classes, labels, weights, _class_weights(given.get("class_weight"), classes))[
                labels
            ]
            self.task = Task(x, labels, classes, weights, given, progress, columns)
        except DataError as error:
            raise InputError(f"{display_name(data)}: {error}") from None
        self.kernels = self._kernels_for(x)
        label = samples._source.get("label") or samples._source.get("label_place", -1) + 1
        where = f"; labels from column {label}" if label else ""
        progress.say(f"{len(labels):,} samples, {x.shape[1]:,} features, {len(classes):,} classes{where}")

    def _kernels_for(self, x: Matrix) -> list[KernelFunction]:
        given = self.task.options
        name = given.get("kernel", "rbf")
        gammas = [0] if name in ("linear", "precomputed") else self._gammas
        if self._samples._source.get("first_index") == 0:  # LIBSVM divides by the largest index, not by the width
            gammas = [1 / max(1, x.shape[1] - 1) if gamma == "auto" else gamma for gamma in gammas]
        shape = given.get("coef0", 0.0), given.get("degree", 3)
        return [KernelFunction(name, gamma_for(x, gamma), *shape) for gamma in gammas]

    def scale_if_it_helps(self) -> None:
        """Only a table is scaled unasked. LIBSVM's files give LIBSVM's results."""
        is_table = "first_index" not in self._samples._source and self.task.columns is None
        if is_table and scaling_helps(self.task, self._kernels_for, self.cs):
            self.task.progress.say("scaling each feature to a range of 1; --no-scale leaves them as they are")
            self._scaling = Scaling.of(self.task.x)
            self.task = replace(self.task, x=self._scaling.applied(self.task.x))
            self.kernels = self._kernels_for(self.task.x)

    def fit(self, kernel: KernelFunction, c: float) -> Fitted:
        fitted = self.task.fit(kernel, c)
        fitted.model._scaling, fitted.model._source = self._scaling, self._samples._source
        return fitted


def train(
    data: FilePath, path: FilePath | None = None, *, verbose: bool = False, **options: Unpack[TrainOptions]
) -> TrainingResult:
    """Fit a model to a LIBSVM or CSV file, and save it as `path`."""
    started, given = time.monotonic(), checked_against(TRAINING, options)
    if given.get("device") == "cuda":
        pick_device("cuda")
    check_outputs([path], [data, given.get("weights")], SVM)
    with Progress(verbose) as progress:
        job, scores = Job(data, given, progress), {}
        if given.get("format") == "libsvm":
            require_libsvm_can_hold(job.task.classes, bool(given.get("scale")))
        elif "scale" not in given:
            job.scale_if_it_helps()
        for kernel in job.kernels if "folds" in given or len(job.cs) * len(job.kernels) > 1 else []:
            for c, accuracy in zip(job.cs, job.task.cross_validate(kernel, job.cs, given.get("folds", 5)), strict=True):
                scores[c, kernel] = float(accuracy)
                progress.say(f"C {c:g}, gamma {kernel.gamma:g}: cross-validated accuracy {accuracy:.2%}")
        c, kernel = max(scores, key=scores.__getitem__, default=(job.cs[0], job.kernels[0]))
        fitted = job.fit(kernel, c)
    if path is not None:
        fitted.model.save(path, given.get("format", "manystream"))
    figures = len(fitted.support), float(fitted.objectives.sum()), int(fitted.steps.sum()), fitted.converged
    by_numbers = {(own, tried.gamma): accuracy for (own, tried), accuracy in scores.items()}
    return TrainingResult(fitted.model, c, kernel.gamma, *figures, by_numbers, time.monotonic() - started)
