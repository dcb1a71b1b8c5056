"""What the models with built-in emissions share.

The kernels score and sum all sequences at once, and their emission sums are centred on the means. A subclass that
overrides a step gets hmmlearn's version of that step instead: one sequence at a time, and a `stats` dictionary whose
sums are not centred.
"""

import warnings
from bisect import bisect_right
from itertools import accumulate
from typing import Any, ClassVar, TypeVar

import numpy as np

from manystream.hmm import checks, storage
from manystream.hmm.abstract import AbstractHMM, CumulativeChain, InferenceInputs
from manystream.hmm.base import BaseHMM
from manystream.hmm.batches import Workspace
from manystream.hmm.emissions import Emission, with_infinities
from manystream.hmm.hooks import E_STEP_HOOKS, SCORING_HOOKS, TRAINING_HOOKS, Statistics
from manystream.hmm.inference import Counts, Parameters, Sequences
from manystream.hmm.initialisation import Initialiser
from manystream.kernels.devices import CpuDevice
from manystream.runtime.errors import DataError
from manystream.runtime.files import FilePath
from manystream.runtime.wording import counted

_UNUSED_STATE_STEPS = 1e-6  # a state with a lower expected number of steps gets a warning


def sample_categories(probabilities: np.ndarray, states: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Return a random category for each of `states`, drawn from its row of `probabilities` [state, category]."""
    categories = np.empty(len(states), int)
    for state in np.unique(states):
        is_in_state = states == state
        row = probabilities[state]
        categories[is_in_state] = random.choice(len(row), is_in_state.sum(), p=row / row.sum())
    return categories


class BuiltInHMM(AbstractHMM):
    """A model whose emissions the kernels know. Each kind of emission supplies the first group of methods.

    `emission_sums` is what the emission's `unpack` returns: `Moments`, or the expected counts of the symbols.
    """

    _INITIAL_CONCENTRATION: ClassVar[float | None] = 20.0
    # Only a model that was trained from files with such names has these.
    columns_: list[str]
    symbols_: list[str]

    def _converted_rows(self, x: np.ndarray) -> np.ndarray:
        """Return the observations in the kernels' dtype, after checking that this kind of emission can have them."""
        return np.ascontiguousarray(x, np.float64)

    def _check_against_n_features(self, x: np.ndarray) -> None:
        if x.shape[1] != self.n_features:
            features = counted(x.shape[1], "feature")
            raise DataError(f"X has {features} but the model has {self.n_features}; give the same columns")

    def _initialise_emission(self, initialiser: Initialiser) -> None:
        raise NotImplementedError

    def _kernel_emission(self) -> Emission:
        """Check the emission's attributes, set `n_features` by them, and return them in the kernels' layout."""
        raise NotImplementedError

    def _training_emission(self) -> Emission:
        """Return the emission that the E-step uses."""
        return self._kernel_emission()

    def _row_constants(self, x: np.ndarray) -> np.ndarray | None:
        """Return the part of each row's log density that no parameter changes, which the kernels leave out."""
        return None

    def _update_emission(self, emission_sums: Any) -> None:
        """Do the emission's part of the M-step."""
        raise NotImplementedError

    def _empty_emission_stats(self) -> Statistics:
        """Return the emission's entries in hmmlearn's `stats`, before any data is added."""
        raise NotImplementedError

    def _stats_from_sums(self, emission_sums: Any) -> Statistics:
        """Return what the kernels' sums add to the emission's entries in `stats`."""
        raise NotImplementedError

    def _add_sequence_to_stats(self, stats: Statistics, x: np.ndarray, posteriors: np.ndarray) -> None:
        """Add one sequence to the emission's entries in `stats`."""
        raise NotImplementedError

    def _sums_from_stats(self, stats: Statistics) -> Any:
        """Return the kernels' sums that the emission's entries in `stats` stand for."""
        raise NotImplementedError

    def _sample_observations(self, states: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        """Return a random observation for each of `states`, as [step, feature]."""
        raise NotImplementedError

    def _free_emission_parameters(self) -> dict[str, int]:
        """Return the number of free parameters for each of the emission's letters."""
        raise NotImplementedError

    # Parameters and scores

    def _get_n_fit_scalars_per_param(self) -> dict[str, int]:
        states = self.n_components
        if self.topology == "ergodic":
            chain = {"s": states - 1, "t": states * (states - 1)}
        else:
            chain = {"s": 0, "t": states - 1}
        return chain | self._free_emission_parameters()

    def _kernel_parameters(self) -> Parameters:
        """Check all the parameters, set `n_features`, and return them as the kernels take them."""
        if self._overrides("_check"):  # the subclass decides whether the probabilities must sum to 1
            self.startprob_, self.transmat_ = self._chain_arrays()
        else:
            self._check_chain()
        self._require_set(*self._letter_by_attribute())
        return Parameters.of(self.startprob_, self.transmat_, self._kernel_emission())

    def _kernel_rows(self, x: np.ndarray) -> np.ndarray:
        """Return rows that are safe for the kernels. Call `_kernel_emission` first, since it sets `n_features`."""
        x = self._converted_rows(x)
        self._check_against_n_features(x)
        return x

    def _inference_inputs(self, data: Any, lengths: Any) -> InferenceInputs:
        if self._overrides(*SCORING_HOOKS):
            return super()._inference_inputs(data, lengths)
        if self._overrides("_check"):
            self._check()
        parameters = self._kernel_parameters()
        x, lengths = self._checked_observations(data, lengths)
        x = self._kernel_rows(x)
        sequences = self._sequences_on_devices(x, lengths)
        row_constants = self._row_constants(x)
        if row_constants is None:
            return InferenceInputs(sequences, parameters, np.zeros(len(lengths)))
        return InferenceInputs(sequences, parameters, np.add.reduceat(row_constants, sequences.starts[:-1]))

    def _score_on_cpu(self, emission: Emission, data: Any) -> np.ndarray:
        """Return the log densities [step, state] of one sequence, with the constants included."""
        x, _ = self._checked_observations(data, None)
        x = self._kernel_rows(x)
        _, padded_scores = Workspace(CpuDevice(), self.n_components).score(emission, x)
        scores = with_infinities(padded_scores[:, : self.n_components])
        row_constants = self._row_constants(x)
        return scores if row_constants is None else scores + row_constants[:, None]

    def _compute_log_likelihood(self, X: np.ndarray) -> np.ndarray:
        return self._score_on_cpu(self._kernel_emission(), X)

    # Training

    def _total_constant(self, x: np.ndarray) -> float:
        row_constants = self._row_constants(x)
        return 0.0 if row_constants is None else float(row_constants.sum())

    def _kernel_estep(self, sequences: Sequences, states: int, features: int) -> tuple[float, Counts]:
        """Return the log-likelihood without its constants, and the expected counts.

        `states` and `features` are the sizes for which `sequences` was made.
        """
        self._estep_begin()
        start, transitions = self._training_chain_arrays()
        parameters = Parameters.of(start, transitions, self._training_emission())
        if self.n_components != states or self.n_features != features:
            raise DataError("the number of states or features changed in training; change it only in _do_mstep")
        log_likelihoods, counts = sequences.counts(parameters)
        sequences.require_possible(parameters, log_likelihoods)
        return float(log_likelihoods.sum()), counts

    def _iterate_em(self, x: np.ndarray, lengths: np.ndarray) -> np.ndarray | None:
        if self._overrides(*TRAINING_HOOKS):
            return super()._iterate_em(x, lengths)
        if self._overrides("_check"):  # the built-in `_check` would have set `n_features`
            self._kernel_parameters()
        x = self._kernel_rows(x)
        states = self.n_components
        features = self.n_features
        sequences = self._sequences_on_devices(x, lengths, passes=self.n_iter * self.n_init)
        constant = self._total_constant(x)
        occupancy = np.ones(states)
        for _ in range(self.n_iter):
            log_likelihood, counts = self._kernel_estep(sequences, states, features)
            objective = self._compute_lower_bound(log_likelihood + constant)
            self._update_chain(counts.starts, counts.transitions)
            self._update_emission(counts.emission_sums)
            occupancy = counts.starts + counts.transitions.sum(axis=0)
            self.monitor_.report(objective)
            if self.monitor_.converged:
                break
        self._kernel_parameters()  # checks the last update
        return occupancy

    def _add_sums_to_stats(self, stats: Statistics, emission_sums: Any) -> None:
        for name, sums in self._stats_from_sums(emission_sums).items():
            stats[name] += sums

    def _initialize_sufficient_statistics(self) -> Statistics:
        return super()._initialize_sufficient_statistics() | self._empty_emission_stats()

    def _accumulate_sufficient_statistics(
        self, stats: Statistics, X: np.ndarray, lattice: Any, posteriors: np.ndarray, fwdlattice: Any, bwdlattice: Any
    ) -> None:
        super()._accumulate_sufficient_statistics(stats, X, lattice, posteriors, fwdlattice, bwdlattice)
        self._add_sequence_to_stats(stats, np.asarray(X), np.asarray(posteriors))

    def _do_estep(self, X: Any, lengths: Any) -> tuple[Statistics, float]:
        if self._overrides(*E_STEP_HOOKS):
            return super()._do_estep(X, lengths)
        self._kernel_emission()  # sets `n_features`
        x, lengths = self._checked_observations(X, lengths)
        x = self._kernel_rows(x)
        stats = self._initialize_sufficient_statistics()
        sequences = self._sequences_on_devices(x, lengths)
        log_likelihood, counts = self._kernel_estep(sequences, self.n_components, self.n_features)
        stats["nobs"] += len(lengths)
        stats["start"] += counts.starts
        stats["trans"] += counts.transitions
        self._add_sums_to_stats(stats, counts.emission_sums)
        return stats, log_likelihood + self._total_constant(x)

    # Sampling and saving

    def _generate_sample_from_state(self, state: int, random_state: Any = None) -> np.ndarray:
        return self._sample_observations(np.array([state]), checks.random_source(random_state))[0]

    def _sample_sequence(
        self, chain: CumulativeChain, steps: int, first_state: int | None, random: np.random.RandomState
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw all the states first, so that all the observations can be drawn at once."""
        if self._overrides("_generate_sample_from_state"):
            return super()._sample_sequence(chain, steps, first_state, random)
        transitions = chain.transitions

        def next_state(state: int, uniform: float) -> int:
            return bisect_right(transitions[state], uniform)

        uniforms = random.rand(steps).tolist()
        if first_state is None:
            first_state = bisect_right(chain.start, uniforms[0])
        states = np.fromiter(accumulate(uniforms[1:], next_state, initial=int(first_state)), int, steps)
        return self._sample_observations(states, random), states

    def save(self, path: FilePath) -> None:
        """Write a model file that `hmm.load` reads. A subclass that changes the emissions is refused."""
        if self._overrides(*SCORING_HOOKS, "_generate_sample_from_state"):
            return super().save(path)
        self._check_settings()
        self._kernel_parameters()
        return storage.to_file(self).save(path)


class BaumWelchHMM(BuiltInHMM, BaseHMM):
    """A model with built-in emissions that is trained by Baum-Welch, and not by variational Bayes."""

    def _warn_after_training(self, occupancy: np.ndarray) -> None:
        unused_states = np.flatnonzero(occupancy < _UNUSED_STATE_STEPS)
        if len(unused_states):
            states = ", ".join(map(str, unused_states))
            message = f"training assigned no data to state {states}, so its parameters mean little; use fewer states"
            warnings.warn(message, stacklevel=3)


Model = TypeVar("Model", bound=BuiltInHMM)


def with_emission_hooks(model_class: type[Model]) -> type[Model]:
    """Give a public class the three hooks that cover both its chain and its emissions.

    They are set on that class and not inherited, because subclasses call `super(GaussianHMM, self)._do_mstep(stats)`
    and the like to reach the chain's part alone.
    """

    def _init(self: BuiltInHMM, X: Any, lengths: Any = None) -> None:
        self._initialise_emission(self._begin_initialising(X, lengths))

    def _check(self: BuiltInHMM) -> None:
        self._check_chain()
        # A subclass that scores the emissions itself need not set the built-in emission's attributes.
        if self.__sklearn_is_fitted__() or not self._overrides(*SCORING_HOOKS):
            self._require_set(*self._letter_by_attribute())
            self._kernel_emission()

    def _do_mstep(self: BuiltInHMM, stats: Statistics) -> None:
        self._update_chain(stats["start"], stats["trans"])
        self._update_emission(self._sums_from_stats(stats))

    for method in (_init, _check, _do_mstep):
        setattr(model_class, method.__name__, method)
    return model_class
