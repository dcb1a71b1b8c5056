"""Take one text for each utterance from a recogniser's own files: JSON of any form that we read, and icefall's."""

import ast
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Literal

from manystream.rescoring.fields import RECOGNISED_KEYS, REFERENCE_KEYS
from manystream.rescoring.json_lists import add_records, reference_of
from manystream.rescoring.json_records import Record, field, file_records, opens_json
from manystream.rescoring.nbest import Collector, Hypothesis
from manystream.runtime.errors import InputError
from manystream.runtime.files import (
    FilePath,
    check_readable,
    display_name,
    read_text,
)

Side = Literal["reference", "hypothesis"]
MOST_CHARACTERS, MOST_LINES = 500_000_000, 20_000_000  # of a file that is held in memory
_FIRST_LINES = 20
_COMPRESSED = ("", ".gz", ".bz2", ".xz")
_JSON_OBJECT = re.compile(r"""\s*\[?\s*\{\s*("[^"]*"\s*:|$)""")
_ICEFALL_LINE = re.compile(r"(\S+):\s+(ref|hyp|timestamp_ref|timestamp_hyp)=(.*)")
_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_STRINGS = re.compile(rf"\[(?:(?:{_STRING})(?:, )?)*+\]")


def held_text(path: FilePath, encoding: str) -> str:
    """Return the whole text of a file of lists or transcripts."""
    blocks, name = list[str](), display_name(path)
    characters = lines = 0
    for block in read_text(path, encoding, longest_json=MOST_CHARACTERS):
        blocks.append(block)
        characters += len(block)
        lines += block.count("\n")
        if characters > MOST_CHARACTERS or lines > MOST_LINES:
            limit = f"{MOST_LINES:,} lines" if lines > MOST_LINES else f"{MOST_CHARACTERS:,} characters"
            raise InputError(f"{name}: longer than the limit of {limit}; split it into several files")
    return "".join(blocks)


def files_ending(folder: FilePath, ending: str, at_any_depth: bool = False) -> list[Path]:
    """Return a folder's files with this ending, plain or compressed, and without hidden ones."""
    endings = tuple(ending + compression for compression in _COMPRESSED)
    inside = Path(folder).rglob("*") if at_any_depth else Path(folder).glob("*")
    files = sorted(path for path in inside if path.name.lower().endswith(endings) and not path.name.startswith("."))
    for path in files:
        check_readable(path)
    return files


def _first_filled(lines: Iterable[str]) -> list[tuple[int, str]]:
    return list(islice(((number, line) for number, line in enumerate(lines, 1) if line.strip()), _FIRST_LINES))


def _is_json(lines: Iterable[str], name: str) -> bool:
    """Return whether these lines are JSON. JSON under other text is refused, since it must not be read as words."""
    first = _first_filled(lines)
    if first and opens_json(first[0][1]):
        return True
    if numbers := [number for number, line in first if _JSON_OBJECT.match(line)]:
        raise InputError(f"{name}, line {first[0][0]}: text stands above the JSON of line {numbers[0]}; remove it")
    return False


def _is_icefall(lines: Iterable[str]) -> bool:
    return any(_ICEFALL_LINE.match(line.strip()) for _, line in _first_filled(lines))


def _icefall_words(text: str, place: str) -> str:
    """Recipes print a Python list of words or characters, or else a plain string."""
    if not text.startswith(("['", '["', "[]", "[[")) and text != "[":
        return text
    try:
        if _STRINGS.fullmatch(text):
            words = [ast.literal_eval(word) if "\\" in word else word[1:-1] for word in re.findall(_STRING, text)]
            return " ".join(" ".join(words).split())
    except (SyntaxError, ValueError):
        pass
    raise InputError(f"{place}: {text!r:.40} is not a whole list of words; give the file as icefall wrote it")


def _icefall_texts(lines: Iterable[str], name: str, side: Side) -> dict[str, str]:
    """Read a `recogs-*.txt` file, in which each utterance has an `ID: ref=` and an `ID: hyp=` line."""
    found = {"ref": Collector(), "hyp": Collector()}
    for number, line in enumerate(lines, 1):
        place = f"{name}, line {number}"
        if match := _ICEFALL_LINE.fullmatch(line.strip()):
            if match[2] in found:
                found[match[2]].add(match[1], [Hypothesis(_icefall_words(match[3], place))], place)
        elif line.strip():
            raise InputError(f"{place}: expected 'ID: ref=[...]' or 'ID: hyp=[...]', as icefall writes; remove it")
    if unpaired := found["ref"].lists.keys() ^ found["hyp"].lists.keys():
        raise InputError(f"{name}: {min(unpaired):.60} lacks its ref or its hyp line; give the whole file")
    return found["ref" if side == "reference" else "hyp"].finish(name).best()


def _as_reference(record: Record) -> Record:
    """Rows may repeat an id only if they are hypotheses that each carry the reference."""
    may_repeat = record.kind == "row" and field(record.entry, RECOGNISED_KEYS + REFERENCE_KEYS) is not None
    kind = record.kind if may_repeat or record.kind == "piece" else "list"
    return record._replace(entry=reference_of(record), kind=kind)


def _add_texts(collector: Collector, found: Iterable[Record], side: Side) -> None:
    add_records(collector, map(_as_reference, found) if side == "reference" else found, join_pieces=True)


def _first_texts(collector: Collector, name: str) -> dict[str, str]:
    if not collector.lists:
        raise InputError(f"{name}: holds no utterances; give a file of transcripts")
    return {key: " ".join(own[0].text.split()) if own else "" for key, own in collector.lists.items()}


def recognised_texts(lines: Sequence[str], name: str, side: Side) -> dict[str, str] | None:
    """Return each utterance's reference or first choice, or None if the lines are neither JSON nor icefall's.

    `lines` are all the lines of a file, and `name` is its path, which gives the id where the file holds none.
    """
    if _is_json(lines, name):
        collector = Collector()
        _add_texts(collector, file_records("\n".join(lines), name), side)
        return _first_texts(collector, name)
    return _icefall_texts(lines, name, side) if _is_icefall(lines) else None


def json_file_records(path: FilePath, encoding: str) -> Iterable[Record]:
    return file_records(held_text(path, encoding), display_name(path))


def recognised_folder(folder: FilePath, encoding: str, side: Side) -> dict[str, str] | None:
    """Return the texts of a folder's JSON files, as Whisper writes one for each recording, or None if it has none."""
    collector, files = Collector(), files_ending(folder, ".json")
    for path in files:
        _add_texts(collector, json_file_records(path, encoding), side)
    return _first_texts(collector, display_name(folder)) if files else None
