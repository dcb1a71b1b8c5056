"""A table that names picture files, and gives each its label."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from manystream.dbn.data.tables import LABEL_HEADINGS, requested_column, require_labels
from manystream.dbn.pictures import SUFFIXES
from manystream.runtime.errors import InputError
from manystream.runtime.tables import Line, Table, plain_name

_FILE_HEADINGS = ("file", "filename", "path", "filepath", "image", "imagepath", "imagename", "picture", "name")


class Listing(NamedTuple):
    """The rows of such a table."""

    name: str  # of the table, for messages
    files: list[str]
    labels: list[str]
    lines: Sequence[int]


def _names_picture(cell: str) -> bool:
    return cell.strip().strip('"').lower().endswith(SUFFIXES)


def _is_heading(cell: str) -> bool:
    return plain_name(cell) in (*_FILE_HEADINGS, *LABEL_HEADINGS) and len(cell) > 1


def _key(path: str) -> str:
    """Return a path as it is compared: with forward slashes, composed accents, and in lower case."""
    return unicodedata.normalize("NFC", PurePosixPath(path.replace("\\", "/")).as_posix()).lower()


def may_be_listing(first_lines: Iterable[Line], stems: set[str]) -> bool:
    """Return whether some lines name a picture: by its suffix, or by one of `stems` with another cell beside it."""
    for _, line in first_lines:
        cells = line.replace(";", " ").replace(",", " ").replace("|", " ").replace('"', " ").split()
        if any(map(_names_picture, cells)) or (len(cells) > 1 and cells[0] in stems):
            return True
    return False


def read_listing(lines: Iterable[Line], name: str, stems: set[str], label_column: str | None) -> Listing | None:
    """Read a table of which one column names pictures, or return None if none does."""
    table = Table(lines, name, _is_heading)

    def is_file_column(column: int) -> bool:
        cells = table.column(column)
        names_files = 2 * sum(_names_picture(cell) or cell in stems for cell in cells) > len(cells)
        return names_files and len(set(cells)) > len(cells) / 2  # the labels 1 and 2 are no files 1.png and 2.png

    file_columns = [column for column in range(table.width) if is_file_column(column)]
    if not file_columns:
        return None
    file_column = max(file_columns, key=lambda column: sum(map(_names_picture, table.column(column))))
    others = [column for column in table.data_columns() if column != file_column]
    chosen = table.find(LABEL_HEADINGS) if label_column is None else requested_column(table, label_column)
    if chosen is None and len(others) != 1:
        raise InputError(
            f"{name}: it is not clear which column has the labels; head it 'label', or give --label-column"
        )
    _, (files, labels), line_numbers = table.read([], [file_column, others[0] if chosen is None else chosen])
    return Listing(name, files, require_labels(labels, line_numbers, name), line_numbers.tolist())


def find_pictures(listing: Listing, folder: Path, pictures: Sequence[Path]) -> list[Path]:
    """Return the picture that each row names: by its path from `folder`, or by the end of a path among `pictures`."""
    by_ending = defaultdict(set)
    for picture in pictures:
        parts = _key(picture.as_posix()).split("/")
        for ending in ("/".join(parts[first:]) for first in range(len(parts))):
            by_ending[ending].add(picture)
            by_ending[ending.removesuffix(picture.suffix.lower())].add(picture)
    found: list[Path] = []
    for file, line in zip(listing.files, listing.lines, strict=True):
        direct = folder / file.replace("\\", "/")
        matches = {direct} if direct.is_file() else by_ending.get(_key(file), set())
        if len(matches) != 1:
            cause = f"fits {len(matches)} pictures" if matches else "is not there"
            raise InputError(
                f"{listing.name}, line {line}: {file[:80]!r} {cause} in {folder}; give its path from there"
            )
        found += matches
    return found
