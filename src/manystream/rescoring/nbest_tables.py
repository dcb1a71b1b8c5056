"""Read n-best lists that are tables, with a row for each hypothesis: `id, rank, score, text`."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from manystream.rescoring.fields import ID_KEYS, SCORE_KEYS, TEXT_KEYS
from manystream.rescoring.nbest import Collector, Hypothesis, NBest, as_score
from manystream.runtime.errors import InputError

_SEPARATORS = "\t", ",", ";", "|", " "
_COLUMN_OF = (
    dict.fromkeys(ID_KEYS, "id")
    | dict.fromkeys(("rank", "n", "index"), "rank")
    | dict.fromkeys(SCORE_KEYS, "score")
    | dict.fromkeys((*TEXT_KEYS, "sentence"), "text")
)
_LAYOUTS = ("id", "rank", "score", "text"), ("id", "score", "text"), ("id", "rank", "text")
_RANK = re.compile(r"(\d{1,9})(?:\.0+)?")
_SCORE = re.compile(r"\W*\d[\d.,]*(e[-+]?\d+)?\W*|[-+]?(nan|inf)", re.IGNORECASE)  # anything meant as a number
_OTHER_SCORE_NAME = re.compile("score|prob|likelihood", re.IGNORECASE)
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_AS_PYTHON = str.maketrans(",−", ".-")
_MOST_TITLE_LINES, _SAMPLE_ROWS = 5, 200


class Layout(NamedTuple):
    separator: str
    columns: tuple[str, ...]  # a column that is not read has the name ""
    first_row: int  # among the lines

    def fields(self, line: str) -> list[str]:
        """The last column takes all the rest of the line."""
        last = len(self.columns) - 1
        if '"' in line and (self.separator in ",;" or line.startswith('"')):
            fields = next(csv.reader([line], delimiter=self.separator, skipinitialspace=True))
            fields[last:] = [self.separator.join(fields[last:])] * (len(fields) > last)
        else:
            fields = line.split(None if self.separator == " " else self.separator, last)
            if '""' in line:  # as pandas writes a text that holds a quotation mark
                fields = [m[1].replace('""', '"') if (m := _QUOTED.fullmatch(field)) else field for field in fields]
        return [field.strip() for field in fields]

    def rows(self, lines: list[str]) -> Iterator[tuple[int, dict[str, str]]]:
        for number, line in enumerate(islice(lines, self.first_row, None), self.first_row + 1):
            if line.strip(f" \t{self.separator}"):
                yield number, dict(zip(self.columns, self.fields(line), strict=False))


def _from_header(line: str, separator: str, index: int) -> Layout | None:
    names = line.lstrip("#").split(None if separator == " " else separator)
    columns = tuple(_COLUMN_OF.get(re.sub("[ -]", "_", name.strip(' "').lower()), "") for name in names)
    if "score" not in columns:
        columns = tuple("score" if _OTHER_SCORE_NAME.search(n) else own for n, own in zip(names, columns, strict=True))
    named = list(filter(None, columns))
    is_header = {"id", "text"} <= set(named) and len(set(named)) == len(named) and (separator != " " or all(columns))
    return Layout(separator, columns, index + 1) if is_header else None


def _fits(layout: Layout, lines: list[str]) -> bool:
    """Whether the first rows have numbers where this layout has them, and those cannot just be spoken words."""
    sample = [row for _, row in islice(layout.rows(lines), _SAMPLE_ROWS)]
    patterns = {name: pattern for name, pattern in (("rank", _RANK), ("score", _SCORE)) if name in layout.columns}
    fits = [all(pattern.fullmatch(row.get(name, "")) for name, pattern in patterns.items()) for row in sample]
    if sum(fits) <= len(fits) / 2:  # a few bad rows get their own error later
        return False
    first = sample[0]
    is_title = not fits[0] and (len(first) < len(layout.columns) or layout.separator == " ")
    if (is_title and first["id"] != sample[1]["id"]) or len(first["id"].split()) != 1:
        return False
    if layout.separator != " ":
        return "rank" not in patterns or "score" in patterns or first.get("rank") in ("0", "1")
    # Between spaces a number may be a word, so scores must look like log probabilities, or follow ranks.
    scores = [row.get("score", "0") for row, fit in zip(sample, fits, strict=True) if fit]
    has_ranks = "rank" in patterns and first.get("rank") in ("0", "1")
    return all(score.startswith("-") for score in scores) or (has_ranks and not all(map(str.isdecimal, scores)))


def find_layout(lines: list[str]) -> Layout | None:
    """Return the table's layout, from a header or else from the rows. A title may stand above either."""
    starts = list(islice((index for index, line in enumerate(lines) if line.strip()), _MOST_TITLE_LINES + 1))
    headers = (_from_header(lines[index], separator, index) for index in starts for separator in _SEPARATORS)
    plain = (Layout(sep, columns, index) for index in starts for columns in _LAYOUTS for sep in _SEPARATORS)
    try:
        return next(filter(None, headers), None) or next((own for own in plain if _fits(own, lines)), None)
    except csv.Error:
        return None


def read_table(lines: list[str], layout: Layout, name: str) -> NBest:
    """Rows may come in any order if they have ranks."""
    lists: dict[str, dict[int, tuple[int, Hypothesis]]] = {}
    remedy = f"write {', '.join(filter(None, layout.columns))} in each row"
    try:
        rows = list(layout.rows(lines))
    except csv.Error as error:
        raise InputError(f"{name}: not a table ({error}); {remedy}") from None
    for number, row in rows:
        place, own = f"{name}, line {number}", lists.setdefault(row.get("id", ""), {})
        written_rank = row.get("rank", "") if "rank" in layout.columns else str(len(own))
        if not (match := _RANK.fullmatch(written_rank)):
            raise InputError(f"{place}: the rank {written_rank!r:.40} is not a whole number; {remedy}")
        if (rank := int(match[1])) in own:
            raise InputError(f"{place}: line {own[rank][0]} has the same id and rank; give each hypothesis its own")
        score = as_score(row.get("score", "").translate(_AS_PYTHON), place) if "score" in layout.columns else None
        own[rank] = number, Hypothesis(row.get("text", ""), score)
    collector = Collector()
    for key, own in lists.items():
        ranked = [own[rank] for rank in sorted(own)]
        place = f"{name}, line {ranked[0][0]}"
        if min(own) > 1:
            raise InputError(f"{place}: {key:.60} has no first choice; start its ranks at 0 or 1, or remove the row")
        collector.add(key, [hypothesis for _, hypothesis in ranked], place)
    return collector.finish(name)
