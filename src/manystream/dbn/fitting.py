"""Stack Boltzmann machines one on another, put a softmax on top, and fine-tune the whole."""

from collections.abc import Sequence

import numpy as np

from manystream.dbn.boltzmann import ContrastiveDivergence, Machine
from manystream.dbn.layers import Layer
from manystream.dbn.network import Network
from manystream.dbn.recipe import Recipe
from manystream.dbn.run import Run
from manystream.dbn.schedule import Position
from manystream.dbn.steps import Examples, Steps
from manystream.dbn.tuning import fine_tuning_stage
from manystream.kernels import padded
from manystream.kernels.devices import Device

_PRETRAINING_TIME_SHARE = 0.2  # of a time limit, at most
_MIN_IMAGES_TO_CHOOSE_BY = 500
_MEAN_SAMPLE_SIZE = 1024
_INITIAL_GAINS = {"relu": 2**0.5, "sigmoid": 4, "softmax": 0.1}  # a random weight's deviation, times √inputs
_WEIGHT_STREAM = 2**41  # keeps the random key of a layer's weights apart from those of its shuffles and noise


def _input_means(device: Device, examples: Examples, below: list[Layer], inputs: int) -> np.ndarray:
    """Return the mean of each input of the machine above the layers `below`, over a sample of the examples."""
    network = Network(device, below) if below else None
    count = len(examples.targets)
    stride = -(-count // _MEAN_SAMPLE_SIZE)
    rows = np.arange(0, count, stride)

    def sum_inputs(steps: Steps) -> None:
        values = network.forward(steps.inputs, network.pack())[-1] if network else steps.inputs
        device.matmul.sum_columns(values, steps.result)

    one_batch = Steps(device, examples, len(rows), sum_inputs, result_size=padded(inputs))
    (sums,) = one_batch.run(rows, seeds=np.zeros(1, int))
    return sums[:inputs] / len(rows)


class Fitting:
    """Trains a network by a recipe. `layers` are those whose pre-training is over."""

    def __init__(self, device: Device, recipe: Recipe, inputs: int, classes: int, layers: Sequence[Layer] = ()) -> None:
        self.layers = list(layers)
        self._device = device
        self._recipe = recipe
        self._sizes = [inputs, *recipe.hidden, classes]

    def pretrain(self, run: Run, examples: Examples) -> None:
        """Train each hidden layer that is not yet in `layers` as a Boltzmann machine, from the bottom up."""
        recipe = self._recipe
        if not recipe.pretrain_epochs:
            return
        depth = len(recipe.hidden)
        for index in range(len(self.layers), depth):
            visible = recipe.visible if index == 0 else recipe.units
            means = _input_means(self._device, examples, self.layers, self._sizes[index])
            machine = Machine.initial(visible, recipe.units, means, recipe.hidden[index], self._random(index))
            rule = recipe.rule_for(visible)
            stage = ContrastiveDivergence(self._device, machine, rule, examples, self.layers, key=(recipe.seed, index))
            run.finish(stage, f"layer {index + 1}", recipe.pretrain_epochs, time_share=_PRETRAINING_TIME_SHARE / depth)
            self.layers.append(stage.machine().layer)

    def fine_tune(
        self, run: Run, examples: Examples, valid: Examples | None, labels: int | None = None
    ) -> tuple[list[Layer], Position]:
        """Add the missing layers with random weights, and train them all. Return them and the stage's last position.

        Validation chooses among the first `labels` outputs.
        """
        recipe = self._recipe
        depth = len(recipe.hidden) + 1
        layers = self.layers + [self._random_layer(index) for index in range(len(self.layers), depth)]
        network = Network(self._device, layers)
        stage = fine_tuning_stage(network, examples, recipe.tuning, key=(recipe.seed, len(layers)))
        validate = None if valid is None else network.validator(valid, labels)
        # The best of many tries on a few images is luck, and its error rate would flatter.
        best_from = 1.0 if valid is not None and len(valid.targets) < _MIN_IMAGES_TO_CHOOSE_BY else 0.0
        position = run.finish(stage, "fine-tuning", recipe.epochs, validate=validate, best_from=best_from)
        return network.layers(), position

    def _random(self, index: int) -> np.random.Generator:
        """Return the generator for the first weights of a layer."""
        return np.random.default_rng([self._recipe.seed, index, _WEIGHT_STREAM])

    def _random_layer(self, index: int) -> Layer:
        recipe = self._recipe
        inputs, outputs = self._sizes[index : index + 2]
        unit = "softmax" if index == len(recipe.hidden) else recipe.units
        weights = self._random(index).normal(0, _INITIAL_GAINS[unit] / inputs**0.5, (inputs, outputs))
        # Sigmoids give about a half, which without this bias would push each unit above them to one side.
        mean_input = 0.5 if index > 0 and recipe.units == "sigmoid" else 0.0
        return Layer.of(unit, weights, -mean_input * weights.sum(axis=0))
