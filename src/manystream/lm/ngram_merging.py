"""Turn a mixture of n-gram models into a single one."""

from collections.abc import Sequence

import numpy as np

from manystream.lm.base import Model
from manystream.lm.mixture import Mixture
from manystream.lm.ngram import merging
from manystream.lm.ngram.table import NgramPredictor
from manystream.lm.ngram_model import NgramModel
from manystream.lm.text.corpus import with_unknown_id
from manystream.runtime.devices import watching_memory
from manystream.runtime.errors import OptionError


def merge_ngrams(models: Mixture | Sequence[Model], weights: Sequence[float] | None = None) -> NgramModel:
    """Interpolate n-gram models into one. The weights are equal by default. A `Mixture` brings its own."""
    if isinstance(models, Mixture):
        weights = models.weights if weights is None else weights
        models = models.models
    if not models or not all(isinstance(model, NgramModel) for model in models):
        raise OptionError("only n-gram models can be merged; a network can be mixed in with --mix when scoring")
    mixture = Mixture(models, weights)._mixture
    vocabulary = mixture.vocabulary
    parts = []
    for index, (model, weight) in enumerate(zip(mixture.parts, mixture.weights, strict=True)):
        assert isinstance(model, NgramPredictor)
        codes, shares = mixture.part_tables(index)
        codes = np.append(codes, np.int32(len(model.vocabulary)))  # <s>
        ids = with_unknown_id(codes, model.vocabulary)
        parts.append(merging.Part(model, ids, codes >= 0, weight * np.append(shares, 0)))
    threads = max(part.model.threads for part in parts)
    with watching_memory("prune the models first"):
        return NgramModel(NgramPredictor(vocabulary, mixture.tokenizer, merging.merge(parts, threads), threads))
