"""Write any word as a model's own training text would have written it.

A model that normalises has its rules. For any other, the vocabulary shows the case, punctuation and numerals.
"""

import re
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
from manystream.lm.text.vocabulary import END_ID, UNSEEN_CODE

_LONGEST_WORD = 12  # characters, when cutting unsegmented text
_UNMATCHED_LOSS = 50 * LN_10  # of a character that fits no word
_STYLE_WORDS, _LANGUAGE_WORDS, _FOLDED_WORDS = 2000, 50, 50_000  # how many of the commonest words are examined
_KNOWN_SHARE = 0.8
_RUNS = re.compile(f"[{UNSPACED_LETTERS}]+|[^{UNSPACED_LETTERS}]+")
_EDGE_MARKS = ".,;:!?\"'’()[]{}«»*_-–"
_SEPARATE_MARK = re.compile(f"([，。、！？；：“”‘《》（）…—]|--|(?<=[{UNSPACED_LETTERS}])[,;:!?])")
_CLITIC = re.compile(r"(.+?)(n't|'s|'re|'ve|'ll|'d|'m)")
_NUMBER, _DIGIT = re.compile(r"\d(?:[\d.,]*\d)?"), re.compile(r"\d")


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character[0])[0] == "P"


class Respeller:
    """`normalize` None follows the model, True also drops punctuation that it knows, and False changes no letter.

    With `any_case`, the text's case means nothing, so a word takes its likeliest case even if it is known as written.
    """

    def __init__(self, predictor: Predictor, normalize: bool | None, any_case: bool) -> None:
        self._predictor, self._tokenizer, self._code = predictor, predictor.tokenizer, predictor.vocabulary.code
        self._normalize, self._any_case = normalize, any_case or normalize is True
        self._own_character = Memo(self._character)

    @cached_property
    def _word_losses(self) -> np.ndarray:
        return self._predictor.word_losses()

    @cached_property
    def _commonest(self) -> list[str]:
        words = self._predictor.vocabulary.words
        ranked = np.argsort(self._word_losses, kind="stable")[:_FOLDED_WORDS].tolist()
        return [words[code] for code in ranked if words[code] not in SPELLINGS]

    @cached_property
    def normalizer(self) -> Normalizer:
        return Normalizer(self._tokenizer.language or language_of(" ".join(self._commonest[:_LANGUAGE_WORDS])))

    @cached_property
    def is_plain(self) -> bool:
        """Whether the model's text had no punctuation."""
        tokenizer = self._tokenizer
        if tokenizer.normalizes or tokenizer.pieces:
            return tokenizer.normalizes or tokenizer.case is not None
        return is_plain(self._commonest[:_STYLE_WORDS])

    @cached_property
    def _has_number_mark(self) -> bool:
        """The Penn Treebank is in lower case, and has N for every number."""
        return self._code("N") > END_ID and case_of(set(self._commonest[:_STYLE_WORDS]) - {"N"}) == "lower"

    @cached_property
    def _spells_numerals(self) -> bool:
        if self._tokenizer.normalizes or self._tokenizer.pieces:
            return self.is_plain
        return not (self._has_number_mark or _DIGIT.search("".join(self._commonest[:_STYLE_WORDS])))

    @cached_property
    def _by_normal_form(self) -> dict[str, str]:
        """Leads from "mister" to "Mr.", or from a simplified character to the model's traditional one."""
        listed = sorted(self._tokenizer.irregular) if self._tokenizer.pieces else self._commonest
        words = [word for word in reversed(listed) if not _DIGIT.search(word)]  # the commonest is entered last
        forms = self.normalizer.normalize("\n".join(words)).split("\n")
        return {form: word for form, word in zip(forms, words, strict=False) if form}

    @cached_property
    def keeps_known_words(self) -> bool:
        """Whether a word of the vocabulary is always its own spelling."""
        if self._tokenizer.pieces or self._normalize is False:
            return not self._tokenizer.pieces
        if self._tokenizer.normalizes or not self._any_case:
            return True
        return not self._normalize and case_of(self._commonest[:_STYLE_WORDS]) != "mixed"

    def is_spelt_alike(self, sample: str) -> bool:
        """Whether a text was prepared as a word model's own was, so that what the model lacks is truly unknown."""
        if self._tokenizer.unit != "word" or self._tokenizer.normalizes or looks_raw(sample):
            return False
        words = sample.split()
        if UNSPACED.search(sample):  # its cut and its script must agree too
            return bool((self._predictor.vocabulary.codes(words) != UNSEEN_CODE).mean() >= _KNOWN_SHARE)
        return case_of(set(words)) == case_of(self._commonest[:_STYLE_WORDS])

    def across_words(self, text: str) -> str:
        """Apply the rules that a single word cannot follow: "$5 million", and gaps among Chinese characters."""
        if self._normalize is not False and self._spells_numerals and _DIGIT.search(text):
            text = self.normalizer.join_numerals(text)
            if self._tokenizer.unit == "char" and not self._tokenizer.normalizes:
                text = self.normalizer.spell_out(text)
        return without_gaps(text) if self._tokenizer.pieces else text

    def tokens(self, words: Sequence[str]) -> Iterator[list[str]]:
        """Return each word's tokens. Those that the model does not know are among them."""
        tokenizer = self._tokenizer
        if self._normalize is False:
            return self._cut([[word] for word in words])
        if tokenizer.normalizes:
            return self._cut([line.split() for line in tokenizer.prepare("\n".join(words)).split("\n")])
        if tokenizer.pieces:
            return self._cut(list(map(self._for_pieces, words)))
        return map(self._characters if tokenizer.unit == "char" else self._words, words)

    def _cut(self, phrases: list[list[str]]) -> Iterator[list[str]]:
        words = list(chain.from_iterable(phrases))
        cut = iter(map(self._segmented, words) if self._tokenizer.unit == "word" else self._tokenizer.cut(words))
        return (list(chain.from_iterable(islice(cut, len(phrase)))) for phrase in phrases)

    def _for_pieces(self, word: str) -> list[str]:
        tokenizer = self._tokenizer
        if not (self.is_plain or self._normalize):
            return [word.lower() if self._any_case else word]
        for form in (word, tokenizer.recased(word)):
            if form in tokenizer.irregular:
                return [form]
        return [tokenizer.recased(part) for part in without_gaps(self.normalizer.normalize(word)).split()]

    def _likeliest(self, *forms: str) -> str | None:
        """Return the likeliest word of the vocabulary that is one of these, in any case."""
        cased = (variant for form in forms for variant in (form, form.lower(), form.upper(), form.capitalize()))
        codes = [code for code in map(self._code, cased) if code > END_ID]
        return self._predictor.vocabulary.words[min(codes, key=self._word_losses.__getitem__)] if codes else None

    def _character(self, character: str) -> str:
        """Return the model's form of a character, or nothing for punctuation that is not to be scored."""
        is_known = self._code(character) > END_ID
        if _is_punctuation(character):
            return character if is_known and not (self._normalize and character != "'") else ""
        if character in SPELLINGS or (is_known and not self._any_case):
            return character
        normal = self.normalizer.normalize(character)
        return self._likeliest(character) or self._likeliest(normal) or self._by_normal_form.get(normal, character)

    def _characters(self, word: str) -> list[str]:
        return list(filter(None, map(self._own_character.__getitem__, CHARACTER.findall(self.across_words(word)))))

    def _marks(self, marks: str) -> list[str]:
        if self._normalize or self.is_plain:
            return []
        return [marks] if self._code(marks) > END_ID else [mark for mark in marks if self._code(mark) > END_ID]

    def _words(self, word: str) -> list[str]:
        tokens = []
        for index, part in enumerate(_SEPARATE_MARK.split(word)):
            core = "" if index % 2 else part.strip(_EDGE_MARKS)
            if not core:
                tokens += self._marks(part)
                continue
            before, _, after = part.partition(core)
            core = core.replace("’", "'")
            # The point of "Mr." and the apostrophe of "'em" belong to the word.
            forms = [core, *([f"{core}."] * after.startswith(".")), *([f"'{core}"] * before.endswith(("'", "’")))]
            found = self._likeliest(*forms)
            if found is None and not self._normalize and (whole := self._likeliest(part)):
                tokens.append(whole)
                continue
            if found and found.endswith("."):
                after = after[1:]
            tokens += [*self._marks(before), *([found] if found else self._unlisted(core)), *self._marks(after)]
        return tokens

    def _unlisted(self, word: str) -> list[str]:
        """Return the tokens of a word that the vocabulary has in no case."""
        if self._has_number_mark and _NUMBER.fullmatch(word.strip("$%")):
            return ["$", "N"] if word.startswith("$") and self._code("$") > END_ID else ["N"]
        normal = self.normalizer.normalize(word)
        if normal in self._by_normal_form:
            return [self._by_normal_form[normal]]
        tokens = [token for part in normal.split() for token in self._normal_part(part)]
        return tokens if UNSPACED.search(word) or any(self._code(token) > END_ID for token in tokens) else [word]

    def _normal_part(self, part: str) -> list[str]:
        if found := self._listed(part):
            return [found]
        if (match := _CLITIC.fullmatch(part)) and (clitic := self._likeliest(match[2])):
            return [self._listed(match[1]) or match[1], clitic]
        return self._segmented(part)

    def _listed(self, word: str) -> str | None:
        if self._tokenizer.normalizes or self._normalize is False:
            return word if self._code(word) > END_ID else None
        if UNSPACED.match(word):
            return word if self._code(word) > END_ID else self._by_normal_form.get(word)
        return self._likeliest(word) or self._by_normal_form.get(word)

    def _segmented(self, word: str) -> list[str]:
        if word.isascii() or self._code(word) > END_ID or not UNSPACED.search(word):
            return [word]
        cuts = (
            self._cut_run(run) if UNSPACED.match(run) else [self._listed(run) or run] for run in _RUNS.findall(word)
        )
        return list(chain.from_iterable(cuts))

    def _cut_run(self, run: str) -> list[str]:
        """Return the likeliest cut into the model's words. A character that fits none is an unknown word."""
        best = [(0.0, 0, "")]  # for each end: the loss, and the start and spelling of the last word
        for end in range(1, len(run) + 1):
            best.append((best[-1][0] + _UNMATCHED_LOSS, end - 1, run[end - 1]))
            for start in range(max(0, end - _LONGEST_WORD), end):
                if found := self._listed(run[start:end]):
                    loss = best[start][0] + float(self._word_losses[self._code(found)])
                    best[end] = min(best[end], (loss, start, found))
        words, end = [], len(run)
        while end:
            _, end, word = best[end]
            words.append(word)
        return words[::-1]
