"""Read n-best lists that are tables, with a row for each hypothesis: `id, rank, score, text`."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from manystream.rescoring.collector import Collector, Hypothesis, parse_score
from manystream.rescoring.fields import ID_KEYS, TEXT_KEYS, find_score_name
from manystream.rescoring.kaldi_tables import KeyedLine
from manystream.rescoring.nbest import NBest, build_nbest
from manystream.rescoring.nbest_lines import SAMPLE_LINES, add_ranked, holds_score, looks_ranked
from manystream.runtime.errors import InputError

_SEPARATORS = ("\t", ",", ";", "|", " ")
_HEADINGS = {"id": ID_KEYS, "rank": ("rank", "n", "index"), "text": TEXT_KEYS}  # by the column's role
# The orders of columns that are tried where there is no header. Only tabs show where a text before a score ends.
_TEXT_LAST = (("id", "rank", "score", "text"), ("id", "rank", "text"), ("id", "score", "text"))
_SCORE_LAST = (("id", "rank", "text", "score"), ("id", "text", "score"))
_RANK = re.compile(r"(\d{1,9})(?:\.0+)?")
_SCORE = re.compile(r"\W*+\d[\d.,]*+(e[-+]?\d+)?\W*|[-+]?(nan|inf)", re.IGNORECASE)  # anything meant as a number
_DECIMAL = re.compile(r"-\d+|-?\d+\.\d+")
_NEGATIVE = re.compile(r"(?<!\w)[-−]\d")
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_TO_PYTHON_NUMBER = str.maketrans(",−", ".-")
_MAX_TITLE_LINES = 5
_MAX_SPACED_COLUMNS = 4

Row = dict[str, str]  # the cells by their columns' roles
_RankedLists = dict[str, dict[int, tuple[int, Hypothesis]]]  # by id and rank, a line number and its hypothesis


def _unquote(cell: str) -> str:
    match = _QUOTED.fullmatch(cell)
    return match[1].replace('""', '"') if match else cell


class Layout(NamedTuple):
    """How a table's lines are split, and what each column holds."""

    separator: str
    columns: tuple[str, ...]  # each column's role: "id", "rank", "score", "text", or "" if it is not read
    first_row: int  # an index into the lines
    score_name: str = "score"

    def cells(self, line: str) -> list[str]:
        """Split a line into stripped cells. The last column takes all the rest of the line."""
        last = len(self.columns) - 1
        if '"' in line and (self.separator in ",;" or line.startswith('"')):
            cells = next(csv.reader([line], delimiter=self.separator, skipinitialspace=True))
            if len(cells) > last:
                cells[last:] = [self.separator.join(cells[last:])]
        else:
            cells = line.split(None if self.separator == " " else self.separator, last)
            if '""' in line:  # as pandas writes a text that holds a quotation mark
                cells = list(map(_unquote, cells))
        return [cell.strip() for cell in cells]

    def rows(self, lines: list[str]) -> Iterator[tuple[int, Row]]:
        """Yield the rows that are not blank, with their line numbers."""
        blank = f" \t{self.separator}"
        for number, line in enumerate(islice(lines, self.first_row, None), self.first_row + 1):
            if line.strip(blank):
                yield number, dict(zip(self.columns, self.cells(line), strict=False))

    @property
    def remedy(self) -> str:
        """The advice with which an error about a row ends."""
        return f"write {', '.join(filter(None, self.columns))} in each row"


def _layout_from_header(line: str, index: int, separator: str, file_name: str) -> Layout | None:
    """Return the layout that the line at `index` declares, or None if it is no header with this separator."""
    is_spaced = separator == " "
    cells = line.lstrip("#").split(None if is_spaced else separator)
    headings = [re.sub("[ -]", "_", cell.strip(' "').lower()) for cell in cells]
    heading_of: dict[str, str | None] = {}
    for role, names in _HEADINGS.items():
        heading_of[role] = next((name for name in names if name in headings), None)
    if not heading_of["id"] or not heading_of["text"] or (is_spaced and len(headings) > _MAX_SPACED_COLUMNS):
        return None
    location = f"{file_name}, line {index + 1}"
    heading_of["score"] = find_score_name(headings, location)
    role_of = {heading: role for role, heading in heading_of.items()}
    columns = tuple(role_of.get(heading, "") for heading in headings)
    roles = list(filter(None, columns))
    if len(set(roles)) < len(roles):
        raise InputError(f"{location}: two columns have the same name; rename one")
    if is_spaced and not all(columns):
        return None
    return Layout(separator, columns, index + 1, heading_of["score"] or "")


def _has_other_columns(rows: list[Row]) -> bool:
    """Return whether most texts hold further columns, which would be read as words."""
    texts = [row["text"] for row in rows if row.get("text")]
    return 2 * sum("\t" in text or holds_score(text) for text in texts) > len(texts)


def _are_ranks_and_scores(layout: Layout, rows: list[Row]) -> bool:
    """Return whether the numbers in these rows cannot just be times, durations or spoken words."""
    scores = [row["score"] for row in rows if "score" in row]
    is_negative = [score.startswith(("-", "−")) for score in scores]
    has_first_rank = any(row.get("rank") in ("0", "1") for row in rows)
    if layout.separator == " ":  # a number may be a word, so scores must look like log probabilities, or follow ranks
        follow_ranks = has_first_rank and not all(map(str.isdecimal, scores))
        return bool(scores) and (all(is_negative) or follow_ranks)
    if "rank" in layout.columns:
        return bool(scores) or has_first_rank
    ids = [row["id"] for row in rows]
    return any(is_negative) or len(set(ids)) < len(ids)


def _has_numbers(layout: Layout, row: Row) -> bool:
    """Return whether a row has a rank and a score, as far as the layout calls for them."""
    if "rank" in layout.columns and not _RANK.fullmatch(row.get("rank", "")):
        return False
    return "score" not in layout.columns or _SCORE.fullmatch(row.get("score", "")) is not None


def _fits(layout: Layout, lines: list[str]) -> bool:
    """Return whether the first rows have numbers where this layout has them."""
    sample = [row for _, row in islice(layout.rows(lines), SAMPLE_LINES)]
    fitting = [row for row in sample if _has_numbers(layout, row)]
    if len(fitting) <= len(sample) / 2:  # a few bad rows are reported later, each with its line
        return False
    first = sample[0]
    may_be_title = first is not fitting[0] and (len(first) < len(layout.columns) or layout.separator == " ")
    if may_be_title and first["id"] != sample[1]["id"]:
        return False
    if len(first["id"].split()) != 1 or _DECIMAL.fullmatch(first["id"]):
        return False
    if _has_other_columns(sample) or not any("text" in row for row in sample):
        return False
    return _are_ranks_and_scores(layout, fitting)


def _headerless_layouts(lines: list[str], starts: list[int]) -> Iterator[Layout]:
    """Yield the layouts to try, for data that may begin at any of the indices `starts`."""
    separators = [separator for separator in _SEPARATORS if any(separator in lines[index] for index in starts)]
    for index in starts:
        for columns in _TEXT_LAST:
            for separator in separators:
                yield Layout(separator, columns, index)
        if "\t" in separators:
            for columns in _SCORE_LAST:
                yield Layout("\t", columns, index)
        if _NEGATIVE.search(lines[index]):  # a line that holds a score is a row, and is never passed over as a title
            return


def find_layout(lines: list[str], file_name: str) -> Layout | None:
    """Return the table's layout, from a header or else from the rows. A title may stand above either."""
    filled_indices = (index for index, line in enumerate(lines) if line.strip())
    starts = list(islice(filled_indices, _MAX_TITLE_LINES + 1))
    for index in starts:
        for separator in _SEPARATORS:
            if layout := _layout_from_header(lines[index], index, separator, file_name):
                return layout
    try:
        return next((layout for layout in _headerless_layouts(lines, starts) if _fits(layout, lines)), None)
    except csv.Error:
        return None


def _read_rows(lines: list[str], layout: Layout, file_name: str) -> list[tuple[int, Row]]:
    """Return the numbered rows. A table with no texts, or with a row of totals, is refused."""
    try:
        rows = list(layout.rows(lines))
    except csv.Error as error:
        raise InputError(f"{file_name}: not a table ({error}); {layout.remedy}") from None
    if not rows:
        return rows
    if not any("text" in row for _, row in rows):
        first_number, _ = rows[0]
        raise InputError(f"{file_name}, line {first_number}: has no text, and nor has any row below; {layout.remedy}")
    last_number, last_row = rows[-1]
    if last_row.get("id", "").lower() == "total" and not last_row.get("text"):
        raise InputError(f"{file_name}, line {last_number}: a total is not a hypothesis; remove the row")
    return rows


def _group_rows(rows: list[tuple[int, Row]], layout: Layout, file_name: str) -> _RankedLists:
    """Return the hypotheses by id and rank. Without a column of ranks, they are ranked in order from 0."""
    has_ranks = "rank" in layout.columns
    has_scores = "score" in layout.columns
    lists: _RankedLists = {}
    for number, row in rows:
        location = f"{file_name}, line {number}"
        by_rank = lists.setdefault(row.get("id", ""), {})
        if not has_ranks:
            rank = len(by_rank)
        elif match := _RANK.fullmatch(row.get("rank", "")):
            rank = int(match[1])
        else:
            raise InputError(f"{location}: the rank {row.get('rank', '')!r:.40} is not a whole number; {layout.remedy}")
        if rank in by_rank:
            earlier_line, _ = by_rank[rank]
            raise InputError(f"{location}: line {earlier_line} has the same id and rank; give each hypothesis its own")
        score = parse_score(row.get("score", "").translate(_TO_PYTHON_NUMBER), location) if has_scores else None
        by_rank[rank] = number, Hypothesis(row.get("text", ""), score)
    return lists


def _ids_hold_ranks(lists: _RankedLists) -> bool:
    """Return whether each row has a different id that ends in a rank, such as Kaldi's `u-1` and `u-2`."""
    return all(len(by_rank) == 1 for by_rank in lists.values()) and looks_ranked(list(lists))


def _add_by_ranked_ids(collector: Collector, lists: _RankedLists, file_name: str) -> None:
    entries = []
    scores = []
    for key, by_rank in lists.items():
        line, hypothesis = by_rank[0]
        entries.append(KeyedLine(line, key, hypothesis.text))
        scores.append(hypothesis.score)
    add_ranked(collector, entries, [scores], file_name)


def _add_by_rank(collector: Collector, lists: _RankedLists, file_name: str) -> None:
    for key, by_rank in lists.items():
        ranks = sorted(by_rank)
        first_line, _ = by_rank[ranks[0]]
        location = f"{file_name}, line {first_line}"
        if ranks[0] > 1:
            raise InputError(f"{location}: {key:.60} has no first choice; start its ranks at 0 or 1, or remove the row")
        collector.add(key, [by_rank[rank][1] for rank in ranks], location)


def read_table(lines: list[str], layout: Layout, file_name: str) -> NBest:
    """Read the lists in a table. Rows may come in any order if they have ranks."""
    lists = _group_rows(_read_rows(lines, layout, file_name), layout, file_name)
    collector = Collector()
    collector.score_name = layout.score_name
    if "rank" not in layout.columns and _ids_hold_ranks(lists):
        _add_by_ranked_ids(collector, lists, file_name)
    else:
        _add_by_rank(collector, lists, file_name)
    return build_nbest(collector, file_name)
