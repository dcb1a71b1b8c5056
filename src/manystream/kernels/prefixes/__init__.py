"""Build the tree of the distinct prefixes of some sentences. This always runs on the host.

In `tree(ids, ends, follows)`, sentence i stops before ids[ends[i]]. It starts at the root if follows[i] is −1, and
otherwise at the last node of the earlier sentence follows[i].
"""

from typing import NamedTuple

from manystream.kernels import Ints


class Tree(NamedTuple):
    """A node for each distinct prefix. Node 0 is the empty one, and the others are numbered in order of first use."""

    nodes: Ints  # for each token, the prefix that ends with it
    parents: Ints  # for each node, its prefix without the last word
    words: Ints  # for each node, its last word
    depths: Ints  # for each node, its number of words
