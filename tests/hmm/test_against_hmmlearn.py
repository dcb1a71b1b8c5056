"""From the same parameters, the same results as hmmlearn."""

import inspect
import re
from pkgutil import resolve_name

import numpy as np
import pytest
from markov import KINDS, LEARNT, copied, example

from manystream import hmm

peer = pytest.importorskip("hmmlearn.hmm")
base = pytest.importorskip("hmmlearn.base")
LENGTHS = [120, 1, 75, 200, 2, 90, 112]


def assert_same_after_training(kind, **arguments):
    x, start = example(kind, 1).sample(sum(LENGTHS), random_state=0)[0], example(kind, 1, disturbed=True)
    ours, theirs = (copied(start, module, tol=-np.inf, **arguments) for module in (hmm, peer))
    for model in (ours, theirs):
        model.fit(x, LENGTHS)
    assert len(ours.monitor_.history) == 10
    np.testing.assert_allclose(ours.monitor_.history, theirs.monitor_.history, rtol=1e-9)
    for name in LEARNT:
        if hasattr(theirs, name) and (name, kind) != ("covars_", "gaussian spherical"):  # hmmlearn repeats those
            np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-6, atol=1e-9, err_msg=name)
    return ours, theirs, x


@pytest.mark.parametrize("kind", KINDS)
def test_ten_iterations_and_every_method(kind):
    ours, theirs, x = assert_same_after_training(kind)
    for method in ("score", "aic", "bic", "predict_proba", "predict"):
        np.testing.assert_allclose(getattr(ours, method)(x, LENGTHS), getattr(theirs, method)(x, LENGTHS), 1e-9, 1e-8)
    for algorithm in ("viterbi", "map"):
        found, wanted = (model.decode(x, LENGTHS, algorithm) for model in (ours, theirs))
        assert found[0] == pytest.approx(wanted[0], rel=1e-9)
        np.testing.assert_array_equal(found[1], wanted[1])
    np.testing.assert_allclose(ours.get_stationary_distribution(), theirs.get_stationary_distribution(), atol=1e-8)


@pytest.mark.parametrize("kind", KINDS)
def test_priors(kind):
    priors = {"startprob_prior": 1.5, "transmat_prior": 1 + 2 * np.eye(3)}
    normal = {"means_prior": 0.5, "means_weight": 2.0, "covars_weight": 6.0}
    normal["covars_prior"] = 0.3 * np.eye(4) if kind.endswith(("full", "tied")) else 0.3
    by_family = {"categorical": {"emissionprob_prior": 2.0}, "poisson": {"lambdas_prior": 9.0, "lambdas_weight": 4.0}}
    by_family |= {"gaussian": normal, "mixture": normal | {"weights_prior": 3.0}}
    assert_same_after_training(kind, **priors, **by_family.get(kind.split()[0], {}))


@pytest.mark.parametrize(("kind", "params"), [("gaussian full", "tm"), ("mixture diag", "cw"), ("categorical", "se")])
def test_parameters_that_are_held_fixed(kind, params):
    assert_same_after_training(kind, params=params)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_one_row_of_symbols_is_one_sequence():
    ours, theirs = (copied(example("categorical"), module) for module in (hmm, peer))
    (score, path), (wanted_score, wanted_path) = ours.decode([[0, 1, 1]]), theirs.decode([[0, 1, 1]])
    assert (score, path.tolist()) == (pytest.approx(wanted_score), wanted_path.tolist())
    assert len(path) == 3


def test_one_state_of_full_covariances_can_be_set_in_place():
    models, x = [copied(example("gaussian full"), module) for module in (hmm, peer)], np.ones((2, 4))
    for model in models:
        model.n_features = 4
        model.covars_[0] = 9 * np.eye(4)
    assert models[0].score(x) == pytest.approx(models[1].score(x))
    assert models[0].score(x) != pytest.approx(example("gaussian full").score(x))


def test_the_same_things_are_logged_under_the_same_name(caplog):
    records = []
    for module in (hmm, peer):
        caplog.clear()
        copied(example("poisson"), module, init_params="sl", n_iter=0).fit(np.arange(12).reshape(3, 4))
        found = [re.search("will be overwritten|degenerate solution", text)[0] for text in caplog.messages]
        records.append([(log.name, log.levelname, text) for log, text in zip(caplog.records, found, strict=True)])
    assert records[0] == records[1]
    assert len(records[0]) == 3


def test_the_monitor_prints_the_same(capsys):
    printed = []
    for monitor in (hmm.ConvergenceMonitor(0.01, 5, True), base.ConvergenceMonitor(0.01, 5, True)):
        monitor.report(-20.5)
        monitor.report(-10.25)
        printed.append((capsys.readouterr().err, repr(monitor)))
    assert printed[0] == printed[1]


@pytest.mark.parametrize(
    "name",
    [
        *(f"hmm.{family}HMM" for family in ("Categorical", "Gaussian", "GMM", "Multinomial", "Poisson")),
        *("base.BaseHMM", "base.VariationalBaseHMM", "vhmm.VariationalCategoricalHMM", "vhmm.VariationalGaussianHMM"),
    ],
)
def test_arguments_have_the_same_order_and_defaults(name):
    classes = resolve_name(f"manystream.hmm.{name.removeprefix('hmm.')}"), resolve_name(f"hmmlearn.{name}")
    ours, theirs = (list(inspect.signature(model_class).parameters.values()) for model_class in classes)
    assert [parameter.replace(annotation=parameter.empty) for parameter in ours[: len(theirs)]] == theirs
