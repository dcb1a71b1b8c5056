"""Prune a model by relative entropy (Stolcke, 1998).

Dropping "h w" changes p(w | h) to α′ p(w | h′), and h's back-off weight from α to α′. The model then diverges by

    D = P(h) · [p(w | h) · log(p(w | h) / (α′ p(w | h′))) + (1 − Σ p(v | h)) · log(α / α′)]

where v runs over the words listed after h. P(h) is usually taken from the lower orders, but Kneser-Ney's are not
frequencies. Here it is how often the model itself reaches h, in the long run.
"""

import numpy as np

from manystream.lm.ngram.backoff import LeftOver, Links, fill_bare, link_suffixes, normalised, probabilities_of
from manystream.lm.ngram.levels import Level, TrieBuilder, bounds_of, levels_of
from manystream.lm.ngram.table import NgramPredictor
from manystream.lm.text.vocabulary import END_ID

_EXTRA_ROUNDS = 3  # of the power iteration, after those that the longest histories need to be reached
_TINY = 1e-300


def _next_states(
    states: list[np.ndarray], levels: list[Level], links: list[Links], probabilities: list[np.ndarray]
) -> list[np.ndarray]:
    """Draw one more word. A state is the longest listed history; states[n] holds the chances of those of n words."""
    following = [np.zeros(1) for _ in states]
    arriving = states[-1]  # at each history, by being there or by backing off
    passed_on: np.ndarray | float = 0.0  # from the highest order, whose n-grams are no states
    shadowed: np.ndarray | float = 0.0  # the part of what arrives that has found the word at a higher order
    for index in reversed(range(len(levels))):
        prefixes, suffixes = links[index]
        drawn = np.maximum(arriving[prefixes] - shadowed, 0) * probabilities[index]
        if index + 1 < len(states):
            following[index + 1] = drawn + passed_on
            passed_on = 0.0
        else:
            passed_on = np.bincount(suffixes, drawn, len(arriving))
        if index:
            backing_off = arriving * np.exp(levels[index - 1].backoffs * np.log(10), dtype=np.float64)
            shadowed = np.bincount(suffixes, backing_off[prefixes], len(arriving))
            arriving = states[index - 1] + np.bincount(links[index - 1].suffixes, backing_off, len(states[index - 1]))
    for level, chances in zip(levels, following[1:], strict=False):  # after </s>, a new sentence starts
        is_end = level.words == END_ID
        following[1][-1] += chances[is_end].sum()
        chances[is_end] = 0
    total = max(sum(chances.sum() for chances in following), _TINY)
    return [chances / total for chances in following]


def history_probabilities(levels: list[Level], links: list[Links], probabilities: list[np.ndarray]) -> list[np.ndarray]:
    """Return, for each n-gram below the highest order, how often a text drawn from the model has just had it."""
    states = [np.ones(1), *(np.zeros(len(level.words)) for level in levels[:-1])]
    for _ in range(len(levels) + _EXTRA_ROUNDS):
        states = _next_states(states, levels, links, probabilities)
    for length in range(len(states) - 1, 1, -1):
        states[length - 1] += np.bincount(links[length - 1].suffixes, states[length], len(states[length - 1]))
    return states[1:]


def _divergences(links: Links, probabilities: np.ndarray, lower: np.ndarray, histories: np.ndarray) -> np.ndarray:
    """Return D, in nats, for each n-gram of one order."""
    left_over = LeftOver.of(links, probabilities, lower)
    mass = left_over.mass[links.prefixes]
    lower_mass = left_over.lower_mass[links.prefixes]
    lower = lower[links.suffixes]
    new_weight = (mass + probabilities) / (lower_mass + lower)
    of_word = probabilities * np.log((probabilities + _TINY) / (new_weight * lower + _TINY))
    of_others = mass * np.log(mass / (lower_mass * new_weight))
    return histories[links.prefixes] * (of_word + of_others)


def _importances(levels: list[Level], links: list[Links]) -> list[np.ndarray]:
    """Return D for the n-grams above order 1, raised to that of any longer n-gram that needs them as a part."""
    probabilities = [probabilities_of(level, len(levels[0].words) - 1) for level in levels]
    histories = history_probabilities(levels, links, probabilities)
    importances = list(map(_divergences, links[1:], probabilities[1:], probabilities, histories))
    for index in range(len(importances) - 1, 0, -1):
        for parts in links[index + 1]:
            np.maximum.at(importances[index - 1], parts, importances[index])
    return importances


def _kept_levels(levels: list[Level], links: list[Links], is_kept: list[np.ndarray]) -> list[Level]:
    kept = levels[:1]
    new_indices = np.arange(len(levels[0].words))
    for level, level_links, chosen in zip(levels[1:], links[1:], is_kept, strict=True):
        if len(kept) > 1 and not chosen.any():
            break
        bounds = bounds_of(new_indices[level_links.prefixes[chosen]], len(kept[-1].words))
        kept.append(Level(level.words[chosen], level.scores[chosen], level.backoffs[chosen], bounds))
        new_indices = chosen.cumsum() - 1
    return kept


def prune(model: NgramPredictor, threshold: float | None, size: int | None) -> NgramPredictor:
    """Drop the n-grams whose loss raises perplexity by a share below `threshold`, or keep at most `size` n-grams.

    All 1-grams stay, and so do the prefix and the suffix of every n-gram that stays.
    """
    if model.reach == 0:
        return model
    builder = TrieBuilder(levels_of(model.as_trie(), model.spans), model.threads)
    links = link_suffixes(builder, model.threads)
    fill_bare(builder.levels, links)
    importances = _importances(builder.levels, links)
    if size is None:
        is_kept = [np.maximum(values, 0) >= np.log1p(threshold or 0) for values in importances]
    else:
        ranked = np.concatenate([[-np.inf], *importances])
        last_dropped = max(0, len(ranked) - 1 - (size - len(model.spans[0])))
        ranked.partition(last_dropped)
        is_kept = [values > ranked[last_dropped] for values in importances]
    pruned = TrieBuilder(_kept_levels(builder.levels, links, is_kept))
    levels = list(normalised(pruned.levels, link_suffixes(pruned, model.threads)))
    return model.with_table(TrieBuilder(levels).trie()._replace(has_suffixes=True))
