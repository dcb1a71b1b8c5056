"""The training loop, with its checkpoints."""

import time
import zlib
from collections.abc import Callable
from dataclasses import astuple, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from manystream.crf.decoding import Decoder
from manystream.crf.evaluation import Evaluation
from manystream.crf.held_out import HeldOut
from manystream.crf.layout import Layout
from manystream.crf.parameters import CHECKPOINT, VERSIONS, Parameters
from manystream.crf.placement import Plan, batch_problem, make_optimiser, optimiser_bytes
from manystream.crf.recipe import Recipe
from manystream.kernels.devices import CpuDevice
from manystream.kernels.nested import map_arrays
from manystream.optim.base import Iteration
from manystream.runtime.checkpoint_timer import CheckpointTimer
from manystream.runtime.checkpoints import check_numbers, save_checkpoint
from manystream.runtime.devices import host_memory
from manystream.runtime.errors import DeviceError, InputError
from manystream.runtime.modelfile import ModelFile, translate_read_errors

SMALLER = "use --layout seen, raise --min-count, or drop some templates"
CHECKPOINT_SECONDS = 30


class Step(NamedTuple):
    number: int
    iteration: Iteration
    seconds: float
    evaluation: Evaluation | None  # of the development set
    path: np.ndarray | None  # and its labels


def identity_of(layout: Layout, recipe: Recipe) -> int:
    """Of all that must be the same for a run to continue. When to stop may differ."""
    settings = astuple(replace(recipe, max_iterations=0, stopping=None))  # type: ignore[arg-type]
    checksums = [zlib.crc32(repr(settings).encode())]
    map_arrays(lambda array: checksums.append(zlib.crc32(array.tobytes())), layout.sequences)
    return zlib.crc32(np.array([*checksums, layout.parameters.size]).tobytes())


class Run:
    def __init__(self, layout: Layout, recipe: Recipe, where: Plan, threads: int, valid: HeldOut | None = None) -> None:
        needed = optimiser_bytes(len(layout.scale), layout.sequences, recipe)
        if where.placement != "gpu" and needed > host_memory():
            raise DeviceError(f"{layout.features:,} weights need {needed / 1e9:.1f} GB, which is too much; {SMALLER}")
        self._layout, self._recipe, self._threads, self._valid = layout, recipe, threads, valid
        self._optimiser = make_optimiser(layout, recipe, where, threads)
        self.history: list[Iteration] = []

    def _weights(self) -> np.ndarray:
        return self._optimiser.device.get(self._optimiser.weights())

    def _identity(self) -> int:
        return identity_of(self._layout, self._recipe)

    def checkpoint(self) -> ModelFile:
        optimiser = self._optimiser
        file = replace(self._layout.parameters, weights=self._weights()).as_file(CHECKPOINT)
        file.header |= {"identity": self._identity(), "history": self.history, "optimiser": optimiser.numbers}
        file.arrays |= {f"optimiser/{name}": optimiser.device.get(array) for name, array in optimiser.arrays.items()}
        return file

    def save(self, path: Path) -> None:
        save_checkpoint(self.checkpoint(), path)

    def resume(self, path: Path) -> None:
        with translate_read_errors(path):
            file = ModelFile.load(path, {CHECKPOINT: VERSIONS[CHECKPOINT]})
            if file.header["identity"] != self._identity():
                raise InputError(
                    f"{path}: was made with other data or options; repeat those, or start from its weights with --init"
                )
            arrays = {name.removeprefix("optimiser/"): array for name, array in file.arrays.items()}
            self._optimiser.restore(file.header["optimiser"], arrays)
            for row in file.header["history"]:
                check_numbers(row, Iteration(0.0, 0.0, 0), "the history")
            self.history = [Iteration(*row) for row in file.header["history"]]

    def finish(self, tell: Callable[[Step], None], timer: CheckpointTimer | None = None) -> Parameters:
        recipe, history = self._recipe, self.history
        timer = timer or CheckpointTimer(None, None, CHECKPOINT_SECONDS)
        with timer.handling_signals():
            while len(history) < recipe.max_iterations and not (history and recipe.stopping.reached(history)):
                started = time.monotonic()
                if (iteration := self._optimiser.step()) is None:
                    break
                history.append(iteration)
                scores = self._valid.score(self.decoder()) if self._valid else (None, None)
                tell(Step(len(history), iteration, time.monotonic() - started, *scores))
                timer.after_step(self.save)
        parameters = replace(self._layout.parameters, weights=self._weights())
        del self._optimiser
        parameters.summary = {
            "algorithm": recipe.algorithm,
            "l1": recipe.l1,
            "l2": recipe.l2,
            "iterations": len(history),
            "objective": self._objective(parameters),
            "features": self._layout.features,
        }
        return parameters.compacted()

    def decoder(self) -> Decoder:
        weights = self._weights()
        return Decoder([CpuDevice(self._threads)], self._layout.parameters, lambda _: weights)

    def _objective(self, parameters: Parameters) -> float:
        """What an online pass reports is not that of the weights it ends with."""
        if self.history and not self._recipe.is_online:
            return self.history[-1].objective
        problem = batch_problem(
            self._layout._replace(parameters=parameters), self._recipe, Plan("cpu"), CpuDevice(self._threads)
        )
        weights, (l1, l2) = parameters.weights, problem.penalty
        return problem.add_gradient() + float(
            l1 * np.abs(weights).sum(dtype=float) + l2 * np.square(weights).sum(dtype=float)
        )
