"""The kernel that runs stored layers, against its reference."""

import numpy as np
import pytest

from manystream.kernels import LANES, padded
from manystream.kernels.decode import SOFTMAX, PackedLayer, cpu, reference
from manystream.kernels.native.team import parallel
from manystream.kernels.units import LINEAR, RELU, SIGMOID

INPUTS = 45
ROWS = 37


def random_layer(random, kind, inputs, width, layout, dtype):
    scales = (random.uniform(0.5, 2, width) / (70 * inputs**0.5)).astype(np.float32)
    bias = random.normal(size=width).astype(np.float32)
    if layout == "dense":
        return PackedLayer(kind, inputs, scales, bias, random.integers(-127, 128, (inputs, width)).astype(dtype))
    is_kept = random.random((width // LANES, inputs)) < 0.4
    is_kept[1] = False  # a panel with no blocks
    starts = np.cumsum([0, *is_kept.sum(axis=1)], dtype=np.int32)
    sources = is_kept.nonzero()[1].astype(np.int32)
    values = random.integers(-127, 128, (len(sources), LANES)).astype(dtype)
    return PackedLayer(kind, inputs, scales, bias, values, starts, sources)


def assert_matches_reference(layers, inputs):
    expected, actual = np.full((2, len(inputs), layers[-1].width), np.nan, np.float32)
    reference.Plan(layers).run(inputs, expected)
    plan = cpu.Plan(layers)
    with parallel(2):
        plan.run(inputs, actual)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, equal_nan=False)

    call = plan.bind()
    call.inputs[:] = inputs[-1, : layers[0].inputs]
    call.run()
    np.testing.assert_array_equal(call.out, actual[-1])


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_layers_match_the_reference(layout, dtype):
    random = np.random.default_rng(0)
    shapes = [(LINEAR, INPUTS, 48), (SIGMOID, 35, 160), (RELU, 150, 80), (SOFTMAX, 70, 32)]
    layers = [random_layer(random, kind, inputs, width, layout, dtype) for kind, inputs, width in shapes]
    inputs = random.normal(size=(ROWS, padded(INPUTS))).astype(np.float32)
    inputs[random.random(inputs.shape) < 0.5] = 0  # dense layers skip zeros
    inputs[0] = 0
    inputs[:, INPUTS:] = np.nan  # the padding must not be read
    for depth in range(1, len(layers) + 1):
        assert_matches_reference(layers[:depth], inputs)


@pytest.mark.parametrize("kind", [LINEAR, SIGMOID, RELU, SOFTMAX])
def test_a_layer_without_weights_takes_products(kind):
    random = np.random.default_rng(0)
    scales, bias = random.normal(size=(2, 48)).astype(np.float32)
    products = random.normal(0, 30, (ROWS, 48)).astype(np.float32)
    assert_matches_reference([PackedLayer(kind, 48, scales, bias)], products)
