"""A restricted Boltzmann machine with scikit-learn's conventions, and `BernoulliRBM`'s arguments and attributes."""

import zlib
from typing import Any, Self

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.extmath import safe_sparse_dot
from sklearn.utils.validation import check_is_fitted, validate_data

from manystream.dbn.boltzmann import ContrastiveDivergence, Machine, Rule
from manystream.dbn.options import MAX_UNITS, TRAINING
from manystream.dbn.run import Run
from manystream.dbn.steps import Examples
from manystream.dbn.training import open_training_device
from manystream.kernels.devices import Device
from manystream.runtime.errors import OptionError, require_choice, require_range
from manystream.runtime.options import validate_options
from manystream.runtime.progress import Progress

FLOAT_DTYPES = (np.float64, np.float32)

_LAYER_UNITS = {"binary": "sigmoid", "gaussian": "linear", "rectified": "relu"}  # each kind's name in a `Machine`
_MEAN_SAMPLE_SIZE = 4096
_PARAMETER_RANGES = {
    "n_components": (1, MAX_UNITS),
    "batch_size": (1, 10**9),
    "gibbs_steps": (1, 1000),
    "learning_rate": (0, 10**9),
    "n_iter": (0, 10**9),
    "weight_decay": (0, 10**9),
    "momentum": (0, 1),
}


def to_dense(matrix: Any) -> np.ndarray:
    """Return a sparse matrix as a float32 array, and an array as it is."""
    return matrix.astype(np.float32).toarray() if hasattr(matrix, "toarray") else matrix


def _activate(units: str, x: np.ndarray) -> np.ndarray:
    """Return the activations of units whose inputs are x, which may be overwritten."""
    if units == "binary":
        return expit(x, out=x)
    if units == "rectified":
        return np.maximum(x, 0)
    return x


def _draw(units: str, x: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Return random states of units whose inputs are x."""
    if units == "binary":
        return random.uniform(size=x.shape) < expit(x)
    noise = random.normal(size=x.shape)
    if units == "rectified":
        return np.maximum(x + noise * np.sqrt(expit(x)), 0)
    return x + noise


class RBM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A restricted Boltzmann machine, whose `visible` and `hidden` units are "binary", "gaussian" or "rectified".

    Binary visible units want data from 0 to 1, and Gaussian ones data of variance 1. Units that are not binary need a
    lower `learning_rate`, such as 0.005. With `anneal`, the rate falls to 0 over the second half of `fit`.
    """

    components_: np.ndarray  # [hidden, visible]
    intercept_hidden_: np.ndarray
    intercept_visible_: np.ndarray
    _state: dict[str, np.ndarray]  # the momentum and the Gibbs chains, from which `partial_fit` continues

    def __init__(
        self, n_components: int = 256, *, learning_rate: float = 0.1, batch_size: int = 10, n_iter: int = 10,
        verbose: int = 0, random_state: Any = None, visible: str = "binary", hidden: str = "binary",
        gibbs_steps: int = 1, persistent: bool = True, momentum: float = 0.0, weight_decay: float = 0.0,
        anneal: bool = True, device: str = "auto", threads: int | None = None, precision: str | None = None,
    ) -> None:  # fmt: skip
        self.n_components = n_components
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.n_iter = n_iter
        self.verbose = verbose
        self.random_state = random_state
        self.visible = visible
        self.hidden = hidden
        self.gibbs_steps = gibbs_steps
        self.persistent = persistent
        self.momentum = momentum
        self.weight_decay = weight_decay
        self.anneal = anneal
        self.device = device
        self.threads = threads
        self.precision = precision

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train a new machine on the rows of `X`, for `n_iter` epochs. `y` is ignored."""
        return self._train(X, reset=True, epochs=self.n_iter, anneal=self.anneal)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Continue training with one pass over `X`, in batches, at the full learning rate."""
        return self._train(X, reset=not hasattr(self, "components_"), epochs=1, anneal=False)

    def transform(self, X: Any) -> np.ndarray:
        """Return the hidden units' activations, as [row, hidden]."""
        return _activate(self.hidden, self._hidden_inputs(self._validated(X)))

    def gibbs(self, v: Any) -> np.ndarray:
        """Draw the hidden units from the visible units `v`, and return new visible units drawn from those."""
        hidden = _draw(self.hidden, self._hidden_inputs(self._validated(v)), self.random_state_)
        return _draw(self.visible, hidden @ self.components_ + self.intercept_visible_, self.random_state_)

    def score_samples(self, X: Any) -> np.ndarray:
        """Return each row's log pseudo-likelihood, estimated from flipping one of its units. All must be binary.

        The unit is picked by a hash of the row, so a row's score does not depend on the rows around it.
        """
        X = to_dense(self._validated(X))
        if self.visible != "binary" or self.hidden != "binary":
            raise OptionError(
                "the pseudo-likelihood is defined only for binary units; "
                "compare other machines by a model that is trained on their features"
            )
        rows, columns = X.shape
        flipped = np.array([zlib.crc32(row.tobytes()) for row in X.astype(np.float32)]) % columns
        change = 1 - 2 * X[np.arange(rows), flipped]
        inputs = self._hidden_inputs(X)
        flipped_inputs = inputs + change[:, None] * self.components_.T[flipped]
        softplus_changes = np.logaddexp(0, flipped_inputs) - np.logaddexp(0, inputs)
        free_energy_drop = change * self.intercept_visible_[flipped] + softplus_changes.sum(axis=1)
        return -columns * np.logaddexp(0, free_energy_drop)

    def _check_parameters(self) -> None:
        for name in ("visible", "hidden"):
            require_choice(name, getattr(self, name), tuple(_LAYER_UNITS))
        for name, (low, high) in _PARAMETER_RANGES.items():
            require_range(name, getattr(self, name), low, high)

    def _validated(self, X: Any) -> Any:
        """Return `X` as an array or a CSR matrix, after checking that it has the columns that `fit` saw."""
        check_is_fitted(self)
        return validate_data(self, X, accept_sparse="csr", dtype=FLOAT_DTYPES, reset=False)

    def _hidden_inputs(self, X: Any) -> np.ndarray:
        return safe_sparse_dot(X, self.components_.T) + self.intercept_hidden_

    def _train(self, X: Any, reset: bool, epochs: int, anneal: bool) -> Self:
        self._check_parameters()
        X = validate_data(self, X, accept_sparse="csr", dtype=FLOAT_DTYPES, reset=reset)
        rows = to_dense(X)
        device_options = {"device": self.device, "threads": self.threads, "precision": self.precision}
        device = open_training_device(validate_options(TRAINING, device_options))
        if reset:
            self.random_state_ = check_random_state(self.random_state)
            self._state = {}
        seed = int(self.random_state_.randint(2**31))
        machine = self._initial_machine(rows, seed) if reset else self._fitted_machine()
        rule = Rule(
            batch=self.batch_size,
            rate=self.learning_rate,
            momentum=self.momentum,
            decay=self.weight_decay,
            gibbs_steps=self.gibbs_steps,
            persistent=self.persistent,
            anneal=anneal,
        )
        stage = ContrastiveDivergence(device, machine, rule, Examples.of(device, rows), below=[], key=(seed,))
        for name, array in self._state.items():  # the chains are repeated or cut, if the batch has another size
            device.copy(np.resize(array, stage.arrays[name].shape), stage.arrays[name])
        with Progress(bool(self.verbose)) as progress:
            Run(device, progress).finish(stage, "RBM", epochs)
        self._keep_results(device, stage, X.dtype)
        return self

    def _initial_machine(self, rows: np.ndarray, seed: int) -> Machine:
        stride = -(-len(rows) // _MEAN_SAMPLE_SIZE)
        means = rows[::stride].mean(axis=0)
        random = np.random.default_rng(seed)
        return Machine.initial(_LAYER_UNITS[self.visible], _LAYER_UNITS[self.hidden], means, self.n_components, random)

    def _fitted_machine(self) -> Machine:
        visible = _LAYER_UNITS[self.visible]
        hidden = _LAYER_UNITS[self.hidden]
        return Machine(visible, hidden, self.components_.T, self.intercept_hidden_, self.intercept_visible_)

    def _keep_results(self, device: Device, stage: ContrastiveDivergence, dtype: np.dtype) -> None:
        """Copy the trained machine into the estimator's attributes, in the dtype of the data."""
        machine = stage.machine()
        self.components_ = machine.weights.astype(dtype).T
        self.intercept_hidden_ = machine.hidden_bias.astype(dtype)
        self.intercept_visible_ = machine.visible_bias.astype(dtype)
        self._state = {name: device.get(stage.arrays[name]).copy() for name in ("mean", "chains")}
        self.h_samples_ = self._state["chains"][:, : len(self.components_)].astype(dtype)
