"""Read baskets from a text file, which has a line for each basket or is a table."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, islice
from typing import Any

from manystream.itemsets import tables
from manystream.itemsets.baskets import Baskets, with_sorted_items
from manystream.kernels.sparse import Rows, starts_of
from manystream.kernels.strings import fields
from manystream.kernels.strings.lexicon import Lexicon, as_bytes
from manystream.runtime.errors import InputError, OptionError
from manystream.runtime.files import FilePath, display_name, numbered_lines, read_text, whole_lines
from manystream.runtime.tables import Line, Table, declared_separator, find_separator, read_rows

_FIRST_LINES = 200  # from which the layout is recognised
_ROWS_AT_A_TIME = 10_000
_SEPARATOR_NAMES = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
_SEPARATOR_OPTIONS = {"tab": "\t", "\\t": "\t", "space": " "}
_MARKDOWN_FENCE = re.compile(r"^```.*", re.MULTILINE)
_QUOTED_CELL = re.compile(r'"[^"]*"')
_ONE_WORD_HEADER = re.compile(r"\s*(items|products|baskets?|transactions?) *", re.IGNORECASE)


def _parse_separator(option: str) -> str:
    separator = _SEPARATOR_OPTIONS.get(option.lower(), option)
    if len(separator) != 1 or separator in '"\r\n':
        raise OptionError(f"--separator cannot be {option!r}; give one character, tab or space")
    return separator


def _csv_with_tabs(lines: Iterable[Line], separator: str, name: str) -> Iterator[str]:
    """Parse lines that may have quotes, and yield them in blocks, with a tab between items."""
    rows = read_rows(lines, separator, name)
    while batch := list(islice(rows, _ROWS_AT_A_TIME)):
        # A tab or a line break inside an item becomes a space.
        baskets = ("\t".join(" ".join(item.split()) for item in cells) for _, cells in batch)
        yield "\n".join(baskets) + "\n"


def _with_tabs(blocks: Iterator[str], separator: str, name: str) -> Iterator[str]:
    """Yield the same baskets with a tab between items. The slow CSV parser takes over at the first quoted item."""
    quoted_item = re.compile(rf'(^|{re.escape(separator)}) *"', re.MULTILINE)
    lines_before = 0
    for block in blocks:
        if '"' in block and quoted_item.search(block):
            lines = ((lines_before + number, text) for number, text in numbered_lines(chain([block], blocks)))
            yield from _csv_with_tabs(lines, separator, name)
            return
        yield block if separator == "\t" else block.replace("\t", " ").replace(separator, "\t")
        lines_before += block.count("\n")


def _read_basket_lines(blocks: Iterator[str], separator: str, name: str) -> Baskets:
    tabs_only = separator != " "
    if tabs_only:
        blocks = _with_tabs(blocks, separator, name)
    items = Lexicon()
    parts = []
    for block in blocks:
        ids, lengths = fields.split(as_bytes(block), items, tabs_only)
        parts.append(Rows(starts_of(lengths[lengths > 0]), ids))
    if not any(part.height for part in parts):
        raise InputError(f"{name}: holds no baskets; give a line of items for each")
    description = f"a basket on each line, separated by {_SEPARATOR_NAMES.get(separator, repr(separator))}"
    return with_sorted_items(Rows.joined(parts), items.strings(), description)


def _normalise(block: str) -> str:
    """Remove Markdown's code fences, and give each accented letter one encoding."""
    if "`" in block:
        block = _MARKDOWN_FENCE.sub("", block)
    return unicodedata.normalize("NFC", block)


def _take_start(blocks: Iterator[str]) -> str:
    """Consume and return enough of a file to show its layout, however long its lines are."""
    taken = []
    line_count = 0
    for block in islice(blocks, _FIRST_LINES):
        taken.append(block)
        line_count += sum(1 for _ in islice(re.finditer(r".\n", block), _FIRST_LINES))
        if line_count >= _FIRST_LINES:
            break
    return "".join(taken)


def _is_one_word_header(first_line: str, start: str) -> bool:
    """Return whether the line is a word such as Items, which does not come again as an item."""
    return bool(_ONE_WORD_HEADER.fullmatch(first_line)) and start.count(first_line) == 1


def _has_quoted_baskets(lines: list[Line]) -> bool:
    """Return whether each basket of several items is one quoted cell, as a spreadsheet of one column writes it."""
    with_separators = [text for _, text in lines if "," in text or ";" in text]
    return bool(with_separators) and all(map(_QUOTED_CELL.fullmatch, with_separators))


def read_baskets(path: FilePath, options: Mapping[str, Any]) -> Baskets:
    """Read a file in the layout that the checked `MineOptions` name, or that its first lines suggest."""
    name = display_name(path)
    layout = options.get("layout")
    rest: Iterator[str] = map(_normalise, whole_lines(read_text(path, options.get("encoding", "utf-8"))))
    start = _take_start(rest)
    first_line = start.partition("\n")[0]
    declared = declared_separator(first_line)
    if declared or (layout is None and _is_one_word_header(first_line, start)):
        start = start.removeprefix(first_line)
    nonblank_lines = ((number, text) for number, text in numbered_lines([start]) if text.strip())
    first_lines = list(islice(nonblank_lines, _FIRST_LINES))

    if "separator" in options:
        separator = _parse_separator(options["separator"])
    else:
        if _has_quoted_baskets(first_lines):
            start = start.replace('"', "")
            rest = (block.replace('"', "") for block in rest)
            first_lines = [(number, text.replace('"', "")) for number, text in first_lines]
        separator = declared or find_separator(first_lines)

    def as_table(blocks: Iterable[str]) -> Table:
        is_heading = partial(tables.is_heading, options=options)
        return Table(numbered_lines(blocks), name, is_heading, separator, tables.is_yes_or_no)

    all_blocks = chain([start], rest)
    if layout != "baskets" and first_lines:
        read_table = tables.find_reader(as_table([start]), options)
        if read_table is not None:
            return read_table(as_table(all_blocks))
    return _read_basket_lines(all_blocks, separator, name)
