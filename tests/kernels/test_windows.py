import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from manystream.kernels.spectra import power_spectra
from manystream.kernels.windows import in_phases, window_element


@given(st.integers(1, 5), st.integers(1, 9), st.booleans(), st.sampled_from([np.asarray, torch.as_tensor]))
def test_elements_are_those_of_sliding_windows(hop, width, is_plain, convert):
    x = np.arange(2 * 12 * hop).reshape(2, -1)
    expected = sliding_window_view(x, width, axis=1)[:, ::hop]
    phases = in_phases(convert(x), hop, is_plain)
    for index in range(width):
        elements = np.asarray(window_element(phases, index, expected.shape[1]))
        assert (elements == expected[..., index]).all()
        assert elements.strides[-1] == x.itemsize * (hop if is_plain else 1)


@pytest.mark.parametrize(("size", "count"), [(512, 0), (512, 1), (512, 128), (512, 300), (64, 5)])
def test_spectra_against_the_sums_of_the_fourier_transform(size, count):
    steps = np.arange((count + 1) * size // 2)
    angles = 2 * np.pi * np.arange(size) / size
    x = (0.3 + np.sin(steps) + np.random.default_rng(0).normal(0, 1e-3, len(steps))).astype(np.float32)
    windows = np.array([x[window * size // 2 :][:size] for window in range(count)], float).reshape(count, size)
    tapered = (windows - windows.mean(axis=1, keepdims=True)) * (1 - np.cos(angles))
    expected = np.abs(tapered @ np.exp(-1j * np.outer(angles, np.arange(size // 2 + 1)))) / size
    np.testing.assert_allclose(np.sqrt(power_spectra(x, size)), expected, atol=2e-7)
