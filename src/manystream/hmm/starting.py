"""Where Baum-Welch starts."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from manystream.kernels.sparse import starts_of

TOPOLOGIES = ("ergodic", "left-to-right")
_SAMPLE, _SAMPLE_PER_STATE = 5000, 200


def _fitted_k_means(x: np.ndarray, count: int, random: np.random.RandomState) -> Any:
    from sklearn.cluster import KMeans

    # The warnings are of rows that are alike. A sample is too small for threads to pay.
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        return KMeans(count, n_init=3, random_state=random).fit(x)


def _labels(x: np.ndarray, count: int, random: np.random.RandomState) -> np.ndarray:
    return np.arange(len(x)) if len(x) <= count else _fitted_k_means(x, count, random).labels_


def _spreads(x: np.ndarray) -> np.ndarray:
    deviations = x.std(axis=0)
    return np.where(deviations > 0, deviations, 1)


def clusters(x: np.ndarray, count: int, random: np.random.RandomState) -> list[np.ndarray]:
    """By k-means, with each feature's spread made 1. A cluster that is left empty gets a random row."""
    return _grouped(x, _labels(x / _spreads(x), count, random), count, random)


def _grouped(x: np.ndarray, labels: np.ndarray, count: int, random: np.random.RandomState) -> list[np.ndarray]:
    return [own if len(own := x[labels == label]) else x[random.randint(len(x), size=1)] for label in range(count)]


class Start(NamedTuple):
    x: np.ndarray
    lengths: np.ndarray
    states: int
    in_order: bool  # left to right
    random: np.random.RandomState
    is_restart: bool

    def first_states(self, evenness: float | None) -> np.ndarray:
        if self.in_order:
            return np.eye(1, self.states)[0]
        even = np.full(self.states, 1 / self.states)
        return even if evenness else self.random.dirichlet(even)

    def transitions(self, evenness: float | None) -> np.ndarray:
        """Rows are drawn from a Dirichlet of that concentration. With None, the draws are those of hmmlearn."""
        if not self.in_order:
            return self.random.dirichlet(np.full(self.states, evenness or 1 / self.states), self.states)
        leaving = np.full(self.states - 1, min(0.5, self.states / self.lengths.mean()))
        return np.diag(np.append(1 - leaving, 1)) + np.diag(leaving, 1)

    def sample_rows(self) -> np.ndarray:
        size = max(_SAMPLE, _SAMPLE_PER_STATE * self.states)
        return np.arange(len(self.x)) if len(self.x) <= size else self.random.randint(len(self.x), size=size)

    def groups_by_company(self, components: int) -> list[np.ndarray]:
        """A state's components may lie far apart, but the same things come next to each. So join clusters by that."""
        if self.in_order or components == 1 or (self.is_restart and self.random.rand() < 0.5):
            return self.groups()
        rows = self.sample_rows()
        rows = rows[np.lexsort(self.x[rows].T)]  # so that the order of the sequences does not matter
        count = self.states * components * (self.random.randint(1, 5) if self.is_restart else 2)
        x, has_next = self.x[rows], ~np.isin(rows, self.lengths.cumsum() - 1)
        if len(x) <= count:
            return self.groups()
        spreads = _spreads(x)
        k_means = _fitted_k_means(x / spreads, count, self.random)
        labels, company = k_means.labels_, np.full((count, count), 1e-3)
        with threadpool_limits(1):
            next_labels = k_means.predict(self.x[rows + has_next] / spreads)
        np.add.at(company, (labels, next_labels), has_next)
        np.add.at(company, (next_labels, labels), has_next)
        states = _labels(np.sqrt(company / company.sum(axis=1, keepdims=True)), self.states, self.random)
        return _grouped(x, states[labels], self.states, self.random)

    def groups(self) -> list[np.ndarray]:
        """Some rows for each state: clusters, or from left to right a share of every sequence."""
        rows = self.sample_rows()
        if not self.in_order:
            return clusters(self.x[rows], self.states, self.random)
        starts = starts_of(self.lengths)
        owners = np.searchsorted(starts, rows, "right") - 1
        shares = self.random.dirichlet(np.full(self.states, 5)) if self.is_restart else np.ones(self.states)
        places = (rows - starts[owners] + 0.5) / self.lengths[owners]
        return _grouped(self.x[rows], np.searchsorted(shares.cumsum() / shares.sum(), places), self.states, self.random)
