"""Fit a model to checked samples, or cross-validate on them. The estimator and the commands share this module."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from manystream.runtime.errors import DataError, OptionError
from manystream.runtime.progress import Progress
from manystream.runtime.wording import counted
from manystream.svm.features import Matrix, variance
from manystream.svm.gram import KERNEL_VALUE_WORK, Gram, KernelFunction, PrecomputedGram, devices_for
from manystream.svm.model import Model, count_votes
from manystream.svm.options import CACHE_SIZE, MAX_CLASSES, TRAINING
from manystream.svm.parameters import Parameters, count_pairs
from manystream.svm.probability import fit_sigmoids
from manystream.svm.solver import Solutions, Solver

KERNELS_WITHOUT_GAMMA = ("linear", "precomputed")
_PROBABILITY_FOLDS = 5


class Fitted(NamedTuple):
    """A model, with figures from its training."""

    model: Model
    support: np.ndarray  # the training rows that are support vectors
    objectives: np.ndarray  # [pair]
    steps: np.ndarray  # [pair]
    bounded: np.ndarray  # [pair]: how many α are at their upper bound
    converged: bool


class _Weights(NamedTuple):
    """The β that are not zero, as coordinates in a matrix [decision value, training sample]."""

    rows: np.ndarray
    samples: np.ndarray
    beta: np.ndarray

    @classmethod
    def of(cls, solutions: Solutions, variant: int, first_row: int = 0) -> "_Weights":
        beta = solutions.beta[:, variant]
        pairs, variables = beta.nonzero()
        return cls(first_row + solutions.pairs[pairs], solutions.ids[pairs, variables], beta[pairs, variables])


def resolve_gamma(x: Matrix, gamma: Any) -> float:
    """Return gamma as a number. It may be given as "scale", 1 / (features · variance), or "auto", 1 / features."""
    features = max(1, x.shape[1])
    if gamma == "auto":
        return 1 / features
    if gamma == "scale":
        spread = features * variance(x)
        return 1 / spread if spread else 1.0
    if isinstance(gamma, str) or not 0 <= gamma < np.inf:
        raise OptionError(f"gamma cannot be {gamma!r}; give a number from 0 up, scale or auto")
    return float(gamma)


def reachable_tolerance(tolerance: Any) -> Any:
    """Clip a tolerance to the solver's range, since LIBSVM and scikit-learn take any number above 0.

    Anything else is returned as it is, for the check of the options to refuse.
    """
    *_, lowest, highest = TRAINING["tolerance"]
    is_positive = isinstance(tolerance, Real) and float(tolerance) > 0
    return min(max(tolerance, lowest), highest) if is_positive else tolerance


def class_factors(classes: np.ndarray, labels: np.ndarray, weights: np.ndarray, class_weight: object) -> np.ndarray:
    """Return a factor of C for each class. `class_weight` is None, "balanced", or a mapping from class to factor."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(labels, weights, len(classes))
        return totals.sum() / len(classes) / np.where(totals > 0, totals, np.inf)
    if not isinstance(class_weight, Mapping):
        raise OptionError(f"the class weights cannot be {class_weight!r}; give balanced, or a weight for some classes")
    names = classes.tolist()
    unknown = class_weight.keys() - set(names)
    covers_all_classes = class_weight.keys() >= set(names)
    if unknown and not covers_all_classes:
        raise OptionError(f"there is a weight for {unknown.pop()!r}, which is no class; correct or remove it")
    return np.array([class_weight.get(name, 1.0) for name in names], float)


@dataclass
class Task:
    """Training samples, with the options for fitting them."""

    x: Matrix
    labels: np.ndarray  # [sample]: an index into `classes`
    classes: np.ndarray
    weights: np.ndarray  # [sample]: a factor of C
    options: Mapping[str, Any]  # checked `TrainOptions`, and perhaps "allow_one_class"
    progress: Progress
    kernel_columns: np.ndarray | None = None  # [sample]: its column in a precomputed kernel, if not its row number

    def __post_init__(self) -> None:
        if not (np.isfinite(self.weights).all() and self.weights.min() >= 0):
            raise DataError("a weight is negative or not finite; give numbers from 0 up")
        present_classes = len(np.unique(self.labels[self.weights > 0]))
        is_allowed_single_class = len(self.classes) == 1 and self.options.get("allow_one_class")
        if present_classes < 2 and not is_allowed_single_class:
            problem = "only one class" if present_classes else "no class, for every sample weight is zero"
            raise DataError(f"the samples have {problem}; give two or more classes, with weights above zero")
        if len(self.classes) > MAX_CLASSES:
            raise DataError(
                f"there are {len(self.classes):,} classes; check the labels, or give {MAX_CLASSES:,} at most"
            )
        self._has_warned = False

    def fit(self, kernel: KernelFunction, c: float) -> Fitted:
        """Train a model on all the samples."""
        pair_count = count_pairs(len(self.classes))
        costs = c * self.weights[None]
        bounds = np.append(costs[0], 0)  # the last entry is for the padding
        folds = self._assign_folds(_PROBABILITY_FOLDS)
        sigmoids = None
        if self.options.get("probability"):
            # Variant 0 is the model itself, and variant 1 + f leaves out fold f.
            costs = costs * (folds != np.arange(-1, _PROBABILITY_FOLDS)[:, None])
            sigmoids = np.zeros((pair_count, 2))
        held_out_variant = 1 + np.append(folds, 0)

        weights = []
        intercepts = np.zeros(pair_count)
        objectives = np.zeros(pair_count)
        steps = np.zeros(pair_count, np.int64)
        bounded = np.zeros(pair_count, np.int64)
        converged = True
        for solutions in self._solve(kernel, costs):
            pairs = solutions.pairs
            is_active = bounds[solutions.ids] > 0
            weights.append(_Weights.of(solutions, variant=0))
            intercepts[pairs] = solutions.intercepts[:, 0]
            objectives[pairs] = solutions.objectives[:, 0]
            steps[pairs] = solutions.steps[:, 0]
            bounded[pairs] = ((np.abs(solutions.beta[:, 0]) == bounds[solutions.ids]) & is_active).sum(axis=1)
            converged &= bool(solutions.converged[:, 0].all())
            if sigmoids is not None:
                variants = held_out_variant[solutions.ids][:, None]
                held_out_decisions = np.take_along_axis(solutions.decisions, variants, axis=1)[:, 0]
                sigmoids[pairs] = fit_sigmoids(held_out_decisions, solutions.signs * is_active)
        model, support = self._build_model(kernel, weights, intercepts, sigmoids)
        return Fitted(model, support, objectives, steps, bounded, converged)

    def cross_validate(self, kernel: KernelFunction, c_values: Sequence[float], fold_count: int) -> np.ndarray:
        """Return the accuracy for each value of C. All folds and all values are solved together."""
        if len(self.classes) == 1:
            return np.ones(len(c_values))
        sample_count = len(self.labels)
        pair_count = count_pairs(len(self.classes))
        fold_count = min(fold_count, sample_count)
        folds = self._assign_folds(fold_count)
        fold_weights = self.weights * (folds != np.arange(fold_count)[:, None])
        costs = fold_weights[:, None] * np.array(c_values)[:, None]  # [fold, C, sample]

        # Each fold gets one model, whose decision values are those of every C, one after another.
        weights: list[list[_Weights]] = [[] for _ in range(fold_count)]
        intercepts = np.zeros((fold_count, len(c_values), pair_count))
        for solutions in self._solve(kernel, costs.reshape(-1, sample_count)):
            intercepts[..., solutions.pairs] = solutions.intercepts.T.reshape(fold_count, len(c_values), -1)
            for variant, (fold, c_index) in enumerate(np.ndindex(fold_count, len(c_values))):
                weights[fold].append(_Weights.of(solutions, variant, first_row=c_index * pair_count))

        def winners(decisions: np.ndarray) -> np.ndarray:
            votes = count_votes(decisions.reshape(-1, pair_count), len(self.classes))
            return votes.argmax(axis=1).reshape(-1, len(c_values))

        correct = np.zeros(len(c_values))
        for fold in range(fold_count):
            model, _ = self._build_model(kernel, weights[fold], intercepts[fold].ravel())
            rows = np.flatnonzero(folds == fold)
            correct += (model._map_decisions(self.x[rows], winners) == self.labels[rows, None]).sum(axis=0)
        return correct / sample_count

    def _assign_folds(self, fold_count: int) -> np.ndarray:
        """Return a random fold for each sample, with each class spread evenly over the folds."""
        shuffled = np.random.default_rng(self.options.get("seed", 0)).permutation(len(self.labels))
        by_class = shuffled[self.labels[shuffled].argsort(kind="stable")]
        return by_class.argsort() % fold_count

    def _make_gram(self, kernel: KernelFunction, variant_count: int) -> Gram | PrecomputedGram:
        sample_count = len(self.labels)
        # A guess at the work: each variant needs a quarter of the kernel matrix.
        work = variant_count * sample_count * (self.x.size + KERNEL_VALUE_WORK * sample_count) / 4
        device = devices_for(self.options.get("device", "auto"), self.options.get("threads"), work)[0]
        if kernel.name == "precomputed":
            columns = np.arange(sample_count) if self.kernel_columns is None else self.kernel_columns
            return PrecomputedGram(device, self.x, columns)
        return Gram(device, self.x, kernel, self.options.get("precision", "auto"))

    def _solve(self, kernel: KernelFunction, costs: np.ndarray) -> Iterator[Solutions]:
        """Yield the solutions for costs [variant, sample]. With only one class, there are none."""
        if len(self.classes) == 1:
            return
        gram = self._make_gram(kernel, len(costs))
        max_steps = self.options.get("max_iterations", max(10**7, 100 * len(self.labels)))
        cache_bytes = self.options.get("cache_size", CACHE_SIZE) * 2**20
        solver = Solver(gram, self.labels, self.options.get("tolerance", 1e-3), max_steps, cache_bytes)

        def report(share: float) -> None:
            self.progress.update(share, f"solving in {gram.precision}")

        for solutions in solver.solve(costs, report):
            if not solutions.converged.all() and not self._has_warned:
                self._has_warned = True
                _warn_of_no_convergence(max_steps)
            yield solutions

    def _build_model(
        self,
        kernel: KernelFunction,
        weights: list[_Weights],
        intercepts: np.ndarray,
        sigmoids: np.ndarray | None = None,
    ) -> tuple[Model, np.ndarray]:
        """Return a model with a decision value for each intercept, and the training rows of its support vectors."""
        sample_count = len(self.labels)
        empty = _Weights(np.zeros(0, int), np.zeros(0, int), np.zeros(0))
        rows, samples, beta = map(np.concatenate, zip(*(weights or [empty]), strict=True))
        # These keys sort the support vectors by class, and then by row.
        keys, columns = np.unique(self.labels[samples] * sample_count + samples, return_inverse=True)
        support = keys % sample_count
        if kernel.name != "precomputed":
            vectors = self.x[support].astype(float, copy=False)
        elif self.kernel_columns is None:
            vectors = support[:, None]
        else:
            vectors = self.kernel_columns[support][:, None]
        parameters = Parameters(
            kernel=kernel,
            classes=self.classes,
            counts=np.bincount(self.labels[support], minlength=len(self.classes)),
            vectors=vectors,
            weights=sparse.csr_array((beta, (rows, columns)), (len(intercepts), len(support))),
            intercepts=intercepts,
            sigmoids=sigmoids,
            features=self.x.shape[1],
            precision=self.options.get("precision", "auto"),
        )
        return Model(parameters, self.options.get("device", "auto"), self.options.get("threads")), support


def _warn_of_no_convergence(max_steps: int) -> None:
    from sklearn.exceptions import ConvergenceWarning

    limit = counted(max_steps, "iteration")
    message = f"training did not converge in {limit}; scale the features, lower C, or allow more iterations"
    warnings.warn(message, ConvergenceWarning, stacklevel=5)  # the caller of `SVC.fit`
