"""The tree of the distinct prefixes of some sentences. Runs on the host, whatever the device."""

from typing import NamedTuple

import numpy as np


class Tree(NamedTuple):
    """Node 0 is the empty prefix. The others are numbered in order of first use."""

    nodes: np.ndarray  # for each token, the prefix that ends with it
    parents: np.ndarray
    words: np.ndarray
    depths: np.ndarray
