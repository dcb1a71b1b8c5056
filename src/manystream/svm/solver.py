"""Solve many two-class problems side by side, by decomposition. `kernels.smo` states the problem and its symbols.

There is a problem for each pair of classes and each variant, where a variant is a fold or a value of C. A round picks
each problem's working set, solves it by SMO on the set's small kernel matrix, and then brings the whole gradient up to
date. That needs full rows of the kernel matrix only for the variables that moved.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from manystream.kernels import Array, padded
from manystream.kernels.smo import BETA, GRADIENT, HIGH, HUGE, LOW
from manystream.kernels.sparse import starts_of
from manystream.runtime.errors import DataError
from manystream.runtime.settings import setting
from manystream.svm.cache import RowCache
from manystream.svm.gram import Gram, PrecomputedGram, padded_ids, parallel_if_large

_MAX_WORKING_SET = 1024
_TIGHTENING = 0.02  # a round takes the working set's violation down to this share of the problem's
_INITIAL_VIOLATION = 2  # at β = 0, g is +1 for one class and −1 for the other
_STEPS_PER_ROUND = 50_000
_VARIABLES_PER_BATCH = 1 << 22
_MIN_CACHED_ROWS = 64
_SMO_WORK_PER_VALUE = 50  # multiplications that take as long as SMO does, for each value of its kernel matrix
# The values in all the small kernel matrices that are held at once.
_MATRIX_VALUES_ON_CPU = 1 << 20
_MATRIX_VALUES_ON_GPU = 1 << 27

# Whether a variable stays for the next round, and in which half of the working set.
_NOT_KEPT, _KEPT_AS_RISING, _KEPT_AS_FALLING = range(3)


class Solutions(NamedTuple):
    """The results for some pairs of classes. A variable that is padding has the number of samples as its id."""

    pairs: np.ndarray  # [pair]: the index among all pairs
    ids: np.ndarray  # [pair, variable]: the sample
    signs: np.ndarray  # [pair, variable]: +1 for the pair's first class, and −1 for its second
    beta: np.ndarray  # [pair, variant, variable]
    decisions: np.ndarray  # [pair, variant, variable]
    intercepts: np.ndarray  # [pair, variant], as are the rest
    objectives: np.ndarray  # ½ α Q α − Σ α
    steps: np.ndarray
    converged: np.ndarray


class _Batch:
    """The state of the problems that are solved together, in arrays [problem, variable].

    A problem's variables are the samples of its first class, and from `second_starts` on, those of its second.
    """

    gradient: Array  # g, on the device

    def __init__(self, classes: np.ndarray, second_starts: np.ndarray, ids: np.ndarray, costs: np.ndarray) -> None:
        """`costs` is [variant, sample]. The other arguments have a row for each pair of classes."""
        self.variant_count = len(costs)
        self.classes = classes.repeat(self.variant_count, axis=0)
        self.second_starts = second_starts.repeat(self.variant_count)
        self.ids = ids.repeat(self.variant_count, axis=0)
        self.problem_count, self.width = self.ids.shape
        self.signs = np.where(np.arange(self.width) < self.second_starts[:, None], 1.0, -1.0)
        bounds = self.signs * costs[:, ids].swapaxes(0, 1).reshape(self.ids.shape)
        self.low = np.minimum(bounds, 0)
        self.high = np.maximum(bounds, 0)
        self.beta = np.zeros(bounds.shape)
        self.kept = np.full(bounds.shape, _NOT_KEPT, np.int8)
        self.steps = np.zeros(self.problem_count, np.int64)
        self.violations = np.zeros(self.problem_count)  # of the optimality conditions

    def slopes(self, g: np.ndarray, problems: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return g where β can rise, and −g where it can fall. Both are −HUGE elsewhere."""
        beta = self.beta[problems]
        g = g[problems]
        return np.where(beta < self.high[problems], g, -HUGE), np.where(beta > self.low[problems], -g, -HUGE)

    def intercepts(self, g: np.ndarray) -> np.ndarray:
        """Return the mean g of each problem's free variables, or else the middle of the range that the others allow."""
        rising, falling = self.slopes(g, np.arange(self.problem_count))
        lowest = rising.max(axis=1)
        highest = -falling.max(axis=1)
        has_lowest = lowest != -HUGE
        has_highest = highest != HUGE
        middle = np.select([~has_lowest, ~has_highest], [highest, lowest], (lowest + highest) / 2)
        middle[~has_lowest & ~has_highest] = 0
        is_free = (self.low < self.beta) & (self.beta < self.high)
        free_counts = is_free.sum(axis=1)
        free_means = (g * is_free).sum(axis=1) / np.maximum(free_counts, 1)
        return np.where(free_counts > 0, free_means, middle)

    def keep_free(self, problems: np.ndarray, working_sets: np.ndarray, states: np.ndarray) -> None:
        """Mark free variables to stay for the next round, since rounds would otherwise undo each other's work.

        Up to half of a working set stays, and variables that were new in this round come first.
        """
        is_free = (states[:, LOW] < states[:, BETA]) & (states[:, BETA] < states[:, HIGH])
        was_kept = self.kept[problems[:, None], working_sets] != _NOT_KEPT
        half = working_sets.shape[1] // 2
        order = np.lexsort((was_kept, ~is_free), axis=1)[:, :half]
        alternating = np.resize([_KEPT_AS_RISING, _KEPT_AS_FALLING], half)
        marks = np.where(np.take_along_axis(is_free, order, axis=1), alternating, _NOT_KEPT)
        self.kept[problems] = _NOT_KEPT
        self.kept[problems[:, None], np.take_along_axis(working_sets, order, axis=1)] = marks

    def solutions(self, pairs: np.ndarray, g: np.ndarray, tolerance: float) -> Solutions:
        """Return the results, given the final gradient in main memory."""

        def by_variant(array: np.ndarray) -> np.ndarray:
            return array.reshape(len(pairs), self.variant_count, *array.shape[1:])

        intercepts = self.intercepts(g)
        return Solutions(
            pairs=pairs,
            ids=self.ids[:: self.variant_count],
            signs=self.signs[:: self.variant_count],
            beta=by_variant(self.beta),
            decisions=by_variant(self.signs - g + intercepts[:, None]),
            intercepts=by_variant(intercepts),
            objectives=by_variant(-0.5 * (self.beta * (self.signs + g)).sum(axis=1)),
            steps=by_variant(self.steps),
            converged=by_variant(self.violations < tolerance),
        )


def _pick_working_sets(rising: np.ndarray, falling: np.ndarray, kept: np.ndarray, size: int) -> np.ndarray:
    """Return [problem, size] variables: those that are `kept`, and the steepest in each direction.

    This overwrites `rising` and `falling`.
    """
    half = size // 2
    rising[kept == _KEPT_AS_RISING] = HUGE
    falling[kept == _KEPT_AS_FALLING] = HUGE
    to_raise = rising.argpartition(-half, axis=1)[:, -half:]
    np.put_along_axis(falling, to_raise, -np.inf, axis=1)  # so that none is picked twice
    to_lower = falling.argpartition(-half, axis=1)[:, -half:]
    return np.sort(np.hstack([to_raise, to_lower]), axis=1)


class Solver:
    """Solves the problems of all pairs of classes, in the order (0, 1), (0, 2), ... (1, 2), ...

    `labels` holds each sample's class, counting from 0. `max_steps` applies to each problem.
    """

    def __init__(
        self, gram: Gram | PrecomputedGram, labels: np.ndarray, tolerance: float, max_steps: int, cache_bytes: float
    ) -> None:
        self._gram = gram
        self._device = gram.device
        self._tolerance = tolerance
        self._max_steps = max_steps
        self._cache_bytes = cache_bytes
        self._sample_count = len(labels)
        by_class = np.split(labels.argsort(kind="stable"), np.bincount(labels).cumsum()[:-1])
        # The samples are shuffled, because the first working set is whatever comes first.
        self._class_samples = [padded_ids(np.random.default_rng(0).permutation(ids), len(labels)) for ids in by_class]
        self._class_widths = np.array([len(ids) for ids in self._class_samples])
        self._pair_classes = np.transpose(np.triu_indices(len(by_class), 1))
        self._set_size = self._working_set_size()
        self._caches: dict[int, RowCache] = {}  # by class
        self._matrix_buffer = self._device.zeros(0, gram.dtype)

    def _working_set_size(self) -> int:
        """Return the largest size on a GPU. On a CPU, return an eighth of the largest problem, within limits."""
        if self._device.kind == "gpu":
            return _MAX_WORKING_SET
        largest_problem = int(np.sort(self._class_widths)[-2:].sum())
        eighth = padded(largest_problem // 8, 32)
        return min(max(eighth, setting("svm.least-working-set")), _MAX_WORKING_SET)

    def solve(self, costs: np.ndarray, report: Callable[[float], None]) -> Iterator[Solutions]:
        """Yield the solutions in batches, largest problems first, and `report` the share of the work that is done.

        costs[variant, sample] is the bound on α. A sample that is held out has 0, and still gets a decision value.
        """
        costs = np.pad(costs, ((0, 0), (0, 1)))  # a last column for the padding
        pair_widths = self._class_widths[self._pair_classes].sum(axis=1)
        order = (-pair_widths).argsort(kind="stable")
        self._ensure_accuracy(np.full((1, 1), min(costs.max(), 1)))
        done = 0
        while done < len(order):
            variables_per_pair = pair_widths[order[done]] * len(costs)
            pairs = order[done : done + max(1, _VARIABLES_PER_BATCH // variables_per_pair)]
            batch = self._make_batch(pairs, costs)
            for _ in self._run_rounds(batch):
                report((done + self._progress(batch) * len(pairs)) / len(order))
            done += len(pairs)
            yield batch.solutions(pairs, self._device.get(batch.gradient), self._tolerance)

    def _make_batch(self, pairs: np.ndarray, costs: np.ndarray) -> _Batch:
        classes = self._pair_classes[pairs]
        first_widths, second_widths = self._class_widths[classes].T[..., None]
        first_starts, second_starts = starts_of(self._class_widths)[classes].T[..., None]
        widths = first_widths + second_widths
        variables = np.arange(widths.max())
        positions = np.where(variables < first_widths, first_starts, second_starts - first_widths) + variables
        samples = np.concatenate(self._class_samples).take(positions, mode="clip")
        ids = np.where(variables < widths, samples, np.int32(self._sample_count))
        return _Batch(classes, first_widths[:, 0], ids, costs)

    def _progress(self, batch: _Batch) -> float:
        """Return how far the violations have fallen towards the tolerance, from 0 to 1 on a logarithmic scale."""
        fallen = np.log(_INITIAL_VIOLATION / batch.violations.clip(self._tolerance, _INITIAL_VIOLATION))
        return fallen.mean() / np.log(max(_INITIAL_VIOLATION / self._tolerance, 2))

    def _ensure_accuracy(self, beta: np.ndarray) -> bool:
        """Raise the kernel's precision if this β needs it. If it changes, drop the cached rows and return True."""
        length = np.sqrt(np.einsum("ij,ij->i", beta, beta).max())
        largest = max(beta.max(), -beta.min())
        has_changed = self._gram.ensure_accuracy(length, largest, self._tolerance)
        if has_changed:
            self._caches = {}
            self._matrix_buffer = self._device.zeros(0, self._gram.dtype)
        return has_changed

    def _run_rounds(self, batch: _Batch) -> Iterator[None]:
        """Optimise the batch in place, and yield whenever its violations have been measured."""
        device = self._device
        is_small = batch.width <= 2 * self._set_size  # the working set is then the whole problem
        problems = np.arange(batch.problem_count)  # those that have not finished
        batch.gradient = device.put(batch.signs.copy())
        while True:
            g = device.get(batch.gradient)
            if not np.isfinite(g).all():
                raise DataError("the kernel's values overflow; scale the features, or lower gamma or the degree")
            rising, falling = batch.slopes(g, problems)
            violations = rising.max(axis=1) + falling.max(axis=1)
            batch.violations[problems] = violations
            yield
            is_unfinished = (violations >= self._tolerance) & (batch.steps[problems] < self._max_steps)
            problems = problems[is_unfinished]
            if not len(problems):
                return

            if is_small:
                working_sets = np.tile(np.arange(batch.width), (len(problems), 1))
                tolerances = np.full(len(problems), self._tolerance, float)
            else:
                kept = batch.kept[problems]
                working_sets = _pick_working_sets(rising[is_unfinished], falling[is_unfinished], kept, self._set_size)
                tolerances = np.maximum(violations[is_unfinished] * _TIGHTENING, self._tolerance)
            states, moves = self._optimise(batch, g, problems, working_sets, tolerances)

            if self._ensure_accuracy(batch.beta):
                # The gradient is computed afresh in the new precision, and finished problems may have to go on.
                problems = np.arange(batch.problem_count)
                batch.gradient = device.put(batch.signs.copy())
                self._update_gradient(batch, problems, batch.ids, batch.beta)
            elif is_small:
                batch.gradient[device.put(problems)] = device.put(states[:, GRADIENT])
            else:
                self._update_gradient(batch, problems, batch.ids[problems[:, None], working_sets], moves)
                batch.keep_free(problems, working_sets, states)

    def _optimise(
        self, batch: _Batch, g: np.ndarray, problems: np.ndarray, working_sets: np.ndarray, tolerances: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Optimise the batch's β within the working sets. Return SMO's final states, and the change in β."""
        chosen = problems[:, None], working_sets
        states = np.stack([batch.beta[chosen], g[chosen], batch.low[chosen], batch.high[chosen]], axis=1)
        max_steps = np.minimum(self._max_steps - batch.steps[problems], _STEPS_PER_ROUND)
        states, steps = self._run_smo(batch.ids[chosen], states, tolerances, max_steps)
        moves = states[:, BETA] - batch.beta[chosen]
        batch.beta[chosen] = states[:, BETA]
        batch.steps[problems] += steps
        return states, moves

    def _run_smo(
        self, ids: np.ndarray, states: np.ndarray, tolerances: np.ndarray, steps: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Run SMO on the samples `ids` [problem, q], some problems at a time. Return the new states and the steps."""
        device = self._device
        problem_count, q = ids.shape
        states, tolerances, steps = device.put((states, tolerances, steps))
        max_values = _MATRIX_VALUES_ON_GPU if device.kind == "gpu" else _MATRIX_VALUES_ON_CPU
        group_size = min(problem_count, max(2 * device.threads, max_values // q**2))
        if len(self._matrix_buffer) < group_size * q**2:
            self._matrix_buffer = device.zeros(group_size * q**2, self._gram.dtype)
        for first in range(0, problem_count, group_size):
            group = slice(first, first + group_size)
            count = len(ids[group])
            matrices = self._matrix_buffer[: count * q**2].reshape(-1, q)
            self._gram.fill(ids[group], ids[group], matrices)
            shareable_work = _SMO_WORK_PER_VALUE * (count - 1) * q**2  # one problem always runs on one thread
            with parallel_if_large(device, shareable_work):
                device.smo.solve(matrices, states[group], tolerances[group], steps[group])
        return device.get(states), device.get(steps)

    def _update_gradient(self, batch: _Batch, problems: np.ndarray, ids: np.ndarray, moves: np.ndarray) -> None:
        """Subtract K · moves from the gradient. `ids` and `moves` have a row for each of `problems`."""
        rows, columns = moves.nonzero()
        if not len(rows):
            return
        moved_problems = problems[rows]
        samples = ids[rows, columns]
        weights = -moves[rows, columns]
        # Each move gives two terms, one for the columns of each of its problem's classes.
        first_offsets = moved_problems * batch.width
        term_offsets = np.concatenate([first_offsets, first_offsets + batch.second_starts[moved_problems]])
        term_classes = batch.classes[moved_problems].T.ravel()
        order = term_classes.argsort(kind="stable")
        for terms in np.split(order, np.flatnonzero(np.diff(term_classes[order])) + 1):
            cache = self._cache_for(term_classes[terms[0]])
            moved = terms % len(samples)
            cache.add_rows(samples[moved], weights[moved], term_offsets[terms], batch.gradient.reshape(-1))

    def _cache_for(self, label: int) -> RowCache:
        if label not in self._caches:
            affordable_rows = int(self._cache_bytes / np.dtype(self._gram.dtype).itemsize / self._class_widths.sum())
            capacity = min(self._sample_count, max(_MIN_CACHED_ROWS, affordable_rows))
            self._caches[label] = RowCache(self._gram, self._class_samples[label], capacity)
        return self._caches[label]
