"""Stack Boltzmann machines one on another, put a softmax on top, and fine-tune the whole."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from manystream.dbn.boltzmann import Contrastive, Machine
from manystream.dbn.layers import Layer
from manystream.dbn.network import Network
from manystream.dbn.recipe import Recipe
from manystream.dbn.run import Position, Run
from manystream.dbn.steps import Examples, Steps
from manystream.dbn.tuning import tuner
from manystream.kernels import padded
from manystream.kernels.devices import Device

_PRETRAINING_SHARE = 0.2  # of a limited time, at most
_SAMPLE = 1024


def _means(device: Device, examples: Examples, below: list[Layer], width: int) -> np.ndarray:
    """Of a sample of what the next machine will see."""
    network, count = Network(device, below) if below else None, len(examples.targets)
    rows = np.arange(count)[:: -(-count // _SAMPLE)]

    def add_up(steps: Steps) -> None:
        outputs = network.forward(steps.inputs, network.pack())[-1] if network else steps.inputs
        device.matmul.sum_columns(outputs, steps.result)

    return Steps(device, examples, len(rows), add_up, padded(width)).run(rows, np.zeros(1, int))[0, :width] / len(rows)


class Fitting:
    """`layers` are those pre-trained so far."""

    def __init__(self, device: Device, recipe: Recipe, inputs: int, classes: int, layers: Sequence[Layer] = ()) -> None:
        self._device, self._recipe, self._sizes = device, recipe, [inputs, *recipe.hidden, classes]
        self.layers = list(layers)

    def _random(self, index: int) -> np.random.Generator:
        return np.random.default_rng([self._recipe.seed, index, 2**41])

    def pretrain(self, run: Run, examples: Examples) -> None:
        recipe, depth = self._recipe, len(self._recipe.hidden)
        for index in range(len(self.layers), depth if recipe.pretrain_epochs else 0):
            visible = recipe.units if index else recipe.visible
            means = _means(self._device, examples, self.layers, self._sizes[index])
            machine = Machine.fresh(visible, recipe.units, means, recipe.hidden[index], self._random(index))
            stage = Contrastive(
                self._device, machine, recipe.rule_for(visible), examples, self.layers, (recipe.seed, index)
            )
            run.finish(stage, f"layer {index + 1}", recipe.pretrain_epochs, _PRETRAINING_SHARE / depth)
            self.layers.append(stage.machine().layer)

    def fine_tune(self, run: Run, examples: Examples, valid: Examples | None) -> tuple[list[Layer], Position]:
        recipe, layers = self._recipe, list(self.layers)
        for index, (inputs, outputs) in list(enumerate(pairwise(self._sizes)))[len(layers) :]:
            unit = "softmax" if index == len(recipe.hidden) else recipe.units
            spread = {"relu": 2**0.5, "sigmoid": 4, "softmax": 0.1}[unit] / inputs**0.5
            weights = self._random(index).normal(0, spread, (inputs, outputs))
            # Sigmoids give about a half, which would otherwise push each unit above them to one side.
            layers.append(
                Layer.of(unit, weights, -0.5 * weights.sum(axis=0) * (index > 0 and recipe.units == "sigmoid"))
            )
        network = Network(self._device, layers)
        stage = tuner(network, examples, recipe.tuning, (recipe.seed, len(layers)))
        position = run.finish(stage, "fine-tuning", recipe.epochs, judge=valid and network.judge(valid))
        return network.layers(), position
