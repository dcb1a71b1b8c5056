"""A restricted Boltzmann machine with scikit-learn's conventions, and `BernoulliRBM`'s arguments and attributes."""

import zlib
from typing import Any, Self

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.extmath import safe_sparse_dot
from sklearn.utils.validation import check_is_fitted, validate_data

from manystream.dbn.boltzmann import Contrastive, Machine, Rule
from manystream.dbn.options import MAX_UNITS, TRAINING
from manystream.dbn.run import Run
from manystream.dbn.steps import Examples
from manystream.dbn.training import device_for
from manystream.runtime.errors import OptionError, require_choice, require_range
from manystream.runtime.options import checked_against
from manystream.runtime.progress import Progress

_UNITS = {"binary": "sigmoid", "gaussian": "linear", "rectified": "relu"}
_FLOATS = (np.float64, np.float32)


def dense(matrix: Any) -> np.ndarray:
    return matrix.astype(np.float32).toarray() if hasattr(matrix, "toarray") else matrix


def _mean(units: str, x: np.ndarray) -> np.ndarray:
    return expit(x, out=x) if units == "binary" else np.maximum(x, 0) if units == "rectified" else x


def _draw(units: str, x: np.ndarray, random: Any) -> np.ndarray:
    if units == "binary":
        return random.uniform(size=x.shape) < expit(x)
    return _mean(units, x + random.normal(size=x.shape) * (np.sqrt(expit(x)) if units == "rectified" else 1))


class RBM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """`visible` and `hidden` units are "binary", "gaussian" or "rectified".

    Binary visible units want data from 0 to 1, and Gaussian ones data of variance 1. Units that are not binary need a
    lower `learning_rate`, such as 0.005. With `anneal`, the rate falls to 0 over the second half of `fit`.
    """

    components_: np.ndarray  # [hidden, visible]
    intercept_hidden_: np.ndarray
    intercept_visible_: np.ndarray
    _state: dict[str, np.ndarray]

    def __init__(
        self, n_components: int = 256, *, learning_rate: float = 0.1, batch_size: int = 10, n_iter: int = 10,
        verbose: int = 0, random_state: Any = None, visible: str = "binary", hidden: str = "binary",
        gibbs_steps: int = 1, persistent: bool = True, momentum: float = 0.0, weight_decay: float = 0.0,
        anneal: bool = True, device: str = "auto", threads: int | None = None, precision: str | None = None,
    ) -> None:  # fmt: skip
        self.n_components, self.learning_rate, self.batch_size = n_components, learning_rate, batch_size
        self.n_iter, self.verbose, self.random_state = n_iter, verbose, random_state
        self.visible, self.hidden, self.gibbs_steps, self.persistent = visible, hidden, gibbs_steps, persistent
        self.momentum, self.weight_decay, self.anneal = momentum, weight_decay, anneal
        self.device, self.threads, self.precision = device, threads, precision

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.transformer_tags.preserves_dtype = True, ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _check_parameters(self) -> None:
        for name in ("visible", "hidden"):
            require_choice(name, getattr(self, name), tuple(_UNITS))
        limits = {"n_components": (1, MAX_UNITS), "batch_size": (1, 10**9), "gibbs_steps": (1, 1000)}
        limits |= dict.fromkeys(("learning_rate", "n_iter", "weight_decay"), (0, 10**9)) | {"momentum": (0, 1)}
        for name, (low, high) in limits.items():
            require_range(name, getattr(self, name), low, high)

    def _learn(self, X: Any, afresh: bool, epochs: int, anneal: bool) -> Self:
        self._check_parameters()
        rows = dense(X := validate_data(self, X, accept_sparse="csr", dtype=_FLOATS, reset=afresh))
        where = checked_against(TRAINING, {"device": self.device, "threads": self.threads, "precision": self.precision})
        device, kinds = device_for(where), (_UNITS[self.visible], _UNITS[self.hidden])
        if afresh:
            self.random_state_, self._state = check_random_state(self.random_state), {}
        seed = int(self.random_state_.randint(2**31))
        if afresh:
            means = rows[:: -(-len(rows) // 4096)].mean(axis=0)
            machine = Machine.fresh(*kinds, means, self.n_components, np.random.default_rng(seed))
        else:
            machine = Machine(*kinds, self.components_.T, self.intercept_hidden_, self.intercept_visible_)
        rates = self.learning_rate, self.momentum, self.weight_decay
        rule = Rule(self.batch_size, *rates, self.gibbs_steps, self.persistent, anneal)
        stage = Contrastive(device, machine, rule, Examples.of(device, rows), [], (seed,))
        for name, array in self._state.items():  # the chains are repeated or cut, if the batch has another size
            device.copy(np.resize(array, stage.arrays[name].shape), stage.arrays[name])
        with Progress(bool(self.verbose)) as progress:
            Run(device, progress).finish(stage, "RBM", epochs)
        self._state = {name: device.get(stage.arrays[name]).copy() for name in ("mean", "chains")}
        weights, self.intercept_hidden_, self.intercept_visible_ = (own.astype(X.dtype) for own in stage.machine()[2:])
        self.components_, self.h_samples_ = weights.T, self._state["chains"][:, : len(weights.T)].astype(X.dtype)
        return self

    def fit(self, X: Any, y: Any = None) -> Self:
        return self._learn(X, True, self.n_iter, self.anneal)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """One pass over `X`, in batches, at the full rate."""
        return self._learn(X, not hasattr(self, "components_"), 1, False)

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, X, accept_sparse="csr", dtype=_FLOATS, reset=False)

    def _hidden_inputs(self, X: Any) -> np.ndarray:
        return safe_sparse_dot(X, self.components_.T) + self.intercept_hidden_

    def transform(self, X: Any) -> np.ndarray:
        """The hidden units' activations."""
        return _mean(self.hidden, self._hidden_inputs(self._checked(X)))

    def gibbs(self, v: Any) -> np.ndarray:
        """Draw the hidden units, and then the visible ones."""
        hidden = _draw(self.hidden, self._hidden_inputs(self._checked(v)), self.random_state_)
        return _draw(self.visible, hidden @ self.components_ + self.intercept_visible_, self.random_state_)

    def score_samples(self, X: Any) -> np.ndarray:
        """The log pseudo-likelihood of binary units, estimated from flipping one unit of each row.

        The unit is picked by a hash of the row, so a row's score does not depend on the rows around it.
        """
        X = dense(self._checked(X))
        if (self.visible, self.hidden) != ("binary", "binary"):
            raise OptionError("the pseudo-likelihood is for binary units; judge others by what is built on them")
        flipped = np.array([zlib.crc32(row.tobytes()) for row in X.astype(np.float32)]) % X.shape[1]
        change, inputs = 1 - 2 * X[np.arange(len(X)), flipped], self._hidden_inputs(X)
        softplus = np.logaddexp(0, inputs + change[:, None] * self.components_.T[flipped]) - np.logaddexp(0, inputs)
        return -X.shape[1] * np.logaddexp(0, change * self.intercept_visible_[flipped] + softplus.sum(axis=1))
