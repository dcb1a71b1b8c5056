"""A deep belief network for any table of numbers, with scikit-learn's conventions."""

import math
import time
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from manystream.dbn import classifier_file
from manystream.dbn.decoder import Decoder
from manystream.dbn.fitting import Fitting
from manystream.dbn.frame import Frame
from manystream.dbn.ink import edge_pixels
from manystream.dbn.layers import Layer
from manystream.dbn.options import TRAINING
from manystream.dbn.rbm import FLOAT_DTYPES, to_dense
from manystream.dbn.recipe import plan
from manystream.dbn.run import Run
from manystream.dbn.steps import Examples
from manystream.dbn.training import MIN_DISTORTED_SIDE, open_training_device
from manystream.kernels.glyphs import MAX_SIDE, Shape
from manystream.runtime.devices import pick_threads
from manystream.runtime.errors import DataError, OptionError
from manystream.runtime.files import FilePath
from manystream.runtime.modelfile import translate_read_errors
from manystream.runtime.options import validate_options
from manystream.runtime.progress import Progress

_OPTION_NAMES = {"hidden_layer_sizes": "hidden", "activation": "units", "batch_size": "batch"}
_PREDICTION_BATCH = 4096
_MEASURED_IMAGES = 2000


def _as_rows(X: Any) -> tuple[Any, Shape | None]:
    """Return images [image, y, x] as rows, and their shape. A last axis of one channel is dropped. A table is left."""
    if isinstance(X, list | tuple) and X and np.ndim(X[0]) > 1:
        X = np.asarray(X)
    shape = tuple(getattr(X, "shape", ()))
    if len(shape) == 3 or shape[3:] == (1,):
        return np.asarray(X).reshape(shape[0], shape[1] * shape[2]), (shape[1], shape[2])
    return X, None


def _checked_weights(sample_weight: Any, rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = np.full(rows, sample_weight, float) if np.isscalar(sample_weight) else np.asarray(sample_weight, float)
    if weights.shape != (rows,):
        raise DataError(f"sample_weight has the shape {weights.shape} for {rows:,} rows; give one weight for each")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise DataError("sample_weight is negative, not finite, or all zero; give at least one weight above zero")
    return weights


class DBNClassifier(ClassifierMixin, BaseEstimator):
    """A classifier whose arguments are those of `TrainOptions`, under `MLPClassifier`'s names where it has them.

    Data from 0 to 1 is taken as it is, and other data is standardised. Images come as [image, y, x], or as rows
    with `image_shape`. They have 0 for the paper, and are scaled to at most 1 and distorted. Nothing is held out.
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

    def fit(self, X: Any, y: Any, unlabelled: Any = None, sample_weight: Any = None) -> Self:
        """Pre-train on the rows of `X` and of `unlabelled`, and fine-tune on `X` and its labels `y`.

        Rows are drawn in proportion to `sample_weight`, so that an epoch keeps its length.
        """
        started = time.monotonic()
        options = self._training_options()
        X, shape = _as_rows(X)
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=FLOAT_DTYPES)
        check_classification_targets(y)
        X = to_dense(X)
        weights = _checked_weights(sample_weight, len(X))
        if weights is not None:
            X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
        classes, targets = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise DataError("y has only one class; give at least two")
        shape = self._checked_image_shape(shape, X.shape[1])

        visible = self._fit_scaling(X, weights, are_images=shape is not None)
        frame = self._measure_frame(X, shape) if shape and visible == "sigmoid" else None
        # An array's shape alone asks for distortion only where it helps.
        is_distorted = self.image_shape or (frame and min(frame.shape) >= MIN_DISTORTED_SIDE)
        distortion = options["distortion"] if is_distorted and visible == "sigmoid" else 0
        device = open_training_device(options)
        options["seed"] = int(check_random_state(self.random_state).randint(2**31))
        recipe = plan(options, len(X), len(classes), visible, distorted=distortion > 0, on_gpu=device.kind == "gpu")
        examples = Examples.of(device, self._scaled(X), targets, shape, distortion=distortion)
        if weights is not None and np.ptp(weights):
            examples = examples._replace(weights=weights / weights.mean())
        pretraining_examples = examples
        self._image_shape = shape
        if unlabelled is not None:
            all_rows = self._scaled(np.concatenate([X, to_dense(self._validated(unlabelled))]))
            pretraining_examples = examples.with_unlabelled(device, all_rows)
            del all_rows  # the device has what training needs

        with Progress(self.verbose) as progress:
            run = Run(device, progress, deadline=started + options.get("max_time", math.inf))
            fitting = Fitting(device, recipe, X.shape[1], len(classes))
            fitting.pretrain(run, pretraining_examples)
            layers, position = fitting.fine_tune(run, examples, valid=None)
        self._set_network(classes, layers, frame)
        self.loss_curve_ = [row["loss"] for row in position.history]
        return self

    def save(self, path: FilePath) -> None:
        """Write a model file that `load` reads. If the rows are images, `dbn.load` and the commands read it too."""
        check_is_fitted(self, "classes_")
        names = self.feature_names_in_.tolist() if hasattr(self, "feature_names_in_") else None
        fitted = classifier_file.Fitted(self.classes_, self._layers, self._offset, self._spread, self._frame, names)
        classifier_file.save(fitted, self.get_params(), path)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Return the fitted classifier that `save` wrote."""
        fitted, parameters = classifier_file.load(path)
        with translate_read_errors(path):
            classifier = cls(**parameters)
        classifier._set_network(fitted.classes, fitted.layers, fitted.frame)
        classifier._offset = fitted.offset
        classifier._spread = fitted.spread
        classifier._image_shape = fitted.frame.shape if fitted.frame else None
        classifier.n_features_in_ = len(fitted.offset)
        if fitted.feature_names:
            classifier.feature_names_in_ = np.array(fitted.feature_names, object)
        return classifier

    def _set_network(self, classes: np.ndarray, layers: list[Layer], frame: Frame | None) -> None:
        self.classes_ = classes
        self.coefs_ = [layer.weights for layer in layers]
        self.intercepts_ = [layer.bias for layer in layers]
        self._layers = layers
        self._frame = frame
        self._decoder = Decoder(layers)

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

    def _checked_image_shape(self, given: Shape | None, columns: int) -> Shape | None:
        """Return the shape of the images, which is `image_shape` or that in which they were `given`."""
        shape = tuple(self.image_shape) if self.image_shape else given
        if shape is None:
            return None
        if (
            len(shape) != 2
            or math.prod(shape) != columns
            or not 0 < max(shape) <= MAX_SIDE
            or given not in (None, shape)
        ):
            raise OptionError(f"image_shape {shape} does not fit rows of {columns}; give two sides up to {MAX_SIDE}")
        return int(shape[0]), int(shape[1])

    def _fit_scaling(self, X: np.ndarray, weights: np.ndarray | None, are_images: bool) -> str:
        """Choose how inputs are scaled, and return the kind of visible unit that suits the scaled values."""
        if X.min() >= 0 and (are_images or X.max() <= 1):
            self._offset = np.zeros(X.shape[1], X.dtype)
            self._spread = np.full(X.shape[1], max(1, X.max()), X.dtype)
            return "sigmoid"
        self._offset = np.average(X, axis=0, weights=weights)
        deviations = np.sqrt(np.average(np.square(X - self._offset), axis=0, weights=weights))
        self._spread = np.where(np.ptp(X, axis=0) != 0, deviations, 1)
        return "linear"

    def _measure_frame(self, X: np.ndarray, shape: Shape) -> Frame | None:
        """Return how characters sit in the images, or None if their edges are not paper, which is 0."""
        sample = self._scaled(X[:: 1 + len(X) // _MEASURED_IMAGES]).reshape(-1, *shape)
        return Frame.of(np.rint(255 * sample).astype(np.uint8)) if np.median(edge_pixels(sample)) < 0.5 else None

    def _scaled(self, X: np.ndarray) -> np.ndarray:
        return ((X - self._offset) / self._spread).astype(np.float32, copy=False)

    def _validated(self, X: Any) -> Any:
        """Return `X` as an array or a CSR matrix, after checking that it has the columns that `fit` saw."""
        X, shape = _as_rows(X)
        if shape and self._image_shape and shape != self._image_shape:
            raise DataError(f"X has images of {shape}, and those of `fit` were {self._image_shape}; give that shape")
        return validate_data(self, X, accept_sparse="csr", dtype=FLOAT_DTYPES, reset=False)
