"""Detect speech with a small network of dilated convolutions over band levels and entropies.

Two dense layers, "input" and "narrow", read each frame's features. Residual convolutions follow, which together see 2 s
back and 0.13 s ahead, and the dense layer "output" gives the logit. `vad.learner` trains the same network.
"""

from functools import cache, partial
from importlib import resources
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from manystream.runtime import trace
from manystream.runtime.files import FilePath
from manystream.runtime.modelfile import ModelFile, translate_read_errors
from manystream.vad.framing import WINDOW, Frames, SlidingStage, decibels, entropy
from manystream.vad.methods import Pipeline, logistic

VERSIONS = {"vad": 1}
BUILT_IN = resources.files("manystream.vad") / "network.model"

Weights = dict[str, np.ndarray]  # "<layer>.weights" and "<layer>.bias" for each layer in `SHAPES`


class Convolution(NamedTuple):
    """A layer with three taps, `dilation` frames apart. The last tap is `frames_ahead` of the frame that it scores."""

    dilation: int
    frames_ahead: int  # 0, or the dilation

    @property
    def frames_behind(self) -> int:
        """How far the first tap lies before the frame."""
        return 2 * self.dilation - self.frames_ahead


TAPS = 3
CONVOLUTIONS = (
    Convolution(1, 1),
    Convolution(2, 2),
    Convolution(4, 4),
    Convolution(8, 0),
    Convolution(16, 0),
    Convolution(32, 0),
    Convolution(2, 0),
    Convolution(1, 1),
)
FEATURES = 64
_INPUT_WIDTH = 96
_WIDTH = 48
SHAPES = {  # of each layer's weights: [inputs, outputs]
    "input": (FEATURES, _INPUT_WIDTH),
    "narrow": (_INPUT_WIDTH, _WIDTH),
    "output": (_WIDTH, 1),
    **{f"layers.{index}": (TAPS * _WIDTH, _WIDTH) for index in range(len(CONVOLUTIONS))},
}
_LARGEST_WEIGHT = 1e4  # far above any that training gives

_FINE_BINS = slice(2, 34)  # up to 1 kHz each bin is a band, which resolves a voice's harmonics
_SPEECH_BINS = slice(8, 112)
_COARSE_BANDS = 30
_ENTROPIES = 2
_PEAK_FRAMES = 190  # levels count from the peak of the last 3 s, so that the gain does not matter
_DYNAMIC_RANGE_DB = 75
# These bring the features near 0, with a spread near 1.
_LEVEL_UNIT_DB = 16
_LEVEL_OFFSET = 2.25
_TYPICAL_ENTROPY = 2.5


def _triangular_filters() -> np.ndarray:
    """Return the filters [bin, band] above the fine bins, evenly spaced on a logarithmic scale."""
    bins = np.arange(_FINE_BINS.stop, WINDOW // 2 + 1)
    corners = np.geomspace(_FINE_BINS.stop - 1, WINDOW // 2, _COARSE_BANDS + 2)
    filters = [np.interp(bins, triangle, [0, 1, 0]) for triangle in sliding_window_view(corners, 3)]
    return np.column_stack(filters).astype(np.float32)


_COARSE_FILTERS = _triangular_filters()


def _measure(frames: Frames) -> np.ndarray:
    """Return a row for each frame, with its level, the level of each band, and two spectral entropies."""
    fine_powers = frames.power[:, _FINE_BINS]
    coarse_powers = frames.power[:, _FINE_BINS.stop :] @ _COARSE_FILTERS
    band_powers = np.concatenate([fine_powers, coarse_powers], axis=1)
    speech_entropy = entropy(frames.power[:, _SPEECH_BINS])
    return np.column_stack([frames.level, decibels(band_powers), entropy(fine_powers), speech_entropy])


def _running_maximum(values: np.ndarray, window: int) -> np.ndarray:
    """Return the maximum of each `window` consecutive values. Each pass doubles the span that a maximum covers."""
    span = 1
    while span < window:
        step = min(span, window - span)
        values = np.maximum(values[:-step], values[step:])
        span += step
    return values


def _normalised_features(rows: np.ndarray) -> np.ndarray:
    """Return the network's input [frame, FEATURES] for the rows of `_measure` after the first `_PEAK_FRAMES`."""
    peak_levels = _running_maximum(rows[:, 0], _PEAK_FRAMES + 1)
    band_levels = rows[_PEAK_FRAMES:, 1:-_ENTROPIES]
    entropies = rows[_PEAK_FRAMES:, -_ENTROPIES:]
    relative_levels = np.maximum(band_levels - peak_levels[:, None], -_DYNAMIC_RANGE_DB)
    return np.column_stack([relative_levels / _LEVEL_UNIT_DB + _LEVEL_OFFSET, entropies - _TYPICAL_ENTROPY])


def _affine(weights: Weights, layer: str, x: np.ndarray) -> np.ndarray:
    matrix = weights[f"{layer}.weights"]
    cost = trace.Cost(matrix.nbytes + len(x) * sum(matrix.shape) * x.itemsize, 2 * len(x) * matrix.size)
    with trace.counting("vad.layer", cost):
        out = x @ matrix
        out += weights[f"{layer}.bias"]
    return out


def _rectified(x: np.ndarray) -> np.ndarray:
    """Apply ReLU in place. NumPy uses vector instructions for the maximum of two arrays, but not with a number."""
    return np.maximum(x, np.zeros(x.shape, x.dtype), out=x)


def _input_layers(weights: Weights, rows: np.ndarray) -> np.ndarray:
    hidden = _rectified(_affine(weights, "input", _normalised_features(rows)))
    return _affine(weights, "narrow", hidden)


def _residual_layer(weights: Weights, index: int, rows: np.ndarray) -> np.ndarray:
    """Return x + ReLU(convolution of x), for the rows that have all three taps."""
    dilation, frames_ahead = CONVOLUTIONS[index]
    count = len(rows) - 2 * dilation
    taps = [rows[tap * dilation : tap * dilation + count] for tap in range(TAPS)]
    out = _rectified(_affine(weights, f"layers.{index}", np.concatenate(taps, axis=1)))
    out += taps[1] if frames_ahead else taps[2]  # the tap that is at the frame itself
    return out


def _output_layer(weights: Weights, rows: np.ndarray) -> np.ndarray:
    return logistic(_affine(weights, "output", rows)[:, 0])


def _checked_array(name: str, array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if array.shape != shape or array.dtype.kind != "f":
        raise ValueError(f"{name} is {array.dtype} of shape {array.shape}, not floats of shape {shape}")
    if not float(np.abs(array).max()) < _LARGEST_WEIGHT:
        raise ValueError(f"{name} has a number that is NaN or huge")
    return array.astype(np.float32)


def load(path: FilePath) -> Weights:
    """Return the float32 weights in a model file. A damaged file raises an `InputError`."""
    arrays = ModelFile.load(path, VERSIONS).arrays
    weights: Weights = {}
    with translate_read_errors(path):
        for layer, (inputs, outputs) in SHAPES.items():
            for name, shape in ((f"{layer}.weights", (inputs, outputs)), (f"{layer}.bias", (outputs,))):
                weights[name] = _checked_array(name, arrays[name], shape)
    return weights


@cache
def built_in_weights() -> Weights:
    """Return the weights that come with the package, which may be in a zip. They must not be changed."""
    with resources.as_file(BUILT_IN) as path:
        return load(path)


def feature_pipeline() -> Pipeline:
    """Return a pipeline that gives the network's input [frame, FEATURES] in place of scores."""
    return Pipeline(_measure, [SlidingStage(_normalised_features, _PEAK_FRAMES, 0)])


def method(weights: Weights | None = None) -> Pipeline:
    """Return this method for one stream, with these weights or else the built-in ones."""
    weights = weights or built_in_weights()
    stages = [SlidingStage(partial(_input_layers, weights), _PEAK_FRAMES, 0)]
    for index, convolution in enumerate(CONVOLUTIONS):
        layer = partial(_residual_layer, weights, index)
        stages.append(SlidingStage(layer, convolution.frames_behind, convolution.frames_ahead))
    stages.append(SlidingStage(partial(_output_layer, weights), 0, 0))
    return Pipeline(_measure, stages)
