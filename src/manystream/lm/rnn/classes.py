"""Divide a vocabulary, ordered by falling count, into the classes of a class softmax."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from manystream.kernels import padded
from manystream.kernels.clustering.cpu import exchange
from manystream.lm.text.corpus import Corpus
from manystream.lm.text.vocabulary import END_ID

# Clustering reads a sample of the text and leaves rare words alone, so its time and memory are bounded.
_SAMPLE_TOKENS, _SAMPLE_RUNS = 1_000_000, 50
_MOST_WORDS, _MOST_CLASSES = 30_000, 1024
_SWEEPS = 3
# Nats a token, for each word in its class, at 10,000 words and 112 classes: keeps busy classes small.
_PRICE, _PRICE_SCALE = 0.004, 10_000 / 112


def class_count(words: int, options: Mapping[str, Any]) -> int:
    return min(words, options.get("classes", padded(math.isqrt(words))))


def class_bounds(counts: np.ndarray, classes: int) -> np.ndarray:
    """Runs of ids with equal Σ√count, which minimises the expected size of a token's class."""
    mass = np.cumsum(np.sqrt(counts + 0.5))
    index = np.arange(classes + 1)
    bounds = np.searchsorted(mass, mass[-1] * index / classes, side="right")
    bounds[-1] = len(counts)
    # Push bounds apart so that no class is empty.
    return np.minimum(np.maximum.accumulate(bounds - index), len(counts) - classes) + index


def cluster(corpus: Corpus, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Regroup the frequent classes by how their words are used. Returns the words' new order, and new bounds."""
    classes = min(_MOST_CLASSES, int(np.searchsorted(bounds, _MOST_WORDS, side="right")) - 1)
    words = int(bounds[classes])
    order = np.arange(bounds[-1])
    if classes < 3:
        return order, bounds
    starts = np.linspace(0, len(corpus), _SAMPLE_RUNS + 1).astype(int)
    stops = np.minimum(starts[1:], starts[:-1] + _SAMPLE_TOKENS // _SAMPLE_RUNS)
    text = np.concatenate(list(corpus.blocks(zip(starts.tolist(), stops.tolist(), strict=False))))
    text[text >= words] = END_ID  # it stays in a class of its own, so it can stand for the rare words too
    labels = np.insert(1 + np.arange(words - 1, dtype=np.int32) % (classes - 1), END_ID, 0)
    exchange(text, labels, classes, _PRICE * _PRICE_SCALE * classes / words, _SWEEPS)
    order[:words] = np.argsort(labels, kind="stable")
    return order, np.concatenate([[0], np.bincount(labels).cumsum(), bounds[classes + 1 :]])
