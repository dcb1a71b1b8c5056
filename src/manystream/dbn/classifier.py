"""A deep belief network for any table of numbers, with scikit-learn's conventions."""

import math
import time
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from manystream.dbn.decoder import Decoder
from manystream.dbn.fitting import Fitting
from manystream.dbn.options import TRAINING
from manystream.dbn.rbm import dense
from manystream.dbn.recipe import plan
from manystream.dbn.run import Run
from manystream.dbn.steps import Examples
from manystream.dbn.training import device_for
from manystream.kernels.glyphs import MAX_SIDE
from manystream.runtime.devices import pick_threads
from manystream.runtime.errors import DataError, OptionError
from manystream.runtime.options import checked_against
from manystream.runtime.progress import Progress

_RENAMED = {"hidden_layer_sizes": "hidden", "activation": "units", "batch_size": "batch"}
_AT_A_TIME = 4096


class DBNClassifier(ClassifierMixin, BaseEstimator):
    """The arguments are those of `TrainOptions`, under `MLPClassifier`'s names where it has them.

    Data from 0 to 1 is taken as it is, and other data is standardised. With `image_shape`, rows are images with 0 for
    the paper, which are scaled to at most 1 and distorted. Nothing is held out.
    """

    def __init__(
        self, hidden_layer_sizes: Any = None, activation: str = "relu", *, trainer: str = "adam",
        epochs: float | None = None, pretrain_epochs: float | None = None, batch_size: int | None = None,
        learning_rate: float | None = None, dropout: float | None = None, input_dropout: float = 0.0,
        gibbs_steps: int = 1, persistent: bool = False, image_shape: tuple[int, int] | None = None,
        distortion: float = 1.0, max_time: float | None = None, random_state: Any = None, verbose: bool = False,
        device: str = "auto", threads: int | None = None, precision: str | None = None,
    ) -> None:  # fmt: skip
        self.hidden_layer_sizes, self.activation, self.trainer = hidden_layer_sizes, activation, trainer
        self.epochs, self.pretrain_epochs, self.batch_size = epochs, pretrain_epochs, batch_size
        self.learning_rate, self.dropout, self.input_dropout = learning_rate, dropout, input_dropout
        self.gibbs_steps, self.persistent, self.image_shape = gibbs_steps, persistent, image_shape
        self.distortion, self.max_time, self.random_state = distortion, max_time, random_state
        self.verbose, self.device, self.threads, self.precision = verbose, device, threads, precision

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _scaled(self, X: np.ndarray) -> np.ndarray:
        return ((X - self._offset) / self._spread).astype(np.float32, copy=False)

    def fit(self, X: Any, y: Any, unlabelled: Any = None) -> Self:
        """`unlabelled` rows join in the pre-training."""
        started, named = (
            time.monotonic(),
            {_RENAMED.get(name, name): value for name, value in self.get_params().items()},
        )
        given = checked_against(TRAINING, {name: value for name, value in named.items() if name in TRAINING})
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=(np.float64, np.float32))
        check_classification_targets(y)
        X, (classes, targets), shape = dense(X), np.unique(y, return_inverse=True), self.image_shape
        if len(classes) < 2:
            raise DataError("y has only one class; give at least two")
        if shape and (len(shape) != 2 or math.prod(shape) != X.shape[1] or not 0 < max(shape) <= MAX_SIDE):
            raise OptionError(f"image_shape {shape} does not fit rows of {X.shape[1]}; give two sides up to {MAX_SIDE}")
        is_bounded = X.min() >= 0 and bool(shape or X.max() <= 1)
        self._offset, self._spread = 0, max(1, X.max())
        if not is_bounded:
            self._offset, self._spread = X.mean(axis=0), np.where(np.ptp(X, axis=0), X.std(axis=0), 1)
        device, how = device_for(given), (shape, False, given["distortion"] if shape and is_bounded else 0)
        given["seed"] = int(check_random_state(self.random_state).randint(2**31))
        recipe = plan(
            given, len(X), len(classes), "sigmoid" if is_bounded else "linear", how[2] > 0, device.kind == "gpu"
        )
        everything = examples = Examples.of(device, self._scaled(X), targets, *how)
        if unlabelled is not None:
            everything = Examples.of(
                device, self._scaled(np.concatenate([X, dense(self._checked(unlabelled))])), None, *how
            )
        with Progress(self.verbose) as progress:
            run = Run(device, progress, started + given.get("max_time", math.inf))
            fitting = Fitting(device, recipe, X.shape[1], len(classes))
            fitting.pretrain(run, everything)
            layers, position = fitting.fine_tune(run, examples, None)
        self.classes_, self._decoder = classes, Decoder(layers)
        self.coefs_, self.intercepts_ = [layer.weights for layer in layers], [layer.bias for layer in layers]
        self.loss_curve_ = [row["loss"] for row in position.history]
        return self

    def _checked(self, X: Any) -> Any:
        return validate_data(self, X, accept_sparse="csr", dtype=(np.float64, np.float32), reset=False)

    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "classes_")
        X, threads = self._checked(X), pick_threads(self.threads)
        blocks = (self._scaled(dense(X[at : at + _AT_A_TIME])) for at in range(0, X.shape[0], _AT_A_TIME))
        return np.concatenate([self._decoder.many(block, threads) for block in blocks])

    def predict_log_proba(self, X: Any) -> np.ndarray:
        return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]
