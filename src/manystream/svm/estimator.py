"""scikit-learn's `SVC`."""

import operator
from collections.abc import Sequence
from typing import Any, Self, get_args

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
from manystream.runtime.options import checked_against
from manystream.runtime.progress import Progress
from manystream.runtime.sparse import checked_csr
from manystream.svm.features import checked
from manystream.svm.fitting import Task, class_factors, gamma_for, reachable_tolerance
from manystream.svm.gram import KernelFunction
from manystream.svm.model import votes_of
from manystream.svm.options import CACHE_SIZE, TRAINING, KernelName

_ARRAYS: Any = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


def _dense(x: Any) -> np.ndarray:
    return x.toarray() if sparse.issparse(x) else np.asarray(x)


def _sound(X: Any) -> Any:
    """Check a sparse matrix's indexes before scikit-learn converts it."""
    return checked_csr(X) if sparse.issparse(X) else X


class SVC(ClassifierMixin, BaseEstimator):
    """`shrinking` changes nothing: working sets take its place."""

    def __init__(
        self, *, C: float = 1.0, kernel: Any = "rbf", degree: int = 3, gamma: float | str = "scale", coef0: float = 0.0,
        shrinking: bool = True, probability: bool = False, tol: float = 1e-3, cache_size: float = CACHE_SIZE,
        class_weight: Any = None, verbose: bool = False, max_iter: int = -1, decision_function_shape: str = "ovr",
        break_ties: bool = False, random_state: Any = None, precision: str = "auto", device: str = "auto",
        threads: int | None = None,
    ) -> None:  # fmt: skip
        self.C, self.kernel, self.degree, self.gamma, self.coef0 = C, kernel, degree, gamma, coef0
        self.shrinking, self.probability, self.tol, self.cache_size = shrinking, probability, tol, cache_size
        self.class_weight, self.verbose, self.max_iter = class_weight, verbose, max_iter
        self.decision_function_shape, self.break_ties, self.random_state = (
            decision_function_shape,
            break_ties,
            random_state,
        )
        self.precision, self.device, self.threads = precision, device, threads

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = True
        return tags

    def _kernel_values(self, X: Any, training_samples: Any) -> np.ndarray:
        for samples in (X, training_samples):
            _sound(samples)
        return _dense(checked(self.kernel(X, training_samples)))

    def _task(self, X: Any, y: Any, sample_weight: Any, progress: Progress) -> tuple[Task, KernelFunction, np.ndarray]:
        name = "precomputed" if callable(self.kernel) else self.kernel
        require_choice("kernel", name, get_args(KernelName))
        require_choice("decision_function_shape", self.decision_function_shape, ("ovr", "ovo"))
        options = {
            own: getattr(self, own) for own in ("degree", "coef0", "cache_size", "precision", "device", "threads")
        }
        options |= {
            "tolerance": reachable_tolerance(self.tol),
            "max_iterations": self.max_iter if self.max_iter >= 0 else None,
        }
        options |= {
            "seed": check_random_state(self.random_state).randint(2**31),
            "probability": self._has_probabilities(),
        }
        if callable(self.kernel):  # its samples may be any objects, such as strings
            check_consistent_length(X, y)
            x, y = self._kernel_values(X, X), column_or_1d(y, warn=True)
            self._training_samples = X
        else:
            x, y = validate_data(self, _sound(X), y, ensure_all_finite=False, **_ARRAYS)
        check_classification_targets(y)
        x, (classes, labels) = checked(x), np.unique(y, return_inverse=True)
        weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
        if weights.shape not in ((), y.shape):
            raise DataError(f"sample_weight has the shape {weights.shape}; give one for each of {len(y)} samples")
        weights = np.broadcast_to(weights, y.shape).clip(0)  # scikit-learn leaves out a sample with a negative weight
        if name == "precomputed" and (x := _dense(x)).shape != (len(y), len(y)):
            raise DataError(f"a precomputed kernel must be a square matrix, not {x.shape}; give K(X, X)")
        factors = class_factors(classes, labels, np.ones(len(y)), self.class_weight)
        task = Task(x, labels, classes, weights * factors[labels], checked_against(TRAINING, options), progress)
        gamma = 0.0 if name in ("linear", "precomputed") else gamma_for(x, self.gamma)
        return task, KernelFunction(name, gamma, float(self.coef0), int(self.degree)), factors

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        require_range("C", self.C, 1e-100, np.inf)
        with Progress(bool(self.verbose)) as progress:
            task, kernel, self.class_weight_ = self._task(X, y, sample_weight, progress)
            fitted = task.fit(kernel, min(self.C, 1e100))
        self.model_ = model = fitted.model
        self.classes_, self._gamma = task.classes, kernel.gamma
        self.shape_fit_ = getattr(X, "shape", task.x.shape[:1]) if callable(self.kernel) else task.x.shape
        self.support_, self.n_support_ = fitted.support.astype(np.int32), model._counts.astype(np.int32)
        self.support_vectors_ = np.empty((0, 0)) if kernel.name == "precomputed" else model._vectors
        self.intercept_, self.n_iter_, self.fit_status_ = (
            self._sign * model._intercepts,
            fitted.steps,
            1 - fitted.converged,
        )
        self.dual_coef_ = self._sign * model._dual_coefficients()
        if sparse.issparse(task.x):
            self.dual_coef_, self.support_vectors_ = map(sparse.csr_matrix, (self.dual_coef_, model._vectors))
        sigmoids = np.empty((0, 2)) if model._sigmoids is None else model._sigmoids
        self.probA_, self.probB_ = sigmoids[:, 0], sigmoids[:, 1]
        return self

    def cross_validate(
        self, X: Any, y: Any, Cs: Sequence[float] | None = None, folds: int = 5, sample_weight: Any = None
    ) -> np.ndarray:
        """The accuracy for each of `Cs`. The folds and the values of C share their kernel rows."""
        require_range("folds", operator.index(folds), 2, 1000)
        for c in (cs := [self.C] if Cs is None else list(Cs)):
            require_range("C", c, 1e-100, 1e100)
        with Progress(bool(self.verbose)) as progress:
            task, kernel, _ = type(self)(**self.get_params())._task(X, y, sample_weight, progress)
            return task.cross_validate(kernel, cs, folds)

    @property
    def _sign(self) -> int:
        """With two classes, scikit-learn's positive side is the second."""
        return -1 if len(self.classes_) == 2 else 1

    @property
    def coef_(self) -> Any:
        if self.kernel != "linear":
            raise AttributeError("coef_ exists only with the linear kernel")
        coefficients = self._sign * self.model_._weights @ self.model_._vectors
        is_sparse = sparse.issparse(coefficients)
        (coefficients.data if is_sparse else coefficients).flags.writeable = False  # a change would have no effect
        return sparse.csr_matrix(coefficients) if is_sparse else coefficients

    def _samples(self, X: Any) -> Any:
        check_is_fitted(self, "model_")
        self.model_.device, self.model_.threads = self.device, self.threads
        if callable(self.kernel):
            return self._kernel_values(X, self._training_samples)
        # The model checks the values too, but for a precomputed kernel scikit-learn does so before it checks the width.
        return validate_data(self, _sound(X), reset=False, ensure_all_finite=self.kernel == "precomputed", **_ARRAYS)

    def decision_function(self, X: Any) -> np.ndarray:
        x, classes = self._samples(X), len(self.classes_)
        if classes > 2 and self.decision_function_shape == "ovr":
            return self.model_._in_blocks(x, lambda decisions: votes_of(decisions, classes, True))
        return self.model_.decision_function(x) if classes > 2 else -self.model_.decision_function(x)[:, 0]

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        if self.break_ties and self.decision_function_shape == "ovo":
            raise OptionError("break_ties needs decision_function_shape='ovr'; change one of them")
        if self.break_ties and len(self.classes_) > 2:
            return self.classes_[self.decision_function(X).argmax(axis=1)]
        return self.model_.predict(self._samples(X))

    def _has_probabilities(self) -> bool:
        return bool(self.probability) and self.probability != "deprecated"  # scikit-learn's default

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        x = self._samples(X)
        if not self.model_.has_probabilities:
            raise NotFittedError("this SVC was fitted without probabilities; fit it again with probability=True")
        return self.model_.predict_proba(x)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        return np.log(self.predict_proba(X))

    def save(self, path: FilePath, format: str = "manystream") -> None:
        """`format` may also be "libsvm". `svm.load` opens both."""
        check_is_fitted(self, "model_")
        self.model_.save(path, format)
