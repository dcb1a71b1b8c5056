"""Train tiny models with a device's kernels and with the reference's, and compare. Every kernel takes part."""

from collections.abc import Iterator

import numpy as np

from manystream.kernels.comparison import Comparison
from manystream.kernels.devices import Device, ReferenceDevice, open_device
from manystream.lm.rnn.classes import class_bounds
from manystream.lm.rnn.config import ModelConfig
from manystream.lm.rnn.learner import Learner, Recipe
from manystream.lm.rnn.weights import DeviceWeights, initial_weights
from manystream.lm.scoring.scorer import Scorer
from manystream.lm.text.corpus import Corpus
from manystream.lm.text.reading import END, UNKNOWN
from manystream.lm.text.streams import Streams
from manystream.lm.text.vocabulary import END_ID, Vocabulary

CONFIGS = (
    ModelConfig("elman", "sigmoid", 20, 1, "class", False, "word", "carry", direct=0.0002),
    ModelConfig("elman", "tanh", 16, 2, "full", True, "word", "independent"),
    ModelConfig("gru", "tanh", 20, 1, "sampled", False, "word", "independent"),
    ModelConfig("lstm", "tanh", 36, 2, "class", True, "word", "carry"),
)
# Errors are relative to the length of the reference's result.
TOLERANCES = {"fp32": 1e-3, "int16": 1e-2, "fp16": 5e-2, "bf16": 1e-1}
_WORDS, _STEPS = 45, 3


def _outcome(device: Device, config: ModelConfig) -> list[np.ndarray]:
    """How each array of weights moved in a few steps, and the losses afterwards."""
    random = np.random.default_rng(0)
    ids = np.where(random.random(59) < 0.15, END_ID, random.integers(1, _WORDS, 59))
    corpus = Corpus([np.append(ids, END_ID)], "a random text")
    counts = corpus.counts(_WORDS)
    bounds = class_bounds(counts, 4) if config.output == "class" else None
    vocabulary = Vocabulary([END, UNKNOWN, *map(str, range(_WORDS - 2))], counts, bounds)
    before = initial_weights(config, vocabulary, seed=0)
    weights = DeviceWeights(device, config, vocabulary, before)
    recipe = Recipe(
        streams=5,
        bptt=3,
        epochs=1,
        learning_rate=1,
        clip=0.5,
        dropout=0.4,
        weight_decay=0.1,
        samples=8,
        seed=0,
    )
    windows = Streams(corpus, recipe.streams, recipe.bptt).windows(0, _STEPS, config.history)
    Learner(weights, recipe, corpus).learn(windows, 0, 0, np.ones(_STEPS))
    losses = Scorer(weights).sentences(ids[:15], np.array([6, 15]))
    return [losses, *(array - before[name] for name, array in weights.export().items())]


def compare(device: Device, config: ModelConfig) -> Comparison:
    pairs = zip(_outcome(device, config), _outcome(ReferenceDevice(), config), strict=True)
    error = np.max([np.linalg.norm(found - wanted) / np.linalg.norm(wanted) for found, wanted in pairs])
    return Comparison(config.describe(), device.precision, float(error), TOLERANCES[device.precision])


def check_device(device: str, threads: int) -> Iterator[Comparison]:
    """In single precision, which scoring uses, and in the precision that training picks."""
    for precision in dict.fromkeys(["fp32", open_device(device, threads, None).precision]):
        for config in CONFIGS:
            yield compare(open_device(device, threads, precision), config)
