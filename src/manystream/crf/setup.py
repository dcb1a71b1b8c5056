"""Read the inputs of training, and choose the settings that were left open."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from manystream.crf import task_templates
from manystream.crf.data.files import FileSource
from manystream.crf.data.source import Data, Source, open_source
from manystream.crf.held_out import HeldOut
from manystream.crf.layout import Layout
from manystream.crf.loading import read_parameters
from manystream.crf.options import CORPUS_FORMATS
from manystream.crf.parameters import Parameters
from manystream.crf.placement import Plan, optimiser_bytes
from manystream.crf.preparation import Prepared, prepare, read_templates
from manystream.crf.recipe import Recipe, recipe_for
from manystream.crf.run import Run
from manystream.crf.templates import Templates
from manystream.crf.text.corpora import Corpus, corpus_in, read_corpus
from manystream.crf.text.labelling import CorpusSource
from manystream.runtime.devices import host_memory
from manystream.runtime.errors import OptionError
from manystream.runtime.files import FilePath
from manystream.runtime.progress import Progress

_MAX_MEMORY_SHARE = 0.6  # if the optimiser would need more with the layout "all", the default is "seen"
# These were chosen on a tenth of the training paragraphs of People's Daily.
_TASK_DEFAULTS: dict[str, dict[str, Any]] = {
    "words": {"l2": 0.1, "tolerance": 3e-3},
    "tags": {"l2": 0.1, "tolerance": 3e-3, "layout": "seen", "transitions": "all"},
    "entities": {"l2": 0.02, "tolerance": 1e-2, "layout": "seen", "transitions": "all"},
}
_FIRST_STAGE_OPTIONS = ("max_iterations", "tolerance")  # those that also shape the segmenter of a model of tags

Weights = FilePath | Iterable[float] | None


class Setup(NamedTuple):
    """An untrained model with its data, how to train it, and the validation set."""

    layout: Layout
    recipe: Recipe
    held_out: HeldOut | None


def _read_templates(
    options: Mapping[str, Any], template: FilePath | Sequence[str] | None, start: Parameters | None
) -> Templates | None:
    """Return the given templates, or else those of the model that training starts from."""
    if template is None:
        return start.templates if start else None
    templates = read_templates(template, options.get("encoding", "utf-8"))
    if start and not start.templates:
        raise OptionError(f"{os.fspath(options['init'])} takes attributes, and no template; leave --template out")
    return templates


def _choose_task(options: Mapping[str, Any], start: Parameters | None) -> str | None:
    task = options.get("task")
    if start is None:
        return task
    if task is not None and task != start.task:
        found = f"finds {start.task}" if start.task else "has no task"
        raise OptionError(f"{os.fspath(options['init'])} {found}, so it cannot learn --task {task}; leave --init out")
    return start.task


def _choose_recipe(options: Mapping[str, Any], prepared: Prepared, task: str | None) -> Recipe:
    """Return the recipe for this data. Unless a layout is given, "all" gives way to "seen" if memory is short."""
    has_attributes = prepared.templates is None
    defaults = {"layout": "seen" if has_attributes else "all"} | _TASK_DEFAULTS.get(task or "", {})
    layout = options.get("layout", defaults["layout"])
    recipe = recipe_for(options, has_attributes, layout)
    if not recipe.l2:  # as for a rule, or with --l1
        defaults.pop("l2", None)
    if task:
        recipe = recipe_for({**defaults, **options}, has_attributes, layout)
    if "layout" in options or not recipe.all_states:
        return recipe
    attribute_count = len(prepared.attributes)
    if recipe.min_count > 1:
        attribute_count = int((np.bincount(prepared.sequences.tokens.ids) >= recipe.min_count).sum())
    needed_bytes = optimiser_bytes(attribute_count * len(prepared.labels), prepared.sequences, recipe)
    if needed_bytes > _MAX_MEMORY_SHARE * host_memory():
        return replace(recipe, all_states=False)
    return recipe


def _lay_out(prepared: Prepared, options: Mapping[str, Any], task: str | None) -> tuple[Layout, Recipe]:
    recipe = _choose_recipe(options, prepared, task)
    layout = prepared.lay_out(recipe)
    layout.parameters.task = task
    return layout, recipe


def _templates_for(task: str, source: CorpusSource, given: Templates | None) -> Templates:
    if task == "words":
        templates = task_templates.for_cutting()
        if given and given.lines != templates.lines:
            raise OptionError("--task words has templates of its own; leave --template out, or give data in columns")
        return templates
    built_in = task_templates.for_words if task == "tags" else task_templates.for_entities
    return given or built_in(source.is_unspaced)


def _train_segmenter(
    corpus: Corpus, options: Mapping[str, Any], start: Parameters | None, threads: int, progress: Progress
) -> Parameters:
    """Return the model that cuts text into words for a model of tags. It is the quicker of the two to train."""
    prepared = prepare(CorpusSource(corpus, "words"), task_templates.for_cutting(), None, start and start.segmenter)
    own_options = {name: options[name] for name in _FIRST_STAGE_OPTIONS if name in options}
    layout, recipe = _lay_out(prepared, own_options, "words")
    progress.say("learning to cut the text into words; the tags come next")
    return Run(layout, recipe, Plan("cpu"), threads).finish(lambda step: None)


def set_up(
    options: Mapping[str, Any],
    threads: int,
    progress: Progress,
    data: Data,
    labels: Iterable[Sequence[str]] | None = None,
    template: FilePath | Sequence[str] | None = None,
    weights: Weights = None,
    valid: Data | None = None,
    valid_labels: Iterable[Sequence[str]] | None = None,
    segmenter: Parameters | None = None,
) -> Setup:
    """Read the inputs of `train`. For the task "tags", also train the segmenter, unless one is given."""
    format = options.get("format", "auto")
    encoding = options.get("encoding", "utf-8")
    start = read_parameters(options["init"], encoding)[0] if "init" in options else None
    templates = _read_templates(options, template, start)
    task = _choose_task(options, start)
    label_column = options.get("label_column", start.label_column if start else "upos")

    source: Source
    corpus = None
    if task:
        corpus = read_corpus(data, labels, task, format, encoding, label_column)
    else:
        needs_attributes = None  # the data decides, unless templates or a starting model do
        if start or (templates and format not in CORPUS_FORMATS):
            needs_attributes = templates is None
        source = open_source(data, labels, format, encoding, label_column, needs_attributes)
        if isinstance(source, FileSource) and source.is_corpus:
            corpus = corpus_in(source, None)
    note = ""
    if corpus:
        task = corpus.task
        source = CorpusSource(corpus, task)
        templates = _templates_for(task, source, templates)
        note = f"; learning to find {task} in raw text"
    elif not (templates or source.has_attributes):
        note = " with the built-in template"

    prepared = prepare(source, templates, weights, start)
    layout, recipe = _lay_out(prepared, options, task)
    layout.parameters.label_column = label_column

    held_out = None
    if valid is not None:
        valid_source: Source
        if task:
            valid_source = CorpusSource(read_corpus(valid, valid_labels, task, format, encoding, label_column), task)
        else:
            valid_source = open_source(valid, valid_labels, format, encoding, label_column, source.has_attributes)
        held_out = HeldOut(valid_source, layout.parameters, threads)

    progress.say(f"{source.name}: read as {source.format}{note}")
    if prepared.warning:
        warnings.warn(prepared.warning, stacklevel=3)
    if corpus and task == "tags":
        layout.parameters.segmenter = segmenter or _train_segmenter(corpus, options, start, threads, progress)
    return Setup(layout, recipe, held_out)
