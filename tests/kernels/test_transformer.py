import numpy as np
import pytest
from devices import make_device

from manystream.kernels.transformer import reference

WIDTH, HEADS = 96, 2


@pytest.fixture(params=["cpu fp32", "cpu int16", "gpu fp32"])
def device(request):
    return make_device(*request.param.split())


def assert_matches_reference(device, call):
    """`call` takes the operations and a function that puts an array on their device, and returns some arrays."""
    results = call(device.transformer, device.array)
    expected_results = call(reference, np.array)
    for result, expected in zip(results, expected_results, strict=True):
        np.testing.assert_allclose(device.get(result), expected, atol=1e-4 if device.precision == "fp32" else 3e-3)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def test_norm_and_gelu(device):
    def call(operations, put):
        residual, out, values = put(normal(5, WIDTH) + 30), put(np.zeros((5, WIDTH))), put(5 * normal(7, WIDTH))
        bias, gain, shift = map(put, normal(3, WIDTH, seed=1))
        operations.add_and_normalize(residual, put(normal(5, WIDTH, seed=2)), bias, gain, shift, out)
        operations.gelu(values, bias)
        return residual, out, values

    assert_matches_reference(device, call)


@pytest.mark.parametrize("length", [7, 50])
def test_attention_for_ragged_groups(device, length):
    def call(operations, put):
        out = put(np.zeros((26, WIDTH)))
        cache = operations.new_kv_cache(4, length, WIDTH, HEADS, device.precision, out)
        for sequence in (0, 2):
            keys, values = map(put, normal(2, length, WIDTH, seed=sequence) / 2)
            operations.fill_kv_cache(cache, sequence, keys, values, put(np.zeros((length + 16, WIDTH))))
        operations.attend(put(normal(26, WIDTH)), put(normal(WIDTH) / 4), cache, np.array([0, 21, 21, 26]), out)
        return [out]

    assert_matches_reference(device, call)


def test_attention_to_each_rows_own_past(device):
    ancestry = np.array([[4, -1, -1] + [-1] * 15, [4, 2, 9] + [-1] * 15, list(range(20, 2, -1))])

    def call(operations, put):
        out, cache = put(np.zeros((3, WIDTH))), normal(22, 2 * WIDTH)
        cache[[0, 21]] = np.nan
        operations.attend_to_past(put(normal(3, WIDTH)), put(normal(WIDTH)), put(cache), put(ancestry), HEADS, out)
        return [out]

    assert_matches_reference(device, call)


def test_best_tokens(device):
    def call(operations, put):
        ids, scores, bias = put(np.zeros((3, 6), int)), put(np.zeros((3, 6))), np.arange(208) % 3 // 2 * -1e4
        operations.best_tokens(put(3 * normal(3, 208)), put(bias), put(np.array([0, 100, 207])), ids, scores)
        return ids, scores

    assert_matches_reference(device, call)
