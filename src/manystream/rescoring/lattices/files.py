"""Find and open lattice files of either kind, and write them."""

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
_SPHINX = re.compile(r"Frames \d+\s*")
_SCRATCH = ".lattices."
_LONGEST_NAME = 200  # bytes


def _in_folder(folder: Path) -> list[Path]:
    files = [file for file in folder.iterdir() if _NAMES.fullmatch(file.name) and file.name[0] != "."]
    if not files:
        raise InputError(f"{folder}: no *.slf, *.lat or lat.N.gz in this folder; name the files")
    jobs = {int(match[1]) for file in files if (match := re.match(r"lat\.(\d+)", file.name))}
    if jobs and (absent := set(range(1, job_count(folder) + 1)) - jobs):
        raise InputError(
            f"{folder}: has no lat.{min(absent)}.gz, though num_jobs counts that job; "
            "let the job finish, or name the files to read"
        )
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name))


def lattice_files(paths: FilePath | Iterable[FilePath]) -> list[FilePath]:
    """Return the files that these files, folders and Kaldi specifiers stand for, once each is known to be readable."""
    files: list[FilePath] = []
    for path in map(archive_path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        files += _in_folder(Path(path)) if os.path.isdir(path) else [path]
    for file in files:
        check_readable(file)
    return files


def _read(path: FilePath, builder: kaldi.Builder, encoding: str) -> Iterator[tuple[str, Lattice]]:
    name = display_name(path)
    builder.start_archive()
    with reading(path) as file:
        if _BINARY.match(file.peek()):
            yield from kaldi.read_binary(file, name, builder)
            return
        lines = numbered_lines(decode(file, name, encoding))
        first = next((pair for pair in lines if pair[1].strip() and not pair[1].lstrip().startswith("#")), None)
        if first is None:
            return
        if _SPHINX.fullmatch(first[1]):
            raise InputError(f"{name}: a lattice in Sphinx's own format; run pocketsphinx with -outlatfmt htk")
        if slf.opens_slf(first[1]):
            key = "_".join(_ENDINGS.sub("", Path(path).name, 1).split()) or "-"
            yield from slf.read(chain([first], lines), name, key, builder, encoding)
        else:
            yield from kaldi.read_text(chain([first], lines), name, builder)


def read_lattices(
    paths: FilePath | Iterable[FilePath], *, words: FilePath | None = None, encoding: str = "utf-8"
) -> Iterator[Lattice]:
    """Lattices from files or folders, one at a time. `words` is the table that turns Kaldi's numbers into words."""
    builder, places = kaldi.Builder(None if words is None else WordTable(words, encoding)), dict[str, str]()
    empty_files = []
    for path in lattice_files(paths):
        count_before = len(places)
        for place, lattice in _read(path, builder, encoding):
            if lattice.id in places:
                raise InputError(f"{place}: the id {lattice.id:.60} is also at {places[lattice.id]}; give each once")
            places[lattice.id] = place
            yield lattice
        if len(places) == count_before:
            empty_files.append(display_name(path))
    if empty_files and not places:
        raise InputError(f"{empty_files[0]}: holds no lattice; give a file of HTK's or Kaldi's")
    for name in empty_files:
        warnings.warn(f"{name} holds no lattice, and is left out", stacklevel=2)


def _file_name(key: str, taken: set[str]) -> str:
    """Return a name that is no other folder or hidden file, and that even a file system blind to case has not had."""
    escaped = re.sub(r"^\.|[^\w.-]", lambda match: f"%{ord(match[0]):02X};", key)
    stem = escaped.encode()[:_LONGEST_NAME].decode(errors="ignore")
    folded = unicodedata.normalize("NFKD", stem.casefold())
    suffix = f"~{len(taken)}" if folded in taken else ""
    taken.add(folded + suffix)
    return f"{stem}{suffix}.slf"


def _write_folder(folder: Path, lattices: Iterable[Lattice]) -> None:
    """Files take their places only when all are written, since `lattices` may still be reading, or may fail."""
    names, taken = [], set[str]()
    with writing(folder):
        folder.mkdir(exist_ok=True)
        for leftover in folder.glob(f"{_SCRATCH}*.partial"):  # of a command that was killed
            shutil.rmtree(leftover, ignore_errors=True)
        with tempfile.TemporaryDirectory(".partial", _SCRATCH, folder) as scratch:
            for lattice in lattices:
                names.append(name := _file_name(lattice.id, taken))
                note_output(folder / name)
                with creating(Path(scratch, name), like=folder / name) as file:
                    file.writelines(f"{line}\n".encode(errors="replace") for line in slf.lines(lattice))
            for name in names:
                Path(scratch, name).replace(folder / name)


def write_lattices(path: FilePath, lattices: Iterable[Lattice], *, format: str = "kaldi") -> None:
    """As one text archive of Kaldi's, or with format "slf" as a folder with a file for each."""
    require_choice("--lattice-format", format, ("kaldi", "slf"))
    if format == "kaldi":
        write_lines(archive_path(path), chain.from_iterable(map(kaldi.lines, lattices)))
    elif path == "-":
        raise OptionError("--lattice-format slf writes a file for each lattice; give --lattices-out a folder")
    else:
        _write_folder(Path(path), lattices)
