"""Feature templates, in CRF++'s syntax or with Wapiti's extensions."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from manystream.crf.transforms import Transform, function_of
from manystream.runtime.errors import InputError

MAX_OFFSET = 1000
MAX_TEMPLATES = 10_000
_MACRO = re.compile(
    r"%(?P<command>[xXtTmMf])\[(?P<absolute>@?)\s*(?P<offset>[-+]?[0-9]{1,9}),\s*(?P<column>[0-9]{1,9})"
    r'(?:,"(?P<expression>(?:\\.|[^"\\])*)"|,(?P<name>\w+))?\]'
)
_NOT_TEXT = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")  # the other surrogates stand for bytes
_DIALECTS = ("crf++", "wapiti", "observations")
_WAPITI_ONLY = re.compile(r"^[ub*]|%[XtTmM]\[|%.\[@")


class Macro(NamedTuple):
    before: str  # the plain text that precedes it
    offset: int
    origin: int  # 0: from the token; 1: from the sequence's start; −1: from its end
    column: int
    transform: Transform | None


class Template(NamedTuple):
    macros: tuple[Macro, ...]
    ending: str
    place: str  # for messages


@dataclass(frozen=True)
class Templates:
    """`dialect` is "crf++" or "wapiti". In "observations", each column of the data is an attribute as it stands."""

    lines: tuple[str, ...]
    dialect: str
    unigrams: tuple[Template, ...]
    bigrams: tuple[Template, ...]

    @classmethod
    def parse(cls, numbered: Iterable[tuple[int, str]], name: str, dialect: str | None = None) -> "Templates":
        """With no `dialect` the lines are as a user typed them, with comments, and their syntax decides it."""
        lines = list(numbered)
        if dialect is None:
            lines = [(number, line.strip()) for number, line in lines if line.strip()[:1] not in ("", "#")]
            dialect = "wapiti" if any(_WAPITI_ONLY.search(line.partition("#")[0]) for _, line in lines) else "crf++"
            if dialect == "wapiti":
                lines = [(n, line[0].lower() + line[1:].partition("#")[0].rstrip()) for n, line in lines]
        if dialect not in _DIALECTS:
            raise InputError(f"{name}: their syntax, {dialect!r}, is unknown; give a whole model")
        if not (dialect == "observations" or 0 < len(lines) <= MAX_TEMPLATES):
            raise InputError(f"{name}: has {len(lines):,} templates; give 1 to {MAX_TEMPLATES:,}, such as U01:%x[0,0]")
        kinds = [(line[:1].lower(), _parse(line, f"{name}, line {number}")) for number, line in lines]
        unigrams, bigrams = (tuple(t for kind, t in kinds if kind in (letter, "*")) for letter in "ub")
        return cls(tuple(line for _, line in lines), dialect, unigrams, bigrams)

    @property
    def macros(self) -> list[Macro]:
        return [macro for template in self.unigrams + self.bigrams for macro in template.macros]

    @property
    def columns(self) -> int:
        """How many the data needs."""
        return max((macro.column + 1 for macro in self.macros), default=0)

    @property
    def has_fixed_transitions(self) -> bool:
        return self.dialect != "observations" and not any(template.macros for template in self.bigrams)

    def margins(self) -> list[list[str]]:
        """What a column holds before a sequence and after it, nearest first."""
        reach = max((abs(macro.offset) + 1 for macro in self.macros), default=1)
        if self.dialect == "crf++":
            return [[f"_B{sign}{k}" for k in range(1, reach + 1)] for sign in "-+"]
        return [[f"_x{sign}{k if k < 5 else '#'}" for k in range(1, reach + 1)] for sign in "-+"]

    def for_columns(self, count: int) -> "Templates":
        if self.dialect != "observations":
            return self
        each = tuple(Template((Macro("", 0, 0, column, None),), "", "") for column in range(count))
        return Templates((), "wapiti", each, each)

    def check_columns(self, count: int, label_column: int | None, data: str) -> None:
        for template in self.unigrams + self.bigrams:
            for macro in template.macros:
                if macro.column >= count or macro.column == label_column:
                    cause = "is the label's" if macro.column == label_column else "is missing"
                    raise InputError(
                        f"{template.place}: column {macro.column} {cause} in {data}, which has {count} counted from 0; "
                        "give data with the columns that the templates name"
                        + ", and then the label"
                        * (label_column is not None)
                    )


def _parse(line: str, place: str) -> Template:
    if line[:1] not in tuple("UuBb*"):
        raise InputError(f"{place}: a template starts with U, B or *; start a comment with #")
    if _NOT_TEXT.search(line):
        raise InputError(f"{place}: holds a NUL or half of a character; remove it")
    macros, at = [], 0
    while (start := line.find("%", at)) >= 0:
        try:
            match = _MACRO.match(line, start)
            macros.append(_macro(line[at:start], match))
        except ValueError as error:
            raise InputError(f"{place}: {error}") from None
        at = match.end()  # type: ignore[union-attr]
    return Template(tuple(macros), line[at:], place)


def _macro(before: str, match: re.Match[str] | None) -> Macro:
    given = match and (match["expression"] is not None, match["name"] is not None)
    if not match or given != (match["command"] in "tTmM", match["command"] == "f"):
        raise ValueError('a malformed macro; write %x[row,column], %t[0,0,"regex"], %m[0,0,"regex"] or %f[0,0,lower]')
    offset, origin, transform = int(match["offset"]), 0, None
    if abs(offset) > MAX_OFFSET:
        raise ValueError(f"row {offset} is too far; keep it within ±{MAX_OFFSET}")
    if match["absolute"]:
        offset, origin = (offset, -1) if offset < 0 else (offset - 1, 1)
    if match["command"] != "x":
        function_of(transform := Transform(match["command"], match["expression"] or match["name"] or ""))
    return Macro(before, offset, origin, int(match["column"]), transform)


def _window(column: int, *spans: tuple[int, ...]) -> list[str]:
    return ["/".join(f"%x[{row},{column}]" for row in span) for span in spans]


def built_in(for_characters: bool, columns: int) -> Templates:
    """Column 0 holds the words or characters. Any others are taken for tags, and read in a window."""
    singles, pairs = [(row,) for row in range(-2, 3)], [(row, row + 1) for row in range(-2, 2)]
    if for_characters:
        bodies = _window(0, *singles, *pairs, (-1, 1))
    else:
        bodies = ["%x[0,0]", *(f"%f[{row},0,lower]" for row in range(-2, 3))]
        bodies += [f"%f[{row},0,lower]/%f[{row + 1},0,lower]" for row in (-1, 0)]
        bodies += [f"%f[0,0,{side}{size}]" for side in ("prefix", "suffix") for size in range(1, 5)]
        bodies += [f"%f[{row},0,shape]" for row in (-1, 0, 1)] + [f"%f[{row},0,suffix3]" for row in (-1, 1)]
    for column in range(1, columns):
        bodies += _window(column, *singles, *pairs, *((row, row + 1, row + 2) for row in range(-2, 1)))
    lines = [f"U{number:02}:{body}" for number, body in enumerate(["bias", *bodies])]
    return Templates.parse(enumerate([*lines, "B"], 1), "the built-in template", "crf++")
