"""Decide which weights a model has, and how steeply the objective curves along each."""

from typing import NamedTuple

import numpy as np

from manystream.crf.features import Sequences
from manystream.crf.parameters import Parameters, arrange, places_in, ranks
from manystream.crf.recipe import Recipe
from manystream.crf.templates import Templates
from manystream.kernels.descent.reference import to_halves
from manystream.kernels.native.memory import zeros
from manystream.kernels.sparse import Pairs, Rows
from manystream.kernels.sparse.cpu import count_pairs
from manystream.kernels.strings.lexicon import Lexicon

# The loss curves along a weight by Σ value² · p(1 − p). Correcting for only a little of that converges soonest: an
# attribute's weights share one scale, which differs from the penalty's only if it is very frequent or has large values.
_CURVATURE_PER_SQUARE = 1e-4
_LEAST_CURVATURE = 0.1
_WEIGHTS_PER_OCCURRENCE = 4


class Counts(NamedTuple):
    """What the data holds, for states or for transitions. A transition's label is previous · labels + current."""

    pairs: Pairs
    occurrences: np.ndarray  # of each attribute
    squares: np.ndarray  # Σ weight · value², of each attribute

    @classmethod
    def of(cls, rows: Rows, attributes: int, items: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> "Counts":
        pairs = count_pairs(rows, attributes, items, labels, weights)
        occurrences, squares = (
            np.bincount(pairs.attributes, each, attributes) for each in (pairs.counts, pairs.squares)
        )
        return cls(pairs, occurrences, squares)

    def frequent_pairs(self, least: float) -> np.ndarray:
        return self.pairs.sums >= least if least > 0 else np.ones(len(self.pairs.sums), bool)


class Layout(NamedTuple):
    parameters: Parameters  # with the starting weights
    sequences: Sequences  # in its numbering
    scale: np.ndarray  # for the optimiser; 0 where the model has room for a weight but not the weight

    @property
    def features(self) -> int:
        return int(np.count_nonzero(self.scale))


def _count(sequences: Sequences, labels: int, attributes: int, edges: int, by_label: bool) -> tuple[Counts, Counts]:
    """Without `by_label`, all of an attribute's states count as one pair, which is quicker."""
    gold, tokens, contexts = sequences.gold, sequences.tokens, sequences.contexts
    assert gold is not None
    assert sequences.weights is not None
    weights, places = np.repeat(sequences.weights, np.diff(sequences.starts)), np.arange(len(gold))
    states = Counts.of(tokens, attributes, places, (gold * by_label).astype(np.int16), weights)
    later = np.delete(places, sequences.starts[:-1])
    rows = np.zeros_like(later) if sequences.context_of is None else sequences.context_of[later]
    steps = (gold[later - 1] * labels + gold[later]).astype(np.min_scalar_type(labels**2))
    return states, Counts.of(contexts, edges, rows, steps, weights[later])


def _for_the_cache(occurrences: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Frequent attributes lie together, and rare ones in the order in which a pass meets them."""
    first_use = np.full(len(occurrences), len(ids))
    np.minimum.at(first_use, ids, np.arange(len(ids)))
    rarity = -np.frexp(occurrences)[1].astype(np.int64) // 2
    return np.argsort(rarity << 40 | first_use, kind="stable")


def lay_out(
    sequences: Sequences, labels: list[str], templates: Templates | None, attributes: Lexicon, edges: Lexicon,
    recipe: Recipe, start: Parameters | None,
) -> Layout:  # fmt: skip
    """The labels and lexicons begin with those of `start`, all of whose weights are kept."""
    states, steps = _count(sequences, len(labels), len(attributes), len(edges), not recipe.all_states)
    size, old = len(labels), start.entries() if start else None
    if recipe.all_states:
        is_full, pairs = states.occurrences >= max(1, recipe.min_count), (np.zeros(0, int), np.zeros(0, int))
        is_full[old.attributes if old else []] = True
    else:
        kept = states.frequent_pairs(recipe.min_count)
        pairs = states.pairs.attributes[kept], states.pairs.labels[kept]
        if old:
            pairs = np.divmod(
                np.union1d(pairs[0].astype(np.int64) * size + pairs[1], old.attributes * size + old.labels), size
            )
        # A full row costs the optimiser its whole length, but saves time wherever the attribute occurs.
        is_full = (np.bincount(pairs[0], minlength=len(attributes)) > 0) & (
            states.occurrences * _WEIGHTS_PER_OCCURRENCE >= size
        )
    table, order = arrange(size, *pairs, is_full, _for_the_cache(states.occurrences, sequences.tokens.ids))

    seen_steps = steps.frequent_pairs(recipe.min_count)
    has_edge = (steps.occurrences >= max(1, recipe.min_count)) & recipe.all_transitions
    has_edge[steps.pairs.attributes[seen_steps & (not recipe.all_transitions)]] = True
    has_edge[: len(start.edges) if start else 0] = True
    edge_order = np.flatnonzero(has_edge)
    new_ids, new_edges = ranks(order, len(attributes)), ranks(edge_order, len(edges))
    attributes, sequences = attributes.take(order), sequences._replace(tokens=sequences.tokens.renumbered(new_ids))
    parameters = Parameters.blank(labels, templates, attributes, edges.take(edge_order), table)

    def scale_of(squares: np.ndarray) -> np.ndarray:
        if recipe.is_online:
            return to_halves(np.ones(len(squares)))
        return to_halves((max(2 * recipe.l2, _LEAST_CURVATURE) + _CURVATURE_PER_SQUARE * squares) ** -0.5)

    scale, own, edge_scales = (
        zeros(len(parameters.weights), np.int16),
        scale_of(states.squares),
        scale_of(steps.squares / size),
    )
    matrices = scale[table.size : parameters.size].reshape(-1, size, size)
    if recipe.all_states:
        scale[: table.size].reshape(-1, size)[:] = own[order, None]
    else:
        scale[places_in(table, new_ids[pairs[0]], pairs[1])] = own[pairs[0]]
    if recipe.all_transitions:
        matrices[:] = edge_scales[edge_order, None, None]
    else:
        owners = steps.pairs.attributes[seen_steps]
        matrices[new_edges[owners], *np.divmod(steps.pairs.labels[seen_steps], size)] = edge_scales[owners]
    if start and old:
        parameters.weights[places_in(table, new_ids[old.attributes], old.labels)] = old.values
        inherited = np.nonzero(start.transitions)
        parameters.transitions[inherited], matrices[inherited] = start.transitions[inherited], edge_scales[inherited[0]]
    return Layout(parameters, sequences._replace(contexts=sequences.contexts.renumbered(new_edges)), scale)
