"""The cheapest alignment of two networks of words, with sclite's costs. It runs on the host, whatever the device.

`cpu.align` finds the alignment, and `reference.least_cost` finds its cost by trying all paths. Costs add up in float32,
and ties are broken as in sclite, so that the counts of each kind of error equal sclite's.
"""

from typing import NamedTuple

from manystream.kernels import Floats, Int64s

SUBSTITUTION = 4.0
# The costs of leaving a word unpaired.
PLAIN = 3.0
OPTIONAL = 2.0
EMPTY = 0.001  # an empty word stands for an alternative with no words


class Network(NamedTuple):
    """A transcript with alternatives, as arcs that carry a word each. Arc 0 is the start, and has no word.

    Each arc comes after those that lead to it. The arcs that lead to arc i are sources[bounds[i] : bounds[i + 1]].
    One more such range, at i = the number of arcs, lists the arcs with which the transcript may end.
    """

    words: Int64s  # [arc], a word's id, or −1 for an empty word
    skip_costs: Floats  # [arc], the cost of leaving the word unpaired
    bounds: Int64s  # [arcs + 2]
    sources: Int64s
