"""Forward-backward on one sequence at a time, for subclasses that compute the densities or the sums themselves.

A subclass is called in hmmlearn's order: a sequence's densities, then its sums, then the next sequence. It may
therefore keep what it computed for the first of those calls, and use it in the second.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from manystream.hmm.batches import chains_of
from manystream.hmm.checks import RowError, is_real
from manystream.hmm.emissions import finite_log, with_infinities
from manystream.hmm.inference import Parameters, impossible_row_error
from manystream.kernels.devices import CpuDevice
from manystream.kernels.sparse import NEVER, starts_of
from manystream.runtime.errors import DataError
from manystream.runtime.wording import counted

FORWARD, BACKWARD = range(2)
_LARGEST_SCORE = 1e20  # a sequence's sum must stay far below the size of NEVER


def each_sequence(x: np.ndarray, lengths: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the index of each sequence's first row, and its rows."""
    for first, stop in pairwise(starts_of(lengths).tolist()):
        yield first, x[first:stop]


def checked_scores(log_densities: Any, states: int, first_row: int) -> np.ndarray:
    """Return a subclass's log densities [step, state] as the kernel takes them: contiguous, finite and float64."""
    scores = np.asarray(log_densities)
    if not is_real(scores) or scores.ndim != 2 or scores.shape[1] != states or not len(scores):
        columns = counted(states, "column")
        raise DataError(
            f"the subclass's likelihoods are {scores.dtype} of shape {scores.shape}; "
            f"return numbers, with a row for each step and {columns}"
        )
    scores = np.maximum(scores, NEVER, dtype=np.float64, order="C")
    if not scores.max() < _LARGEST_SCORE:
        row, state = np.argwhere(~(scores < _LARGEST_SCORE))[0]
        cause = f"the subclass's log-likelihood in state {state} is {scores[row, state]}; it must be finite or -inf"
        raise RowError(first_row + int(row), cause)
    return scores


class ForwardBackward:
    """Runs the CPU's chain kernel on single sequences, with the start and the transitions of one pass."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self._kernel = CpuDevice().chain.posteriors
        self._transitions = parameters.padded_transitions()

    def run(self, scores: np.ndarray, first_row: int) -> tuple[float, np.ndarray, np.ndarray]:
        """Return one sequence's log-likelihood, posteriors [step, state] and expected transitions [from, to]."""
        steps, states = scores.shape
        buffer = np.full((steps, self._transitions.shape[-1]), NEVER)  # the kernel turns its scores into posteriors
        buffer[:, :states] = scores
        buffer[0, :states] += self.parameters.log_start
        chains = chains_of(np.array([0, steps]), states, np.zeros(steps, np.int32))
        transition_counts = np.zeros_like(self._transitions)
        log_likelihood = np.zeros(1)
        self._kernel(chains, buffer, self._transitions, transition_counts, None, None, log_likelihood)
        if log_likelihood[0] < NEVER / 2:
            raise impossible_row_error(self.parameters, scores, first_row)
        return float(log_likelihood[0]), buffer[:, :states].copy(), transition_counts[0, :, :states]


class Lattices:
    """One sequence's results, as logarithms or as scaled probabilities, like those of hmmlearn's `implementation`.

    The kernel does not keep α and β, and few subclasses read them, so they are computed when they are first used.
    """

    def __init__(self, forward_backward: ForwardBackward, scores: np.ndarray, first_row: int, is_scaled: bool) -> None:
        self.log_likelihood, self.posteriors, self.transitions = forward_backward.run(scores, first_row)
        self._parameters = forward_backward.parameters
        self._scores = scores
        self._is_scaled = is_scaled
        with np.errstate(under="ignore"):
            self.densities = np.exp(scores) if is_scaled else with_infinities(scores)

    @property
    def has_alpha_and_beta(self) -> bool:
        """Whether `alpha_and_beta` has been computed."""
        return "alpha_and_beta" in vars(self)

    @cached_property
    def alpha_and_beta(self) -> np.ndarray:
        """The forward and the backward lattice, as [direction, step, state]."""
        scores = self._scores
        transitions = self._parameters.log_transitions
        both = np.zeros((2, *scores.shape))
        alpha, beta = both
        alpha[0] = self._parameters.log_start + scores[0]
        with np.errstate(under="ignore"):
            for t in range(1, len(scores)):
                alpha[t] = scores[t] + np.logaddexp.reduce(alpha[t - 1, :, None] + transitions, axis=0)
                beta[-t - 1] = np.logaddexp.reduce(transitions + scores[-t] + beta[-t], axis=1)
            if not self._is_scaled:
                return with_infinities(both)
            # α is divided by the likelihood up to its step, and β by the likelihood from its step on.
            log_likelihood_so_far = np.logaddexp.reduce(alpha, axis=1, keepdims=True)
            alpha -= log_likelihood_so_far
            beta -= log_likelihood_so_far[-1]
            beta[1:] += log_likelihood_so_far[:-1]
            return np.exp(both)


class LazyLattice(NDArrayOperatorsMixin):
    """The FORWARD or BACKWARD lattice [step, state]. It acts as an array, and is computed when it is first used."""

    def __init__(self, lattices: Lattices, direction: int) -> None:
        self.lattices = lattices
        self._direction = direction

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.lattices.alpha_and_beta[self._direction], dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if "out" in options:
            options["out"] = tuple(map(np.asarray, options["out"]))
        arrays = [np.asarray(value) if isinstance(value, LazyLattice) else value for value in inputs]
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        np.asarray(self)[index] = value

    def __len__(self) -> int:
        return len(self.lattices.posteriors)


def kernel_transitions(densities: object, forward: object, backward: object) -> np.ndarray | None:
    """Return the expected transitions that the kernel found, or None if the subclass may have changed the lattices."""
    if not isinstance(forward, LazyLattice) or not isinstance(backward, LazyLattice):
        return None
    lattices = forward.lattices
    if densities is not lattices.densities or lattices.has_alpha_and_beta:
        return None
    return lattices.transitions


def expected_transitions(
    matrix: np.ndarray, densities: Any, forward: Any, backward: Any, is_scaled: bool
) -> np.ndarray:
    """Return Σ_t α[t − 1, i] A[i, j] b[t, j] β[t, j] / Z. Scaled lattices are already divided by Z."""
    densities, forward, backward = map(np.asarray, (densities, forward, backward))
    with np.errstate(under="ignore"):
        if is_scaled:
            return matrix * (forward[:-1].T @ (densities * backward)[1:])
        log_z = np.logaddexp.reduce(forward[-1])
        remainder = (densities + backward)[1:] - log_z
        rows = []
        for state, log_transitions in enumerate(finite_log(matrix)):
            rows.append(np.exp(forward[:-1, [state]] + log_transitions + remainder).sum(axis=0))
        return np.array(rows)
