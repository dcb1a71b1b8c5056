"""Train tiny networks with a device's kernels and with the reference's, and compare. Every kernel takes part."""

from collections.abc import Iterator

import numpy as np

from manystream.kernels import ngram_keys
from manystream.kernels.comparison import Comparison
from manystream.kernels.devices import Device, ReferenceDevice, open_device
from manystream.kernels.ngram_keys.reference import keys_of
from manystream.lm.cells import CELLS, Cell
from manystream.lm.rnn.classes import class_bounds
from manystream.lm.rnn.config import ModelConfig
from manystream.lm.rnn.learner import Learner, Recipe
from manystream.lm.rnn.weights import DeviceWeights, initial_weights
from manystream.lm.scoring.scorer import Scorer
from manystream.lm.text.corpus import Corpus
from manystream.lm.text.reading import END, UNKNOWN
from manystream.lm.text.streams import Streams
from manystream.lm.text.vocabulary import END_ID, Vocabulary

# The cells take these shapes in turn, so that each cell and each kind of output is checked.
_SHAPES = (
    {"hidden": 20, "layers": 1, "output": "class", "tied": False, "context": "carry", "direct": 0.0002},
    {"hidden": 16, "layers": 2, "output": "full", "tied": True, "context": "independent"},
    {"hidden": 20, "layers": 1, "output": "sampled", "tied": False, "context": "independent"},
    {"hidden": 68, "layers": 2, "output": "class", "tied": True, "context": "carry", "ngram_vectors": 100},
)
# Errors are relative to the norm of the reference's result.
TOLERANCES = {"fp32": 1e-3, "int16": 1e-2, "fp16": 5e-2, "bf16": 1e-1}
_WORDS = 45
_STEPS = 3
_RECIPE = Recipe(
    streams=5, bptt=3, epochs=1, learning_rate=1, clip=0.5, dropout=0.4, weight_decay=0.1, samples=8, seed=0
)


def _config(cell: Cell, shape: dict) -> ModelConfig:
    return ModelConfig(cell.name, cell.activation or "tanh", unit="word", **shape)


CONFIGS = tuple(_config(cell, _SHAPES[index % len(_SHAPES)]) for index, cell in enumerate(CELLS))


def _ngrams_of(corpus: Corpus) -> np.ndarray:
    """Return the keys of a text's n-grams, in order."""
    histories = corpus.read(np.arange(len(corpus))[:, None] - np.arange(ngram_keys.HISTORY))
    return np.unique(keys_of(histories))


def _outcome(device: Device, config: ModelConfig) -> list[np.ndarray]:
    """Take a few steps. Return the losses of some tokens afterwards, and how each array of weights moved."""
    random = np.random.default_rng(0)
    ids = np.where(random.random(59) < 0.15, END_ID, random.integers(1, _WORDS, 59))
    corpus = Corpus([np.append(ids, END_ID)], "a random text")
    counts = corpus.counts(_WORDS)
    bounds = class_bounds(counts, 4) if config.output == "class" else None
    ngrams = _ngrams_of(corpus)[: config.ngram_vectors]
    vocabulary = Vocabulary([END, UNKNOWN, *map(str, range(_WORDS - 2))], counts, bounds, ngrams=ngrams)
    before = initial_weights(config, vocabulary, seed=0)
    weights = DeviceWeights(device, config, vocabulary, before)
    windows = Streams(corpus, _RECIPE.streams, _RECIPE.bptt).windows(0, _STEPS, config.history)
    Learner(weights, _RECIPE, corpus).learn(windows, 0, 0, np.ones(_STEPS))
    losses = Scorer(weights).sentences(ids[:15], np.array([6, 15]))
    return [losses, *(array - before[name] for name, array in weights.export().items())]


def compare(device: Device, config: ModelConfig) -> Comparison:
    """Return the largest relative error of the device's outcome against the reference's."""
    pairs = zip(_outcome(device, config), _outcome(ReferenceDevice(), config), strict=True)
    error = np.max([np.linalg.norm(actual - expected) / np.linalg.norm(expected) for actual, expected in pairs])
    return Comparison(config.describe(), device.precision, float(error), TOLERANCES[device.precision])


def check_device(name: str, threads: int) -> Iterator[Comparison]:
    """Compare every configuration in float32, which scoring uses, and in the precision that training picks."""
    training_precision = open_device(name, threads, None).precision
    for precision in dict.fromkeys(["fp32", training_precision]):
        for config in CONFIGS:
            yield compare(open_device(name, threads, precision), config)
