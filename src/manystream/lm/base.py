"""Score text with any kind of language model, whole or a word at a time."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from manystream.lm.predictor import LN_10, Predictor
from manystream.lm.scoring.sampling import draw_sentences
from manystream.lm.scoring.spelling import TextSpeller
from manystream.lm.scoring.steps import SharedPool, State
from manystream.lm.text.corpus import Spelled
from manystream.lm.text.reading import END, LINE_END, UNKNOWN, Source, Text, split_words
from manystream.lm.text.tokenizer import Tokenizer
from manystream.lm.text.vocabulary import END_ID, LINE_CODE, START_CODE, UNSEEN_CODE, as_lines
from manystream.runtime.errors import InputError, OptionError, require_range
from manystream.runtime.files import FilePath
from manystream.runtime.modelfile import ModelFile

_SAMPLING_SCORES = 1 << 22  # sentences are drawn in batches with about this many word scores a step
Words = str | Sequence[str] | Sequence[int] | np.ndarray


@dataclass(frozen=True)
class Evaluation:
    perplexity: float  # a word outside the vocabulary is charged its share of <unk>
    oov_rate: float  # the share of the tokens that are outside the vocabulary
    perplexity_per_word: float  # the same loss over words, so that units compare; a Chinese character is a word
    perplexity_without_oov: float  # unknown words are left out, as in rnnlm and SRILM
    perplexity_as_unk: float  # they get all of <unk>'s probability, as in KenLM; with no <unk> they are left out
    log10_probability: float
    tokens: int  # end marks included
    oov: int
    words_per_second: float


def _perplexity(mean_loss: float) -> float:
    return math.exp(min(mean_loss, 700))


class Model(ABC):
    """What `LanguageModel`, `NgramModel` and `Mixture` have in common. Scores are log10 probabilities.

    Text is a path, a list of `pathlib.Path`s, or a list of sentences (strings, or lists of tokens). A model reads it
    in its own spelling, unless `normalize` is False.
    """

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_spellers", "_pool")}

    @abstractmethod
    def _as_file(self) -> ModelFile: ...

    def save(self, path: FilePath) -> None:
        """Write a model file."""
        self._as_file().save(path)

    @property
    def words(self) -> tuple[str, ...]:
        """The vocabulary. A word's place here is its id."""
        return self._predictor.vocabulary.words

    @property
    def tokenizer(self) -> Tokenizer:
        return self._predictor.tokenizer

    @property
    def token_ids(self) -> np.ndarray:
        """For a model of word pieces, the tokenizer's own id of each of `words`, or −1 for `</s>` and `<unk>`."""
        if self.tokenizer.pieces is None:
            raise OptionError("only a model of word pieces has a tokenizer's ids; train it with --tokenizer")
        return np.array([self.tokenizer.pieces.ids.get(word, -1) for word in self.words])

    @cached_property
    def _spellers(self) -> dict[bool, TextSpeller]:
        """By the value of `normalize`."""
        return {True: TextSpeller(self._predictor), False: TextSpeller(self._predictor, normalize=False)}

    def evaluate(
        self, text: Text, *, encoding: str = "utf-8", dynamic: float = 0, normalize: bool = True
    ) -> Evaluation:
        """Score running text in the model's own context mode. Blank lines are skipped.

        With `dynamic`, a copy of each network learns from the words already scored, at this multiple of the
        usual rate.
        """
        require_range("--dynamic-rate", dynamic, 0, 1000)
        predictor, started = self._predictor, time.perf_counter()
        corpus, words = self._spellers[normalize].running_text(Source(text, encoding))
        known_loss, oov_loss, oov = 0.0, 0.0, 0
        for positions, losses in predictor.running(corpus, float(dynamic)):
            unseen = corpus.read(positions) == UNSEEN_CODE
            known_loss += float(losses[~unseen].sum(dtype=np.float64))
            oov_loss += float(losses[unseen].sum(dtype=np.float64))
            oov += int(unseen.sum())
        tokens = len(corpus)
        known_mean = known_loss / (tokens - oov)
        mean_as_unk = known_mean if predictor.vocabulary.closed else (known_loss + oov_loss) / tokens
        mean = predictor.vocabulary.charged_mean(mean_as_unk, oov / tokens)
        return Evaluation(
            perplexity=_perplexity(mean),
            oov_rate=oov / tokens,
            perplexity_per_word=_perplexity(mean * (tokens / words)),
            perplexity_without_oov=_perplexity(known_mean),
            perplexity_as_unk=_perplexity(mean_as_unk),
            log10_probability=-mean * tokens / LN_10,
            tokens=tokens,
            oov=oov,
            words_per_second=tokens / (time.perf_counter() - started),
        )

    def perplexity(self, text: Text, *, encoding: str = "utf-8", normalize: bool = True) -> float:
        return self.evaluate(text, encoding=encoding, normalize=normalize).perplexity

    def _scores(self, codes: np.ndarray, losses: np.ndarray) -> np.ndarray:
        """With no <unk>, an unknown word keeps the figure of the toolkit that the model came from."""
        vocabulary, losses = self._predictor.vocabulary, losses.astype(np.float64)
        return (losses if vocabulary.closed else vocabulary.charged(codes, losses)) / -LN_10

    def _scored_blocks(
        self, text: Text, encoding: str, normalize: bool
    ) -> Iterator[tuple[Iterator[str], np.ndarray, np.ndarray]]:
        """For each block of lines: its tokens, their scores, and where each line ends."""
        for tokens, codes in self._spellers[normalize].line_blocks(Source(text, encoding)):
            codes, ends, kept = as_lines(codes)
            yield compress(tokens, kept), self._scores(codes, self._predictor.sentences(codes, ends)), ends

    def score_blocks(self, text: Text, *, encoding: str = "utf-8", normalize: bool = True) -> Iterator[np.ndarray]:
        """As `score`, a few thousand lines at a time, so that any amount of text can pass through."""
        for _, scores, ends in self._scored_blocks(text, encoding, normalize):
            yield sentence_sums(scores, ends)

    def score(self, text: Text, *, encoding: str = "utf-8", normalize: bool = True) -> np.ndarray:
        """The score of each sentence on its own, end mark included. A blank line is a sentence of no words."""
        return np.concatenate([np.empty(0), *self.score_blocks(text, encoding=encoding, normalize=normalize)])

    def score_words(
        self, text: Text, *, encoding: str = "utf-8", normalize: bool = True
    ) -> Iterator[list[tuple[str, float]]]:
        """For each sentence, its tokens in the model's spelling and its end mark, with their scores."""
        for tokens, scores, ends in self._scored_blocks(text, encoding, normalize):
            pairs = list(zip((END if token == LINE_END else token for token in tokens), scores.tolist(), strict=True))
            yield from (pairs[start:stop] for start, stop in zip([0, *ends], ends, strict=False))

    @cached_property
    def _pool(self) -> SharedPool:
        return SharedPool(self._predictor)

    def start(self, count: int = 1) -> State:
        """The state of `count` histories at the start of a sentence."""
        return self._pool.start[np.zeros(count, int)]

    def advance(self, state: State, words: Words) -> State:
        """The state after each history has read its word. One string serves all histories.

        A string is a word, read in the model's own spelling as any number of tokens. An id is one token.
        """
        spelled = self._spelled(state, words)
        with self._pool.holding(state) as (pool, histories):
            return self._pool.state_of(pool.after_words(histories, spelled))

    def word_scores(self, state: State, words: Words) -> np.ndarray:
        """For each history, the score of its word coming next."""
        spelled = self._spelled(state, words)
        with self._pool.holding(state) as (pool, histories):
            return pool.word_losses(histories, spelled, self._scores)

    def next_scores(self, state: State) -> np.ndarray:
        """For each history, the score of every word in `words`: an array of [histories, vocabulary]."""
        with self._pool.holding(state) as (pool, histories):
            return pool.all_losses(histories) / -LN_10

    def _spelled(self, state: State, words: Words) -> Spelled:
        self._pool.check_own(state)
        items = np.asarray([words] * len(state) if isinstance(words, str) else words, object)
        if items.shape != (len(state),):
            raise InputError(f"{items.size} words were given for {len(state)} histories; give one for each")
        if len(items) and all(isinstance(word, str) for word in items):
            speller = self._spellers[True]
            tidied = [" ".join(split_words(word, speller.ascii_spaces)) for word in items]
            codes, starts, lengths = speller.spell(tidied)
            spelled = Spelled(np.where((codes == START_CODE) | (codes == LINE_CODE), END_ID, codes), starts, lengths)
            return spelled.mirrored() if self._predictor.reverse else spelled
        ids = np.array(items.tolist())
        if len(ids) and (ids.dtype.kind not in "iu" or ids.min() < 0 or ids.max() >= len(self.words)):
            raise OptionError(f"give all words as strings, or all as ids from 0 to {len(self.words) - 1}")
        return Spelled(ids.astype(np.int32), np.arange(len(ids)), np.ones(len(ids), np.int64))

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
        ((tokens, codes),) = self._spellers[True].line_blocks(Source([prefix.split()]))
        ids, _, kept = as_lines(codes)
        step = -1 if self._predictor.reverse else 1
        start = list(compress(tokens, kept))[:-1][::step]
        opening = Spelled(ids[:-1][::step], np.zeros(1, int), np.array([len(ids) - 1]))
        unknown = self._predictor.vocabulary.code(UNKNOWN)
        banned = [] if allow_unknown or unknown < 0 else [unknown]
        random, batch, sentences = np.random.default_rng(seed), max(1, _SAMPLING_SCORES // len(self.words)), []
        for done in range(0, count, batch):
            with self._pool.holding(self.start()) as (pool, empty):
                histories = pool.after_words(empty, opening).repeat(min(batch, count - done))
                sentences += draw_sentences(pool, histories, temperature, max_length, banned, random)
        drawn = ([*start, *(self.words[word] for word in sentence)] for sentence in sentences)
        return [self.tokenizer.join(tokens[::step]) for tokens in drawn]


def sentence_sums(values: np.ndarray, ends: np.ndarray) -> np.ndarray:
    return np.add.reduceat(values, np.append(0, ends[:-1]), dtype=np.float64)


def predictor_of(model: Model) -> Predictor:
    if not isinstance(model, Model):
        raise OptionError(f"{model!r:.60} is not a language model; open one with manystream.lm.load")
    return model._predictor
