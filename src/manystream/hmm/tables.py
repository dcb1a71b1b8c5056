"""One CSV or NumPy file of observations."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath, decode, display_name, numbered_lines, reading
from manystream.runtime.numpy_files import is_npy, is_npz, opening_npz, read_npy
from manystream.runtime.tables import Table, places_of, plain_name

_SEQUENCE_NAMES = ("sequence", "seq", "sequenceid", "seqid")
_NOT_FEATURES = ("step", "t", "time", "date", "datetime", "timestamp")
_SYMBOL_NAMES = ("symbol", "symbols", "observation", "observations", "obs", "word", "token", "value", "event")


class DataFile(NamedTuple):
    name: str
    values: np.ndarray  # numbers, or one column of strings
    sequences: list[tuple[str, int]]  # names, which are empty for a whole file, and lengths
    columns: list[str] | None = None  # None if the features are all the columns, and have no headings
    lines: np.ndarray | None = None


def unnamed_column(place: int) -> str:
    """Return the name by which a model remembers a column that has no heading."""
    return f"column {place + 1}"


def _chosen(options: Mapping[str, Any]) -> list[str]:
    columns = options.get("columns", [])
    return columns.split(",") if isinstance(columns, str) else list(map(str, columns))


def _column_names(places: list[int], header: list[str] | None, width: int) -> list[str] | None:
    if header is None and places == list(range(width)):
        return None
    headings = header or [""] * width
    is_unique = len(set(headings) - {""}) == sum(map(bool, headings))
    return [headings[place] if headings[place] and is_unique else unnamed_column(place) for place in places]


def _asked_places(options: Mapping[str, Any], header: list[str] | None, width: int, name: str) -> list[int]:
    """Return the columns that the user chose, or else those that the model learnt from, if the file tells them."""
    chosen = places_of(_chosen(options), header, width, name)
    known = options.get("known", [])
    by_name = {unnamed_column(place): place for place in range(width)}
    by_name |= {heading: place for place, heading in enumerate((header or [])[:width])}
    if all(column in by_name for column in known):
        learnt = [by_name[column] for column in known]
        # Training leaves out constant columns, even chosen ones.
        return learnt if learnt and (not chosen or set(learnt) < set(chosen)) else chosen
    if chosen or not header or any(column.startswith("column ") for column in known):
        return chosen
    return places_of(known, header, width, name)


def _default_places(table: Table, key: int | None, as_text: bool | None) -> list[int]:
    others = [place for place in range(table.width) if place != key]
    places = [place for place in table.places(but=_NOT_FEATURES) if place != key] or others
    if not places:
        raise InputError(f"{table.name}: has no column but that of the sequences; add the observations")
    symbols = table.find(_SYMBOL_NAMES)
    if symbols in places and symbols is not None and (as_text or (as_text is None and table.is_text(symbols))):
        return [symbols]
    if len(places) > 1 and (as_text or not (places := table.without_text(places))):
        raise InputError(f"{table.name}: several columns may hold the symbols; choose one with --columns")
    return places


def _runs(keys: list[str], name: str) -> list[tuple[str, int]]:
    lengths: dict[str, int] = {}
    for key, run in groupby(keys):
        if key in lengths:
            raise InputError(f"{name}: the rows of sequence {key!r} are not together; sort the file by sequence")
        lengths[key] = sum(1 for _ in run)
    return list(lengths.items())


def _from_table(table: Table, options: Mapping[str, Any]) -> DataFile:
    if not table.sample:
        raise InputError(f"{table.name}: holds no observations; give a CSV or NumPy file with a row for each step")
    key = table.place_of(options["sequence_column"]) if "sequence_column" in options else table.find(_SEQUENCE_NAMES)
    keys = [] if key is None else [key]
    places = _asked_places(options, table.header, table.width, table.name)
    places = places or _default_places(table, key, options.get("as_text"))
    if len(places) == 1 and options.get("as_text", table.is_text(places[0])):
        _, (symbols, *texts), lines = table.read([], places + keys)
        values = np.array(symbols, object)[:, None]
    else:
        values, texts, lines = table.read(places, keys)
    sequences = _runs(texts[0], table.name) if keys else [("", len(values))]
    return DataFile(table.name, values, sequences, _column_names(places, table.header, table.width), lines)


def _from_arrays(arrays: dict[str, np.ndarray], name: str, options: Mapping[str, Any]) -> DataFile:
    lengths, parts = arrays.pop("lengths", None), []
    for key, array in ({"": arrays["x"]} if "x" in arrays else arrays).items():
        if array.dtype.kind not in "biufU" or not 1 <= array.ndim <= 3 or not array.size:
            raise InputError(f"{name}: holds {array.dtype} of shape {array.shape}; save numbers, a row for each step")
        if array.ndim == 3:
            parts += [(f"{key} {number}".strip(), own) for number, own in enumerate(array)]
        else:
            parts.append((key, array.reshape(len(array), -1)))
    if len({own.shape[1] for _, own in parts}) != 1:
        raise InputError(f"{name}: its arrays differ in their features; save X and lengths, or an array a sequence")
    if "sequence_column" in options:
        raise InputError(f"{name}: a NumPy file has no sequence column; use --lengths")
    values, columns = np.concatenate([own for _, own in parts]), None
    if places := _asked_places(options, None, values.shape[1], name):
        values, columns = values[:, places], _column_names(places, None, values.shape[1])
    sequences = [(key, len(own)) for key, own in parts] if lengths is None else numbered(lengths, len(values), name)
    return DataFile(name, values, sequences, columns)


def numbered(lengths: np.ndarray, rows: int, name: str) -> list[tuple[str, int]]:
    is_in_range = lengths.dtype.kind in "iuf" and ((lengths >= 1) & (lengths <= rows)).all()
    if not is_in_range or (lengths % 1).any() or lengths.sum() != rows:
        raise InputError(f"{name}: the lengths must be whole numbers from 1 up that add up to {rows:,}; correct them")
    return [(str(number), int(length)) for number, length in enumerate(lengths.ravel())]


def read_file(path: FilePath, options: Mapping[str, Any]) -> DataFile:
    """Beside users' options, `known` has a model's columns, and `as_text` says whether it has symbols."""
    name = display_name(path)
    with reading(path) as file:
        start = file.peek(8)
        if is_npz(start):
            with opening_npz(file, name) as members:
                arrays = {key: read() for key, read in members.items()}
            return _from_arrays(arrays, name, options)
        if is_npy(start):
            return _from_arrays({"": read_npy(file, name)}, name, options)
        expected = [*options.get("known", []), *_chosen(options), options.get("sequence_column", "")]
        headings = {*_SEQUENCE_NAMES, *_SYMBOL_NAMES, *map(plain_name, expected)} - {""}
        lines = numbered_lines(decode(file, name, options.get("encoding", "utf-8")))
        return _from_table(Table(lines, name, lambda cell: plain_name(cell) in headings), options)
