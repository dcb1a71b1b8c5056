"""Fill in what the user left out: a model and a recipe that suit the text, the device and the time allowed."""

import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from manystream.kernels import padded
from manystream.lm.config import ModelConfig
from manystream.lm.data import class_bounds
from manystream.lm.learner import Recipe
from manystream.lm.options import flag
from manystream.lm.vocabulary import Vocabulary
from manystream.runtime.errors import OptionError


class _Preset(NamedTuple):
    """`hidden` and `epochs` are for a million tokens. More text gets more width and fewer passes."""

    hidden: int
    widest: int
    layers: int
    epochs: float
    streams: int
    bptt: int


_PRESETS = {
    ("cpu", "fast"): _Preset(128, 256, 1, 1, 32, 16),
    ("cpu", "balanced"): _Preset(256, 512, 1, 12, 32, 16),
    ("cpu", "best"): _Preset(512, 1024, 1, 30, 32, 32),
    ("cuda", "fast"): _Preset(256, 512, 1, 4, 128, 32),
    ("cuda", "balanced"): _Preset(768, 1024, 1, 30, 128, 32),
    ("cuda", "best"): _Preset(1024, 2048, 2, 150, 64, 64),
}
# Rough operations a second, for sizing a model to --max-time. The schedule itself follows the clock.
_NOMINAL_SPEED = {"cpu": 6e10, "cuda": 3e13}
_WIDEST_FULL_SOFTMAX = {"cpu": 256, "cuda": 50_000}
_FEWEST_STEPS = 600  # a small text gets more passes, so that there are enough updates to learn from
_FEWEST_WINDOWS = 40  # in an epoch


def scoring_cost(config: ModelConfig, words: int, classes: int) -> float:
    """Floating-point operations to score a token exactly."""
    layers = sum(map(math.prod, config.layer_shapes(padded(config.hidden)).values()))
    # Rows within a class are reached at a fraction of the speed of a matrix product.
    columns = classes + 3 * words / classes if config.output == "class" else words
    return 2 * (layers + columns * padded(config.hidden))


def training_cost(config: ModelConfig, words: int, classes: int, recipe: Recipe) -> float:
    if config.output == "sampled":
        words = min(words, recipe.streams * recipe.bptt) + recipe.samples
    return 3 * scoring_cost(config, words, classes)


def refuse_conflicts(options: Mapping[str, Any], fixed: Mapping[str, Any], reason: str) -> None:
    for name, value in options.items():
        if name in fixed and fixed[name] != value:
            was = "not given" if fixed[name] is None else fixed[name]
            raise OptionError(f"{flag(name)} {value} conflicts with {reason}, where it is {was}; leave it out")


def implied(options: Mapping[str, Any]) -> dict[str, Any]:
    """An option that belongs to one kind of cell or output selects that kind."""
    options = dict(options)
    for name, owner, kind in (
        ("classes", "output", "class"),
        ("samples", "output", "sampled"),
        ("activation", "cell", "elman"),
    ):
        if name in options and options.setdefault(owner, kind) != kind:
            raise OptionError(f"{flag(name)} needs {flag(owner)} {kind}; leave one of them out")
    return options


def _choose_config(options: Mapping[str, Any], device: str, unit: str, tokens: int, words: int) -> ModelConfig:
    name = options.get("preset", "balanced")
    preset, cell = _PRESETS[device, name], options.get("cell", "lstm")
    hidden = min(preset.widest, max(64, 32 * round(preset.hidden * (tokens / 1e6) ** 0.3 / 32)))
    large = "sampled" if name == "best" and 2000 < words <= 100_000 else "class"
    return ModelConfig(
        cell=cell,
        activation=options.get("activation", "tanh"),
        hidden=options.get("hidden", hidden),
        layers=options.get("layers", preset.layers),
        output=options.get("output", "full" if words <= _WIDEST_FULL_SOFTMAX[device] else large),
        tied=options.get("tied", cell != "elman"),
        unit=unit,
        context=options.get("context", "carry"),
    )


def choose_model(
    options: Mapping[str, Any], device: str, threads: int, unit: str, tokens: int, vocabulary: Vocabulary
) -> tuple[ModelConfig, Vocabulary]:
    """The model, and the vocabulary with its classes."""
    config = _choose_config(options, device, unit, tokens, len(vocabulary))
    if config.output == "class":
        bounds = class_bounds(vocabulary.counts, options.get("classes"))
        vocabulary = Vocabulary(vocabulary.words, vocabulary.counts, bounds)
    if "max_time" in options and "hidden" not in options:
        # Narrow the model until the time allows a number of passes that makes use of its width.
        def affordable(config: ModelConfig) -> float:
            recipe = choose_recipe(options, device, threads, tokens, config, vocabulary)
            return _affordable_epochs(options, device, threads, tokens, config, vocabulary, recipe)

        useful = min(_planned_epochs(options, device, tokens), 2 * (tokens / 1e6) ** -0.5)
        while config.hidden > 64 and affordable(config) < useful * min(1, config.hidden / 256) ** 2:
            config = replace(config, hidden=config.hidden - 32)
    return config, vocabulary


def _planned_epochs(options: Mapping[str, Any], device: str, tokens: int) -> float:
    preset = _PRESETS[device, options.get("preset", "balanced")]
    return options.get("epochs", max(1, round(preset.epochs * min(2, (tokens / 1e6) ** -0.4))))


def _affordable_epochs(
    options: Mapping[str, Any], device: str, threads: int, tokens: int, config: ModelConfig, vocabulary: Vocabulary,
    recipe: Recipe,
) -> float:  # fmt: skip
    speed = _NOMINAL_SPEED[device] * (threads if device == "cpu" else 1)
    cost = training_cost(config, len(vocabulary), vocabulary.class_count, recipe)
    return options.get("max_time", math.inf) * speed / (cost * tokens)


def choose_recipe(
    options: Mapping[str, Any],
    device: str,
    threads: int,
    tokens: int,
    config: ModelConfig,
    vocabulary: Vocabulary,
) -> Recipe:
    preset = _PRESETS[device, options.get("preset", "balanced")]
    bptt = options.get("bptt", preset.bptt)
    # An Elman step is so light that it takes more streams to pay for touching the output rows.
    streams = max(preset.streams * (2 if config.cell == "elman" else 1), 8 * threads if device == "cpu" else 0)
    while streams > 1 and streams * bptt * _FEWEST_WINDOWS > tokens:
        streams //= 2
    streams = min(tokens, options.get("streams", streams))
    enough = min(100, math.ceil(_FEWEST_STEPS * min(512, streams * bptt) / tokens))
    recipe = Recipe(
        streams=streams,
        bptt=bptt,
        epochs=options.get("epochs", max(enough, _planned_epochs(options, device, tokens))),
        learning_rate=0.3 if "init" in options else 1.0,
        clip=20.0,
        dropout=0.0,
        weight_decay=0.0,
        samples=512 if device == "cpu" else 4096,
        seed=0,
    )
    passes = min(recipe.epochs, _affordable_epochs(options, device, threads, tokens, config, vocabulary, recipe))
    recipe = replace(recipe, **_regularisation(config, passes, tokens))
    return replace(recipe, **{name: options[name] for name in asdict(recipe).keys() & options.keys() - {"streams"}})


def _regularisation(config: ModelConfig, passes: float, tokens: int) -> dict[str, Any]:
    """Text seen once cannot be memorised. The need grows with the passes, and with width against text."""
    crowding = config.hidden / (256 * (tokens / 1e6) ** 0.3)
    dropout = 0.11 * math.log(max(1, passes)) * crowding**0.25
    return {
        "dropout": round(min(0.5, dropout), 2),
        "weight_decay": round(0.3 * min(1, (6 / passes) ** 0.5), 3),
    }
