"""What the models with built-in emissions share.

The kernels score and sum all sequences at once, and the sums stay centred on the means. A subclass that overrides a
step gets hmmlearn's form of that step instead: one sequence at a time, or a dictionary of plain sums.
"""

import warnings
from bisect import bisect_right
from itertools import accumulate
from typing import Any, ClassVar, TypeVar

import numpy as np

from manystream.hmm import checks, storage
from manystream.hmm.abstract import AbstractHMM
from manystream.hmm.base import BaseHMM
from manystream.hmm.batches import Workspace
from manystream.hmm.emissions import Emission
from manystream.hmm.hooks import SCORING, SUMMING, TRAINING, Statistics
from manystream.hmm.inference import Counts, Parameters, Sequences, with_infinities
from manystream.hmm.starting import Start
from manystream.kernels.devices import CpuDevice
from manystream.runtime.errors import DataError
from manystream.runtime.files import FilePath


def draws(rows: np.ndarray, states: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """A column for each of `states`, with the chances in its row."""
    out = np.empty(len(states), int)
    for state in np.unique(states):
        own = states == state
        out[own] = random.choice(rows.shape[1], own.sum(), p=rows[state] / rows[state].sum())
    return out


class BuiltIn(AbstractHMM):
    """Each kind of emission supplies the methods that are not implemented here."""

    _EVENNESS: ClassVar[float | None] = 20.0

    def _prepared(self, x: np.ndarray) -> np.ndarray:
        """Return observations as the kernels take them, checked for this kind of emission."""
        return np.ascontiguousarray(x, np.float64)

    def _check_width(self, x: np.ndarray) -> None:
        if x.shape[1] != self.n_features:
            raise DataError(f"X has {x.shape[1]} features but the model has {self.n_features}; give the same columns")

    def _initialise(self, start: Start) -> None:
        raise NotImplementedError

    def _emission(self) -> Emission:
        """Check the attributes, and set `n_features` by them."""
        raise NotImplementedError

    def _training_emission(self) -> Emission:
        return self._emission()

    def _constants(self, x: np.ndarray) -> np.ndarray | None:
        """Return the part of each row's log density that no parameter changes, which the kernels leave out."""
        return None

    def _maximise(self, emitted: Any) -> None:
        """Update the emissions from the sums that the kernels unpack."""
        raise NotImplementedError

    def _no_sums(self) -> Statistics:
        """Return the emission's entries in hmmlearn's dictionary, before any data is added."""
        raise NotImplementedError

    def _plain_sums(self, emitted: Any) -> Statistics:
        """Turn the kernels' sums into what is added to those entries."""
        raise NotImplementedError

    def _add_sequence(self, stats: Statistics, x: np.ndarray, posteriors: np.ndarray) -> None:
        """Add one sequence to those entries."""
        raise NotImplementedError

    def _emitted(self, stats: Statistics) -> Any:
        """Turn those entries back into the kernels' sums."""
        raise NotImplementedError

    def _draw(self, states: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        raise NotImplementedError

    def _free_emission_parameters(self) -> dict[str, int]:
        raise NotImplementedError

    def _get_n_fit_scalars_per_param(self) -> dict[str, int]:
        others = self.n_components - 1
        chain = {"s": others, "t": self.n_components * others} if self.topology == "ergodic" else {"s": 0, "t": others}
        return chain | self._free_emission_parameters()

    def _parameters(self) -> Parameters:
        if self._overrides("_check"):
            self.startprob_, self.transmat_ = self._chain()
        else:
            self._check_chain()
        self._require_set(*self._letters())
        return Parameters.of(self.startprob_, self.transmat_, self._emission())

    def _kernel_rows(self, x: np.ndarray) -> np.ndarray:
        """Return rows that are safe for the kernels. Call `_emission` first, since it sets the width."""
        x = self._prepared(x)
        self._check_width(x)
        return x

    def _ready(self, data: Any, lengths: Any) -> tuple[Sequences, Parameters, np.ndarray]:
        if self._overrides(*SCORING):
            return super()._ready(data, lengths)
        if self._overrides("_check"):
            self._check()
        parameters, (x, lengths) = self._parameters(), self._observations(data, lengths)
        x = self._kernel_rows(x)
        sequences, by_row = self._sequences(x, lengths), self._constants(x)
        constants = np.zeros(len(lengths)) if by_row is None else np.add.reduceat(by_row, sequences.starts[:-1])
        return sequences, parameters, constants

    def _scores(self, emission: Emission, data: Any) -> np.ndarray:
        x = self._kernel_rows(self._observations(data, None)[0])
        scores = with_infinities(
            Workspace(CpuDevice(), self.n_components).scores(emission, x)[1][:, : self.n_components]
        )
        constants = self._constants(x)
        return scores if constants is None else scores + constants[:, None]

    def _compute_log_likelihood(self, X: np.ndarray) -> np.ndarray:
        return self._scores(self._emission(), X)

    def _total_constant(self, x: np.ndarray) -> float:
        constants = self._constants(x)
        return 0.0 if constants is None else float(constants.sum())

    def _counts(self, sequences: Sequences, sizes: tuple[int, int]) -> tuple[float, Counts]:
        """Make a pass, and leave the constants out. The rows were prepared for `sizes` states and features."""
        self._estep_begin()
        parameters = Parameters.of(*self._training_chain(), self._training_emission())
        if (self.n_components, self.n_features) != sizes:
            raise DataError("the number of states or features changed in training; change it only in _do_mstep")
        totals, counts = sequences.counts(parameters)
        sequences.require_possible(parameters, totals)
        return float(totals.sum()), counts

    def _climb(self, x: np.ndarray, lengths: np.ndarray) -> np.ndarray | None:
        if self._overrides(*TRAINING):
            return super()._climb(x, lengths)
        if self._overrides("_check"):  # ours has set the width
            self._parameters()
        x, visits = self._kernel_rows(x), np.ones(self.n_components)
        sizes = self.n_components, self.n_features
        sequences, constant = self._sequences(x, lengths, self.n_iter * self.n_init), self._total_constant(x)
        for _ in range(self.n_iter):
            total, counts = self._counts(sequences, sizes)
            objective = self._compute_lower_bound(total + constant)
            self._update_chain(counts.starts, counts.transitions)
            self._maximise(counts.emitted)
            visits = counts.starts + counts.transitions.sum(axis=0)
            self.monitor_.report(objective)
            if self.monitor_.converged:
                break
        self._parameters()  # checks the last update
        return visits

    def _add_emitted(self, stats: Statistics, emitted: Any) -> None:
        for name, sums in self._plain_sums(emitted).items():
            stats[name] += sums

    def _initialize_sufficient_statistics(self) -> Statistics:
        return super()._initialize_sufficient_statistics() | self._no_sums()

    def _accumulate_sufficient_statistics(
        self, stats: Statistics, X: np.ndarray, lattice: Any, posteriors: np.ndarray, fwdlattice: Any, bwdlattice: Any
    ) -> None:
        super()._accumulate_sufficient_statistics(stats, X, lattice, posteriors, fwdlattice, bwdlattice)
        self._add_sequence(stats, np.asarray(X), np.asarray(posteriors))

    def _do_estep(self, X: Any, lengths: Any) -> tuple[Statistics, float]:
        if self._overrides(*SUMMING):
            return super()._do_estep(X, lengths)
        self._emission()  # which sets the width
        x, lengths = self._observations(X, lengths)
        x, stats = self._kernel_rows(x), self._initialize_sufficient_statistics()
        total, counts = self._counts(self._sequences(x, lengths), (self.n_components, self.n_features))
        stats["nobs"] += len(lengths)
        stats["start"] += counts.starts
        stats["trans"] += counts.transitions
        self._add_emitted(stats, counts.emitted)
        return stats, total + self._total_constant(x)

    def _generate_sample_from_state(self, state: int, random_state: Any = None) -> np.ndarray:
        return self._draw(np.array([state]), checks.random_source(random_state))[0]

    def _sampled(
        self, bounds: list[list[float]], steps: int, first: int | None, random: np.random.RandomState
    ) -> tuple[np.ndarray, np.ndarray]:
        if self._overrides("_generate_sample_from_state"):
            return super()._sampled(bounds, steps, first, random)
        chances = random.rand(steps).tolist()
        first = bisect_right(bounds[-1], chances[0]) if first is None else int(first)
        walk = accumulate(chances[1:], lambda state, chance: bisect_right(bounds[state], chance), initial=first)
        states = np.fromiter(walk, int, steps)
        return self._draw(states, random), states

    def save(self, path: FilePath) -> None:
        if self._overrides(*SCORING, "_generate_sample_from_state"):
            return super().save(path)
        self._check_settings()
        self._parameters()
        return storage.to_file(self).save(path)


class Estimated(BuiltIn, BaseHMM):
    """Built-in emissions that are trained by Baum-Welch."""

    def _warn(self, visits: np.ndarray) -> None:
        if len(empty := np.flatnonzero(visits < 1e-6)):
            states = ", ".join(map(str, empty))
            warnings.warn(f"no data fell to state {states}, so little is known of it; use fewer states", stacklevel=3)


Model = TypeVar("Model", bound=BuiltIn)


def with_emissions(model: type[Model]) -> type[Model]:
    """Give a public class the three methods that cover both its chain and its emissions.

    They are set on that class and not inherited, because subclasses call `super(GaussianHMM, self)._do_mstep(stats)`
    and the like to reach the chain's part alone.
    """

    def _init(self: BuiltIn, X: Any, lengths: Any = None) -> None:
        self._initialise(self._begin(X, lengths))

    def _check(self: BuiltIn) -> None:
        self._check_chain()
        if self.__sklearn_is_fitted__() or not self._overrides(*SCORING):  # other emissions need not set them all
            self._require_set(*self._letters())
            self._emission()

    def _do_mstep(self: BuiltIn, stats: Statistics) -> None:
        self._update_chain(stats["start"], stats["trans"])
        self._maximise(self._emitted(stats))

    for method in (_init, _check, _do_mstep):
        setattr(model, method.__name__, method)
    return model
