"""The loss of every word, from the logits of a softmax over classes and of a softmax within each class.

This runs on the host only, because its callers want the result in main memory.
"""

from typing import NamedTuple

from manystream.kernels import Floats, Ints


class Logits(NamedTuple):
    """One softmax's logits for some histories, before its bias is added."""

    products: Floats  # [histories, width]
    bias: Floats  # [width]
    width: int  # a multiple of `LANES`


class Runs(NamedTuple):
    """The runs of words that are normalised separately. Run c is the words from bounds[c] up to bounds[c + 1]."""

    bounds: Ints
    run_count: int
