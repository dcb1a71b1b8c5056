"""Rescore n-best lists and lattices, and tune the weights for it."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from manystream.lm.base import Model
from manystream.lm.text.scripts import UNSPACED
from manystream.rescoring import lengths, tuning
from manystream.rescoring.error_rates import ErrorRate, Units, error_rate, require_overlap
from manystream.rescoring.features import Scorers, TextScorer
from manystream.rescoring.lattices.lattice import Lattice
from manystream.rescoring.lattices.paths import best_paths
from manystream.rescoring.lattices.rescoring import Limits, rescore_all
from manystream.rescoring.nbest import Flat, NBest, flatten
from manystream.rescoring.weights import (
    ACOUSTIC,
    FIRST_LM,
    GRAPH,
    OLD_LM,
    OOV,
    WORDS,
    Weights,
    as_vector,
    defaults,
    from_vector,
)
from manystream.runtime.errors import InputError, OptionError, require_choice, require_range

_TUNING_ROUNDS, _TUNING_PATHS = 3, 50
Pools = Mapping[str, tuple[Sequence[str], np.ndarray]]  # each utterance's hypotheses and their features


@dataclass(frozen=True)
class Tuning:
    weights: Weights
    before: ErrorRate  # on the development set, with the weights that tuning started from
    after: ErrorRate  # cross-validated: each utterance is judged with weights that were fitted without it


class Rescorer:
    """Adds the scores of `models` to a recogniser's, and takes away those of `old_lm`, its first-pass model.

    Each model reads the text in its own spelling. `normalize` True drops all case and punctuation, and False keeps
    the exact spelling. `scores` is "sum" or "mean": what a list's scores are of their tokens' log probabilities.
    Use one thread at a time.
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
        listed = [models] if isinstance(models, Model | TextScorer | str) else list(models)
        self._models, self._old_lm = listed, old_lm
        self._scorers, self._kind_of_scores = Scorers(listed, old_lm, normalize), scores
        self._fixed = self._weights = weights or Weights()
        self._normalize, self._used = normalize, self._fixed
        self._scorers.set_mixture(self._fixed.mixture)
        as_vector(self._fixed, self._scorers.groups)
        self._units_seen = self._unknown_seen = 0.0

    def __getstate__(self) -> dict[str, Any]:
        """The scorers hold buffers and kernels of this process, so a copy makes its own from the models."""
        return self.__dict__ | {"_scorers": self._scorers.exact_mixture}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._scorers = Scorers(self._models, self._old_lm, self._normalize)
        self._scorers.set_mixture(state["_scorers"])

    @property
    def weights(self) -> Weights:
        """Those given or tuned, with the defaults that the latest input took."""
        return replace(self._used, mixture=self._scorers.mixture)

    @property
    def oov_rate(self) -> float:
        """Unknown words to the first model, for each word of the hypotheses so far."""
        return self._unknown_seen / max(1, self._units_seen)

    def _vector(self, own: Weights, has_graph: bool) -> np.ndarray:
        groups, has_old_lm = self._scorers.groups, OLD_LM in self._scorers.by_column
        # The corrections suit the default scales only, and need a model that has unigrams.
        scales_are_default = self._weights.lm_scale is None and self._weights.acoustic_scale is None
        corrected = scales_are_default and self._scorers.first_model is not None
        vector = as_vector(self._weights.over(defaults(own, corrected, has_graph, has_old_lm, groups)), groups)
        self._used = self._weights.over(from_vector(vector))
        return vector

    def _note_unknown(self, features: np.ndarray) -> None:
        self._units_seen += features[:, WORDS].sum()
        self._unknown_seen += features[:, OOV].sum()

    def _features(self, lists: Flat) -> np.ndarray:
        features = self._scorers.features(lists)
        if self._scorers.groups and lists.graph is None:  # a hybrid's acoustic score covers all the audio
            if self._kind_of_scores == "mean" or (self._kind_of_scores == "auto" and lengths.are_means(lists)):
                lengths.scale_means(features, lists)
            lengths.hold_back_outliers(features, lists)
        return features

    def _ranked(self, lists: Flat, features: np.ndarray) -> NBest:
        totals = features @ self._vector(lists.weights, lists.graph is not None)
        order = tuning.chosen(totals, lists.bounds)
        return NBest(lists.ids, np.diff(lists.bounds), [lists.texts[row] for row in order.tolist()], totals[order])

    def rescore(self, lists: NBest | Mapping[str, Any]) -> NBest:
        """The same lists in their new order, with their totals. `.best()` gives the transcripts."""
        flat = flatten(NBest.from_data(lists))
        features = self._features(flat)
        self._note_unknown(features)
        return self._ranked(flat, features)

    def rescore_lattices(
        self, lattices: Iterable[Lattice], *, beam: float = 12, history: int = 3, max_arcs: int = 400_000
    ) -> Iterator[Lattice]:
        """Expand each lattice so that its arcs can carry the new scores.

        Paths that end in the same `history` words share a state. Those more than `beam` below the best are dropped.
        A lattice that would grow past `max_arcs` gets a tighter beam.
        """
        require_range("--beam", beam, 0, math.inf)
        require_range("--history", history, 0, 10**9)
        require_range("--max-arcs", max_arcs, 1, 10**9)
        if self._scorers.others:
            raise OptionError("a scorer of whole texts cannot read lattices; rescore each one's n-best list with it")
        weighted = ((lattice, self._lattice_vector(lattice)) for lattice in lattices)
        for lattice in rescore_all(weighted, self._scorers, Limits(beam, history, max_arcs)):
            self._note_unknown(lattice._arcs.features)
            yield lattice

    def _lattice_vector(self, lattice: Lattice) -> np.ndarray:
        return self._vector(lattice._header, bool(lattice._arcs.features[:, GRAPH].any()))

    def _begin_tuning(self, ids: Iterable[str], references: Mapping[str, str]) -> dict[str, str]:
        """Go back to the starting weights, fit the mixture, and return the references of these ids."""
        ids = list(ids)
        require_overlap(references, ids)
        if not (own := {key: references[key] for key in ids if key in references}):
            raise InputError("there is nothing to tune on; give hypotheses and their references")
        self._weights = self._fixed
        self._scorers.set_mixture(self._fixed.mixture)
        if self._fixed.mixture is None:
            self._scorers.fit_mixture(list(own.values()))
        return own

    def _units(self, unit: str | None, references: Mapping[str, str], hypotheses: Iterable[str]) -> Units:
        if unit is None and any(map(UNSPACED.search, references.values())):
            unit = "char"  # segmentations differ, so Chinese is judged by characters
        return Units.choose(references, hypotheses, unit=unit, normalize=self._normalize)

    def _problem(self, pools: Pools, references: Mapping[str, str], units: Units, start: np.ndarray) -> tuning.Problem:
        fixed = ~np.isnan(as_vector(self._fixed, self._scorers.groups))
        if not start[fixed].any():  # only ratios matter, so one weight stays as it is
            fixed[next((column for column in (ACOUSTIC, *range(FIRST_LM, len(start))) if start[column]), GRAPH)] = True
        errors = [np.array(units.errors(references[key], texts)) for key, (texts, _) in pools.items()]
        return tuning.Problem([features for _, features in pools.values()], errors, start, fixed)

    def _finish_tuning(
        self,
        problem: tuning.Problem,
        pools: Pools,
        references: Mapping[str, str],
        units: Units,
        first: Mapping[str, str],
    ) -> Tuning:
        """`first` has the choices of the starting weights, which stay unless others do better on held-out lists."""
        before = error_rate(references, first, **units.counting)
        choices = zip(pools.items(), problem.held_out_choices(), strict=True)
        after = error_rate(
            references, {**first, **{key: texts[row] for (key, (texts, _)), row in choices}}, **units.counting
        )
        helps = after.error_rate < before.error_rate
        self._weights = self._used = self._fixed.over(from_vector(problem.fit() if helps else problem.start))
        return Tuning(self.weights, before, after if helps else before)

    def tune(
        self, lists: NBest | Mapping[str, Any], references: Mapping[str, str], *, unit: str | None = None
    ) -> Tuning:
        """Fit the weights that were not given to a development set, and keep them for later calls."""
        flat = flatten(NBest.from_data(lists))
        own = self._begin_tuning(flat.ids, references)
        features = self._features(flat)
        first = self._ranked(flat, features).best()
        units = self._units(unit, references, first.values())
        spans = zip(flat.ids, map(slice, flat.bounds, flat.bounds[1:]), strict=True)
        pools = {
            key: (flat.texts[rows], features[rows]) for key, rows in spans if key in own and rows.stop > rows.start
        }
        problem = self._problem(pools, own, units, self._vector(flat.weights, flat.graph is not None))
        return self._finish_tuning(problem, pools, references, units, first)

    def tune_lattices(
        self, lattices: Iterable[Lattice], references: Mapping[str, str], *, unit: str | None = None, **limits: Any
    ) -> Tuning:
        """As `tune`, on the best paths of a few rounds of `rescore_lattices`, which takes the `limits`."""
        lattices = list(lattices)
        own = self._begin_tuning((lattice.id for lattice in lattices), references)
        start, first = self._lattice_vector(lattices[0]), dict[str, str]()
        paths: dict[str, dict[str, np.ndarray]] = {key: {} for key in own}
        for remaining in reversed(range(_TUNING_ROUNDS)):
            for lattice in self.rescore_lattices(lattices, **limits):
                best = best_paths(lattice._arcs, lattice._vector, _TUNING_PATHS)
                first.setdefault(lattice.id, next(iter(best), ""))
                paths.get(lattice.id, {}).update(best)
            units = self._units(unit, references, first.values())
            pools = {key: (list(found), np.array(list(found.values()))) for key, found in paths.items() if found}
            problem = self._problem(pools, own, units, start)
            if remaining:
                self._weights = self._fixed.over(from_vector(problem.fit()))
        return self._finish_tuning(problem, pools, references, units, first)
