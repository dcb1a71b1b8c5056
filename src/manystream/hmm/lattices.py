"""Forward-backward on one sequence at a time, for subclasses that compute their own densities or sums.

They are called in hmmlearn's order: a sequence's densities, then its sums, then the next sequence. A subclass may
therefore keep what it computed for the first of those calls, and use it in the second.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from manystream.hmm.batches import chains_of
from manystream.hmm.checks import RowError
from manystream.hmm.emissions import in_lanes, logarithm
from manystream.hmm.inference import Parameters, impossible, with_infinities
from manystream.kernels.devices import CpuDevice
from manystream.kernels.sparse import NEVER, starts_of
from manystream.runtime.errors import DataError

_LARGEST_SCORE = 1e20  # a sequence's sum must stay far below the size of NEVER


def each_sequence(x: np.ndarray, lengths: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the number of each sequence's first row, and its rows."""
    for first, last in pairwise(starts_of(lengths).tolist()):
        yield first, x[first:last]


def checked_scores(returned: Any, states: int, first_row: int) -> np.ndarray:
    """Return a subclass's log densities as the kernel takes them."""
    scores = np.asarray(returned)
    if scores.dtype.kind not in "biuf" or scores.ndim != 2 or scores.shape[1] != states or not len(scores):
        raise DataError(
            f"the subclass's likelihoods are {scores.dtype} of shape {scores.shape}; "
            f"return numbers, with a row for each step and {states} columns"
        )
    scores = np.maximum(scores, NEVER, dtype=np.float64, order="C")
    if not scores.max() < _LARGEST_SCORE:
        row, state = np.argwhere(~(scores < _LARGEST_SCORE))[0]
        cause = f"the subclass's log-likelihood in state {state} is {scores[row, state]}; it must be finite or -inf"
        raise RowError(first_row + int(row), cause)
    return scores


class Chain:
    """The start and transitions of one pass, laid out for the kernel."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters, self._device = parameters, CpuDevice()
        self._kernel = self._device.chain.posteriors
        self._steps = in_lanes(parameters.transitions.T[:, None], NEVER)[None]

    def posteriors(self, scores: np.ndarray, first_row: int) -> tuple[float, np.ndarray, np.ndarray]:
        """Return one sequence's log-likelihood, posteriors and expected transitions."""
        steps, states = scores.shape
        padded_scores = np.full((steps, self._steps.shape[-1]), NEVER)
        padded_scores[:, :states] = scores
        padded_scores[0, :states] += self.parameters.start
        chains = chains_of(np.array([0, steps]), states, np.zeros(steps, np.int32))
        pairs, total = np.zeros_like(self._steps), np.zeros(1)
        self._kernel(chains, padded_scores, self._steps, pairs, None, None, total)
        if total[0] < NEVER / 2:
            raise impossible(self.parameters, scores, first_row)
        return float(total[0]), padded_scores[:, :states].copy(), pairs[0, :, :states]


class Lattices:
    """One sequence's results in the form of hmmlearn's `implementation`: logarithms, or scaled probabilities.

    The kernel does not keep α and β, and few subclasses read them. They are computed when they are first used.
    """

    def __init__(self, chain: Chain, scores: np.ndarray, first_row: int, is_scaled: bool) -> None:
        self.total, self.posteriors, self.transitions = chain.posteriors(scores, first_row)
        self._parameters, self._scores, self._is_scaled = chain.parameters, scores, is_scaled
        with np.errstate(under="ignore"):
            self.densities = np.exp(scores) if is_scaled else with_infinities(scores)

    @cached_property
    def forward_and_backward(self) -> np.ndarray:
        scores, transitions = self._scores, self._parameters.transitions
        alpha, beta = both = np.zeros((2, *scores.shape))
        alpha[0] = self._parameters.start + scores[0]
        with np.errstate(under="ignore"):
            for t in range(1, len(scores)):
                alpha[t] = scores[t] + np.logaddexp.reduce(alpha[t - 1, :, None] + transitions, axis=0)
                beta[-t - 1] = np.logaddexp.reduce(transitions + scores[-t] + beta[-t], axis=1)
            if not self._is_scaled:
                return with_infinities(both)
            # α is divided by the likelihood up to its step, and β by that from its step on.
            so_far = np.logaddexp.reduce(alpha, axis=1, keepdims=True)
            alpha -= so_far
            beta -= so_far[-1]
            beta[1:] += so_far[:-1]
            return np.exp(both)


class Deferred(NDArrayOperatorsMixin):
    """The forward (0) or backward (1) lattice. It acts as the array that it becomes on first use."""

    def __init__(self, lattices: Lattices, direction: int) -> None:
        self.lattices, self._direction = lattices, direction

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.lattices.forward_and_backward[self._direction], dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if "out" in options:
            options["out"] = tuple(map(np.asarray, options["out"]))
        arrays = [np.asarray(value) if isinstance(value, Deferred) else value for value in inputs]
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


def kernel_transitions(densities: Any, forward: Any, backward: Any) -> np.ndarray | None:
    """Return the expected transitions that the kernel found, unless the subclass may have changed the lattices."""
    if not isinstance(forward, Deferred) or not isinstance(backward, Deferred):
        return None
    is_untouched = densities is forward.lattices.densities and "forward_and_backward" not in vars(forward.lattices)
    return forward.lattices.transitions if is_untouched else None


def expected_transitions(
    matrix: np.ndarray, densities: Any, forward: Any, backward: Any, is_scaled: bool
) -> np.ndarray:
    """Return Σ α[t − 1, i] A[i, j] b[t, j] β[t, j] / Z. Scaled lattices are already divided by Z."""
    densities, forward, backward = map(np.asarray, (densities, forward, backward))
    with np.errstate(under="ignore"):
        if is_scaled:
            return matrix * (forward[:-1].T @ (densities * backward)[1:])
        arriving = (densities + backward)[1:] - np.logaddexp.reduce(forward[-1])
        rows = [np.exp(forward[:-1, [state]] + row + arriving).sum(0) for state, row in enumerate(logarithm(matrix))]
        return np.array(rows)
