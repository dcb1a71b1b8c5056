"""From checked samples to a model, or to cross-validated accuracies. The estimator and the commands share this."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from manystream.runtime.errors import DataError, OptionError
from manystream.runtime.progress import Progress
from manystream.svm.features import Matrix, variance
from manystream.svm.gram import GivenGram, Gram, KernelFunction, devices_for
from manystream.svm.model import Model, votes_of
from manystream.svm.options import CACHE_SIZE, MAX_CLASSES, TRAINING
from manystream.svm.probability import fit_sigmoids
from manystream.svm.solver import Solved, Solver

_PROBABILITY_FOLDS = 5
Entries = tuple[np.ndarray, np.ndarray, np.ndarray]  # the problem, sample and β of each support vector


class Fitted(NamedTuple):
    """Arrays have an entry for each pair of classes."""

    model: Model
    support: np.ndarray  # the rows of the support vectors
    objectives: np.ndarray
    steps: np.ndarray
    bounded: np.ndarray  # how many α are at their limit
    converged: bool


def _entries(solved: Solved, variant: int, offset: int) -> Entries:
    rows, places = solved.beta[:, variant].nonzero()
    return offset + solved.pairs[rows], solved.ids[rows, places], solved.beta[rows, variant, places]


def gamma_for(x: Matrix, gamma: Any) -> float:
    if gamma in ("scale", "auto"):
        return 1 / (max(1, x.shape[1]) * (variance(x) if gamma == "scale" else 1) or 1)
    if isinstance(gamma, str) or not 0 <= gamma < np.inf:
        raise OptionError(f"gamma cannot be {gamma!r}; give a number from 0 up, scale or auto")
    return float(gamma)


def reachable_tolerance(tolerance: Any) -> Any:
    """Bring a peer's tolerance, which may be any number above 0, into the solver's range."""
    *_, least, most = TRAINING["tolerance"]
    return min(max(tolerance, least), most) if isinstance(tolerance, Real) and float(tolerance) > 0 else tolerance


def class_factors(classes: np.ndarray, labels: np.ndarray, weights: np.ndarray, given: Any) -> np.ndarray:
    totals = np.bincount(labels, weights, len(classes))
    if isinstance(given, str) and given == "balanced":
        return totals.sum() / len(classes) / np.where(totals > 0, totals, np.inf)
    if not isinstance(given := {} if given is None else given, Mapping):
        raise OptionError(f"the class weights cannot be {given!r}; give balanced, or a weight for some classes")
    if (unknown := given.keys() - set(classes.tolist())) and not given.keys() >= set(classes.tolist()):
        raise OptionError(f"there is a weight for {unknown.pop()!r}, which is no class; correct or remove it")
    return np.array([given.get(own, 1.0) for own in classes.tolist()], float)


@dataclass
class Task:
    """`labels` are places in `classes`. `weights` are factors of C. `columns` are for a precomputed kernel."""

    x: Matrix
    labels: np.ndarray
    classes: np.ndarray
    weights: np.ndarray
    options: Mapping[str, Any]
    progress: Progress
    columns: np.ndarray | None = None

    def __post_init__(self) -> None:
        if not (np.isfinite(self.weights).all() and self.weights.min() >= 0):
            raise DataError("a weight is negative or not finite; give numbers from 0 up")
        present = len(np.unique(self.labels[self.weights > 0]))
        if present < 2 and not (len(self.classes) == 1 and self.options.get("allow_one_class")):
            what = "only one class" if present else "no class, for every sample weight is zero"
            raise DataError(f"the samples have {what}; give two or more classes, with weights above zero")
        if len(self.classes) > MAX_CLASSES:
            raise DataError(
                f"there are {len(self.classes):,} classes; check the labels, or give {MAX_CLASSES:,} at most"
            )
        self._has_warned = False

    def _solved(self, kernel: KernelFunction, costs: np.ndarray) -> Iterator[Solved]:
        given, samples = self.options, len(self.labels)
        work = len(costs) * samples * (self.x.size + 100 * samples) / 4
        device = devices_for(given.get("device", "auto"), given.get("threads"), work)[0]
        if kernel.name == "precomputed":
            gram: Any = GivenGram(device, self.x, np.arange(samples) if self.columns is None else self.columns)
        else:
            gram = Gram(device, self.x, kernel, given.get("precision", "auto"))
        most, cache = given.get("max_iterations", max(10**7, 100 * samples)), given.get("cache_size", CACHE_SIZE)
        solver = Solver(gram, self.labels, given.get("tolerance", 1e-3), most, cache * 2**20)
        for solved in solver.solve(costs, lambda share: self.progress.update(share, f"solving in {gram.precision}")):
            if not solved.converged.all() and not self._has_warned:
                from sklearn.exceptions import ConvergenceWarning

                self._has_warned, remedy = True, "scale the features, lower C, or allow more iterations"
                warnings.warn(f"training did not converge in {most:,} iterations; {remedy}", ConvergenceWarning, 4)
            yield solved

    def _folds(self, count: int) -> np.ndarray:
        """Each class is dealt out evenly."""
        order = np.random.default_rng(self.options.get("seed", 0)).permutation(len(self.labels))
        return order[self.labels[order].argsort(kind="stable")].argsort() % count

    def _machine(
        self, kernel: KernelFunction, entries: list[Entries], intercepts: np.ndarray
    ) -> tuple[Model, np.ndarray]:
        """With a decision value for each intercept. Also the rows of its support vectors."""
        problems, ids, beta = map(np.concatenate, zip(*entries, strict=True))
        support, places = np.unique(self.labels[ids] * len(self.labels) + ids, return_inverse=True)
        support %= len(self.labels)
        if kernel.name == "precomputed":
            vectors = (support if self.columns is None else self.columns[support])[:, None]
        else:
            vectors = self.x[support].astype(float, copy=False)
        counts = np.bincount(self.labels[support], minlength=len(self.classes))
        weights = sparse.csr_array((beta, (problems, places)), (len(intercepts), len(support)))
        model = Model(kernel, self.classes, counts, vectors, weights, intercepts, None)
        model.features, model.precision = self.x.shape[1], self.options.get("precision", "auto")
        model.device, model.threads = self.options.get("device", "auto"), self.options.get("threads")
        return model, support

    def cross_validate(self, kernel: KernelFunction, cs: Sequence[float], count: int) -> np.ndarray:
        """The accuracy for each C. All folds and all C are solved together."""
        if len(self.classes) == 1:
            return np.ones(len(cs))
        count, classes = min(count, len(self.labels)), len(self.classes)
        folds, pairs, right = self._folds(count), classes * (classes - 1) // 2, np.zeros(len(cs))
        costs = (self.weights * (folds != np.arange(count)[:, None]))[:, None] * np.array(cs)[:, None]
        entries, intercepts = [list[Entries]() for _ in range(count)], np.zeros((count, len(cs), pairs))
        for solved in self._solved(kernel, costs.reshape(-1, len(folds))):
            intercepts[..., solved.pairs] = solved.intercepts.T.reshape(count, len(cs), -1)
            for variant, (fold, at) in enumerate(np.ndindex(count, len(cs))):
                entries[fold].append(_entries(solved, variant, at * pairs))

        def winners(decisions: np.ndarray) -> np.ndarray:
            return votes_of(decisions.reshape(-1, pairs), classes).argmax(axis=1).reshape(-1, len(cs))

        for fold, own in enumerate(entries):
            model, rows = self._machine(kernel, own, intercepts[fold].ravel())[0], np.flatnonzero(folds == fold)
            right += (model._in_blocks(self.x[rows], winners) == self.labels[rows, None]).sum(axis=0)
        return right / len(folds)

    def _constant(self, kernel: KernelFunction) -> Fitted:
        """Return a machine for one class, which has no pairs to decide and no support vectors."""
        nothing = np.zeros(0, int)
        model, support = self._machine(kernel, [(nothing, nothing, np.zeros(0))], np.zeros(0))
        model._sigmoids = np.zeros((0, 2)) if self.options.get("probability") else None
        return Fitted(model, support, np.zeros(0), nothing, nothing, True)

    def fit(self, kernel: KernelFunction, c: float) -> Fitted:
        if len(self.classes) == 1:
            return self._constant(kernel)
        folds, costs, entries, parts = np.append(self._folds(_PROBABILITY_FOLDS), 0), c * self.weights[None], [], []
        if probability := self.options.get("probability"):
            costs = costs * (folds[:-1] != np.arange(-1, _PROBABILITY_FOLDS)[:, None])
        for solved in self._solved(kernel, costs):
            limits, sigmoids = np.append(costs[0], 0)[solved.ids], np.zeros((len(solved.pairs), 2))
            if probability:
                held_out = np.take_along_axis(solved.decisions, 1 + folds[solved.ids][:, None], axis=1)[:, 0]
                sigmoids = fit_sigmoids(held_out, solved.signs * (limits > 0))
            bounded = ((np.abs(solved.beta[:, 0]) == limits) & (limits > 0)).sum(axis=1)
            entries.append(_entries(solved, 0, 0))
            parts.append((solved.pairs, sigmoids, bounded, *(own[:, 0] for own in solved[-4:])))
        order, *by_pair = map(np.concatenate, zip(*parts, strict=True))
        sigmoids, bounded, intercepts, objectives, steps, converged = (own[order.argsort()] for own in by_pair)
        model, support = self._machine(kernel, entries, intercepts)
        model._sigmoids = sigmoids if probability else None
        return Fitted(model, support, objectives, steps, bounded, bool(converged.all()))
