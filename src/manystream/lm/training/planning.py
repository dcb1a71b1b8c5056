"""Fill in what the user left out: a model and a recipe that suit the text, the device and the time allowed."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from manystream.kernels import padded
from manystream.lm.rnn.classes import class_count
from manystream.lm.rnn.config import ModelConfig
from manystream.lm.rnn.learner import Recipe
from manystream.lm.text.tokenizer import Tokenizer
from manystream.runtime.errors import OptionError
from manystream.runtime.options import flag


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
    ("cpu", "balanced"): _Preset(256, 512, 1, 12, 64, 16),
    ("cpu", "best"): _Preset(512, 1024, 1, 30, 32, 32),
    ("cuda", "fast"): _Preset(256, 512, 1, 4, 128, 32),
    ("cuda", "balanced"): _Preset(768, 1024, 1, 30, 128, 32),
    ("cuda", "best"): _Preset(1024, 2048, 2, 150, 64, 64),
}
# Rough operations a second, for sizing a model to --max-time. The schedule itself follows the clock.
_NOMINAL_SPEED = {"cpu": 6e10, "cuda": 3e13}
_TOKENS_PER_SQUARED_WIDTH = 45  # a model is worth its width if it can train on this many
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


def shuffles(config: ModelConfig, tokenizer: Tokenizer) -> bool:
    """Prose comes a book or an article at a time, and read in order it leaves a model that favours the last ones."""
    return tokenizer.normalizes and config.context == "independent"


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
        ("clustering", "output", "class"),
        ("direct", "output", "class"),
        ("samples", "output", "sampled"),
        ("activation", "cell", "elman"),
    ):
        if options.get(name) and options.setdefault(owner, kind) != kind:
            raise OptionError(f"{flag(name)} needs {flag(owner)} {kind}; leave one of them out")
    return options


class Planner:
    """Chooses for a training text of so many `tokens` and distinct `words`. The user's options always win."""

    def __init__(
        self, options: Mapping[str, Any], device: str, threads: int, tokens: int, words: int, copies: int = 1
    ) -> None:
        self._options, self._device, self._tokens, self._words = options, device, tokens, words
        self._threads, self._copies = threads if device == "cpu" else 1, copies
        self._preset = _PRESETS[device, options.get("preset", "balanced")]
        self._millions = tokens / 1e6
        self._epochs = options.get("epochs", max(1, round(self._preset.epochs * min(2, self._millions**-0.4))))
        self.classes = class_count(words, options)

    def model(self, tokenizer: Tokenizer) -> ModelConfig:
        options, preset, cell = self._options, self._preset, self._options.get("cell", "lstm")
        hidden = min(preset.widest, max(64, 32 * round(preset.hidden * self._millions**0.3 / 32)))
        output = "sampled" if options.get("preset") == "best" and 2000 < self._words <= 100_000 else "class"
        config = ModelConfig(
            cell=cell,
            activation=options.get("activation", "sigmoid" if cell == "elman" else "tanh"),
            hidden=options.get("hidden", hidden),
            layers=options.get("layers", preset.layers),
            output=options.get("output", "full" if self._words <= _WIDEST_FULL_SOFTMAX[self._device] else output),
            tied=options.get("tied", cell != "elman"),
            unit=tokenizer.unit,
            context=options.get("context", "independent" if tokenizer.normalizes else "carry"),
            reverse=options.get("reverse", False),
            direct=options.get("direct", 0),
            direct_order=options.get("direct_order", 3),
        )
        # Under --max-time, narrow the model until it can see enough tokens to make use of its width.
        while "hidden" not in options and config.hidden > 64:
            useful = min(self._epochs, _TOKENS_PER_SQUARED_WIDTH * config.hidden**2 / self._tokens)
            if self._affordable_epochs(config, self._windows(config)) >= useful:
                break
            config = replace(config, hidden=config.hidden - 32)
        return config

    def _affordable_epochs(self, config: ModelConfig, recipe: Recipe) -> float:
        operations = self._options.get("max_time", math.inf) * _NOMINAL_SPEED[self._device] * self._threads
        operations *= self._copies
        return operations / (training_cost(config, self._words, self.classes, recipe) * self._tokens)

    def _windows(self, config: ModelConfig) -> Recipe:
        """A recipe with its window and length chosen, and no regularisation yet."""
        options, tokens = self._options, self._tokens
        bptt = options.get("bptt", self._preset.bptt)
        # An Elman step is so light that it takes more streams to pay for touching the output rows.
        streams = self._copies * max(self._preset.streams, 64 if config.cell == "elman" else 1, 8 * self._threads)
        while streams > 1 and streams * bptt * _FEWEST_WINDOWS > tokens:
            streams //= 2
        streams = min(tokens, options.get("streams", streams))
        enough = min(100, math.ceil(_FEWEST_STEPS * min(512, streams * bptt) / tokens))
        return Recipe(
            streams=streams,
            bptt=bptt,
            epochs=options.get("epochs", max(enough, self._epochs)),
            learning_rate=options.get("learning_rate", 0.3 if "init" in options else 1.0),
            clip=options.get("clip", 20.0),
            dropout=0.0,
            weight_decay=0.0,
            samples=options.get("samples", 256 if self._device == "cpu" else 4096),
            seed=options.get("seed", 0),
        )

    def recipe(self, config: ModelConfig) -> Recipe:
        recipe = self._windows(config)
        # Text seen once cannot be memorised. The need grows with the passes, and with width against text.
        passes = max(1, min(recipe.epochs, self._affordable_epochs(config, recipe)))
        crowding = config.hidden * config.layers / (256 * self._millions**0.3)
        dropout = round(min(0.5, 0.09 * math.log(passes) * crowding**0.25), 2)
        decay = 0.0 if "init" in self._options else round(0.5 * min(1, 6 / passes) ** 0.5, 3)
        return replace(
            recipe, dropout=self._options.get("dropout", dropout), weight_decay=self._options.get("weight_decay", decay)
        )
