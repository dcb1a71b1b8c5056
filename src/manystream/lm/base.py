"""Score text with any kind of language model, whole or a word at a time."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, pairwise
from typing import Any

import numpy as np

from manystream.lm.predictor import LN_10, Predictor
from manystream.lm.scoring.sampling import draw_sentences
from manystream.lm.scoring.spelling import TextSpeller
from manystream.lm.scoring.steps import SharedPool, State
from manystream.lm.text.corpus import Spelled, empty_text_error
from manystream.lm.text.reading import END, LINE_END, UNKNOWN, Source, Text, split_words
from manystream.lm.text.tokenizer import Tokenizer
from manystream.lm.text.vocabulary import END_ID, LINE_CODE, START_CODE, UNSEEN_CODE, as_lines
from manystream.runtime.errors import InputError, OptionError, require_range
from manystream.runtime.files import FilePath
from manystream.runtime.modelfile import ModelFile

_SAMPLING_SCORES = 1 << 22  # sentences are drawn in batches with about this many word scores a step
_MAX_MEAN_LOSS = 700  # nats; the exponential of much more overflows
Words = str | Sequence[str] | Sequence[int] | np.ndarray


@dataclass(frozen=True)
class Evaluation:
    """How well a model predicts a text. The perplexities differ in their units, and in how they treat unknown words."""

    perplexity: float  # a word outside the vocabulary is charged its share of <unk>
    oov_rate: float  # the share of the tokens that are outside the vocabulary
    perplexity_per_word: float  # the same loss over words, so that units compare; a Chinese character is a word
    perplexity_without_oov: float  # unknown words are left out, as in rnnlm and SRILM
    perplexity_as_unk: float  # they get all of <unk>'s probability, as in KenLM; with no <unk> they are left out
    log10_probability: float
    tokens: int  # end marks included
    oov: int  # the number of tokens outside the vocabulary
    words_per_second: float


def _perplexity(mean_loss: float) -> float:
    return math.exp(min(mean_loss, _MAX_MEAN_LOSS))


class Model(ABC):
    """What `LanguageModel`, `NgramModel` and `Mixture` have in common. Scores are log10 probabilities.

    Text is a path, a list of `pathlib.Path`s, or a list of sentences (strings, or lists of tokens). A model reads it
    in its own spelling, unless `normalize` is False.
    """

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes without the caches, which are rebuilt on first use."""
        return {name: value for name, value in vars(self).items() if name not in ("_spellers", "_pool", "_short")}

    @abstractmethod
    def _as_file(self) -> ModelFile:
        """Return the content of this model's file."""

    def save(self, path: FilePath) -> None:
        """Write a model file."""
        self._as_file().save(path)

    @property
    def words(self) -> tuple[str, ...]:
        """The vocabulary. A word's index here is its id."""
        return self._predictor.vocabulary.words

    @property
    def tokenizer(self) -> Tokenizer:
        """The tokenizer with which the model read its training text."""
        return self._predictor.tokenizer

    @property
    def token_ids(self) -> np.ndarray:
        """For a model of word pieces, the tokenizer's own id of each of `words`, or −1 for `</s>` and `<unk>`."""
        if self.tokenizer.pieces is None:
            raise OptionError("only a model of word pieces has a tokenizer's ids; train it with --tokenizer")
        return np.array([self.tokenizer.pieces.ids.get(word, -1) for word in self.words])

    @cached_property
    def _spellers(self) -> dict[bool, TextSpeller]:
        """The speller for each value of `normalize`."""
        return {True: TextSpeller(self._predictor), False: TextSpeller(self._predictor, normalize=False)}

    def evaluate(
        self, text: Text, *, encoding: str = "utf-8", dynamic: float = 0, normalize: bool = True
    ) -> Evaluation:
        """Score running text in the model's own context mode. Blank lines are skipped.

        With `dynamic`, a copy of each network learns from the words already scored, at this multiple of the
        usual rate.
        """
        require_range("--dynamic-rate", dynamic, 0, 1000)
        started = time.perf_counter()
        source = Source(text, encoding)
        blocks, word_counter = self._spellers[normalize].running_codes(source)
        known_loss = 0.0
        oov_loss = 0.0
        oov = 0
        tokens = 0
        sentences = 0
        for codes, losses in self._predictor.read_through(blocks, source.name, float(dynamic)):
            tokens += len(codes)
            sentences += int(np.count_nonzero(codes == END_ID))
            is_oov = codes == UNSEEN_CODE
            unknown_losses = losses[is_oov]
            known_loss += float(losses.sum(dtype=np.float64) - unknown_losses.sum(dtype=np.float64))
            oov_loss += float(unknown_losses.sum(dtype=np.float64))
            oov += len(unknown_losses)
        if tokens == 0:
            raise empty_text_error(source.name)

        vocabulary = self._predictor.vocabulary
        word_count = tokens if word_counter is None else word_counter.words + sentences
        known_mean = known_loss / (tokens - oov)
        mean_as_unk = known_mean if vocabulary.closed else (known_loss + oov_loss) / tokens
        mean = vocabulary.charged_mean(mean_as_unk, oov / tokens)
        return Evaluation(
            perplexity=_perplexity(mean),
            oov_rate=oov / tokens,
            perplexity_per_word=_perplexity(mean * (tokens / word_count)),
            perplexity_without_oov=_perplexity(known_mean),
            perplexity_as_unk=_perplexity(mean_as_unk),
            log10_probability=-mean * tokens / LN_10,
            tokens=tokens,
            oov=oov,
            words_per_second=tokens / (time.perf_counter() - started),
        )

    def perplexity(self, text: Text, *, encoding: str = "utf-8", normalize: bool = True) -> float:
        """Return the perplexity of running text, as `evaluate` measures it."""
        return self.evaluate(text, encoding=encoding, normalize=normalize).perplexity

    def _log10_scores(self, codes: np.ndarray, losses: np.ndarray) -> np.ndarray:
        """Turn losses into log10 scores, with each unknown word given its share of `<unk>`.

        With no `<unk>`, an unknown word keeps the score that the model's original toolkit gives it.
        """
        vocabulary = self._predictor.vocabulary
        losses = losses.astype(np.float64)
        if not vocabulary.closed:
            losses = vocabulary.charged(codes, losses)
        return losses / -LN_10

    def _scored_blocks(
        self, text: Text, encoding: str, normalize: bool
    ) -> Iterator[tuple[Iterator[str], np.ndarray, np.ndarray]]:
        """Yield, for each block of lines, its tokens, their scores, and the index after each line's end."""
        for tokens, written_codes in self._spellers[normalize].line_blocks(Source(text, encoding)):
            codes, ends, is_kept = as_lines(written_codes)
            losses = self._predictor.sentences(codes, ends)
            yield compress(tokens, is_kept), self._log10_scores(codes, losses), ends

    def score_blocks(self, text: Text, *, encoding: str = "utf-8", normalize: bool = True) -> Iterator[np.ndarray]:
        """Yield the results of `score` a few thousand lines at a time, so that a text of any length can be scored."""
        for _, scores, ends in self._scored_blocks(text, encoding, normalize):
            yield sentence_sums(scores, ends)

    def score(self, text: Text, *, encoding: str = "utf-8", normalize: bool = True) -> np.ndarray:
        """Return the score of each sentence alone, end mark included. A blank line is a sentence of no words."""
        return np.concatenate([np.empty(0), *self.score_blocks(text, encoding=encoding, normalize=normalize)])

    def score_words(
        self, text: Text, *, encoding: str = "utf-8", normalize: bool = True
    ) -> Iterator[list[tuple[str, float]]]:
        """Yield, for each sentence, its tokens in the model's spelling and its end mark, each with its score."""
        for tokens, scores, ends in self._scored_blocks(text, encoding, normalize):
            shown_tokens = (END if token == LINE_END else token for token in tokens)
            pairs = list(zip(shown_tokens, scores.tolist(), strict=True))
            for start, stop in pairwise([0, *ends]):
                yield pairs[start:stop]

    @cached_property
    def _pool(self) -> SharedPool:
        return SharedPool(self._predictor)

    def start(self, count: int = 1) -> State:
        """Return the state of `count` histories at the start of a sentence."""
        return self._pool.start[np.zeros(count, int)]

    def advance(self, state: State, words: Words) -> State:
        """Return the state after each history has read its word. A single string is read by all histories.

        A string is a word, read in the model's own spelling as any number of tokens. An id is one token.
        """
        spelled = self._spelled(state, words)
        with self._pool.holding(state) as (pool, histories):
            return self._pool.state_of(pool.after_words(histories, spelled))

    def word_scores(self, state: State, words: Words) -> np.ndarray:
        """Return, for each history, the score of its word coming next. `words` is as in `advance`."""
        spelled = self._spelled(state, words)
        with self._pool.holding(state) as (pool, histories):
            return pool.word_losses(histories, spelled, self._log10_scores)

    def next_scores(self, state: State) -> np.ndarray:
        """Return the score of each of `words` after each history, as an array of [histories, vocabulary]."""
        with self._pool.holding(state) as (pool, histories):
            return pool.all_losses(histories) * (-1 / LN_10)

    def _spelled(self, state: State, words: Words) -> Spelled:
        """Validate a state and its words, and return the tokens of each history's word."""
        self._pool.validate(state)
        if isinstance(words, str):
            words = [words] * len(state)
        items = np.asarray(words, object)
        if items.shape != (len(state),):
            raise InputError(
                f"the number of words is {items.size}, and of histories {len(state)}; give a word for each"
            )
        if len(items) and all(isinstance(word, str) for word in items):
            return self._spell_strings(items.tolist())
        ids = np.array(items.tolist())
        if len(ids) and (ids.dtype.kind not in "iu" or ids.min() < 0 or ids.max() >= len(self.words)):
            raise OptionError(f"give all words as strings, or all as ids from 0 to {len(self.words) - 1}")
        return Spelled(ids.astype(np.int32), np.arange(len(ids)), np.ones(len(ids), np.int64))

    def _spell_strings(self, words: list[str]) -> Spelled:
        """Return each word's tokens in the order in which the model reads them. `<s>` is read as an end mark."""
        speller = self._spellers[True]
        stripped = [" ".join(split_words(word, speller.ascii_spaces)) for word in words]
        codes, starts, lengths = speller.spell(stripped)
        is_boundary = (codes == START_CODE) | (codes == LINE_CODE)
        spelled = Spelled(np.where(is_boundary, END_ID, codes), starts, lengths)
        return spelled.mirrored() if self._predictor.reverse else spelled

    def _spell_prefix(self, prefix: str) -> tuple[list[str], Spelled]:
        """Return a prefix's tokens as they are written, and its codes as one word that the model can read."""
        ((tokens, written_codes),) = self._spellers[True].line_blocks(Source([prefix.split()]))
        codes, _, is_kept = as_lines(written_codes)
        # The last token is the end mark, which a prefix does not have.
        prefix_tokens = list(compress(tokens, is_kept))[:-1]
        spelled = Spelled(codes[:-1], np.zeros(1, int), np.array([len(codes) - 1]))
        if self._predictor.reverse:
            spelled = spelled.mirrored()
        return prefix_tokens, spelled

    def _join_drawn(self, prefix_tokens: list[str], drawn_ids: list[int]) -> str:
        """Return the text of a sampled sentence. A right-to-left model drew its words from the prefix backwards."""
        drawn_tokens = [self.words[word_id] for word_id in drawn_ids]
        if self._predictor.reverse:
            return self.tokenizer.join(drawn_tokens[::-1] + prefix_tokens)
        return self.tokenizer.join(prefix_tokens + drawn_tokens)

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
        prefix_tokens, spelled_prefix = self._spell_prefix(prefix)
        unknown_id = self._predictor.vocabulary.code(UNKNOWN)
        banned = [] if allow_unknown or unknown_id < 0 else [unknown_id]
        random = np.random.default_rng(seed)
        batch_size = max(1, _SAMPLING_SCORES // len(self.words))

        sentences = []
        for first in range(0, count, batch_size):
            with self._pool.holding(self.start()) as (pool, empty_history):
                histories = pool.after_words(empty_history, spelled_prefix).repeat(min(batch_size, count - first))
                sentences += draw_sentences(pool, histories, temperature, max_length, banned, random)
        return [self._join_drawn(prefix_tokens, drawn_ids) for drawn_ids in sentences]


def sentence_sums(values: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the float64 sum of each sentence's values, where sentence i stops before values[ends[i]]."""
    return np.add.reduceat(values, np.append(0, ends[:-1]), dtype=np.float64)


def predictor_of(model: Model) -> Predictor:
    """Return a model's predictor. Raises OptionError for anything that is not a model."""
    if not isinstance(model, Model):
        raise OptionError(f"{model!r:.60} is not a language model; open one with manystream.lm.load")
    return model._predictor
