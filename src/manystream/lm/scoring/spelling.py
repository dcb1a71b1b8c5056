"""Turn text into a model's codes, in the model's own spelling. Python sees each distinct unlisted word once."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, filterfalse

import numpy as np

from manystream.lm.predictor import Predictor
from manystream.lm.scoring.respelling import Respeller
from manystream.lm.text.choosing import STYLE_CHARACTERS
from manystream.lm.text.corpus import Corpus, Spelled
from manystream.lm.text.normalizer import Normalizer
from manystream.lm.text.numbered import Numbered
from manystream.lm.text.reading import LINE_END, SENTENCE_MARK, SPELLINGS, UNKNOWN, Source, check_word_lengths
from manystream.lm.text.scripts import MIXED_UNIT, UNSPACED
from manystream.lm.text.styles import looks_raw
from manystream.lm.text.vocabulary import END_ID, UNSEEN_CODE, as_sentences
from manystream.runtime.files import whole_lines

_FILLER = re.compile(r"<[^<>]+>|\[[^\[\]]+\]|\+\+.+\+\+|![A-Z_]+|#\d+|sil|SIL")
_MOST_REMEMBERED = 1 << 18


def is_filler(word: str) -> bool:
    """Silence, noise and sentence marks, as recognisers write them."""
    return SPELLINGS.get(word) != UNKNOWN and _FILLER.fullmatch(word) is not None


class TextSpeller:
    """For text that is to be measured. Marks stay among the codes, and `normalize` False reads it literally."""

    def __init__(self, predictor: Predictor, normalize: bool | None = None, any_case: bool = False) -> None:
        self.predictor, self._normalize = predictor, normalize
        self._respeller = Respeller(predictor, normalize, any_case)
        self._known: dict[str, list[str]] = {}
        self.ascii_spaces = predictor.tokenizer.unit == "word" and predictor.vocabulary.has_spaced_words

    def _fixed_tokens(self, word: str) -> list[str] | None:
        """Return the tokens of a word that is not to be respelled."""
        is_literal = self._normalize is False and self.predictor.tokenizer.unit == "word"
        return [word] if is_literal or word == LINE_END or word in SPELLINGS else None

    def tokens(self, words: Sequence[str]) -> list[list[str]]:
        if len(self._known) > _MOST_REMEMBERED:
            self._known = {}  # a new table, since another thread may be reading the old one
        known, code, new = self._known, self.predictor.vocabulary.code, []
        for word in filterfalse(known.__contains__, dict.fromkeys(words)):
            if (fixed := self._fixed_tokens(word)) is not None:
                known[word] = fixed
            elif self._respeller.keeps_known_words and code(word) > END_ID:
                known[word] = [word]
            else:
                new.append(word)
        if new:
            known.update(zip(new, self._respeller.tokens(new), strict=False))
        return list(map(known.__getitem__, words))

    def _listed_codes(self, words: Sequence[str]) -> np.ndarray:
        """Return the code of each word that needs no spelling, and UNSEEN_CODE for the others."""
        if self._respeller.keeps_known_words:
            return self.predictor.vocabulary.codes(words)
        return np.full(len(words), UNSEEN_CODE, np.int32)

    def spell(self, words: Sequence[str]) -> Spelled:
        codes = self._listed_codes(words)
        starts, lengths = np.arange(len(words)), np.ones(len(words), np.int64)
        if len(others := np.flatnonzero(codes == UNSEEN_CODE)):
            spellings = self.tokens([words[index] for index in others.tolist()])
            lengths[others] = own = np.fromiter(map(len, spellings), np.int64, len(others))
            starts[others] = len(words) + own.cumsum() - own
            codes = np.append(codes, self.predictor.vocabulary.codes(list(chain.from_iterable(spellings))))
        return Spelled(codes, starts, lengths)

    @property
    def normalizer(self) -> Normalizer:
        return self._respeller.normalizer

    def codes_of(self, text: str) -> tuple[int, ...]:
        """Return the codes of a few words, without any sentence marks."""
        tokens = chain.from_iterable(self.tokens(self._respeller.across_words(text).split()))
        codes = map(self.predictor.vocabulary.code, tokens)
        return tuple(code for code in codes if code > END_ID or code == UNSEEN_CODE)

    def _joined(self, source: Source) -> Source:
        joined = source.rewritten(self._respeller.across_words)
        joined.ascii_spaces = self.ascii_spaces
        return joined

    def _numbered_blocks(self, source: Source) -> Iterator[Numbered]:
        line = 1
        for block in whole_lines(self._joined(source).blocks()):
            check_word_lengths(block, source.name, line)
            line += block.count("\n")
            yield Numbered.from_text(block, self.ascii_spaces)

    def line_blocks(self, source: Source) -> Iterator[tuple[Iterator[str], np.ndarray]]:
        """Yield the tokens and the codes of some whole lines at a time. The tokens are made only if they are read."""
        tokenizer = self.predictor.tokenizer
        if tokenizer.unit == "char":
            prepared = source if self._normalize is False else tokenizer.prepared(source, sentences=False)
            blocks = ((letters, slice(None)) for letters in self._joined(prepared).lines("char"))
        else:
            blocks = self._numbered_blocks(source)  # type: ignore[assignment]
        for words, numbers in blocks:
            yield self._tokens_in_order(words, numbers), self.spell(words).of(numbers)

    def _tokens_in_order(self, words: list[str], numbers: np.ndarray | slice) -> Iterator[str]:
        spellings = self.tokens(words)
        for number in np.arange(len(words))[numbers].tolist():
            yield from spellings[number]

    def running_text(self, source: Source) -> tuple[Corpus, int]:
        """Return the text as sentences, and its number of words and end marks. A Chinese character is a word."""
        tokenizer, (sample, *_) = self.predictor.tokenizer, source.sample(STYLE_CHARACTERS)
        if self._normalize is not False:
            if self._respeller.is_spelt_alike(sample):  # so that the figures are those of other toolkits
                return TextSpeller(self.predictor, normalize=False).running_text(source)
            if tokenizer.normalizes:
                source = tokenizer.prepared(source)
            elif self._respeller.is_plain and looks_raw(sample):
                source = source.rewritten(lambda text: "\n".join([*self._respeller.normalizer.split(text), ""]))
        source, words = self._joined(source), 0
        tokens_are_words = tokenizer.unit == "word" and not UNSPACED.search(sample)

        def counted(text: str) -> str:
            nonlocal words
            words += len(text.split() if text.isascii() else MIXED_UNIT.findall(text))
            words -= len(SENTENCE_MARK.findall(text))
            return text

        blocks = (source if tokens_are_words else source.rewritten(counted)).tokens(tokenizer.splitting)
        corpus = Corpus(as_sentences(self.spell(block).of(slice(None)) for block in blocks), source.name)
        if tokens_are_words:
            return corpus, len(corpus)
        return corpus, words + corpus.count(END_ID)


class Speller(TextSpeller):
    """For a recogniser's words. Sentence marks and unlisted fillers are dropped, and LINE_END is the end mark."""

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
        joined = self._respeller.across_words(text)
        if lines is None or joined != text or self.ascii_spaces:
            lines = Numbered.from_text(joined, self.ascii_spaces)
        words, numbers = lines
        codes = self.spell(words).of(numbers)
        return codes, np.flatnonzero(codes == END_ID) + 1
