"""Rescore n-best lists and lattices, and tune the weights for it."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from manystream.lm.base import Model
from manystream.lm.text.scripts import UNSPACED
from manystream.rescoring import lengths
from manystream.rescoring.error_rates import ErrorRate, error_rate, require_overlap
from manystream.rescoring.features import Scorers, TextScorer
from manystream.rescoring.lattices.lattice import Lattice
from manystream.rescoring.lattices.paths import best_paths
from manystream.rescoring.lattices.rescoring import Limits, rescore_all
from manystream.rescoring.nbest import FlatLists, NBest, flatten
from manystream.rescoring.tuning import Problem
from manystream.rescoring.units import Units
from manystream.rescoring.weights import (
    ACOUSTIC,
    FIRST_LM,
    GRAPH,
    OLD_LM,
    OOV,
    WORDS,
    Weights,
    as_vector,
    default_weights,
    from_vector,
)
from manystream.runtime.errors import InputError, OptionError, require_choice, require_range

_TUNING_ROUNDS = 3
_TUNING_PATHS = 50  # from each lattice, in each round


@dataclass(frozen=True)
class Tuning:
    """The result of tuning: the weights, and the development set's errors before and after."""

    weights: Weights
    before: ErrorRate  # with the weights that tuning started from
    after: ErrorRate  # cross-validated: each utterance is rescored with weights that were fitted without it


class _Candidates(NamedTuple):
    """The hypotheses of one utterance, among which tuned weights will choose."""

    texts: Sequence[str]
    features: np.ndarray  # [hypothesis, column]


class _DevelopmentSet(NamedTuple):
    """What weights are tuned on. All the mappings are by utterance id."""

    references: Mapping[str, str]
    candidates: Mapping[str, _Candidates]  # only of utterances that have a reference and a hypothesis
    first_choices: Mapping[str, str]  # under the starting weights
    units: Units


def _candidates_from_paths(paths: Mapping[str, Mapping[str, np.ndarray]]) -> dict[str, _Candidates]:
    """Return the candidates of each utterance that has any. `paths` holds features by id and text."""
    candidates = {}
    for key, by_text in paths.items():
        if by_text:
            candidates[key] = _Candidates(list(by_text), np.array(list(by_text.values())))
    return candidates


def _anchor_column(start: np.ndarray) -> int:
    """Return the column whose weight stays fixed when no other does. Only the ratios of weights matter."""
    for column in (ACOUSTIC, *range(FIRST_LM, len(start))):
        if start[column]:
            return column
    return GRAPH


class Rescorer:
    """Adds the scores of `models` to a recogniser's, and subtracts those of `old_lm`, its first-pass model.

    The hypotheses are converted to the spelling that each model was trained on. `normalize=True` drops all case and
    punctuation, and False keeps the exact spelling. `scores` says whether a hypothesis's score in a list is the "sum"
    or the "mean" of its tokens' log probabilities. Only one thread at a time may use a rescorer.
    """

    def __init__(
        self,
        models: Model | TextScorer | Sequence[Model | TextScorer] = (),
        *,
        old_lm: Model | None = None,
        weights: Weights | None = None,
        normalize: bool | None = None,
        scores: str = "auto",
    ) -> None:
        require_choice("--scores", scores, ("auto", "sum", "mean"))
        self._models = [models] if isinstance(models, Model | TextScorer | str) else list(models)
        self._old_lm = old_lm
        self._normalize = normalize
        self._score_kind = scores
        self._scorers = Scorers(self._models, old_lm, normalize)

        self._fixed_weights = weights or Weights()  # those that the caller gave
        self._tuned_weights = self._fixed_weights  # the same, and after tuning all the others
        self._latest_weights = self._fixed_weights  # the same, with the defaults that the latest input took
        self._scorers.set_mixture(self._fixed_weights.mixture)
        as_vector(self._fixed_weights, self._scorers.groups)  # refuses a wrong number of scales

        self._word_count = 0.0
        self._unknown_count = 0.0

    def __getstate__(self) -> dict[str, Any]:
        """Replace the scorers by their mixture weights, since they hold buffers and kernels of this process."""
        return self.__dict__ | {"_scorers": self._scorers.exact_mixture}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._scorers = Scorers(self._models, self._old_lm, self._normalize)
        self._scorers.set_mixture(state["_scorers"])

    @property
    def weights(self) -> Weights:
        """The weights that were given or tuned, with the defaults that the latest input took."""
        return replace(self._latest_weights, mixture=self._scorers.mixture)

    @property
    def oov_rate(self) -> float:
        """The share of the words in all hypotheses so far that the first model does not know."""
        return self._unknown_count / max(1, self._word_count)

    def _weight_vector(self, suggested: Weights, has_graph: bool) -> np.ndarray:
        """Return the factor on each column for an input that suggests these weights, and keep them as the latest."""
        weights = self._tuned_weights
        # The corrections suit the default scales only, and need a model that has unigrams.
        has_default_scales = weights.lm_scale is None and weights.acoustic_scale is None
        defaults = default_weights(
            suggested,
            keeps_corrections=has_default_scales and self._scorers.first_model_column is not None,
            has_graph=has_graph,
            has_old_lm=OLD_LM in self._scorers.predictors,
            groups=self._scorers.groups,
        )
        vector = as_vector(weights.over(defaults), self._scorers.groups)
        self._latest_weights = weights.over(from_vector(vector))
        return vector

    def _vector_for_lists(self, lists: FlatLists) -> np.ndarray:
        return self._weight_vector(lists.weights, has_graph=lists.graph is not None)

    def _vector_for_lattice(self, lattice: Lattice) -> np.ndarray:
        return self._weight_vector(lattice._header, has_graph=bool(lattice._arcs.features[:, GRAPH].any()))

    def _count_unknown(self, features: np.ndarray) -> None:
        self._word_count += features[:, WORDS].sum()
        self._unknown_count += features[:, OOV].sum()

    def _features(self, lists: FlatLists) -> np.ndarray:
        """Return the matrix [hypothesis, column], corrected for the effects of length."""
        features = self._scorers.features(lists)
        # A hybrid recogniser, which gives graph scores, needs no correction: its acoustic score covers all the audio.
        if self._scorers.groups and lists.graph is None:
            if self._score_kind == "mean" or (self._score_kind == "auto" and lengths.are_means(lists)):
                lengths.scale_means(features, lists)
            lengths.cap_outliers(features, lists)
        return features

    def _rank(self, lists: FlatLists, features: np.ndarray) -> NBest:
        """Return each list in order of falling total. Ties keep their order."""
        totals = features @ self._vector_for_lists(lists)
        sizes = np.diff(lists.bounds)
        list_indices = np.repeat(np.arange(len(sizes)), sizes)
        order = np.lexsort((-totals, list_indices))
        return NBest(lists.ids, sizes, [lists.texts[row] for row in order.tolist()], totals[order])

    def rescore(self, lists: NBest | Mapping[str, Any]) -> NBest:
        """Return the same lists in their new order, with their totals as scores. `.best()` gives the transcripts."""
        flat = flatten(NBest.from_data(lists))
        features = self._features(flat)
        self._count_unknown(features)
        return self._rank(flat, features)

    def rescore_lattices(
        self, lattices: Iterable[Lattice], *, beam: float = 12, history: int = 3, max_arcs: int = 400_000
    ) -> Iterator[Lattice]:
        """Yield each lattice, expanded so that its arcs can carry the new scores.

        Paths that end in the same `history` words share a state. Those more than `beam` below the best are dropped.
        A lattice that would grow past `max_arcs` gets a tighter beam.
        """
        require_range("--beam", beam, 0, math.inf)
        require_range("--history", history, 0, 10**9)
        require_range("--max-arcs", max_arcs, 1, 10**9)
        if self._scorers.text_scorers:
            raise OptionError("a scorer of whole texts cannot read lattices; rescore each one's n-best list with it")
        weighted = ((lattice, self._vector_for_lattice(lattice)) for lattice in lattices)
        for lattice in rescore_all(weighted, self._scorers, Limits(beam, history, max_arcs)):
            self._count_unknown(lattice._arcs.features)
            yield lattice

    def _begin_tuning(self, ids: list[str], references: Mapping[str, str]) -> dict[str, str]:
        """Go back to the starting weights, fit the mixture, and return the references of these ids."""
        require_overlap(references, ids)
        matched = {key: references[key] for key in ids if key in references}
        if not matched:
            raise InputError("there is nothing to tune on; give hypotheses and their references")
        self._tuned_weights = self._fixed_weights
        self._scorers.set_mixture(self._fixed_weights.mixture)
        if self._fixed_weights.mixture is None:
            self._scorers.fit_mixture(list(matched.values()))
        return matched

    def _choose_units(self, unit: str | None, references: Mapping[str, str], hypotheses: Iterable[str]) -> Units:
        if unit is None and any(map(UNSPACED.search, references.values())):
            unit = "char"  # segmentations differ, so Chinese is tuned on characters
        return Units.choose(references, hypotheses, unit=unit, normalize=self._normalize)

    def _make_problem(self, development: _DevelopmentSet, start: np.ndarray) -> Problem:
        fixed = ~np.isnan(as_vector(self._fixed_weights, self._scorers.groups))
        if not start[fixed].any():
            fixed[_anchor_column(start)] = True
        features = []
        errors = []
        for key, candidates in development.candidates.items():
            features.append(candidates.features)
            errors.append(np.array(development.units.errors(development.references[key], candidates.texts)))
        return Problem(features, errors, start, fixed)

    def _finish_tuning(self, problem: Problem, development: _DevelopmentSet) -> Tuning:
        """Adopt the fitted weights if they do better on held-out lists, and otherwise the starting weights."""
        options = development.units.counting
        before = error_rate(development.references, development.first_choices, **options)
        choices = dict(development.first_choices)
        for (key, candidates), row in zip(development.candidates.items(), problem.held_out_choices(), strict=True):
            choices[key] = candidates.texts[row]
        after = error_rate(development.references, choices, **options)

        helps = after.error_rate < before.error_rate
        vector = problem.fit() if helps else problem.start
        self._tuned_weights = self._fixed_weights.over(from_vector(vector))
        self._latest_weights = self._tuned_weights
        return Tuning(self.weights, before, after if helps else before)

    def tune(
        self, lists: NBest | Mapping[str, Any], references: Mapping[str, str], *, unit: str | None = None
    ) -> Tuning:
        """Fit the weights that were not given to a development set, and keep them for later calls."""
        flat = flatten(NBest.from_data(lists))
        matched = self._begin_tuning(flat.ids, references)
        features = self._features(flat)
        first_choices = self._rank(flat, features).best()
        candidates = {}
        for key, (start, stop) in zip(flat.ids, pairwise(flat.bounds), strict=True):
            if key in matched and stop > start:
                candidates[key] = _Candidates(flat.texts[start:stop], features[start:stop])
        units = self._choose_units(unit, references, first_choices.values())
        development = _DevelopmentSet(references, candidates, first_choices, units)
        problem = self._make_problem(development, self._vector_for_lists(flat))
        return self._finish_tuning(problem, development)

    def tune_lattices(
        self, lattices: Iterable[Lattice], references: Mapping[str, str], *, unit: str | None = None, **limits: Any
    ) -> Tuning:
        """Do as `tune` does, on the best paths from a few rounds of `rescore_lattices`, which takes the `limits`."""
        lattices = list(lattices)
        matched = self._begin_tuning([lattice.id for lattice in lattices], references)
        start = self._vector_for_lattice(lattices[0])
        first_choices: dict[str, str] = {}
        paths: dict[str, dict[str, np.ndarray]] = {key: {} for key in matched}  # of all rounds so far
        for round_number in range(1, _TUNING_ROUNDS + 1):
            for lattice in self.rescore_lattices(lattices, **limits):
                best = best_paths(lattice._arcs, lattice._vector, _TUNING_PATHS)
                first_choices.setdefault(lattice.id, next(iter(best), ""))
                if lattice.id in paths:
                    paths[lattice.id].update(best)
            units = self._choose_units(unit, references, first_choices.values())
            development = _DevelopmentSet(references, _candidates_from_paths(paths), first_choices, units)
            problem = self._make_problem(development, start)
            if round_number < _TUNING_ROUNDS:
                self._tuned_weights = self._fixed_weights.over(from_vector(problem.fit()))
        return self._finish_tuning(problem, development)
