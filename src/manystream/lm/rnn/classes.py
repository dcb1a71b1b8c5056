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
_SAMPLE_TOKENS = 1_000_000
_SAMPLE_RUNS = 50
_MAX_CLUSTERED_WORDS = 30_000
_MAX_CLUSTERED_CLASSES = 1024
_SWEEPS = 3

# A token is penalised this many nats for each word in its class, which keeps the frequent classes small and fast.
# The figure holds for classes of the mean size below, and is scaled for others.
_SIZE_PENALTY = 0.004
_PENALTY_CLASS_SIZE = 10_000 / 112


def class_count(words: int, options: Mapping[str, Any]) -> int:
    """Return the number of classes: --classes, or about the root of the number of words."""
    return min(words, options.get("classes", padded(math.isqrt(words))))


def class_bounds(counts: np.ndarray, classes: int) -> np.ndarray:
    """Return the bounds of runs of ids with equal Σ√count, which minimises the expected size of a token's class."""
    cumulative_roots = np.cumsum(np.sqrt(counts + 0.5))
    indices = np.arange(classes + 1)
    bounds = np.searchsorted(cumulative_roots, cumulative_roots[-1] * indices / classes, side="right")
    bounds[-1] = len(counts)
    # No class is empty if bounds − indices never falls, and never exceeds its last value.
    spare_words = np.maximum.accumulate(bounds - indices)
    return np.minimum(spare_words, len(counts) - classes) + indices


def _sample_text(corpus: Corpus) -> np.ndarray:
    """Return up to `_SAMPLE_TOKENS` ids, in runs that are spread evenly over the text."""
    edges = np.linspace(0, len(corpus), _SAMPLE_RUNS + 1).astype(int)
    starts = edges[:-1]
    stops = np.minimum(edges[1:], starts + _SAMPLE_TOKENS // _SAMPLE_RUNS)
    return np.concatenate(list(corpus.blocks(zip(starts.tolist(), stops.tolist(), strict=True))))


def cluster(corpus: Corpus, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Regroup the words of the frequent classes by their contexts. Return the old ids in new order, and new bounds."""
    frequent_classes = int(np.searchsorted(bounds, _MAX_CLUSTERED_WORDS, side="right")) - 1
    classes = min(_MAX_CLUSTERED_CLASSES, frequent_classes)
    words = int(bounds[classes])
    order = np.arange(bounds[-1])
    if classes < 3:  # the end mark takes one, so there is no choice to make
        return order, bounds

    text = _sample_text(corpus)
    text[text >= words] = END_ID  # it stays in a class of its own, so it can stand for the rare words too
    # To begin with, the other words are dealt out to the other classes in turn.
    class_of = np.insert(1 + np.arange(words - 1, dtype=np.int32) % (classes - 1), END_ID, 0)
    size_penalty = _SIZE_PENALTY * _PENALTY_CLASS_SIZE * classes / words
    exchange(text, class_of, classes, size_penalty, _SWEEPS)

    order[:words] = np.argsort(class_of, kind="stable")
    return order, np.concatenate([[0], np.bincount(class_of).cumsum(), bounds[classes + 1 :]])
