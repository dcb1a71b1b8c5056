"""Language models in model files. A checkpoint is a model file with more arrays, so it loads as a model too."""

from dataclasses import asdict, replace
from typing import NamedTuple

import numpy as np

from manystream.lm.rnn import rnnlm_file
from manystream.lm.rnn.config import ModelConfig
from manystream.lm.text.stored import tokenizer_in, with_tokenizer
from manystream.lm.text.tokenizer import Tokenizer
from manystream.lm.text.vocabulary import Vocabulary
from manystream.runtime.files import FilePath
from manystream.runtime.modelfile import ModelFile, translate_read_errors

# The kinds of file, and the version of each.
MODEL = "language-model"
CHECKPOINT = "language-model-checkpoint"
VERSIONS = {MODEL: 3, CHECKPOINT: 3}


class StoredModel(NamedTuple):
    """Everything that a model file says about a recurrent language model."""

    config: ModelConfig
    vocabulary: Vocabulary
    weights: dict[str, np.ndarray]
    summary: dict[str, float]  # figures from the training run
    tokenizer: Tokenizer

    def without_ngram_vectors(self) -> "StoredModel":
        """Return the model's recurrent network alone."""
        weights = {name: array for name, array in self.weights.items() if name != "ngrams.vectors"}
        config = replace(self.config, ngram_vectors=0)
        return self._replace(config=config, vocabulary=self.vocabulary.with_ngrams(None), weights=weights)

    def as_file(self, kind: str = MODEL) -> ModelFile:
        """Return the model as the contents of a file of this kind."""
        header = {"config": asdict(self.config), "summary": self.summary}
        arrays = self.weights | self.vocabulary.to_arrays()
        return with_tokenizer(ModelFile(kind, VERSIONS[kind], header, arrays), self.tokenizer)

    @classmethod
    def from_file(cls, file: ModelFile) -> "StoredModel":
        """Return the model that a file holds, after checking that its weights fit its configuration."""
        config = ModelConfig(**file.header["config"])
        vocabulary = Vocabulary.from_arrays(file.arrays, closed=config.imported)
        if config.output != "class" and vocabulary.class_count > 1:
            raise ValueError("it has classes but no class softmax")
        if config.ngram_vectors != len(vocabulary.ngrams):
            raise ValueError("its n-grams and their vectors differ in number")
        weights = {}
        for name, shape in config.shapes(len(vocabulary), vocabulary.class_count).items():
            array = file.arrays[name]
            if array.shape != shape or array.dtype != np.float32 or not np.isfinite(array.sum(dtype=np.float64)):
                raise ValueError(f"{name} should hold finite float32 numbers in the shape {shape}")
            weights[name] = array
        summary = dict(file.header["summary"])
        return cls(config, vocabulary, weights, summary, tokenizer_in(file, config.unit))

    @classmethod
    def load(cls, path: FilePath, encoding: str = "utf-8") -> "StoredModel":
        """Read a model, a checkpoint, or a model of the rnnlm toolkit. Only the last needs an `encoding`."""
        if rnnlm_file.recognises(path):
            return cls(*rnnlm_file.read(path, encoding), Tokenizer("word"))
        with translate_read_errors(path):
            return cls.from_file(ModelFile.load(path, VERSIONS))
