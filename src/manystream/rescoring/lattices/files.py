"""Find, read and write lattice files, in Kaldi's format or HTK's."""

import os
import re
import shutil
import tempfile
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from manystream.rescoring.kaldi_tables import WordTable, archive_path, job_count
from manystream.rescoring.lattices import kaldi, slf
from manystream.rescoring.lattices.lattice import Lattice
from manystream.runtime.errors import InputError, OptionError, require_choice
from manystream.runtime.files import FilePath, check_readable, decode, display_name, numbered_lines, reading
from manystream.runtime.guard import note_output
from manystream.runtime.outputs import creating, write_lines, writing

_COMPRESSED = r"(\.(gz|bz2|xz))?"
_NAMES = re.compile(rf"(.*\.(slf|lat|htk|lattice)|lat\.\d+(\.txt)?){_COMPRESSED}", re.IGNORECASE)
_ENDINGS = re.compile(rf"(\.(slf|lat|htk|lattice|txt))?{_COMPRESSED}$", re.IGNORECASE)
_BINARY = re.compile(rb"\s*\S+ (\0B)?" + re.escape(kaldi.FST_MAGIC))
_SPHINX_HEADER = re.compile(r"Frames \d+\s*")
_SCRATCH_PREFIX = ".lattices."
_LONGEST_NAME = 200  # bytes


def _natural_sort_key(file: Path) -> str:
    """Pad the numbers in a file's name, so that lat.2 sorts before lat.10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name)


def _files_in_folder(folder: Path) -> list[Path]:
    files = [file for file in folder.iterdir() if _NAMES.fullmatch(file.name) and not file.name.startswith(".")]
    if not files:
        raise InputError(f"{folder}: no *.slf, *.lat or lat.N.gz in this folder; name the files")
    job_matches = (re.match(r"lat\.(\d+)", file.name) for file in files)
    jobs = {int(match[1]) for match in job_matches if match}
    if jobs:
        missing_jobs = set(range(1, job_count(folder) + 1)) - jobs
        if missing_jobs:
            raise InputError(
                f"{folder}: has no lat.{min(missing_jobs)}.gz, though num_jobs counts that job; "
                "let the job finish, or name the files to read"
            )
    return sorted(files, key=_natural_sort_key)


def lattice_files(paths: FilePath | Iterable[FilePath]) -> list[FilePath]:
    """Return the files that these files, folders and Kaldi specifiers stand for, once each is known to be readable."""
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    files: list[FilePath] = []
    for path in map(archive_path, paths):
        files += _files_in_folder(Path(path)) if os.path.isdir(path) else [path]
    for file in files:
        check_readable(file)
    return files


def _id_from_file_name(path: FilePath) -> str:
    stem = _ENDINGS.sub("", Path(path).name, count=1)
    return "_".join(stem.split()) or "-"


def _is_blank_or_comment(line: str) -> bool:
    return not line.strip() or line.lstrip().startswith("#")


def _read_file(path: FilePath, builder: kaldi.LatticeBuilder, encoding: str) -> Iterator[tuple[str, Lattice]]:
    """Yield the location and the lattice of each utterance, in whichever format the file's start shows."""
    file_name = display_name(path)
    builder.start_archive()
    with reading(path) as file:
        if _BINARY.match(file.peek()):
            yield from kaldi.read_binary(file, file_name, builder)
            return
        lines = numbered_lines(decode(file, file_name, encoding))
        first = next(((number, line) for number, line in lines if not _is_blank_or_comment(line)), None)
        if first is None:
            return
        _, first_line = first
        if _SPHINX_HEADER.fullmatch(first_line):
            raise InputError(f"{file_name}: a lattice in Sphinx's own format; run pocketsphinx with -outlatfmt htk")
        if slf.opens_slf(first_line):
            yield from slf.read(chain([first], lines), file_name, _id_from_file_name(path), builder, encoding)
        else:
            yield from kaldi.read_text(chain([first], lines), file_name, builder)


def read_lattices(
    paths: FilePath | Iterable[FilePath], *, words: FilePath | None = None, encoding: str = "utf-8"
) -> Iterator[Lattice]:
    """Yield the lattices in files or folders. `words` is the table that turns Kaldi's numbers into words."""
    table = None if words is None else WordTable(words, encoding)
    builder = kaldi.LatticeBuilder(table)
    locations: dict[str, str] = {}  # by id
    empty_files = []
    for path in lattice_files(paths):
        count_before = len(locations)
        for location, lattice in _read_file(path, builder, encoding):
            if lattice.id in locations:
                raise InputError(
                    f"{location}: the id {lattice.id:.60} is also at {locations[lattice.id]}; give each once"
                )
            locations[lattice.id] = location
            yield lattice
        if len(locations) == count_before:
            empty_files.append(display_name(path))
    if empty_files and not locations:
        raise InputError(f"{empty_files[0]}: holds no lattice; give a file of HTK's or Kaldi's")
    for file_name in empty_files:
        warnings.warn(f"{file_name} holds no lattice, and is left out", stacklevel=2)


def _unique_file_name(key: str, taken: set[str]) -> str:
    """Return a file name for an id, and add it to `taken`.

    The name is never hidden or in another folder. It differs from earlier ones even where letter case is ignored.
    """
    escaped = re.sub(r"^\.|[^\w.-]", lambda match: f"%{ord(match[0]):02X};", key)
    stem = escaped.encode()[:_LONGEST_NAME].decode(errors="ignore")
    folded = unicodedata.normalize("NFKD", stem.casefold())
    suffix = f"~{len(taken)}" if folded in taken else ""
    taken.add(folded + suffix)
    return f"{stem}{suffix}.slf"


def _write_folder(folder: Path, lattices: Iterable[Lattice]) -> None:
    """Write an SLF file for each lattice. They appear only at the end, since `lattices` may be reading, or may fail."""
    names = []
    taken: set[str] = set()
    with writing(folder):
        folder.mkdir(exist_ok=True)
        for leftover in folder.glob(f"{_SCRATCH_PREFIX}*.partial"):  # of a command that was killed
            shutil.rmtree(leftover, ignore_errors=True)
        with tempfile.TemporaryDirectory(suffix=".partial", prefix=_SCRATCH_PREFIX, dir=folder) as scratch:
            for lattice in lattices:
                name = _unique_file_name(lattice.id, taken)
                names.append(name)
                note_output(folder / name)
                with creating(Path(scratch, name), like=folder / name) as file:
                    file.writelines(f"{line}\n".encode(errors="replace") for line in slf.format_lines(lattice))
            for name in names:
                Path(scratch, name).replace(folder / name)


def write_lattices(path: FilePath, lattices: Iterable[Lattice], *, format: str = "kaldi") -> None:
    """Write lattices as one text archive of Kaldi's, or with `format="slf"` as a folder with a file for each."""
    require_choice("--lattice-format", format, ("kaldi", "slf"))
    if format == "kaldi":
        write_lines(archive_path(path), chain.from_iterable(map(kaldi.format_lines, lattices)))
    elif path == "-":
        raise OptionError("--lattice-format slf writes a file for each lattice; give --lattices-out a folder")
    else:
        _write_folder(Path(path), lattices)
