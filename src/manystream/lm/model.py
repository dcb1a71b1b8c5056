"""A trained language model, and all that can be asked of it."""

import math
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np

from manystream.kernels.backend import Backend
from manystream.lm.corpus import as_known, number_known_words
from manystream.lm.sampling import draw_sentences
from manystream.lm.scorer import Scorer
from manystream.lm.stepper import State, Stepper
from manystream.lm.storage import StoredModel
from manystream.lm.text import END, LINE_END, Source, Text
from manystream.lm.vocabulary import END_ID, LINE_CODE, START_CODE, UNSEEN_CODE, as_lines
from manystream.lm.weights import DeviceWeights
from manystream.runtime.devices import pick_device, pick_threads, watching_memory
from manystream.runtime.errors import InputError, OptionError, require_range
from manystream.runtime.files import FilePath

_LN_10 = math.log(10)
_SAMPLING_SCORES = 1 << 22  # sentences are drawn in batches with about this many word scores a step
Words = str | Sequence[str] | Sequence[int] | np.ndarray


@dataclass(frozen=True)
class Evaluation:
    perplexity: float  # words outside the vocabulary count as <unk>
    perplexity_without_oov: float  # they are left out, as rnnlm and SRILM do
    log10_probability: float
    tokens: int  # end marks included
    oov: int
    words_per_second: float


class LanguageModel:
    """Made by `LanguageModel.load` or `train`. All scores are log10 probabilities, exactly normalised.

    Text is a path, a list of `pathlib.Path`s, or a list of sentences (strings, or lists of tokens).
    Threads may share a model; their calls take turns.
    """

    def __init__(self, stored: StoredModel, device: str = "auto", threads: int | None = None) -> None:
        self._backend = Backend.for_device(pick_device(device), "fp32", pick_threads(threads))
        self._config, self._vocabulary, self._summary = stored.config, stored.vocabulary, stored.summary
        with watching_memory("use --device cpu, or a machine with more memory"):
            self._weights = DeviceWeights(self._backend, stored.config, stored.vocabulary, stored.weights)
        self._lock = threading.RLock()

    @classmethod
    def load(cls, path: FilePath, *, device: str = "auto", threads: int | None = None) -> "LanguageModel":
        """Open a model or a checkpoint."""
        return cls(StoredModel.load(path), device, threads)

    def _stored(self) -> StoredModel:
        return StoredModel(self._config, self._vocabulary, self._weights.export(), self._summary)

    def save(self, path: FilePath) -> None:
        self._stored().as_file().save(path)

    def __reduce__(self) -> tuple[type, tuple[StoredModel, str, int]]:
        """Lets a model travel to worker processes."""
        return type(self), (
            self._stored(),
            "auto" if self._backend.kind == "gpu" else "cpu",
            self._backend.threads,
        )

    def __repr__(self) -> str:
        return f"<LanguageModel: {self._config.describe()}, {len(self._vocabulary):,} words>"

    @property
    def words(self) -> tuple[str, ...]:
        """The vocabulary. A word's place here is its id."""
        return self._vocabulary.words

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self._weights)

    @cached_property
    def _stepper(self) -> Stepper:
        return Stepper(self._weights, self._scorer.output)

    def evaluate(self, text: Text, *, encoding: str = "utf-8") -> Evaluation:
        """Score running text in the model's own context mode. Blank lines are skipped."""
        source, loss, oov_loss, oov = Source(text, encoding), 0.0, 0.0, 0
        with self._lock:
            scorer, started = self._scorer, time.perf_counter()
            corpus = number_known_words(source, self._config.unit, self._vocabulary)
            for ids, losses in scorer.running_text(corpus):
                unseen = ids == UNSEEN_CODE
                loss += float(losses.sum(dtype=np.float64))
                oov_loss += float(losses[unseen].sum(dtype=np.float64))
                oov += int(unseen.sum())
        tokens = len(corpus)
        perplexities = math.exp(loss / tokens), math.exp((loss - oov_loss) / (tokens - oov))
        return Evaluation(*perplexities, -loss / _LN_10, tokens, oov, tokens / (time.perf_counter() - started))

    def perplexity(self, text: Text, *, encoding: str = "utf-8") -> float:
        return self.evaluate(text, encoding=encoding).perplexity

    def _scored_blocks(self, text: Text, encoding: str) -> Iterator[tuple[Iterator[str], np.ndarray, np.ndarray]]:
        """For each block of lines: its tokens, their scores, and where each line ends."""
        for tokens in Source(text, encoding).lines(self._config.unit):
            ids, ends, kept = as_lines(self._vocabulary.codes(tokens))
            with self._lock:
                losses = self._scorer.sentences(as_known(ids, self._vocabulary), ends)
            yield compress(tokens, kept), losses.astype(np.float64) / -_LN_10, ends

    def score_blocks(self, text: Text, *, encoding: str = "utf-8") -> Iterator[np.ndarray]:
        """As `score`, a few thousand lines at a time, so that any amount of text can pass through."""
        for _, scores, ends in self._scored_blocks(text, encoding):
            yield np.add.reduceat(scores, np.concatenate([[0], ends[:-1]]))

    def score(self, text: Text, *, encoding: str = "utf-8") -> np.ndarray:
        """The score of each sentence on its own, end mark included. A blank line is a sentence of no words."""
        return np.concatenate([np.empty(0), *self.score_blocks(text, encoding=encoding)])

    def score_words(self, text: Text, *, encoding: str = "utf-8") -> Iterator[list[tuple[str, float]]]:
        """For each sentence, its tokens and end mark with their scores."""
        for tokens, scores, ends in self._scored_blocks(text, encoding):
            pairs = list(zip((END if token == LINE_END else token for token in tokens), scores.tolist(), strict=True))
            yield from (pairs[start:stop] for start, stop in zip([0, *ends], ends, strict=False))

    def sample(
        self,
        count: int = 1,
        *,
        prefix: str = "",
        temperature: float = 1.0,
        seed: int | None = None,
        max_length: int = 100,
        allow_unknown: bool = True,
    ) -> list[str]:
        """Draw sentences that start with `prefix` and have at most `max_length` more tokens."""
        require_range("--count", count, 0, 10**9)
        require_range("--temperature", temperature, 0, 1000)
        require_range("--seed", seed, 0, 2**63 - 1)
        require_range("--max-length", max_length, 1, 10**9)
        vocabulary, separator = self._vocabulary, " " if self._config.unit == "word" else ""
        (tokens,) = Source([prefix.split()]).lines(self._config.unit)
        ids, _, kept = as_lines(vocabulary.codes(tokens))
        start, banned = list(compress(tokens, kept))[:-1], [] if allow_unknown else [vocabulary.unknown_id]
        state = self.start()
        for word in as_known(ids[:-1], vocabulary):
            state = self.advance(state, [word])
        random, batch, sentences = (
            np.random.default_rng(seed),
            max(1, _SAMPLING_SCORES // len(vocabulary)),
            [],
        )
        with self._lock:
            for done in range(0, count, batch):
                states = state[np.zeros(min(batch, count - done), int)]
                sentences += draw_sentences(self._stepper, states, temperature, max_length, banned, random)
        return [separator.join(start + [vocabulary.words[word] for word in sentence]) for sentence in sentences]

    def start(self, count: int = 1) -> State:
        """The state of `count` histories at the start of a sentence."""
        with self._lock:
            return self._stepper.start(count)

    def advance(self, state: State, words: Words) -> State:
        """The state after each history has read its word. Words are strings or ids; one string serves all."""
        with self._lock:
            return self._stepper.advance(state, self._ids(state, words))

    def word_scores(self, state: State, words: Words) -> np.ndarray:
        """For each history, the score of its word coming next."""
        with self._lock:
            return self._stepper.log_probabilities(state, self._ids(state, words)) / _LN_10

    def next_scores(self, state: State) -> np.ndarray:
        """For each history, the score of every word in `words`: an array of [histories, vocabulary]."""
        with self._lock:
            return self._stepper.distributions(state) / _LN_10

    def _ids(self, state: State, words: Words) -> np.ndarray:
        items = np.asarray([words] * len(state) if isinstance(words, str) else words)
        if items.shape != (len(state),):
            raise InputError(f"{items.size} words were given for {len(state)} histories; give one for each")
        if items.dtype.kind in "UO":
            codes = self._vocabulary.codes(items.tolist())
            return as_known(np.where(np.isin(codes, (START_CODE, LINE_CODE)), END_ID, codes), self._vocabulary)
        if len(items) and (items.dtype.kind not in "iu" or items.min() < 0 or items.max() >= len(self._vocabulary)):
            raise OptionError(f"word ids must be whole numbers from 0 to {len(self._vocabulary) - 1}")
        return items.astype(np.int32)
