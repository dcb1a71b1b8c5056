"""Train tiny networks with a device's kernels and with the reference's, and compare."""

from collections.abc import Iterator

import numpy as np

from manystream.dbn.boltzmann import Contrastive, Machine, Rule
from manystream.dbn.layers import Layer
from manystream.dbn.network import Network
from manystream.dbn.steps import Examples
from manystream.dbn.tuning import Tuning, tuner
from manystream.kernels.comparison import Comparison
from manystream.kernels.devices import Device, ReferenceDevice, open_device
from manystream.kernels.glyphs import FEATURES

_SHAPE, _HIDDEN, _CLASSES, _BATCH = (9, 19), 21, 5, 6
CASES = {  # units, whether on gradient features, and the trainer
    "RBM, binary units": ("sigmoid", False, None),
    "RBM, rectified units, gradient features": ("relu", True, None),
    "DBN, momentum": ("relu", False, "momentum"),
    "DBN, conjugate gradients": ("sigmoid", False, "cg"),
}
_TOLERANCE = 1e-2  # of the length of the reference's change


def outcome(device: Device, units: str, directions: bool, trainer: str | None) -> np.ndarray:
    """How two steps change the weights."""
    random, inputs = np.random.default_rng(0), FEATURES if directions else _SHAPE[0] * _SHAPE[1]
    images, targets = random.integers(256, size=(20, *_SHAPE), dtype=np.uint8), random.integers(_CLASSES, size=20)
    examples = Examples.of(device, images, targets, _SHAPE, directions, 1.0)
    machine = Machine.fresh("linear" if directions else "sigmoid", units, np.full(inputs, 0.5), _HIDDEN, random)
    if trainer:
        top = Layer.of("softmax", random.normal(size=(_HIDDEN, _CLASSES)), np.zeros(_CLASSES))
        stage = tuner(Network(device, [machine.layer, top]), examples, Tuning(trainer, _BATCH, 0.01, 0.2, 0.1), (0,))
    else:
        stage = Contrastive(device, machine, Rule(_BATCH, 0.01, persistent=directions), examples, [], (0,))
    before = np.array(device.get(stage.weights.flat))
    stage.advance(0, np.full(1 if trainer == "cg" else 2, 0.1))
    return device.get(stage.weights.flat) - before


def compare(device: Device) -> Iterator[Comparison]:
    for name, case in CASES.items():
        found, expected = outcome(device, *case), outcome(ReferenceDevice(), *case)
        yield Comparison(name, "fp32", float(np.linalg.norm(found - expected) / np.linalg.norm(expected)), _TOLERANCE)


def check_device(name: str, threads: int) -> Iterator[Comparison]:
    return compare(open_device(name, threads, "fp32"))
