"""Read the observations in one CSV or NumPy file."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath, decode, display_name, numbered_lines, reading
from manystream.runtime.numpy_files import is_npy, is_npz, opening_npz, read_npy
from manystream.runtime.tables import Table, column_indices, plain_name

_SEQUENCE_HEADINGS = ("sequence", "seq", "sequenceid", "seqid")
_TIME_HEADINGS = ("step", "t", "time", "date", "datetime", "timestamp")
_SYMBOL_HEADINGS = ("symbol", "symbols", "observation", "observations", "obs", "word", "token", "value", "event")
_UNNAMED_PREFIX = "column "


class ReadSettings(NamedTuple):
    """How to read a file: what the user chose, and what is known from a model or from an earlier file."""

    chosen_columns: tuple[str, ...] = ()  # headings, or numbers that count from 1
    sequence_column: str | None = None
    encoding: str = "utf-8"
    known_columns: tuple[str, ...] | None = None  # the features that a model was trained on
    has_symbols: bool | None = None  # None leaves it to the file's content

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "ReadSettings":
        """Return the settings for the `ReadOptions` that a user gave."""
        columns = options.get("columns", [])
        if isinstance(columns, str):
            columns = columns.split(",")
        return cls(tuple(map(str, columns)), options.get("sequence_column"), options.get("encoding", "utf-8"))


class NamedSequence(NamedTuple):
    name: str  # empty if the sequence is a whole file
    length: int


class DataFile(NamedTuple):
    """The observations in one file."""

    name: str
    values: np.ndarray  # [step, feature]: numbers, or one column of strings
    sequences: list[NamedSequence]
    columns: list[str] | None = None  # the features' names, or None if they are all the columns and have no headings
    lines: np.ndarray | None = None  # each row's line number, in a text file


def unnamed_column(index: int) -> str:
    """Return the name by which a model remembers a column that has no heading."""
    return f"{_UNNAMED_PREFIX}{index + 1}"


def _column_names(indices: list[int], header: list[str] | None, width: int) -> list[str] | None:
    """Return the names by which a model remembers these columns. Headings are used only if none is repeated."""
    if header is None and indices == list(range(width)):
        return None
    headings = header or [""] * width
    filled_headings = [heading for heading in headings if heading]
    if len(set(filled_headings)) < len(filled_headings):
        return [unnamed_column(index) for index in indices]
    return [headings[index] or unnamed_column(index) for index in indices]


def _requested_columns(settings: ReadSettings, header: list[str] | None, width: int, file_name: str) -> list[int]:
    """Return the columns that the user chose, or else the model's. Return [] if neither says which are meant."""
    chosen = column_indices(settings.chosen_columns, header, width, file_name)
    known_names = settings.known_columns or ()
    index_by_name = {unnamed_column(index): index for index in range(width)}
    index_by_name |= {heading: index for index, heading in enumerate((header or [])[:width])}
    if all(name in index_by_name for name in known_names):
        known = [index_by_name[name] for name in known_names]
        # Training leaves out constant columns, even chosen ones, so the model may know only some of those chosen.
        if known and (not chosen or set(known) < set(chosen)):
            return known
        return chosen
    if chosen or not header or any(name.startswith(_UNNAMED_PREFIX) for name in known_names):
        return chosen
    return column_indices(known_names, header, width, file_name)  # allows other spellings, or names the missing column


def _default_columns(table: Table, sequence_column: int | None, has_symbols: bool | None) -> list[int]:
    """Return the columns that hold the observations, when neither the user nor a model says which."""
    candidates = [column for column in table.data_columns(excluding=_TIME_HEADINGS) if column != sequence_column]
    if not candidates:
        candidates = [column for column in range(table.width) if column != sequence_column]
    if not candidates:
        raise InputError(f"{table.name}: has no column but that of the sequences; add the observations")

    symbol_column = table.find(_SYMBOL_HEADINGS)
    if symbol_column is not None and symbol_column in candidates:
        holds_symbols = table.is_text(symbol_column) if has_symbols is None else has_symbols
        if holds_symbols:
            return [symbol_column]
    if len(candidates) == 1:
        return candidates
    numeric_columns = [] if has_symbols else table.without_text(candidates)
    if not numeric_columns:
        raise InputError(f"{table.name}: several columns may hold the symbols; choose one with --columns")
    return numeric_columns


def _sequences_from_names(row_names: list[str], file_name: str) -> list[NamedSequence]:
    """Return a sequence for each run of rows that have the same name."""
    lengths: dict[str, int] = {}
    for name, run in groupby(row_names):
        if name in lengths:
            raise InputError(f"{file_name}: the rows of sequence {name!r} are not together; sort the file by sequence")
        lengths[name] = sum(1 for _ in run)
    return [NamedSequence(name, length) for name, length in lengths.items()]


def sequences_from_lengths(lengths: np.ndarray, rows: int, file_name: str) -> list[NamedSequence]:
    """Return sequences of these lengths, named by their numbers from 0. The lengths must add up to `rows`."""
    is_in_range = lengths.dtype.kind in "iuf" and ((lengths >= 1) & (lengths <= rows)).all()
    if not is_in_range or (lengths % 1).any() or lengths.sum() != rows:
        raise InputError(
            f"{file_name}: the lengths must be whole numbers from 1 up that add up to {rows:,}; correct them"
        )
    return [NamedSequence(str(number), int(length)) for number, length in enumerate(lengths.ravel())]


def _from_table(table: Table, settings: ReadSettings) -> DataFile:
    if not table.sample:
        raise InputError(f"{table.name}: holds no observations; give a CSV or NumPy file with a row for each step")
    if settings.sequence_column is None:
        sequence_column = table.find(_SEQUENCE_HEADINGS)
    else:
        sequence_column = table.column_index(settings.sequence_column)
    name_columns = [] if sequence_column is None else [sequence_column]
    columns = _requested_columns(settings, table.header, table.width, table.name)
    columns = columns or _default_columns(table, sequence_column, settings.has_symbols)

    has_symbols = table.is_text(columns[0]) if settings.has_symbols is None else settings.has_symbols
    if len(columns) == 1 and has_symbols:
        _, (symbols, *texts), lines = table.read([], columns + name_columns)
        values = np.array(symbols, object)[:, None]
    else:
        values, texts, lines = table.read(columns, name_columns)
    sequences = _sequences_from_names(texts[0], table.name) if name_columns else [NamedSequence("", len(values))]
    return DataFile(table.name, values, sequences, _column_names(columns, table.header, table.width), lines)


def _named_matrices(arrays: dict[str, np.ndarray], file_name: str) -> list[tuple[str, np.ndarray]]:
    """Return a name and a matrix [step, feature] for each sequence. An array with three axes holds several."""
    matrices = []
    for key, array in arrays.items():
        if array.dtype.kind not in "biufU" or not 1 <= array.ndim <= 3 or not array.size:
            raise InputError(
                f"{file_name}: holds {array.dtype} of shape {array.shape}; save numbers, a row for each step"
            )
        if array.ndim == 3:
            matrices += [(f"{key} {number}".strip(), matrix) for number, matrix in enumerate(array)]
        else:
            matrices.append((key, array.reshape(len(array), -1)))
    if len({matrix.shape[1] for _, matrix in matrices}) != 1:
        raise InputError(
            f"{file_name}: its arrays differ in their features; save X and lengths, or an array a sequence"
        )
    return matrices


def _from_arrays(arrays: dict[str, np.ndarray], file_name: str, settings: ReadSettings) -> DataFile:
    lengths = arrays.pop("lengths", None)
    if "x" in arrays:
        arrays = {"": arrays["x"]}
    matrices = _named_matrices(arrays, file_name)
    if settings.sequence_column is not None:
        raise InputError(f"{file_name}: a NumPy file has no sequence column; use --lengths")
    values = np.concatenate([matrix for _, matrix in matrices])
    width = values.shape[1]
    column_names = None
    if columns := _requested_columns(settings, None, width, file_name):
        values = values[:, columns]
        column_names = _column_names(columns, None, width)
    if lengths is None:
        sequences = [NamedSequence(name, len(matrix)) for name, matrix in matrices]
    else:
        sequences = sequences_from_lengths(lengths, len(values), file_name)
    return DataFile(file_name, values, sequences, column_names)


def _expected_headings(settings: ReadSettings) -> set[str]:
    """Return the names, as `plain_name` gives them, by which a table's header can be told from its data."""
    named = [*(settings.known_columns or ()), *settings.chosen_columns, settings.sequence_column or ""]
    return {*_SEQUENCE_HEADINGS, *_SYMBOL_HEADINGS, *map(plain_name, named)} - {""}


def read_file(path: FilePath, settings: ReadSettings) -> DataFile:
    """Return the observations in a file, whose first bytes tell its format."""
    name = display_name(path)
    with reading(path) as file:
        first_bytes = file.peek(8)
        if is_npz(first_bytes):
            with opening_npz(file, name) as members:
                arrays = {key: read() for key, read in members.items()}
            return _from_arrays(arrays, name, settings)
        if is_npy(first_bytes):
            return _from_arrays({"": read_npy(file, name)}, name, settings)
        headings = _expected_headings(settings)
        lines = numbered_lines(decode(file, name, settings.encoding))
        return _from_table(Table(lines, name, lambda cell: plain_name(cell) in headings), settings)
