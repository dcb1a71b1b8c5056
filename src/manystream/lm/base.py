"""Score text with any kind of language model."""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np

from manystream.lm.predictor import LN_10, Predictor
from manystream.lm.text.corpus import number_known_words
from manystream.lm.text.numbered import Numbered
from manystream.lm.text.reading import END, LINE_END, Source, Text
from manystream.lm.text.vocabulary import UNSEEN_CODE, as_lines
from manystream.runtime.errors import OptionError, require_range
from manystream.runtime.files import whole_lines


@dataclass(frozen=True)
class Evaluation:
    perplexity: float  # words outside the vocabulary count as <unk>, unless the vocabulary is closed
    perplexity_without_oov: float  # they are left out, as rnnlm and SRILM do
    log10_probability: float
    tokens: int  # end marks included
    oov: int
    words_per_second: float


class Model:
    """What `LanguageModel`, `NgramModel` and `Mixture` have in common. Scores are log10 probabilities.

    Text is a path, a list of `pathlib.Path`s, or a list of sentences (strings, or lists of tokens).
    """

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    @property
    def words(self) -> tuple[str, ...]:
        """The vocabulary. A word's place here is its id."""
        return self._predictor.vocabulary.words

    def evaluate(self, text: Text, *, encoding: str = "utf-8", dynamic: float = 0) -> Evaluation:
        """Score running text in the model's own context mode. Blank lines are skipped.

        With `dynamic`, a copy of each network learns from the words already scored, at this multiple of the
        usual rate.
        """
        require_range("--dynamic-rate", dynamic, 0, 1000)
        predictor, started = self._predictor, time.perf_counter()
        corpus = number_known_words(Source(text, encoding), predictor.unit, predictor.vocabulary)
        known_loss, oov_loss, oov = 0.0, 0.0, 0
        for positions, losses in predictor.running(corpus, float(dynamic)):
            unseen = corpus.read(positions) == UNSEEN_CODE
            known_loss += float(losses[~unseen].sum(dtype=np.float64))
            oov_loss += float(losses[unseen].sum(dtype=np.float64))
            oov += int(unseen.sum())
        tokens, known = len(corpus), len(corpus) - oov
        loss, counted = (known_loss, known) if predictor.vocabulary.closed else (known_loss + oov_loss, tokens)
        perplexities = math.exp(min(loss / counted, 700)), math.exp(min(known_loss / known, 700))
        return Evaluation(*perplexities, -loss / LN_10, tokens, oov, tokens / (time.perf_counter() - started))

    def perplexity(self, text: Text, *, encoding: str = "utf-8") -> float:
        return self.evaluate(text, encoding=encoding).perplexity

    def _scored_blocks(self, text: Text, encoding: str) -> Iterator[tuple[Iterator[str], np.ndarray, np.ndarray]]:
        """For each block of lines: its tokens, their scores, and where each line ends."""
        for tokens, codes in _coded_lines(Source(text, encoding), self._predictor):
            codes, ends, kept = as_lines(codes)
            yield compress(tokens, kept), self._predictor.sentences(codes, ends).astype(np.float64) / -LN_10, ends

    def score_blocks(self, text: Text, *, encoding: str = "utf-8") -> Iterator[np.ndarray]:
        """As `score`, a few thousand lines at a time, so that any amount of text can pass through."""
        for _, scores, ends in self._scored_blocks(text, encoding):
            yield sentence_sums(scores, ends)

    def score(self, text: Text, *, encoding: str = "utf-8") -> np.ndarray:
        """The score of each sentence on its own, end mark included. A blank line is a sentence of no words."""
        return np.concatenate([np.empty(0), *self.score_blocks(text, encoding=encoding)])

    def score_words(self, text: Text, *, encoding: str = "utf-8") -> Iterator[list[tuple[str, float]]]:
        """For each sentence, its tokens and end mark with their scores."""
        for tokens, scores, ends in self._scored_blocks(text, encoding):
            pairs = list(zip((END if token == LINE_END else token for token in tokens), scores.tolist(), strict=True))
            yield from (pairs[start:stop] for start, stop in zip([0, *ends], ends, strict=False))


def _coded_lines(source: Source, predictor: Predictor) -> Iterator[tuple[Iterable[str], np.ndarray]]:
    if predictor.unit == "word":
        for words, numbers in map(Numbered.from_text, whole_lines(source.blocks())):
            yield map(words.__getitem__, numbers), predictor.vocabulary.codes(words)[numbers]
    else:
        yield from ((tokens, predictor.vocabulary.codes(tokens)) for tokens in source.lines(predictor.unit))


def sentence_sums(values: np.ndarray, ends: np.ndarray) -> np.ndarray:
    return np.add.reduceat(values, np.append(0, ends[:-1]), dtype=np.float64)


def predictor_of(model: Model) -> Predictor:
    if not isinstance(model, Model):
        raise OptionError(f"{model!r:.60} is not a language model; open one with manystream.lm.load")
    return model._predictor
