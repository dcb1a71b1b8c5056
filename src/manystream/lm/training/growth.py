"""Give a trained model the words of a new text. The old words keep their ids, classes and weights."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from manystream.lm.rnn.classes import class_bounds
from manystream.lm.rnn.storage import StoredModel
from manystream.lm.text.data import new_words
from manystream.lm.text.vocabulary import Vocabulary

_RARE_SHARE = 0.25  # of the old words; a new word starts as their average
_NOISE = 0.02


def _grown_bounds(old: Vocabulary, new_counts: np.ndarray, has_classes: bool) -> np.ndarray:
    """New words form new classes, of the old ones' mean size."""
    if not has_classes:
        return np.array([0, len(old) + len(new_counts)])
    classes = min(len(new_counts), math.ceil(len(new_counts) * old.class_count / len(old)))
    return np.append(old.class_bounds, len(old) + class_bounds(new_counts, classes)[1:])


def _grown_weights(model: StoredModel, grown: Vocabulary, new_shares: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """The biases give each new word about its share of the new text."""
    old, weights, random = model.vocabulary, dict(model.weights), np.random.default_rng(seed)
    old_shares = (old.counts + 0.5) / (old.counts + 0.5).sum()
    rare = np.argsort(old.counts, kind="stable")[: max(1, int(_RARE_SHARE * len(old)))]
    for name in sorted(weights.keys() & {"embedding", "output.weights"}):
        table = weights[name]
        rows = table[rare].mean(axis=0) + random.uniform(-_NOISE, _NOISE, (len(new_shares), table.shape[1]))
        weights[name] = np.vstack([table[: len(old)], rows, table[len(old) :]])  # rnnlm's start vector stays last
    if model.config.output == "class":
        class_shares = np.add.reduceat(new_shares, grown.class_bounds[old.class_count : -1] - len(old))
        new_biases = np.log(new_shares / class_shares[grown.class_of[len(old) :] - old.class_count])
        pattern = np.bincount(old.class_of[rare]).argmax()  # the class with the most rare words
        shifts = np.log(class_shares / old_shares[old.class_of == pattern].sum())
        vectors, biases = weights["classes.weights"], weights["classes.bias"]
        weights["classes.weights"] = np.vstack([vectors, np.tile(vectors[pattern], (len(shifts), 1))])
        weights["classes.bias"] = np.append(biases, biases[pattern] + shifts)
    else:
        new_biases = np.log(new_shares) + (weights["output.bias"][rare] - np.log(old_shares[rare])).mean()
    weights["output.bias"] = np.append(weights["output.bias"], new_biases)
    return {name: array.astype(np.float32, copy=False) for name, array in weights.items()}


def with_new_words(model: StoredModel, words: list[str], counts: np.ndarray, options: Mapping[str, Any]) -> StoredModel:
    """`words` and `counts` are those of the new text, with the end mark and <unk> first."""
    old = model.vocabulary
    added, new_counts = ([], counts[:0]) if model.tokenizer.pieces else new_words(old, words, counts, options)
    if not added:
        return model
    codes = old.codes(words)
    old_counts = old.counts + np.bincount(codes[codes >= 0], counts[codes >= 0], len(old))
    bounds = _grown_bounds(old, new_counts, model.config.output == "class")
    grown = Vocabulary([*old.words, *added], np.append(old_counts, new_counts), bounds, old.closed)
    weights = _grown_weights(model, grown, (new_counts + 0.5) / counts.sum(), options.get("seed", 0))
    return model._replace(vocabulary=grown, weights=weights)
