"""Prune a model by relative entropy (Stolcke, 1998).

Dropping "h w" changes p(w | h) to α′ p(w | h′), and h's back-off weight from α to α′. The model then diverges by

    D = P(h) · [p(w | h) · log(p(w | h) / (α′ p(w | h′))) + (1 − Σ p(v | h)) · log(α / α′)]

where v runs over the words listed after h. P(h) is usually taken from the lower orders, but Kneser-Ney's are not
frequencies. Here it is how often the model itself reaches h.

The n-grams that stay then also serve the histories that are gone. So their probabilities are fitted again, until each
is used as often as the whole model would use it (Roark, Allauzen and Riley, 2013).
"""

import numpy as np

from manystream.kernels.arpa import IMPOSSIBLE
from manystream.lm.ngram.backoff import LeftOver, Links, fill_bare, link_suffixes, normalised
from manystream.lm.ngram.frequencies import Chain
from manystream.lm.ngram.levels import Level, TrieBuilder, bounds_of, levels_of
from manystream.lm.ngram.table import NgramPredictor

_FITTING_ROUNDS = 8
_LARGEST_FACTOR = 2  # by which one round changes a probability
_NEGLIGIBLE = 1e-15  # as a frequency
_TINY = 1e-300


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


def _importances(chain: Chain, histories: list[np.ndarray]) -> list[np.ndarray]:
    """Return D for the n-grams above order 1, raised to that of any longer n-gram that needs them as a part."""
    importances = list(map(_divergences, chain.links[1:], chain.probabilities[1:], chain.probabilities, histories))
    for index in range(len(importances) - 1, 0, -1):
        for parts in chain.links[index + 1]:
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


def _choose(importances: list[np.ndarray], threshold: float | None, most: int | None) -> list[np.ndarray]:
    """Return a mask of the n-grams to keep, for each order above the first."""
    if most is None:
        return [np.maximum(values, 0) >= np.log1p(threshold or 0) for values in importances]
    ranked = np.concatenate([[-np.inf], *importances])
    last_dropped = max(0, len(ranked) - 1 - most)
    ranked.partition(last_dropped)
    return [values > ranked[last_dropped] for values in importances]


def _factors(wanted: np.ndarray, found: np.ndarray) -> np.ndarray:
    return ((wanted + _NEGLIGIBLE) / (found + _NEGLIGIBLE)).clip(1 / _LARGEST_FACTOR, _LARGEST_FACTOR)


def _fitted(chain: Chain, histories: list[np.ndarray], frequencies: list[np.ndarray]) -> list[Level]:
    """Return the levels with probabilities that give the n-grams these frequencies, by iterative scaling."""
    states = [np.zeros(1), *chain.without_longer(histories)]
    wanted_uses = chain.without_longer(frequencies)
    wanted_back_offs = chain.back_offs(states, wanted_uses)
    for _ in range(_FITTING_ROUNDS):
        uses = chain.uses(states)
        back_offs = chain.back_offs(states, uses)
        levels = []
        for index, (level, old) in enumerate(zip(chain.levels, chain.probabilities, strict=True)):
            prefixes = chain.links[index].prefixes
            listed = np.bincount(prefixes, old, len(states[index]))
            left_over = np.maximum(1 - listed, 0)
            new = old * _factors(wanted_uses[index], uses[index])
            new_left_over = left_over * _factors(wanted_back_offs[index], back_offs[index])
            new *= ((listed + left_over) / (np.bincount(prefixes, new, len(listed)) + new_left_over))[prefixes]
            levels.append(level._replace(scores=np.log10(new.clip(10**IMPOSSIBLE, 1)).astype(np.float32)))
        chain = Chain(list(normalised(levels, chain.links)), chain.links)
    return chain.levels


def _normalised_chain(levels: list[Level], threads: int) -> Chain:
    builder = TrieBuilder(levels, threads)
    links = link_suffixes(builder, threads)
    fill_bare(builder.levels, links)
    return Chain(list(normalised(builder.levels, links)), links)


def prune(model: NgramPredictor, threshold: float | None, size: int | None) -> NgramPredictor:
    """Drop the n-grams whose loss raises perplexity by a share below `threshold`, or keep at most `size` n-grams.

    All 1-grams stay, and so do the prefix and the suffix of every n-gram that stays.
    """
    if model.reach == 0:
        return model
    whole = _normalised_chain(levels_of(model.as_trie(), model.spans), model.threads)
    states = whole.long_run_states()
    histories = whole.with_longer(states[1:])
    is_kept = _choose(_importances(whole, histories), threshold, None if size is None else size - len(model.spans[0]))
    pruned = _normalised_chain(_kept_levels(whole.levels, whole.links, is_kept), model.threads)

    def of_kept(arrays: list[np.ndarray]) -> list[np.ndarray]:
        return [arrays[0], *(array[chosen] for array, chosen in zip(arrays[1:], is_kept, strict=False))]

    order = len(pruned.levels)
    frequencies = whole.with_longer(whole.uses(states))
    levels = _fitted(pruned, of_kept(histories[: order - 1]), of_kept(frequencies[:order]))
    return model.with_table(TrieBuilder(levels).trie()._replace(has_suffixes=True))
