"""The driver's plan for training a language model: its vocabulary, shape and recipe, and how the workers divide it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from manystream.cluster import gpus, lm_files, part, storage
from manystream.cluster.checkpoints import PartFile
from manystream.cluster.job import Job
from manystream.cluster.learner import Division
from manystream.cluster.run_folder import RunFolders, RunRecord
from manystream.cluster.word_counts import WordCounts
from manystream.lm import trainer
from manystream.lm.rnn.classes import class_bounds
from manystream.lm.rnn.config import ModelConfig, Shapes
from manystream.lm.rnn.learner import Recipe
from manystream.lm.rnn.storage import StoredModel
from manystream.lm.text import data
from manystream.lm.text.corpus import with_unknown_id
from manystream.lm.text.tokenizer import Tokenizer
from manystream.lm.text.vocabulary import Vocabulary
from manystream.lm.training.growth import with_new_words
from manystream.lm.training.planning import Planner
from manystream.lm.training.schedule import Schedule
from manystream.runtime.checkpoints import resuming
from manystream.runtime.errors import InputError, OptionError
from manystream.runtime.wording import counted

if TYPE_CHECKING:
    from pyspark import Broadcast

_DEFAULT_MERGE_EVERY = 20
_DEFAULT_WORKER_GIGABYTES = 4
_FLOAT_BYTES = 4
_ARRAYS_PER_TABLE = 3  # the weights, the best ones, and those of the last merge
_ARRAYS_PER_LAYER = 7  # those, a gradient, Adam's two moments and the block momentum


class Request(NamedTuple):
    """What the user has asked for, and where the run keeps its files."""

    options: dict[str, Any]  # those of `lm.train`
    cluster_options: dict[str, Any]
    folders: RunFolders
    resumed: RunRecord | None  # the record of the run that this one continues
    scratch: str  # a temporary folder on the driver
    has_validation_text: bool


class Plan(NamedTuple):
    """All that the driver decides before training. Every worker gets a copy."""

    vocabulary: Broadcast[Vocabulary]  # the numbering of the shards, before words are sorted into classes
    counts: Broadcast[np.ndarray]  # of those words in the text
    tokenizer: Tokenizer
    config: ModelConfig
    recipe: Recipe
    schedule: Schedule
    division: Division
    folders: RunFolders
    options: dict[str, Any]
    tokens: int  # to train on in an epoch
    held_out: int  # tokens of the training text to validate on
    preparation_seconds: float = 0  # that the call had taken before the workers began

    @property
    def streams_per_copy(self) -> int:
        return max(1, self.recipe.streams // self.division.copies)

    @property
    def window_tokens(self) -> int:
        """The number of tokens in one step of all copies together."""
        return self.streams_per_copy * self.division.copies * self.recipe.bptt

    def describe(self) -> str:
        """Return the lines that are printed before training."""
        recipe = self.recipe
        workers = self.division.copies * self.division.parts
        epochs = self.schedule.planned_tokens / self.tokens
        return (
            f"text:     {self.tokenizer.describe()}\n"
            f"          {counted(self.tokens, 'token')}, "
            f"a vocabulary of {len(self.vocabulary.value):,} {self.tokenizer.unit_name}\n"
            f"model:    {self.config.describe()}\n"
            f"training: {counted(recipe.streams, 'stream')} of {counted(recipe.bptt, 'step')}, "
            f"dropout {recipe.dropout:g}, up to {counted(epochs, 'epoch')}\n"
            f"workers:  {workers} ({self.options['device']}): {describe_division(self.division)}"
        )


def describe_division(division: Division) -> str:
    """Return a phrase such as "2 copies of the model in 3 tensor-parallel parts, merged every 20 steps"."""
    phrase = f"{counted(division.copies, 'copy', 'copies')} of the model"
    if division.parts > 1:
        phrase += f" in {division.parts} tensor-parallel parts"
    if division.takes_local_steps:
        phrase += f", merged every {division.merge_every} steps"
    elif division.copies > 1:
        phrase += ", synchronous data parallel"
    return phrase


def make_plan(
    job: Job, request: Request, word_counts: WordCounts, base: StoredModel | None, tokenizer: Tokenizer, text_name: str
) -> Plan:
    """Plan a run, and record it in the durable folder.

    `base` is --init's model, or a model with no weights that has the shape and vocabulary of the resumed run.
    """
    options = request.options
    resumed = request.resumed
    if resumed and resumed.get("checksum") != word_counts.checksum:
        with resuming(request.folders.durable.uri):
            raise InputError(f"{text_name}: the text is not the checkpoint's; give the same")
    if base is None:
        limits = _with_local_word_list(request)
        vocabulary = data.vocabulary_of(word_counts.words, word_counts.counts, tokenizer, limits, text_name)
    else:
        if base.weights:
            base = with_new_words(base, word_counts.words, word_counts.counts, _with_local_word_list(request))
        vocabulary = base.vocabulary
    word_ids = with_unknown_id(vocabulary.codes(word_counts.words), vocabulary)
    counts = np.bincount(word_ids, word_counts.counts, len(vocabulary))
    held_out = _held_out_size(request, word_counts.tokens, len(vocabulary))
    tokens = word_counts.tokens - held_out

    device = gpus.choose_device(job.setting, options)
    threads = int(job.setting("spark.task.cpus", "1"))
    planner = partial(Planner, options | {"ngram_vectors": 0}, device, threads, tokens, len(vocabulary))
    config = base.config if base else planner(copies=job.workers).model(tokenizer)
    with_classes = vocabulary
    if config.output == "class" and not base:  # worker 0 makes the real classes; dividing needs only their number
        bounds = class_bounds(vocabulary.counts, planner().classes)
        with_classes = Vocabulary(vocabulary.words, vocabulary.counts, bounds)
    division = choose_division(job.workers, config, with_classes, request.cluster_options)
    recipe = Recipe(**resumed["recipe"]) if resumed else planner(copies=division.copies).recipe(config)

    _record_run(request, config, recipe, word_counts.checksum)
    if base and base.weights:  # the workers find --init's model as a checkpoint of step 0
        request.folders.publish(lm_files.part_file(base.weights), PartFile(step=0, part=0, parts=1).name)
        lm_files.save_vocabulary(request.folders, vocabulary, tokenizer)
    return Plan(
        vocabulary=job.context.broadcast(Vocabulary(vocabulary.words, vocabulary.counts)),
        counts=job.context.broadcast(counts),
        tokenizer=tokenizer,
        config=config,
        recipe=recipe,
        schedule=trainer.first_schedule(options.get("epochs", recipe.epochs) * tokens, options),
        division=division,
        folders=request.folders,
        options=options | {"device": device},
        tokens=tokens,
        held_out=held_out,
    )


def _with_local_word_list(request: Request) -> dict[str, Any]:
    """Return the options, with --vocab's file fetched to the driver."""
    options = dict(request.options)
    if "vocab" in options:
        options["vocab"] = storage.fetch(storage.absolute(options["vocab"]), request.scratch)
    return options


def _held_out_size(request: Request, tokens: int, vocabulary_size: int) -> int:
    if request.has_validation_text:
        return 0
    has_classes = request.options.get("output", "class") == "class"
    return data.held_out_size(tokens, 1 if has_classes else vocabulary_size)


def _record_run(request: Request, config: ModelConfig, recipe: Recipe, checksum: int) -> None:
    record = {
        "options": trainer.storable(request.options),
        "config": asdict(config),
        "recipe": asdict(recipe),
        "checksum": checksum,
    }
    request.folders.begin(record, afresh=not request.resumed)


def _element_count(shapes: Shapes) -> int:
    return sum(math.prod(shape) for shape in shapes.values())


def _training_bytes(config: ModelConfig, vocabulary: Vocabulary) -> int:
    """Return the memory that one whole copy of a model needs for training."""
    table_weights = _element_count(config.table_shapes(len(vocabulary), vocabulary.class_count))
    layer_weights = _element_count(config.layer_shapes(config.hidden))
    return _FLOAT_BYTES * (_ARRAYS_PER_TABLE * table_weights + _ARRAYS_PER_LAYER * layer_weights)


def _block_momentum(copies: int, options: Mapping[str, Any]) -> float:
    return options.get("block_momentum", 1 - 1 / copies)


def with_workers(division: Division, workers: int, options: Mapping[str, Any]) -> Division:
    """Return a division into the same parts, with as many copies as these workers hold."""
    copies = workers // division.parts
    return division._replace(copies=copies, block_momentum=_block_momentum(copies, options))


def choose_division(workers: int, config: ModelConfig, vocabulary: Vocabulary, options: Mapping[str, Any]) -> Division:
    """Divide the workers into data-parallel copies of the model, each of some tensor-parallel parts.

    Parts exchange activations at every time step, so by default there are no more of them than memory demands.
    """
    max_parts = min(workers, part.most_parts(config, vocabulary))
    possible = [parts for parts in range(1, max_parts + 1) if workers % parts == 0]
    needed_bytes = _training_bytes(config, vocabulary)
    worker_bytes = 1e9 * options.get("worker_memory", _DEFAULT_WORKER_GIGABYTES)
    fitting = [parts for parts in possible if needed_bytes <= parts * worker_bytes]
    parts = options.get("parts", fitting[0] if fitting else possible[-1])
    if parts > 1 and config.cell not in part.TENSOR_PARALLEL_CELLS:
        raise OptionError(f"--cell {config.cell} does not support tensor parallelism; leave out --parts")
    if parts not in possible:
        raise OptionError(
            f"--parts {parts} does not suit {counted(workers, 'worker')} and this model; choose one of {possible}"
        )
    return Division(
        copies=workers // parts,
        parts=parts,
        merge_every=options.get("merge_every", _DEFAULT_MERGE_EVERY),
        block_momentum=_block_momentum(workers // parts, options),
        wire=options.get("wire", "fp32"),
    )
