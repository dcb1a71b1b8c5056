"""Fill in what the user left out: a model and a recipe that suit the text, the device and the time allowed."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from manystream.lm.cells import find_cell
from manystream.lm.rnn.classes import class_count
from manystream.lm.rnn.config import NARROWEST_FOR_NGRAMS, ModelConfig, scoring_cost
from manystream.lm.rnn.learner import Recipe
from manystream.lm.text.tokenizer import Tokenizer
from manystream.runtime.devices import host_memory
from manystream.runtime.errors import OptionError
from manystream.runtime.options import flag


class _Preset(NamedTuple):
    """`hidden` and `epochs` are for a million tokens. More text gets more width, up to `widest`, and fewer passes."""

    hidden: int
    widest: int
    layers: int
    epochs: float
    streams: int
    bptt: int
    ngram_epochs: float  # in place of `epochs`, for a network with n-gram vectors
    ngram_bytes: int  # of those vectors, for each token of the text


_PRESETS = {
    ("cpu", "fast"): _Preset(
        hidden=128, widest=256, layers=1, epochs=1, streams=32, bptt=16, ngram_epochs=1, ngram_bytes=16
    ),
    ("cpu", "balanced"): _Preset(
        hidden=256, widest=512, layers=1, epochs=12, streams=64, bptt=16, ngram_epochs=4, ngram_bytes=32
    ),
    ("cpu", "best"): _Preset(
        hidden=512, widest=1024, layers=1, epochs=30, streams=32, bptt=32, ngram_epochs=16, ngram_bytes=128
    ),
    ("cuda", "fast"): _Preset(
        hidden=256, widest=512, layers=1, epochs=4, streams=128, bptt=32, ngram_epochs=3, ngram_bytes=32
    ),
    ("cuda", "balanced"): _Preset(
        hidden=768, widest=1024, layers=1, epochs=30, streams=128, bptt=32, ngram_epochs=20, ngram_bytes=64
    ),
    ("cuda", "best"): _Preset(
        hidden=1024, widest=2048, layers=2, epochs=150, streams=64, bptt=64, ngram_epochs=100, ngram_bytes=128
    ),
}
# Rough operations a second, for sizing a model to --max-time. The schedule itself follows the clock.
_NOMINAL_SPEED = {"cpu": 6e10, "cuda": 3e13}
_LIKELY_SPEED_FACTOR = 1.7  # those figures are cautious, and a machine is likely to be this much faster
# A model is worth its width if it can train on this many tokens for each squared unit.
_TOKENS_PER_SQUARED_WIDTH = 45
# N-gram vectors gain much from text that is new, and nothing from reading it again.
_NEW_NGRAM_TOKENS_PER_SQUARED_WIDTH = 80
_NGRAM_TOKENS_PER_SQUARED_WIDTH = 25
_MOST_NGRAM_BYTES = 800e6
_NGRAM_MEMORY_SHARE = 1 / 12  # of main memory, at most. Training holds about three copies
_FLOAT_BYTES = 4
_NARROWEST = 64
_WIDTH_STEP = 32
_WIDEST_FULL_SOFTMAX = {"cpu": 256, "cuda": 50_000}
_SAMPLED_VOCABULARIES = range(2001, 100_001)  # the sizes at which the best preset samples its softmax
_FEWEST_STEPS = 600  # a small text gets more passes, so that there are enough updates to learn from
_FEWEST_WINDOWS = 40  # in an epoch

# An option that belongs to one kind of output or cell: its name, the option that chooses the kind, and the kind.
_IMPLICATIONS = (
    ("classes", "output", "class"),
    ("clustering", "output", "class"),
    ("direct", "output", "class"),
    ("samples", "output", "sampled"),
    ("activation", "cell", "elman"),
)


def training_cost(config: ModelConfig, words: int, classes: int, recipe: Recipe) -> float:
    """Return the floating-point operations that it takes to learn from a token."""
    if config.output == "sampled":
        words = min(words, recipe.streams * recipe.bptt) + recipe.samples
    return 3 * scoring_cost(config, words, classes)


def shuffles(config: ModelConfig, tokenizer: Tokenizer) -> bool:
    """Return whether sentences are learnt in a random order.

    Prose comes a book or an article at a time. Read in order, it leaves a model that favours the last ones.
    """
    return tokenizer.normalizes and config.context == "independent"


def refuse_conflicts(options: Mapping[str, Any], fixed: Mapping[str, Any], reason: str) -> None:
    """Raise OptionError if an option differs from its `fixed` value. `reason` names what fixed it."""
    for name, value in options.items():
        if name in fixed and fixed[name] != value:
            fixed_value = "not given" if fixed[name] is None else fixed[name]
            raise OptionError(f"{flag(name)} {value} conflicts with {reason}, where it is {fixed_value}; leave it out")


def implied(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options with the kind of cell or output selected that another option belongs to."""
    options = dict(options)
    for name, selector, kind in _IMPLICATIONS:
        if options.get(name) and options.setdefault(selector, kind) != kind:
            raise OptionError(f"{flag(name)} needs {flag(selector)} {kind}; leave one of them out")
    return options


class Planner:
    """Chooses for a training text of so many `tokens` and distinct `words`. The user's options always win.

    `copies` is the number of data-parallel workers, each of which has `threads` threads.
    """

    def __init__(
        self, options: Mapping[str, Any], device: str, threads: int, tokens: int, words: int, copies: int = 1
    ) -> None:
        self._options = options
        self._device = device
        self._threads = threads if device == "cpu" else 1
        self._copies = copies
        self._tokens = tokens
        self._words = words
        self._million_tokens = tokens / 1e6
        self._preset = _PRESETS[device, options.get("preset", "balanced")]
        self._cell = find_cell(options.get("cell", "lstm"), options.get("activation"))
        is_wide_enough = options.get("hidden", _NARROWEST) >= NARROWEST_FOR_NGRAMS
        suits_ngrams = self._cell.has_ngram_vectors and is_wide_enough and not options.get("direct")
        self._wants_ngrams = bool(options.get("ngram_vectors", suits_ngrams))
        self._width_step = NARROWEST_FOR_NGRAMS if self._wants_ngrams else _WIDTH_STEP
        self.classes = class_count(words, options)

    def _epochs(self, config: ModelConfig) -> float:
        if config.ngram_vectors:
            epochs = self._preset.ngram_epochs * min(2, self._million_tokens**-0.5)
        else:
            epochs = self._preset.epochs * min(2, self._million_tokens**-0.4)
        return self._options.get("epochs", max(1, round(epochs)))

    def _default_hidden(self) -> int:
        hidden = self._width_step * round(self._preset.hidden * self._million_tokens**0.3 / self._width_step)
        return min(self._preset.widest, max(_NARROWEST, hidden))

    def _default_output(self) -> str:
        if self._words <= _WIDEST_FULL_SOFTMAX[self._device]:
            return "full"
        if self._options.get("preset") == "best" and self._words in _SAMPLED_VOCABULARIES:
            return "sampled"
        return "class"

    def model(self, tokenizer: Tokenizer) -> ModelConfig:
        """Return the model's configuration. Its number of n-gram vectors is the most, and the text may have fewer."""
        options = self._options
        cell = self._cell
        config = ModelConfig(
            cell=cell.name,
            activation=cell.activation or "tanh",
            hidden=options.get("hidden", self._default_hidden()),
            layers=options.get("layers", self._preset.layers),
            output=options.get("output", self._default_output()),
            tied=options.get("tied", cell.ties_by_default),
            unit=tokenizer.unit,
            context=options.get("context", "independent" if tokenizer.normalizes else "carry"),
            reverse=options.get("reverse", False),
            direct=options.get("direct", 0),
            direct_order=options.get("direct_order", 3),
            ngram_vectors=options.get("ngram_vectors", int(self._wants_ngrams)),
        )
        if "hidden" not in options:
            config = self._narrowed_to_time(config)
        if config.ngram_vectors and "ngram_vectors" not in options:
            config = replace(config, ngram_vectors=self._default_ngram_vectors(config))
        return config

    def _default_ngram_vectors(self, config: ModelConfig) -> int:
        """Return a number in proportion to the text that will be read, within a limit on their memory."""
        recipe = self._unregularised_recipe(config)
        read_tokens = self._tokens * min(1, self._likely_epochs(config, recipe))
        size = min(self._preset.ngram_bytes * read_tokens, _MOST_NGRAM_BYTES, _NGRAM_MEMORY_SHARE * host_memory())
        return max(1, int(size / (_FLOAT_BYTES * config.ngram_width)))

    def _useful_tokens(self, config: ModelConfig) -> float:
        """Return how many tokens a model must train on to make use of its width."""
        squared_width = config.hidden**2
        if not config.ngram_vectors:
            return _TOKENS_PER_SQUARED_WIDTH * squared_width
        new_tokens = min(self._tokens, _NEW_NGRAM_TOKENS_PER_SQUARED_WIDTH * squared_width)
        return max(new_tokens, _NGRAM_TOKENS_PER_SQUARED_WIDTH * squared_width)

    def _narrowed_to_time(self, config: ModelConfig) -> ModelConfig:
        """Narrow the model until it can see its useful tokens within --max-time."""
        while config.hidden > _NARROWEST:
            useful_epochs = min(self._epochs(config), self._useful_tokens(config) / self._tokens)
            if self._affordable_epochs(config, self._unregularised_recipe(config)) >= useful_epochs:
                break
            config = replace(config, hidden=config.hidden - self._width_step)
        return config

    def _affordable_epochs(self, config: ModelConfig, recipe: Recipe) -> float:
        seconds = self._options.get("max_time", math.inf)
        operations = seconds * _NOMINAL_SPEED[self._device] * self._threads * self._copies
        return operations / (training_cost(config, self._words, self.classes, recipe) * self._tokens)

    def _likely_epochs(self, config: ModelConfig, recipe: Recipe) -> float:
        return min(recipe.epochs, _LIKELY_SPEED_FACTOR * self._affordable_epochs(config, recipe))

    def _streams(self, config: ModelConfig, bptt: int) -> int:
        streams = self._copies * max(self._preset.streams, config.cell_type.fewest_streams, 8 * self._threads)
        while streams > 1 and streams * bptt * _FEWEST_WINDOWS > self._tokens:
            streams //= 2
        return min(self._tokens, self._options.get("streams", streams))

    def _unregularised_recipe(self, config: ModelConfig) -> Recipe:
        options = self._options
        bptt = options.get("bptt", self._preset.bptt)
        streams = self._streams(config, bptt)
        fewest_epochs = min(100, math.ceil(_FEWEST_STEPS * min(512, streams * bptt) / self._tokens))
        return Recipe(
            streams=streams,
            bptt=bptt,
            epochs=options.get("epochs", max(fewest_epochs, self._epochs(config))),
            learning_rate=options.get("learning_rate", 0.3 if "init" in options else 1.0),
            clip=options.get("clip", 20.0),
            dropout=0.0,
            weight_decay=0.0,
            samples=options.get("samples", 256 if self._device == "cpu" else 4096),
            seed=options.get("seed", 0),
        )

    def recipe(self, config: ModelConfig) -> Recipe:
        """Return how to train a model of this configuration."""
        options = self._options
        recipe = self._unregularised_recipe(config)
        # Text seen once cannot be memorised. The need to regularise grows with the passes, and with size against text.
        passes = max(1, self._likely_epochs(config, recipe))
        relative_size = config.hidden * config.layers / (256 * self._million_tokens**0.3)
        if config.ngram_vectors:
            dropout = 0.125 * math.log(passes)
            decay = min(0.75, 0.4 + 0.1 * passes) * min(1, 12 / passes) ** 0.5
        else:
            dropout = 0.09 * math.log(passes)
            decay = 0.5 * min(1, 6 / passes) ** 0.5
        dropout = round(min(0.5, dropout * relative_size**0.25), 2)
        decay = 0.0 if "init" in options else round(decay, 3)
        return replace(recipe, dropout=options.get("dropout", dropout), weight_decay=options.get("weight_decay", decay))
