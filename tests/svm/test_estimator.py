import pickle
import warnings
from functools import partial

import numpy as np
import pytest
from devices import make_device
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from manystream import svm
from manystream.runtime.errors import DataError
from manystream.runtime.progress import Progress
from manystream.runtime.settings import in_force
from manystream.svm import fitting, model, selfcheck, solver
from manystream.svm.probability import fit_sigmoids

DIGITS, LABELS = load_digits(return_X_y=True)
DIGITS /= 16


def assert_same_model(ours, theirs, x, tolerance=5e-3):
    np.testing.assert_allclose(ours.decision_function(x), theirs.decision_function(x), atol=tolerance)
    assert np.mean(ours.predict(x) == theirs.predict(x)) >= 0.995


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_every_kernel_against_the_reference(kind):
    checks = list(selfcheck.compare(make_device(kind)))
    assert [check.passed for check in checks] == [True] * (3 if kind == "cpu" else 2)


@given(st.integers(0, 10**6), st.integers(2, 12), st.sampled_from([0.01, 1, 30]))
def test_the_optimum_against_a_general_solver(seed, count, c):
    x, y = np.random.default_rng(seed).normal(size=(count, 2)), np.resize([1.0, -1.0], count)
    q, fitted = rbf_kernel(x, gamma=1) * np.outer(y, y), svm.SVC(C=c, gamma=1, tol=1e-9).fit(x, y)
    alpha = np.bincount(fitted.support_, np.abs(fitted.dual_coef_[0]), count)
    limits = {"bounds": [(0, c)] * count, "constraints": {"type": "eq", "fun": y.__matmul__}, "tol": 1e-12}
    best = optimize.minimize(lambda a: a @ q @ a / 2 - a.sum(), 0 * y, jac=lambda a: q @ a - 1, **limits)
    assert (alpha @ q @ alpha / 2 - alpha.sum(), alpha @ y) == pytest.approx((best.fun, 0), rel=1e-5, abs=1e-8)


@pytest.mark.parametrize("classes", [2, 10])
@pytest.mark.parametrize(
    "arguments",
    [
        {"C": 10},
        {"kernel": "poly", "degree": 5, "coef0": 1, "gamma": "auto"},
        {"kernel": "sigmoid", "gamma": 0.01, "coef0": -0.5},
        {"kernel": "linear", "C": 0.1, "class_weight": {1: 3}},
        {"class_weight": "balanced", "cache_size": 0.1, "gamma": 0.5},
    ],
)
def test_against_scikit_learn(arguments, classes):
    x, y = DIGITS[:1400], LABELS[:1400] % classes
    shared_arguments = {"decision_function_shape": "ovo", "tol": 1e-4}
    ours, theirs = (estimator(**arguments, **shared_arguments).fit(x, y) for estimator in (svm.SVC, SVC))
    assert_same_model(ours, theirs, DIGITS)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=5e-3)
    full = np.zeros((2, classes - 1, 1400))
    full[0][:, ours.support_], full[1][:, theirs.support_] = ours.dual_coef_, theirs.dual_coef_
    assert np.abs(full[0] - full[1]).sum() < 0.02 * np.abs(full[1]).sum()
    np.testing.assert_array_equal(ours.support_vectors_, x[ours.support_])
    if arguments.get("kernel") == "linear":
        np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=2e-3)


@pytest.mark.parametrize("precision", ["int16", "fp32", "fp64"])
def test_sparse_samples_with_weights_in_small_batches_on_threads(precision, monkeypatch):
    for name, value in (
        ("solver._VARIABLES_PER_BATCH", 1),
        ("gram._WORK_WORTH_THREADS", 0),
        ("model._VALUES_WORTH_THREADS", 0),
    ):
        monkeypatch.setattr(f"manystream.svm.{name}", value)
    monkeypatch.setitem(in_force(), "svm.block-kb", 128)
    random = np.random.default_rng(0)
    x = sparse.csr_matrix(random.random((1800, 900)) * (random.random((1800, 900)) < 9 / np.arange(1, 901)))
    y, weights = (x @ random.normal(size=(900, 3))).argmax(axis=1), random.uniform(0.1, 2, 1800)
    ours = svm.SVC(precision=precision, threads=2, decision_function_shape="ovo").fit(x, y, weights)
    assert_same_model(ours, SVC(decision_function_shape="ovo").fit(x, y, weights), x)
    np.testing.assert_allclose(ours.decision_function(x.toarray()), ours.decision_function(x), atol=1e-5)


def test_the_precision_rises_when_the_weights_grow():
    """Two tight groups far apart: distances within each are differences of large products."""
    random = np.random.default_rng(0)
    x = random.normal(size=(1500, 40)) + 100 * random.integers(2, size=(1500, 1))
    y = x[:, 0] - x[:, 1] + random.normal(size=1500) > 0
    theirs, ours = (estimator(C=100, gamma=0.005).fit(x, y) for estimator in (SVC, svm.SVC))
    assert_same_model(ours, theirs, x, 0.01)
    rough = svm.SVC(C=100, gamma=0.005, precision="fp32").fit(x, y)
    assert np.abs(rough.decision_function(x) - theirs.decision_function(x)).max() > 0.02


def test_precomputed_and_callable_kernels():
    x, y = DIGITS[:1000], LABELS[:1000] % 2
    expected = SVC(gamma=1 / 64).fit(x, y).decision_function(DIGITS)
    precomputed = svm.SVC(kernel="precomputed").fit(rbf_kernel(x), y).decision_function(rbf_kernel(DIGITS, x))
    np.testing.assert_allclose(precomputed, expected, atol=5e-3)
    np.testing.assert_allclose(svm.SVC(kernel=rbf_kernel).fit(x, y).decision_function(DIGITS), expected, atol=5e-3)


def test_a_callable_kernel_gets_the_samples_as_they_were_given():
    def shared_letters(left, right):
        return [[len(set(a) & set(b)) for b in right] for a in left]

    words, labels = ["cat", "cart", "act", "dog", "god", "good"], [0, 0, 0, 1, 1, 1]
    ours, theirs = (estimator(kernel=shared_letters).fit(words, labels) for estimator in (svm.SVC, SVC))
    assert_same_model(ours, theirs, ["tac", "dot", "go"])
    assert ours.shape_fit_ == theirs.shape_fit_


def test_balancing_counts_samples_and_negative_weights_leave_them_out():
    x, y, weights = DIGITS[:200], LABELS[:200] > 6, np.random.default_rng(0).uniform(-0.5, 2, 200)
    ours, theirs = (estimator(class_weight="balanced").fit(x, y, weights * (1 + y)) for estimator in (svm.SVC, SVC))
    np.testing.assert_allclose(ours.class_weight_, theirs.class_weight_)
    assert_same_model(ours, theirs, x)


def test_a_decision_value_of_zero_votes_as_in_scikit_learn():
    y = [0, 0, 1, 1, 2]
    ours, theirs = (estimator(kernel="precomputed", tol=1e-15).fit(np.eye(5), y) for estimator in (svm.SVC, SVC))
    assert_same_model(ours, theirs, np.zeros((1, 5)))


def test_probabilities_that_were_never_fitted():
    late = svm.SVC().fit(DIGITS[:20], LABELS[:20]).set_params(probability=True)
    for estimator in (svm.SVC(probability=True), late):
        with pytest.raises(NotFittedError):
            estimator.predict_proba(DIGITS[:1])


@pytest.mark.parametrize("container", [np.array, sparse.csr_matrix])
def test_coefficients_are_read_only(container):
    ours, theirs = (
        estimator(kernel="linear").fit(container(DIGITS[:20]), LABELS[:20] % 2) for estimator in (svm.SVC, SVC)
    )
    assert abs(ours.coef_ - theirs.coef_).max() < 2e-3
    with pytest.raises(ValueError, match="read-only"):
        ours.coef_[0, 20] = 1


@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize("index", [3, -1, 2**30])
def test_a_sparse_matrix_with_an_index_out_of_range(container, index):
    x, y = container((np.ones(3), [0, index, 2], [0, 1, 2, 3]), shape=(3, 3)), [0, 1, 0]
    fitted = svm.SVC().fit(np.eye(3), y)
    fits = [partial(svm.SVC(kernel=kernel).fit, y=y) for kernel in ("rbf", rbf_kernel)]
    for call in (*fits, fitted.predict, fitted.model_.predict):
        with pytest.raises(DataError, match="indexes do not fit"):
            call(x)


def test_training_and_prediction_on_a_gpu(monkeypatch):
    for module in (fitting, model):
        monkeypatch.setattr(module, "devices_for", lambda *_: [make_device("gpu")])
    monkeypatch.setattr(solver, "_MAX_WORKING_SET", 16)
    x, y, arguments = DIGITS[:60], LABELS[:60] % 3, {"C": 0.3, "tol": 0.01, "decision_function_shape": "ovo"}
    assert_same_model(svm.SVC(**arguments).fit(x, y), SVC(**arguments).fit(x, y), x, 0.03)


@pytest.mark.parametrize("classes", [2, 10])
def test_cross_validation_equals_separate_fits(classes):
    y, estimator = LABELS[:1200] % classes, svm.SVC(gamma=0.1, random_state=0)
    folds = estimator._set_up(DIGITS[:1200], y, None, Progress(False)).task._assign_folds(3)
    right = np.zeros(2)
    for c_index, fold in np.ndindex(2, 3):
        fitted = SVC(C=[0.05, 5][c_index], gamma=0.1).fit(DIGITS[:1200][folds != fold], y[folds != fold])
        right[c_index] += (fitted.predict(DIGITS[:1200]) == y)[folds == fold].sum()
    np.testing.assert_allclose(estimator.cross_validate(DIGITS[:1200], y, [0.05, 5], 3) * 1200, right, atol=1.01)


def test_probabilities():
    decisions = np.random.default_rng(0).normal(0, 2, (1, 20_000))
    signs = np.where(np.random.default_rng(1).logistic(size=20_000) > 0.5 - 1.5 * decisions, 1, -1)
    np.testing.assert_allclose(fit_sigmoids(decisions, signs), [[-1.5, 0.5]], atol=0.06)
    with warnings.catch_warnings(action="ignore"):
        fits = [
            estimator(probability=True, random_state=0).fit(DIGITS[::2], LABELS[::2]) for estimator in (svm.SVC, SVC)
        ]
        ours, theirs = (fitted.predict_proba(DIGITS[1::2]) for fitted in fits)
    assert log_loss(LABELS[1::2], ours) == pytest.approx(log_loss(LABELS[1::2], theirs), rel=0.05)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fits[0])).predict_proba(DIGITS[1::2]), ours)


def test_failure_to_converge_is_reported():
    with pytest.warns(ConvergenceWarning, match="did not converge in 5 iterations"):
        fitted = svm.SVC(max_iter=5).fit(DIGITS, LABELS % 2)
    assert (fitted.fit_status_, fitted.n_iter_.tolist()) == (1, [5])


@pytest.mark.parametrize(
    ("x", "y", "arguments", "message"),
    [
        ([[0], [1]], [1, 1], {}, "only one class"),
        ([[0], [np.nan]], [0, 1], {}, "row 2 of X holds nan"),
        ([[0], [1]], [0, 1], {"gamma": -1}, "gamma cannot be -1"),
        ([[0], [1]], [0, 1], {"class_weight": {2: 1}}, "2, which is no class"),
        ([[1e9], [1], [5]], [0, 1, 0], {"kernel": "poly", "degree": 99, "gamma": 1}, "overflow"),
    ],
)
def test_bad_input(x, y, arguments, message):
    with pytest.raises(ValueError, match=message):
        svm.SVC(**arguments).fit(x, y)


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_conventions():
    # Its own SVC fails these too: gamma="scale" does not heed the weights.
    known = {f"check_sample_weight_equivalence_on_{kind}_data": "gamma" for kind in ("dense", "sparse")}
    checks = check_estimator(svm.SVC(), expected_failed_checks=known, on_fail=None)
    assert [(check["check_name"], check["exception"]) for check in checks if check["status"] == "failed"] == []
