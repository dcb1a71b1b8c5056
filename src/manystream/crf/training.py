"""Train a CRF: read the data, choose the settings that were left open, run the optimiser, and save the model."""

import os
import time
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias, Unpack

from manystream.crf.data.source import Data
from manystream.crf.held_out import HeldOut
from manystream.crf.layout import Layout
from manystream.crf.loading import read_parameters
from manystream.crf.model import CRFModel
from manystream.crf.options import DECLARED, TrainOptions
from manystream.crf.parameters import Parameters
from manystream.crf.placement import Plan, check_device, choose_plan
from manystream.crf.recipe import Recipe, recipe_for
from manystream.crf.run import CHECKPOINT_SECONDS, OUT_OF_MEMORY_REMEDY, Run, Step
from manystream.crf.setup import set_up
from manystream.runtime.checkpoint_timer import CheckpointTimer
from manystream.runtime.checkpoints import checkpoint_path, checkpoint_to_resume, resuming, save_final
from manystream.runtime.devices import pick_threads, watching_memory
from manystream.runtime.families import CRF
from manystream.runtime.files import FilePath, check_readable
from manystream.runtime.options import validate_options
from manystream.runtime.outputs import check_outputs, check_writable
from manystream.runtime.progress import Progress
from manystream.runtime.wording import counted

_ITERATIONS_PER_REPORT = 10  # unless each is slow, or is validated

Measurements: TypeAlias = dict[int, dict[str, float]]  # the time and the validation scores, by iteration


@dataclass(frozen=True)
class TrainingResult:
    """A trained model, and how its training went."""

    model: CRFModel
    objective: float  # −Σ log p(labels | tokens) + l1 · Σ|w| + l2 · Σw²
    iterations: int
    features: int  # the number of weights trained
    seconds: float
    history: list[dict[str, float]]  # a row for each iteration


def train(
    data: Data,
    path: FilePath | None = None,
    *,
    labels: Iterable[Sequence[str]] | None = None,
    template: FilePath | Sequence[str] | None = None,
    weights: FilePath | Iterable[float] | None = None,
    valid: Data | None = None,
    valid_labels: Iterable[Sequence[str]] | None = None,
    verbose: bool = False,
    **options: Unpack[TrainOptions],
) -> TrainingResult:
    """Train on a file, or on sequences and their `labels`, and save the model at `path` if there is one.

    With a `task`, the data may also be a corpus's lines, JSON records, or lists of words.
    `template` is a file or its lines, and `weights` a number for each sequence or a file of them. `valid` is scored
    after each iteration. With a `path`, a checkpoint is kept beside it until training ends.
    """
    started = time.monotonic()
    settings = validate_options(DECLARED, options)
    threads = pick_threads(settings.get("threads"))
    input_files = [value for value in (data, template, weights, valid) if isinstance(value, str | os.PathLike)]
    for input_file in input_files:
        check_readable(input_file)
    check_outputs([path], input_files, CRF)
    check_device(settings, recipe_for(settings, has_attributes=False, layout="all"))

    with Progress(verbose) as progress, watching_memory(OUT_OF_MEMORY_REMEDY):
        checkpoint = checkpoint_to_resume(path, CRF, settings.get("resume"), progress)
        segmenter = _segmenter_in(checkpoint)
        with progress.explaining_delay("reading the data; the first run on a machine also compiles kernels"):
            layout, recipe, held_out = set_up(
                settings, threads, progress, data, labels, template, weights, valid, valid_labels, segmenter
            )
            if path is not None:
                check_writable(path, layout.parameters.weights.nbytes, CRF)
            plan = choose_plan(settings, layout, recipe, threads)
            run = Run(layout, recipe, plan, threads, held_out)
        announce(progress, layout, recipe, plan, threads, held_out)
        if checkpoint:
            with resuming(checkpoint):
                run.resume(checkpoint)
            progress.say(f"resuming at iteration {len(run.history)}")

        measurements: Measurements = {}
        timer = CheckpointTimer(checkpoint_path(path), settings.get("checkpoint_every"), CHECKPOINT_SECONDS)
        parameters = run.finish(lambda step: tell(progress, step, measurements), timer)
        if path is not None:
            save_final(parameters.as_file(), path)
    return result_of(CRFModel(parameters, threads=threads), time.monotonic() - started, history_of(run, measurements))


def _segmenter_in(checkpoint: Path | None) -> Parameters | None:
    """Return the finished first stage of a model of tags, so that a resumed run need not train it again."""
    if checkpoint is None:
        return None
    with resuming(checkpoint):
        return read_parameters(checkpoint)[0].segmenter


def announce(
    progress: Progress, layout: Layout, recipe: Recipe, plan: Plan, threads: int, valid: HeldOut | None
) -> None:
    """Report the sizes of the data and of the model, and how it will be trained."""
    sizes = [
        counted(layout.sequences.size, "sequence"),
        counted(layout.sequences.tokens.height, "token"),
        counted(len(layout.parameters.labels), "label"),
        counted(len(layout.parameters.attributes), "attribute"),
        counted(layout.features, "weight"),
    ]
    progress.say(f"{', '.join(sizes)} (layout {'all' if recipe.all_states else 'seen'})")
    penalty = "" if recipe.rule else f", l1 {recipe.l1:g}, l2 {recipe.l2:g}"
    threads_used = 1 if recipe.is_online else threads
    progress.say(f"{recipe.algorithm}{penalty}; placement {plan.placement}, threads {threads_used}")
    if valid and valid.warning:
        warnings.warn(valid.warning, stacklevel=3)


def tell(progress: Progress, step: Step, measurements: Measurements) -> None:
    """Add an iteration to `measurements`, and report it if that is due."""
    measurements[step.number] = {"seconds": step.seconds}
    line = f"iteration {step.number:4}  objective {step.iteration.objective:.8g}"
    if step.evaluation:
        measurements[step.number] |= {"valid_accuracy": step.evaluation.accuracy, "valid_f1": step.evaluation.f1}
        line += f"  valid accuracy {step.evaluation.accuracy:.4f}  F1 {step.evaluation.f1:.4f}"
    if step.evaluation or step.number % _ITERATIONS_PER_REPORT == 0 or step.seconds > 1:
        progress.say(line)


def history_of(run: Run, measurements: Measurements) -> list[dict[str, float]]:
    """Return `TrainingResult.history`. Iterations from before a resumed checkpoint have no measurements."""
    history = []
    for number, iteration in enumerate(run.history, 1):
        row = {"iteration": number, "objective": iteration.objective, "active": iteration.active}
        history.append(row | measurements.get(number, {}))
    return history


def result_of(model: CRFModel, seconds: float, history: list[dict[str, float]]) -> TrainingResult:
    """Return the result for a model that has just been trained."""
    summary = model._parameters.summary
    return TrainingResult(model, summary["objective"], summary["iterations"], summary["features"], seconds, history)
