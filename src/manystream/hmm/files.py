"""Join the observations of several files into the `X` and `lengths` that the models take."""

import os
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Unpack

import numpy as np

from manystream.hmm.checks import RowError
from manystream.hmm.options import READING, ReadOptions
from manystream.hmm.tables import (
    DataFile,
    NamedSequence,
    ReadSettings,
    read_file,
    sequences_from_lengths,
    unnamed_column,
)
from manystream.runtime.errors import DataError, InputError
from manystream.runtime.files import FilePath, display_name
from manystream.runtime.options import validate_options
from manystream.runtime.wording import counted

Paths = FilePath | Sequence[FilePath]

_MAX_COLUMNS_IN_WARNING = 20
_HEADING = r"[^\W\d][\w ]+"  # two characters or more, of which the first is a letter


@dataclass(frozen=True)
class Observations:
    """The contents of some files. `X` and `lengths` are what the models' methods take."""

    X: np.ndarray
    lengths: np.ndarray
    names: list[str]  # of the sequences
    columns: list[str] | None  # the names of the features, if they have any
    symbols: list[str] | None  # if the observations are symbols, `X` holds indices into this list
    _files: list[DataFile] = field(repr=False)

    @contextmanager
    def _translate_row_errors(self) -> Iterator[None]:
        """Within this context, turn a model's error about `X` into one that names the file and the line."""
        try:
            yield
        except RowError as error:
            raise InputError(f"{_location(self._files, error.row)}: {error.cause}") from None
        except DataError as error:
            raise InputError(f"{self._files[0].name}: {str(error).removeprefix('X ')}") from None

    def _without_constant_features(self) -> "Observations":
        """Leave out the features that never change. Their variance is 0, so they would only inflate the likelihood."""
        file_name = self._files[0].name
        is_constant = (self.X[0] == self.X).all(axis=0)
        if is_constant.all():
            raise InputError(f"{file_name}: every row is the same; give observations that vary")
        if not is_constant.any():
            return self
        columns = np.array(self.columns or [unnamed_column(index) for index in range(len(is_constant))])
        left_out = ", ".join(columns[is_constant][:_MAX_COLUMNS_IN_WARNING])
        warnings.warn(f"{file_name}: left out as constant: {left_out}", stacklevel=4)
        return replace(self, X=self.X[:, ~is_constant], columns=columns[~is_constant].tolist())


def _location(files: list[DataFile], row: int) -> str:
    """Return the file and the line that a row of the joined observations came from."""
    for file in files:
        if row < len(file.values):
            break
        row -= len(file.values)
    if file.lines is None:
        return f"{file.name}, row {row + 1}"
    return f"{file.name}, line {file.lines[row]}"


def expand_folders(paths: Paths) -> list[FilePath]:
    """Return the paths as a list, in which each folder is replaced by its files in the order of their names."""
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    files: list[FilePath] = []
    for path in paths:
        if not os.path.isdir(path):
            files.append(path)
            continue
        contents = sorted(Path(path).glob("[!.]*"))
        if not contents:
            raise InputError(f"{os.fspath(path)}: the folder is empty; put a CSV or NumPy file for each sequence in it")
        files += contents
    if not files:
        raise InputError("no files were given; give a CSV or NumPy file")
    return files


def _canonical_symbol(text: str) -> str:
    """Return the one spelling of a symbol: accents are composed, and 7.0 is 7."""
    whole_number = re.fullmatch(r"(-?\d+)\.0+", text)
    return whole_number[1] if whole_number else unicodedata.normalize("NFC", text)


def _symbol_order(symbol: str) -> tuple[int, str]:
    """Return a sort key that puts words first, and then whole numbers by their size."""
    digits = len(symbol) if symbol.isdecimal() else 0
    return digits, symbol


def _as_texts(values: np.ndarray) -> list[str]:
    """Return each value as text. A float keeps all its digits, and NaN becomes the empty string."""
    if values.dtype.kind != "f":
        return list(map(str, values.tolist()))
    distinct, indices = np.unique(values, return_inverse=True)
    texts = ["" if np.isnan(value) else np.format_float_positional(value, trim="-") for value in distinct]
    return [texts[index] for index in indices.tolist()]


def _without_heading(file: DataFile) -> DataFile:
    """Take the first word of a column of symbols for its heading, if it is the only word that occurs just once."""
    first_word = file.values[0, 0]
    counts = Counter(file.values[:, 0].tolist())
    unrepeated = [symbol for symbol, count in counts.items() if count == 1]
    if unrepeated != [first_word] or len(counts) < 3:
        return file
    if not re.fullmatch(_HEADING, first_word) or file.lines is None:
        return file
    message = f"{file.name}: {first_word!r} is taken for a heading; if it is a symbol, put a heading above it"
    warnings.warn(message, stacklevel=4)
    values = file.values[1:]
    return DataFile(file.name, values, [NamedSequence("", len(values))], [first_word], file.lines[1:])


def _encode_symbols(files: list[DataFile], known_symbols: list[str] | None) -> tuple[np.ndarray, list[str]]:
    """Return a column with the index of each row's symbol, and the list of symbols."""
    texts = [text for file in files for text in _as_texts(file.values[:, 0])]
    canonical_by_text = {text: _canonical_symbol(text) for text in set(texts)}
    words = [canonical_by_text[text] for text in texts]
    if "" in canonical_by_text:
        raise InputError(f"{_location(files, words.index(''))}: has a missing value; fill it in, or remove the row")
    symbols = known_symbols or sorted(set(words), key=_symbol_order)
    index_by_symbol = {_canonical_symbol(symbol): index for index, symbol in enumerate(symbols)}
    indices = np.array([index_by_symbol.get(word, -1) for word in words])
    if indices.min() < 0:
        row = int(indices.argmin())
        raise InputError(f"{_location(files, row)}: {words[row]!r} is not a known symbol; correct it, or train with it")
    return indices[:, None], symbols


def _require_width(files: list[DataFile], width: int) -> None:
    for file in files:
        file_width = file.values.shape[1]
        if file_width != width:
            features = counted(file_width, "feature")
            raise InputError(f"{file.name}: has {features}, not {width}; choose with --columns")


def _joined_sequences(files: list[DataFile]) -> list[NamedSequence]:
    """Return the sequences of all files. A sequence's name includes its file's, if that is needed to identify it."""
    sequences = []
    for file in files:
        for name, length in file.sequences:
            if not name:
                name = file.name
            elif len(files) > 1:
                name = f"{file.name}:{name}"
            sequences.append(NamedSequence(name, length))
    return sequences


def read_files(
    paths: Paths, settings: ReadSettings, lengths_path: FilePath | None, known_symbols: list[str] | None = None
) -> Observations:
    """Return the observations in all the files. What the settings leave open is decided by the first file."""
    first_path, *other_paths = expand_folders(paths)
    first = read_file(first_path, settings)
    if known_symbols is None and first.values.dtype == object and first.columns is None:
        first = _without_heading(first)
    if settings.has_symbols is None:
        settings = settings._replace(has_symbols=first.values.dtype.kind in "OU")
    if settings.known_columns is None:
        settings = settings._replace(known_columns=tuple(first.columns or ()))
    files = [first, *(read_file(path, settings) for path in other_paths)]

    symbols = None
    if settings.has_symbols:
        _require_width(files, 1)
        x, symbols = _encode_symbols(files, known_symbols)
    else:
        _require_width(files, first.values.shape[1])
        x = np.concatenate([file.values for file in files])

    if lengths_path:
        listed_lengths = read_file(lengths_path, ReadSettings(has_symbols=False)).values
        sequences = sequences_from_lengths(listed_lengths, len(x), display_name(lengths_path))
    else:
        sequences = _joined_sequences(files)
    names, lengths = zip(*sequences, strict=True)
    return Observations(x, np.array(lengths), list(names), first.columns, symbols, files)


def read(paths: Paths, model: object = None, **options: Unpack[ReadOptions]) -> Observations:
    """Read CSV or NumPy files, or folders of them. With a `model` that `train` made, use its columns and symbols."""
    checked_options = validate_options(READING, options)
    settings = ReadSettings.from_options(checked_options)
    symbols = getattr(model, "symbols_", None)
    if model is not None:
        known_columns = tuple(getattr(model, "columns_", ()))
        settings = settings._replace(known_columns=known_columns, has_symbols=symbols is not None)
    return read_files(paths, settings, checked_options.get("lengths"), symbols)
