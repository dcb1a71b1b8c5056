"""The public `train`: it checks the inputs, reads the text, plans a run or resumes one, and saves the best model."""

import math
import os
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from manystream.kernels import catalogue
from manystream.kernels.devices import Device, open_device
from manystream.lm import ngram_model
from manystream.lm.mixture import Mixture
from manystream.lm.model import LanguageModel
from manystream.lm.options import TrainOptions, validate_train_options
from manystream.lm.rnn.config import ModelConfig
from manystream.lm.rnn.learner import Recipe
from manystream.lm.rnn.storage import StoredModel
from manystream.lm.rnn.weights import initial_weights
from manystream.lm.text import data
from manystream.lm.text.choosing import continued_tokenizer, new_tokenizer
from manystream.lm.text.reading import Source, Text
from manystream.lm.text.tokenizer import Tokenizer
from manystream.lm.text.vocabulary import Vocabulary
from manystream.lm.training import planning, vocabularies
from manystream.lm.training.checkpoint import Checkpoint, Position
from manystream.lm.training.growth import with_new_words
from manystream.lm.training.plot import draw_learning_curve
from manystream.lm.training.run import Run
from manystream.lm.training.schedule import Schedule
from manystream.runtime.checkpoints import checkpoint_path, checkpoint_to_resume, resuming, save_final
from manystream.runtime.devices import host_memory, pick_device, pick_threads, watching_memory
from manystream.runtime.errors import InputError, OptionError
from manystream.runtime.families import NETWORK
from manystream.runtime.files import FilePath
from manystream.runtime.options import flag
from manystream.runtime.outputs import check_outputs, check_writable
from manystream.runtime.plots import check_plot
from manystream.runtime.progress import Progress
from manystream.runtime.wording import counted

_HOW_TO_SHRINK = "lower --hidden, --max-vocab, --ngram-vectors, --streams or --bptt"
_WARM_UP_STEPS = 30  # even in the shortest run: a first step at the full rate overshoots
_MIN_TOKENS_PER_THREAD = 16  # in a training step
_FLOAT_BYTES = 4
_SLOWEST_TO_COMPILE = ("class_softmax", "matmul", "softmax")  # on a first run, other cores begin while text is read

# These decide how text is read and numbered.
_TEXT_OPTIONS = ("normalize", "language", "tokenizer", "min_count", "max_vocab", "vocab", "clustering")
# These are not kept in a checkpoint.
_UNSTORED_OPTIONS = ("resume", "device", "threads", "precision", "plot")
# These may differ when a run is resumed.
_CHANGEABLE_OPTIONS = (*_UNSTORED_OPTIONS, "checkpoint_every", "max_time", "epochs")


@dataclass(frozen=True)
class TrainingResult:
    """What `train` returns: the model, how good it is, and how training went."""

    model: LanguageModel  # the best on the validation text
    valid_perplexity: float
    valid_oov_rate: float
    words_per_second: float  # in training steps, without reading, validating and saving
    epochs: float
    seconds: float  # for the whole call
    history: list[dict[str, float]]  # epoch, seconds, train_perplexity and valid_perplexity at each validation
    # From `with_ngram`: the model mixed with an n-gram model. `valid_perplexity` is then the mixture's.
    mixture: Mixture | None = field(default=None, kw_only=True)


class _Sources(NamedTuple):
    """The texts of a run, before they are read."""

    train: Source
    valid: Source | None


def train(
    text: Text | Source,
    path: FilePath | None = None,
    *,
    valid: Text | Source | None = None,
    with_ngram: bool = False,
    verbose: bool = False,
    **options: Unpack[TrainOptions],
) -> TrainingResult:
    """Train a language model on `text`, and save it at `path` if one is given.

    Text is a path, a list of `pathlib.Path`s, or a list of sentences. With no `valid` text, some is held out.
    With a `path`, a checkpoint is kept beside it until training ends, and the same call continues from it.
    `with_ngram` also estimates an n-gram model of the text, and saves their best mixture.
    `verbose` reports on standard error.
    """
    started = time.monotonic()
    run_options = planning.implied(validate_train_options(options))
    device_name = pick_device(run_options.get("device", "auto"))
    threads = pick_threads(run_options.get("threads"))
    device = open_device(device_name, threads, run_options.get("precision"))
    if device.kind == "cpu":
        catalogue.prepare(_SLOWEST_TO_COMPILE, threads)

    with Progress(verbose) as progress, watching_memory(_HOW_TO_SHRINK):
        checkpoint_file = checkpoint_to_resume(path, NETWORK, run_options.get("resume"), progress)
        if checkpoint_file:
            start, run_options = _load_checkpoint(checkpoint_file, run_options)
            sources = _open_sources(text, valid, run_options, path)
            corpora = _resume(start, checkpoint_file, sources, run_options)
            _check_capacity(start.model.config, start.model.vocabulary, start.recipe, device_name, None)
        else:
            sources = _open_sources(text, valid, run_options, path)
            corpora, start = _begin(sources, run_options, device_name, threads, path)
        if with_ngram:
            _check_ngram_fits(start.model)

        step_tokens = start.recipe.streams * start.recipe.bptt
        device.threads = min(threads, max(1, step_tokens // _MIN_TOKENS_PER_THREAD))
        _announce(progress, corpora, start, device, sources.valid)
        run = Run(start, corpora, device, progress, checkpoint_path(path), run_options, started)
        del start  # the run has its own copy of the weights
        best = run.finish()
        position = run.position
        trained_tokens = run.schedule.tokens
        del run  # free its memory before the best model is put on the device

        model = LanguageModel(best, run_options.get("device", "auto"), threads)
        mixture = None
        perplexity = best.summary["valid_perplexity"]
        if with_ngram:
            mixture, perplexity = _mix_with_ngram(model, best, corpora, options.get("threads"), progress)
        if path is not None:
            save_final(mixture._as_file() if mixture else best.as_file(), path)
        if "plot" in run_options:
            draw_learning_curve(position.history, best.config.describe(), run_options["plot"])

    return TrainingResult(
        model=model,
        valid_perplexity=perplexity,
        valid_oov_rate=best.summary["valid_oov_rate"],
        words_per_second=trained_tokens / position.learning_seconds,
        epochs=trained_tokens / len(corpora.train),
        seconds=time.monotonic() - started,
        history=position.history,
        mixture=mixture,
    )


def _open_sources(
    text: Text | Source, valid: Text | Source | None, options: Mapping[str, Any], model_path: FilePath | None
) -> _Sources:
    """Open the texts, and check that the model and the plot can be written without replacing any input."""
    encoding = options.get("encoding", "utf-8")
    train_source = Source.for_training(text, encoding)
    valid_source = None if valid is None else Source.for_training(valid, encoding)
    valid_paths = valid_source.paths if valid_source else []
    inputs = [*train_source.paths, *valid_paths, options.get("vocab"), options.get("tokenizer")]
    check_outputs([model_path], inputs, NETWORK)
    check_outputs([options.get("plot")], [*inputs, model_path])
    if "plot" in options:
        check_plot(options["plot"])
    return _Sources(train_source, valid_source)


def _check_ngram_fits(network: StoredModel) -> None:
    if network.config.reverse or network.vocabulary.closed:
        raise OptionError("--with-ngram cannot go with a right-to-left model or one of rnnlm's; leave it out")


def _mix_with_ngram(
    network: LanguageModel, stored: StoredModel, corpora: data.Data, threads: int | None, progress: Progress
) -> tuple[Mixture, float]:
    """Estimate an n-gram model. Return the mixture that suits the validation text best, and its perplexity there."""
    order = ngram_model.suitable_order(stored.tokenizer)
    ngram = ngram_model.estimated_from(corpora.train, stored.vocabulary, stored.tokenizer, threads, progress)
    mixture = Mixture([network, ngram])
    mean_loss = mixture._mixture.fit(corpora.valid)
    network_weight, ngram_weight = mixture.weights
    progress.say(f"mixture:  {network_weight:.0%} the network, {ngram_weight:.0%} a {order}-gram")
    return mixture, math.exp(stored.vocabulary.charged_mean(mean_loss, stored.summary["valid_oov_rate"]))


def _shape_options(model: StoredModel) -> dict[str, Any]:
    """Return the options that a model's shape fixes."""
    return model.config.options | {"classes": model.vocabulary.class_count}


def resumed_options(options: Mapping[str, Any], earlier: Mapping[str, Any], shape: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options with which an unfinished run goes on.

    `earlier` holds those that it was given, and `shape` those that its model and recipe fix. Without `resume`, only
    the same options continue a run. With it, any that are left out are taken from `earlier`.
    """
    current = storable(options)
    fixed = dict.fromkeys((*_TEXT_OPTIONS, "init")) | {"preset": "balanced", **shape, **earlier}
    planning.refuse_conflicts(current, _without(fixed, _CHANGEABLE_OPTIONS), "the checkpoint")
    compared = {*current, *earlier} - {"checkpoint_every"}
    changed = sorted(name for name in compared if current.get(name) != earlier.get(name))
    if changed and not options.get("resume"):
        raise OptionError(
            f"the checkpoint is of an unfinished run with {flag(changed[0])} {earlier.get(changed[0], 'not given')}; "
            "repeat that command, or add --resume to continue it"
        )
    return {**earlier, **options}


def _load_checkpoint(file: Path, options: Mapping[str, Any]) -> tuple[Checkpoint, dict[str, Any]]:
    """Return a checkpoint, and the options with which its run goes on."""
    with resuming(file):
        checkpoint = Checkpoint.load(file)
        shape = _shape_options(checkpoint.model) | asdict(checkpoint.recipe)
        return checkpoint, resumed_options(options, checkpoint.inputs["options"], shape)


def _resume(checkpoint: Checkpoint, file: Path, sources: _Sources, options: Mapping[str, Any]) -> data.Data:
    """Read the texts of a checkpoint's run again, and update its schedule and its record of the options."""
    model = checkpoint.model
    inputs = checkpoint.inputs

    def held_out_size(tokens: int, words: int) -> int:
        # A size that this text could not have given shows as a wrong checksum below.
        return inputs["held_out"] if data.can_hold_out(inputs["held_out"], tokens) else 0

    counted_text = data.count_words(sources.train, model.tokenizer, held_out_size)
    corpora = data.assemble(counted_text, sources.valid, model.tokenizer, model.vocabulary)
    corpora = corpora.arranged(model.config.reverse, planning.shuffles(model.config, model.tokenizer))
    if [corpora.train.checksum, corpora.valid.checksum] != inputs["checksums"]:
        with resuming(file):
            raise InputError(
                f"{sources.train.name}: the training or validation text is not the checkpoint's; "
                "give the same files, or go on with new text by --init and another model name"
            )
    if options.get("epochs") != inputs["options"].get("epochs"):
        checkpoint.schedule.planned_tokens = options["epochs"] * len(corpora.train)
        checkpoint.schedule.may_stop_early = False
    inputs["options"] = storable(options)
    return corpora


def _without(options: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in names}


def storable(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that a checkpoint keeps for a resumed run. They never name a file to write."""
    kept = _without(options, _UNSTORED_OPTIONS)
    return {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in kept.items()}


def base_model(options: Mapping[str, Any]) -> StoredModel:
    """Load the model that `init` names, and refuse options that would change its shape."""
    base = StoredModel.load(options["init"], options.get("encoding", "utf-8"))
    fixed = dict.fromkeys(("tokenizer", "clustering")) | _shape_options(base)
    planning.refuse_conflicts(options, fixed, "--init's model")
    return base


def first_schedule(tokens: float, options: Mapping[str, Any]) -> Schedule:
    """Return the schedule of a new run that is planned to see this many tokens."""
    return Schedule(tokens, _WARM_UP_STEPS, may_stop_early="epochs" not in options)


def _read_texts(sources: _Sources, options: Mapping[str, Any]) -> tuple[data.Data, Tokenizer, StoredModel | None]:
    """Return the numbered texts, their tokenizer, and --init's model, if any, with the new words added."""
    text = sources.train
    base = base_model(options) if "init" in options else None
    if base:
        tokenizer = continued_tokenizer(base.tokenizer, base.vocabulary, text.sample, options)
    else:
        tokenizer = new_tokenizer(text.sample, options, text.name)

    def held_out_size(tokens: int, words: int) -> int:
        if sources.valid:
            return 0
        if base:
            return data.held_out_size(tokens, base.vocabulary.largest_class)
        scores_all_words = options.get("output") in ("full", "sampled")
        return data.held_out_size(tokens, words if scores_all_words else 1)

    counted_text = data.count_words(text, tokenizer, held_out_size)
    if base:
        base = with_new_words(base, counted_text.words, counted_text.counts, options)
        vocabulary = base.vocabulary
    else:
        vocabulary = data.vocabulary_of(counted_text.words, counted_text.counts, tokenizer, options, text.name)
    return data.assemble(counted_text, sources.valid, tokenizer, vocabulary), tokenizer, base


def _begin(
    sources: _Sources, options: Mapping[str, Any], device_name: str, threads: int, path: FilePath | None
) -> tuple[data.Data, Checkpoint]:
    """Read the texts and plan a new run. Its starting point is returned as a checkpoint."""
    corpora, tokenizer, base = _read_texts(sources, options)
    planner = planning.Planner(options, device_name, threads, len(corpora.train), len(corpora.vocabulary))
    config = base.config if base else planner.model(tokenizer)
    corpora = corpora.arranged(config.reverse, planning.shuffles(config, tokenizer))
    if not base:
        corpora = vocabularies.with_classes(corpora, config, options)
        corpora, config = vocabularies.with_ngrams(corpora, config, threads)
    vocabulary = corpora.vocabulary
    recipe = planner.recipe(config)
    _check_capacity(config, vocabulary, recipe, device_name, path)

    weights = base.weights if base else initial_weights(config, vocabulary, recipe.seed)
    start = Checkpoint(
        model=StoredModel(config, vocabulary, weights, {}, tokenizer),
        best={},
        learner={},
        recipe=recipe,
        schedule=first_schedule(recipe.epochs * len(corpora.train), options),
        position=Position(),
        inputs={
            "options": storable(options),
            "held_out": corpora.held_out,
            "checksums": [corpora.train.checksum, corpora.valid.checksum],
        },
    )
    return corpora, start


def _array_bytes(shapes: Mapping[str, tuple[int, ...]]) -> int:
    return _FLOAT_BYTES * sum(map(math.prod, shapes.values()))


def _check_capacity(
    config: ModelConfig, vocabulary: Vocabulary, recipe: Recipe, device_name: str, path: FilePath | None
) -> None:
    """Refuse a run now that would otherwise run out of memory, or fill the disk at `path`, hours later."""
    weight_bytes = _array_bytes(config.shapes(len(vocabulary), vocabulary.class_count))
    layer_bytes = _array_bytes(config.layer_shapes(config.hidden))
    optimiser_bytes = 2 * layer_bytes  # Adam's two moments
    needed = 2 * weight_bytes + optimiser_bytes  # the latest weights and the best
    if device_name == "cpu":  # what a step works on is in main memory too
        window_units = recipe.streams * recipe.bptt * config.layers * config.hidden
        activation_bytes = _FLOAT_BYTES * window_units * (2 * config.gates + 5)
        needed += 3 * layer_bytes + activation_bytes
    if needed > host_memory():
        raise OptionError(
            f"this model needs about {needed / 1e9:.0f} GB of memory, out of {host_memory() / 1e9:.0f}; "
            f"{_HOW_TO_SHRINK}"
        )
    if path is not None:  # the model, and a checkpoint with two sets of weights
        check_writable(path, 3 * weight_bytes + optimiser_bytes, NETWORK)


def _announce(progress: Progress, corpora: data.Data, start: Checkpoint, device: Device, valid: Source | None) -> None:
    """Tell the user what was read and what was chosen."""
    model = start.model
    recipe = start.recipe
    tokens = len(corpora.train)

    text = f"{tokens:,} tokens, a vocabulary of {len(model.vocabulary):,} {model.tokenizer.unit_name}"
    if corpora.unknown:
        text += f", {counted(corpora.unknown, 'token')} outside it"
    if valid:
        valid_origin = valid.name
    elif corpora.held_out:
        valid_origin = "held out"
    else:
        valid_origin = "the training text, too short to split"
    shape = model.config.describe()
    if model.config.output == "class":
        shape += f", {counted(model.vocabulary.class_count, 'class', 'classes')}"
    window = f"{counted(recipe.streams, 'stream')} of {counted(recipe.bptt, 'step')}"
    epochs = counted(start.schedule.planned_tokens / tokens, "epoch")
    hardware = "GPU" if device.kind == "gpu" else f"CPU, {counted(device.threads, 'thread')}"

    progress.say(
        f"text:     {model.tokenizer.describe()}\n"
        f"          {text}\n"
        f"valid:    {len(corpora.valid):,} tokens ({valid_origin})\n"
        f"model:    {shape}\n"
        f"training: {window}, dropout {recipe.dropout:g}, up to {epochs}\n"
        f"device:   {hardware}, {device.precision} products"
    )
    if start.schedule.tokens:
        progress.say(f"resuming at epoch {start.schedule.tokens / tokens:.2f}")
