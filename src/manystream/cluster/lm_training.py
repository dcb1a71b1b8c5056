"""The driver's side of training a language model. It sees a sample of the text, the vocabulary and the model."""

import math
import tempfile
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from manystream.cluster import options as cluster_options
from manystream.cluster import storage
from manystream.cluster.job import Job, plain_errors
from manystream.cluster.learner import Division
from manystream.cluster.lm_worker import PART, VERSIONS, Task, store_vocabulary, stored_vocabulary, train_part
from manystream.cluster.part import TENSOR_PARALLEL_CELLS, Part, most_parts
from manystream.cluster.text import Census, Dealing, Text, take_census
from manystream.cluster.tiers import RECORD, Piece, Places
from manystream.lm import trainer
from manystream.lm.model import LanguageModel
from manystream.lm.options import DECLARED, validate_train_options
from manystream.lm.rnn.classes import class_bounds
from manystream.lm.rnn.config import ModelConfig
from manystream.lm.rnn.learner import Recipe
from manystream.lm.rnn.storage import StoredModel
from manystream.lm.text import data
from manystream.lm.text.choosing import continued_tokenizer, new_tokenizer
from manystream.lm.text.corpus import with_unknown_id
from manystream.lm.text.tokenizer import Tokenizer
from manystream.lm.text.vocabulary import Vocabulary
from manystream.lm.training import planning
from manystream.lm.training.checkpoint import checked_recipe
from manystream.lm.training.growth import with_new_words
from manystream.lm.training.plot import draw_learning_curve
from manystream.runtime.checkpoints import resuming
from manystream.runtime.errors import InputError, OptionError, OutputError
from manystream.runtime.families import NETWORK
from manystream.runtime.files import FilePath
from manystream.runtime.modelfile import ModelFile, translate_read_errors
from manystream.runtime.plots import check_plot
from manystream.runtime.progress import Progress

_MERGE_EVERY = 20
_WORKER_GIGABYTES = 4


@dataclass(frozen=True)
class ClusterResult(trainer.TrainingResult):
    """Figures of traffic, time and memory are those of the busiest worker, since the last restart."""

    workers: int
    parts: int
    restarts: int
    rounds: int  # merges, or synchronous steps
    bytes_per_round: float
    waiting_per_round: float  # seconds
    checkpoint_seconds: float  # for which training stood still
    model_bytes: int  # weights and optimiser state
    peak_bytes: int  # of the whole process


def train_lm(
    spark: Any, text: Any, path: FilePath, *, valid: Any = None, verbose: bool = False, **options: Any
) -> ClusterResult:
    """As `lm.train`, on a SparkSession. The options are those of `lm.TrainOptions` and `ClusterOptions`.

    Text is a URI of a file, a folder or a pattern, a list of URIs, an RDD of sentences, or a DataFrame with one column
    of them. The model is saved at `path`. Every executor must reach `path`.checkpoints, a folder kept until the end.
    """
    started, path = time.monotonic(), storage.absolute(path)
    ours, given = cluster_options.split_options(options, cluster_options.DECLARED, DECLARED)
    given = planning.implied(given)
    if "plot" in given:
        check_plot(given["plot"])
    with Progress(verbose) as progress, tempfile.TemporaryDirectory() as scratch, plain_errors():
        places, earlier = Places.open(path, NETWORK, ours, given.get("resume"), progress)
        given = earlier_run(places, earlier, given) if earlier else given
        encoding = given.get("encoding", "utf-8")
        source, valid_source = Text(text, encoding), None if valid is None else Text(valid, encoding)
        if path in source.files | (valid_source.files if valid_source else {}):
            raise OutputError(f"{path}: this command already uses that file; choose another name")
        base = _base_model(places, earlier, given, scratch)
        job = Job(spark, ours, progress)
        tokenizer = _tokenizer(base, source, given)
        numbered = _kept(source.numbered(job.context, tokenizer, job.workers))
        try:
            census = take_census(numbered, given.get("max_vocab", data.DEFAULT_MAX_VOCABULARY))
            if not census.counts.any():
                raise InputError(f"{source.name}: holds no words; give text with one sentence a line")
            valid_blocks: Any = valid_source and valid_source.numbered(job.context, tokenizer, 1)
            if valid_source and valid_blocks.filter(lambda block: len(block[1])).isEmpty():
                raise InputError(f"{valid_source.name}: holds no words; give text with one sentence a line")
            task, held_out = _plan(
                job, census, base, earlier, places, ours, given, valid is None, source.name, tokenizer, scratch
            )
            _announce(progress, job, task)
            shards = Dealing(task.vocabulary, census.sizes, held_out, *task.division[:2]).shards(numbered, valid_blocks)
            del base, census
            results = job.run(shards, partial(train_part, task._replace(started=time.monotonic() - started)))
        finally:
            numbered.unpersist()
        first, model = results[0], _collect(task, results[0]["summary"], path, scratch)
    position, figures = first["position"], {name: max(r["figures"][name] for r in results) for name in first["figures"]}
    if "plot" in given:
        draw_learning_curve(position.history, model.config.describe(), given["plot"])
    rounds = max(1, figures["rounds"])
    return ClusterResult(
        LanguageModel(model, "cpu"), model.summary["valid_perplexity"], model.summary["valid_oov_rate"],
        first["tokens"] / position.learning_seconds, model.summary["epochs"], time.monotonic() - started,
        position.history, job.workers, task.division.parts, job.restarts, rounds, figures["bytes"] / rounds,
        figures["waiting_seconds"] / rounds,
        figures["checkpoint_seconds"], figures["model_bytes"], figures["peak_bytes"],
    )  # fmt: skip


def earlier_run(places: Places, record: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Return the options with which the recorded run goes on."""
    with resuming(places.durable.uri):
        with translate_read_errors(places.durable / RECORD):
            shape = asdict(ModelConfig(**record["config"])) | asdict(checked_recipe(record["recipe"]))
            earlier_options = validate_train_options(record["options"])
        return trainer.resumed_options(options, earlier_options, shape)


def _kept(blocks: Any) -> Any:
    from pyspark import StorageLevel

    return blocks.persist(StorageLevel.DISK_ONLY)


def _base_model(places: Places, earlier: Any, options: dict[str, Any], scratch: str) -> StoredModel | None:
    """Return --init's model, or with no weights that of the run that is resumed."""
    if earlier and "vocabulary" in places.durable.names():
        config = ModelConfig(**earlier["config"])
        vocabulary, tokenizer = stored_vocabulary(places, scratch, config.unit)
        return StoredModel(config, vocabulary, {}, {}, tokenizer)
    base = None
    if "init" in options:
        base = trainer.base_model(options | {"init": storage.fetched(storage.absolute(options["init"]), scratch)})
    if options.get("direct") or (base and (base.config.direct or base.config.imported)):
        raise OptionError("--spark trains neither direct weights nor rnnlm's models; train those on one machine")
    return base


def _tokenizer(base: StoredModel | None, text: Text, options: Mapping[str, Any]) -> Tokenizer:
    if base is None:
        return new_tokenizer(text.sample, options, text.name)
    return (
        continued_tokenizer(base.tokenizer, base.vocabulary, text.sample, options) if base.weights else base.tokenizer
    )


def _plan(
    job: Job, census: Census, base: StoredModel | None, earlier: Any, places: Places, ours: Mapping[str, Any],
    given: dict[str, Any], holds_out: bool, name: str, tokenizer: Tokenizer, scratch: str,
) -> tuple[Task, int]:  # fmt: skip
    """Also returns the number of tokens to hold out. Records the run in the durable folder."""
    total, checksum = sum(census.sizes), census.checksum
    if earlier and earlier.get("checksum") != checksum:
        with resuming(places.durable.uri):
            raise InputError(f"{name}: the text is not the checkpoint's; give the same")
    limits = dict(given)
    if "vocab" in given and (base is None or base.weights):
        limits["vocab"] = storage.fetched(storage.absolute(given["vocab"]), scratch)
    if base and base.weights:
        base = with_new_words(base, census.words, census.counts, limits)
    vocabulary = base.vocabulary if base else data.vocabulary_of(census.words, census.counts, tokenizer, limits, name)
    counts = np.bincount(with_unknown_id(vocabulary.codes(census.words), vocabulary), census.counts, len(vocabulary))
    held_out = holds_out * data.held_out_size(total, len(vocabulary) if given.get("output", "class") != "class" else 1)
    has_gpus = given.get("device", "auto") == "auto" and job.setting("spark.task.resource.gpu.amount")
    device, tokens = "cuda" if has_gpus or given.get("device") == "cuda" else "cpu", total - held_out
    planner = partial(
        planning.Planner, given, device, int(job.setting("spark.task.cpus", "1")), tokens, len(vocabulary)
    )
    config = base.config if base else planner(job.workers).model(tokenizer)
    shaped = vocabulary
    if config.output == "class" and not base:
        shaped = Vocabulary(vocabulary.words, vocabulary.counts, class_bounds(vocabulary.counts, planner().classes))
    division = _divide(job.workers, config, shaped, ours)
    recipe = Recipe(**earlier["recipe"]) if earlier else planner(division.copies).recipe(config)
    record = {"options": trainer.storable(given), "config": asdict(config), "recipe": asdict(recipe)}
    places.begin(record | {"checksum": checksum}, afresh=not earlier)
    if base and base.weights:
        places.publish(ModelFile(PART, VERSIONS[PART], {}, base.weights), str(Piece(0, 0, 1)))
        store_vocabulary(places, vocabulary, tokenizer)
    schedule = trainer.first_schedule(given.get("epochs", recipe.epochs) * tokens, given)
    shared = job.context.broadcast(Vocabulary(vocabulary.words, vocabulary.counts)), job.context.broadcast(counts)
    options = given | {"device": device}
    return Task(*shared, tokenizer, config, recipe, schedule, division, places, options, tokens, 0), held_out


def _divide(workers: int, config: ModelConfig, vocabulary: Vocabulary, options: Mapping[str, Any]) -> Division:
    """Parts exchange activations at every time step, so there are no more of them than memory demands."""
    tables = sum(map(math.prod, config.table_shapes(len(vocabulary), vocabulary.class_count).values()))
    # The weights, the best ones and those last merged; for the layers also a gradient, Adam's state and the momentum.
    needed = 4 * (3 * tables + 7 * sum(map(math.prod, config.layer_shapes(config.hidden).values())))
    possible = [parts for parts in range(1, min(workers, most_parts(config, vocabulary)) + 1) if workers % parts == 0]
    room = 1e9 * options.get("worker_memory", _WORKER_GIGABYTES)
    parts = options.get("parts", next((parts for parts in possible if needed <= parts * room), possible[-1]))
    if parts > 1 and config.cell not in TENSOR_PARALLEL_CELLS:
        raise OptionError(f"--cell {config.cell} cannot be divided among workers; leave out --parts")
    if parts not in possible:
        raise OptionError(f"--parts {parts} does not suit {workers} workers and this model; choose one of {possible}")
    momentum = options.get("block_momentum", 1 - parts / workers)
    return Division(
        workers // parts, parts, options.get("merge_every", _MERGE_EVERY), momentum, options.get("wire", "fp32")
    )


def _announce(progress: Progress, job: Job, task: Task) -> None:
    (copies, parts, every, *_), recipe = task.division, task.recipe
    merging = "" if copies == 1 else ", in step" if every == 1 else f", merged every {every} steps"
    progress.say(
        f"text:     {task.tokenizer.describe()}\n"
        f"          {task.tokens:,} tokens, a vocabulary of {len(task.vocabulary.value):,} {task.tokenizer.unit_name}\n"
        f"model:    {task.config.describe()}\n"
        f"training: {recipe.streams} streams of {recipe.bptt} steps, dropout {recipe.dropout:g}, "
        f"up to {task.schedule.planned_tokens / task.tokens:.3g} epochs\n"
        f"workers:  {job.workers} ({task.options['device']}): {copies} of the model in {parts} part(s){merging}"
    )


def _collect(task: Task, summary: dict[str, float], uri: str, scratch: str) -> StoredModel:
    (vocabulary, tokenizer), durable = stored_vocabulary(task.places, scratch, task.config.unit), task.places.durable
    paths = [storage.fetched(durable / f"best-{part}", scratch) for part in range(task.division.parts)]
    model = StoredModel(
        task.config, vocabulary, Part(task.config, vocabulary, 0, 1).assemble(paths), summary, tokenizer
    )
    model.as_file().save(finished := Path(scratch, "model"))
    storage.publish(finished, uri)
    durable.remove()
    return model
