"""`train`: check the inputs, read the text, plan a run or pick one up, and save its best model."""

import math
import os
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Unpack

from manystream.kernels.devices import Device, open_device
from manystream.lm import ngram_model
from manystream.lm.mixture import Mixture
from manystream.lm.model import LanguageModel
from manystream.lm.options import TrainOptions, checked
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

_SMALLER = "lower --hidden, --max-vocab, --streams or --bptt"
_WARM_UP_STEPS = 30  # even in the shortest run: a first step at the full rate overshoots
_TEXT_OPTIONS = ("normalize", "language", "tokenizer", "min_count", "max_vocab", "vocab", "clustering")
# What may differ when a run is resumed.
_FREE_OPTIONS = ("resume", "device", "threads", "precision", "checkpoint_every", "plot", "max_time", "epochs")


@dataclass(frozen=True)
class TrainingResult:
    model: LanguageModel  # the best on the validation text
    valid_perplexity: float
    valid_oov_rate: float
    words_per_second: float  # in training steps, without reading, validating and saving
    epochs: float
    seconds: float  # for the whole call
    history: list[dict[str, float]]  # epoch, seconds, train_perplexity and valid_perplexity at each validation
    # From `with_ngram`: the model mixed with an n-gram model. `valid_perplexity` is then the mixture's.
    mixture: Mixture | None = field(default=None, kw_only=True)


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
    started, given = time.monotonic(), planning.implied(checked(options))
    device_name = pick_device(given.get("device", "auto"))
    threads = pick_threads(given.get("threads"))
    device = open_device(device_name, threads, given.get("precision"))
    with Progress(verbose) as progress, watching_memory(_SMALLER):
        file, earlier = checkpoint_to_resume(path, NETWORK, given.get("resume"), progress), None
        if file:
            with resuming(file):
                earlier = Checkpoint.load(file)
                shape = _shape_options(earlier.model) | asdict(earlier.recipe)
                given = resumed_options(given, earlier.inputs["options"], shape)
        encoding = given.get("encoding", "utf-8")
        source = Source.for_training(text, encoding)
        valid_source = None if valid is None else Source.for_training(valid, encoding)
        inputs = [
            *source.paths,
            *(valid_source.paths if valid_source else []),
            given.get("vocab"),
            given.get("tokenizer"),
        ]
        check_outputs([path], inputs, NETWORK)
        check_outputs([given.get("plot")], [*inputs, path])
        if "plot" in given:
            check_plot(given["plot"])
        if file and earlier:
            corpora, start = _resume(earlier, file, source, valid_source, given)
            _check_room(start.model.config, start.model.vocabulary, start.recipe, device_name, None)
        else:
            corpora, start = _begin(source, valid_source, given, device_name, threads, path)
        if with_ngram:
            _check_ngram_fits(start.model, corpora)
        device.threads = min(threads, max(1, start.recipe.streams * start.recipe.bptt // 16))
        _announce(progress, corpora, start, device, valid_source)
        run = Run(start, corpora, device, progress, checkpoint_path(path), given, started)
        del start, earlier  # the run has its own copy of the weights
        best = run.finish()
        position, epochs = run.position, run.schedule.tokens / len(corpora.train)
        speed = run.schedule.tokens / position.learning_seconds
        del run
        model, perplexity = LanguageModel(best, device_name, threads), best.summary["valid_perplexity"]
        mixture, perplexity = _with_ngram(model, best, corpora, progress) if with_ngram else (None, perplexity)
        if path is not None:
            save_final(mixture._as_file() if mixture else best.as_file(), path)
        if "plot" in given:
            draw_learning_curve(position.history, best.config.describe(), given["plot"])
    seconds, oov_rate = time.monotonic() - started, best.summary["valid_oov_rate"]
    return TrainingResult(model, perplexity, oov_rate, speed, epochs, seconds, position.history, mixture=mixture)


def _check_ngram_fits(network: StoredModel, corpora: data.Data) -> None:
    if network.config.reverse or network.vocabulary.closed:
        raise OptionError("--with-ngram cannot go with a right-to-left model or one of rnnlm's; leave it out")
    ngram_model.check_room(len(corpora.train), ngram_model.suitable_order(network.tokenizer))


def _with_ngram(
    network: LanguageModel, stored: StoredModel, corpora: data.Data, progress: Progress
) -> tuple[Mixture, float]:
    """Return the mixture that suits the validation text best, and its perplexity there."""
    cutoffs = [0] * ngram_model.suitable_order(stored.tokenizer)
    ngram = ngram_model.estimated_from(corpora.train, stored.vocabulary, stored.tokenizer, cutoffs, progress)
    mixture = Mixture([network, ngram])
    mean_loss = mixture._mixture.fit(corpora.valid)
    progress.say(f"mixture:  {mixture.weights[0]:.0%} the network, {mixture.weights[1]:.0%} a {len(cutoffs)}-gram")
    return mixture, math.exp(stored.vocabulary.charged_mean(mean_loss, stored.summary["valid_oov_rate"]))


def _shape_options(model: StoredModel) -> dict[str, Any]:
    return model.config.options | {"classes": model.vocabulary.class_count}


def resumed_options(options: Mapping[str, Any], earlier: Mapping[str, Any], shape: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options with which a run goes on. `shape` holds those that its model and recipe fix.

    Without `resume`, only the same options continue a run. With it, those left out are the checkpoint's.
    """
    now = storable(options)
    fixed = dict.fromkeys((*_TEXT_OPTIONS, "init")) | {"preset": "balanced", **shape, **earlier}
    planning.refuse_conflicts(now, _without(fixed, _FREE_OPTIONS), "the checkpoint")
    changed = sorted(name for name in {*now, *earlier} - {"checkpoint_every"} if now.get(name) != earlier.get(name))
    if changed and not options.get("resume"):
        raise OptionError(
            f"the checkpoint is of an unfinished run with {flag(changed[0])} {earlier.get(changed[0], 'not given')}; "
            "repeat that command, or add --resume to continue it"
        )
    return {**earlier, **options}


def _resume(
    earlier: Checkpoint, file: FilePath, text: Source, valid: Source | None, options: Mapping[str, Any]
) -> tuple[data.Data, Checkpoint]:
    model, inputs = earlier.model, earlier.inputs

    def held_out(tokens: int, words: int) -> int:
        """A size that this text could not have given shows as a wrong checksum below."""
        return inputs["held_out"] if data.can_hold_out(inputs["held_out"], tokens) else 0

    counted = data.count_words(text, model.tokenizer, held_out)
    corpora = data.assemble(counted, valid, model.tokenizer, model.vocabulary).arranged(
        model.config.reverse, planning.shuffles(model.config, model.tokenizer)
    )
    if [corpora.train.checksum, corpora.valid.checksum] != inputs["checksums"]:
        with resuming(file):
            raise InputError(
                f"{text.name}: the training or validation text is not the checkpoint's; "
                "give the same files, or go on with new text by --init and another model name"
            )
    if options.get("epochs") != inputs["options"].get("epochs"):
        earlier.schedule.planned_tokens = options["epochs"] * len(corpora.train)
        earlier.schedule.may_stop_early = False
    inputs["options"] = storable(options)
    return corpora, earlier


def _without(options: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in names}


def storable(options: Mapping[str, Any]) -> dict[str, Any]:
    """What a resumed run inherits. It never includes a file to write."""
    kept = _without(options, ("resume", "device", "threads", "precision", "plot"))
    return {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in kept.items()}


def base_model(options: Mapping[str, Any]) -> StoredModel:
    base = StoredModel.load(options["init"], options.get("encoding", "utf-8"))
    planning.refuse_conflicts(
        options, dict.fromkeys(("tokenizer", "clustering")) | _shape_options(base), "--init's model"
    )
    return base


def first_schedule(tokens: float, options: Mapping[str, Any]) -> Schedule:
    return Schedule(tokens, _WARM_UP_STEPS, may_stop_early="epochs" not in options)


def _read(
    text: Source, valid: Source | None, options: Mapping[str, Any]
) -> tuple[data.Data, Tokenizer, StoredModel | None]:
    """Return the numbered text, its tokenizer, and --init's model with the text's new words."""
    base = base_model(options) if "init" in options else None
    if base:
        tokenizer = continued_tokenizer(base.tokenizer, base.vocabulary, text.sample, options)
    else:
        tokenizer = new_tokenizer(text.sample, options, text.name)

    def held_out(tokens: int, words: int) -> int:
        exact_columns = words if options.get("output") in ("full", "sampled") else 1
        return 0 if valid else data.held_out_size(tokens, base.vocabulary.largest_class if base else exact_columns)

    counted = data.count_words(text, tokenizer, held_out)
    if base:
        base = with_new_words(base, counted.words, counted.counts, options)
        vocabulary = base.vocabulary
    else:
        vocabulary = data.vocabulary_of(counted.words, counted.counts, tokenizer, options, text.name)
    return data.assemble(counted, valid, tokenizer, vocabulary), tokenizer, base


def _begin(
    text: Source,
    valid: Source | None,
    options: Mapping[str, Any],
    device: str,
    threads: int,
    path: FilePath | None,
) -> tuple[data.Data, Checkpoint]:
    corpora, tokenizer, base = _read(text, valid, options)
    planner = planning.Planner(options, device, threads, len(corpora.train), len(corpora.vocabulary))
    config = base.config if base else planner.model(tokenizer)
    corpora = corpora.arranged(config.reverse, planning.shuffles(config, tokenizer))
    if not base:
        corpora = vocabularies.with_classes(corpora, config, options)
    vocabulary, recipe = corpora.vocabulary, planner.recipe(config)
    _check_room(config, vocabulary, recipe, device, path)
    weights = base.weights if base else initial_weights(config, vocabulary, recipe.seed)
    inputs = {
        "options": storable(options),
        "held_out": corpora.held_out,
        "checksums": [corpora.train.checksum, corpora.valid.checksum],
    }
    schedule = first_schedule(recipe.epochs * len(corpora.train), options)
    return corpora, Checkpoint(
        StoredModel(config, vocabulary, weights, {}, tokenizer), {}, {}, recipe, schedule, Position(), inputs
    )


def _check_room(
    config: ModelConfig, vocabulary: Vocabulary, recipe: Recipe, device: str, path: FilePath | None
) -> None:
    """Refuse now what would otherwise be killed, or fill the disk, hours later."""
    weights = 4 * sum(map(math.prod, config.shapes(len(vocabulary), vocabulary.class_count).values()))
    layers = 4 * sum(map(math.prod, config.layer_shapes(config.hidden).values()))
    activations = 4 * recipe.streams * recipe.bptt * config.layers * config.hidden * (2 * config.gates + 5)
    needed = 2 * weights + (5 * layers + activations if device == "cpu" else 2 * layers)
    if needed > host_memory():
        raise OptionError(
            f"this model needs about {needed / 1e9:.0f} GB of memory, out of {host_memory() / 1e9:.0f}; {_SMALLER}"
        )
    if path is not None:
        check_writable(path, 3 * weights + 2 * layers, NETWORK)


def _announce(progress: Progress, corpora: data.Data, start: Checkpoint, device: Device, valid: Source | None) -> None:
    config, vocabulary, recipe = start.model.config, start.model.vocabulary, start.recipe
    tokenizer = start.model.tokenizer
    unknown = f", {corpora.unknown:,} tokens outside it" if corpora.unknown else ""
    origin = valid.name if valid else "held out" if corpora.held_out else "the training text, too short to split"
    classes = f", {vocabulary.class_count} classes" if config.output == "class" else ""
    place = "GPU" if device.kind == "gpu" else f"CPU, {device.threads} thread" + "s" * (device.threads > 1)
    progress.say(
        f"text:     {tokenizer.describe()}\n"
        f"          {len(corpora.train):,} tokens, a vocabulary of {len(vocabulary):,} {tokenizer.unit_name}{unknown}\n"
        f"valid:    {len(corpora.valid):,} tokens ({origin})\n"
        f"model:    {config.describe()}{classes}\n"
        f"training: {recipe.streams} streams of {recipe.bptt} steps, dropout {recipe.dropout:g}, "
        f"up to {start.schedule.planned_tokens / len(corpora.train):.3g} epochs\n"
        f"device:   {place}, {device.precision} products"
    )
    if start.schedule.tokens:
        progress.say(f"resuming at epoch {start.schedule.tokens / len(corpora.train):.2f}")
