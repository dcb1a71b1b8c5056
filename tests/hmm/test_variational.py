"""Variational Bayes, against hmmlearn and against the evidence of a model with one state."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from markov import VARIATIONAL, example, variational
from scipy import stats

from manystream import hmm
from manystream.hmm import vhmm
from manystream.runtime.errors import DataError

peer = pytest.importorskip("hmmlearn.vhmm")
STORED = Path(__file__).with_name("stored")
LENGTHS = [60, 1, 45, 2, 92]


def data(kind):
    return example(kind, 1).sample(sum(LENGTHS), random_state=0)[0]


def assert_same_after_training(kind, **arguments):
    x = data(kind)
    ours, theirs = (variational(kind, module, **arguments).fit(x, LENGTHS) for module in (vhmm, peer))
    assert len(ours.monitor_.history) == 8
    np.testing.assert_allclose(ours.monitor_.history, theirs.monitor_.history, rtol=1e-9)
    for name in set(vars(theirs)) - {"monitor_"}:
        if name.endswith("_"):
            np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-7, atol=1e-10, err_msg=name)
    return ours, theirs, x


@pytest.mark.parametrize("kind", VARIATIONAL)
def test_training_and_every_method(kind):
    ours, theirs, x = assert_same_after_training(kind)
    for method in ("score", "predict_proba", "predict"):
        np.testing.assert_allclose(getattr(ours, method)(x, LENGTHS), getattr(theirs, method)(x, LENGTHS), 1e-9, 1e-8)
    assert ours._get_n_fit_scalars_per_param() == theirs._get_n_fit_scalars_per_param()
    if kind != "categorical":
        np.testing.assert_allclose(ours.covars_, theirs.covars_)


@pytest.mark.parametrize(("kind", "params"), [("gaussian full", "tm"), ("categorical", "te")])
def test_parameters_that_are_held_fixed(kind, params):
    assert_same_after_training(kind, params=params)


def test_the_bound_rises_with_the_means_held_fixed():
    model = variational("gaussian full", params="stc").fit(data("gaussian full"), LENGTHS)
    assert np.diff(model.monitor_.history).min() > -1e-9
    np.testing.assert_array_equal(model.means_, variational("gaussian full").means_)


def test_with_one_state_the_bound_is_the_evidence():
    x = np.random.default_rng(0).normal(3, 2, 12)
    model = vhmm.VariationalGaussianHMM(means_prior=1, beta_prior=0.5, dof_prior=3, scale_prior=2).fit(x)
    evidence = stats.multivariate_t(np.ones(12), 2 / 3 * (np.eye(12) + 1 / 0.5), df=3).logpdf(x)
    assert model.monitor_.history[-1] - 12 / 2 * np.log(2 * np.pi) == pytest.approx(evidence, rel=1e-10)


@pytest.mark.parametrize("kind", VARIATIONAL)
def test_training_from_nothing_has_the_default_priors_and_can_be_saved(kind, tmp_path):
    x, shape = data(kind), kind.split()[1:]
    name = "VariationalGaussianHMM" if shape else "VariationalCategoricalHMM"
    ours = getattr(vhmm, name)(3, *shape, n_iter=15, n_init=2, random_state=0).fit(x, LENGTHS)
    theirs = getattr(peer, name)(3, *shape, n_iter=0).fit(x, LENGTHS)
    for prior in (attribute for attribute in vars(theirs) if attribute.endswith("_prior_")):
        np.testing.assert_allclose(getattr(ours, prior), getattr(theirs, prior), err_msg=prior)
    assert np.diff(ours.monitor_.history).min() > -1e-8
    ours.set_params(init_params="", n_iter=2).save(tmp_path / "m")
    copies = hmm.load(tmp_path / "m"), pickle.loads(pickle.dumps(ours))
    assert [copy.score(x) for copy in copies] == [ours.score(x)] * 2
    assert [copy.fit(x).monitor_.history for copy in copies] == [ours.fit(x).monitor_.history] * 2


def test_states_that_are_not_needed_get_hardly_any_data():
    source = example("gaussian full", 3, states=2)
    source.means_ *= 4
    x, states = source.sample(600, 0)
    model = vhmm.VariationalGaussianHMM(4, n_iter=300, tol=1e-3, random_state=0).fit(x)
    np.testing.assert_allclose(np.sort(model.beta_posterior_ - 1), [0, 0, *np.sort(np.bincount(states))], atol=1.5)


def test_left_to_right_keeps_its_zeros():
    model = vhmm.VariationalCategoricalHMM(3, topology="left-to-right", random_state=0)
    model.fit([np.repeat([[0], [1], [2]], 10, axis=0)] * 20)
    np.testing.assert_array_equal(model.transmat_ > 0, [[1, 1, 0], [0, 1, 1], [0, 0, 1]])
    np.testing.assert_allclose(model.emissionprob_, np.eye(3), atol=0.01)
    assert np.isfinite(model.monitor_.history).all()


@pytest.mark.parametrize("kind", VARIATIONAL[1:])
@pytest.mark.parametrize("x", [[[1.0, 2.0]], [[1e9, 2e9], [3e9, 6e9]] * 3])
def test_hardly_any_data_gives_no_nan(kind, x):
    model = vhmm.VariationalGaussianHMM(3, kind.split()[1], n_iter=3, random_state=0).fit(x)
    assert np.isfinite([model.score(x), *model.monitor_.history]).all()


@pytest.mark.parametrize(
    ("kind", "name", "value", "message"),
    [
        ("categorical", "emissionprob_prior_", np.ones((3, 6)), "has shape"),
        ("categorical", "transmat_posterior_", -np.ones((3, 3)), "negative"),
        ("categorical", "startprob_prior_", np.zeros(3), "row of zeros"),
        ("gaussian full", "dof_prior_", [3, 4, 4], "above 3"),
        ("gaussian diag", "beta_posterior_", [1, 0, 1], "above 0"),
        ("gaussian tied", "scale_posterior_", np.ones((4, 4)), "positive definite"),
    ],
)
def test_bad_parameters(kind, name, value, message):
    setattr(model := variational(kind), name, value)
    with pytest.raises(DataError, match=message):
        model.fit(data(kind))


@pytest.mark.parametrize("kind", ["categorical", "gaussian tied"])
def test_stored_models_of_version_2_open(kind):
    stored, made = hmm.load(STORED / f"variational-{kind.split()[0]}-2.model"), variational(kind)
    x = data(kind)
    assert stored.score(x) == pytest.approx(made.score(x), rel=1e-12)
    np.testing.assert_allclose(stored.fit(x).monitor_.history, made.fit(x).monitor_.history, rtol=1e-12)
