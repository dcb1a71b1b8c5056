"""Look-up in a back-off n-gram model. Runs on the host.

The model is a trie in breadth-first order, so a word's id is also the place of its 1-gram. A context holds the places
of a history's last word, last two words and so on, with −1 for those that the model lacks.
"""

from typing import NamedTuple

import numpy as np


class Trie(NamedTuple):
    words: np.ndarray  # the last word of each n-gram
    scores: np.ndarray  # log10; NaN for an entry that is only a prefix of longer ones
    backoffs: np.ndarray  # of the n-grams below the highest order
    children: np.ndarray  # entry p is the prefix of entries children[p] to children[p + 1]
    reach: int  # the length of a context: the order less one


UNSEEN_SCORE = -100.0  # of a word outside a closed vocabulary; KenLM's figure
