"""The driver's side of training a language model. It sees only a sample of the text, the vocabulary and the model."""

from __future__ import annotations

import tempfile
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from manystream.cluster import gpus, lm_files, storage
from manystream.cluster.job import Job, translate_spark_errors
from manystream.cluster.lm_plan import Plan, Request, make_plan, with_workers
from manystream.cluster.lm_worker import WorkerResult, train_on_worker
from manystream.cluster.member import WorkerFunction
from manystream.cluster.options import DECLARED as CLUSTER_DECLARED
from manystream.cluster.options import split_options
from manystream.cluster.part import Part
from manystream.cluster.run_folder import RECORD_NAME, RunFolders, RunRecord
from manystream.cluster.session import context_of
from manystream.cluster.sharding import Sharding, ShardRecord
from manystream.cluster.text import Block, Text
from manystream.cluster.word_counts import count_words
from manystream.lm import trainer
from manystream.lm.model import LanguageModel
from manystream.lm.options import DECLARED, validate_train_options
from manystream.lm.rnn.config import ModelConfig
from manystream.lm.rnn.storage import StoredModel
from manystream.lm.text.choosing import continued_tokenizer, new_tokenizer
from manystream.lm.text.data import DEFAULT_MAX_VOCABULARY
from manystream.lm.text.tokenizer import Tokenizer
from manystream.lm.training import planning
from manystream.lm.training.checkpoint import checked_recipe
from manystream.lm.training.plot import draw_learning_curve
from manystream.runtime.checkpoints import resuming
from manystream.runtime.errors import InputError, OptionError, OutputError
from manystream.runtime.families import NETWORK
from manystream.runtime.files import FilePath
from manystream.runtime.modelfile import translate_read_errors
from manystream.runtime.plots import check_plot
from manystream.runtime.progress import Progress

if TYPE_CHECKING:
    from pyspark import RDD
    from pyspark.sql import SparkSession


@dataclass(frozen=True)
class ClusterResult(trainer.TrainingResult):
    """What `train_lm` returns. Traffic, time and memory are those of the busiest worker, since the last restart."""

    workers: int
    parts: int  # tensor-parallel parts of each copy of the model
    restarts: int
    rounds: int  # merges, or synchronous steps
    bytes_per_round: float
    waiting_per_round: float  # seconds
    checkpoint_seconds: float  # for which training stood still
    model_bytes: int  # weights and optimiser state
    peak_bytes: int  # of the whole process


class _Blocks(NamedTuple):
    """The tokenized texts."""

    train: RDD[Block]
    partition_tokens: list[int]  # of the training text
    valid: RDD[Block] | None


def train_lm(
    spark: SparkSession, text: Any, path: FilePath, *, valid: Any = None, verbose: bool = False, **options: Any
) -> ClusterResult:
    """Train a language model as `lm.train` does, on Spark. Options are those of `lm.TrainOptions` and `ClusterOptions`.

    Text is a URI of a file, a folder or a pattern, a list of URIs, an RDD of sentences, or a DataFrame with one column
    of them. The model is saved at `path`. Every executor must reach `path`.checkpoints, a folder kept until the end.
    """
    started = time.monotonic()
    context = context_of(spark)
    model_uri = storage.absolute(path)
    cluster_options, options = split_options(options, CLUSTER_DECLARED, DECLARED)
    options = planning.implied(options)
    if "plot" in options:
        check_plot(options["plot"])
    with Progress(verbose) as progress, tempfile.TemporaryDirectory() as scratch, translate_spark_errors():
        folders, resumed = RunFolders.open(model_uri, NETWORK, cluster_options, options.get("resume"), progress)
        if resumed:
            options = resumed_options(folders, resumed, options)
        request = Request(options, cluster_options, folders, resumed, scratch, has_validation_text=valid is not None)
        train_text, valid_text = _open_texts(text, valid, options.get("encoding", "utf-8"), model_uri)
        base = _base_model(request)
        job = Job(spark, cluster_options, progress)
        tokenizer = _choose_tokenizer(base, train_text, options, scratch)
        with _kept_on_disk(train_text.numbered(context, tokenizer, job.workers)) as train_blocks:
            word_counts = count_words(train_blocks, options.get("max_vocab", DEFAULT_MAX_VOCABULARY))
            if not word_counts.counts.any():
                raise _no_words_error(train_text)
            valid_blocks = _number_validation_text(job, valid_text, tokenizer) if valid_text else None
            plan = make_plan(job, request, word_counts, base, tokenizer, train_text.name)
            progress.say(plan.describe())
            blocks = _Blocks(train_blocks, word_counts.partition_tokens, valid_blocks)
            del base, word_counts  # the driver may share its memory with workers
            plan = plan._replace(preparation_seconds=time.monotonic() - started)
            divide = partial(_divide, job, plan, blocks, cluster_options)
            results: list[WorkerResult] = job.run_divided(divide, multiple=plan.division.parts)
        model = _assemble_model(plan, results[0].summary, scratch)
        _publish_model(model, model_uri, scratch)
        folders.durable.remove()
    if "plot" in options:
        draw_learning_curve(results[0].position.history, model.config.describe(), options["plot"])
    return _cluster_result(model, results, job, plan, started)


def resumed_options(folders: RunFolders, record: RunRecord, options: dict[str, Any]) -> dict[str, Any]:
    """Return the options with which the recorded run goes on. New options that conflict with it are an error."""
    with resuming(folders.durable.uri):
        with translate_read_errors(folders.durable / RECORD_NAME):
            fixed_settings = asdict(ModelConfig(**record["config"])) | asdict(checked_recipe(record["recipe"]))
            earlier_options = validate_train_options(record["options"])
        return trainer.resumed_options(options, earlier_options, fixed_settings)


def _open_texts(train: Any, valid: Any, encoding: str, model_uri: str) -> tuple[Text, Text | None]:
    train_text = Text(train, encoding)
    valid_text = None if valid is None else Text(valid, encoding)
    if model_uri in train_text.files or (valid_text and model_uri in valid_text.files):
        raise OutputError(f"{model_uri}: this command already uses that file; choose another name")
    return train_text, valid_text


def _base_model(request: Request) -> StoredModel | None:
    """Return the resumed run's model without its weights, or else --init's model, or else None."""
    options = request.options
    if request.resumed and lm_files.has_vocabulary(request.folders):
        config = ModelConfig(**request.resumed["config"])
        vocabulary, tokenizer = lm_files.load_vocabulary(request.folders, request.scratch, config.unit)
        return StoredModel(config, vocabulary, {}, {}, tokenizer)
    base = None
    if "init" in options:
        local_path = storage.fetch(storage.absolute(options["init"]), request.scratch)
        base = trainer.base_model(options | {"init": local_path})
    if options.get("direct") or (base and (base.config.direct or base.config.imported)):
        raise OptionError("--spark trains neither direct weights nor rnnlm's models; train those on one machine")
    if options.get("ngram_vectors"):
        raise OptionError("--spark trains no n-gram vectors; leave out --ngram-vectors, or train on one machine")
    if base and base.config.ngram_vectors:
        warnings.warn("--spark trains no n-gram vectors, so the new model will lack those of --init's", stacklevel=3)
        return base.without_ngram_vectors()
    return base


def _choose_tokenizer(base: StoredModel | None, text: Text, options: Mapping[str, Any], scratch: str) -> Tokenizer:
    if base is None:
        location = str(options.get("tokenizer", ""))
        if storage.has_scheme(location):
            options = {**options, "tokenizer": storage.fetch(storage.absolute(location), scratch)}
        return new_tokenizer(text.sample, options, text.name)
    if base.weights:
        return continued_tokenizer(base.tokenizer, base.vocabulary, text.sample, options)
    return base.tokenizer  # of the resumed run


@contextmanager
def _kept_on_disk(blocks: RDD[Block]) -> Iterator[RDD[Block]]:
    """Keep the blocks on the executors' disks, so that counting and sharding tokenize the text only once."""
    from pyspark import StorageLevel

    blocks.persist(StorageLevel.DISK_ONLY)
    try:
        yield blocks
    finally:
        blocks.unpersist()


def _no_words_error(text: Text) -> InputError:
    return InputError(f"{text.name}: holds no words; give text with one sentence a line")


def _number_validation_text(job: Job, text: Text, tokenizer: Tokenizer) -> RDD[Block]:
    blocks = text.numbered(job.context, tokenizer, workers=1)
    if blocks.filter(lambda block: len(block.ids) > 0).isEmpty():
        raise _no_words_error(text)
    return blocks


def _divide(
    job: Job, plan: Plan, blocks: _Blocks, cluster_options: Mapping[str, Any]
) -> tuple[RDD[ShardRecord], WorkerFunction]:
    """Return the shards for the workers that the job has at this moment, and what those workers run."""
    division = with_workers(plan.division, job.workers, cluster_options)
    sharding = Sharding(plan.vocabulary, blocks.partition_tokens, plan.held_out, division.copies, division.parts)
    train = partial(train_on_worker, plan._replace(division=division))
    return sharding.shards(blocks.train, blocks.valid), partial(gpus.run_on_device, plan.options["device"], train)


def _assemble_model(plan: Plan, summary: dict[str, float], scratch: str) -> StoredModel:
    """Return the finished model, from the parts that the workers left in the durable folder."""
    vocabulary, tokenizer = lm_files.load_vocabulary(plan.folders, scratch, plan.config.unit)
    uris = [plan.folders.durable / lm_files.best_weights_name(index) for index in range(plan.division.parts)]
    paths = [storage.fetch(uri, scratch) for uri in uris]
    weights = Part(plan.config, vocabulary, index=0, count=1).assemble(paths)
    return StoredModel(plan.config, vocabulary, weights, summary, tokenizer)


def _publish_model(model: StoredModel, uri: str, scratch: str) -> None:
    path = Path(scratch, "model")
    model.as_file().save(path)
    storage.publish(path, uri)


def _cluster_result(
    model: StoredModel, results: list[WorkerResult], job: Job, plan: Plan, started: float
) -> ClusterResult:
    first = results[0]
    rounds = max(1, *(result.traffic.rounds for result in results))
    return ClusterResult(
        model=LanguageModel(model, "cpu"),
        valid_perplexity=model.summary["valid_perplexity"],
        valid_oov_rate=model.summary["valid_oov_rate"],
        words_per_second=first.tokens / first.position.learning_seconds,
        epochs=model.summary["epochs"],
        seconds=time.monotonic() - started,
        history=first.position.history,
        workers=job.workers,
        parts=plan.division.parts,
        restarts=job.restarts,
        rounds=rounds,
        bytes_per_round=max(result.traffic.bytes for result in results) / rounds,
        waiting_per_round=max(result.traffic.waiting_seconds for result in results) / rounds,
        checkpoint_seconds=max(result.checkpoint_seconds for result in results),
        model_bytes=max(result.model_bytes for result in results),
        peak_bytes=max(result.peak_bytes for result in results),
    )
