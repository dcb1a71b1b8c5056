"""From the user's text to a vocabulary, a training corpus and a validation corpus."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from manystream.lm.text.corpus import Corpus, as_known, number_all_words, number_known_words
from manystream.lm.text.reading import LINE_END, SPELLINGS, Source
from manystream.lm.text.vocabulary import UNSEEN_CODE, Vocabulary
from manystream.runtime.errors import InputError

Spans = list[tuple[int, int]]

DEFAULT_MAX_VOCABULARY = 1_000_000
_MARKS = 2  # </s> and <unk> come first in a freshly numbered corpus
_SHORTEST_SPLIT = 400  # tokens; a shorter text is validated on itself


class Data(NamedTuple):
    vocabulary: Vocabulary
    train: Corpus
    valid: Corpus
    held_out: int  # the number of tokens asked of `split`
    unknown: int  # training tokens outside the vocabulary

    def directed(self, reverse: bool) -> "Data":
        return self._replace(train=self.train.reversed(), valid=self.valid.reversed()) if reverse else self


def held_out_size(tokens: int, exact_columns: int) -> int:
    """5% of the text, but no more than is quick to score with a softmax this wide."""
    return 0 if tokens < _SHORTEST_SPLIT else min(tokens // 20, 50_000, max(2000, 10**9 // exact_columns))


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


def _choose_words(words: list[str], counts: np.ndarray, options: Mapping[str, Any]) -> tuple[list[str], np.ndarray]:
    """Keeps words by list, count and rank. Returns `words` with any listed ones added, and the indices kept."""
    wanted = counts >= options.get("min_count", 0 if "vocab" in options else 1)
    if "vocab" in options:
        listed = read_word_list(Source(options["vocab"], options.get("encoding", "utf-8")))
        listed_set, seen = set(listed), set(words)
        wanted &= np.fromiter(map(listed_set.__contains__, words), bool, len(words))
        if not wanted.any():
            raise InputError(f"{options['vocab']}: none of its words is in the text; put a word first on each line")
        unseen = [] if "min_count" in options else [word for word in listed if word not in seen]
        words, wanted = words + unseen, np.append(wanted, np.ones(len(unseen), bool))
        counts = np.append(counts, np.zeros(len(unseen), np.int64))
    ranked = _MARKS + np.argsort(-counts[_MARKS:], kind="stable")
    return words, ranked[wanted[ranked]][: options.get("max_vocab", DEFAULT_MAX_VOCABULARY) - _MARKS]


def _assemble(
    vocabulary: Vocabulary,
    whole: Corpus,
    renumber: Any,
    valid: Source | None,
    unit: str,
    held_out: int,
    unknown: int,
) -> Data:
    train_spans, valid_spans = split(whole, held_out)
    train = Corpus(map(renumber, whole.blocks(train_spans)), whole.name)
    if valid is not None:
        return Data(vocabulary, train, number_known_words(valid, unit, vocabulary), held_out, unknown)
    held = Corpus(map(renumber, whole.blocks(valid_spans)), whole.name) if valid_spans else train
    return Data(vocabulary, train, held, held_out, unknown)


def vocabulary_of(
    words: list[str], counts: np.ndarray, options: Mapping[str, Any], name: str
) -> tuple[Vocabulary, np.ndarray, int]:
    """Words are ordered by falling count after `</s>`, and all are in one class.

    Also returns the id that each of `words` gets, and the number of tokens left outside.
    """
    words, kept = _choose_words(words, counts, options)
    if len(kept) == 0:
        raise InputError(f"{name}: no word is left to learn; give more text or lower --min-count")
    counts = np.append(counts, np.zeros(len(words) - len(counts), np.int64))
    unknown = int(counts[_MARKS:].sum() - counts[kept].sum())
    counts[1] += unknown
    order = np.insert(kept, [0, np.searchsorted(-counts[kept], -counts[1])], [0, 1])
    vocabulary = Vocabulary([words[index] for index in order], counts[order])
    new_ids = np.full(len(words), vocabulary.unknown_id, np.int32)
    new_ids[order] = np.arange(len(order))
    return vocabulary, new_ids, unknown


def with_new_vocabulary(
    text: Source, valid: Source | None, unit: str, options: Mapping[str, Any], hold_out: bool = True
) -> Data:
    whole, words = number_all_words(text, unit)
    exact_columns = len(words) if options.get("output") in ("full", "sampled") else 1
    held_out = 0 if valid or not hold_out else held_out_size(len(whole), exact_columns)
    counts = whole.counts(len(words), split(whole, held_out)[0])
    vocabulary, new_ids, unknown = vocabulary_of(words, counts, options, text.name)
    return _assemble(vocabulary, whole, new_ids.take, valid, unit, held_out, unknown)


def with_vocabulary(
    text: Source, valid: Source | None, unit: str, vocabulary: Vocabulary, held_out: int | None = None
) -> Data:
    whole = number_known_words(text, unit, vocabulary)
    if held_out is None:
        held_out = 0 if valid else held_out_size(len(whole), vocabulary.largest_class)
    unknown = sum(int((block == UNSEEN_CODE).sum()) for block in whole.blocks(split(whole, held_out)[0]))
    return _assemble(vocabulary, whole, lambda ids: as_known(ids, vocabulary), valid, unit, held_out, unknown)
