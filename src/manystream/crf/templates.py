"""Feature templates, in CRF++'s syntax or with Wapiti's extensions.

A template is a line of plain text and macros such as %x[-1,0]. Filling in the macros at a token gives an attribute. A
unigram template's attributes have a weight for each label, and a bigram template's have one for each pair of labels.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from manystream.crf.transforms import Transform, function_of
from manystream.runtime.errors import InputError
from manystream.runtime.wording import counted

MAX_OFFSET = 1000
MAX_TEMPLATES = 10_000

# What a macro's offset is counted from. The kernel that fills templates knows these numbers too.
FROM_TOKEN = 0
FROM_START = 1
FROM_END = -1

_MACRO = re.compile(
    r"%(?P<command>[xXtTmMf])\[(?P<absolute>@?)\s*(?P<offset>[-+]?[0-9]{1,9}),\s*(?P<column>[0-9]{1,9})"
    r'(?:,"(?P<expression>(?:\\.|[^"\\])*)"|,(?P<name>\w+))?\]'
)
_NOT_TEXT = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")  # the other surrogates stand for bytes
_DIALECTS = ("crf++", "wapiti", "observations")
_WAPITI_ONLY = re.compile(r"^[ub*]|%[XtTmM]\[|%.\[@")
_WAPITI_NUMBERED_MARGIN = 4  # Wapiti has one word for all positions farther outside a sequence


class Macro(NamedTuple):
    """A reference to one word near a token."""

    prefix: str  # the plain text before it
    offset: int  # in tokens
    origin: int  # FROM_TOKEN, FROM_START or FROM_END
    column: int
    transform: Transform | None


class Template(NamedTuple):
    """One parsed line."""

    macros: tuple[Macro, ...]
    ending: str  # the plain text after the last macro
    location: str  # its file and line, for messages


@dataclass(frozen=True)
class Templates:
    """All the templates of a model.

    `dialect` is "crf++", "wapiti" or "observations". The last is for a Wapiti model with no patterns, in which each
    column of the data is an attribute as it stands.
    """

    lines: tuple[str, ...]
    dialect: str
    unigrams: tuple[Template, ...]
    bigrams: tuple[Template, ...]

    @classmethod
    def parse(cls, numbered: Iterable[tuple[int, str]], name: str, dialect: str | None = None) -> "Templates":
        """Parse numbered lines from the file `name`.

        With no `dialect`, the lines are as a user typed them, with comments, and their syntax decides the dialect.
        """
        lines = list(numbered)
        if dialect is None:
            lines, dialect = _strip_comments(lines)
        if dialect not in _DIALECTS:
            raise InputError(f"{name}: their syntax, {dialect!r}, is unknown; give a whole model")
        if dialect != "observations" and not 0 < len(lines) <= MAX_TEMPLATES:
            raise InputError(f"{name}: has {len(lines):,} templates; give 1 to {MAX_TEMPLATES:,}, such as U01:%x[0,0]")
        unigrams = []
        bigrams = []
        for number, line in lines:
            template = _parse_template(line, f"{name}, line {number}")
            if line[0] in "Uu*":
                unigrams.append(template)
            if line[0] in "Bb*":
                bigrams.append(template)
        return cls(tuple(line for _, line in lines), dialect, tuple(unigrams), tuple(bigrams))

    @property
    def macros(self) -> list[Macro]:
        """The macros of all the templates."""
        return [macro for template in self.unigrams + self.bigrams for macro in template.macros]

    @property
    def columns(self) -> int:
        """The number of columns that the data needs."""
        return max((macro.column + 1 for macro in self.macros), default=0)

    @property
    def has_fixed_transitions(self) -> bool:
        """Whether the transitions are the same at every token."""
        return self.dialect != "observations" and not any(template.macros for template in self.bigrams)

    def margins(self) -> tuple[list[str], list[str]]:
        """Return the words that a macro reads before a sequence, and those after it. The nearest come first."""
        reach = max((abs(macro.offset) + 1 for macro in self.macros), default=1)
        distances = range(1, reach + 1)
        if self.dialect == "crf++":
            return [f"_B-{distance}" for distance in distances], [f"_B+{distance}" for distance in distances]
        marks = [distance if distance <= _WAPITI_NUMBERED_MARGIN else "#" for distance in distances]
        return [f"_x-{mark}" for mark in marks], [f"_x+{mark}" for mark in marks]

    def for_columns(self, count: int) -> "Templates":
        """Return the templates for data with `count` columns. Only the dialect "observations" depends on that."""
        if self.dialect != "observations":
            return self
        templates = tuple(Template((Macro("", 0, FROM_TOKEN, column, None),), "", "") for column in range(count))
        return Templates((), "wapiti", templates, templates)

    def check_columns(self, count: int, label_column: int | None, data_name: str) -> None:
        """Raise an error if a macro reads the label, or a column beyond the `count` that the data has."""
        remedy = "give data with the columns that the templates name"
        if label_column is not None:
            remedy += ", and then the label"
        for template in self.unigrams + self.bigrams:
            for macro in template.macros:
                if macro.column >= count or macro.column == label_column:
                    cause = "is the label's" if macro.column == label_column else "is missing"
                    raise InputError(
                        f"{template.location}: column {macro.column} {cause} in {data_name}, which has "
                        f"{counted(count, 'column')}, numbered from 0; {remedy}"
                    )


def _strip_comments(typed_lines: list[tuple[int, str]]) -> tuple[list[tuple[int, str]], str]:
    """Return the numbered lines that hold templates, and their dialect. In Wapiti's, a # anywhere starts a comment."""
    stripped = [(number, line.strip()) for number, line in typed_lines]
    lines = [(number, line) for number, line in stripped if line and not line.startswith("#")]
    uncommented = [(number, line.partition("#")[0]) for number, line in lines]
    if not any(_WAPITI_ONLY.search(line) for _, line in uncommented):
        return lines, "crf++"
    return [(number, line[0].lower() + line[1:].rstrip()) for number, line in uncommented], "wapiti"


def _parse_template(line: str, location: str) -> Template:
    if line[:1] not in tuple("UuBb*"):
        raise InputError(f"{location}: a template starts with U, B or *; start a comment with #")
    if _NOT_TEXT.search(line):
        raise InputError(f"{location}: holds a NUL or half of a character; remove it")
    macros = []
    position = 0
    while line.find("%", position) >= 0:
        try:
            macro, position = _parse_next_macro(line, position)
        except ValueError as error:
            raise InputError(f"{location}: {error}") from None
        macros.append(macro)
    return Template(tuple(macros), line[position:], location)


def _has_right_argument(match: re.Match[str]) -> bool:
    """Return whether a macro has an expression or a function's name exactly if its command takes one."""
    has_expression = match["expression"] is not None
    has_name = match["name"] is not None
    return has_expression == (match["command"] in "tTmM") and has_name == (match["command"] == "f")


def _parse_next_macro(line: str, position: int) -> tuple[Macro, int]:
    """Return the first macro from `position` on, and where it ends. Raise ValueError if it is malformed."""
    start = line.index("%", position)
    match = _MACRO.match(line, start)
    if not match or not _has_right_argument(match):
        raise ValueError('a malformed macro; write %x[row,column], %t[0,0,"regex"], %m[0,0,"regex"] or %f[0,0,lower]')
    offset = int(match["offset"])
    if abs(offset) > MAX_OFFSET:
        raise ValueError(f"row {offset} is too far; keep it within ±{MAX_OFFSET}")
    if not match["absolute"]:
        origin = FROM_TOKEN
    elif offset < 0:
        origin = FROM_END
    else:
        origin = FROM_START
        offset -= 1  # @1 is the first token
    transform = None
    if match["command"] != "x":
        transform = Transform(match["command"], match["expression"] or match["name"] or "")
        function_of(transform)  # raises ValueError if it is malformed
    return Macro(line[position:start], offset, origin, int(match["column"]), transform), match.end()


def _ngrams(column: int, length: int) -> list[str]:
    """Return a template's body for each run of `length` words within two tokens of the current one."""
    firsts = range(-2, 4 - length)
    return ["/".join(f"%x[{row},{column}]" for row in range(first, first + length)) for first in firsts]


def built_in(for_characters: bool, columns: int) -> Templates:
    """Return the default templates. Column 0 holds words or characters, and any other columns are taken for tags."""
    bodies = ["bias"]
    if for_characters:
        bodies += [*_ngrams(0, 1), *_ngrams(0, 2), "%x[-1,0]/%x[1,0]"]
    else:
        bodies += ["%x[0,0]"]
        bodies += [f"%f[{row},0,lower]" for row in range(-2, 3)]
        bodies += [f"%f[{row},0,lower]/%f[{row + 1},0,lower]" for row in (-1, 0)]
        bodies += [f"%f[0,0,{affix}{length}]" for affix in ("prefix", "suffix") for length in range(1, 5)]
        bodies += [f"%f[{row},0,shape]" for row in (-1, 0, 1)]
        bodies += [f"%f[{row},0,suffix3]" for row in (-1, 1)]
    for column in range(1, columns):
        bodies += [*_ngrams(column, 1), *_ngrams(column, 2), *_ngrams(column, 3)]
    lines = [f"U{number:02}:{body}" for number, body in enumerate(bodies)]
    return Templates.parse(enumerate([*lines, "B"], 1), "the built-in template", "crf++")
