"""Recognise a data file's format from its name and its start. Where two formats fit, the user is asked to choose."""

import os
import re
from collections import Counter

from manystream.crf.characters import has_unspaced_letter
from manystream.runtime.errors import InputError

_SAMPLE_CHARACTERS = 100_000
_CONLLU_COMMENT = re.compile(r"\s*# *(sent_id|text|newdoc|global\.columns)\b.*=")
_CONLLU_TOKEN = re.compile(r"\d+([-.]\d+)?(\t[^\t]+){5}\t(\d+|_)(\t[^\t]+){3}")  # the seventh field is the head
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
_TAGGED_WORD = re.compile(r".+/[^/]*[A-Za-z][^/]*|[^\w/]+/[^\w/]+")  # punctuation may be its own tag
_MIN_TAGGED_SHARE = 0.8
_MIN_REGULAR_SHARE = 0.8  # of the lines of a file of columns, which have the usual number of fields
_MIN_LINES_TO_COMPARE_COLUMNS = 20
_REMEDY = "give --format columns if the label is the last field, or --format crfsuite if it is the first"


def _sample_lines(text: str) -> list[str]:
    """Return the whole lines at the start of the text, without those that are blank."""
    lines = text[:_SAMPLE_CHARACTERS].split("\n")
    if len(text) > _SAMPLE_CHARACTERS and len(lines) > 1:
        lines.pop()  # it is cut short
    return [line.rstrip() for line in lines if line.strip()]


def _is_conllu(name: str, lines: list[str]) -> bool:
    if ".conllu" in os.path.basename(name).lower():
        return True
    if lines and _CONLLU_COMMENT.match(lines[0]):
        return True
    tokens = [line for line in lines if not line.startswith("#")]
    return bool(tokens) and tokens[0].startswith(("1\t", "1-")) and all(map(_CONLLU_TOKEN.fullmatch, tokens))


def _look_like_attributes(fields: list[str]) -> bool:
    """Return whether most of the fields have the form name=value or name:value."""
    named = sum(len(field) > 2 and ("=" in field or ":" in field) for field in fields)
    return 2 * named > len(fields)


def _columns_or_attributes(name: str, rows: list[list[str]]) -> str:
    """Return the format of a file with fields such as Number=Sing, which may be attributes or labels.

    The clue is that a file has fewer distinct labels than words or attributes.
    """
    first_fields = [row[0] for row in rows]
    distinct_firsts = len(set(first_fields))
    distinct_others = len({field for row in rows for field in row[1:]})
    if distinct_firsts > distinct_others:
        return "columns"
    ends_with_label = _look_like_attributes(first_fields) and not _look_like_attributes([row[-1] for row in rows])
    starts_with_label = max(map(len, rows)) > 2 and 2 * distinct_firsts <= min(len(rows), distinct_others)
    if starts_with_label and not ends_with_label:
        return "crfsuite"
    raise InputError(f"{name}: its lines may be columns, or a label and then attributes; {_REMEDY}")


def _require_label_last(name: str, rows: list[list[str]]) -> None:
    """Raise an error if the last column has so many distinct values that it seems to hold the words."""
    distinct_firsts = len({row[0] for row in rows})
    distinct_lasts = len({row[-1] for row in rows})
    if len(rows) >= _MIN_LINES_TO_COMPARE_COLUMNS and distinct_lasts > max(4 * distinct_firsts, len(rows) / 10):
        raise InputError(
            f"{name}: the last column has {distinct_lasts:,} values and the first only {distinct_firsts:,}, as if the "
            f"label came first; {_REMEDY} and tabs follow it"
        )


def is_tagged_text(lines: list[str]) -> bool:
    """Return whether nearly all fields are like word/tag. A bad one is left for the reader to name."""
    fields = " ".join(lines).split()
    return sum(1 for field in fields if _TAGGED_WORD.fullmatch(field)) > _MIN_TAGGED_SHARE * len(fields)


def _is_segmented(text: str, lines: list[str], has_task: bool) -> bool:
    """Return whether lines hold words, and not columns. Unless a task says so, only those of an unspaced script do."""
    rows = [line.split() for line in lines]
    if max(map(len, rows), default=0) < 2:
        return False
    width, regular_rows = Counter(map(len, rows)).most_common(1)[0]
    is_ragged = regular_rows < _MIN_REGULAR_SHARE * len(rows)
    is_unspaced = all(2 * sum(not row[end].isascii() for row in rows) > len(rows) for end in (0, -1))
    if not (is_unspaced and has_unspaced_letter(text[:_SAMPLE_CHARACTERS])):
        ends_like_a_sentence = 2 * sum(row[-1] in ".!?" for row in rows) > len(rows)
        return (has_task and is_ragged and "\t" not in lines[-1]) or (ends_like_a_sentence and (has_task or is_ragged))
    # Labels, too, may be Chinese. But they are not among the tokens, and blank lines part the sequences.
    earlier_fields = {field for row in rows for field in row[:-1]}
    ends_with_words = 2 * sum(row[-1] in earlier_fields for row in rows) > len(rows)
    has_blank_lines = re.search(r"\n\s*\n", text[:_SAMPLE_CHARACTERS].strip()) is not None
    return is_ragged or ends_with_words or (not has_blank_lines and (width > 2 or has_task))


def _corpus_format(text: str, lines: list[str], has_task: bool) -> str | None:
    """Return the format of a file whose lines are paragraphs, or None for any other file."""
    json_lines = sum(1 for line in lines if _JSON_START.match(line))
    if _JSON_START.match(text) or (json_lines and 2 * json_lines >= len(lines)):  # the reader names a line that is not
        return "jsonl"
    if is_tagged_text(lines):
        return "tagged"
    return "segmented" if _is_segmented(text, lines, has_task) else None


def detect_format(name: str, text: str, attributes: bool | None, has_task: bool = False) -> str:
    """Return the format of a file that starts with `text`.

    `attributes` says whether the file must hold attributes or columns, if a model or a template has settled that.
    """
    if attributes:
        return "crfsuite"
    lines = _sample_lines(text)
    if _is_conllu(name, lines):
        return "conllu"
    if attributes is not None:
        return "columns"
    if corpus_format := _corpus_format(text, lines, has_task):
        return corpus_format
    if any(line.startswith("@weight:") for line in lines):
        return "crfsuite"
    rows = [line.split("\t") for line in lines]
    if _look_like_attributes([field for row in rows for field in row[1:] if field]):
        return _columns_or_attributes(name, rows)
    _require_label_last(name, [line.split() for line in lines])
    return "columns"
