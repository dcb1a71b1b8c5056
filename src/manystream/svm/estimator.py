"""A stand-in for scikit-learn's `SVC`."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, Self, get_args

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from manystream.runtime.errors import DataError, OptionError, require_choice, require_range
from manystream.runtime.files import FilePath
from manystream.runtime.options import validate_options
from manystream.runtime.progress import Progress
from manystream.runtime.sparse import checked_csr
from manystream.svm.features import Matrix, checked_samples, to_dense
from manystream.svm.fitting import (
    KERNELS_WITHOUT_GAMMA,
    Fitted,
    Task,
    class_factors,
    reachable_tolerance,
    resolve_gamma,
)
from manystream.svm.gram import KernelFunction
from manystream.svm.model import count_votes
from manystream.svm.options import CACHE_SIZE, TRAINING, KernelName

_ACCEPTED_ARRAYS = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}
_MIN_C = 1e-100
_MAX_C = 1e100


class _Setup(NamedTuple):
    """The estimator's arguments and the data, checked and ready to fit."""

    task: Task
    kernel: KernelFunction
    class_factors: np.ndarray


def _with_checked_indices(X: Any) -> Any:
    """Check a sparse matrix's indices, which scikit-learn would trust when it converts the matrix."""
    return checked_csr(X) if sparse.issparse(X) else X


def _sample_weights(sample_weight: Any, sample_count: int) -> np.ndarray:
    """Return a weight for each sample. A negative one becomes 0, since scikit-learn leaves such a sample out."""
    if sample_weight is None:
        return np.ones(sample_count)
    weights = np.asarray(sample_weight, float)
    if weights.shape not in ((), (sample_count,)):
        raise DataError(
            f"sample_weight has the shape {weights.shape}; give a weight for each sample, {sample_count} in all"
        )
    return np.broadcast_to(weights, sample_count).clip(0)


class SVC(ClassifierMixin, BaseEstimator):
    """C-support vector classification, with the arguments, attributes and methods of `sklearn.svm.SVC`.

    It adds `precision`, `device` and `threads`. `shrinking` has no effect, since working sets do its job.
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = CACHE_SIZE,
        class_weight: Any = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: int | np.random.RandomState | None = None,
        precision: str = "auto",
        device: str = "auto",
        threads: int | None = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.precision = precision
        self.device = device
        self.threads = threads

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = True
        return tags

    # Training

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model to samples `X` with labels `y`. `sample_weight` holds a factor of C for each sample."""
        require_range("C", self.C, _MIN_C, np.inf)
        with Progress(bool(self.verbose)) as progress:
            task, kernel, self.class_weight_ = self._set_up(X, y, sample_weight, progress)
            fitted = task.fit(kernel, min(self.C, _MAX_C))
        self.shape_fit_ = task.x.shape
        if callable(self.kernel):
            self.shape_fit_ = getattr(X, "shape", task.x.shape[:1])
        self._set_fitted_attributes(fitted, is_sparse=sparse.issparse(task.x))
        return self

    def cross_validate(
        self, X: Any, y: Any, Cs: Sequence[float] | None = None, folds: int = 5, sample_weight: Any = None
    ) -> np.ndarray:
        """Return the cross-validated accuracy for each of `Cs`. All folds and values of C share their kernel rows."""
        require_range("folds", operator.index(folds), 2, 1000)
        c_values = [self.C] if Cs is None else list(Cs)
        for c in c_values:
            require_range("C", c, _MIN_C, _MAX_C)
        copy = type(self)(**self.get_params())  # `_set_up` sets attributes, and this estimator must stay as it is
        with Progress(bool(self.verbose)) as progress:
            task, kernel, _ = copy._set_up(X, y, sample_weight, progress)
            return task.cross_validate(kernel, c_values, folds)

    def _training_options(self) -> dict[str, Any]:
        return {
            "degree": self.degree,
            "coef0": self.coef0,
            "cache_size": self.cache_size,
            "precision": self.precision,
            "device": self.device,
            "threads": self.threads,
            "tolerance": reachable_tolerance(self.tol),
            "max_iterations": self.max_iter if self.max_iter >= 0 else None,
            "seed": check_random_state(self.random_state).randint(2**31),
            "probability": self._has_probabilities(),
        }

    def _training_data(self, X: Any, y: Any) -> tuple[Matrix, np.ndarray]:
        """Return the checked samples and labels. For a callable kernel, the samples become their kernel matrix."""
        if callable(self.kernel):  # its samples may be any objects, such as strings
            check_consistent_length(X, y)
            x = self._call_kernel(X, X)
            y = column_or_1d(y, warn=True)
            self._training_samples = X
        else:
            x, y = validate_data(self, _with_checked_indices(X), y, ensure_all_finite=False, **_ACCEPTED_ARRAYS)
        check_classification_targets(y)
        return checked_samples(x), y

    def _set_up(self, X: Any, y: Any, sample_weight: Any, progress: Progress) -> _Setup:
        kernel_name = "precomputed" if callable(self.kernel) else self.kernel
        require_choice("kernel", kernel_name, get_args(KernelName))
        require_choice("decision_function_shape", self.decision_function_shape, ("ovr", "ovo"))
        options = self._training_options()
        x, y = self._training_data(X, y)
        classes, labels = np.unique(y, return_inverse=True)
        weights = _sample_weights(sample_weight, len(y))
        if kernel_name == "precomputed":
            x = to_dense(x)
            if x.shape != (len(y), len(y)):
                raise DataError(f"a precomputed kernel must be a square matrix, not {x.shape}; give K(X, X)")
        factors = class_factors(classes, labels, np.ones(len(y)), self.class_weight)
        task = Task(x, labels, classes, weights * factors[labels], validate_options(TRAINING, options), progress)
        gamma = 0.0 if kernel_name in KERNELS_WITHOUT_GAMMA else resolve_gamma(x, self.gamma)
        return _Setup(task, KernelFunction(kernel_name, gamma, float(self.coef0), int(self.degree)), factors)

    def _call_kernel(self, X: Any, training_samples: Any) -> np.ndarray:
        _with_checked_indices(X)
        _with_checked_indices(training_samples)
        return to_dense(checked_samples(self.kernel(X, training_samples)))

    def _set_fitted_attributes(self, fitted: Fitted, is_sparse: bool) -> None:
        parameters = fitted.model._parameters
        self.model_ = fitted.model
        self.classes_ = parameters.classes
        self._gamma = parameters.kernel.gamma
        self.support_ = fitted.support.astype(np.int32)
        self.n_support_ = parameters.counts.astype(np.int32)
        self.support_vectors_ = np.empty((0, 0)) if parameters.kernel.name == "precomputed" else parameters.vectors
        self.dual_coef_ = self._sign * parameters.dual_coefficients()
        if is_sparse:
            self.support_vectors_ = sparse.csr_matrix(parameters.vectors)
            self.dual_coef_ = sparse.csr_matrix(self.dual_coef_)
        self.intercept_ = self._sign * parameters.intercepts
        self.n_iter_ = fitted.steps
        self.fit_status_ = 0 if fitted.converged else 1
        sigmoids = np.empty((0, 2)) if parameters.sigmoids is None else parameters.sigmoids
        self.probA_ = sigmoids[:, 0]
        self.probB_ = sigmoids[:, 1]

    @property
    def _sign(self) -> int:
        """The factor from our decision values to scikit-learn's, which with two classes favour the second."""
        return -1 if len(self.classes_) == 2 else 1

    @property
    def coef_(self) -> Matrix:
        """The weights [pair, feature] of a linear model."""
        if self.kernel != "linear":
            raise AttributeError("coef_ exists only with the linear kernel")
        parameters = self.model_._parameters
        coefficients = self._sign * parameters.weights @ parameters.vectors
        # They are read-only, because a change would have no effect.
        if sparse.issparse(coefficients):
            coefficients.data.flags.writeable = False
            return sparse.csr_matrix(coefficients)
        coefficients.flags.writeable = False
        return coefficients

    # Prediction

    def _prepare_prediction(self, X: Any) -> Matrix:
        """Pass the current `device` and `threads` on to the model, and return the samples as it takes them."""
        check_is_fitted(self, "model_")
        self.model_.device = self.device
        self.model_.threads = self.threads
        if callable(self.kernel):
            return self._call_kernel(X, self._training_samples)
        # The model checks the values too, but for a precomputed kernel scikit-learn does so before it checks the width.
        check_values = self.kernel == "precomputed"
        X = _with_checked_indices(X)
        return validate_data(self, X, reset=False, ensure_all_finite=check_values, **_ACCEPTED_ARRAYS)

    def decision_function(self, X: Any) -> np.ndarray:
        """Return decision values: [sample] for two classes, or else [sample, class], or with "ovo" [sample, pair]."""
        x = self._prepare_prediction(X)
        class_count = len(self.classes_)
        if class_count == 2:
            return -self.model_.decision_function(x)[:, 0]
        if self.decision_function_shape == "ovr":
            return self.model_._map_decisions(x, lambda decisions: count_votes(decisions, class_count, soft=True))
        return self.model_.decision_function(x)

    def predict(self, X: Any) -> np.ndarray:
        """Return a label for each sample."""
        check_is_fitted(self, "model_")
        if self.break_ties and self.decision_function_shape == "ovo":
            raise OptionError("break_ties needs decision_function_shape='ovr'; change one of them")
        if self.break_ties and len(self.classes_) > 2:
            return self.classes_[self.decision_function(X).argmax(axis=1)]
        return self.model_.predict(self._prepare_prediction(X))

    def _has_probabilities(self) -> bool:
        return bool(self.probability) and self.probability != "deprecated"  # that string is scikit-learn's default

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return probabilities [sample, class]."""
        x = self._prepare_prediction(X)
        if not self.model_.has_probabilities:
            raise NotFittedError("this SVC was fitted without probabilities; fit it again with probability=True")
        return self.model_.predict_proba(x)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the natural logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))

    def save(self, path: FilePath, format: str = "manystream") -> None:
        """Write the model in the format "manystream" or "libsvm". `svm.load` opens both."""
        check_is_fitted(self, "model_")
        self.model_.save(path, format)
