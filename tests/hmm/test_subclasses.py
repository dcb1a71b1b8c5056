"""Each subclass is derived from our class and from hmmlearn's, and the two must agree."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest
from markov import KINDS, LEARNT, VARIATIONAL, copied, example, variational
from scipy.special import digamma

from manystream import OptionError, hmm
from manystream.runtime.errors import DataError

peer = pytest.importorskip("hmmlearn.hmm")
peer_base = pytest.importorskip("hmmlearn.base")
peer_vhmm = pytest.importorskip("hmmlearn.vhmm")
LENGTHS = [40, 1, 27, 2, 50]
WAITS = np.random.default_rng(0).exponential(np.repeat([1, 8, 1, 8], 30))[:, None]


def assert_agree(ours, theirs, x, names=LEARNT):
    for model in (ours, theirs):
        model.fit(x, LENGTHS)
    assert len(ours.monitor_.history) > 2
    np.testing.assert_allclose(ours.monitor_.history, theirs.monitor_.history, rtol=1e-9)
    for name in set(names) & set(vars(theirs)):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-6, atol=1e-9, err_msg=name)
    for method in ("score", "predict_proba", "predict"):
        np.testing.assert_allclose(getattr(ours, method)(x, LENGTHS), getattr(theirs, method)(x, LENGTHS), 1e-8, 1e-8)


def derived(mixin, module, name):
    """Return a stand-in for `module`, in which the class of that name has the mixin's methods."""
    return SimpleNamespace(**{name: type(name, (mixin, getattr(module, name)), {})})


class Exponential:
    def __init__(self, states, first_rates=(2.0, 0.5), **arguments):
        super().__init__(states, params="str", init_params="str", n_iter=5, tol=-np.inf, random_state=1, **arguments)
        self.first_rates = first_rates

    def _init(self, X, lengths=None):
        super()._init(X, lengths)
        if self._needs_init("r", "rates_"):
            self.rates_ = list(self.first_rates)

    def _check(self):
        super()._check()
        self.rates_ = np.asarray(self.rates_)

    def _get_n_fit_scalars_per_param(self):
        return {"s": 1, "t": 2, "r": 2}

    def _generate_sample_from_state(self, state, random_state):
        return [random_state.exponential(1 / self.rates_[state])]

    def _initialize_sufficient_statistics(self):
        return super()._initialize_sufficient_statistics() | {"steps": 0, "waited": 0}

    def _accumulate_sufficient_statistics(self, stats, X, lattice, posteriors, fwdlattice, bwdlattice):
        super()._accumulate_sufficient_statistics(stats, X, lattice, posteriors, fwdlattice, bwdlattice)
        stats["steps"] += posteriors.sum(axis=0)
        stats["waited"] += self.last_scored[:, 0] @ posteriors  # which relies on the order of the calls

    def _do_mstep(self, stats):
        super()._do_mstep(stats)
        self.rates_[:] = stats["steps"] / stats["waited"]


class InLogarithms(Exponential):
    def _compute_log_likelihood(self, X):
        self.last_scored = X
        return np.log(self.rates_) - X * self.rates_


class InProbabilities(Exponential):
    def _compute_likelihood(self, X):
        self.last_scored = X
        return self.rates_ * np.exp(-X * self.rates_)


def exponential(mixin, module=hmm.base, **arguments):
    return derived(mixin, module, "BaseHMM").BaseHMM(2, **arguments)


@pytest.mark.parametrize("implementation", ["log", "scaling"])
@pytest.mark.parametrize("mixin", [InLogarithms, InProbabilities])
def test_emissions_of_its_own_give_the_same_from_the_same_seed(mixin, implementation):
    ours, theirs = (exponential(mixin, module, implementation=implementation) for module in (hmm.base, peer_base))
    assert_agree(ours, theirs, WAITS, ["startprob_", "transmat_", "rates_"])
    assert ours.bic(WAITS) == pytest.approx(theirs.bic(WAITS))
    for found, wanted in zip(ours.sample(30, 5), theirs.sample(30, 5), strict=True):
        np.testing.assert_allclose(found, wanted)


def test_restarts_of_a_subclass_differ_and_the_best_is_kept():
    random, once = np.random.RandomState(1), exponential(InLogarithms)
    once.random_state = random
    scores = [once.fit(WAITS).score(WAITS) for _ in range(4)]
    best = exponential(InLogarithms, n_init=4).fit(WAITS)
    assert (best.score(WAITS), best.random_state) == (max(scores), 1)
    assert len(set(scores)) == 4


@pytest.mark.parametrize("implementation", ["log", "scaling"])
def test_the_lattices_are_those_of_hmmlearn(implementation):
    class Recording(InLogarithms):
        def _accumulate_sufficient_statistics(self, stats, X, lattice, posteriors, fwdlattice, bwdlattice):
            self.seen += [lattice.ravel(), fwdlattice[:].ravel(), (1 * bwdlattice).ravel(), fwdlattice.max(axis=1)]
            super()._accumulate_sufficient_statistics(stats, X, lattice, posteriors, fwdlattice, bwdlattice * 1.01)

    models = [exponential(Recording, module, implementation=implementation) for module in (hmm.base, peer_base)]
    for model in models:
        model.seen = []
    assert_agree(*models, WAITS)
    np.testing.assert_allclose(*(np.concatenate(model.seen) for model in models), rtol=1e-8, atol=1e-10)


class OtherUpdate:
    def _do_mstep(self, stats):
        self.sums = {name: np.copy(value) for name, value in stats.items()}
        stats["trans"] += 5 * np.eye(3)
        stats["obs" if "obs" in stats else "m_n"] *= 0.99
        super()._do_mstep(stats)


class TemperedAndWeighted(OtherUpdate):
    def _compute_log_likelihood(self, X):
        self.types = X.dtype
        parent = super()
        is_categorical = type(self).__name__.endswith("CategoricalHMM")
        return 0.7 * (np.log(parent._compute_likelihood(X)) if is_categorical else parent._compute_log_likelihood(X))

    def _accumulate_sufficient_statistics(self, stats, X, lattice, posteriors, fwdlattice, bwdlattice):
        if len(X) != 27:
            super()._accumulate_sufficient_statistics(stats, X, lattice, posteriors * 2, fwdlattice, bwdlattice)


def assert_same_sums(ours, theirs):
    assert ours.sums.keys() == theirs.sums.keys()
    for name in theirs.sums:
        np.testing.assert_allclose(ours.sums[name], theirs.sums[name], rtol=1e-7, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("mixin", [OtherUpdate, TemperedAndWeighted])
@pytest.mark.parametrize("kind", KINDS)
def test_subclasses_of_the_built_in_models(kind, mixin):
    x, start = example(kind, 1).sample(sum(LENGTHS), 0)[0], example(kind, 1, disturbed=True)
    priors = {"means_prior": 0.5, "means_weight": 2.0} if " " in kind else {}
    modules = [derived(mixin, module, type(start).__name__) for module in (hmm, peer)]
    ours, theirs = (copied(start, module, n_iter=3, tol=-np.inf, **priors) for module in modules)
    assert_agree(ours, theirs, x)
    assert_same_sums(ours, theirs)
    assert getattr(ours, "types", x.dtype) == x.dtype


@pytest.mark.parametrize("kind", VARIATIONAL[:3])
def test_subclasses_of_the_variational_models(kind):
    class Annealed(OtherUpdate):
        def _compute_subnorm_log_likelihood(self, X):
            return 0.8 * super()._compute_subnorm_log_likelihood(X)

    name, x = type(variational(kind)).__name__, example(kind, 1).sample(sum(LENGTHS), 0)[0]
    ours, theirs = (variational(kind, derived(Annealed, module, name), n_iter=3) for module in (hmm.vhmm, peer_vhmm))
    assert_agree(ours, theirs, x)
    assert_same_sums(ours, theirs)


def test_variational_emissions_of_its_own():
    class GammaRates(InLogarithms):
        def _compute_subnorm_log_likelihood(self, X):
            self.last_scored = X
            return digamma(self.shapes) - np.log(self.shapes / self.rates_) - X * self.rates_

        def _do_mstep(self, stats):
            super()._do_mstep(stats)
            self.shapes = stats["steps"]

    modules = [derived(GammaRates, module, "VariationalBaseHMM") for module in (hmm.base, peer_base)]
    models = [module.VariationalBaseHMM(2) for module in modules]
    for model in models:
        model.init_params, model.shapes = "", np.full(2, 9.0)
        model.startprob_prior_, model.startprob_posterior_ = np.ones(2), np.array([2.0, 3])
        model.transmat_prior_, model.transmat_posterior_ = np.ones((2, 2)), 5 + 20 * np.eye(2)
    assert_agree(*models, WAITS)


def test_a_subclass_can_skip_its_parent_and_model_some_columns():
    def subclass(parent):
        class FixedMeans(parent):
            def _init(self, X, lengths=None):
                super(parent, self)._init(X[:, :4], lengths)

            @functools.wraps(parent._compute_log_likelihood)
            def _compute_log_likelihood(self, X):
                return super()._compute_log_likelihood(X[:, :4] - X[:, 4:])

            def _accumulate_sufficient_statistics(self, stats, X, *others):
                super()._accumulate_sufficient_statistics(stats, X[:, :4], *others)

            def _do_mstep(self, stats):
                super(parent, self)._do_mstep(stats)

        return SimpleNamespace(GaussianHMM=FixedMeans)

    start, x = example("gaussian diag"), np.random.default_rng(0).normal(size=(sum(LENGTHS), 5))
    ours, theirs = (copied(start, subclass(module.GaussianHMM), n_iter=3) for module in (hmm, peer))
    assert_agree(ours, theirs, x)
    np.testing.assert_array_equal(ours.means_, start.means_)


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (np.zeros((3, 5)), "a row for each step and 2 columns"),
        (None, "a row for each step"),
        ([[0, 0], [0, np.nan], [0, 0]], "row 1: .* state 1 is nan"),
        ([[0, 0], [0, 0], [np.inf, 0]], "row 2: .* state 0 is inf"),
        ([[0, 0], [-np.inf, -np.inf], [0, 0]], "row 1: this observation is impossible"),
    ],
)
def test_likelihoods_that_the_kernel_cannot_take(scores, message):
    model = hmm.BaseHMM(2, init_params="")
    model.startprob_, model.transmat_, model._compute_log_likelihood = [1, 0], np.full((2, 2), 0.5), lambda X: scores
    for method in (model.fit, model.predict_proba):
        with pytest.raises(DataError, match=message):
            method(np.zeros(3))


def test_a_check_that_checks_nothing_does_not_expose_the_kernel():
    model = example("categorical")
    model._check = lambda: None
    model.transmat_ = 2 * model.transmat_
    assert model.score([0, 1]) == pytest.approx(example("categorical").score([0, 1]) + np.log(2))
    with pytest.raises(DataError, match="7 is not among the model's symbols"):
        model.score([7])
    model.transmat_ = np.eye(2)
    with pytest.raises(DataError, match="transmat_ has shape"):
        model.score([0])


def test_states_that_change_between_passes_do_not_reach_the_kernel():
    model = example("poisson")
    model._estep_begin = lambda: vars(model).update(vars(example("poisson", states=2)))
    with pytest.raises(DataError, match="changed in training"):
        model.fit(np.ones((30, 4)))


def test_an_update_that_loses_likelihood_is_logged(caplog):
    class Wrong(InLogarithms):
        def _do_mstep(self, stats):
            self.rates_ *= 3

    exponential(Wrong).fit(WAITS)
    assert "not converging" in caplog.text


def test_emissions_of_its_own_are_not_saved_as_others(tmp_path):
    tempered = copied(example("poisson"), derived(TemperedAndWeighted, hmm, "PoissonHMM"))
    for model in (tempered, exponential(InLogarithms).fit(WAITS)):
        with pytest.raises(OptionError, match="save it with pickle"):
            model.save(tmp_path / "m")
    assert not list(tmp_path.iterdir())
