"""Fit a vocabulary to a network."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from manystream.lm.rnn.classes import class_bounds, class_count, cluster
from manystream.lm.rnn.config import ModelConfig
from manystream.lm.text.corpus import Corpus
from manystream.lm.text.data import Data
from manystream.lm.text.vocabulary import Vocabulary


def classified(old: Vocabulary, corpus: Corpus, config: ModelConfig, options: Mapping[str, Any]) -> Vocabulary:
    """With the classes that the model needs, which may put the words in another order."""
    if config.output != "class":
        return old
    order, bounds = np.arange(len(old)), class_bounds(old.counts, class_count(len(old), options))
    if options.get("clustering", "frequency" if config.cell == "elman" else "context") == "context":
        order, bounds = cluster(corpus, bounds)
    return Vocabulary([old.words[index] for index in order], old.counts[order], bounds)


def with_classes(data: Data, config: ModelConfig, options: Mapping[str, Any]) -> Data:
    vocabulary = classified(data.vocabulary, data.train, config, options)
    if vocabulary.words == data.vocabulary.words:
        return data._replace(vocabulary=vocabulary)
    new_ids = vocabulary.codes(data.vocabulary.words)
    train, valid = data.train.renumbered(new_ids), data.valid.renumbered(new_ids)
    return data._replace(vocabulary=vocabulary, train=train, valid=valid)
