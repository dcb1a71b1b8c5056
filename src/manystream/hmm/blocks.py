"""Cut a long sequence into blocks that can be processed in parallel, with the same result.

A block needs only two vectors from the rest of its sequence: log α and log β at the step before each cut. Both follow
from transfer matrices T[i, j], which hold the log-sum of the paths from state i through a span of steps to state j.

A scan over the blocks' matrices always finds the vectors, at the cost of one forward pass for each state. But most
chains soon forget where they started. The matrix of a short span beside the cut then has the form
T[i, j] = u[i] + v[j], so that α after the span is v, and β before it is u, whatever lies beyond the span.

With `is_viterbi`, a maximum over paths takes the place of each sum.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from manystream.hmm.emissions import with_infinities
from manystream.kernels.sparse import NEVER

# Takes the first rows and the lengths of some spans, and returns their transfer matrices [span, state, state].
Transfers = Callable[[np.ndarray, np.ndarray], np.ndarray]

_RANK_ONE_TOLERANCE = 1e-9
_FIRST_SPAN = 12  # steps
_PROBES = 4  # a span is tried at so many cuts before it is tried at all of them


class Cuts(NamedTuple):
    """Where sequences are cut, with the two vectors at the step before each cut. Each is known up to a constant."""

    rows: np.ndarray  # the first row after each cut
    log_alpha: np.ndarray  # [cut, state]
    log_beta: np.ndarray  # [cut, state]


def _combine_paths(scores: np.ndarray, axis: int, is_viterbi: bool) -> np.ndarray:
    """Return the maximum or the log-sum along an axis."""
    operation = np.maximum if is_viterbi else np.logaddexp
    return operation.reduce(scores, axis=axis)


def _log_one_hot(chosen_states: np.ndarray, states: int) -> np.ndarray:
    """Return a row for each of `chosen_states`, which holds 0 for that state and −∞ for the others."""
    return np.where(chosen_states[:, None] == np.arange(states), 0.0, -np.inf)


def _normalised(cuts: Cuts, is_viterbi: bool) -> Cuts:
    """Return the cuts that some path crosses, scaled so that Σ α β = 1. A best path is pinned to its state."""
    is_crossed = np.isfinite(cuts.log_alpha + cuts.log_beta).any(axis=1)
    rows = cuts.rows[is_crossed]
    log_alpha = cuts.log_alpha[is_crossed]
    log_beta = cuts.log_beta[is_crossed]
    if is_viterbi:
        pinned = _log_one_hot((log_alpha + log_beta).argmax(axis=1), log_alpha.shape[1])
        return Cuts(rows, pinned, pinned)
    log_alpha = log_alpha - log_alpha.max(axis=1, keepdims=True)
    log_beta = log_beta - _combine_paths(log_alpha + log_beta, 1, is_viterbi)[:, None]
    return Cuts(rows, log_alpha, log_beta)


def _rank_one_factors(matrices: np.ndarray, is_viterbi: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return u and v for each matrix, and whether the matrix is u[i] + v[j] up to a constant."""
    u = _combine_paths(matrices, 2, is_viterbi)
    v = _combine_paths(matrices, 1, is_viterbi)
    with np.errstate(invalid="ignore"):
        rebuilt = u[:, :, None] + v[:, None, :] - _combine_paths(u, 1, is_viterbi)[:, None, None]
        is_close = (rebuilt == matrices) | (np.abs(rebuilt - matrices) < _RANK_ONE_TOLERANCE)  # −∞ passes only `==`
    return u, v, is_close.all(axis=(1, 2))


def _try_span(transfers: Transfers, rows: np.ndarray, span: int, is_viterbi: bool) -> tuple[Cuts, np.ndarray]:
    """Return the cuts at those `rows` where the chain forgets within `span` steps on both sides, and the other rows."""
    count = len(rows)
    matrices = transfers(np.concatenate([rows - span, rows]), np.full(2 * count, span))
    u, v, is_rank_one = _rank_one_factors(matrices, is_viterbi)
    forgets = is_rank_one[:count] & is_rank_one[count:]
    return Cuts(rows[forgets], v[:count][forgets], u[count:][forgets]), rows[~forgets]


def cuts_by_forgetting(
    transfers: Transfers, rows: np.ndarray, longest_span: int, states: int, is_viterbi: bool
) -> Cuts:
    """Return cuts at those `rows` where the chain forgets within `longest_span` steps on both sides."""
    parts = [Cuts(rows[:0], np.zeros((0, states)), np.zeros((0, states)))]
    span = _FIRST_SPAN
    while span <= longest_span and len(rows):
        is_probe = np.arange(len(rows)) % math.ceil(len(rows) / _PROBES) == 0
        cuts, failed_probes = _try_span(transfers, rows[is_probe], span, is_viterbi)
        parts.append(cuts)
        rows = rows[~is_probe]
        if len(cuts.rows) >= len(failed_probes) and len(rows):
            cuts, rows = _try_span(transfers, rows, span, is_viterbi)
            parts.append(cuts)
        rows = np.concatenate([rows, failed_probes])
        span *= 2
    return _normalised(join_cuts(parts), is_viterbi)


def cuts_by_scan(transfers: Transfers, bounds: np.ndarray, first_log_alpha: np.ndarray, is_viterbi: bool) -> Cuts:
    """Return all cuts between the blocks of one sequence. Block b has the rows from bounds[b] up to bounds[b + 1]."""
    span_starts = np.concatenate([bounds[:1] + 1, bounds[1:-1]])  # the first step is already in `first_log_alpha`
    matrices = transfers(span_starts, bounds[1:] - span_starts)

    log_alphas = [first_log_alpha]  # entry b + 1 is at the last step of block b
    for matrix in matrices:
        log_alphas.append(_combine_paths(log_alphas[-1][:, None] + matrix, 0, is_viterbi))

    log_beta = np.zeros_like(first_log_alpha)
    log_betas = []  # from the last cut to the first
    for block in reversed(range(1, len(matrices))):
        if is_viterbi:  # of equally good paths, every block must follow the same one
            best_state = (log_alphas[block + 1] + log_beta).argmax(keepdims=True)
            log_beta = _log_one_hot(best_state, len(log_beta))[0]
        log_beta = _combine_paths(matrices[block] + log_beta, 1, is_viterbi)
        log_betas.append(log_beta)
    return _normalised(Cuts(bounds[1:-1], np.array(log_alphas[1:-1]), np.array(log_betas[::-1])), is_viterbi)


def join_cuts(parts: list[Cuts]) -> Cuts:
    """Return all the cuts, ordered by their rows."""
    rows, log_alpha, log_beta = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(rows)
    return Cuts(rows[order], log_alpha[order], log_beta[order])


class Blocks:
    """The blocks of one pass. A sequence that is not cut is one block.

    The kernels treat each block as a sequence. `entry_scores` and `exit_scores` [block, state] stand for the rest of
    its real sequence, and are added to the scores of its first and its last step. With no cuts, `exit_scores` is None.
    """

    def __init__(
        self, starts: np.ndarray, log_start: np.ndarray, log_transitions: np.ndarray, cuts: Cuts | None
    ) -> None:
        states = len(log_start)
        self.exit_scores: np.ndarray | None = None
        if cuts is None:
            self.bounds = starts  # block b has the rows from bounds[b] up to bounds[b + 1]
            self.first_blocks = np.arange(len(starts) - 1)  # of each sequence
            self.entry_scores = np.broadcast_to(log_start, (len(starts) - 1, states))
            return
        self.bounds = np.sort(np.concatenate([starts, cuts.rows]))
        self.first_blocks = np.searchsorted(self.bounds, starts[:-1])
        self._blocks_after_cuts = np.searchsorted(self.bounds, cuts.rows)
        self._crossing_scores = np.maximum(cuts.log_alpha, NEVER)[:, :, None] + log_transitions  # [cut, from, to]
        self._arrival_scores = np.logaddexp.reduce(self._crossing_scores, axis=1)
        self.entry_scores = np.zeros((len(self), states))
        self.entry_scores[self.first_blocks] = log_start
        self.entry_scores[self._blocks_after_cuts] = self._arrival_scores
        self.exit_scores = np.zeros((len(self), states))
        self.exit_scores[self._blocks_after_cuts - 1] = np.maximum(cuts.log_beta, NEVER)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def sum_by_sequence(self, block_totals: np.ndarray) -> np.ndarray:
        """Return each sequence's log probability, given each block's."""
        return with_infinities(np.add.reduceat(block_totals, self.first_blocks))

    def transitions_across_cuts(self, first_posteriors: np.ndarray) -> np.ndarray | float:
        """Return the expected transitions between blocks, given the posteriors [block, state] at their first steps."""
        if self.exit_scores is None:
            return 0.0
        origins = np.exp(self._crossing_scores - self._arrival_scores[:, None])  # P(state before | state after)
        return np.einsum("cij,cj->ij", origins, first_posteriors[self._blocks_after_cuts])
