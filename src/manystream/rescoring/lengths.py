"""Keep length from deciding a hypothesis's rank, since a language model gives a shorter text a higher score."""

from itertools import pairwise

import numpy as np

from manystream.lm.text.scripts import MIXED_UNIT
from manystream.rescoring.nbest import FlatLists
from manystream.rescoring.weights import ACOUSTIC, FIRST_LM, OOV, UNIGRAM, WORDS

_TOKENS_PER_WORD = 1.25
_MAX_TOTAL_PROBABILITY = 1.2  # of a list whose scores are sums
_MIN_LIST_SIZE = 3
# A hypothesis is an outlier in length beyond these shares of the first choice's words.
_SHORTEST_SHARE = 0.6
_LONGEST_SHARE = 1.5
_MIN_DROPPED_WORDS = 2  # for a short outlier, unless it is empty
_LOOP_SHARE = 0.6  # a text with a smaller share of distinct pairs of words repeats itself


def are_means(lists: FlatLists) -> bool:
    """Return whether the scores are means over tokens, as Whisper's are.

    The probabilities of distinct hypotheses add up to 1 at most. Those of means add up to more.
    """
    if not len(lists.acoustic) or lists.acoustic.max() >= 0:  # scores from ranks start at 0
        return False
    sizes = np.diff(lists.bounds)
    is_filled = sizes > 0
    totals = np.add.reduceat(np.exp(lists.acoustic), lists.bounds[:-1][is_filled])
    # Two means often stay under the limit, so lists of two count only where no list is longer.
    totals = totals[sizes[is_filled] >= min(_MIN_LIST_SIZE, sizes.max())]
    return bool(2 * (totals > _MAX_TOTAL_PROBABILITY).sum() > len(totals))


def _first_rows(lists: FlatLists) -> np.ndarray:
    """Return, for each hypothesis, the row of its list's first choice."""
    return np.repeat(lists.bounds[:-1], np.diff(lists.bounds))


def scale_means(features: np.ndarray, lists: FlatLists) -> None:
    """Bring means to the scale of sums, in place. One length serves a whole list, so that its order stays."""
    features[:, ACOUSTIC] *= 1 + _TOKENS_PER_WORD * features[_first_rows(lists), WORDS]


def _is_loop(text: str) -> bool:
    pairs = list(pairwise(MIXED_UNIT.findall(text)))
    return len(set(pairs)) < _LOOP_SHARE * len(pairs)


def _outlier_rows(words: np.ndarray, first_rows: np.ndarray, lists: FlatLists) -> list[int]:
    """Return the hypotheses that drop much of their first choice, unless that is a loop, or that add a loop to it."""
    first_words = words[first_rows]
    drops_enough = (words == 0) | (words <= first_words - _MIN_DROPPED_WORDS)
    is_short = (words < _SHORTEST_SHARE * first_words) & drops_enough
    is_long = words > _LONGEST_SHARE * first_words
    short_rows = [row for row in np.flatnonzero(is_short).tolist() if not _is_loop(lists.texts[first_rows[row]])]
    looping_rows = [row for row in np.flatnonzero(is_long).tolist() if _is_loop(lists.texts[row])]
    return short_rows + looping_rows


def cap_outliers(features: np.ndarray, lists: FlatLists) -> None:
    """Make no feature of an outlier in length better than that of its list's first choice, in place."""
    first_rows = _first_rows(lists)
    rows = _outlier_rows(features[:, WORDS], first_rows, lists)
    outliers = features[rows]
    first_choices = features[first_rows[rows]]
    rewarded = [ACOUSTIC, *range(FIRST_LM, features.shape[1])]
    penalised = [OOV, UNIGRAM]
    outliers[:, WORDS] = first_choices[:, WORDS]  # its weight may have either sign
    outliers[:, rewarded] = np.minimum(outliers[:, rewarded], first_choices[:, rewarded])
    outliers[:, penalised] = np.maximum(outliers[:, penalised], first_choices[:, penalised])
    features[rows] = outliers
