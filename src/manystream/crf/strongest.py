"""The weights of a model that are largest in magnitude."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from manystream.crf.parameters import Parameters


class Feature(NamedTuple):
    """One weight of a model."""

    attribute: str
    previous: str | None  # the label before, if this is a transition
    label: str
    weight: float


def _largest(weights: np.ndarray, count: int) -> np.ndarray:
    """Return the sorted indices of the `count` weights that are largest in magnitude, without any that are zero."""
    count = min(count, int(np.count_nonzero(weights)))
    if count <= 0:
        return np.zeros(0, int)
    return np.sort(np.argpartition(-np.abs(weights), count - 1)[:count])


def _strongest_states(parameters: Parameters, count: int) -> Iterator[Feature]:
    entries = parameters.entries(_largest(parameters.weights[: parameters.table.size], count))
    names = parameters.attributes.take(entries.attributes).strings()
    for name, label, weight in zip(names, entries.labels, entries.values.tolist(), strict=True):
        yield Feature(name, None, parameters.labels[label], weight)


def _strongest_transitions(parameters: Parameters, count: int) -> Iterator[Feature]:
    weights = parameters.transitions.ravel()
    indices = _largest(weights, count)
    edges, previous_labels, labels = np.unravel_index(indices, parameters.transitions.shape)
    names = parameters.edges.take(edges).strings()
    for name, previous, label, weight in zip(names, previous_labels, labels, weights[indices].tolist(), strict=True):
        yield Feature(name, parameters.labels[previous], parameters.labels[label], weight)


def strongest_features(parameters: Parameters, count: int, transitions: bool) -> list[Feature]:
    """Return `count` weights of states, or of `transitions`, the largest first."""
    list_features = _strongest_transitions if transitions else _strongest_states
    return sorted(list_features(parameters, count), key=lambda feature: -abs(feature.weight))
