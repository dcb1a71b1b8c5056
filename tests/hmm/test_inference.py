"""Against all paths, and blocks of a long sequence against the whole."""

import itertools

import numpy as np
import pytest
from devices import make_device
from hypothesis import given
from hypothesis import strategies as st
from markov import example
from scipy import stats
from scipy.special import logsumexp

from manystream import hmm
from manystream.hmm import inference, selfcheck
from manystream.hmm.inference import Sequences
from manystream.kernels.devices import CpuDevice, ReferenceDevice


def all_paths(model, densities):
    paths = np.array(list(itertools.product(range(model.n_components), repeat=len(densities))))
    with np.errstate(divide="ignore"):
        totals = np.log(model.startprob_[paths[:, 0]]) + np.log(model.transmat_[paths[:, :-1], paths[:, 1:]]).sum(1)
    return paths, totals + densities[np.arange(len(densities)), paths].sum(1)


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 6), st.sampled_from([1, 10, 100]), st.booleans())
def test_all_paths_with_zeros_and_far_observations(seed, states, steps, spread, has_zeros):
    model, random = example("gaussian full", seed, states), np.random.default_rng(seed)
    if has_zeros:
        model.startprob_, allowed = np.eye(states)[0], np.triu(np.tril(model.transmat_, 1))
        model.transmat_ = allowed / allowed.sum(axis=1, keepdims=True)
    x = random.normal(0, spread, (steps, 4))
    gaussians = zip(model.means_, model.covars_, strict=True)
    densities = [stats.multivariate_normal(mean, covariance).logpdf(x) for mean, covariance in gaussians]
    paths, totals = all_paths(model, np.reshape(densities, (states, steps)).T)
    chances = np.exp(totals - logsumexp(totals))
    score, posteriors = model.score_samples(x)
    assert score == pytest.approx(logsumexp(totals), rel=1e-10)
    np.testing.assert_allclose(posteriors, np.einsum("p,ptk->tk", chances, np.eye(states)[paths]), atol=1e-9)
    assert not has_zeros or not np.triu(posteriors, 1).any()
    assert model.decode(x)[0] == pytest.approx(totals.max(), rel=1e-10)
    np.testing.assert_array_equal(model.predict(x), paths[totals.argmax()])
    pairs = np.zeros((states, states))
    np.add.at(pairs, (paths[:, :-1], paths[:, 1:]), chances[:, None])
    counts = Sequences([CpuDevice()], x, np.array([steps]), states).counts(model._kernel_parameters())[1]
    np.testing.assert_allclose(counts.transitions, pairs, atol=1e-9)


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_every_kernel_against_the_reference(kind):
    checks = list(selfcheck.compare(make_device(kind)))
    assert len(checks) == 4
    assert max(check.error for check in checks) < (1e-10 if kind == "cpu" else 1e-4)


@pytest.mark.parametrize(("states", "features"), [(1, 1), (8, 5), (9, 2), (17, 13), (70, 3)])
def test_awkward_shapes_on_several_threads(states, features):
    model, lengths = example("mixture full", 0, states, features=features), np.array([30, 1, 29, 31, 2, 60, 7, 25] * 4)
    x = model.sample(lengths.sum(), 0)[0]
    found, wanted = (Sequences([device], x, lengths, states) for device in (CpuDevice(3), ReferenceDevice()))
    assert_same(found, wanted, model._kernel_parameters(), 1e-9)


def assert_same(found, wanted, parameters, tolerance):
    results = []
    for sequences in (found, wanted):
        (totals, counts), posteriors = sequences.counts(parameters), np.empty((sequences.starts[-1], sequences._states))
        sequences.posteriors(parameters, posteriors)
        results.append([totals, *counts[:2], *counts.emission_sums, posteriors, *sequences.best_paths(parameters)])
    for one, other in zip(*results, strict=True):
        np.testing.assert_allclose(one, other, rtol=tolerance, atol=tolerance)


def never_forgetting(model):
    model.startprob_, model.transmat_ = np.eye(3)[0], np.array([[0.99, 0.01, 0], [0, 0.99, 0.01], [0, 0, 1]])
    return model


@pytest.mark.parametrize(("forgets", "threads", "is_cut"), [(True, 1, True), (False, 1, False), (False, 8, True)])
def test_a_long_sequence_in_blocks_gives_the_same(monkeypatch, forgets, threads, is_cut):
    model, lengths = example("gaussian diag", 2), np.array([5, 4000, 7, 3300])
    model = model if forgets else never_forgetting(model)
    x = np.concatenate([model.sample(length, seed)[0] for seed, length in enumerate(lengths)])
    x[2000:2003] *= 30
    whole = Sequences([ReferenceDevice()], x, lengths, 3)
    monkeypatch.setattr(inference, "_CPU_BLOCK_STEPS", 256)
    monkeypatch.setattr(inference, "_CPU_BLOCK_STEPS_PER_STATE", 0)
    blocks = Sequences([CpuDevice(threads)], x, lengths, 3)
    assert whole._cuts(model._kernel_parameters(), False) is None
    assert (len(blocks._cuts(model._kernel_parameters(), False).rows) > 20) == is_cut
    assert_same(blocks, whole, model._kernel_parameters(), 1e-7)


def test_the_scan_on_a_gpu(monkeypatch):
    monkeypatch.setattr(inference, "_GPU_BLOCK_STEPS", 3)
    model, lengths = never_forgetting(example("gaussian diag")), np.array([38])
    x = example("gaussian diag").sample(38, 0)[0]
    found, wanted = (Sequences([device], x, lengths, 3) for device in (make_device("gpu"), ReferenceDevice()))
    assert len(found._long_sequences) == 1
    assert_same(found, wanted, model._kernel_parameters(), 2e-4)


@pytest.mark.parametrize("threads", [1, 8])
def test_blocks_agree_on_one_of_equally_good_paths(monkeypatch, threads):
    monkeypatch.setattr(inference, "_CPU_BLOCK_STEPS", 101)
    monkeypatch.setattr(inference, "_CPU_BLOCK_STEPS_PER_STATE", 0)
    model = hmm.CategoricalHMM(2)
    model.startprob_, model.transmat_, model.emissionprob_ = [0.5, 0.5], [[0.1, 0.9], [0.9, 0.1]], [[1.0], [1.0]]
    sequences = Sequences([CpuDevice(threads)], np.zeros((2000, 1), np.int32), np.array([2000]), 2)
    total, path = sequences.best_paths(model._kernel_parameters())
    assert (np.diff(path) != 0).all()
    assert total[0] == pytest.approx(np.log(0.5) + 1999 * np.log(0.9))
