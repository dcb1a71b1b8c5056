"""Recognise a data file's format from its name and its start. Where two formats fit, the user is asked."""

import os
import re

from manystream.runtime.errors import InputError

_SAMPLE_CHARACTERS = 100_000
_CONLLU_COMMENT = re.compile(r"\s*# *(sent_id|text|newdoc|global\.columns)\b.*=")
_CONLLU_TOKEN = re.compile(r"\d+([-.]\d+)?(\t[^\t]+){5}\t(\d+|_)(\t[^\t]+){3}")  # the seventh field is the head
_ENOUGH_TO_JUDGE = 20  # lines
_CHOICE = "give --format columns if the label is the last field, or --format crfsuite if it is the first"


def _sample_lines(text: str) -> list[str]:
    lines = text[:_SAMPLE_CHARACTERS].split("\n")
    if len(text) > _SAMPLE_CHARACTERS and len(lines) > 1:
        lines.pop()  # it is cut short
    return [line.rstrip() for line in lines if line.strip()]


def _is_conllu(name: str, lines: list[str]) -> bool:
    if ".conllu" in os.path.basename(name).lower() or (lines and _CONLLU_COMMENT.match(lines[0])):
        return True
    tokens = [line for line in lines if not line.startswith("#")]
    return bool(tokens) and tokens[0].startswith(("1\t", "1-")) and all(map(_CONLLU_TOKEN.fullmatch, tokens))


def _are_mostly_named(fields: list[str]) -> bool:
    named = sum(len(field) > 2 and ("=" in field or ":" in field) for field in fields)
    return 2 * named > len(fields)


def _among_named_fields(name: str, rows: list[list[str]]) -> str:
    """Fields such as Number=Sing may be attributes or labels. There are fewer labels than words or attributes."""
    firsts = len({row[0] for row in rows})
    others = len({field for row in rows for field in row[1:]})
    if firsts > others:
        return "columns"
    ends_with_label = _are_mostly_named([row[0] for row in rows]) and not _are_mostly_named([row[-1] for row in rows])
    if not ends_with_label and max(map(len, rows)) > 2 and 2 * firsts <= min(len(rows), others):
        return "crfsuite"
    raise InputError(f"{name}: its lines may be columns, or a label and then attributes; {_CHOICE}")


def _require_label_last(name: str, rows: list[list[str]]) -> None:
    firsts, lasts = (len({row[column] for row in rows}) for column in (0, -1))
    if len(rows) >= _ENOUGH_TO_JUDGE and lasts > max(4 * firsts, len(rows) / 10):
        raise InputError(
            f"{name}: the last column has {lasts:,} values and the first only {firsts:,}, as if the label came first; "
            f"{_CHOICE} and tabs follow it"
        )


def format_of(name: str, text: str, attributes: bool | None) -> str:
    """Return the format of a file that starts with `text`. A model or a template may have settled `attributes`."""
    if attributes:
        return "crfsuite"
    lines = _sample_lines(text)
    if _is_conllu(name, lines):
        return "conllu"
    if attributes is not None:
        return "columns"
    if any(line.startswith("@weight:") for line in lines):
        return "crfsuite"
    rows = [line.split("\t") for line in lines]
    if _are_mostly_named([field for row in rows for field in row[1:] if field]):
        return _among_named_fields(name, rows)
    _require_label_last(name, [line.split() for line in lines])
    return "columns"
