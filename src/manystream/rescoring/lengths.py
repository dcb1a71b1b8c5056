"""Keep length from deciding a hypothesis's rank: a language model likes any text better for being shorter."""

from itertools import pairwise

import numpy as np

from manystream.lm.text.scripts import MIXED_UNIT
from manystream.rescoring.nbest import Flat
from manystream.rescoring.weights import ACOUSTIC, FIRST_LM, OOV, UNIGRAM, WORDS

_TOKENS_A_WORD = 1.25
_MOST_PROBABILITY, _FEWEST_HYPOTHESES = 1.2, 3
_SHORTEST_SHARE, _LONGEST_SHARE = 0.6, 1.5  # of the first choice's words
_LOOP_SHARE = 0.6  # a text with a smaller share of distinct pairs of words repeats itself


def are_means(lists: Flat) -> bool:
    """Whether the scores are means over tokens, as Whisper's are.

    The probabilities of distinct hypotheses add up to 1 at most. Those of means add up to more.
    """
    sizes = np.diff(lists.bounds)
    if not len(lists.acoustic) or lists.acoustic.max() >= 0:  # scores from ranks start at 0
        return False
    totals = np.add.reduceat(np.exp(lists.acoustic), lists.bounds[:-1][sizes > 0])
    # Two means often stay under the limit, so pairs are judged only where no list is longer.
    judged = totals[sizes[sizes > 0] >= min(_FEWEST_HYPOTHESES, sizes.max())]
    return bool(2 * (judged > _MOST_PROBABILITY).sum() > len(judged))


def _first_rows(lists: Flat) -> np.ndarray:
    """Return, for each hypothesis, the row of its list's first choice."""
    return np.repeat(lists.bounds[:-1], np.diff(lists.bounds))


def scale_means(features: np.ndarray, lists: Flat) -> None:
    """Bring means to the scale of sums. One length serves a whole list, so that its order stays."""
    features[:, ACOUSTIC] *= 1 + _TOKENS_A_WORD * features[_first_rows(lists), WORDS]


def _is_loop(text: str) -> bool:
    pairs = list(pairwise(MIXED_UNIT.findall(text)))
    return len(set(pairs)) < _LOOP_SHARE * len(pairs)


def hold_back_outliers(features: np.ndarray, lists: Flat) -> None:
    """Give a hypothesis that drops much of the first choice, or adds a loop to it, no better features than it has.

    A first choice that is itself a loop sets no standard.
    """
    firsts = _first_rows(lists)
    words, first_words = features[:, WORDS], features[firsts, WORDS]
    is_short = (words < _SHORTEST_SHARE * first_words) & ((words == 0) | (words <= first_words - 2))
    is_long = words > _LONGEST_SHARE * first_words
    rows = [row for row in np.flatnonzero(is_short).tolist() if not _is_loop(lists.texts[firsts[row]])]
    rows += [row for row in np.flatnonzero(is_long).tolist() if _is_loop(lists.texts[row])]
    own, first = features[rows], features[firsts[rows]]
    own[:, WORDS] = first[:, WORDS]  # its weight may have either sign
    lowered = [ACOUSTIC, *range(FIRST_LM, features.shape[1])]
    own[:, lowered] = np.minimum(own[:, lowered], first[:, lowered])
    own[:, [OOV, UNIGRAM]] = np.maximum(own[:, [OOV, UNIGRAM]], first[:, [OOV, UNIGRAM]])
    features[rows] = own
