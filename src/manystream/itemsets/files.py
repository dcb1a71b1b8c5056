"""Baskets from text: a line for each, or a table."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain, islice
from typing import Any

from manystream.itemsets import tables
from manystream.itemsets.baskets import Baskets, in_order
from manystream.kernels.sparse import Rows, starts_of
from manystream.kernels.strings import fields
from manystream.kernels.strings.lexicon import Lexicon, as_bytes
from manystream.runtime.errors import InputError, OptionError
from manystream.runtime.files import FilePath, display_name, numbered_lines, read_text, whole_lines
from manystream.runtime.tables import Table, declared_separator, find_separator, read_rows

_FIRST_LINES = 200
_ROWS_AT_A_TIME = 10_000
_SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
_FENCE = re.compile(r"^```.*", re.MULTILINE)
_QUOTED_LIST = re.compile(r'"[^"]*"')
_HEADING = re.compile(r"\s*(items|products|baskets?|transactions?) *\n", re.IGNORECASE)


def _given_separator(given: str) -> str:
    if len(mark := {"tab": "\t", "\\t": "\t", "space": " "}.get(given.lower(), given)) != 1 or mark in '"\r\n':
        raise OptionError(f"--separator cannot be {given!r}; give one character, tab or space")
    return mark


def _with_tabs(blocks: Iterator[str], separator: str, name: str) -> Iterator[str]:
    """Yield the same baskets with a tab between items. From the first quote on, the CSV parser splits them."""
    lines_before = 0
    for block in blocks:
        if '"' in block and re.search(rf'(^|{re.escape(separator)}) *"', block, re.MULTILINE):
            lines = ((lines_before + number, text) for number, text in numbered_lines(chain([block], blocks)))
            rows = read_rows(lines, separator, name)
            while some := list(islice(rows, _ROWS_AT_A_TIME)):
                baskets = ("\t".join(" ".join(item.split()) for item in cells) for _, cells in some)
                yield "\n".join(baskets) + "\n"
            return
        yield block if separator == "\t" else block.replace("\t", " ").replace(separator, "\t")
        lines_before += block.count("\n")


def _lines_of_items(blocks: Iterator[str], separator: str, name: str) -> Baskets:
    words, parts = Lexicon(), []
    for block in blocks if separator == " " else _with_tabs(blocks, separator, name):
        ids, counts = fields.split(as_bytes(block), words, separator != " ")
        parts.append(Rows(starts_of(counts[counts > 0]), ids))
    if not any(part.height for part in parts):
        raise InputError(f"{name}: holds no baskets; give a line of items for each")
    separated = _SEPARATORS.get(separator, repr(separator))
    return in_order(Rows.joined(parts), words.strings(), f"a basket on each line, separated by {separated}")


def _cleaned(block: str) -> str:
    return unicodedata.normalize("NFC", _FENCE.sub("", block) if "`" in block else block)


def _take_start(blocks: Iterator[str]) -> str:
    """Return enough of a file to show its layout, however long its lines are."""
    start, filled = [], 0
    for block in islice(blocks, _FIRST_LINES):
        start.append(block)
        filled += sum(1 for _ in islice(re.finditer(r".\n", block), _FIRST_LINES))
        if filled >= _FIRST_LINES:
            break
    return "".join(start)


def read_baskets(path: FilePath, options: Mapping[str, Any]) -> Baskets:
    name, layout = display_name(path), options.get("layout")
    blocks: Iterator[str] = map(_cleaned, whole_lines(read_text(path, options.get("encoding", "utf-8"))))
    start = _take_start(blocks)
    first_line = start.partition("\n")[0]
    separator = declared_separator(first_line)
    if separator or (layout is None and _HEADING.fullmatch(f"{first_line}\n") and start.count(first_line) == 1):
        start = start.removeprefix(first_line)
    lines = list(islice((line for line in numbered_lines([start]) if line[1].strip()), _FIRST_LINES))
    quoted = [text for _, text in lines if any(mark in text for mark in ",;")]
    if quoted and all(map(_QUOTED_LIST.fullmatch, quoted)) and "separator" not in options:  # a basket in each cell
        start, blocks = start.replace('"', ""), (block.replace('"', "") for block in blocks)
        lines = [(number, text.replace('"', "")) for number, text in lines]
    separator = _given_separator(options["separator"]) if "separator" in options else separator or find_separator(lines)

    if layout != "baskets" and lines:
        is_heading = partial(tables.is_heading, options=options)
        first_rows = Table(numbered_lines([start]), name, is_heading, separator, tables.is_answer)
        if read := tables.find_reader(first_rows, options):
            return read(Table(numbered_lines(chain([start], blocks)), name, is_heading, separator, tables.is_answer))
    return _lines_of_items(chain([start], blocks), separator, name)
