"""Build a prefix tree with a dict."""

import numpy as np

from manystream.kernels.prefixes import Tree


def tree(ids: np.ndarray, ends: np.ndarray, follows: np.ndarray) -> Tree:
    """Return the tree of the sentences' prefixes. The package's docstring explains the arguments."""
    children: dict[tuple[int, int], int] = {}  # by parent and word
    nodes: list[int] = []
    depths = [0]
    for start, end, earlier in zip([0, *ends], ends, follows, strict=False):
        node = 0 if earlier < 0 else nodes[ends[earlier] - 1]
        for word in ids[start:end]:
            if (node, word) not in children:
                children[node, word] = len(depths)
                depths.append(depths[node] + 1)
            node = children[node, word]
            nodes.append(node)
    parents, words = np.array([(0, 0), *children]).T
    return Tree(np.array(nodes), parents, words, np.array(depths))
