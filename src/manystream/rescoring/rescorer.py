"""Rescore n-best lists and lattices, and tune the weights for it."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from manystream.lm.base import Model
from manystream.lm.text.reading import UNSPACED
from manystream.rescoring import tuning
from manystream.rescoring.error_rates import ErrorRate, Units, error_rate, require_overlap
from manystream.rescoring.features import Scorers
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
from manystream.runtime.errors import InputError, require_range

_TUNING_ROUNDS, _TUNING_PATHS = 3, 50


@dataclass(frozen=True)
class Tuning:
    weights: Weights
    before: ErrorRate  # on the development set, with the weights that tuning started from
    after: ErrorRate


class Rescorer:
    """Adds the scores of `models` to a recogniser's, and takes away those of `old_lm`, its first-pass model.

    With `normalize`, text is scored, and errors are counted, without case and punctuation. Use one thread at a time.
    """

    def __init__(
        self,
        models: Model | Sequence[Model] = (),
        *,
        old_lm: Model | None = None,
        weights: Weights | None = None,
        normalize: bool = False,
    ) -> None:
        self._scorers = Scorers([models] if isinstance(models, Model | str) else list(models), old_lm, normalize)
        self._fixed = self._weights = weights or Weights()
        self._normalize, self._used = normalize, self._fixed
        self._scorers.set_mixture(self._fixed.mixture)
        as_vector(self._fixed, self._scorers.groups)
        self._units_seen = self._unknown_seen = 0.0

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
        vector = as_vector(self._weights.over(defaults(own, has_graph, has_old_lm, groups)), groups)
        self._used = self._weights.over(from_vector(vector))
        return vector

    def _note_unknown(self, features: np.ndarray) -> None:
        self._units_seen += features[:, WORDS].sum()
        self._unknown_seen += features[:, OOV].sum()

    def _ranked(self, lists: Flat, features: np.ndarray) -> NBest:
        totals = features @ self._vector(lists.weights, lists.graph is not None)
        order = tuning.chosen(totals, lists.bounds)
        return NBest(lists.ids, np.diff(lists.bounds), [lists.texts[row] for row in order.tolist()], totals[order])

    def rescore(self, lists: NBest | Mapping[str, Any]) -> NBest:
        """The same lists in their new order, with their totals. `.best()` gives the transcripts."""
        flat = flatten(NBest.from_data(lists))
        features = self._scorers.features(flat)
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
        weighted = ((lattice, self._lattice_vector(lattice)) for lattice in lattices)
        for lattice in rescore_all(weighted, self._scorers.by_column, Limits(beam, history, max_arcs)):
            self._note_unknown(lattice._arcs.features)
            yield lattice

    def _lattice_vector(self, lattice: Lattice) -> np.ndarray:
        return self._vector(lattice._header, bool(lattice._arcs.features[:, GRAPH].any()))

    def _begin_tuning(self, ids: Iterable[str], references: Mapping[str, str]) -> dict[str, str]:
        """Returns the references of these ids."""
        ids = list(ids)
        require_overlap(references, ids)
        if not (own := {key: references[key] for key in ids if key in references}):
            raise InputError("there is nothing to tune on; give hypotheses and their references")
        self._weights = self._fixed
        self._scorers.set_mixture(self._fixed.mixture)
        return own

    def _fit(self, lists: Sequence[tuple[np.ndarray, list[int]]], start: np.ndarray) -> None:
        """From each utterance's features and errors."""
        fixed = ~np.isnan(as_vector(self._fixed, self._scorers.groups))
        if not start[fixed].any():  # only ratios matter, so one weight stays as it is
            fixed[next((column for column in (ACOUSTIC, *range(FIRST_LM, len(start))) if start[column]), GRAPH)] = True
        features, errors = zip(*(pair for pair in lists if len(pair[1])), strict=True)
        bounds = np.cumsum([0, *map(len, errors)])
        found = tuning.fit(np.vstack(features), np.concatenate(errors).astype(float), bounds, start, fixed)
        self._weights = self._fixed.over(from_vector(found))

    def _units(self, unit: str | None, references: Mapping[str, str]) -> Units:
        if unit is None and any(map(UNSPACED.search, references.values())):
            unit = "char"  # segmentations differ, so Chinese is judged by characters
        return Units.choose(unit, self._normalize, references)

    def tune(
        self, lists: NBest | Mapping[str, Any], references: Mapping[str, str], *, unit: str | None = None
    ) -> Tuning:
        """Fit the weights that were not given to a development set, and keep them for later calls."""
        flat = flatten(NBest.from_data(lists))
        own, units = self._begin_tuning(flat.ids, references), self._units(unit, references)
        if self._fixed.mixture is None:
            self._scorers.fit_mixture(list(own.values()))
        features = self._scorers.features(flat)

        def measure() -> ErrorRate:
            return error_rate(
                references, self._ranked(flat, features).best(), unit=units.name, normalize=self._normalize
            )

        before, rows = measure(), dict(zip(flat.ids, map(slice, flat.bounds, flat.bounds[1:]), strict=True))
        scored = [(features[rows[key]], units.errors(text, flat.texts[rows[key]])) for key, text in own.items()]
        if any(errors for _, errors in scored):
            self._fit(scored, self._vector(flat.weights, flat.graph is not None))
        if (after := measure()).error_rate > before.error_rate:
            self._weights = self._fixed
            after = measure()
        self._weights = self._used
        return Tuning(self.weights, before, after)

    def tune_lattices(
        self, lattices: Iterable[Lattice], references: Mapping[str, str], *, unit: str | None = None, **limits: Any
    ) -> Tuning:
        """As `tune`, on the best paths of a few rounds of `rescore_lattices`, which takes the `limits`."""
        lattices = list(lattices)
        own, units = self._begin_tuning((lattice.id for lattice in lattices), references), self._units(unit, references)
        if self._fixed.mixture is None:
            self._scorers.fit_mixture(list(own.values()))
        pools: dict[str, dict[str, np.ndarray]] = {key: {} for key in own}
        rounds: list[tuple[ErrorRate, Weights]] = []
        for remaining in reversed(range(_TUNING_ROUNDS + 1)):
            best = {}
            for lattice in self.rescore_lattices(lattices, **limits):
                paths = best_paths(lattice._arcs, lattice._vector, _TUNING_PATHS if remaining else 1)
                best[lattice.id] = next(iter(paths), "")
                pools.get(lattice.id, {}).update(paths)
            rounds.append((error_rate(references, best, unit=units.name, normalize=self._normalize), self._used))
            if remaining and any(pools.values()):
                scored = [(np.array(list(pool.values())), units.errors(own[key], pool)) for key, pool in pools.items()]
                self._fit(scored, self._lattice_vector(lattices[0]))
        after, self._used = min(reversed(rounds), key=lambda pair: pair[0].error_rate)
        self._weights = self._used
        return Tuning(self.weights, rounds[0][0], after)
