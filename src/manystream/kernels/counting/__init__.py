"""Count the n-grams of every order from one sort of a text's windows. Runs on the host.

A window is a row of order + 1 ids: a token, the tokens after it, and last the token before it. Each sentence also has
a window that begins with `<s>`, and has −1 before it. `</s>` is id 0, and a window is filled up with zeros after it.

In sorted windows, the uses of an n-gram are neighbours. The distinct tokens before them are its left extensions, whose
number is Kneser-Ney's adjusted count (Pibiri and Venturini 2019).
"""

from typing import NamedTuple

import numpy as np


class Counts(NamedTuple):
    """N-grams of one order, in sorted order. At the highest order, `fanouts` and `extensions` are empty."""

    words: np.ndarray  # the last word of each
    adjusted: np.ndarray  # its left extensions, or its uses at the highest order and after <s>. Negative if dropped
    fanouts: np.ndarray  # the number of longer n-grams whose prefix it is
    extensions: np.ndarray  # the first word of each left extension, n-gram by n-gram, in any order within one
