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
_MOST_REMEMBERED = 1 << 19


@dataclass(frozen=True)
class Tokenizer:
    unit: str
    normalizes: bool = False
    language: str | None = None
    case: Case | None = None  # in which the model writes normalised text; lower unless it is "upper"
    pieces: Pieces | None = field(default=None, repr=False)
    # For word pieces of prepared text: its words that normalising would change, such as "mr." and "N".
    irregular: frozenset[str] = field(default=frozenset(), repr=False)

    def __post_init__(self) -> None:
        checked_language(self.language)
        if self.unit not in _UNIT_NAMES or (self.unit == "subword") != (self.pieces is not None):
            raise ValueError("its tokenizer is inconsistent")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name in self.__dataclass_fields__}

    @cached_property
    def normalizer(self) -> Normalizer:
        return Normalizer(self.language)

    @property
    def unit_name(self) -> str:
        return _UNIT_NAMES[self.unit]

    @property
    def splitting(self) -> str:
        """The unit at which `Source` cuts text for this tokenizer. Pieces are cut from words."""
        return "char" if self.unit == "char" else "word"

    def describe(self) -> str:
        if not self.normalizes:
            return "as written"
        rules = f"{_LANGUAGE_NAMES[self.language]} numerals spelt out" if self.language else "numerals kept"
        return f"normalised: a sentence a line, no case or punctuation, {rules}"

    def prepare(self, text: str, sentences: bool = False) -> str:
        """Return the text normalised, if this tokenizer does that. With `sentences`, each of them gets a line."""
        if self.normalizes:
            text = "\n".join([*self.normalizer.sentences(text), ""]) if sentences else self.normalizer.normalize(text)
            text = text.upper() if self.case == "upper" else text
        return without_gaps(text) if self.pieces else text

    def prepared(self, source: Source, sentences: bool = True) -> Source:
        if not (self.normalizes or self.pieces):
            return source
        return source.rewritten(lambda text: self.prepare(text, sentences))

    @cached_property
    def _known_pieces(self) -> dict[str, list[str]]:
        return {}

    def cut(self, words: Sequence[str]) -> Iterable[list[str]]:
        """Return the tokens of each prepared word."""
        if self.pieces is None:
            return map(CHARACTER.findall, words) if self.unit == "char" else ([word] for word in words)
        known = self._known_pieces
        if not known or len(known) > _MOST_REMEMBERED:  # a new table, since another thread may be reading the old one
            known = vars(self)["_known_pieces"] = {mark: [mark] for mark in (*SPELLINGS, LINE_END)}
        new = [word for word in set(words) if word not in known]
        known.update(zip(new, self.pieces.cut(new), strict=True))
        return map(known.__getitem__, words)

    def _in_pieces(self, blocks: Iterator[list[str]]) -> Iterator[list[str]]:
        return (list(chain.from_iterable(self.cut(words))) for words in blocks) if self.pieces else blocks

    def tokens(self, source: Source, sentences: bool = True) -> Iterator[list[str]]:
        """Read running text as training does. The lists are as those of `Source.tokens`."""
        return self._in_pieces(self.prepared(source, sentences).tokens(self.splitting))

    def lines(self, source: Source) -> Iterator[list[str]]:
        """As `tokens`, but each list holds whole lines."""
        return self._in_pieces(self.prepared(source).lines(self.splitting))

    def tokenize(self, text: str) -> list[str]:
        """Return the tokens that training would make of one sentence."""
        return list(chain.from_iterable(self.cut(self.prepare(text).split())))

    def join(self, tokens: Sequence[str]) -> str:
        """Return the text that these tokens spell."""
        if self.pieces:
            return self.pieces.join(tokens)
        return (" " if self.unit == "word" else "").join(tokens)

    def recased(self, text: str) -> str:
        return in_case(text, self.case)

    def to_stored(self) -> tuple[dict[str, Any], bytes]:
        """Return the settings, for JSON, and the bytes of the pieces' own file."""
        settings = {name: getattr(self, name) for name in ("unit", "normalizes", "language", "case")}
        if self.pieces is None:
            return settings, b""
        return settings | {"pieces": self.pieces.kind, "irregular": sorted(self.irregular)}, self.pieces.data

    @classmethod
    def from_stored(cls, settings: Mapping[str, Any], data: bytes) -> "Tokenizer":
        pieces = KINDS[settings["pieces"]](data) if "pieces" in settings else None
        return cls(**{**settings, "pieces": pieces, "irregular": frozenset(settings.get("irregular", ()))})
