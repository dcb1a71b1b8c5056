"""Train a CRF: read the data, pick what was left open, run, and save."""

import os
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from manystream.crf.data.source import Data, open_source
from manystream.crf.held_out import HeldOut
from manystream.crf.layout import Layout
from manystream.crf.loading import read_parameters
from manystream.crf.model import CRFModel
from manystream.crf.options import DECLARED, TrainOptions
from manystream.crf.placement import Plan, check_device, choose_plan, optimiser_bytes
from manystream.crf.preparation import Prepared, prepare, read_templates
from manystream.crf.recipe import Recipe, recipe_for
from manystream.crf.run import CHECKPOINT_SECONDS, SMALLER, Run, Step
from manystream.runtime.checkpoint_timer import CheckpointTimer
from manystream.runtime.checkpoints import checkpoint_path, checkpoint_to_resume, resuming, save_final
from manystream.runtime.devices import host_memory, pick_threads, watching_memory
from manystream.runtime.errors import OptionError
from manystream.runtime.families import CRF
from manystream.runtime.files import FilePath, check_readable
from manystream.runtime.options import checked_against
from manystream.runtime.outputs import check_outputs, check_writable
from manystream.runtime.progress import Progress

_SHARE_OF_MEMORY = 0.6


@dataclass(frozen=True)
class TrainingResult:
    model: CRFModel
    objective: float  # −Σ log p(labels | tokens) + l1 · Σ|w| + l2 · Σw²
    iterations: int
    features: int  # weights trained
    seconds: float
    history: list[dict[str, float]]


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

    `template` is a file or its lines, and `weights` a number for each sequence or a file of them. `valid` is scored
    after each iteration. With a `path`, a checkpoint is kept beside it until training ends.
    """
    started, given = time.monotonic(), checked_against(DECLARED, options)
    threads = pick_threads(given.get("threads"))
    files = [name for name in (data, template, weights, valid) if isinstance(name, str | os.PathLike)]
    for name in files:
        check_readable(name)
    check_outputs([path], files, CRF)
    check_device(given, recipe_for(given, False, "all"))
    with Progress(verbose) as progress, watching_memory(SMALLER):
        earlier = checkpoint_to_resume(path, CRF, given.get("resume"), progress)
        with progress.explaining_delay("reading the data; the first run on a machine also compiles kernels"):
            layout, recipe, held_out = set_up(
                given, threads, progress, data, labels, template, weights, valid, valid_labels
            )
            if path is not None:
                check_writable(path, layout.parameters.weights.nbytes, CRF)
            where = choose_plan(given, layout, recipe, threads)
            run = Run(layout, recipe, where, threads, held_out)
        announce(progress, layout, recipe, where, threads, held_out)
        if earlier:
            with resuming(earlier):
                run.resume(earlier)
            progress.say(f"resuming at iteration {len(run.history)}")
        scores: dict[int, dict[str, float]] = {}
        checkpoint = checkpoint_path(path)
        timer = CheckpointTimer(checkpoint, given.get("checkpoint_every"), CHECKPOINT_SECONDS)
        parameters = run.finish(lambda step: tell(progress, step, scores), timer)
        if path is not None:
            save_final(parameters.as_file(), path)
    return result_of(CRFModel(parameters, threads=threads), time.monotonic() - started, history_of(run, scores))


def set_up(
    options: Mapping[str, Any], threads: int, progress: Progress, data: Data, labels: Any = None, template: Any = None,
    weights: Any = None, valid: Data | None = None, valid_labels: Any = None,
) -> tuple[Layout, Recipe, HeldOut | None]:  # fmt: skip
    encoding = options.get("encoding", "utf-8")
    start = read_parameters(options["init"], encoding)[0] if "init" in options else None
    templates = read_templates(template, encoding) if template is not None else start.templates if start else None
    if start and bool(templates) != bool(start.templates):
        raise OptionError(f"{os.fspath(options['init'])} takes attributes, and no template; leave --template out")
    column = options.get("label_column", start.label_column if start else "upos")
    how = options.get("format", "auto"), encoding, column
    source = open_source(data, labels, *how, False if templates else True if start else None)
    prepared = prepare(source, templates, weights, start)
    built_in = " with the built-in template" * (not templates and not source.has_attributes)
    recipe = _recipe(options, prepared)
    layout = prepared.lay_out(recipe)
    layout.parameters.label_column, held_out = column, None
    if valid is not None:
        held_out = HeldOut(open_source(valid, valid_labels, *how, source.has_attributes), layout.parameters, threads)
    progress.say(f"{source.name}: read as {source.format}{built_in}")
    if prepared.warning:
        warnings.warn(prepared.warning, stacklevel=3)
    return layout, recipe, held_out


def history_of(run: Run, scores: dict[int, dict[str, float]]) -> list[dict[str, float]]:
    return [
        {"iteration": number, "objective": row.objective, "active": row.active} | scores.get(number, {})
        for number, row in enumerate(run.history, 1)
    ]


def result_of(model: CRFModel, seconds: float, history: list[dict[str, float]]) -> TrainingResult:
    summary = model._parameters.summary
    return TrainingResult(model, summary["objective"], summary["iterations"], summary["features"], seconds, history)


def _recipe(options: Mapping[str, Any], prepared: Prepared) -> Recipe:
    has_attributes, ids = prepared.templates is None, prepared.sequences.tokens.ids
    recipe = recipe_for(options, has_attributes, options.get("layout", "seen" if has_attributes else "all"))
    kept = len(prepared.attributes) if recipe.min_count <= 1 else int((np.bincount(ids) >= recipe.min_count).sum())
    needed = optimiser_bytes(kept * len(prepared.labels), prepared.sequences, recipe)
    if "layout" not in options and needed > _SHARE_OF_MEMORY * host_memory():
        return replace(recipe, all_states=False)
    return recipe


def announce(
    progress: Progress, layout: Layout, recipe: Recipe, where: Plan, threads: int, valid: HeldOut | None
) -> None:
    parameters, sequences, _ = layout
    progress.say(
        f"{sequences.size:,} sequences, {sequences.tokens.height:,} tokens, {len(parameters.labels):,} labels, "
        f"{len(parameters.attributes):,} attributes, {layout.features:,} weights "
        f"(layout {'all' if recipe.all_states else 'seen'})"
    )
    penalty = "" if recipe.rule else f", l1 {recipe.l1:g}, l2 {recipe.l2:g}"
    progress.say(
        f"{recipe.algorithm}{penalty}; placement {where.placement}, threads {1 if recipe.is_online else threads}"
    )
    if valid and valid.warning:
        warnings.warn(valid.warning, stacklevel=3)


def tell(progress: Progress, step: Step, scores: dict[int, dict[str, float]]) -> None:
    line, scores[step.number] = (
        f"iteration {step.number:4}  objective {step.iteration.objective:.8g}",
        {"seconds": step.seconds},
    )
    if step.evaluation:
        scores[step.number] |= {"valid_accuracy": step.evaluation.accuracy, "valid_f1": step.evaluation.f1}
        line += f"  valid accuracy {step.evaluation.accuracy:.4f}  F1 {step.evaluation.f1:.4f}"
    if step.evaluation or step.number % 10 == 0 or step.seconds > 1:
        progress.say(line)
