"""Find and open lattice files of either kind, and write them."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from manystream.rescoring.lattices import kaldi, slf
from manystream.rescoring.lattices.lattice import Lattice
from manystream.rescoring.transcripts import WordTable
from manystream.runtime.errors import InputError, require_choice
from manystream.runtime.files import (
    FilePath,
    check_readable,
    decode,
    display_name,
    numbered_lines,
    reading,
    write_lines,
    writing,
)

_COMPRESSED = r"(\.(gz|bz2|xz))?"
_NAMES = re.compile(rf"(.*\.(slf|lat|htk|lattice)|lat\.\d+(\.txt)?){_COMPRESSED}", re.IGNORECASE)
_ENDINGS = re.compile(rf"(\.(slf|lat|htk|lattice|txt))?{_COMPRESSED}$", re.IGNORECASE)
_BINARY = re.compile(rb"\s*\S+ (\0B)?" + re.escape(kaldi.FST_MAGIC))


def lattice_files(paths: FilePath | Iterable[FilePath]) -> list[FilePath]:
    files: list[FilePath] = []
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        if os.path.isdir(path):
            inside = [file for file in Path(path).iterdir() if _NAMES.fullmatch(file.name) and file.name[0] != "."]
            if not inside:
                raise InputError(f"{os.fspath(path)}: no *.slf, *.lat or lat.N.gz in this folder; name the files")
            files += sorted(inside, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name))
        else:
            check_readable(path)
            files.append(path)
    return files


def _read(path: FilePath, builder: kaldi.Builder, encoding: str) -> Iterator[tuple[str, Lattice]]:
    name = display_name(path)
    with reading(path) as file:
        if _BINARY.match(file.peek()):
            yield from kaldi.read_binary(file, name, builder)
            return
        lines = numbered_lines(decode(file, name, encoding))
        first = next((pair for pair in lines if pair[1].strip() and not pair[1].lstrip().startswith("#")), None)
        if first is None:
            raise InputError(f"{name}: holds no lattice; give a file of HTK's or Kaldi's")
        if "=" in first[1]:
            key = "_".join(_ENDINGS.sub("", Path(path).name, 1).split())
            yield from slf.read(chain([first], lines), name, key, encoding)
        else:
            yield from kaldi.read_text(chain([first], lines), name, builder)


def read_lattices(
    paths: FilePath | Iterable[FilePath], *, words: FilePath | None = None, encoding: str = "utf-8"
) -> Iterator[Lattice]:
    """Lattices from files or folders, one at a time. `words` is the table that turns Kaldi's numbers into words."""
    builder, places = kaldi.Builder(None if words is None else WordTable(words, encoding)), dict[str, str]()
    for path in lattice_files(paths):
        for place, lattice in _read(path, builder, encoding):
            if lattice.id in places:
                raise InputError(f"{place}: the id {lattice.id:.60} is also at {places[lattice.id]}; give each once")
            places[lattice.id] = place
            yield lattice


def write_lattices(path: FilePath, lattices: Iterable[Lattice], *, format: str = "kaldi") -> None:
    """As one text archive of Kaldi's, or with format "slf" as a folder with a file for each."""
    require_choice("--lattice-format", format, ("kaldi", "slf"))
    if format == "kaldi":
        write_lines(path, chain.from_iterable(map(kaldi.lines, lattices)))
        return
    with writing(path):
        Path(path).mkdir(exist_ok=True)
    for lattice in lattices:
        # An id never names another folder or a hidden file, and no two ids give one name.
        name = re.sub(r"^\.|[^\w.-]", lambda match: f"%{ord(match[0]):02X};", lattice.id)
        write_lines(Path(path, f"{name}.slf"), slf.lines(lattice))
