from collections.abc import Iterator

from manystream.kernels.alignment import SUBSTITUTION, Network


def _paths(network: Network, arc: int) -> Iterator[list[int]]:
    if arc == 0:
        yield []
    for source in network.sources[network.bounds[arc] : network.bounds[arc + 1]]:
        yield from ([*path, source] if source else path for path in _paths(network, source))


def least_cost(first: Network, second: Network) -> float:
    """Align each path through one network with each path through the other."""
    costs = []
    for above in _paths(first, len(first.words)):
        for below in _paths(second, len(second.words)):
            row = [sum(second.skip_costs[below[:count]].tolist()) for count in range(len(below) + 1)]
            for a in above:
                previous, row = row, [row[0] + float(first.skip_costs[a])]
                for index, b in enumerate(below):
                    paired = previous[index] + SUBSTITUTION * (first.words[a] != second.words[b] or first.words[a] < 0)
                    skipped = previous[index + 1] + first.skip_costs[a], row[index] + second.skip_costs[b]
                    row.append(float(min(paired, *skipped)))
            costs.append(row[-1])
    return min(costs)
