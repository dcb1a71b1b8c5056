"""Turn the user's text into a vocabulary, a training corpus and a validation corpus."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from manystream.lm.text.corpus import Corpus, number_all_words, number_known_words, with_unknown_id
from manystream.lm.text.reading import LINE_END, SPELLINGS, Source
from manystream.lm.text.tokenizer import Tokenizer
from manystream.lm.text.vocabulary import UNSEEN_CODE, Vocabulary
from manystream.runtime.errors import InputError

Spans = list[tuple[int, int]]  # the start and stop of some parts of a corpus

DEFAULT_MAX_VOCABULARY = 1_000_000
_MARK_COUNT = 2  # </s> and <unk> come first in a freshly numbered corpus
_MIN_TOKENS_TO_SPLIT = 400  # a shorter text is validated on itself
_TOKENS_PER_HELD_OUT = 20
_MIN_HELD_OUT = _MIN_TOKENS_TO_SPLIT // _TOKENS_PER_HELD_OUT
_MAX_HELD_OUT = 50_000
# A wide softmax is slow to score, so it gets fewer tokens: enough for this many logits, but no fewer than the floor.
_VALIDATION_LOGITS = 10**9
_WIDE_SOFTMAX_FLOOR = 2000
_MAX_HELD_OUT_RUNS = 16
_TOKENS_PER_RUN = 500  # the least that is aimed at


class Data(NamedTuple):
    """The vocabulary and the numbered texts of a training run."""

    vocabulary: Vocabulary
    train: Corpus
    valid: Corpus
    held_out: int  # the number of tokens that `split` was asked to hold out
    unknown: int  # the number of training tokens outside the vocabulary
    valid_oov_rate: float

    def arranged(self, reverse: bool, shuffle: bool) -> "Data":
        """Return the data in the order in which a model reads it. Only the training text is shuffled."""
        train = self.train.shuffled() if shuffle else self.train
        if reverse:
            return self._replace(train=train.reversed(), valid=self.valid.reversed())
        return self._replace(train=train)


class CountedText(NamedTuple):
    """A text whose words are numbered and counted, before a vocabulary is chosen."""

    whole: Corpus  # its ids are indices into `words`
    words: list[str]  # </s>, <unk>, and then the rest in order of first use
    counts: np.ndarray  # of each word, in the part that is not held out
    held_out: int  # the number of tokens to hold out


def held_out_size(tokens: int, exact_columns: int) -> int:
    """Return how many tokens to hold out: 5%, but no more than a softmax of `exact_columns` words scores quickly."""
    if tokens < _MIN_TOKENS_TO_SPLIT:
        return 0
    affordable = max(_WIDE_SOFTMAX_FLOOR, _VALIDATION_LOGITS // exact_columns)
    return min(tokens // _TOKENS_PER_HELD_OUT, _MAX_HELD_OUT, affordable)


def can_hold_out(size: int, tokens: int) -> bool:
    """Return whether `held_out_size` could have given this size, above 0, for a text of this length."""
    return _MIN_HELD_OUT <= size <= tokens // _TOKENS_PER_HELD_OUT


def split(corpus: Corpus, held_out: int) -> tuple[Spans, Spans]:
    """Return the spans to train on and those to hold out. The latter are runs of sentences, spread over the text."""
    if held_out == 0:
        return [(0, len(corpus))], []
    run_count = min(_MAX_HELD_OUT_RUNS, max(1, held_out // _TOKENS_PER_RUN))
    middles = (2 * np.arange(run_count) + 1) * len(corpus) // (2 * run_count)
    half_run = held_out // (2 * run_count)
    rough_edges = np.stack([middles - half_run, middles + half_run], axis=1).ravel()
    edges = corpus.sentence_starts_near(rough_edges, half_run - 1).tolist()
    spans = list(pairwise([0, *edges, len(corpus)]))
    return spans[::2], spans[1::2]


def read_word_list(source: Source) -> list[str]:
    """Return the first field of each line, so that counted lists, Kaldi's words.txt and lexicons all work."""
    words: dict[str, None] = {}
    at_line_start = True
    for tokens in source.tokens("word"):
        for token in tokens:
            if at_line_start and token != LINE_END and token not in SPELLINGS:
                words[token] = None
            at_line_start = token == LINE_END
    if len(words) < 2:
        raise InputError(f"{source.name}: lists fewer than two words; give a vocabulary with one word a line")
    return list(words)


def _listed_words(options: Mapping[str, Any]) -> list[str] | None:
    """Return the words of --vocab's file, or None without that option."""
    if "vocab" not in options:
        return None
    return read_word_list(Source(options["vocab"], options.get("encoding", "utf-8")))


def _choose_words(
    words: list[str], counts: np.ndarray, listed: list[str] | None, min_count: int | None
) -> tuple[list[str], np.ndarray]:
    """Return the words that are listed and frequent enough, most frequent first, and their counts.

    `</s>` and `<unk>` are left out. Without a `min_count`, listed words are chosen even if the text lacks them.
    """
    words = words[_MARK_COUNT:]
    counts = counts[_MARK_COUNT:]
    default_min_count = 0 if listed else 1
    is_wanted = counts >= (min_count or default_min_count)
    if listed:
        is_wanted &= np.fromiter(map(set(listed).__contains__, words), bool, len(words))
    if listed and not min_count:
        seen = set(words)
        unseen = [word for word in listed if word not in seen]
        words = words + unseen
        counts = np.append(counts, np.zeros(len(unseen), np.int64))
        is_wanted = np.append(is_wanted, np.ones(len(unseen), bool))
    ranked = np.argsort(-counts, kind="stable")
    kept = ranked[is_wanted[ranked]]
    return [words[index] for index in kept], counts[kept]


def vocabulary_of(
    words: list[str], counts: np.ndarray, tokenizer: Tokenizer, options: Mapping[str, Any], name: str
) -> Vocabulary:
    """Return the vocabulary for a text with these `words` and `counts`, which are as in `CountedText`.

    `</s>` comes first and the rest follow by falling count, all in one class. Every word piece is kept.
    """
    listed = list(tokenizer.pieces.ids) if tokenizer.pieces else _listed_words(options)
    limits = {} if tokenizer.pieces else options
    if "vocab" in options and listed and set(listed).isdisjoint(words):
        raise InputError(f"{options['vocab']}: none of its words is in the text; put a word first on each line")
    kept, kept_counts = _choose_words(words, counts, listed, limits.get("min_count"))
    max_words = limits.get("max_vocab", DEFAULT_MAX_VOCABULARY) - _MARK_COUNT
    kept = kept[:max_words]
    kept_counts = kept_counts[:max_words]
    if not kept:
        raise InputError(f"{name}: no word is left to learn; give more text or lower --min-count")

    # <unk> counts every token that was not kept, and is ranked by that count.
    unknown_count = counts[1:].sum() - kept_counts.sum()
    unknown_rank = int(np.searchsorted(-kept_counts, -unknown_count))
    ordered_words = [words[0], *kept[:unknown_rank], words[1], *kept[unknown_rank:]]
    ordered_counts = np.insert(kept_counts, [0, unknown_rank], [counts[0], unknown_count])
    return Vocabulary(ordered_words, ordered_counts)


def new_words(
    old: Vocabulary, words: list[str], counts: np.ndarray, options: Mapping[str, Any]
) -> tuple[list[str], np.ndarray]:
    """Return the words to add to a vocabulary, most frequent first, and their counts."""
    kept, kept_counts = _choose_words(words, counts, _listed_words(options), options.get("min_count"))
    max_added = max(0, options.get("max_vocab", DEFAULT_MAX_VOCABULARY) - len(old))
    added = np.flatnonzero(old.codes(kept) == UNSEEN_CODE)[:max_added]
    return [kept[index] for index in added], kept_counts[added]


def count_words(
    text: Source, tokenizer: Tokenizer, held_out: Callable[[int, int], int], threads: int = 1
) -> CountedText:
    """Read a text, and number and count its words.

    `held_out` takes the numbers of tokens and of distinct words, and returns the number of tokens to hold out.
    """
    whole, words = number_all_words(text, tokenizer, threads)
    held_out_tokens = held_out(len(whole), len(words))
    train_spans, _ = split(whole, held_out_tokens)
    return CountedText(whole, words, whole.counts(len(words), train_spans), held_out_tokens)


def assemble(text: CountedText, valid: Source | None, tokenizer: Tokenizer, vocabulary: Vocabulary) -> Data:
    """Return the training and validation texts in the vocabulary's ids.

    The validation text is `valid`, or else the part that is held out, or else the training text itself.
    """
    whole = text.whole
    codes = vocabulary.codes(text.words)
    new_ids = with_unknown_id(codes, vocabulary)
    is_unknown = codes == UNSEEN_CODE
    train_spans, valid_spans = split(whole, text.held_out)
    train_corpus = Corpus(map(new_ids.take, whole.blocks(train_spans)), whole.name)
    train_unknown = int(text.counts[is_unknown].sum())
    if valid is not None:
        valid_corpus = number_known_words(valid, tokenizer, vocabulary)
        valid_unknown = valid_corpus.count(UNSEEN_CODE)
    elif valid_spans:
        valid_corpus = Corpus(map(new_ids.take, whole.blocks(valid_spans)), whole.name)
        valid_unknown = int(whole.counts(len(codes), valid_spans)[is_unknown].sum())
    else:
        valid_corpus = train_corpus
        valid_unknown = train_unknown
    valid_oov_rate = valid_unknown / len(valid_corpus)
    return Data(vocabulary, train_corpus, valid_corpus, text.held_out, train_unknown, valid_oov_rate)
