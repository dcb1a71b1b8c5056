"""The public class for a recurrent language model."""

from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from manystream.lm.base import Model, Words
from manystream.lm.rnn.storage import StoredModel
from manystream.lm.scoring.recurrent import RecurrentPredictor
from manystream.lm.scoring.stepper import MOST_HISTORIES, Stepper
from manystream.lm.scoring.steps import State
from manystream.runtime.files import FilePath
from manystream.runtime.modelfile import ModelFile
from manystream.runtime.outputs import write_lines

_MOST_REMEMBERED_WORDS = 1 << 18


class LanguageModel(Model):
    """A recurrent network, from `LanguageModel.load` or `train`. Threads may share one; their calls take turns."""

    def __init__(
        self, stored: StoredModel, device: str = "auto", threads: int | None = None, precision: str | None = None
    ) -> None:
        self._recurrent = RecurrentPredictor(stored, device, threads, precision)
        super().__init__(self._recurrent)
        self._config = stored.config
        self._vocabulary = stored.vocabulary
        self._summary = stored.summary
        self._weights = self._recurrent.weights
        self._token_of_word: dict[str, int] = {}  # for the words met so far that are spelt as one known token

    @classmethod
    def load(
        cls,
        path: FilePath,
        *,
        device: str = "auto",
        threads: int | None = None,
        encoding: str = "utf-8",
        precision: str | None = None,
    ) -> "LanguageModel":
        """Open a model, a checkpoint, or a model of rnnlm's whose words are in `encoding`.

        With `precision="int16"`, a CPU scores faster and to about four digits.
        """
        return cls(StoredModel.load(path, encoding), device, threads, precision)

    def _stored(self) -> StoredModel:
        return StoredModel(self._config, self._vocabulary, self._weights.export(), self._summary, self.tokenizer)

    def _as_file(self) -> ModelFile:
        return self._stored().as_file()

    def __reduce__(self) -> tuple[type, tuple[StoredModel, str, int, str | None]]:
        """Pickle the weights in main memory, so that the model can be sent to worker processes."""
        device_name = "cpu" if self._recurrent.device_name == "cpu" else "auto"  # a worker may have no GPU
        return type(self), (self._stored(), device_name, self._recurrent.threads, self._recurrent.precision)

    def __repr__(self) -> str:
        return f"<LanguageModel: {self._config.describe()}, {len(self._vocabulary):,} words>"

    @cached_property
    def _stepper(self) -> Stepper | None:
        return Stepper(self._weights) if Stepper.suits(self._weights) else None

    def _stepper_for(self, state: State) -> Stepper | None:
        """Validate a state, and return the stepper if that takes it."""
        self._pool.validate(state)
        return self._stepper if 0 < len(state) <= MOST_HISTORIES else None

    def _single_tokens(self, state: State, words: Words) -> np.ndarray | None:
        """Return the id of each history's word, or None unless each is one token of the vocabulary."""
        items: Any = words.tolist() if isinstance(words, np.ndarray) else words
        if isinstance(items, str):
            items = [items] * len(state)
        if not isinstance(items, list | tuple) or len(items) != len(state):
            return None
        kinds = set(map(type, items))
        if kinds == {int} and min(items) >= 0 and max(items) < len(self._vocabulary):
            return np.array(items, np.int32)
        if kinds == {str} and None not in (ids := list(map(self._token_of_word.get, items))):
            return np.array(ids, np.int32)
        spelled = self._spelled(state, items)
        if (spelled.lengths != 1).any() or (codes := spelled.codes[spelled.starts]).min() < 0:
            return None
        if kinds == {str} and len(self._token_of_word) < _MOST_REMEMBERED_WORDS:
            self._token_of_word.update(zip(items, codes.tolist(), strict=True))
        return codes.astype(np.int32)

    def advance(self, state: State, words: Words) -> State:
        stepper = self._stepper_for(state)
        if stepper is None or (ids := self._single_tokens(state, words)) is None:
            return super().advance(state, words)
        with self._recurrent.lock:
            return State(stepper.batch(len(ids)).advance(state._arrays, ids), state._fingerprint)

    def word_scores(self, state: State, words: Words) -> np.ndarray:
        stepper = self._stepper_for(state)
        if stepper is None or (ids := self._single_tokens(state, words)) is None:
            return super().word_scores(state, words)
        with self._recurrent.lock:
            return stepper.batch(len(ids)).word_scores(state._arrays, ids)

    def next_scores(self, state: State) -> np.ndarray:
        stepper = self._stepper_for(state)
        if stepper is None:
            return super().next_scores(state)
        with self._recurrent.lock:
            return stepper.batch(len(state)).next_scores(state._arrays)

    def export_onnx(self, output: FilePath, *, tokens: FilePath | None = None) -> list[Path]:
        """Write ONNX graphs that sherpa-onnx loads, into a folder or beside NAME.onnx, and return their paths.

        `tokens` is the recogniser's list of tokens, whose ids the graphs will take.
        """
        from manystream.lm.export.files import export

        return export(self._stored(), output, tokens)

    def vectors(self) -> np.ndarray:
        """Return the input vector of each of `words`, as an array of [vocabulary, hidden units]."""
        table = self._weights.device.get(self._weights.arrays["embedding"])
        sign = -1 if self._config.imported else 1  # rnnlm's vectors were negated when its file was read
        return sign * table[: len(self._vocabulary), : self._config.hidden]

    def save_vectors(self, path: FilePath) -> None:
        """Write `vectors` in word2vec's text format, frequent words first."""
        vectors = self.vectors()
        word_count, width = vectors.shape
        order = np.argsort(-self._vocabulary.counts, kind="stable")
        line_format = "%s" + " %.6f" * width
        lines = (line_format % (self.words[word_id], *vectors[word_id].tolist()) for word_id in order)
        write_lines(path, chain([f"{word_count} {width}"], lines))
