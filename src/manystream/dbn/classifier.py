"""A deep belief network for any table of numbers, with scikit-learn's conventions."""

import math
import time
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from manystream.dbn.decoder import Decoder
from manystream.dbn.fitting import Fitting
from manystream.dbn.options import TRAINING
from manystream.dbn.rbm import FLOAT_DTYPES, to_dense
from manystream.dbn.recipe import plan
from manystream.dbn.run import Run
from manystream.dbn.steps import Examples
from manystream.dbn.training import open_training_device
from manystream.kernels.glyphs import MAX_SIDE
from manystream.runtime.devices import pick_threads
from manystream.runtime.errors import DataError, OptionError
from manystream.runtime.options import validate_options
from manystream.runtime.progress import Progress

_OPTION_NAMES = {"hidden_layer_sizes": "hidden", "activation": "units", "batch_size": "batch"}
_PREDICTION_BATCH = 4096


class DBNClassifier(ClassifierMixin, BaseEstimator):
    """A classifier whose arguments are those of `TrainOptions`, under `MLPClassifier`'s names where it has them.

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
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.trainer = trainer
        self.epochs = epochs
        self.pretrain_epochs = pretrain_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.dropout = dropout
        self.input_dropout = input_dropout
        self.gibbs_steps = gibbs_steps
        self.persistent = persistent
        self.image_shape = image_shape
        self.distortion = distortion
        self.max_time = max_time
        self.random_state = random_state
        self.verbose = verbose
        self.device = device
        self.threads = threads
        self.precision = precision

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any, unlabelled: Any = None) -> Self:
        """Pre-train on the rows of `X` and of `unlabelled`, and fine-tune on `X` and its labels `y`."""
        started = time.monotonic()
        options = self._training_options()
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=FLOAT_DTYPES)
        check_classification_targets(y)
        X = to_dense(X)
        classes, targets = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise DataError("y has only one class; give at least two")
        self._check_image_shape(X.shape[1])

        visible = self._fit_scaling(X)
        distortion = options["distortion"] if self.image_shape and visible == "sigmoid" else 0
        device = open_training_device(options)
        options["seed"] = int(check_random_state(self.random_state).randint(2**31))
        recipe = plan(options, len(X), len(classes), visible, distorted=distortion > 0, on_gpu=device.kind == "gpu")
        examples = Examples.of(device, self._scaled(X), targets, self.image_shape, distortion=distortion)
        pretraining_examples = examples
        if unlabelled is not None:
            all_rows = self._scaled(np.concatenate([X, to_dense(self._validated(unlabelled))]))
            pretraining_examples = examples.with_unlabelled(device, all_rows)
            del all_rows  # the device has what training needs

        with Progress(self.verbose) as progress:
            run = Run(device, progress, deadline=started + options.get("max_time", math.inf))
            fitting = Fitting(device, recipe, X.shape[1], len(classes))
            fitting.pretrain(run, pretraining_examples)
            layers, position = fitting.fine_tune(run, examples, valid=None)
        self.classes_ = classes
        self.coefs_ = [layer.weights for layer in layers]
        self.intercepts_ = [layer.bias for layer in layers]
        self.loss_curve_ = [row["loss"] for row in position.history]
        self._decoder = Decoder(layers)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probabilities as [row, class], with the classes in the order of `classes_`."""
        check_is_fitted(self, "classes_")
        X = self._validated(X)
        threads = pick_threads(self.threads)
        batches = []
        for start in range(0, X.shape[0], _PREDICTION_BATCH):
            inputs = self._scaled(to_dense(X[start : start + _PREDICTION_BATCH]))
            batches.append(self._decoder.decode_many(inputs, threads))
        return np.concatenate(batches)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the natural logarithms of `predict_proba`."""
        return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """Return the likeliest class of each row."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _training_options(self) -> dict[str, Any]:
        """Return the estimator's parameters as checked `TrainOptions`."""
        renamed = {_OPTION_NAMES.get(name, name): value for name, value in self.get_params().items()}
        return validate_options(TRAINING, {name: value for name, value in renamed.items() if name in TRAINING})

    def _check_image_shape(self, columns: int) -> None:
        shape = self.image_shape
        if shape and (len(shape) != 2 or math.prod(shape) != columns or not 0 < max(shape) <= MAX_SIDE):
            raise OptionError(f"image_shape {shape} does not fit rows of {columns}; give two sides up to {MAX_SIDE}")

    def _fit_scaling(self, X: np.ndarray) -> str:
        """Choose how inputs are scaled, and return the kind of visible unit that suits the scaled values."""
        if X.min() >= 0 and (self.image_shape or X.max() <= 1):
            self._offset = 0
            self._spread = max(1, X.max())
            return "sigmoid"
        varies = np.ptp(X, axis=0) != 0
        self._offset = X.mean(axis=0)
        self._spread = np.where(varies, X.std(axis=0), 1)
        return "linear"

    def _scaled(self, X: np.ndarray) -> np.ndarray:
        return ((X - self._offset) / self._spread).astype(np.float32, copy=False)

    def _validated(self, X: Any) -> Any:
        """Return `X` as an array or a CSR matrix, after checking that it has the columns that `fit` saw."""
        return validate_data(self, X, accept_sparse="csr", dtype=FLOAT_DTYPES, reset=False)
