"""One CSV or NumPy file of observations."""

import re
from collections.abc import Iterator, Mapping
from itertools import chain, groupby, islice
from typing import Any, NamedTuple

import numpy as np

from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath, decode, display_name, numbered_lines, reading
from manystream.runtime.numpy_files import is_npy, is_npz, opening_npz, read_npy
from manystream.runtime.tables import ROWS_AT_A_TIME, Row, is_number, numbers_in, place_of, require_width, split_rows

_SEQUENCE_NAMES = ("sequence", "seq", "sequence_id", "seq_id")
_NOT_FEATURES = ("", "unnamed: 0", "index", "id", "step", "t", "time", "date", "datetime", "timestamp")
_SYMBOL_NAMES = ("symbol", "symbols", "observation", "observations", "obs", "word", "token", "value", "event")


class Table(NamedTuple):
    name: str
    values: np.ndarray  # numbers, or one column of strings
    sequences: list[tuple[str, int]]  # names, which are empty for a whole file, and lengths
    columns: list[str] | None = None
    lines: np.ndarray | None = None


def _chosen(options: Mapping[str, Any]) -> list[str]:
    columns = options.get("columns", [])
    return columns.split(",") if isinstance(columns, str) else list(columns)


def _is_header(block: list[Row], options: Mapping[str, Any]) -> bool:
    """Words above numbers, names that we know, or the count that pandas writes above unnamed columns."""
    first = [field.strip().lower() for field in block[0][1]]
    named = {*_SEQUENCE_NAMES, *_SYMBOL_NAMES, *(own.lower() for own in options.get("known", []))}
    named |= {own.strip().lower() for own in [*_chosen(options), options.get("sequence_column", "")] if own}
    if any(field in named and not is_number(field) for field in first):
        return True
    if not first[0] and first[1:] == [str(place) for place in range(len(first) - 1)]:
        return True
    words = [place for place, field in enumerate(first) if field and not is_number(field)]
    if len(block) > 1 and any(place < len(block[1][1]) and is_number(block[1][1][place]) for place in words):
        return len(words) + first.count("") == len(first) or first[0] in _NOT_FEATURES
    return False


def _read_rows(rows: Iterator[Row], name: str, options: Mapping[str, Any]) -> Table:
    block = list(islice(rows, ROWS_AT_A_TIME))
    if len(block) > 1 and len(block[0][1]) == 1 and not _is_header(block, options) and _is_header(block[1:], options):
        del block[0]  # a title above a single column
    header = [field.strip() for field in block.pop(0)[1]] if block and _is_header(block, options) else None
    if not block:
        raise InputError(f"{name}: holds no observations; give a CSV or NumPy file with a row for each step")
    fields = header or block[0][1]
    width = max(place + 1 for own in (fields, block[0][1]) for place, field in enumerate(own) if field.strip())
    names = [field.lower() for field in header or []]
    key = next((names.index(own) for own in _SEQUENCE_NAMES if own in names), None)
    if "sequence_column" in options:
        key = place_of(options["sequence_column"], header, width, name)
    places = [
        place_of(own, header, width, name) for own in _chosen(options) or (options.get("known", []) if header else [])
    ]
    others = [at for at in range(width) if at != key]
    places = places or [at for at in others if at >= len(names) or names[at] not in _NOT_FEATURES] or others
    if not places:
        raise InputError(f"{name}: has no column but that of the sequences; add the observations")
    words = sum(not is_number(own[places[0]]) for _, own in block if len(own) >= width)
    as_text = len(places) == 1 and options.get("as_text", 2 * words > len(block))
    arrays, keys, lines = [], [], []
    while block:
        for number, own in block:
            require_width(number, own, width, name)
        try:
            texts = [[own[places[0]].strip()] for _, own in block] if as_text else []
            arrays.append(np.array(texts, object) if as_text else numbers_in(block, places, name, np.float64))
        except InputError as error:
            raise InputError(f"{error}, or choose the features with --columns") from None
        keys += [] if key is None else [own[key].strip() for _, own in block]
        lines.append(np.array([number for number, _ in block]))
        block = list(islice(rows, ROWS_AT_A_TIME))
    values = np.concatenate(arrays)
    sequences = [(own, sum(1 for _ in run)) for own, run in groupby(keys)] or [("", len(values))]
    if len(seen := dict(sequences)) < len(sequences):
        again = next(own for place, (own, _) in enumerate(sequences) if list(seen)[place : place + 1] != [own])
        raise InputError(f"{name}: the rows of sequence {again!r} are not together; sort the file by sequence")
    columns = header and [header[at] if at < len(header) else str(at + 1) for at in places]
    return Table(name, values, sequences, columns, np.concatenate(lines))


def _from_arrays(arrays: dict[str, np.ndarray], name: str, options: Mapping[str, Any]) -> Table:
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
    values, sequences = np.concatenate([own for _, own in parts]), [(key, len(own)) for key, own in parts]
    if chosen := _chosen(options):
        values = values[:, [place_of(own, None, values.shape[1], name) for own in chosen]]
    if "sequence_column" in options:
        raise InputError(f"{name}: a NumPy file has no sequence column; use --lengths")
    return Table(name, values, sequences if lengths is None else numbered(lengths, len(values), name))


def numbered(lengths: np.ndarray, rows: int, name: str) -> list[tuple[str, int]]:
    if lengths.dtype.kind not in "iuf" or not (lengths >= 1).all() or (lengths % 1).any() or lengths.sum() != rows:
        raise InputError(f"{name}: the lengths must be whole numbers from 1 up that add up to {rows:,}; correct them")
    return [(str(number), int(length)) for number, length in enumerate(lengths.ravel())]


def _refuse_doubtful_commas(lines: list[str], name: str) -> None:
    pairs = [bool(re.fullmatch(r"\s*-?\d+,\d+\s*", line)) for line in lines]
    if any(pairs) and pairs.index(True) and "," not in lines[pairs.index(True) - 1] and lines[0][0] != "#":
        raise InputError(
            f"{name}: values like {lines[pairs.index(True)].strip()} may be one number or two; "
            "write decimal points, or a heading for each column"
        )


def read_table(path: FilePath, options: Mapping[str, Any]) -> Table:
    """Beside users' options, `known` has a model's columns, and `as_text` says whether it has symbols."""
    name = display_name(path)
    with reading(path) as file:
        start = file.peek(8)
        if is_npz(start):
            with opening_npz(file, name) as members:
                return _from_arrays({key: read() for key, read in members.items()}, name, options)
        if is_npy(start):
            return _from_arrays({"": read_npy(file, name)}, name, options)
        lines = numbered_lines(decode(file, name, options.get("encoding", "utf-8")))
        first = list(islice(lines, 50))
        _refuse_doubtful_commas([text for _, text in first if text.strip()], name)
        return _read_rows(split_rows(chain(first, lines)), name, options)
