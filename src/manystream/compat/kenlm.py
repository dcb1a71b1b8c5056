"""A stand-in for the `kenlm` package: `from manystream.compat import kenlm`.

Text is read as KenLM reads it. It is cut at ASCII white space, nothing is respelt, and an unknown word is `<unk>`.
"""

import os
from collections.abc import Iterator
from enum import IntEnum
from functools import total_ordering
from typing import Any, NamedTuple

from manystream.kernels.ngram.short_calls import ShortCalls
from manystream.lm.ngram_model import NgramModel
from manystream.lm.text.reading import START, UNKNOWN
from manystream.lm.text.vocabulary import END_ID
from manystream.runtime.errors import InputError

_NO_WORD = (-1).to_bytes(4, signed=True)


class LoadMethod(IntEnum):
    LAZY = 0
    POPULATE_OR_LAZY = 1
    POPULATE_OR_READ = 2
    READ = 3
    PARALLEL_READ = 4


class ARPALoadComplain(IntEnum):
    ALL = 0
    EXPENSIVE = 1
    NONE = 2


class Config:
    """KenLM's settings for loading. None of them changes a score, and they have no effect here."""

    load_method = LoadMethod.POPULATE_OR_READ
    show_progress = True
    arpa_complain = ARPALoadComplain.ALL


class FullScoreReturn(NamedTuple):
    log_prob: float
    ngram_length: int
    oov: bool


@total_ordering
class State:
    """A history, as a model sums it up. Equal states give every word the same score. A new state has no history."""

    __slots__ = ("_context", "_model")

    def __init__(self) -> None:
        self._context = b""
        self._model: int | None = None  # the fingerprint of the model that wrote the context

    def _key(self) -> bytes:
        return self._context if self._context.strip(b"\xff") else b""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, State) and self._key() == other._key()

    def __lt__(self, other: "State") -> bool:
        return self._key() < other._key()

    def __hash__(self) -> int:
        return hash(self._key())


class _ReadError(InputError, OSError):
    """Programs written for KenLM catch OSError."""


def _as_bytes(text: str | bytes) -> bytes:
    if not isinstance(text, str | bytes):
        raise TypeError(f"a sentence or a word must be a string, and not a {type(text).__name__}")
    return text if isinstance(text, bytes) else text.encode()


class Model:
    """An n-gram model from an ARPA file, a binary file of KenLM's, or one of manystream's. Scores are log10."""

    def __init__(self, path: str | bytes | os.PathLike[str], config: Config | None = None) -> None:
        self.path = os.path.abspath(os.fsencode(path))
        try:
            ngrams = NgramModel.load(os.fsdecode(self.path))._ngrams
        except InputError as error:
            raise _ReadError(str(error)) from None
        self.order = ngrams.reach + 1
        words = (*ngrams.vocabulary.words, START)
        self._ids = {word.encode(): index for index, word in enumerate(words) if word != UNKNOWN}
        self._unknown_id = ngrams.vocabulary.unknown_id
        self._calls = ShortCalls(ngrams.look_up, self._ids, self._unknown_id, END_ID)
        self._start = ngrams.start_context.tobytes()
        self._no_history = _NO_WORD * ngrams.reach
        self._fingerprint = ngrams.fingerprint

    def score(self, sentence: str | bytes, bos: bool = True, eos: bool = True) -> float:
        """Return a sentence's score. `bos` puts `<s>` before it, and `eos` scores `</s>` after it."""
        text = sentence.encode() if type(sentence) is str else _as_bytes(sentence)
        return self._calls.words(text, self._start if bos else self._no_history, eos)

    def perplexity(self, sentence: str | bytes) -> float:
        """Return the perplexity of one sentence, in which `</s>` counts as a word."""
        return 10.0 ** (-self.score(sentence) / (len(_as_bytes(sentence).split()) + 1))

    def full_scores(
        self, sentence: str | bytes, bos: bool = True, eos: bool = True
    ) -> Iterator[tuple[float, int, bool]]:
        """Yield for each word its score, the length of the n-gram that gave it, and whether it is unknown."""
        context = self._start if bos else self._no_history
        ids = [self._ids.get(word, self._unknown_id) for word in _as_bytes(sentence).split()]
        for word in [*ids, END_ID] if eos else ids:
            score, length, context = self._calls.word(context, word)
            yield score, length, word == self._unknown_id

    def _write(self, state: State, context: bytes) -> None:
        state._context = context
        state._model = self._fingerprint

    def BeginSentenceWrite(self, state: State) -> None:
        """Make `state` the start of a sentence."""
        self._write(state, self._start)

    def NullContextWrite(self, state: State) -> None:
        """Make `state` a history of no words."""
        self._write(state, self._no_history)

    def BaseFullScore(self, in_state: State, word: str | bytes, out_state: State) -> FullScoreReturn:
        """Score a word after `in_state`, and make `out_state` the history that ends with it."""
        if in_state._model not in (None, self._fingerprint):
            raise ValueError("the state belongs to another model; start with this model's BeginSentenceWrite")
        word_id = self._ids.get(_as_bytes(word), self._unknown_id)
        score, length, context = self._calls.word(in_state._context or self._no_history, word_id)
        self._write(out_state, context)
        return FullScoreReturn(score, length, word_id == self._unknown_id)

    def BaseScore(self, in_state: State, word: str | bytes, out_state: State) -> float:
        """Do as `BaseFullScore` does, and return the score alone."""
        return self.BaseFullScore(in_state, word, out_state).log_prob

    def __contains__(self, word: str | bytes) -> bool:
        return _as_bytes(word) in self._ids

    def __repr__(self) -> str:
        return f"<Model from {os.path.basename(self.path)!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.path,)


LanguageModel = Model
