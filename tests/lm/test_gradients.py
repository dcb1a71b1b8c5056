"""The hand-written backward pass against autograd and finite differences, and the devices against it."""

import numpy as np
import pytest
from devices import make_device
from support import random_model, torch_losses, torch_weights

from manystream.kernels.devices import ReferenceDevice
from manystream.kernels.feed import Feed
from manystream.kernels.native import copying
from manystream.lm import selfcheck
from manystream.lm.cells import CELLS
from manystream.lm.rnn import outputs
from manystream.lm.rnn.direct import Direct
from manystream.lm.rnn.network import Dropout, Network
from manystream.lm.rnn.outputs import LearningOutput, SampledOutput
from manystream.lm.rnn.weights import DeviceWeights

TARGETS = np.array([[5, 0, 22, 7, 7, 1], [3, 9, 9, 0, 0, 14], [20, 2, 5, 11, -1, -1]])  # a row per stream
STREAMS, STEPS = TARGETS.shape
OUTPUT_OF_CELL = {"lstm": "sampled", "gru": "class"}


def loss_and_gradients(model, device, dropout=(0, 0, 0)):
    size = TARGETS.size
    weights = DeviceWeights(device, model.config, model.vocabulary, model.weights)
    integers = {"inputs": size, "targets": size, "columns": size, "candidates": 32, "seed": 1}
    integers |= Direct(weights).fields(size) if model.config.direct else {}
    feed = Feed(device, integers, {"keep": size, "offsets": 32, "output_rates": 2, "direct_rate": 1})
    # With enormous sums and a rate of their root, an Adagrad step subtracts exactly the gradient.
    tables = weights.arrays | {"output.weights": weights.output_table}
    squares = {name: device.full(len(array), value=2.0**60) for name, array in tables.items()}
    sampled = model.config.output == "sampled"
    output = SampledOutput(weights, squares, feed) if sampled else LearningOutput(weights, squares)
    rows = feed.blank(1)
    rows["inputs"] = np.column_stack([np.zeros(STREAMS), TARGETS[:, :-1].clip(0)]).T.ravel()
    rows["keep"] = (TARGETS.T.ravel() != 0) | (model.config.context == "carry")
    rows["output_rates"] = rows["direct_rate"] = 2.0**30
    output.fill(rows, TARGETS.T.ravel(), np.column_stack([rows["inputs"][0], np.roll(rows["inputs"][0], STREAMS)]))
    if sampled:
        output.sample(rows, np.random.default_rng(0))
    network = Network(weights, STEPS, STREAMS, Dropout(*dropout, feed["seed"]))
    losses, flat = device.empty(size, exact=True), device.full(len(weights.flat), value=0)
    d_vectors = device.empty(size, weights.width)

    def step():
        network.pack()
        d_hidden = output.learn(network.forward(feed["inputs"], feed["keep"]), feed, losses)
        device.copy(network.backward(feed["keep"], d_hidden, weights.layer_views(flat)), d_vectors)

    loss = device.record_loop(step, feed.buffer, losses)(Feed.as_matrix(rows)).sum()
    device.copy(flat, weights.flat)  # so that `export` strips the gradient's padding
    gradients = {
        name: array.copy() if name.startswith("layers") else model.weights[name] - array
        for name, array in weights.export().items()
    }
    np.add.at(gradients["embedding"], rows["inputs"][0], device.get(d_vectors)[:, : model.config.hidden])
    return loss, gradients


@pytest.mark.parametrize("kind", ["reference", "cpu", "gpu"])
@pytest.mark.parametrize("cell", ["sigmoid", "tanh", "gru", "lstm"])
@pytest.mark.parametrize(
    "shape", [{"output": "class"}, {"output": "full", "layers": 2, "tied": True, "context": "independent"}], ids=str
)
def test_gradients_match_autograd(kind, cell, shape):
    model = random_model(cell, **shape)
    weights = torch_weights(model)
    wanted = sum(torch_losses(model, weights, row[row >= 0].tolist()).sum() for row in TARGETS)
    wanted.backward()
    loss, gradients = loss_and_gradients(model, make_device(kind))
    assert loss == pytest.approx(wanted.item(), rel=1e-5)
    for name, gradient in gradients.items():
        np.testing.assert_allclose(gradient, weights[name].grad, atol=5e-5, err_msg=name)


@pytest.mark.parametrize(("cell", "output"), [(cell.kernel, OUTPUT_OF_CELL.get(cell.kernel, "full")) for cell in CELLS])
def test_gradients_with_dropout_match_finite_differences(cell, output):
    model = random_model(cell, output, layers=2, direct=0.0001 * (output == "class"))
    device, dropout = ReferenceDevice(), (0.2, 0.3, 0.4)
    _, gradients = loss_and_gradients(model, device, dropout)
    for name, array in model.weights.items():
        direction = np.random.default_rng(1).normal(size=array.shape)
        moved = [model._replace(weights=model.weights | {name: array + step * direction}) for step in (1e-6, -1e-6)]
        up, down = (loss_and_gradients(other, device, dropout)[0] for other in moved)
        assert (gradients[name] * direction).sum() == pytest.approx((up - down) / 2e-6, rel=1e-4, abs=1e-6), name


@pytest.mark.parametrize("output", ["full", "class", "sampled"])
def test_logits_in_chunks_give_the_same_gradients(device, monkeypatch, output):
    model = random_model("tanh", output)
    loss, gradients = loss_and_gradients(model, device)
    monkeypatch.setitem(outputs._CHUNK_LOGITS, device.kind, 0)
    monkeypatch.setitem(outputs._MIN_CHUNK_ROWS, device.kind, 7)
    chunked_loss, chunked = loss_and_gradients(model, device)
    assert chunked_loss == pytest.approx(loss, rel=1e-6)
    for name, gradient in gradients.items():
        np.testing.assert_allclose(chunked[name], gradient, atol=1e-5, err_msg=name)


def test_sampled_columns_estimate_the_sum_over_the_vocabulary_without_bias():
    model, device = random_model(output="sampled", words=300), ReferenceDevice()
    weights = DeviceWeights(device, model.config, model.vocabulary, model.weights)
    feed = Feed(device, {"targets": 4, "columns": 4, "candidates": 32}, {"offsets": 32})
    output = SampledOutput(weights, dict.fromkeys(["output.weights", "output.bias"]), feed)
    rows, random = feed.blank(4000), np.random.default_rng(0)
    output.fill(rows, np.array([7, 250, 7, 0]))
    output.sample(rows, random)
    values = random.uniform(1, 2, 300) * np.linspace(3, 0.1, 300)
    estimates = (values[rows["candidates"]] * np.exp(rows["offsets"])).sum(axis=1)
    assert estimates.mean() == pytest.approx(values.sum(), rel=5e-3)
    assert (np.take_along_axis(rows["candidates"], rows["columns"], axis=1) == [7, 250, 7, 0]).all()


@pytest.mark.parametrize("config", selfcheck.CONFIGS, ids=lambda config: f"{config.cell}-{config.output}")
@pytest.mark.parametrize("name", ["cpu-fp32", "cpu-int16", "cpu-bf16", "gpu-fp32", "gpu-fp16", "gpu-bf16"])
def test_training_steps_follow_the_reference(config, name):
    comparison = selfcheck.compare(make_device(*name.split("-")), config)
    assert comparison.passed, comparison


def test_the_self_check_notices_a_wrong_kernel(monkeypatch):
    device = make_device("cpu")
    monkeypatch.setattr(copying, "copy", lambda source, target: None)  # the state is no longer carried
    assert not selfcheck.compare(device, selfcheck.CONFIGS[3]).passed
