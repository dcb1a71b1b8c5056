from itertools import pairwise, product

import numpy as np
import pytest
import torch
from drawing import QUICK, samples
from scipy.special import logsumexp
from sklearn.datasets import load_digits
from sklearn.neural_network import BernoulliRBM
from sklearn.utils.estimator_checks import parametrize_with_checks

from manystream import DivergenceError, InputError, dbn
from manystream.dbn import selfcheck
from manystream.dbn.layers import Layer
from manystream.dbn.network import Network
from manystream.dbn.run import Run
from manystream.dbn.steps import Examples, Order, Steps
from manystream.runtime.checkpoints import checkpoint_path

IMAGES, LABELS = samples(400)
UNSEEN = samples(100, seed=1)
BARS = np.repeat([[1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1], [1, 0, 0, 0, 0, 1]], 60, axis=0).astype(float)


def test_gradients_are_those_of_autograd(device):
    random, kinds = np.random.default_rng(0), ["sigmoid", "linear", "relu", "softmax"]
    sizes, inputs, targets = [19, 21, 3, 17, 5], random.normal(size=(7, 19)), random.integers(5, size=7)
    arrays = [random.normal(0, 0.5, shape) for a, b in pairwise(sizes) for shape in ((a, b), b)]
    network = Network(device, list(map(Layer.of, kinds, arrays[::2], arrays[1::2])))
    examples = Examples.of(device, inputs, targets)
    losses = Steps(device, examples, 4, lambda steps: network.differentiate(steps, 0, 0, True), 4).run_in_order()

    tensors, x = [torch.tensor(array, requires_grad=True) for array in arrays], torch.tensor(inputs)
    for kind, weights, bias in zip(kinds, tensors[::2], tensors[1::2], strict=True):
        x = {"sigmoid": torch.sigmoid, "relu": torch.relu}.get(kind, torch.clone)(x @ weights + bias)
    loss = torch.nn.functional.cross_entropy(x, torch.tensor(targets), reduction="sum")
    loss.backward()
    assert losses.sum() == pytest.approx(loss.item(), rel=1e-4)
    for gradient, tensor in zip(network.weights.on_host(network.weights.gradient), tensors, strict=True):
        np.testing.assert_allclose(gradient, tensor.grad, atol=1e-4)


def test_whole_steps_match_the_reference(device):
    assert all(comparison.error < 1e-3 for comparison in selfcheck.compare(device))


def energies(machine, visible):
    """−E of each visible vector with every binary hidden one."""
    hidden = np.array(list(product([0, 1], repeat=len(machine.components_))))
    coupling = visible @ machine.components_.T @ hidden.T
    return coupling + (visible @ machine.intercept_visible_)[:, None] + hidden @ machine.intercept_hidden_


@pytest.mark.parametrize(
    ("options", "floor"),
    [({"persistent": False}, -2), ({"persistent": False, "gibbs_steps": 5}, -1.35), ({"momentum": 0.5}, -1.45)],
)
def test_a_tiny_machines_exact_likelihood_rises_towards_the_best(options, floor):
    """The draws differ between CPUs, so many seeds are tried. At higher rates chains stick in one pattern."""

    def likelihood(epochs, seed):
        machine = dbn.RBM(4, learning_rate=0.03, n_iter=epochs, random_state=seed, device="cpu", threads=1, **options)
        machine.fit(BARS)
        everything = np.array(list(product([0, 1], repeat=6)))
        return logsumexp(energies(machine, BARS), axis=1).mean() - logsumexp(energies(machine, everything))

    runs = np.array([[likelihood(epochs, seed) for epochs in (1, 100, 400)] for seed in range(31)])
    for first, second, third in runs:
        assert first < second < third < -np.log(3)
        assert first < -3.5 < floor < third
    assert np.median(runs[:, -1]) > -1.6


def test_a_score_is_one_units_conditional_by_enumeration():
    machine = dbn.RBM(4, random_state=0, device="cpu").fit(BARS)
    for row, score in zip(BARS[::60], machine.score_samples(BARS[::60]), strict=True):
        original, flipped = (logsumexp(energies(machine, rows), axis=1) for rows in (row[None], abs(row - np.eye(6))))
        assert np.abs(6 * (original - np.logaddexp(original, flipped)) - score).min() < 1e-9


def test_gaussian_units_learn_a_mixture():
    random = np.random.default_rng(0)
    data = random.normal(size=(600, 4)) + random.choice([-2, 2], (600, 1))
    machine = dbn.RBM(3, visible="gaussian", learning_rate=0.01, n_iter=60, random_state=0, device="cpu").fit(data)
    drawn = data
    for _ in range(20):
        drawn = machine.gibbs(drawn)
    np.testing.assert_allclose(np.cov(drawn.T), np.cov(data.T), atol=1)


def test_pseudo_likelihood_and_features_are_scikit_learns():
    data = (load_digits().data > 7).astype(float)
    settings = {"n_components": 20, "n_iter": 5, "random_state": 0}
    ours, theirs = dbn.RBM(device="cpu", **settings).fit(data), BernoulliRBM(**settings).fit(data)
    to_match = theirs.score_samples(np.tile(data, (20, 1))).mean()
    for name in ("components_", "intercept_hidden_", "intercept_visible_"):
        setattr(theirs, name, getattr(ours, name))
    reached = theirs.score_samples(np.tile(data, (20, 1))).mean()
    assert reached > to_match - 1
    assert ours.score_samples(data).mean() == pytest.approx(reached, rel=0.1)
    np.testing.assert_allclose(ours.transform(data), theirs.transform(data))


@parametrize_with_checks(
    [dbn.RBM(8, n_iter=2, device="cpu", threads=1), dbn.DBNClassifier((32,), epochs=30, device="cpu", threads=1)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "batches are drawn at random" for kind in ("dense", "sparse")
    },
)
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("scale", [1 / 16, 1])
def test_the_classifier_learns_real_digits(scale):
    X, y = load_digits(return_X_y=True)
    model = dbn.DBNClassifier((64,), random_state=0, device="cpu")
    assert model.fit(scale * X[::2], y[::2], unlabelled=scale * X[1::4]).score(scale * X[1::2], y[1::2]) > 0.94


@pytest.mark.parametrize("units", ["relu", "sigmoid"])
@pytest.mark.parametrize("trainer", ["adam", "momentum", "cg", "cg-classic", "rprop"])
def test_every_trainer_learns(trainer, units):
    options = QUICK | {"epochs": 100, "pretrain_epochs": 5}
    result = dbn.train(IMAGES, labels=LABELS, trainer=trainer, units=units, **options)
    assert result.model.evaluate(*UNSEEN).error_rate <= 0.02


@pytest.mark.parametrize("options", [{"features": "directions"}, {"size": 12, "persistent": True, "gibbs_steps": 2}])
def test_other_inputs_and_unlabelled_images(options):
    result = dbn.train(IMAGES[:200], labels=LABELS[:200], unlabelled=IMAGES[200:], **QUICK | options | {"epochs": 30})
    assert result.model.evaluate(*UNSEEN).error_rate <= 0.02


@pytest.mark.parametrize(
    ("options", "features", "is_pretrained"),
    [
        ({}, "directions", False),
        ({"persistent": True}, "directions", True),
        ({"gibbs_steps": 2}, "directions", True),
        ({"non_characters": False}, "pixels", True),
    ],
)
def test_default_inputs_and_pretraining(capsys, options, features, is_pretrained):
    dbn.train(IMAGES[:20], labels=LABELS[:20], hidden="16", epochs=1, device="cpu", verbose=True, **options)
    report = capsys.readouterr().err
    assert f"units on {features}" in report
    assert ("training: 0 epochs a layer" not in report) == is_pretrained


def test_each_epoch_is_a_permutation_wherever_it_is_cut():
    whole = Order(10, 3).rows(0, 30)
    assert (np.sort(whole.reshape(3, 10)) == np.arange(10)).all()
    np.testing.assert_array_equal(Order(10, 3).rows(7, 24), whole[7:24])
    np.testing.assert_array_equal(Order(10, 3).seeds(5, 4), Order(10, 3).seeds(0, 9)[5:])


def stop_after_a_checkpoint(monkeypatch, layers_done):
    save = Run._save

    def save_and_stop(self, stage, position, path):
        save(self, stage, position, path)
        if len(self._snapshot().header["layers"]) == layers_done:
            monkeypatch.undo()
            raise KeyboardInterrupt

    monkeypatch.setattr(Run, "_save", save_and_stop)


@pytest.mark.parametrize(("layers_done", "trainer"), [(0, "adam"), (1, "adam"), (2, "adam"), (2, "cg"), (2, "rprop")])
def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path, monkeypatch, layers_done, trainer):
    path, options = tmp_path / "m", QUICK | {"labels": LABELS, "trainer": trainer, "persistent": True, "epochs": 3}
    unbroken = dbn.train(IMAGES, **options).model.predict_proba(UNSEEN[0])
    stop_after_a_checkpoint(monkeypatch, layers_done)
    with pytest.raises(KeyboardInterrupt):
        dbn.train(IMAGES, path, checkpoint_every=0, **options)
    with pytest.raises(InputError, match="other images or options"):
        dbn.train(IMAGES, path, seed=1, **options)
    np.testing.assert_array_equal(dbn.train(IMAGES, path, **options).model.predict_proba(UNSEEN[0]), unbroken)
    assert not checkpoint_path(path).exists()


def test_a_time_limit_shortens_the_schedule():
    result = dbn.train(IMAGES, labels=LABELS, max_time=1, **QUICK | {"epochs": 1e6})
    assert 0 < result.epochs < 1e5


def test_divergence_is_named():
    with pytest.raises(DivergenceError, match="diverged"):
        dbn.RBM(8, visible="gaussian", hidden="rectified", learning_rate=50, device="cpu").fit(BARS * 100)
