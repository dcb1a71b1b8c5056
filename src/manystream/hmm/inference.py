"""Forward-backward and Viterbi for many sequences at once, on the kernels for linear chains."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from manystream.hmm.batches import Batch, Layout, Workspace
from manystream.hmm.blocks import Blocks, Cuts, cuts_by_forgetting, cuts_by_scan, join_cuts
from manystream.hmm.checks import RowError
from manystream.hmm.emissions import Emission, finite_log, to_columns, with_infinities
from manystream.kernels import Array
from manystream.kernels.devices import Device
from manystream.kernels.pool import DevicePool, LazyMap, Stages
from manystream.kernels.sparse import NEVER, runs, starts_of

_CPU_BLOCK_STEPS = 5120
_CPU_BLOCK_STEPS_PER_STATE = 768
_GPU_BLOCK_STEPS = 256
_MIN_BLOCKS = 12  # a sequence that would have fewer is not cut
_MAX_GPU_BLOCKS = 1024  # in one sequence
_RESIDENT_SHARE = 0.25  # observations stay on a GPU between passes if they take less than this share of its free memory


class Parameters(NamedTuple):
    """A model's parameters, with logarithms in which `NEVER` stands for log 0."""

    log_start: np.ndarray  # [state]
    log_transitions: np.ndarray  # [from, to]
    emission: Emission

    @classmethod
    def of(cls, start: np.ndarray, transitions: np.ndarray, emission: Emission) -> "Parameters":
        """Return the parameters, given the probabilities of the start and of the transitions."""
        return cls(finite_log(start), finite_log(transitions), emission)

    def padded_transitions(self) -> np.ndarray:
        """Return the transitions as the chain kernels take them: [1, from, width]."""
        return to_columns(self.log_transitions.T[:, None], NEVER)[None]


class Counts(NamedTuple):
    """The expected counts of one pass, summed over all sequences."""

    starts: np.ndarray  # [state]
    transitions: np.ndarray  # [from, to]
    emission_sums: Any  # what the emission's `unpack` returns


def impossible_row_error(parameters: Parameters, scores: np.ndarray, first_row: int) -> RowError:
    """Return the error for an impossible sequence with `scores` [step, state]. It names the first row with no path."""
    cause = (
        "this observation is impossible: no state that can be reached here emits it; "
        "drop it, or train with it or with a prior above 1"
    )
    is_allowed = parameters.log_transitions > NEVER / 2
    is_reached = parameters.log_start > NEVER / 2
    for row, can_emit in enumerate(scores > NEVER / 2, first_row):
        is_possible = is_reached & can_emit
        if not is_possible.any():
            return RowError(row, cause)
        is_reached = is_possible @ is_allowed
    return RowError(first_row, cause)


class _LoadedBatch(NamedTuple):
    """What is sent to a device for one batch."""

    batch: Batch
    x: Array  # None if all the observations are already on the device
    entry_scores: Array = None  # see `Blocks`
    exit_scores: Array = None


class _ScoredBatch(NamedTuple):
    """A batch on a device, whose emissions have been scored."""

    device: Device
    batch: Batch
    x: Array
    components: Array
    scores: Array
    emission: Emission
    transitions: Array

    def zeros_by_sequence(self, *shape: int) -> Array:
        """Return float64 zeros [sequence, *shape]."""
        return self.device.zeros((len(self.batch.first_rows), *shape), np.float64)

    def forward_backward(self, transition_counts: Array = None) -> Array:
        """Replace `scores` by the posteriors, and return each sequence's log-likelihood."""
        totals = self.zeros_by_sequence()
        chains = self.batch.chains
        self.device.chain.posteriors(chains, self.scores, self.transitions, transition_counts, None, None, totals)
        return totals


class _BatchResult(NamedTuple):
    sequences: slice
    rows: slice
    arrays: tuple[Array, ...]


class _Task(NamedTuple):
    """What a pass does with each scored batch, and where the results go.

    `work` returns the batch's part of each array in `by_sequence`, and then of each array in `by_row`. Its second
    argument has an array for each of `sum_shapes`, to which it adds.
    """

    work: Callable[[_ScoredBatch, tuple[Array, ...]], tuple[Array, ...]]
    by_sequence: tuple[np.ndarray, ...]
    by_row: tuple[np.ndarray, ...] = ()
    sum_shapes: tuple[tuple[int, ...], ...] = ()

    def store(self, result: _BatchResult) -> None:
        """Copy one batch's results, which must be in main memory, into the outputs."""
        count = len(self.by_sequence)
        for out, part in zip(self.by_sequence, result.arrays[:count], strict=True):
            out[result.sequences] = part
        for out, part in zip(self.by_row, result.arrays[count:], strict=True):
            out[result.rows] = part


_SegmentResult = tuple[tuple[_BatchResult, ...], tuple[Array, ...]]  # results that are not stored yet, and sums


class Sequences:
    """Observations [step, feature] of several sequences, and the devices that run passes over them.

    An impossible sequence gets a log-likelihood of −∞, and its other results mean nothing.
    """

    def __init__(self, devices: Sequence[Device], x: np.ndarray, lengths: np.ndarray, states: int) -> None:
        self.starts = starts_of(lengths)
        self._x = x
        self._states = states
        self._device = devices[0]
        self._is_on_gpu = self._device.kind == "gpu"
        self._pool = DevicePool("HMM", devices)
        self._workspaces = [Workspace(device, states) for device in self._pool.workers]
        self._layout: Layout | None = None
        self._resident_x: LazyMap[Array] = LazyMap(partial(_put_if_small, x))
        if self._is_on_gpu:
            self._block_steps = _GPU_BLOCK_STEPS
        else:
            self._block_steps = max(_CPU_BLOCK_STEPS, _CPU_BLOCK_STEPS_PER_STATE * states)
        is_long = lengths >= _MIN_BLOCKS * self._block_steps
        if self._is_on_gpu:  # among enough other sequences, a long one does not delay the pass
            is_long &= lengths * states > len(x) / 16
        self._long_sequences = np.flatnonzero(is_long)

    def posteriors(self, parameters: Parameters, out: np.ndarray | None) -> np.ndarray:
        """Return each sequence's log-likelihood. If `out` [step, state] is given, set it to the posteriors."""

        def work(scored: _ScoredBatch, _: tuple[Array, ...]) -> tuple[Array, ...]:
            totals = scored.forward_backward()
            if out is None:
                return (totals,)
            return totals, scored.scores[:, : self._states]

        blocks = self._blocks(parameters, is_viterbi=False)
        block_totals = np.zeros(len(blocks))
        self._run_on_blocks(parameters, blocks, _Task(work, (block_totals,), by_row=() if out is None else (out,)))
        return blocks.sum_by_sequence(block_totals)

    def counts(self, parameters: Parameters) -> tuple[np.ndarray, Counts]:
        """Return each sequence's log-likelihood, and the expected counts. This is the E-step of Baum-Welch."""
        states = self._states

        def work(scored: _ScoredBatch, sums: tuple[Array, ...]) -> tuple[Array, ...]:
            transition_sums, emission_sums = sums
            transition_counts = scored.device.zeros(scored.transitions.shape, np.float64)
            totals = scored.forward_backward(transition_counts)
            posteriors = scored.scores
            scored.emission.accumulate(scored.device, scored.x, scored.components, posteriors, emission_sums)
            transition_sums += transition_counts[0, :, :states]
            return totals, posteriors[scored.batch.first_rows, :states]

        blocks = self._blocks(parameters, is_viterbi=False)
        block_totals = np.zeros(len(blocks))
        first_posteriors = np.empty((len(blocks), states))
        sum_shapes = ((states, states), parameters.emission.sums_shape)
        task = _Task(work, (block_totals, first_posteriors), sum_shapes=sum_shapes)
        transitions_within_blocks, emission_sums = self._run_on_blocks(parameters, blocks, task)
        counts = Counts(
            starts=first_posteriors[blocks.first_blocks].sum(axis=0),
            transitions=transitions_within_blocks + blocks.transitions_across_cuts(first_posteriors),
            emission_sums=parameters.emission.unpack(emission_sums, states),
        )
        return blocks.sum_by_sequence(block_totals), counts

    def best_paths(self, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
        """Return the log probability of each sequence's best path, and the state at each step of those paths."""

        def work(scored: _ScoredBatch, _: tuple[Array, ...]) -> tuple[Array, ...]:
            batch_path = scored.device.zeros(len(scored.x), np.int32)
            totals = scored.zeros_by_sequence()
            scored.device.chain.viterbi(scored.batch.chains, scored.scores, scored.transitions, batch_path, totals)
            return totals, batch_path

        blocks = self._blocks(parameters, is_viterbi=True)
        block_totals = np.zeros(len(blocks))
        path = np.empty(len(self._x), int)
        self._run_on_blocks(parameters, blocks, _Task(work, (block_totals,), by_row=(path,)))
        return blocks.sum_by_sequence(block_totals), path

    def require_possible(self, parameters: Parameters, log_likelihoods: np.ndarray) -> None:
        """Raise a `RowError` for the first sequence whose log-likelihood is −∞."""
        if np.isinf(log_likelihoods).any():
            sequence = log_likelihoods.argmin()
            rows = slice(int(self.starts[sequence]), int(self.starts[sequence + 1]))
            raise impossible_row_error(parameters, self._scores_of_rows(parameters.emission, rows), rows.start)

    def _scores_of_rows(self, emission: Emission, rows: slice) -> np.ndarray:
        """Return the log densities [step, state] of some rows, in main memory."""
        emission, x = self._device.put((emission, self._x[rows]))
        _, scores = self._workspaces[0].score(emission, x)
        return with_infinities(self._device.get(scores)[:, : self._states])

    # Cutting long sequences into blocks

    def _blocks(self, parameters: Parameters, is_viterbi: bool) -> Blocks:
        cuts = self._cuts(parameters, is_viterbi)
        return Blocks(self.starts, parameters.log_start, parameters.log_transitions, cuts)

    def _block_bounds(self, sequence: int) -> np.ndarray:
        """Return the first row of each block that a long sequence should have, and then the row after its end."""
        first = self.starts[sequence]
        stop = self.starts[sequence + 1]
        block_count = (stop - first) // self._block_steps
        if self._is_on_gpu:
            block_count = min(block_count, _MAX_GPU_BLOCKS)
        return np.linspace(first, stop, block_count + 1, dtype=int)

    def _cuts(self, parameters: Parameters, is_viterbi: bool) -> Cuts | None:
        """Return the cuts in the long sequences, or None if no sequence is long."""
        if not len(self._long_sequences):
            return None
        transfers = partial(self._transfers, parameters, is_viterbi)
        bounds_by_sequence = [self._block_bounds(sequence) for sequence in self._long_sequences.tolist()]
        if not self._is_on_gpu:
            rows = np.concatenate([bounds[1:-1] for bounds in bounds_by_sequence])
            longest_span = self._block_steps // (2 * self._states)
            cuts = cuts_by_forgetting(transfers, rows, longest_span, self._states, is_viterbi)
            # A scan costs a forward pass for each state, so it pays only if there are more threads than that.
            would_scan_pay = self._device.threads > self._states * len(self._long_sequences)
            if 2 * len(cuts.rows) >= len(rows) or not would_scan_pay:
                return cuts
        parts = []
        for bounds in bounds_by_sequence:
            first_scores = self._scores_of_rows(parameters.emission, slice(bounds[0], bounds[0] + 1))[0]
            first_log_alpha = with_infinities(parameters.log_start) + first_scores
            parts.append(cuts_by_scan(transfers, bounds, first_log_alpha, is_viterbi))
        return join_cuts(parts)

    def _transfers(
        self, parameters: Parameters, is_viterbi: bool, first_rows: np.ndarray, lengths: np.ndarray
    ) -> np.ndarray:
        """Return the transfer matrices [span, state, state] of the spans with these first rows and lengths."""
        states = self._states

        def load_batch(_: Device, batch: Batch) -> _LoadedBatch:
            rows = runs(first_rows[batch.sequences], lengths[batch.sequences])
            return _LoadedBatch(batch, self._x[rows])

        def work(scored: _ScoredBatch, _: tuple[Array, ...]) -> tuple[Array, ...]:
            out = scored.zeros_by_sequence(states, states)
            scored.device.chain.transfers(scored.batch.chains, scored.scores, scored.transitions, is_viterbi, out)
            return (out,)

        layout = Layout(starts_of(lengths), states, parameters.emission, len(self._pool.workers))
        matrices = np.empty((len(first_rows), states, states))
        self._run(layout, parameters, load_batch, _Task(work, (matrices,)))
        return with_infinities(matrices)

    # Running a task on the devices

    def _run_on_blocks(self, parameters: Parameters, blocks: Blocks, task: _Task) -> list[np.ndarray]:
        """Run a task in which each block counts as a sequence, and return its sums."""

        def load_batch(device: Device, batch: Batch) -> _LoadedBatch:
            x = self._x[batch.rows] if self._resident_x[device] is None else None
            exit_scores = None if blocks.exit_scores is None else blocks.exit_scores[batch.sequences]
            return _LoadedBatch(batch, x, blocks.entry_scores[batch.sequences], exit_scores)

        if self._layout is None or not np.array_equal(blocks.bounds, self._layout.starts):
            self._layout = Layout(blocks.bounds, self._states, parameters.emission, len(self._pool.workers))
        return self._run(self._layout, parameters, load_batch, task)

    def _score_batch(self, worker: int, loaded: _LoadedBatch, emission: Emission, transitions: Array) -> _ScoredBatch:
        device = self._pool.workers[worker]
        batch = loaded.batch
        x = self._resident_x[device][batch.rows] if loaded.x is None else loaded.x
        components, scores = self._workspaces[worker].score(emission, x)
        if loaded.entry_scores is not None:
            scores[batch.first_rows, : self._states] += loaded.entry_scores
        if loaded.exit_scores is not None:
            scores[batch.last_rows, : self._states] += loaded.exit_scores
        return _ScoredBatch(device, batch, x, components, scores, emission, transitions)

    def _run(
        self, layout: Layout, parameters: Parameters, load_batch: Callable[[Device, Batch], _LoadedBatch], task: _Task
    ) -> list[np.ndarray]:
        """Load, score and work on every batch of the layout, and return the task's sums over all of them."""
        tables = (parameters.emission, parameters.padded_transitions())
        tables_by_device = LazyMap(lambda device: device.put(tables))

        def load(worker: int, segment: range) -> tuple[_LoadedBatch, ...]:
            device = self._pool.workers[worker]
            return tuple(load_batch(device, batch) for batch in layout.batches(device, segment))

        def compute(worker: int, _: range, loaded_batches: tuple[_LoadedBatch, ...]) -> _SegmentResult:
            device = self._pool.workers[worker]
            emission, transitions = tables_by_device[device]
            sums = tuple(device.zeros(shape, np.float64) for shape in task.sum_shapes)
            to_download = []
            for loaded in loaded_batches:
                scored = self._score_batch(worker, loaded, emission, transitions)
                result = _BatchResult(loaded.batch.sequences, loaded.batch.rows, task.work(scored, sums))
                if device.kind == "gpu":
                    to_download.append(result)
                else:
                    task.store(result)  # at once, because the next batch overwrites the workspace
            return tuple(to_download), sums

        def finish(worker: int, segment: range, segment_result: _SegmentResult) -> tuple[np.ndarray, ...]:
            downloaded, sums = segment_result
            for result in downloaded:
                task.store(result)
            return sums

        sums_by_segment = self._pool.run(layout.piece_operations, layout.piece_bytes, Stages(load, compute, finish))
        return [sum(others, first) for first, *others in zip(*sums_by_segment, strict=True)]


def _put_if_small(x: np.ndarray, device: Device) -> Array | None:
    """Return all the observations on the device, or None if they would take too much of its memory."""
    return device.put(x) if x.nbytes < _RESIDENT_SHARE * device.free_memory() else None
