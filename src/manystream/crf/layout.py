"""Decide which weights a model has, and estimate how steeply the objective curves along each."""

from typing import NamedTuple

import numpy as np

from manystream.crf.features import Sequences
from manystream.crf.parameters import Entries, Parameters, build_table, ranks, weight_indices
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
_MIN_CURVATURE = 0.1

# A full row costs the optimiser its whole length, but saves time wherever the attribute occurs.
_WEIGHTS_PER_OCCURRENCE = 4


class Layout(NamedTuple):
    """A model that is ready to be trained, and its data."""

    parameters: Parameters  # with the starting weights
    sequences: Sequences  # with the model's ids of attributes and edges
    scale: np.ndarray  # the optimiser's, in bfloat16; it is 0 for a weight that only fills a row, and must stay 0

    @property
    def features(self) -> int:
        """The number of weights that are trained."""
        return int(np.count_nonzero(self.scale))


class _Counts(NamedTuple):
    """What the data holds, for states or for transitions. A transition's label is previous · labels + current."""

    pairs: Pairs
    occurrences: np.ndarray  # of each attribute
    squares: np.ndarray  # Σ weight · value², for each attribute

    @classmethod
    def of(cls, rows: Rows, attributes: int, items: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> "_Counts":
        """Count the arguments of `count_pairs`."""
        pairs = count_pairs(rows, attributes, items, labels, weights)
        occurrences = np.bincount(pairs.attributes, pairs.counts, attributes)
        squares = np.bincount(pairs.attributes, pairs.squares, attributes)
        return cls(pairs, occurrences, squares)

    def is_frequent(self, min_count: float) -> np.ndarray:
        """Return for each attribute whether it occurs, and at least `min_count` times."""
        return self.occurrences >= max(1, min_count)

    def frequent_pairs(self, min_count: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the attributes and the labels of the pairs whose weighted values add up to at least `min_count`."""
        kept = self.pairs.sums >= min_count if min_count > 0 else slice(None)
        return self.pairs.attributes[kept], self.pairs.labels[kept]


class _StateWeights(NamedTuple):
    """The weights of states that a model gets."""

    is_full: np.ndarray  # whether each attribute has a full row
    attributes: np.ndarray  # with `labels`, the pairs that are trained; both are empty if all states are
    labels: np.ndarray


def _count(sequences: Sequences, labels: int, attributes: int, edges: int, by_label: bool) -> tuple[_Counts, _Counts]:
    """Count states and transitions. Without `by_label`, an attribute's states all count as one, which is quicker."""
    gold = sequences.gold
    assert gold is not None
    assert sequences.weights is not None
    tokens = np.arange(len(gold))
    token_weights = np.repeat(sequences.weights, np.diff(sequences.starts))
    state_labels = gold.astype(np.int16) if by_label else np.zeros(len(gold), np.int16)
    states = _Counts.of(sequences.tokens, attributes, tokens, state_labels, token_weights)

    later_tokens = np.delete(tokens, sequences.starts[:-1])  # those that have a transition into them
    contexts = np.zeros_like(later_tokens) if sequences.context_of is None else sequences.context_of[later_tokens]
    label_pairs = (gold[later_tokens - 1] * labels + gold[later_tokens]).astype(np.min_scalar_type(labels**2))
    return states, _Counts.of(sequences.contexts, edges, contexts, label_pairs, token_weights[later_tokens])


def _choose_states(counts: _Counts, label_count: int, recipe: Recipe, inherited: Entries | None) -> _StateWeights:
    """Choose the weights of states that the data and the recipe call for, and add the `inherited` ones."""
    if recipe.all_states:
        is_full = counts.is_frequent(recipe.min_count)
        if inherited:
            is_full[inherited.attributes] = True
        return _StateWeights(is_full, np.zeros(0, int), np.zeros(0, int))
    attributes, labels = counts.frequent_pairs(recipe.min_count)
    if inherited:
        keys = attributes.astype(np.int64) * label_count + labels
        inherited_keys = inherited.attributes * label_count + inherited.labels
        attributes, labels = np.divmod(np.union1d(keys, inherited_keys), label_count)
    has_pairs = np.bincount(attributes, minlength=len(counts.occurrences)) > 0
    is_worth_a_row = counts.occurrences * _WEIGHTS_PER_OCCURRENCE >= label_count
    return _StateWeights(has_pairs & is_worth_a_row, attributes, labels)


def _choose_edges(counts: _Counts, recipe: Recipe, inherited_edges: int) -> np.ndarray:
    """Return the edges that get a matrix. The first `inherited_edges` always do."""
    if recipe.all_transitions:
        is_kept = counts.is_frequent(recipe.min_count)
    else:
        edges, _ = counts.frequent_pairs(recipe.min_count)
        is_kept = np.zeros(len(counts.occurrences), bool)
        is_kept[edges] = True
    is_kept[:inherited_edges] = True
    return np.flatnonzero(is_kept)


def _cache_friendly_order(occurrences: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Return the attributes with the frequent ones together, and rare ones in the order in which a pass meets them."""
    first_use = np.full(len(occurrences), len(ids))
    np.minimum.at(first_use, ids, np.arange(len(ids)))
    _, exponents = np.frexp(occurrences)
    rarity = -exponents.astype(np.int64) // 2  # one class for each power of 4
    return np.argsort(rarity << 40 | first_use, kind="stable")


def _scales(squares: np.ndarray, recipe: Recipe) -> np.ndarray:
    """Return 1 / √curvature for each attribute, in bfloat16. Online rules need only to know what to train."""
    if recipe.is_online:
        return to_halves(np.ones(len(squares)))
    curvatures = max(2 * recipe.l2, _MIN_CURVATURE) + _CURVATURE_PER_SQUARE * squares
    return to_halves(curvatures**-0.5)


def lay_out(
    sequences: Sequences, labels: list[str], templates: Templates | None, attributes: Lexicon, edges: Lexicon,
    recipe: Recipe, start: Parameters | None,
) -> Layout:  # fmt: skip
    """Return the layout for this data.

    `start` is a model to start from, all of whose weights are kept. The labels and lexicons must begin with its own.
    """
    label_count = len(labels)
    state_counts, edge_counts = _count(sequences, label_count, len(attributes), len(edges), not recipe.all_states)
    inherited = start.entries() if start else None

    # Choose the weights, and number the attributes and edges that have any.
    states = _choose_states(state_counts, label_count, recipe, inherited)
    preferred_order = _cache_friendly_order(state_counts.occurrences, sequences.tokens.ids)
    table, kept_attributes = build_table(label_count, states.attributes, states.labels, states.is_full, preferred_order)
    kept_edges = _choose_edges(edge_counts, recipe, len(start.edges) if start else 0)
    attribute_ids = ranks(kept_attributes, len(attributes))
    edge_ids = ranks(kept_edges, len(edges))
    parameters = Parameters.blank(labels, templates, attributes.take(kept_attributes), edges.take(kept_edges), table)
    sequences = sequences._replace(
        tokens=sequences.tokens.renumbered(attribute_ids), contexts=sequences.contexts.renumbered(edge_ids)
    )

    # Give a scale to each weight that is trained.
    scale = zeros(len(parameters.weights), np.int16)
    attribute_scales = _scales(state_counts.squares, recipe)
    if recipe.all_states:
        scale[: table.size].reshape(-1, label_count)[:] = attribute_scales[kept_attributes, None]
    else:
        indices = weight_indices(table, attribute_ids[states.attributes], states.labels)
        scale[indices] = attribute_scales[states.attributes]
    transition_scale = scale[table.size : parameters.size].reshape(-1, label_count, label_count)
    edge_scales = _scales(edge_counts.squares / label_count, recipe)
    if recipe.all_transitions:
        transition_scale[:] = edge_scales[kept_edges, None, None]
    else:
        seen_edges, label_pairs = edge_counts.frequent_pairs(recipe.min_count)
        previous, current = np.divmod(label_pairs, label_count)
        transition_scale[edge_ids[seen_edges], previous, current] = edge_scales[seen_edges]

    if start and inherited:
        indices = weight_indices(table, attribute_ids[inherited.attributes], inherited.labels)
        parameters.weights[indices] = inherited.values
        nonzero = np.nonzero(start.transitions)
        parameters.transitions[nonzero] = start.transitions[nonzero]
        transition_scale[nonzero] = edge_scales[nonzero[0]]
    return Layout(parameters, sequences, scale)
