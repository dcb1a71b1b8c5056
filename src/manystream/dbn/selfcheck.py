"""Train tiny networks with a device's kernels and with the reference's, and compare."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from manystream.dbn.boltzmann import ContrastiveDivergence, Machine, Rule
from manystream.dbn.layers import Layer
from manystream.dbn.network import Network
from manystream.dbn.steps import Examples
from manystream.dbn.tuning import Tuning, fine_tuning_stage
from manystream.kernels.comparison import Comparison
from manystream.kernels.devices import Device, ReferenceDevice, open_device
from manystream.kernels.glyphs import FEATURES

_IMAGES = 20
_SHAPE = (9, 19)
_HIDDEN = 21
_CLASSES = 5
_BATCH = 6
_RATE = 0.01
_TOLERANCE = 1e-2  # relative to the norm of the reference's change in the weights


class Case(NamedTuple):
    """The arguments of `outcome` after the device."""

    units: str
    directions: bool  # whether the inputs are gradient features
    trainer: str | None  # None stands for pre-training


CASES = {
    "RBM, binary units": Case("sigmoid", directions=False, trainer=None),
    "RBM, rectified units, gradient features": Case("relu", directions=True, trainer=None),
    "DBN, momentum": Case("relu", directions=False, trainer="momentum"),
    "DBN, conjugate gradients": Case("sigmoid", directions=False, trainer="cg"),
}


def outcome(device: Device, units: str, directions: bool, trainer: str | None) -> np.ndarray:
    """Return the change in the weights over two steps, or over one step of conjugate gradients."""
    random = np.random.default_rng(0)
    images = random.integers(256, size=(_IMAGES, *_SHAPE), dtype=np.uint8)
    targets = random.integers(_CLASSES, size=_IMAGES)
    examples = Examples.of(device, images, targets, _SHAPE, directions, distortion=1.0)
    inputs = FEATURES if directions else images[0].size
    visible = "linear" if directions else "sigmoid"
    machine = Machine.initial(visible, units, np.full(inputs, 0.5), _HIDDEN, random)
    if trainer:
        top = Layer.of("softmax", random.normal(size=(_HIDDEN, _CLASSES)), np.zeros(_CLASSES))
        tuning = Tuning(trainer, _BATCH, _RATE, dropout=0.2, input_dropout=0.1)
        stage = fine_tuning_stage(Network(device, [machine.layer, top]), examples, tuning, key=(0,))
    else:
        rule = Rule(_BATCH, _RATE, persistent=directions)
        stage = ContrastiveDivergence(device, machine, rule, examples, below=[], key=(0,))
    before = np.array(device.get(stage.weights.flat))
    steps = 1 if trainer == "cg" else 2
    stage.advance(0, progress=np.full(steps, 0.1))
    return device.get(stage.weights.flat) - before


def compare(device: Device) -> Iterator[Comparison]:
    """Yield, for each case, how far this device's result is from the reference's."""
    for name, case in CASES.items():
        actual = outcome(device, *case)
        expected = outcome(ReferenceDevice(), *case)
        error = float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
        yield Comparison(name, "fp32", error, _TOLERANCE)


def check_device(name: str, threads: int) -> Iterator[Comparison]:
    """Open the device of this name, and `compare` it with the reference."""
    return compare(open_device(name, threads, "fp32"))
