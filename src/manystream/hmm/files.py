"""Observations from files."""

import os
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from manystream.hmm.checks import RowError
from manystream.hmm.options import READING, ReadOptions
from manystream.hmm.tables import DataFile, numbered, read_file, unnamed_column
from manystream.runtime.errors import DataError, InputError
from manystream.runtime.files import FilePath, display_name
from manystream.runtime.options import checked_against

Paths = FilePath | Sequence[FilePath]


@dataclass(frozen=True)
class Observations:
    """`X` and `lengths` are what the models' methods take. With `symbols`, `X` holds places in that list."""

    X: np.ndarray
    lengths: np.ndarray
    names: list[str]
    columns: list[str] | None
    symbols: list[str] | None
    _tables: list[DataFile] = field(repr=False)

    @contextmanager
    def _naming_lines(self) -> Iterator[None]:
        try:
            yield
        except RowError as error:
            raise InputError(f"{_origin(self._tables, error.row)}: {error.cause}") from None
        except DataError as error:
            raise InputError(f"{self._tables[0].name}: {str(error).removeprefix('X ')}") from None

    def _without_constants(self) -> "Observations":
        """Leave out the features that never change. Their variance is 0, so they would only inflate the likelihood."""
        is_constant = (self.X[0] == self.X).all(axis=0)
        if is_constant.all():
            raise InputError(f"{self._tables[0].name}: every row is the same; give observations that vary")
        if not is_constant.any():
            return self
        columns = np.array(self.columns or list(map(unnamed_column, range(len(is_constant)))))
        left_out = ", ".join(columns[is_constant][:20])
        warnings.warn(f"{self._tables[0].name}: left out as constant: {left_out}", stacklevel=3)
        return replace(self, X=self.X[:, ~is_constant], columns=columns[~is_constant].tolist())


def _origin(tables: list[DataFile], row: int) -> str:
    for table in tables:
        if row < len(table.values):
            break
        row -= len(table.values)
    return f"{table.name}, row {row + 1}" if table.lines is None else f"{table.name}, line {table.lines[row]}"


def listed(paths: Paths) -> list[FilePath]:
    """A folder stands for its files, in the order of their names."""
    found: list[FilePath] = []
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        own = sorted(Path(path).glob("[!.]*")) if os.path.isdir(path) else [path]
        if not own:
            raise InputError(f"{os.fspath(path)}: the folder is empty; put a CSV or NumPy file for each sequence in it")
        found += own
    if not found:
        raise InputError("no files were given; give a CSV or NumPy file")
    return found


def _symbol(text: str) -> str:
    """Return the one spelling of a symbol: accents are composed, and 7.0 is 7."""
    whole = re.fullmatch(r"(-?\d+)\.0+", text)
    return whole[1] if whole else unicodedata.normalize("NFC", text)


def _texts(values: np.ndarray) -> list[str]:
    if values.dtype.kind != "f":
        return list(map(str, values.tolist()))
    distinct, places = np.unique(values, return_inverse=True)
    texts = ["" if np.isnan(value) else np.format_float_positional(value, trim="-") for value in distinct]
    return [texts[place] for place in places.tolist()]


def _without_heading(table: DataFile) -> DataFile:
    """Above symbols that all recur, a first word that does not is the column's heading."""
    heading, counts = table.values[0, 0], Counter(table.values[:, 0].tolist())
    if [symbol for symbol, count in counts.items() if count == 1] != [heading] or len(counts) < 3:
        return table
    if len(heading) < 2 or not re.fullmatch(r"[^\W\d][\w ]*", heading) or table.lines is None:
        return table
    message = f"{table.name}: {heading!r} is taken for a heading; if it is a symbol, put a heading above it"
    warnings.warn(message, stacklevel=4)
    return DataFile(table.name, table.values[1:], [("", len(table.values) - 1)], [heading], table.lines[1:])


def _numbered_symbols(tables: list[DataFile], known: list[str] | None) -> tuple[np.ndarray, list[str]]:
    texts = [text for table in tables for text in _texts(table.values[:, 0])]
    spellings = {text: _symbol(text) for text in set(texts)}
    words = [spellings[text] for text in texts]
    if "" in spellings:
        raise InputError(f"{_origin(tables, words.index(''))}: has a missing value; fill it in, or remove the row")
    symbols = known or sorted(set(words), key=lambda word: (len(word) * word.isdecimal(), word))
    numbers = {_symbol(symbol): number for number, symbol in enumerate(symbols)}
    x = np.array([numbers.get(word, -1) for word in words])
    if x.min() < 0:
        row = int(x.argmin())
        raise InputError(f"{_origin(tables, row)}: {words[row]!r} is not a known symbol; correct it, or train with it")
    return x[:, None], symbols


def read_files(paths: Paths, options: dict[str, Any], symbols: list[str] | None) -> Observations:
    first, *others = listed(paths)
    tables = [read_file(first, options)]
    if symbols is None and tables[0].values.dtype == object and tables[0].columns is None:
        tables[0] = _without_heading(tables[0])
    is_text, columns = options.get("as_text", tables[0].values.dtype.kind in "OU"), tables[0].columns
    tables += [read_file(path, {"known": columns or [], "as_text": is_text} | options) for path in others]
    width = 1 if is_text else tables[0].values.shape[1]
    for table in tables:
        if table.values.shape[1] != width:
            raise InputError(f"{table.name}: has {table.values.shape[1]} features, not {width}; choose with --columns")
    x, symbols = (
        _numbered_symbols(tables, symbols) if is_text else (np.concatenate([own.values for own in tables]), None)
    )
    sequences = [
        (":".join(filter(None, [table.name * (bool(others) or not key), key])), length)
        for table in tables
        for key, length in table.sequences
    ]
    if path := options.get("lengths"):
        sequences = numbered(read_file(path, {"as_text": False}).values, len(x), display_name(path))
    names, lengths = zip(*sequences, strict=True)
    return Observations(x, np.array(lengths), list(names), columns, symbols, tables)


def read(paths: Paths, model: Any = None, **options: Unpack[ReadOptions]) -> Observations:
    """CSV or NumPy files, or folders of them. With a `model` that `train` made, its columns and symbols are used."""
    given, symbols = checked_against(READING, options), getattr(model, "symbols_", None)
    if model is not None:
        given |= {"known": getattr(model, "columns_", []), "as_text": symbols is not None}
    return read_files(paths, given, symbols)
