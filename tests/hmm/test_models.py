import pickle
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from markov import KINDS, LEARNT, example
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from manystream import InputError, ManystreamError, hmm
from manystream.runtime.errors import DataError

STORED = Path(__file__).with_name("stored")


@pytest.mark.parametrize("kind", KINDS)
def test_training_from_nothing_climbs_to_the_model_that_was_sampled(kind, tmp_path):
    source = example(kind, 3)
    x, states = source.sample(4000, 0)
    pairs = np.zeros((3, 3))
    np.add.at(pairs, (states[:-1], states[1:]), 1)
    np.testing.assert_allclose(pairs / pairs.sum(axis=1, keepdims=True), source.transmat_, atol=0.06)
    model = clone(source).set_params(n_iter=100, n_init=12, random_state=0).fit(x, [1000] * 4)
    assert np.diff(model.monitor_.history).min() > -1e-3
    # The best fit beats the truth by about half the number of parameters, and by far more if sampling is wrong.
    assert -15 < model.score(x) - source.score(x) < source._free_parameter_count()
    model.save(tmp_path / "m")
    for again in (hmm.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert (type(again), again.n_iter, again.score(x)) == (type(model), 100, model.score(x))


@pytest.mark.parametrize("kind", ["gaussian diag", "mixture diag", "poisson", "categorical"])
def test_left_to_right_keeps_its_zeros(kind):
    source = example(kind, 3)
    source.startprob_, source.transmat_ = [1, 0, 0], [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]]
    xs = [source.sample(40, seed)[0] for seed in range(100)]
    model = clone(source).set_params(topology="left-to-right", transmat_prior=2, startprob_prior=2, random_state=0)
    model.set_params(n_iter=50, n_init=6).fit(xs)
    np.testing.assert_array_equal(model.transmat_ == 0, source.transmat_ == 0)
    np.testing.assert_allclose(model.transmat_, source.transmat_, atol=0.06)
    np.testing.assert_array_equal(model.startprob_, [1, 0, 0])
    np.testing.assert_allclose(model.score_sequences(xs), [model.score(x) for x in xs])


def assert_finite(model, x):
    assert all(np.isfinite(getattr(model, name)).all() for name in LEARNT if hasattr(model, name))
    assert np.isfinite(model.score(x))
    np.testing.assert_allclose(model.predict_proba(x).sum(axis=1), 1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_state_with_no_data_keeps_its_parameters_and_is_reported(kind):
    model = example(kind)
    model.startprob_, model.transmat_ = [0.5, 0.5, 0], [[0.8, 0.2, 0], [0.3, 0.7, 0], [0.2, 0.3, 0.5]]
    x = model.sample(500, 0)[0]
    name = next(attribute for attribute in LEARNT[2:] if hasattr(model, attribute))
    before = getattr(model, name)[2].copy()
    with pytest.warns(UserWarning, match="assigned no data to state 2"):
        model.fit(x)
    np.testing.assert_array_equal(getattr(model, name)[2], before)
    np.testing.assert_array_equal(model.transmat_[2], [0.2, 0.3, 0.5])
    assert_finite(model, x)


@pytest.mark.parametrize("kind", KINDS[3:])
@pytest.mark.parametrize("value", [0.0, 1e6 + 0.1])
def test_a_constant_feature_is_reported(kind, value):
    x = example(kind).sample(300, 0)[0]
    x[:, 1] = value
    with pytest.warns(UserWarning, match="feature 1 .* is constant"):
        assert_finite(clone(example(kind)).set_params(random_state=0).fit(x), x)


@pytest.mark.parametrize("kind", KINDS[3:])
@pytest.mark.parametrize("x", [[[1.0, 2.0]], [[1.0, 2.0], [3.0, 6.0]] * 3, np.arange(40.0).reshape(20, 2) * 1e-30])
def test_hardly_any_data_gives_no_nan(kind, x):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", UserWarning)
        assert_finite(clone(example(kind)).set_params(random_state=0).fit(x), x)


def test_the_variance_floor_holds():
    x = np.repeat([[0.0], [10.0]], 50, axis=0)
    with pytest.warns(UserWarning, match="fell to its floor"):
        model = hmm.GaussianHMM(2, covars_prior=0, variance_floor=0.001, random_state=0).fit(x)
    np.testing.assert_allclose(model.covars_.ravel(), 0.025)


def test_an_impossible_observation_is_named():
    model, x = hmm.CategoricalHMM(2, init_params=""), [0, 1, 0, 1, 1, 0, 1]
    model.startprob_, model.transmat_, model.emissionprob_ = [1, 0], [[0.5, 0.5], [0, 1]], np.eye(2)
    assert model.score(x) == -np.inf
    np.testing.assert_allclose(model.score_sequences(x, [2, 5]), [np.log(0.5), -np.inf])
    for method in (model.fit, model.predict_proba):
        with pytest.raises(ValueError, match="row 5: this observation is impossible"):
            method(x, [2, 5])
    with pytest.warns(UserWarning, match="row 2"):
        assert model.decode(x)[0] == -np.inf


@pytest.mark.parametrize(
    ("kind", "x", "lengths", "message"),
    [
        ("gaussian diag", [[0, 0, 0, 0], [0, np.nan, 0, 0]], None, "row 1: nan"),
        ("gaussian diag", np.zeros((3, 2)), None, "2 features but the model has 4"),
        ("gaussian diag", np.zeros((3, 4)), [2, 2], "add up to 4"),
        ("gaussian diag", np.zeros((3, 4)), [3, 0], "from 1 up"),
        ("gaussian diag", np.zeros((3, 4)), [2**63 - 1, 2**63 - 1, 5], "add up to"),
        ("gaussian diag", np.zeros((3, 4)), [[1], [1, 1]], "lengths is not an array"),
        ("gaussian diag", np.ones((3, 4), complex), None, "complex"),
        ("gaussian diag", [np.zeros((2, 4)), np.zeros((2, 3))], None, "not a table of numbers"),
        ("gaussian diag", np.zeros((0, 4)), None, "has shape"),
        ("poisson", [[1, 2, 3, -1]], None, "row 0: -1 is not a count"),
        ("categorical", [0, 7], None, "row 1: 7 is not among the model's symbols"),
        ("categorical", [[0, 1], [1, 0]], None, "2 columns"),
        ("categorical", [0, 3e9], None, "too large"),
        ("categorical", ["a"], None, "not a table of numbers"),
    ],
)
def test_bad_data(kind, x, lengths, message):
    for method in ("fit", "score", "predict"):
        with pytest.raises(ValueError, match=message):
            getattr(example(kind), method)(x, lengths)


def score_with(model, name, value):
    setattr(model, name, value)
    return model.score(np.zeros((1, 4)))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("transmat_", np.ones((3, 3)), "must sum to 1"),
        ("startprob_", [1.0], "has shape"),
        ("covars_", np.zeros((3, 4, 4)), "positive definite"),
        ("covars_", np.ones((3, 4)), "square matrices"),
        ("means_", np.full((3, 4), np.nan), "NaN"),
        ("means_", np.full((3, 4), 1e300), "too large"),
        ("means_", 1.0, "a row for each state"),
        ("means_", [[1, 2], [3]], "not an array of numbers"),
    ],
)
def test_bad_parameters(name, value, message):
    with pytest.raises(DataError, match=message):
        score_with(example("gaussian full"), name, value)


@pytest.mark.parametrize("kind", ["gaussian diag", "gaussian tied"])
def test_matrices_that_the_type_cannot_hold_are_refused(kind):
    with pytest.raises(DataError, match="use covariance_type='full'"):
        example(kind).covars_ = example("gaussian full").covars_


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        ("poisson", {"transmat_prior": np.nan}, "transmat_prior holds NaN"),
        ("gaussian diag", {"means_prior": np.zeros(3)}, r"means_prior has shape \(3,\)"),
        ("mixture full", {"covars_weight": np.ones(5)}, "covars_weight has shape"),
        ("categorical", {"n_components": 3.0}, "give a whole number"),
        ("categorical", {"random_state": "seed"}, "random_state cannot be"),
        ("multinomial", {"n_trials": 8}, "row 0: 9 is the sum of the counts"),
    ],
)
def test_bad_arguments_leave_the_model_as_it_was(kind, arguments, message):
    x, model = example(kind).sample(50, 0)[0], example(kind).set_params(init_params="t", **arguments)
    with pytest.raises(ManystreamError, match=message):
        model.fit(x)
    np.testing.assert_array_equal(model.transmat_, example(kind).transmat_)


def test_use_before_training():
    for model in (hmm.GaussianHMM(), hmm.vhmm.VariationalGaussianHMM(), hmm.BaseHMM()):
        for method in (model.sample, model.get_stationary_distribution, partial(model.score, [[0]])):
            with pytest.raises(NotFittedError):
                method()


def test_the_monitor_follows_what_was_set_last():
    model, x = example("poisson"), example("poisson", 1).sample(100, 0)[0]
    assert model.set_params(n_iter=30, tol=-np.inf).fit(x).monitor_.iter == 30
    model.monitor_.tol = np.inf
    assert model.fit(x).monitor_.iter == 2
    model.monitor_ = monitor = hmm.ConvergenceMonitor(-np.inf, 4, False)
    assert model.fit(x).monitor_ is monitor
    assert monitor.iter == 4


def test_restarts_log_once_and_the_command_logs_nothing(caplog, tmp_path):
    model = example("poisson").set_params(init_params="t", n_init=3)
    model.fit(x := model.sample(4, 0)[0])
    overwritten, too_little = caplog.messages
    assert "take 't' out of init_params" in overwritten
    assert "16 numbers for 20 free parameters" in too_little
    caplog.clear()
    np.save(tmp_path / "x.npy", x)
    with warnings.catch_warnings(action="ignore"):
        assert hmm.train(tmp_path / "x.npy", states=3, emission="poisson").model.n_components == 3
    assert not caplog.messages


def test_a_mixture_starts_alike_in_any_order_of_sequences():
    sequences = [example("mixture diag").sample(60, seed)[0] for seed in range(3)]
    first, second = (hmm.GMMHMM(3, 2, n_iter=0, random_state=0).fit(order) for order in (sequences, sequences[::-1]))
    np.testing.assert_allclose(first.means_, second.means_)


@pytest.mark.parametrize("kind", ["categorical", "poisson", "multinomial", "gaussian tied", "mixture full"])
def test_stored_models_of_version_1_open(kind):
    stored, made = hmm.load(STORED / f"{kind.split()[0]}-1.model"), example(kind)
    x = made.sample(20, 0)[0]
    assert stored.score(x) == pytest.approx(made.score(x), rel=1e-12)


def test_a_damaged_model(tmp_path):
    (tmp_path / "m").write_bytes((STORED / "poisson-1.model").read_bytes().replace(b"PoissonHMM", b"__import__"))
    with pytest.raises(InputError, match="not a manystream model"):
        hmm.load(tmp_path / "m")
