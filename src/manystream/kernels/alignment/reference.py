"""The cost of the cheapest alignment, by brute force."""

from collections.abc import Iterator

from manystream.kernels.alignment import SUBSTITUTION, Network


def _paths_to(network: Network, arc: int) -> Iterator[list[int]]:
    """Yield every sequence of arcs that leads to `arc`, without arc 0."""
    if arc == 0:
        yield []
    for source in network.sources[network.bounds[arc] : network.bounds[arc + 1]]:
        for path in _paths_to(network, source):
            yield [*path, source] if source else path


def _edit_distance(first: Network, first_path: list[int], second: Network, second_path: list[int]) -> float:
    """Return the cost of the cheapest alignment of two paths, from a table that is filled row by row."""
    row = [sum(second.skip_costs[second_path[:count]].tolist()) for count in range(len(second_path) + 1)]
    for a in first_path:
        previous = row
        row = [previous[0] + float(first.skip_costs[a])]
        for index, b in enumerate(second_path):
            is_match = first.words[a] == second.words[b] and first.words[a] >= 0
            pairing = previous[index] + (0 if is_match else SUBSTITUTION)
            skipping_a = previous[index + 1] + first.skip_costs[a]
            skipping_b = row[index] + second.skip_costs[b]
            row.append(float(min(pairing, skipping_a, skipping_b)))
    return row[-1]


def least_cost(first: Network, second: Network) -> float:
    """Align each path through one network with each path through the other, and return the least cost."""
    return min(
        _edit_distance(first, first_path, second, second_path)
        for first_path in _paths_to(first, len(first.words))
        for second_path in _paths_to(second, len(second.words))
    )
