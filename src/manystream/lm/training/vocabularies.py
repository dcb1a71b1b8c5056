"""Give a vocabulary the word classes and the n-grams that a network's output layer needs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from manystream.lm.rnn.classes import class_bounds, class_count, cluster
from manystream.lm.rnn.config import ModelConfig
from manystream.lm.text.corpus import Corpus
from manystream.lm.text.data import Data
from manystream.lm.text.vocabulary import Vocabulary
from manystream.lm.training.frequent_ngrams import frequent_ngrams


def assign_classes(old: Vocabulary, corpus: Corpus, config: ModelConfig, options: Mapping[str, Any]) -> Vocabulary:
    """Return the vocabulary with the classes that the model needs. Clustering puts the words in another order."""
    if config.output != "class":
        return old
    order = np.arange(len(old))
    bounds = class_bounds(old.counts, class_count(len(old), options))
    if options.get("clustering", config.cell_type.default_clustering) == "context":
        order, bounds = cluster(corpus, bounds)
    return Vocabulary([old.words[word_id] for word_id in order], old.counts[order], bounds)


def with_ngrams(data: Data, config: ModelConfig, threads: int) -> tuple[Data, ModelConfig]:
    """Return the data with the n-grams that get vectors, and the configuration with their number."""
    if not config.ngram_vectors:
        return data, config
    keys = frequent_ngrams(data.train, config.ngram_vectors, threads)
    return data._replace(vocabulary=data.vocabulary.with_ngrams(keys)), replace(config, ngram_vectors=len(keys))


def with_classes(data: Data, config: ModelConfig, options: Mapping[str, Any]) -> Data:
    """Return the data with a `assign_classes` vocabulary, and with its texts renumbered to match."""
    vocabulary = assign_classes(data.vocabulary, data.train, config, options)
    if vocabulary.words == data.vocabulary.words:
        return data._replace(vocabulary=vocabulary)
    new_ids = vocabulary.codes(data.vocabulary.words)
    train = data.train.renumbered(new_ids)
    valid = data.valid.renumbered(new_ids)
    return data._replace(vocabulary=vocabulary, train=train, valid=valid)
