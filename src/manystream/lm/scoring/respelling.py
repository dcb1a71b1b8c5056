"""Write any word as a model's training text would have written it.

A model that normalised its text applies the same rules again. For any other model, the vocabulary shows how case,
punctuation and numerals were written.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, islice

import numpy as np

from manystream.lm.predictor import LN_10, Predictor
from manystream.lm.text.normalizer import Memo, Normalizer
from manystream.lm.text.reading import CHARACTER, SPELLINGS
from manystream.lm.text.scripts import UNSPACED, UNSPACED_LETTERS, without_gaps
from manystream.lm.text.styles import case_of, is_plain, language_of, looks_raw
from manystream.lm.text.units import code_points
from manystream.lm.text.vocabulary import END_ID, UNSEEN_CODE
from manystream.runtime.patterns import lazy_pattern

_LONGEST_WORD = 12  # characters, when cutting unsegmented text
_UNMATCHED_LOSS = 50 * LN_10  # of a character that fits no word
# How many of the model's commonest words are examined: for its language, for its style, and for normal forms.
_LANGUAGE_WORDS = 50
_STYLE_WORDS = 2000
_FOLDED_WORDS = 50_000
_MIN_KNOWN_SHARE = 0.8  # of a text's words, if it was segmented as the model's text was
_RUNS = lazy_pattern(f"[{UNSPACED_LETTERS}]+|[^{UNSPACED_LETTERS}]+")
_EDGE_MARKS = ".,;:!?\"'’()[]{}«»*_-–"
# Punctuation that separates words even with no space beside it.
_SEPARATE_MARK = lazy_pattern(f"([，。、！？；：“”‘《》（）…—]|--|(?<=[{UNSPACED_LETTERS}])[,;:!?])")
_CLITIC = lazy_pattern(r"(.+?)(n't|'s|'re|'ve|'ll|'d|'m)")
_NUMBER = lazy_pattern(r"\d(?:[\d.,]*\d)?")
_DIGIT = lazy_pattern(r"\d")
_HAN = range(0x4E00, 0xA000)  # has no decimal digits
_LONG_TEXT = 2000  # characters


def _has_digit(text: str) -> bool:
    """Return whether a text has a digit of any script. In a long one, NumPy is several times faster than a pattern."""
    if len(text) < _LONG_TEXT:
        return _DIGIT.search(text) is not None
    points = code_points(text)
    if ((points - ord("0")).view(np.uint32) < 10).any():
        return True
    is_candidate = (points > 0x7F) & ((points - _HAN.start).view(np.uint32) >= len(_HAN))
    return _DIGIT.search(points[is_candidate].tobytes().decode("utf-32-le", "surrogatepass")) is not None


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character[0])[0] == "P"


class Respeller:
    """Turns words into the tokens that one model would expect for them.

    With `normalize` None it follows the model. True also drops the punctuation that the model knows, and False changes
    no letter. With `any_case` the text's case means nothing, so a word takes its likeliest case even if the model knows
    it as it is written.
    """

    def __init__(self, predictor: Predictor, normalize: bool | None, any_case: bool) -> None:
        self._predictor = predictor
        self._tokenizer = predictor.tokenizer
        self._code = predictor.vocabulary.code  # above END_ID for exactly the words that the model lists
        self._normalize = normalize
        self._any_case = any_case or normalize is True
        self._respelt_characters = Memo(self._respell_character)

    @cached_property
    def _word_losses(self) -> np.ndarray:
        return self._predictor.word_losses()

    @cached_property
    def _commonest(self) -> list[str]:
        """The model's likeliest words, in falling order, without the marks."""
        words = self._predictor.vocabulary.words
        ranked = np.argsort(self._word_losses, kind="stable")[:_FOLDED_WORDS].tolist()
        return [words[code] for code in ranked if words[code] not in SPELLINGS]

    @cached_property
    def normalizer(self) -> Normalizer:
        """A normaliser for the model's language, which is told from its commonest words if it is not stored."""
        language = self._tokenizer.language or language_of(" ".join(self._commonest[:_LANGUAGE_WORDS]))
        return Normalizer(language)

    @cached_property
    def is_plain(self) -> bool:
        """Whether the model's text had no punctuation."""
        if self._tokenizer.normalizes:
            return True
        if self._tokenizer.pieces:  # their tokenizer has a case only if the text was plain
            return self._tokenizer.case is not None
        return is_plain(self._commonest[:_STYLE_WORDS])

    @cached_property
    def _has_number_mark(self) -> bool:
        """Whether the model's text was like the Penn Treebank: in lower case, with N for every number."""
        return self._code("N") > END_ID and case_of(set(self._commonest[:_STYLE_WORDS]) - {"N"}) == "lower"

    @cached_property
    def spells_numerals(self) -> bool:
        """Whether the model's text had its numerals spelt out."""
        if self._tokenizer.normalizes or self._tokenizer.pieces:
            return self.is_plain
        return not (self._has_number_mark or _DIGIT.search("".join(self._commonest[:_STYLE_WORDS])))

    @cached_property
    def _by_normal_form(self) -> dict[str, str]:
        """The model's word for each normal form: "Mr." for "mister", or a traditional character for its simple one."""
        listed = sorted(self._tokenizer.irregular) if self._tokenizer.pieces else self._commonest
        words = [word for word in reversed(listed) if not _DIGIT.search(word)]  # the commonest is entered last
        forms = self.normalizer.normalize("\n".join(words)).split("\n")
        return {form: word for form, word in zip(forms, words, strict=False) if form}

    @cached_property
    def keeps_known_words(self) -> bool:
        """Whether respelling never changes a word that is in the vocabulary."""
        if self._tokenizer.pieces:
            return False
        if self._normalize is False or self._tokenizer.normalizes or not self._any_case:
            return True
        return not self._normalize and case_of(self._commonest[:_STYLE_WORDS]) != "mixed"

    def is_spelt_alike(self, sample: str) -> bool:
        """Return whether a text was prepared as a word model's was, so that what the model lacks is truly unknown."""
        if self._tokenizer.unit != "word" or self._tokenizer.normalizes or looks_raw(sample):
            return False
        words = sample.split()
        if UNSPACED.search(sample):  # its segmentation and its script must agree too
            is_known = self._predictor.vocabulary.codes(words) != UNSEEN_CODE
            return bool(is_known.mean() >= _MIN_KNOWN_SHARE)
        return case_of(set(words)) == case_of(self._commonest[:_STYLE_WORDS])

    def across_words(self, text: str) -> str:
        """Apply the rules that span several words: for "$5 million", and for spaces between Chinese characters."""
        if self._normalize is not False and self.spells_numerals and _has_digit(text):
            text = self.normalizer.join_numerals(text)
            if self._tokenizer.unit == "char" and not self._tokenizer.normalizes:
                text = self.normalizer.spell_out(text)
        return without_gaps(text) if self._tokenizer.pieces else text

    def tokens(self, words: Sequence[str]) -> Iterator[list[str]]:
        """Return each word's tokens, including any that the model does not know."""
        tokenizer = self._tokenizer
        if self._normalize is False:
            return self._cut_phrases([[word] for word in words])
        if tokenizer.normalizes:
            lines = tokenizer.prepare("\n".join(words)).split("\n")
            return self._cut_phrases([line.split() for line in lines])
        if tokenizer.pieces:
            return self._cut_phrases(list(map(self._respell_for_pieces, words)))
        if tokenizer.unit == "char":
            return map(self._respell_as_characters, words)
        return map(self._respell_as_words, words)

    def _cut_phrases(self, phrases: list[list[str]]) -> Iterator[list[str]]:
        """Return the tokens of each phrase of prepared words. The words of all phrases are cut in one batch."""
        words = list(chain.from_iterable(phrases))
        is_word_model = self._tokenizer.unit == "word"
        word_tokens = map(self._segment, words) if is_word_model else iter(self._tokenizer.cut(words))
        return (list(chain.from_iterable(islice(word_tokens, len(phrase)))) for phrase in phrases)

    def _respell_for_pieces(self, word: str) -> list[str]:
        """Return the words that stand for this one in prepared text, ready to be cut into pieces."""
        tokenizer = self._tokenizer
        if not (self.is_plain or self._normalize):
            return [word.lower() if self._any_case else word]
        for form in (word, tokenizer.recased(word)):
            if form in tokenizer.irregular:
                return [form]
        return [tokenizer.recased(part) for part in without_gaps(self.normalizer.normalize(word)).split()]

    def _likeliest(self, *forms: str) -> str | None:
        """Return the likeliest word of the vocabulary that is one of these, in any case."""
        variants = (variant for form in forms for variant in (form, form.lower(), form.upper(), form.capitalize()))
        codes = [code for code in map(self._code, variants) if code > END_ID]
        if not codes:
            return None
        return self._predictor.vocabulary.words[min(codes, key=self._word_losses.__getitem__)]

    def _respell_character(self, character: str) -> str:
        """Return the model's form of a character, or nothing for punctuation that is not to be scored."""
        is_known = self._code(character) > END_ID
        if _is_punctuation(character):
            is_dropped = self._normalize and character != "'"
            return character if is_known and not is_dropped else ""
        if character in SPELLINGS or (is_known and not self._any_case):
            return character
        normal = self.normalizer.normalize(character)
        return self._likeliest(character) or self._likeliest(normal) or self._by_normal_form.get(normal, character)

    def _respell_as_characters(self, word: str) -> list[str]:
        characters = CHARACTER.findall(self.across_words(word))
        return list(filter(None, map(self._respelt_characters.__getitem__, characters)))

    def _punctuation_tokens(self, marks: str) -> list[str]:
        """Return a run of punctuation as one token if the model has that, or else the single marks that it has."""
        if self._normalize or self.is_plain:
            return []
        if self._code(marks) > END_ID:
            return [marks]
        return [mark for mark in marks if self._code(mark) > END_ID]

    def _respell_as_words(self, word: str) -> list[str]:
        """Return the tokens of a word, with any punctuation in it, for a word model that does not normalise."""
        tokens = []
        for index, part in enumerate(_SEPARATE_MARK.split(word)):
            is_separator = index % 2 == 1
            core = "" if is_separator else part.strip(_EDGE_MARKS)
            if core:
                tokens += self._respell_with_edges(part, core)
            else:
                tokens += self._punctuation_tokens(part)
        return tokens

    def _respell_with_edges(self, written: str, core: str) -> list[str]:
        """Return the tokens of `written`, which is the word `core` with any punctuation before and after it."""
        before, _, after = written.partition(core)
        core = core.replace("’", "'")
        # The point of "Mr." and the apostrophe of "'em" belong to the word.
        forms = [core]
        if after.startswith("."):
            forms.append(f"{core}.")
        if before.endswith(("'", "’")):
            forms.append(f"'{core}")
        listed = self._likeliest(*forms)
        if listed is None and not self._normalize:
            listed_with_edges = self._likeliest(written)
            if listed_with_edges:
                return [listed_with_edges]
        if listed and listed.endswith("."):
            after = after[1:]
        core_tokens = [listed] if listed else self._respell_unlisted(core)
        return [*self._punctuation_tokens(before), *core_tokens, *self._punctuation_tokens(after)]

    def _respell_unlisted(self, word: str) -> list[str]:
        """Return the tokens of a word that the vocabulary has in no case."""
        if self._has_number_mark and _NUMBER.fullmatch(word.strip("$%")):
            return ["$", "N"] if word.startswith("$") and self._code("$") > END_ID else ["N"]
        normal = self.normalizer.normalize(word)
        if normal in self._by_normal_form:
            return [self._by_normal_form[normal]]
        tokens = [token for part in normal.split() for token in self._respell_normalized(part)]
        if UNSPACED.search(word) or any(self._code(token) > END_ID for token in tokens):
            return tokens
        return [word]  # normalising found nothing, so it stays one unknown word

    def _respell_normalized(self, word: str) -> list[str]:
        """Return the tokens of a normalised word. A clitic such as "n't" is split off if the model has it."""
        listed = self._listed_form(word)
        if listed:
            return [listed]
        match = _CLITIC.fullmatch(word)
        if match:
            stem = match[1]
            clitic = self._likeliest(match[2])
            if clitic:
                return [self._listed_form(stem) or stem, clitic]
        return self._segment(word)

    def _listed_form(self, word: str) -> str | None:
        """Return the vocabulary's form of a word, or None if it has none."""
        if self._tokenizer.normalizes or self._normalize is False:
            return word if self._code(word) > END_ID else None
        if UNSPACED.match(word):
            return word if self._code(word) > END_ID else self._by_normal_form.get(word)
        return self._likeliest(word) or self._by_normal_form.get(word)

    def _segment(self, word: str) -> list[str]:
        """Cut an unknown word into the model's words, where it is in a script without spaces."""
        if word.isascii() or self._code(word) > END_ID or not UNSPACED.search(word):
            return [word]
        tokens = []
        for run in _RUNS.findall(word):
            if UNSPACED.match(run):
                tokens += self._segment_run(run)
            else:
                tokens.append(self._listed_form(run) or run)
        return tokens

    def _segment_run(self, run: str) -> list[str]:
        """Return the likeliest cut into the model's words. A character that fits none is an unknown word."""
        # Entry i is the best cut of run[:i]: its loss, and the start and the spelling of its last word.
        best_cuts = [(0.0, 0, "")]
        for end in range(1, len(run) + 1):
            best = (best_cuts[-1][0] + _UNMATCHED_LOSS, end - 1, run[end - 1])
            for start in range(max(0, end - _LONGEST_WORD), end):
                word = self._listed_form(run[start:end])
                if word:
                    loss = best_cuts[start][0] + float(self._word_losses[self._code(word)])
                    best = min(best, (loss, start, word))
            best_cuts.append(best)

        words = []
        end = len(run)
        while end:
            _, start, word = best_cuts[end]
            words.append(word)
            end = start
        return words[::-1]
