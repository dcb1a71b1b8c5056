"""A recurrent language model."""

from itertools import chain

import numpy as np

from manystream.lm.base import Model
from manystream.lm.rnn.storage import StoredModel
from manystream.lm.scoring.recurrent import RecurrentPredictor
from manystream.runtime.files import FilePath
from manystream.runtime.modelfile import ModelFile
from manystream.runtime.outputs import write_lines


class LanguageModel(Model):
    """Made by `LanguageModel.load` or `train`. Threads may share a model; their calls take turns."""

    def __init__(self, stored: StoredModel, device: str = "auto", threads: int | None = None) -> None:
        self._recurrent = RecurrentPredictor(stored, device, threads)
        super().__init__(self._recurrent)
        self._config, self._vocabulary, self._summary = stored.config, stored.vocabulary, stored.summary
        self._weights = self._recurrent.weights

    @classmethod
    def load(
        cls, path: FilePath, *, device: str = "auto", threads: int | None = None, encoding: str = "utf-8"
    ) -> "LanguageModel":
        """Open a model, a checkpoint, or a model of rnnlm's whose words are in `encoding`."""
        return cls(StoredModel.load(path, encoding), device, threads)

    def _stored(self) -> StoredModel:
        return StoredModel(self._config, self._vocabulary, self._weights.export(), self._summary, self.tokenizer)

    def _as_file(self) -> ModelFile:
        return self._stored().as_file()

    def __reduce__(self) -> tuple[type, tuple[StoredModel, str, int]]:
        """Lets a model travel to worker processes."""
        device = self._weights.device
        return type(self), (self._stored(), "auto" if device.kind == "gpu" else "cpu", device.threads)

    def __repr__(self) -> str:
        return f"<LanguageModel: {self._config.describe()}, {len(self._vocabulary):,} words>"

    def vectors(self) -> np.ndarray:
        """The input vector of each of `words`."""
        table = self._weights.device.get(self._weights.arrays["embedding"])
        return table[: len(self._vocabulary), : self._config.hidden] * (-1 if self._config.imported else 1)

    def save_vectors(self, path: FilePath) -> None:
        """Write `vectors` in word2vec's text format, frequent words first."""
        vectors, order = self.vectors(), np.argsort(-self._vocabulary.counts, kind="stable")
        pattern = "%s" + " %.6f" * vectors.shape[1]
        lines = (pattern % (self.words[index], *vectors[index].tolist()) for index in order)
        write_lines(path, chain([f"{len(vectors)} {vectors.shape[1]}"], lines))
