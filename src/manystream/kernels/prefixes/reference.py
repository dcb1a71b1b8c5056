import numpy as np

from manystream.kernels.prefixes import Tree


def tree(ids: np.ndarray, ends: np.ndarray, follows: np.ndarray) -> Tree:
    """Sentence i stops before ids[ends[i]]. It continues the earlier sentence follows[i], unless that is −1."""
    numbers: dict[tuple[int, int], int] = {}
    nodes: list[int] = []
    depths = [0]
    for start, end, earlier in zip([0, *ends], ends, follows, strict=False):
        node = 0 if earlier < 0 else nodes[ends[earlier] - 1]
        for word in ids[start:end]:
            if (node, word) not in numbers:
                numbers[node, word] = len(depths)
                depths.append(depths[node] + 1)
            nodes.append(node := numbers[node, word])
    parents, words = np.array([(0, 0), *numbers]).T
    return Tree(np.array(nodes), parents, words, np.array(depths))
