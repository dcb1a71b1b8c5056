"""Forward-backward and Viterbi for many sequences, on the kernel of linear chains."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from manystream.hmm import blocks
from manystream.hmm.batches import Batch, Layout, Workspace
from manystream.hmm.checks import RowError
from manystream.hmm.emissions import Emission, in_lanes, logarithm
from manystream.kernels import Array
from manystream.kernels.devices import Device
from manystream.kernels.pool import DevicePool, LazyMap, Stages
from manystream.kernels.sparse import NEVER, runs, starts_of

_BLOCK, _BLOCK_PER_STATE, _FEWEST_BLOCKS = 5120, 768, 12
_GPU_BLOCK, _MOST_GPU_BLOCKS = 256, 1024
_SHARE_OF_A_GPU = 0.25  # of its free memory, for observations that stay there from pass to pass


class Parameters(NamedTuple):
    start: np.ndarray  # logarithms
    transitions: np.ndarray
    emission: Emission

    @classmethod
    def of(cls, start: np.ndarray, transitions: np.ndarray, emission: Emission) -> "Parameters":
        return cls(logarithm(start), logarithm(transitions), emission)


class Counts(NamedTuple):
    starts: np.ndarray
    transitions: np.ndarray
    emitted: Any  # as the emission unpacks them


def with_infinities(logarithms: np.ndarray) -> np.ndarray:
    return np.where(logarithms > NEVER / 2, logarithms, -np.inf)


def impossible(parameters: Parameters, scores: np.ndarray, first_row: int) -> RowError:
    """Return the error for a sequence with these log densities. It names the first row that no path reaches."""
    cause = "this observation is impossible: no state that can be reached here emits it; "
    cause += "drop it, or train with it or with a prior above 1"
    reached, allowed = parameters.start > NEVER / 2, parameters.transitions > NEVER / 2
    for row, emits in enumerate(scores > NEVER / 2, first_row):
        if not (reached & emits).any():
            return RowError(row, cause)
        reached = (reached & emits) @ allowed
    return RowError(first_row, cause)


class _Pass:
    """The blocks of one pass, and what the rest of its sequence adds to each block's first and last scores."""

    def __init__(self, starts: np.ndarray, parameters: Parameters, cuts: blocks.Cuts | None) -> None:
        self.bounds, self._states, self.exits = starts, len(parameters.start), None
        self.entries = np.broadcast_to(parameters.start, (len(starts) - 1, self._states))
        self.heads = np.arange(len(starts) - 1)
        if cuts is not None:
            self.bounds = np.sort(np.concatenate([starts, cuts.places]))
            self.heads, self._later = (np.searchsorted(self.bounds, own) for own in (starts[:-1], cuts.places))
            self._steps = np.maximum(cuts.before, NEVER)[:, :, None] + parameters.transitions
            self._arriving = np.logaddexp.reduce(self._steps, axis=1)
            self.entries, exits = np.zeros((2, len(self.bounds) - 1, self._states))
            self.entries[self.heads], self.entries[self._later] = parameters.start, self._arriving
            exits[self._later - 1] = np.maximum(cuts.after, NEVER)
            self.exits = exits
        self.totals = np.zeros(len(self.bounds) - 1)

    def ends(self, batch: Batch) -> tuple[np.ndarray, np.ndarray | None]:
        return self.entries[batch.members], None if self.exits is None else self.exits[batch.members]

    def by_sequence(self) -> np.ndarray:
        return with_infinities(np.add.reduceat(self.totals, self.heads))

    def across_cuts(self, firsts: np.ndarray) -> np.ndarray | float:
        """Expected transitions, from the posteriors at each block's first step."""
        if self.exits is None:
            return 0.0
        return np.einsum("cij,cj->ij", np.exp(self._steps - self._arriving[:, None]), firsts[self._later])


class _Scored(NamedTuple):
    """A batch on a device."""

    device: Device
    batch: Batch
    x: Array
    components: Array
    scores: Array
    emission: Emission
    transitions: Array

    def run(self, kernel: str, *arguments: Any) -> None:
        getattr(self.device.chain, kernel)(self.batch.chains, self.scores, self.transitions, *arguments)

    def zeros(self, *shape: int) -> Array:
        """For each member."""
        return self.device.zeros((len(self.batch.firsts), *shape), np.float64)


class Sequences:
    """Observations, and devices. Log-likelihoods are −∞ for impossible sequences, whose other results mean nothing."""

    def __init__(self, devices: Sequence[Device], x: np.ndarray, lengths: np.ndarray, states: int) -> None:
        self._device, self._x, self._states, self.starts = devices[0], x, states, starts_of(lengths)
        self._pool, is_gpu = DevicePool("HMM", devices), devices[0].kind == "gpu"
        self._spaces = [Workspace(device, states) for device in self._pool.workers]
        self._layout: Layout | None = None
        self._resident = LazyMap(lambda own: own.put(x) if x.nbytes < _SHARE_OF_A_GPU * own.free_memory() else None)
        self._block = _GPU_BLOCK if is_gpu else max(_BLOCK, _BLOCK_PER_STATE * states)
        self._long = np.flatnonzero(lengths >= _FEWEST_BLOCKS * self._block)
        if is_gpu:  # beside enough other sequences, a long one holds nothing up
            self._long = self._long[lengths[self._long] * states > len(x) / 16]

    def scores_at(self, emission: Emission, rows: slice) -> np.ndarray:
        scores = self._spaces[0].scores(*self._device.put((emission, self._x[rows])))[1]
        return with_infinities(self._device.get(scores)[:, : self._states])

    def _each_batch(
        self, layout: Layout, parameters: Parameters, own: _Pass | Callable[[Batch], np.ndarray],
        work: Callable[[_Scored, Any], tuple[Array, ...]], by_member: list[np.ndarray], by_row: list[np.ndarray],
        sums: tuple[tuple[int, ...], ...] = (),
    ) -> list[np.ndarray]:  # fmt: skip
        """`own` may give a batch's observations. `work` returns its part of each array `by_member` and `by_row`.

        It also adds to arrays of the shapes in `sums`, whose totals are returned.
        """
        members, states, steps = self._pool.workers, self._states, in_lanes(parameters.transitions.T[:, None], NEVER)
        tables = LazyMap(lambda device: device.put((parameters.emission, steps[None])))

        def load(member: int, segment: range) -> tuple[Any, ...]:
            batches = layout.batches(members[member], segment)
            if not isinstance(own, _Pass):
                return tuple((batch, own(batch), None, None) for batch in batches)
            is_there = self._resident[members[member]] is not None
            return tuple((batch, None if is_there else self._x[batch.rows], *own.ends(batch)) for batch in batches)

        def compute(member: int, _: range, batches: tuple[Any, ...]) -> tuple[Any, ...]:
            device, parts = members[member], []
            (emission, transitions), totals = tables[device], tuple(device.zeros(shape, np.float64) for shape in sums)
            for batch, x, entries, exits in batches:
                x = cast(Array, self._resident[device])[batch.rows] if x is None else x
                components, scores = self._spaces[member].scores(emission, x)
                for rows, added in ((batch.firsts, entries), (batch.lasts, exits)):
                    if added is not None:
                        scores[rows, :states] += added
                found = work(_Scored(device, batch, x, components, scores, emission, transitions), totals)
                parts.append((batch.members, batch.rows, found))
                if device.kind != "gpu":  # now, for the next batch needs the room
                    store(*parts.pop())
            return tuple(parts), totals

        def store(members: slice, rows: slice, found: tuple[np.ndarray, ...]) -> None:
            for number, (out, part) in enumerate(zip(by_member + by_row, found, strict=True)):
                out[members if number < len(by_member) else rows] = part

        def finish(member: int, segment: range, results: tuple[Any, ...]) -> Any:
            for part in results[0]:
                store(*part)
            return results[1]

        parts = self._pool.run(layout.sizes, layout.footprints, Stages(load, compute, finish))
        return [sum(own[1:], own[0]) for own in zip(*parts, strict=True)]

    def _transfers(self, parameters: Parameters, best: bool, firsts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        def work(own: _Scored, _: Any) -> tuple[Array]:
            own.run("transfers", best, matrices := own.zeros(self._states, self._states))
            return (matrices,)

        def observations(batch: Batch) -> np.ndarray:
            return self._x[runs(firsts[batch.members], lengths[batch.members])]

        layout = Layout(starts_of(lengths), self._states, parameters.emission, len(self._pool.workers))
        self._each_batch(
            layout, parameters, observations, work, [out := np.empty((len(firsts), *[self._states] * 2))], []
        )
        return with_infinities(out)

    def _cuts(self, parameters: Parameters, best: bool) -> blocks.Cuts | None:
        if not len(self._long):
            return None
        transfers, is_gpu, all_bounds = partial(self._transfers, parameters, best), self._device.kind == "gpu", []
        for first, last in zip(self.starts[self._long], self.starts[self._long + 1], strict=True):
            count = (last - first) // self._block
            all_bounds.append(
                np.linspace(first, last, 1 + (min(count, _MOST_GPU_BLOCKS) if is_gpu else count), dtype=int)
            )
        if not is_gpu:
            places = np.concatenate([bounds[1:-1] for bounds in all_bounds])
            cuts = blocks.where_forgotten(transfers, places, self._block // (2 * self._states), self._states, best)
            if 2 * len(cuts.places) >= len(places) or self._device.threads <= self._states * len(self._long):
                return cuts
        parts = []
        for bounds in all_bounds:
            first = self.scores_at(parameters.emission, slice(bounds[0], bounds[0] + 1))[0]
            parts.append(blocks.by_scan(transfers, bounds, with_infinities(parameters.start) + first, best))
        return blocks.joined(parts)

    def _begin(self, parameters: Parameters, best: bool) -> tuple[Layout, _Pass]:
        own = _Pass(self.starts, parameters, self._cuts(parameters, best))
        if self._layout is None or not np.array_equal(own.bounds, self._layout.starts):
            self._layout = Layout(own.bounds, self._states, parameters.emission, len(self._pool.workers))
        return self._layout, own

    def posteriors(self, parameters: Parameters, out: np.ndarray | None) -> np.ndarray:
        """Returns each sequence's log-likelihood."""

        def work(own: _Scored, _: Any) -> tuple[Array, ...]:
            own.run("posteriors", None, None, None, totals := own.zeros())
            return (totals,) if out is None else (totals, own.scores[:, : self._states])

        layout, whole = self._begin(parameters, False)
        self._each_batch(layout, parameters, whole, work, [whole.totals], [] if out is None else [out])
        return whole.by_sequence()

    def counts(self, parameters: Parameters) -> tuple[np.ndarray, Counts]:
        def work(own: _Scored, sums: tuple[Array, Array]) -> tuple[Array, ...]:
            pairs, totals = own.device.zeros(own.transitions.shape, np.float64), own.zeros()
            own.run("posteriors", pairs, None, None, totals)
            own.emission.add(own.device, own.x, own.components, own.scores, sums[1])
            sums[0][:] += pairs[0, :, :states]
            return totals, own.scores[own.batch.firsts, :states]

        states, (layout, whole) = self._states, self._begin(parameters, False)
        firsts, shapes = np.empty((len(whole.totals), states)), ((states, states), parameters.emission.sums_shape)
        pairs, sums = self._each_batch(layout, parameters, whole, work, [whole.totals, firsts], [], shapes)
        emitted = parameters.emission.unpack(sums, states)
        return whole.by_sequence(), Counts(firsts[whole.heads].sum(axis=0), pairs + whole.across_cuts(firsts), emitted)

    def best_paths(self, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
        def work(own: _Scored, _: Any) -> tuple[Array, ...]:
            own.run("viterbi", path := own.device.zeros(len(own.x), np.int32), totals := own.zeros())
            return totals, path

        (layout, whole), path = self._begin(parameters, True), np.empty(len(self._x), int)
        self._each_batch(layout, parameters, whole, work, [whole.totals], [path])
        return whole.by_sequence(), path

    def require_possible(self, parameters: Parameters, totals: np.ndarray) -> None:
        if np.isinf(totals).any():
            first, last = self.starts[totals.argmin() :][:2].tolist()
            raise impossible(parameters, self.scores_at(parameters.emission, slice(first, last)), first)
