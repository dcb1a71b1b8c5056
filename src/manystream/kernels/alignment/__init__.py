"""The cheapest alignment of two networks of words, with sclite's costs. Runs on the host.

Costs add up in float32, and ties fall as in sclite, so that the counts of each kind of error are its own.
"""

from typing import NamedTuple

import numpy as np

SUBSTITUTION = 4.0
# The costs of leaving a word unpaired. An empty word stands for an alternative with no words.
PLAIN, OPTIONAL, EMPTY = 3.0, 2.0, 0.001


class Network(NamedTuple):
    """Arcs in an order in which each follows those that lead to it. Arc 0 is the start, and has no word.

    The arcs that lead to arc i are sources[bounds[i] : bounds[i + 1]]. One more such run lists the last arcs.
    """

    words: np.ndarray  # a number for each arc; −1 for an empty word
    skip_costs: np.ndarray
    bounds: np.ndarray
    sources: np.ndarray
