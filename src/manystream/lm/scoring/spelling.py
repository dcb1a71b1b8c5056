"""Turn text into a model's codes, in the model's spelling.

A word that the vocabulary lacks is respelt once, and then found in a cache.
"""

import re
import sys
from collections.abc import Iterator, Sequence
from itertools import chain, filterfalse

import numpy as np

from manystream.lm.predictor import Predictor
from manystream.lm.scoring.respelling import Respeller
from manystream.lm.text.choosing import STYLE_CHARACTERS
from manystream.lm.text.corpus import Corpus, Spelled, read_codes
from manystream.lm.text.normalizer import Normalizer
from manystream.lm.text.numbered import Numbered
from manystream.lm.text.reading import LINE_END, SENTENCE_MARK, SPELLINGS, UNKNOWN, Source, check_word_lengths
from manystream.lm.text.scripts import MIXED_UNIT, UNSPACED
from manystream.lm.text.styles import looks_raw
from manystream.lm.text.units import code_points
from manystream.lm.text.vocabulary import END_ID, UNSEEN_CODE, as_sentences
from manystream.runtime.files import whole_lines

_FILLER = re.compile(r"<[^<>]+>|\[[^\[\]]+\]|\+\+.+\+\+|![A-Z_]+|#\d+|sil|SIL")
_MAX_CACHED_WORDS = 1 << 18
_SPACE, _LETTER, _WHOLE_WORD = 1, 2, 3  # one more than the number of words that two such characters make


def is_filler(word: str) -> bool:
    """Return whether this is a recogniser's token for silence, noise or the start or end of a sentence."""
    return SPELLINGS.get(word) != UNKNOWN and _FILLER.fullmatch(word) is not None


class WordCounter:
    """Counts the words of the text that passes through it. A Chinese character is a word, and `<s>` is none."""

    def __init__(self) -> None:
        self.words = 0
        self._classes = np.zeros(sys.maxunicode + 1, np.uint8)  # by code point; 0 until it is first seen

    def __call__(self, text: str) -> str:
        points = code_points(text)
        classes = self._classes.take(points)
        if not classes.all():
            for point in set(points[classes == 0].tolist()):
                self._classes[point] = 1 + len(MIXED_UNIT.findall(2 * chr(point)))
            classes = self._classes.take(points)
        is_letter = classes == _LETTER
        starts_word = is_letter[1:] & ~is_letter[:-1]
        self.words += int(
            np.count_nonzero(classes == _WHOLE_WORD) + np.count_nonzero(starts_word) + is_letter[:1].sum()
        )
        self.words -= len(SENTENCE_MARK.findall(text)) if "<" in text else 0
        return text


class TextSpeller:
    """Spells text that is to be measured. Its sentence marks and line breaks stay among the codes.

    `normalize` and `any_case` are as in `Respeller`.
    """

    def __init__(self, predictor: Predictor, normalize: bool | None = None, any_case: bool = False) -> None:
        self.predictor = predictor
        self._normalize = normalize
        self._respeller = Respeller(predictor, normalize, any_case)
        self._cache: dict[str, list[str]] = {}
        self.ascii_spaces = predictor.tokenizer.unit == "word" and predictor.vocabulary.has_spaced_words

    def _fixed_tokens(self, word: str) -> list[str] | None:
        """Return the tokens of a word that must not be respelt, or None for any other."""
        is_literal = self._normalize is False and self.predictor.tokenizer.unit == "word"
        return [word] if is_literal or word == LINE_END or word in SPELLINGS else None

    def tokens(self, words: Sequence[str]) -> list[list[str]]:
        """Return each word's tokens in the model's spelling."""
        if len(self._cache) > _MAX_CACHED_WORDS:
            self._cache = {}  # replaced and not cleared, since another thread may be reading it
        cache = self._cache
        code_of = self.predictor.vocabulary.code
        to_respell = []
        for word in filterfalse(cache.__contains__, dict.fromkeys(words)):
            fixed = self._fixed_tokens(word)
            if fixed is not None:
                cache[word] = fixed
            elif self._respeller.keeps_known_words and code_of(word) > END_ID:
                cache[word] = [word]
            else:
                to_respell.append(word)
        if to_respell:
            cache.update(zip(to_respell, self._respeller.tokens(to_respell), strict=False))
        return list(map(cache.__getitem__, words))

    def _listed_codes(self, words: Sequence[str]) -> np.ndarray:
        """Return the code of each word that needs no spelling, and UNSEEN_CODE for the others."""
        if self._respeller.keeps_known_words:
            return self.predictor.vocabulary.codes(words)
        return np.full(len(words), UNSEEN_CODE, np.int32)

    def spell(self, words: Sequence[str]) -> Spelled:
        """Return each word's codes in the model's spelling."""
        codes = self._listed_codes(words)
        starts = np.arange(len(words))
        lengths = np.ones(len(words), np.int64)
        unlisted = np.flatnonzero(codes == UNSEEN_CODE)
        if len(unlisted) == 0:
            return Spelled(codes, starts, lengths)

        # The codes of the respelt words go after those of the listed ones.
        spellings = self.tokens([words[index] for index in unlisted.tolist()])
        token_counts = np.fromiter(map(len, spellings), np.int64, len(unlisted))
        lengths[unlisted] = token_counts
        starts[unlisted] = len(words) + token_counts.cumsum() - token_counts
        respelt_codes = self.predictor.vocabulary.codes(list(chain.from_iterable(spellings)))
        return Spelled(np.append(codes, respelt_codes), starts, lengths)

    @property
    def normalizer(self) -> Normalizer:
        """A normaliser for the model's language."""
        return self._respeller.normalizer

    @property
    def spells_numerals(self) -> bool:
        """Whether the model's text had its numerals spelt out."""
        return self._respeller.spells_numerals

    def across_words(self, text: str) -> str:
        """Apply the rules of spelling that span several words."""
        return self._respeller.across_words(text)

    def codes_of(self, text: str) -> tuple[int, ...]:
        """Return the codes of a few words, without any sentence marks."""
        tokens = chain.from_iterable(self.tokens(self._respeller.across_words(text).split()))
        codes = map(self.predictor.vocabulary.code, tokens)
        return tuple(code for code in codes if code > END_ID or code == UNSEEN_CODE)

    def _rewrite_across_words(self, source: Source) -> Source:
        rewritten = source.rewritten(self._respeller.across_words)
        rewritten.ascii_spaces = self.ascii_spaces
        return rewritten

    def _line_units(self, source: Source) -> Iterator[tuple[list[str], np.ndarray | slice]]:
        """Yield some whole lines at a time: a list of words or characters, and their indices in reading order."""
        tokenizer = self.predictor.tokenizer
        if tokenizer.unit == "char":
            if self._normalize is not False:
                source = tokenizer.prepared(source, sentences=False)
            for characters in self._rewrite_across_words(source).lines("char"):
                yield characters, slice(None)
            return
        line_number = 1
        for block in whole_lines(self._rewrite_across_words(source).blocks()):
            check_word_lengths(block, source.name, line_number)
            line_number += block.count("\n")
            yield Numbered.from_text(block, self.ascii_spaces)

    def line_blocks(self, source: Source) -> Iterator[tuple[Iterator[str], np.ndarray]]:
        """Yield the tokens and the codes of some whole lines at a time. The tokens are made only if they are read."""
        for words, indices in self._line_units(source):
            yield self._tokens_in_order(words, indices), self.spell(words).of(indices)

    def _tokens_in_order(self, words: list[str], indices: np.ndarray | slice) -> Iterator[str]:
        spellings = self.tokens(words)
        for index in np.arange(len(words))[indices].tolist():
            yield from spellings[index]

    def _cut_into_sentences(self, source: Source, sample: str) -> Source:
        """Return the text with one sentence a line, if it is prose and the model's text was cut that way."""
        tokenizer = self.predictor.tokenizer
        if tokenizer.normalizes:
            return tokenizer.prepared(source)
        if self._respeller.is_plain and looks_raw(sample):
            return source.rewritten(lambda text: "\n".join([*self.normalizer.split(text), ""]))
        return source

    def running_codes(self, source: Source) -> tuple[Iterator[np.ndarray], WordCounter | None]:
        """Return the codes of a text's sentences in blocks. Unless each token is a word, a counter sees the text."""
        sample = source.sample(STYLE_CHARACTERS)[0]
        if self._normalize is not False:
            if self._respeller.is_spelt_alike(sample):  # read it literally, so that the figures match other toolkits'
                return TextSpeller(self.predictor, normalize=False).running_codes(source)
            source = self._cut_into_sentences(source, sample)
        source = self._rewrite_across_words(source)
        counter = None
        if self.predictor.tokenizer.unit != "word" or UNSPACED.search(sample):
            counter = WordCounter()
            source = source.rewritten(counter)
        return as_sentences(read_codes(source, self.predictor.tokenizer.splitting, self.spell)), counter

    def running_text(self, source: Source) -> Corpus:
        """Return the text as sentences."""
        return Corpus(self.running_codes(source)[0], source.name)


class Speller(TextSpeller):
    """Spells a recogniser's output. Sentence marks and unlisted fillers are dropped, and LINE_END is the end mark."""

    def _fixed_tokens(self, word: str) -> list[str] | None:
        if word == LINE_END:
            return [self.predictor.vocabulary.words[END_ID]]
        if not is_filler(word):
            return [word] if word in SPELLINGS else None
        is_listed = self.predictor.tokenizer.unit == "word" and self.predictor.vocabulary.code(word) > END_ID
        return [word] if is_listed else []

    def _listed_codes(self, words: Sequence[str]) -> np.ndarray:
        codes = super()._listed_codes(words)
        return np.where(codes > END_ID, codes, np.int32(UNSEEN_CODE))

    def sentences(self, text: str, lines: Numbered | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the codes of some whole lines, and where each line ends. `lines` is the text numbered already."""
        rewritten = self._respeller.across_words(text)
        if lines is None or rewritten != text or self.ascii_spaces:
            lines = Numbered.from_text(rewritten, self.ascii_spaces)
        codes = self.spell(lines.words).of(lines.numbers)
        return codes, np.flatnonzero(codes == END_ID) + 1
