"""Many two-class problems in step, by decomposition. kernels/smo states the problem.

A round picks each problem's working set, solves it by SMO on its own small kernel matrix, and then brings the whole
gradient up to date. That needs long kernel rows only for the variables that moved.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from manystream.kernels import padded
from manystream.kernels.smo import FAR
from manystream.kernels.sparse import starts_of
from manystream.runtime.errors import DataError
from manystream.runtime.settings import setting
from manystream.svm.cache import RowCache
from manystream.svm.gram import GivenGram, Gram, launch, padded_ids

_LARGEST_SET = 1024  # on a CPU it is an eighth of the problem, if that is less
_TIGHTENING = 0.02  # a round takes the working set's violation down to this share of the problem's
_STEPS_A_ROUND, _VARIABLES_A_BATCH, _FEWEST_ROWS = 50_000, 1 << 22, 64


class Solved(NamedTuple):
    """Arrays are [pair, variant, ...]. A sample that is padding has the number of samples as its id."""

    pairs: np.ndarray
    ids: np.ndarray  # [pair, variable]
    signs: np.ndarray  # [pair, variable]: +1 for the pair's first class
    beta: np.ndarray
    decisions: np.ndarray
    intercepts: np.ndarray
    objectives: np.ndarray  # ½ α Q α − Σ α
    steps: np.ndarray
    converged: np.ndarray


class _Batch:
    """A row for each problem: the first class's samples, and from `middles` on the second's."""

    def __init__(self, classes: np.ndarray, middles: np.ndarray, ids: np.ndarray, costs: np.ndarray) -> None:
        self.classes, self.middles, self.ids = (own.repeat(len(costs), axis=0) for own in (classes, middles, ids))
        self.signs = np.where(np.arange(ids.shape[1]) < self.middles[:, None], 1.0, -1.0)
        bounds = self.signs * costs[:, ids].swapaxes(0, 1).reshape(self.ids.shape)
        self.low, self.high, self.beta = np.minimum(bounds, 0), np.maximum(bounds, 0), np.zeros(bounds.shape)
        self.kept, self.steps = np.zeros(bounds.shape, np.int8), np.zeros(len(bounds), np.int64)

    def violations(self, g: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """g where β can rise, and −g where it can fall."""
        beta, own = self.beta[rows], g[rows]
        return np.where(beta < self.high[rows], own, -FAR), np.where(beta > self.low[rows], -own, -FAR)

    def intercepts(self, g: np.ndarray) -> np.ndarray:
        """The mean g of the free variables; with none, the middle of the range that the others leave."""
        top, bottom = (own.max(axis=1) for own in self.violations(g, np.arange(len(g))))
        middle = np.where(top == -FAR, -bottom, np.where(bottom == -FAR, top, (top - bottom) / 2)) * (
            top + bottom > -2 * FAR
        )
        free = (self.low < self.beta) & (self.beta < self.high)
        return np.where(free.any(axis=1), (g * free).sum(axis=1) / np.maximum(free.sum(axis=1), 1), middle)


def _working_sets(rising: np.ndarray, falling: np.ndarray, kept: np.ndarray, size: int) -> np.ndarray:
    """The `kept` variables, and the worst of each side. Overwrites its arguments."""
    rising[kept == 1], falling[kept == 2] = FAR, FAR
    up = rising.argpartition(-size // 2, axis=1)[:, -size // 2 :]
    np.put_along_axis(falling, up, -np.inf, axis=1)
    return np.sort(np.hstack([up, falling.argpartition(-size // 2, axis=1)[:, -size // 2 :]]), axis=1)


class Solver:
    """`labels` count from 0. The pairs of classes are in the order (0, 1), (0, 2), ... (1, 2), ..."""

    def __init__(
        self, gram: Gram | GivenGram, labels: np.ndarray, tolerance: float, most_steps: int, cache_bytes: float
    ) -> None:
        self._gram, self._device, self._tolerance, self._most_steps = gram, gram.device, tolerance, most_steps
        self._samples, self._cache_bytes = len(labels), cache_bytes
        groups = np.split(labels.argsort(kind="stable"), np.bincount(labels).cumsum()[:-1])
        # Shuffled, because the first working set is whatever comes first.
        self._members = [padded_ids(np.random.default_rng(0).permutation(own), len(labels)) for own in groups]
        self._widths, self._pairs = (
            np.array(list(map(len, self._members))),
            np.transpose(np.triu_indices(len(groups), 1)),
        )
        eighth = padded(int(np.sort(self._widths)[-2:].sum()) // 8, 32)
        least = _LARGEST_SET if gram.device.kind == "gpu" else setting("svm.least-working-set")
        self._size = min(max(eighth, least), _LARGEST_SET)
        self._caches: dict[int, RowCache] = {}
        self._room = self._device.zeros(0, gram.dtype)

    def solve(self, costs: np.ndarray, report: Callable[[float], None]) -> Iterator[Solved]:
        """costs[variant, sample] bounds α. A sample that is held out has 0, and still gets its decision value."""
        costs, starts, members = np.pad(costs, ((0, 0), (0, 1))), starts_of(self._widths), np.concatenate(self._members)
        lengths = self._widths[self._pairs].sum(axis=1)
        order, done = (-lengths).argsort(kind="stable"), 0
        self._suit(np.full((1, 1), min(costs.max(), 1)))
        while done < len(order):
            columns = np.arange(lengths[order[done]])
            pairs = order[done : done + max(1, _VARIABLES_A_BATCH // (len(columns) * len(costs)))]
            classes = self._pairs[pairs]
            middles, firsts = self._widths[classes[:, :1]], starts[classes]
            places = np.where(columns < middles, firsts[:, :1], firsts[:, 1:] - middles) + columns
            ids = np.where(columns < lengths[pairs, None], members.take(places, mode="clip"), np.int32(self._samples))
            batch = _Batch(classes, middles[:, 0], ids, costs)
            for gaps in self._rounds(batch):
                share = np.log(2 / gaps.clip(self._tolerance, 2)).mean() / np.log(max(2 / self._tolerance, 2))
                report((done + share * len(pairs)) / len(order))
            g, done = self._device.get(self._g), done + len(pairs)
            intercepts, objectives = batch.intercepts(g), -0.5 * (batch.beta * (batch.signs + g)).sum(axis=1)
            decisions = batch.signs - g + intercepts[:, None]
            results = batch.beta, decisions, intercepts, objectives, batch.steps, gaps < self._tolerance
            shaped = (own.reshape(len(pairs), len(costs), *own.shape[1:]) for own in results)
            yield Solved(pairs, ids, batch.signs[:: len(costs)], *shaped)

    def _suit(self, beta: np.ndarray) -> bool:
        length = np.sqrt(np.einsum("ij,ij->i", beta, beta).max())
        if has_changed := self._gram.suit(length, max(beta.max(), -beta.min()), self._tolerance):
            self._caches, self._room = {}, self._device.zeros(0, self._gram.dtype)
        return has_changed

    def _rounds(self, batch: _Batch) -> Iterator[np.ndarray]:
        """Yields each problem's violation, and leaves the gradient in `_g`."""
        device, rows, gaps = self._device, np.arange(len(batch.ids)), np.zeros(len(batch.ids))
        self._g, is_whole = device.put(batch.signs.copy()), batch.ids.shape[1] <= 2 * self._size
        while True:
            if not np.isfinite(g := device.get(self._g)).all():
                raise DataError("the kernel's values overflow; scale the features, or lower gamma or the degree")
            rising, falling = batch.violations(g, rows)
            gaps[rows] = rising.max(axis=1) + falling.max(axis=1)
            yield gaps
            going = (gaps[rows] >= self._tolerance) & (batch.steps[rows] < self._most_steps)
            if not len(rows := rows[going]):
                return
            if is_whole:
                chosen = np.arange(g.shape[1])[None].repeat(len(rows), axis=0)
            else:
                chosen = _working_sets(rising[going], falling[going], batch.kept[rows], self._size)
            places = rows[:, None], chosen
            states = np.stack([own[places] for own in (batch.beta, g, batch.low, batch.high)], axis=1)
            tolerances = np.maximum(gaps[rows] * _TIGHTENING * (not is_whole), self._tolerance)
            steps = np.minimum(self._most_steps - batch.steps[rows], _STEPS_A_ROUND)
            states, steps = self._solve_small(batch.ids[places], states, tolerances, steps)
            moves, batch.beta[places] = states[:, 0] - batch.beta[places], states[:, 0]
            batch.steps[rows] += steps
            if self._suit(batch.beta):
                self._g, rows = device.put(batch.signs.copy()), np.arange(len(batch.ids))
                self._move(batch, rows, batch.ids, batch.beta)
            elif is_whole:
                self._g[device.put(rows)] = device.put(states[:, 1])
            else:
                self._move(batch, rows, batch.ids[places], moves)
                self._keep_free(batch, places, (states[:, 2] < states[:, 0]) & (states[:, 0] < states[:, 3]))

    def _keep_free(self, batch: _Batch, places: tuple[np.ndarray, np.ndarray], is_free: np.ndarray) -> None:
        """Up to half of a working set stays, newcomers first. Without that, rounds undo each other's work."""
        order = (2 * ~is_free + (batch.kept[places] > 0)).argsort(axis=1, kind="stable")[:, : self._size // 2]
        sides = np.take_along_axis(is_free, order, axis=1) * (1 + np.arange(order.shape[1]) % 2)
        batch.kept[places[0][:, 0]] = 0
        batch.kept[places[0], np.take_along_axis(places[1], order, axis=1)] = sides

    def _solve_small(self, ids: np.ndarray, *arguments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        device, size, (states, tolerances, steps) = self._device, ids.shape[1], self._device.put(arguments)
        together = min(len(ids), max(2 * device.threads, (1 << 27 if device.kind == "gpu" else 1 << 20) // size**2))
        if len(self._room) < together * size**2:
            self._room = device.zeros(together * size**2, self._gram.dtype)
        for first in range(0, len(ids), together):
            own = slice(first, first + together)
            matrices = self._room[: len(ids[own]) * size**2].reshape(-1, size)
            self._gram.fill(ids[own], ids[own], matrices)
            work = 50 * (len(matrices) - size) * size
            launch(device, work, device.smo.solve, matrices, states[own], tolerances[own], steps[own])
        return device.get(states), device.get(steps)

    def _move(self, batch: _Batch, rows: np.ndarray, ids: np.ndarray, moves: np.ndarray) -> None:
        """g −= K · moves, a class at a time."""
        owners, places = moves.nonzero()
        problems, points, weights = rows[owners], ids[owners, places], -moves[owners, places]
        offsets = np.concatenate([problems * batch.ids.shape[1] + own for own in (0, batch.middles[problems])])
        classes = batch.classes[problems].T.ravel()
        order = classes.argsort(kind="stable")
        capacity = int(self._cache_bytes / np.dtype(self._gram.dtype).itemsize / self._widths.sum())
        for own in np.split(order, np.flatnonzero(np.diff(classes[order])) + 1) if len(order) else []:
            if (label := classes[own[0]]) not in self._caches:
                size = min(self._samples, max(_FEWEST_ROWS, capacity))
                self._caches[label] = RowCache(self._gram, self._members[label], size)
            entries = own % len(points)
            self._caches[label].add(points[entries], weights[entries], offsets[own], self._g.reshape(-1))
