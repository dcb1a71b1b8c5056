"""The one reader of delimited text, as spreadsheets and scripts save it. docs/tables.md states its rules."""

from manystream.runtime.tables.cells import NumberFormat, csv_cell, is_missing, is_number, plain_name
from manystream.runtime.tables.earlier import ROWS_AT_A_TIME, numbers_in, require_width, split_rows
from manystream.runtime.tables.records import Line, Row, find_separator, read_rows
from manystream.runtime.tables.table import Columns, Table, place_of

__all__ = [
    "ROWS_AT_A_TIME",
    "Columns",
    "Line",
    "NumberFormat",
    "Row",
    "Table",
    "csv_cell",
    "find_separator",
    "is_missing",
    "is_number",
    "numbers_in",
    "place_of",
    "plain_name",
    "read_rows",
    "require_width",
    "split_rows",
]
