"""A small network of dilated convolutions over band levels and entropies. It sees 2 s back and 0.13 s ahead."""

from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from manystream.runtime import trace
from manystream.runtime.files import FilePath
from manystream.runtime.modelfile import ModelFile, translate_read_errors
from manystream.vad.framing import WINDOW, Context, Frames, decibels, entropy
from manystream.vad.methods import Stages, logistic

VERSIONS = {"vad": 1}
BUILT_IN = Path(__file__).parent.parent / "network.model"
FEATURES, FIRST_WIDTH, WIDTH = 64, 96, 48
LAYERS = ((1, 1), (2, 2), (4, 4), (8, 0), (16, 0), (32, 0), (2, 0), (1, 1))  # three taps: their spacing, frames ahead
Weights = dict[str, np.ndarray]
SHAPES = {"input": (FEATURES, FIRST_WIDTH), "narrow": (FIRST_WIDTH, WIDTH), "output": (WIDTH, 1)}
SHAPES |= {f"layers.{number}": (3 * WIDTH, WIDTH) for number in range(len(LAYERS))}

_LARGEST_WEIGHT = 1e4  # far above any that training gives
_PEAK_FRAMES, _DEPTH = 190, 75  # levels count from the peak of the last 3 s, so the gain does not matter
_FINE = slice(2, 34)  # single bins up to 1 kHz, which resolve a voice's harmonics
_CORNERS = np.geomspace(_FINE.stop - 1, WINDOW // 2, 32)
_TRIANGLES = np.array(
    [np.interp(np.arange(WINDOW // 2 + 1), corners, [0, 1, 0]) for corners in sliding_window_view(_CORNERS, 3)], "f"
).T


def _measure(frames: Frames) -> np.ndarray:
    bands = np.concatenate([frames.power[:, _FINE], frames.power @ _TRIANGLES], axis=1)
    entropies = entropy(frames.power[:, _FINE]), entropy(frames.power[:, 8:112])
    return np.column_stack([frames.level, decibels(bands), *entropies])


def _levelled(rows: np.ndarray) -> np.ndarray:
    peaks, reach, own = rows[:, 0], 1, rows[_PEAK_FRAMES:]
    while step := min(reach, _PEAK_FRAMES + 1 - reach):  # a running maximum, by doubling its reach
        peaks, reach = np.maximum(peaks[:-step], peaks[step:]), reach + step
    return np.column_stack([np.maximum(own[:, 1:-2] - peaks[:, None], -_DEPTH) / 16 + 2.25, own[:, -2:] - 2.5])


def _affine(weights: Weights, name: str, x: np.ndarray) -> np.ndarray:
    matrix = weights[f"{name}.weights"]
    cost = trace.Cost(matrix.nbytes + len(x) * sum(matrix.shape) * x.itemsize, 2 * len(x) * matrix.size)
    with trace.counting("vad.layer", cost):
        out = x @ matrix
        out += weights[f"{name}.bias"]
    return out


def _first(weights: Weights, rows: np.ndarray) -> np.ndarray:
    return _affine(weights, "narrow", np.maximum(_affine(weights, "input", _levelled(rows)), 0))


def _residual(weights: Weights, number: int, rows: np.ndarray) -> np.ndarray:
    spacing, ahead = LAYERS[number]
    taps = [rows[tap * spacing :][: len(rows) - 2 * spacing] for tap in range(3)]
    out = _affine(weights, f"layers.{number}", np.concatenate(taps, axis=1))
    return np.add(np.maximum(out, 0, out=out), taps[1 if ahead else 2], out=out)


def load(path: FilePath) -> Weights:
    arrays = ModelFile.load(path, VERSIONS).arrays
    weights: Weights = {}
    with translate_read_errors(path):
        for layer, shape in SHAPES.items():
            for name, wanted in ((f"{layer}.weights", shape), (f"{layer}.bias", shape[1:])):
                array = arrays[name]
                if array.shape != wanted or array.dtype.kind != "f":
                    raise ValueError(f"{name} is {array.dtype} of shape {array.shape}, not floats of shape {wanted}")
                if not float(np.abs(array).max()) < _LARGEST_WEIGHT:
                    raise ValueError(f"{name} has a number that is NaN or huge")
                weights[name] = array.astype(np.float32)
    return weights


@cache
def _built_in() -> Weights:
    return load(BUILT_IN)


def features() -> Stages:
    """Gives the network's input, in place of scores."""
    return Stages(_measure, [Context(_levelled, _PEAK_FRAMES, 0)])


def method(weights: Weights | None = None) -> Stages:
    own = weights or _built_in()
    stages = [Context(partial(_first, own), _PEAK_FRAMES, 0)]
    stages += [Context(partial(_residual, own, n), 2 * gap - ahead, ahead) for n, (gap, ahead) in enumerate(LAYERS)]
    return Stages(_measure, [*stages, Context(lambda rows: logistic(_affine(own, "output", rows)[:, 0]), 0, 0)])
