"""Give a trained model the words of a new text. The old words keep their ids, classes and weights."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from manystream.lm.rnn.classes import class_bounds
from manystream.lm.rnn.storage import StoredModel
from manystream.lm.text.data import new_words
from manystream.lm.text.vocabulary import Vocabulary

_RARE_SHARE = 0.25  # a new word's vector starts as the mean of this share of the old words, the rarest
_NOISE = 0.02  # the largest random change to each element of that mean


def _grown_bounds(old: Vocabulary, new_counts: np.ndarray, has_classes: bool) -> np.ndarray:
    """Return the class bounds with the new words added. They form new classes, of the old ones' mean size."""
    if not has_classes:
        return np.array([0, len(old) + len(new_counts)])
    new_classes = min(len(new_counts), math.ceil(len(new_counts) * old.class_count / len(old)))
    return np.append(old.class_bounds, len(old) + class_bounds(new_counts, new_classes)[1:])


def _rare_ids(vocabulary: Vocabulary) -> np.ndarray:
    return np.argsort(vocabulary.counts, kind="stable")[: max(1, int(_RARE_SHARE * len(vocabulary)))]


def _word_shares(vocabulary: Vocabulary) -> np.ndarray:
    """Return each word's share of the training text, smoothed so that none is 0."""
    counts = vocabulary.counts + 0.5
    return counts / counts.sum()


def _grown_tables(model: StoredModel, new_word_count: int, seed: int) -> dict[str, np.ndarray]:
    """Return the tables of word vectors, with a row added for each new word."""
    random = np.random.default_rng(seed)
    old_size = len(model.vocabulary)
    rare_ids = _rare_ids(model.vocabulary)
    tables: dict[str, np.ndarray] = {}
    for name in ("embedding", "output.weights"):
        if name in model.weights:
            table = model.weights[name]
            noise = random.uniform(-_NOISE, _NOISE, (new_word_count, table.shape[1]))
            new_rows = table[rare_ids].mean(axis=0) + noise
            tables[name] = np.vstack([table[:old_size], new_rows, table[old_size:]])  # rnnlm's start vector stays last
    return tables


def _grown_class_output(model: StoredModel, grown: Vocabulary, new_shares: np.ndarray) -> dict[str, np.ndarray]:
    """Return the class vectors and the biases of a class softmax that has the new words' classes too."""
    old = model.vocabulary
    new_class_starts = grown.class_bounds[old.class_count : -1] - len(old)
    class_shares = np.add.reduceat(new_shares, new_class_starts)
    new_class_of = grown.class_of[len(old) :] - old.class_count
    word_biases = np.log(new_shares / class_shares[new_class_of])

    # Each new class is a copy of the old class with the most rare words, with its bias moved to suit its share.
    template = np.bincount(old.class_of[_rare_ids(old)]).argmax()
    template_share = _word_shares(old)[old.class_of == template].sum()
    vectors = model.weights["classes.weights"]
    biases = model.weights["classes.bias"]
    return {
        "classes.weights": np.vstack([vectors, np.tile(vectors[template], (len(class_shares), 1))]),
        "classes.bias": np.append(biases, biases[template] + np.log(class_shares / template_share)),
        "output.bias": np.append(model.weights["output.bias"], word_biases),
    }


def _grown_full_bias(model: StoredModel, new_shares: np.ndarray) -> np.ndarray:
    """Return a full softmax's biases. A new word's is as far from its log share as the rare words' are on average."""
    biases = model.weights["output.bias"]
    rare_ids = _rare_ids(model.vocabulary)
    offset = (biases[rare_ids] - np.log(_word_shares(model.vocabulary)[rare_ids])).mean()
    return np.append(biases, np.log(new_shares) + offset)


def _grown_weights(model: StoredModel, grown: Vocabulary, new_shares: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """Return weights that give each new word a probability of about `new_shares`, its share of the new text."""
    weights = {**model.weights, **_grown_tables(model, len(new_shares), seed)}
    if model.config.output == "class":
        weights |= _grown_class_output(model, grown, new_shares)
    else:
        weights["output.bias"] = _grown_full_bias(model, new_shares)
    return {name: array.astype(np.float32, copy=False) for name, array in weights.items()}


def with_new_words(model: StoredModel, words: list[str], counts: np.ndarray, options: Mapping[str, Any]) -> StoredModel:
    """Return the model with those of a new text's words that it lacks and that the options allow.

    `words` and `counts` are those of the whole new text, with `</s>` and `<unk>` first.
    """
    if model.tokenizer.pieces:  # they already spell every word
        return model
    old = model.vocabulary
    added_words, added_counts = new_words(old, words, counts, options)
    if not added_words:
        return model

    codes = old.codes(words)
    is_old = codes >= 0
    old_counts = old.counts + np.bincount(codes[is_old], weights=counts[is_old], minlength=len(old))
    bounds = _grown_bounds(old, added_counts, model.config.output == "class")
    grown = Vocabulary([*old.words, *added_words], np.append(old_counts, added_counts), bounds, old.closed, old.ngrams)
    new_shares = (added_counts + 0.5) / counts.sum()
    weights = _grown_weights(model, grown, new_shares, options.get("seed", 0))
    return model._replace(vocabulary=grown, weights=weights)
