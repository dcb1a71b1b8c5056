"""The training loop, with its checkpoints."""

import time
import zlib
from collections.abc import Callable
from dataclasses import asdict, replace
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

OUT_OF_MEMORY_REMEDY = "use --layout seen, raise --min-count, or drop some templates"  # the remedy for a lack of memory
CHECKPOINT_SECONDS = 30


class Step(NamedTuple):
    """The report of one iteration."""

    number: int  # from 1
    iteration: Iteration
    seconds: float
    evaluation: Evaluation | None  # on the validation set, if there is one
    path: np.ndarray | None  # the labels predicted for that set


def checksum_of(layout: Layout, recipe: Recipe) -> int:
    """Return a checksum of all that must be the same for a run to continue. When to stop may differ."""
    settings = asdict(recipe) | {"max_iterations": 0, "stopping": None}
    checksums = [zlib.crc32(repr(tuple(settings.values())).encode())]
    map_arrays(lambda array: checksums.append(zlib.crc32(array.tobytes())), layout.sequences)
    return zlib.crc32(np.array([*checksums, layout.parameters.size]).tobytes())


class Run:
    """One training run. It may first `resume` from a checkpoint, and then `finish` does the iterations."""

    def __init__(self, layout: Layout, recipe: Recipe, plan: Plan, threads: int, valid: HeldOut | None = None) -> None:
        needed_bytes = optimiser_bytes(len(layout.scale), layout.sequences, recipe)
        if plan.placement != "gpu" and needed_bytes > host_memory():
            raise DeviceError(
                f"{layout.features:,} weights need {needed_bytes / 1e9:.1f} GB, which is too much; "
                f"{OUT_OF_MEMORY_REMEDY}"
            )
        self._layout = layout
        self._recipe = recipe
        self._threads = threads
        self._valid = valid
        self._optimiser = make_optimiser(layout, recipe, plan, threads)
        self.history: list[Iteration] = []

    def _weights(self) -> np.ndarray:
        return self._optimiser.device.get(self._optimiser.weights())

    def _identity(self) -> int:
        return checksum_of(self._layout, self._recipe)

    def checkpoint(self) -> ModelFile:
        """Return the current model, together with all that the run needs to continue."""
        optimiser = self._optimiser
        file = replace(self._layout.parameters, weights=self._weights()).as_file(CHECKPOINT)
        file.header |= {"identity": self._identity(), "history": self.history, "optimiser": optimiser.numbers}
        file.arrays |= {f"optimiser/{name}": optimiser.device.get(array) for name, array in optimiser.arrays.items()}
        return file

    def save(self, path: Path) -> None:
        """Write a checkpoint."""
        save_checkpoint(self.checkpoint(), path)

    def resume(self, path: Path) -> None:
        """Take the optimiser's state and the history from a checkpoint of the same data and recipe."""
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

    def finish(self, report: Callable[[Step], None], timer: CheckpointTimer | None = None) -> Parameters:
        """Iterate until the recipe says to stop, and return the model. `timer` says when to save a checkpoint."""
        timer = timer or CheckpointTimer(None, None, CHECKPOINT_SECONDS)
        with timer.handling_signals():
            while not self._should_stop():
                step = self._iterate()
                if step is None:
                    break
                report(step)
                timer.after_step(self.save)
        return self._final_model()

    def decoder(self) -> Decoder:
        """Return a decoder on the CPU with the current weights."""
        weights = self._weights()
        return Decoder([CpuDevice(self._threads)], self._layout.parameters, lambda device: weights)

    def _should_stop(self) -> bool:
        if len(self.history) >= self._recipe.max_iterations:
            return True
        return bool(self.history) and self._recipe.stopping.reached(self.history)

    def _iterate(self) -> Step | None:
        """Do one iteration and validate its weights. Return None if the optimiser can improve no further."""
        started = time.monotonic()
        iteration = self._optimiser.step()
        if iteration is None:
            return None
        self.history.append(iteration)
        evaluation, path = self._valid.score(self.decoder()) if self._valid else (None, None)
        return Step(len(self.history), iteration, time.monotonic() - started, evaluation, path)

    def _final_model(self) -> Parameters:
        parameters = replace(self._layout.parameters, weights=self._weights())
        del self._optimiser  # the steps below need its memory
        parameters.summary = {
            "algorithm": self._recipe.algorithm,
            "l1": self._recipe.l1,
            "l2": self._recipe.l2,
            "iterations": len(self.history),
            "objective": self._objective(parameters),
            "features": self._layout.features,
        }
        return parameters.compacted()

    def _objective(self, parameters: Parameters) -> float:
        """Return the objective of the final weights. An online pass reports a loss of weights that kept changing."""
        recipe = self._recipe
        if self.history and not recipe.is_online:
            return self.history[-1].objective
        layout = self._layout._replace(parameters=parameters)
        loss = batch_problem(layout, recipe, Plan("cpu"), CpuDevice(self._threads)).add_gradient()
        weights = parameters.weights
        penalty = recipe.l1 * np.abs(weights).sum(dtype=float) + recipe.l2 * np.square(weights).sum(dtype=float)
        return loss + float(penalty)
