"""The one reader of delimited text, as spreadsheets and scripts save it. docs/tables.md states its rules."""

from manystream.runtime.tables.cells import (
    NumberFormat,
    csv_cell,
    first_bad_label,
    is_missing,
    is_number,
    parse_number,
    plain_name,
)
from manystream.runtime.tables.records import Line, Row, declared_separator, find_separator, read_rows
from manystream.runtime.tables.table import Columns, Table, column_index, column_indices

__all__ = [
    "Columns",
    "Line",
    "NumberFormat",
    "Row",
    "Table",
    "column_index",
    "column_indices",
    "csv_cell",
    "declared_separator",
    "find_separator",
    "first_bad_label",
    "is_missing",
    "is_number",
    "parse_number",
    "plain_name",
    "read_rows",
]
