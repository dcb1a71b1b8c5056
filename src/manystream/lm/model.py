"""A recurrent language model."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain, compress

import numpy as np

from manystream.lm.base import Model
from manystream.lm.predictor import LN_10
from manystream.lm.rnn.storage import StoredModel
from manystream.lm.scoring.recurrent import RecurrentPredictor
from manystream.lm.scoring.sampling import draw_sentences
from manystream.lm.scoring.spelling import Spelled
from manystream.lm.scoring.stepper import State, Stepper
from manystream.lm.text.corpus import as_known
from manystream.lm.text.reading import UNKNOWN, Source, split_words
from manystream.lm.text.vocabulary import END_ID, LINE_CODE, START_CODE, as_lines
from manystream.runtime.errors import InputError, OptionError, require_range
from manystream.runtime.files import FilePath
from manystream.runtime.outputs import write_lines

_SAMPLING_SCORES = 1 << 22  # sentences are drawn in batches with about this many word scores a step
Words = str | Sequence[str] | Sequence[int] | np.ndarray


class LanguageModel(Model):
    """Made by `LanguageModel.load` or `train`. Threads may share a model; their calls take turns."""

    def __init__(self, stored: StoredModel, device: str = "auto", threads: int | None = None) -> None:
        self._recurrent = RecurrentPredictor(stored, device, threads)
        super().__init__(self._recurrent)
        self._config, self._vocabulary, self._summary = stored.config, stored.vocabulary, stored.summary
        self._weights, self._lock = self._recurrent.weights, self._recurrent.lock

    @classmethod
    def load(
        cls, path: FilePath, *, device: str = "auto", threads: int | None = None, encoding: str = "utf-8"
    ) -> "LanguageModel":
        """Open a model, a checkpoint, or a model of rnnlm's whose words are in `encoding`."""
        return cls(StoredModel.load(path, encoding), device, threads)

    def _stored(self) -> StoredModel:
        return StoredModel(self._config, self._vocabulary, self._weights.export(), self._summary, self.tokenizer)

    def save(self, path: FilePath) -> None:
        self._stored().as_file().save(path)

    def __reduce__(self) -> tuple[type, tuple[StoredModel, str, int]]:
        """Lets a model travel to worker processes."""
        backend = self._weights.backend
        return type(self), (self._stored(), "auto" if backend.kind == "gpu" else "cpu", backend.threads)

    def __repr__(self) -> str:
        return f"<LanguageModel: {self._config.describe()}, {len(self._vocabulary):,} words>"

    @cached_property
    def _stepper(self) -> Stepper:
        return Stepper(self._weights, self._recurrent.scorer.output)

    def vectors(self) -> np.ndarray:
        """The input vector of each of `words`."""
        table = self._weights.backend.memory.download(self._weights.arrays["embedding"])
        return table[: len(self._vocabulary), : self._config.hidden] * (-1 if self._config.imported else 1)

    def save_vectors(self, path: FilePath) -> None:
        """Write `vectors` in word2vec's text format, frequent words first."""
        vectors, order = self.vectors(), np.argsort(-self._vocabulary.counts, kind="stable")
        pattern = "%s" + " %.6f" * vectors.shape[1]
        lines = (pattern % (self.words[index], *vectors[index].tolist()) for index in order)
        write_lines(path, chain([f"{len(vectors)} {vectors.shape[1]}"], lines))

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
        """Draw sentences that start with `prefix` and have at most `max_length` more tokens.

        A right-to-left model draws sentences that end with it.
        """
        require_range("--count", count, 0, 10**9)
        require_range("--temperature", temperature, 0, 1000)
        require_range("--seed", seed, 0, 2**63 - 1)
        require_range("--max-length", max_length, 1, 10**9)
        vocabulary = self._vocabulary
        ((tokens, codes),) = self._spellers[True].line_blocks(Source([prefix.split()]))
        ids, _, kept = as_lines(codes)
        step = -1 if self._config.reverse else 1
        start, state = list(compress(tokens, kept))[:-1][::step], self.start()
        for word in as_known(ids[:-1][::step], vocabulary):
            with self._lock:
                state = self._stepper.advance(state, np.array([word]))
        banned = [] if allow_unknown or vocabulary.code(UNKNOWN) < 0 else [vocabulary.code(UNKNOWN)]
        random, batch, sentences = np.random.default_rng(seed), max(1, _SAMPLING_SCORES // len(vocabulary)), []
        with self._lock:
            for done in range(0, count, batch):
                states = state[np.zeros(min(batch, count - done), int)]
                sentences += draw_sentences(self._stepper, states, temperature, max_length, banned, random)
        drawn = ([*start, *(self.words[word] for word in sentence)] for sentence in sentences)
        return [self.tokenizer.join(tokens[::step]) for tokens in drawn]

    def start(self, count: int = 1) -> State:
        """The state of `count` histories at the start of a sentence."""
        with self._lock:
            return self._stepper.start(count)

    def advance(self, state: State, words: Words) -> State:
        """The state after each history has read its word. One string serves all histories.

        A string is a word, read in the model's own spelling as any number of tokens. An id is one token.
        """
        spelled = self._spelled(state, words)
        with self._lock:
            for place in range(spelled.lengths.max(initial=0)):
                state = self._read_token(state, spelled, place, spelled.lengths > place)
        return state

    def word_scores(self, state: State, words: Words) -> np.ndarray:
        """For each history, the score of its word coming next."""
        spelled, scores = self._spelled(state, words), np.zeros(len(state))
        with self._lock:
            for place in range(spelled.lengths.max(initial=0)):
                has_more = spelled.lengths > place
                if place:
                    state = self._read_token(state, spelled, place - 1, has_more)
                codes = spelled.codes[spelled.starts[has_more] + place]
                ids, asked = as_known(codes, self._vocabulary), state if has_more.all() else state[has_more]
                losses = self._recurrent.with_unseen(ids, -self._stepper.log_probabilities(asked, ids))
                scores[has_more] += self._scores(codes, losses)
        return scores

    def _read_token(self, state: State, spelled: Spelled, place: int, reads: np.ndarray) -> State:
        """Advance the histories where `reads` is true, by one token of their words."""
        ids = as_known(spelled.codes[spelled.starts[reads] + place], self._vocabulary)
        if reads.all():
            return self._stepper.advance(state, ids)
        rows = np.where(reads, len(state) + reads.cumsum() - 1, np.arange(len(state)))
        return State.concatenate([state, self._stepper.advance(state[reads], ids)])[rows]

    def next_scores(self, state: State) -> np.ndarray:
        """For each history, the score of every word in `words`: an array of [histories, vocabulary]."""
        self._stepper.check_own(state)
        with self._lock:
            return self._stepper.distributions(state) / LN_10

    def _spelled(self, state: State, words: Words) -> Spelled:
        self._stepper.check_own(state)
        items = np.asarray([words] * len(state) if isinstance(words, str) else words, object)
        if items.shape != (len(state),):
            raise InputError(f"{items.size} words were given for {len(state)} histories; give one for each")
        if len(items) and all(isinstance(word, str) for word in items):
            speller = self._spellers[True]
            tidied = [" ".join(split_words(word, speller.ascii_spaces)) for word in items]
            codes, starts, lengths = speller.spell(tidied)
            spelled = Spelled(np.where((codes == START_CODE) | (codes == LINE_CODE), END_ID, codes), starts, lengths)
            return spelled.mirrored() if self._config.reverse else spelled
        ids = np.array(items.tolist())
        if len(ids) and (ids.dtype.kind not in "iu" or ids.min() < 0 or ids.max() >= len(self._vocabulary)):
            raise OptionError(f"give all words as strings, or all as ids from 0 to {len(self._vocabulary) - 1}")
        return Spelled(ids.astype(np.int32), np.arange(len(ids)), np.ones(len(ids), np.int64))
