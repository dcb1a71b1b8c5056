"""Choose the parameters that training starts from."""

import warnings
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from manystream.kernels.sparse import starts_of

if TYPE_CHECKING:
    from sklearn.cluster import KMeans

TOPOLOGIES = ("ergodic", "left-to-right")
_SAMPLE_ROWS = 5000
_SAMPLE_ROWS_PER_STATE = 200
_NEIGHBOUR_PSEUDOCOUNT = 1e-3
_SHARE_CONCENTRATION = 5  # of the Dirichlet from which a restart draws each state's share of a sequence


def _fit_k_means(x: np.ndarray, count: int, random: np.random.RandomState) -> "KMeans":
    from sklearn.cluster import KMeans

    # scikit-learn warns if rows are equal, which does no harm here. A sample is too small for threads to pay.
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        return KMeans(count, n_init=3, random_state=random).fit(x)


def _cluster_labels(x: np.ndarray, count: int, random: np.random.RandomState) -> np.ndarray:
    if len(x) <= count:
        return np.arange(len(x))
    return _fit_k_means(x, count, random).labels_


def _feature_scales(x: np.ndarray) -> np.ndarray:
    """Return each feature's standard deviation, or 1 for a constant feature."""
    deviations = x.std(axis=0)
    return np.where(deviations > 0, deviations, 1)


def _group_by_label(x: np.ndarray, labels: np.ndarray, count: int, random: np.random.RandomState) -> list[np.ndarray]:
    """Return the rows that have each label. A label that no row has gets one random row."""
    groups = []
    for label in range(count):
        group = x[labels == label]
        if not len(group):
            group = x[random.randint(len(x), size=1)]
        groups.append(group)
    return groups


def cluster_rows(x: np.ndarray, count: int, random: np.random.RandomState) -> list[np.ndarray]:
    """Return `count` groups of rows, none of them empty, found by k-means on features scaled to a variance of 1."""
    labels = _cluster_labels(x / _feature_scales(x), count, random)
    return _group_by_label(x, labels, count, random)


class Initialiser(NamedTuple):
    """The training data and settings from which a model's first parameters are made."""

    x: np.ndarray  # [step, feature]
    lengths: np.ndarray
    states: int
    is_left_to_right: bool
    random: np.random.RandomState
    is_restart: bool  # restarts vary more, so that they do not all reach the same local optimum

    def start_probabilities(self, concentration: float | None) -> np.ndarray:
        """Return each state's probability at the first step. With no `concentration`, draw them as hmmlearn does."""
        if self.is_left_to_right:
            return np.eye(1, self.states)[0]
        uniform = np.full(self.states, 1 / self.states)
        return uniform if concentration else self.random.dirichlet(uniform)

    def transitions(self, concentration: float | None) -> np.ndarray:
        """Return a transition matrix with rows from a Dirichlet of that concentration. None is hmmlearn's choice."""
        if self.is_left_to_right:
            leaving = np.full(self.states - 1, min(0.5, self.states / self.lengths.mean()))
            staying = np.append(1 - leaving, 1)
            return np.diag(staying) + np.diag(leaving, 1)
        return self.random.dirichlet(np.full(self.states, concentration or 1 / self.states), self.states)

    def sample_rows(self) -> np.ndarray:
        """Return the indices of a random sample of the rows, or of all rows if they are few."""
        size = max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_STATE * self.states)
        if len(self.x) <= size:
            return np.arange(len(self.x))
        return self.random.randint(len(self.x), size=size)

    def state_groups(self) -> list[np.ndarray]:
        """Return some observations for each state: a cluster, or from left to right, its share of every sequence."""
        rows = self.sample_rows()
        if not self.is_left_to_right:
            return cluster_rows(self.x[rows], self.states, self.random)
        starts = starts_of(self.lengths)
        sequences = np.searchsorted(starts, rows, "right") - 1
        positions = (rows - starts[sequences] + 0.5) / self.lengths[sequences]  # from 0 to 1 within the sequence
        if self.is_restart:
            shares = self.random.dirichlet(np.full(self.states, _SHARE_CONCENTRATION))
        else:
            shares = np.ones(self.states)
        states = np.searchsorted(shares.cumsum() / shares.sum(), positions)
        return _group_by_label(self.x[rows], states, self.states, self.random)

    def mixture_state_groups(self, components: int) -> list[np.ndarray]:
        """Return some observations for each state of a mixture model.

        One state's components may lie far apart, but the same clusters come before and after each of them. So this
        makes many small clusters, and joins those whose neighbours in time are alike.
        """
        if self.is_left_to_right or components == 1:
            return self.state_groups()
        if self.is_restart and self.random.rand() < 0.5:
            return self.state_groups()
        rows = self.sample_rows()
        rows = rows[np.lexsort(self.x[rows].T)]  # so that the order of the sequences does not matter
        clusters_per_component = self.random.randint(1, 5) if self.is_restart else 2
        cluster_count = self.states * components * clusters_per_component
        if len(rows) <= cluster_count:
            return self.state_groups()
        labels, neighbours = self._clusters_and_neighbours(rows, cluster_count)
        # The distance between the square roots of two distributions is their Hellinger distance.
        state_of_cluster = _cluster_labels(np.sqrt(neighbours), self.states, self.random)
        return _group_by_label(self.x[rows], state_of_cluster[labels], self.states, self.random)

    def _clusters_and_neighbours(self, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's cluster, and for each cluster, the distribution of the clusters next to it in time."""
        sample = self.x[rows]
        scales = _feature_scales(sample)
        k_means = _fit_k_means(sample / scales, count, self.random)
        labels = k_means.labels_
        has_next = ~np.isin(rows, self.lengths.cumsum() - 1)
        next_rows = np.where(has_next, rows + 1, rows)
        with threadpool_limits(1):
            next_labels = k_means.predict(self.x[next_rows] / scales)
        pair_counts = np.full((count, count), _NEIGHBOUR_PSEUDOCOUNT)
        np.add.at(pair_counts, (labels, next_labels), has_next)
        np.add.at(pair_counts, (next_labels, labels), has_next)
        return labels, pair_counts / pair_counts.sum(axis=1, keepdims=True)
