"""Read n-best lists that are tables, with a row for each hypothesis: `id, rank, score, text`."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from manystream.rescoring.fields import ID_KEYS, TEXT_KEYS, score_name
from manystream.rescoring.kaldi_tables import Keyed
from manystream.rescoring.nbest import Collector, Hypothesis, NBest, as_score
from manystream.rescoring.nbest_lines import SAMPLE_LINES, add_ranked, holds_score, looks_ranked
from manystream.runtime.errors import InputError

_SEPARATORS = "\t", ",", ";", "|", " "
_NAMES = {"id": ID_KEYS, "rank": ("rank", "n", "index"), "text": TEXT_KEYS}
_LAYOUTS = ("id", "rank", "score", "text"), ("id", "rank", "text"), ("id", "score", "text")
_SCORE_LAST = ("id", "rank", "text", "score"), ("id", "text", "score")  # only tabs show where such a text ends
_RANK = re.compile(r"(\d{1,9})(?:\.0+)?")
_SCORE = re.compile(r"\W*+\d[\d.,]*+(e[-+]?\d+)?\W*|[-+]?(nan|inf)", re.IGNORECASE)  # anything meant as a number
_DECIMAL = re.compile(r"-\d+|-?\d+\.\d+")
_NEGATIVE = re.compile(r"(?<!\w)[-−]\d")
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_AS_PYTHON = str.maketrans(",−", ".-")
_MOST_TITLE_LINES = 5
Row = dict[str, str]


class Layout(NamedTuple):
    separator: str
    columns: tuple[str, ...]  # a column that is not read has the name ""
    first_row: int  # among the lines
    score_name: str = "score"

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

    def rows(self, lines: list[str]) -> Iterator[tuple[int, Row]]:
        for number, line in enumerate(islice(lines, self.first_row, None), self.first_row + 1):
            if line.strip(f" \t{self.separator}"):
                yield number, dict(zip(self.columns, self.fields(line), strict=False))


def _from_header(line: str, separator: str, index: int, name: str) -> Layout | None:
    cells = line.lstrip("#").split(None if separator == " " else separator)
    headings = [re.sub("[ -]", "_", cell.strip(' "').lower()) for cell in cells]
    chosen = {part: next((own for own in names if own in headings), None) for part, names in _NAMES.items()}
    if not chosen["id"] or not chosen["text"] or (separator == " " and len(headings) > len(_LAYOUTS[0])):
        return None
    chosen["score"] = score_name(headings, f"{name}, line {index + 1}")
    columns = tuple(next((part for part, own in chosen.items() if own == heading), "") for heading in headings)
    named = list(filter(None, columns))
    if len(set(named)) < len(named):
        raise InputError(f"{name}, line {index + 1}: two columns have the same name; rename one")
    return Layout(separator, columns, index + 1, chosen["score"] or "") if separator != " " or all(columns) else None


def _has_other_columns(rows: list[Row]) -> bool:
    """Return whether the texts hold further columns, which would be read as words."""
    texts = [row.get("text", "") for row in rows]
    return 2 * sum("\t" in text or holds_score(text) for text in texts) > sum(map(bool, texts))


def _are_ranks_and_scores(layout: Layout, rows: list[Row]) -> bool:
    """Return whether the numbers in these rows cannot just be times, durations or spoken words."""
    ids, scores = [row["id"] for row in rows], [row["score"] for row in rows if "score" in row]
    is_negative = [score.startswith(("-", "−")) for score in scores]
    has_first_rank = any(row.get("rank") in ("0", "1") for row in rows)
    if layout.separator == " ":  # a number may be a word, so scores must look like log probabilities, or follow ranks
        return bool(scores) and (all(is_negative) or (has_first_rank and not all(map(str.isdecimal, scores))))
    if "rank" in layout.columns:
        return bool(scores) or has_first_rank
    return any(is_negative) or len(set(ids)) < len(ids)


def _fits(layout: Layout, lines: list[str]) -> bool:
    """Return whether the first rows have numbers where this layout has them."""
    sample = [row for _, row in islice(layout.rows(lines), SAMPLE_LINES)]
    patterns = {name: pattern for name, pattern in (("rank", _RANK), ("score", _SCORE)) if name in layout.columns}
    fitting = [row for row in sample if all(pattern.fullmatch(row.get(name, "")) for name, pattern in patterns.items())]
    if len(fitting) <= len(sample) / 2:  # a few bad rows get their own error later
        return False
    first = sample[0]
    is_title = first is not fitting[0] and (len(first) < len(layout.columns) or layout.separator == " ")
    if (is_title and first["id"] != sample[1]["id"]) or len(first["id"].split()) != 1:
        return False
    if _DECIMAL.fullmatch(first["id"]) or _has_other_columns(sample) or not any("text" in row for row in sample):
        return False
    return _are_ranks_and_scores(layout, fitting)


def find_layout(lines: list[str], name: str) -> Layout | None:
    """Return the table's layout, from a header or else from the rows. A title may stand above either."""
    starts = list(islice((index for index, line in enumerate(lines) if line.strip()), _MOST_TITLE_LINES + 1))
    headers = (_from_header(lines[index], separator, index, name) for index in starts for separator in _SEPARATORS)
    forms = [(separator, columns) for columns in _LAYOUTS for separator in _SEPARATORS]
    forms += [("\t", columns) for columns in _SCORE_LAST]
    forms = [form for form in forms if any(form[0] in lines[index] for index in starts)]
    # A line that holds a score is a row, and is never passed over as a title.
    last_start = next((index for index in starts if _NEGATIVE.search(lines[index])), len(lines))
    plain = (
        Layout(separator, columns, index) for index in starts if index <= last_start for separator, columns in forms
    )
    try:
        return next(filter(None, headers), None) or next((own for own in plain if _fits(own, lines)), None)
    except csv.Error:
        return None


def _ids_hold_ranks(lists: dict[str, dict[int, tuple[int, Hypothesis]]]) -> bool:
    """Return whether each row has an id of its own, such as Kaldi's `u-1` and `u-2`."""
    return all(len(own) == 1 for own in lists.values()) and looks_ranked(list(lists))


def read_table(lines: list[str], layout: Layout, name: str) -> NBest:
    """Rows may come in any order if they have ranks."""
    lists: dict[str, dict[int, tuple[int, Hypothesis]]] = {}
    remedy = f"write {', '.join(filter(None, layout.columns))} in each row"
    try:
        rows = list(layout.rows(lines))
    except csv.Error as error:
        raise InputError(f"{name}: not a table ({error}); {remedy}") from None
    if rows and not any("text" in row for _, row in rows):
        raise InputError(f"{name}, line {rows[0][0]}: has no text, and nor has any row below; {remedy}")
    if rows and rows[-1][1].get("id", "").lower() == "total" and not rows[-1][1].get("text"):
        raise InputError(f"{name}, line {rows[-1][0]}: a total is not a hypothesis; remove the row")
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
    collector.score_name = layout.score_name
    if "rank" not in layout.columns and _ids_hold_ranks(lists):
        entries = [Keyed(own[0][0], key, own[0][1].text) for key, own in lists.items()]
        scores: list[Any] = [own[0][1].score for own in lists.values()]
        add_ranked(collector, entries, [scores], name)
        return collector.finish(name)
    for key, own in lists.items():
        ranked = [own[rank] for rank in sorted(own)]
        place = f"{name}, line {ranked[0][0]}"
        if min(own) > 1:
            raise InputError(f"{place}: {key:.60} has no first choice; start its ranks at 0 or 1, or remove the row")
        collector.add(key, [hypothesis for _, hypothesis in ranked], place)
    return collector.finish(name)
