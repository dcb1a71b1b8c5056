"""From the user's text to a vocabulary, a training corpus and a validation corpus."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from manystream.lm.text.corpus import Corpus, as_known, number_all_words, number_known_words
from manystream.lm.text.reading import LINE_END, SPELLINGS, Source
from manystream.lm.text.tokenizer import Tokenizer
from manystream.lm.text.vocabulary import UNSEEN_CODE, Vocabulary
from manystream.runtime.errors import InputError

Spans = list[tuple[int, int]]

DEFAULT_MAX_VOCABULARY = 1_000_000
_MARKS = 2  # </s> and <unk> come first in a freshly numbered corpus
_SHORTEST_SPLIT = 400  # tokens; a shorter text is validated on itself
_TOKENS_PER_HELD_OUT = 20
_LEAST_HELD_OUT = _SHORTEST_SPLIT // _TOKENS_PER_HELD_OUT


class Data(NamedTuple):
    vocabulary: Vocabulary
    train: Corpus
    valid: Corpus
    held_out: int  # the number of tokens asked of `split`
    unknown: int  # training tokens outside the vocabulary
    valid_oov_rate: float

    def arranged(self, reverse: bool, shuffle: bool) -> "Data":
        train = self.train.shuffled() if shuffle else self.train
        return (
            self._replace(train=train.reversed(), valid=self.valid.reversed())
            if reverse
            else self._replace(train=train)
        )


class Counted(NamedTuple):
    """A text in a numbering of its own."""

    whole: Corpus
    words: list[str]  # the end mark, <unk>, and then in order of first use
    counts: np.ndarray  # in the part that is not held out
    held_out: int


def held_out_size(tokens: int, exact_columns: int) -> int:
    """5% of the text, but no more than is quick to score with a softmax this wide."""
    if tokens < _SHORTEST_SPLIT:
        return 0
    return min(tokens // _TOKENS_PER_HELD_OUT, 50_000, max(2000, 10**9 // exact_columns))


def can_hold_out(size: int, tokens: int) -> bool:
    return _LEAST_HELD_OUT <= size <= tokens // _TOKENS_PER_HELD_OUT


def split(corpus: Corpus, held_out: int) -> tuple[Spans, Spans]:
    """Spans to train on and to hold out. The latter are up to 16 runs of sentences, spread over the text."""
    if held_out == 0:
        return [(0, len(corpus))], []
    runs = min(16, max(1, held_out // 500))
    middles, half = (2 * np.arange(runs) + 1) * len(corpus) // (2 * runs), held_out // (2 * runs)
    edges = corpus.sentence_starts_near(np.stack([middles - half, middles + half], axis=1).ravel(), half - 1).tolist()
    spans = list(zip([0, *edges], [*edges, len(corpus)], strict=True))
    return spans[::2], spans[1::2]


def read_word_list(source: Source) -> list[str]:
    """The first field of each line, so that counted lists, Kaldi's words.txt and lexicons all serve."""
    words: dict[str, None] = {}
    at_line_start = True
    for tokens in source.tokens("word"):
        for token in tokens:
            if at_line_start and token != LINE_END and token not in SPELLINGS:
                words[token] = None
            at_line_start = token == LINE_END
    if len(words) < 2:
        raise InputError(f"{source.name}: lists {len(words)} word(s); give a vocabulary with one word a line")
    return list(words)


def _listed_words(options: Mapping[str, Any]) -> list[str] | None:
    return read_word_list(Source(options["vocab"], options.get("encoding", "utf-8"))) if "vocab" in options else None


def _choose_words(
    words: list[str], counts: np.ndarray, listed: list[str] | None, min_count: int | None
) -> tuple[list[str], np.ndarray]:
    """Return the words that pass the list and the count, most frequent first, and their counts. Marks are left out."""
    words, counts = words[_MARKS:], counts[_MARKS:]
    wanted = counts >= (min_count or (0 if listed else 1))
    if listed:
        listed_set, seen = set(listed), set(words)
        wanted &= np.fromiter(map(listed_set.__contains__, words), bool, len(words))
        unseen = [] if min_count else [word for word in listed if word not in seen]
        words, wanted = words + unseen, np.append(wanted, np.ones(len(unseen), bool))
        counts = np.append(counts, np.zeros(len(unseen), np.int64))
    ranked = np.argsort(-counts, kind="stable")
    kept = ranked[wanted[ranked]]
    return [words[index] for index in kept], counts[kept]


def vocabulary_of(
    words: list[str], counts: np.ndarray, tokenizer: Tokenizer, options: Mapping[str, Any], name: str
) -> Vocabulary:
    """Words are ordered by falling count after `</s>`, and all are in one class. Word pieces are all kept."""
    listed = list(tokenizer.pieces.ids) if tokenizer.pieces else _listed_words(options)
    limits = {} if tokenizer.pieces else options
    if "vocab" in options and listed and set(listed).isdisjoint(words):
        raise InputError(f"{options['vocab']}: none of its words is in the text; put a word first on each line")
    kept, kept_counts = _choose_words(words, counts, listed, limits.get("min_count"))
    most = limits.get("max_vocab", DEFAULT_MAX_VOCABULARY) - _MARKS
    kept, kept_counts = kept[:most], kept_counts[:most]
    if not kept:
        raise InputError(f"{name}: no word is left to learn; give more text or lower --min-count")
    unknown = counts[1:].sum() - kept_counts.sum()
    place = int(np.searchsorted(-kept_counts, -unknown))
    ordered = [words[0], *kept[:place], words[1], *kept[place:]]
    return Vocabulary(ordered, np.insert(kept_counts, [0, place], [counts[0], unknown]))


def new_words(
    old: Vocabulary, words: list[str], counts: np.ndarray, options: Mapping[str, Any]
) -> tuple[list[str], np.ndarray]:
    """Return the words to add to a vocabulary, most frequent first, and their counts."""
    kept, kept_counts = _choose_words(words, counts, _listed_words(options), options.get("min_count"))
    room = max(0, options.get("max_vocab", DEFAULT_MAX_VOCABULARY) - len(old))
    added = np.flatnonzero(old.codes(kept) == UNSEEN_CODE)[:room]
    return [kept[index] for index in added], kept_counts[added]


def count_words(text: Source, tokenizer: Tokenizer, held_out: Callable[[int, int], int]) -> Counted:
    """`held_out` gives the number of tokens to hold out, from the numbers of tokens and of distinct words."""
    whole, words = number_all_words(text, tokenizer)
    size = held_out(len(whole), len(words))
    return Counted(whole, words, whole.counts(len(words), split(whole, size)[0]), size)


def assemble(text: Counted, valid: Source | None, tokenizer: Tokenizer, vocabulary: Vocabulary) -> Data:
    whole, codes = text.whole, vocabulary.codes(text.words)
    ids, is_unknown = as_known(codes, vocabulary), codes == UNSEEN_CODE
    train_spans, valid_spans = split(whole, text.held_out)
    train = held = Corpus(map(ids.take, whole.blocks(train_spans)), whole.name)
    unknown = valid_unknown = int(text.counts[is_unknown].sum())
    if valid is not None:
        held = number_known_words(valid, tokenizer, vocabulary)
        valid_unknown = held.count(UNSEEN_CODE)
    elif valid_spans:
        held = Corpus(map(ids.take, whole.blocks(valid_spans)), whole.name)
        valid_unknown = int(whole.counts(len(codes), valid_spans)[is_unknown].sum())
    return Data(vocabulary, train, held, text.held_out, unknown, valid_unknown / len(held))
