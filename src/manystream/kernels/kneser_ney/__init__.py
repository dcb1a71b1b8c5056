"""One order of interpolated modified Kneser-Ney smoothing (Chen and Goodman 1998). Runs on the host.

P(w | h) = (a(hw) − D(a(hw))) / Σ a(h·) + γ(h) · P(w | h without its first word), where a is the adjusted count, D is
the discount for a count of 1, 2, or 3 and more, and γ(h) is the share that the first term leaves over.
"""

from typing import NamedTuple

from manystream.kernels import Floats, Ints


class Interpolated(NamedTuple):
    """The result for some contexts and all their n-grams."""

    probabilities: Floats  # of each n-gram
    left_over: Floats  # γ of each context, and 1 if it has no n-grams
    kept: Ints  # each context's number of n-grams that are not dropped
