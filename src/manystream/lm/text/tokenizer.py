"""How a model cuts text into tokens. It is stored with the model, so that all its uses read text alike."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

from manystream.lm.text.normalizer import Normalizer, checked_language
from manystream.lm.text.pieces import KINDS, Pieces
from manystream.lm.text.reading import CHARACTER, LINE_END, SPELLINGS, Source
from manystream.lm.text.scripts import without_gaps
from manystream.lm.text.styles import Case, in_case

_UNIT_NAMES = {"word": "words", "char": "characters", "subword": "word pieces"}
_LANGUAGE_NAMES = {"en": "English", "zh": "Chinese"}
_MAX_CACHED_WORDS = 1 << 19


@dataclass(frozen=True)
class Tokenizer:
    """Turns text into a model's tokens: it may normalise the text, and then cuts it into units."""

    unit: str  # "word", "char" or "subword"
    normalizes: bool = False
    language: str | None = None
    case: Case | None = None  # normalised text is put in upper case if this is "upper"
    pieces: Pieces | None = field(default=None, repr=False)
    # For word pieces of prepared text: its words that normalising would change, such as "mr." and "N".
    irregular: frozenset[str] = field(default=frozenset(), repr=False)

    def __post_init__(self) -> None:
        checked_language(self.language)
        if self.unit not in _UNIT_NAMES or (self.unit == "subword") != (self.pieces is not None):
            raise ValueError("its tokenizer is inconsistent")

    def __getstate__(self) -> dict[str, Any]:
        """Return the fields alone, so that the caches are not pickled."""
        return {name: value for name, value in vars(self).items() if name in self.__dataclass_fields__}

    @cached_property
    def normalizer(self) -> Normalizer:
        return Normalizer(self.language)

    @property
    def unit_name(self) -> str:
        """The unit in the plural, for messages."""
        return _UNIT_NAMES[self.unit]

    @property
    def splitting(self) -> str:
        """The unit at which `Source` cuts text for this tokenizer. Pieces are cut from words."""
        return "char" if self.unit == "char" else "word"

    def describe(self) -> str:
        """Return a phrase that tells the user how text is read."""
        if not self.normalizes:
            return "as written"
        rules = f"{_LANGUAGE_NAMES[self.language]} numerals spelt out" if self.language else "numerals kept"
        return f"normalised: a sentence a line, no case or punctuation, {rules}"

    def prepare(self, text: str, sentences: bool = False) -> str:
        """Return the text normalised, if this tokenizer does that. With `sentences`, each of them gets a line."""
        if self.normalizes and sentences:
            text = "\n".join([*self.normalizer.sentences(text), ""])
        elif self.normalizes:
            text = self.normalizer.normalize(text)
        if self.normalizes and self.case == "upper":
            text = text.upper()
        return without_gaps(text) if self.pieces else text

    def prepared(self, source: Source, sentences: bool = True) -> Source:
        """Return a source whose text has been through `prepare`."""
        if not (self.normalizes or self.pieces):
            return source
        return source.rewritten(lambda text: self.prepare(text, sentences))

    @cached_property
    def _piece_cache(self) -> dict[str, list[str]]:
        return {}

    def cut(self, words: Sequence[str]) -> Iterable[list[str]]:
        """Return the tokens of each prepared word."""
        if self.unit == "char":
            return map(CHARACTER.findall, words)
        if self.pieces is None:
            return ([word] for word in words)
        cache = self._piece_cache
        if not cache or len(cache) > _MAX_CACHED_WORDS:
            # The cache is replaced and not cleared, since another thread may be reading it.
            cache = {mark: [mark] for mark in (*SPELLINGS, LINE_END)}
            vars(self)["_piece_cache"] = cache  # the dataclass is frozen
        new_words = [word for word in set(words) if word not in cache]
        cache.update(zip(new_words, self.pieces.cut(new_words), strict=True))
        return map(cache.__getitem__, words)

    def _cut_into_pieces(self, blocks: Iterator[list[str]]) -> Iterator[list[str]]:
        if self.pieces is None:
            return blocks
        return (list(chain.from_iterable(self.cut(words))) for words in blocks)

    def tokens(self, source: Source, sentences: bool = True) -> Iterator[list[str]]:
        """Read running text as training does, and yield lists of tokens as `Source.tokens` does."""
        return self._cut_into_pieces(self.prepared(source, sentences).tokens(self.splitting))

    def lines(self, source: Source) -> Iterator[list[str]]:
        """Yield lists as `tokens` does, but of whole lines."""
        return self._cut_into_pieces(self.prepared(source).lines(self.splitting))

    def tokenize(self, text: str) -> list[str]:
        """Return the tokens that training would make of one sentence."""
        return list(chain.from_iterable(self.cut(self.prepare(text).split())))

    def join(self, tokens: Sequence[str]) -> str:
        """Return the text that these tokens spell."""
        if self.pieces:
            return self.pieces.join(tokens)
        separator = " " if self.unit == "word" else ""
        return separator.join(tokens)

    def recased(self, text: str) -> str:
        """Return the text in this tokenizer's case, if it has one."""
        return in_case(text, self.case)

    def to_stored(self) -> tuple[dict[str, Any], bytes]:
        """Return the settings, for JSON, and the bytes of the file that the word pieces came from."""
        settings = {"unit": self.unit, "normalizes": self.normalizes, "language": self.language, "case": self.case}
        if self.pieces is None:
            return settings, b""
        return {**settings, "pieces": self.pieces.kind, "irregular": sorted(self.irregular)}, self.pieces.data

    @classmethod
    def from_stored(cls, settings: Mapping[str, Any], data: bytes) -> "Tokenizer":
        """Return the tokenizer for which `to_stored` gave these values."""
        fields = {**settings}
        fields["pieces"] = KINDS[settings["pieces"]](data) if "pieces" in settings else None
        fields["irregular"] = frozenset(settings.get("irregular", ()))
        return cls(**fields)
