"""Take one text for each utterance from the files that recognisers write: any JSON that we read, and icefall's."""

import ast
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Literal

from manystream.rescoring.collector import Collector, Hypothesis
from manystream.rescoring.fields import RECOGNISED_KEYS, REFERENCE_KEYS
from manystream.rescoring.json_lists import add_records, reference_of
from manystream.rescoring.json_records import Record, get_field, opens_json, parse_records
from manystream.rescoring.nbest import build_nbest
from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath, check_readable, display_name, read_text

Side = Literal["reference", "hypothesis"]

# The limits on a file that is held in memory.
MAX_CHARACTERS = 500_000_000
MAX_LINES = 20_000_000
_SAMPLE_LINES = 20
_COMPRESSED = ("", ".gz", ".bz2", ".xz")
_JSON_OBJECT = re.compile(r"""\s*\[?\s*\{\s*("[^"]*"\s*:|$)""")
_ICEFALL_LINE = re.compile(r"(\S+):\s+(ref|hyp|timestamp_ref|timestamp_hyp)=(.*)")
_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_STRINGS = re.compile(rf"\[(?:(?:{_STRING})(?:, )?)*+\]")


def read_whole_text(path: FilePath, encoding: str) -> str:
    """Return the whole text of a file of lists or transcripts, unless it is too large to hold."""
    blocks = []
    characters = 0
    lines = 0
    for block in read_text(path, encoding, longest_json=MAX_CHARACTERS):
        blocks.append(block)
        characters += len(block)
        lines += block.count("\n")
        if characters > MAX_CHARACTERS or lines > MAX_LINES:
            limit = f"{MAX_LINES:,} lines" if lines > MAX_LINES else f"{MAX_CHARACTERS:,} characters"
            raise InputError(f"{display_name(path)}: longer than the limit of {limit}; split it into several files")
    return "".join(blocks)


def find_files(folder: FilePath, ending: str, at_any_depth: bool = False) -> list[Path]:
    """Return a folder's files with this ending, plain or compressed, and without hidden ones."""
    endings = tuple(ending + compression for compression in _COMPRESSED)
    contents = Path(folder).rglob("*") if at_any_depth else Path(folder).glob("*")
    files = sorted(path for path in contents if path.name.lower().endswith(endings) and not path.name.startswith("."))
    for path in files:
        check_readable(path)
    return files


def _sample_lines(lines: Iterable[str]) -> list[tuple[int, str]]:
    """Return the first lines that are not blank, with their numbers."""
    filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    return list(islice(filled, _SAMPLE_LINES))


def _is_json(lines: Iterable[str], file_name: str) -> bool:
    """Return whether these lines are JSON. JSON under other text is refused, since it must not be read as words."""
    sample = _sample_lines(lines)
    if not sample:
        return False
    first_number, first_line = sample[0]
    if opens_json(first_line):
        return True
    for number, line in sample:
        if _JSON_OBJECT.match(line):
            raise InputError(
                f"{file_name}, line {first_number}: text stands above the JSON of line {number}; remove it"
            )
    return False


def _is_icefall(lines: Iterable[str]) -> bool:
    return any(_ICEFALL_LINE.match(line.strip()) for _, line in _sample_lines(lines))


def _icefall_words(text: str, location: str) -> str:
    """Return the words in what icefall's recipes print: a Python list of words or characters, or a plain string."""
    is_list = text.startswith(("['", '["', "[]", "[[")) or text == "["
    if not is_list:
        return text
    if _STRINGS.fullmatch(text):
        literals = re.findall(_STRING, text)
        with suppress(SyntaxError, ValueError):
            words = [ast.literal_eval(literal) if "\\" in literal else literal[1:-1] for literal in literals]
            return " ".join(" ".join(words).split())
    raise InputError(f"{location}: {text!r:.40} is not a whole list of words; give the file as icefall wrote it")


def _icefall_texts(lines: Iterable[str], file_name: str, side: Side) -> dict[str, str]:
    """Read a `recogs-*.txt` file, in which each utterance has an `ID: ref=` and an `ID: hyp=` line."""
    references = Collector()
    hypotheses = Collector()
    collectors = {"ref": references, "hyp": hypotheses}
    for number, line in enumerate(lines, 1):
        location = f"{file_name}, line {number}"
        if match := _ICEFALL_LINE.fullmatch(line.strip()):
            key, label, text = match.groups()
            if label in collectors:
                collectors[label].add(key, [Hypothesis(_icefall_words(text, location))], location)
        elif line.strip():
            raise InputError(f"{location}: expected 'ID: ref=[...]' or 'ID: hyp=[...]', as icefall writes; remove it")
    if unpaired := references.lists.keys() ^ hypotheses.lists.keys():
        raise InputError(f"{file_name}: {min(unpaired):.60} lacks its ref or its hyp line; give the whole file")
    return build_nbest(references if side == "reference" else hypotheses, file_name).best()


def _as_reference(record: Record) -> Record:
    """Return a record that holds only the utterance's reference."""
    # Rows may repeat an id only if they are hypotheses that each carry the reference.
    may_repeat = record.kind == "row" and get_field(record.entry, RECOGNISED_KEYS + REFERENCE_KEYS) is not None
    kind = record.kind if may_repeat or record.kind == "piece" else "list"
    return record._replace(entry=reference_of(record), kind=kind)


def _add_side(collector: Collector, records: Iterable[Record], side: Side) -> None:
    if side == "reference":
        records = map(_as_reference, records)
    add_records(collector, records, join_pieces=True)


def _first_texts(collector: Collector, file_name: str) -> dict[str, str]:
    """Return the first text of each list, with single spaces between its words."""
    if not collector.lists:
        raise InputError(f"{file_name}: holds no utterances; give a file of transcripts")
    texts = {}
    for key, hypotheses in collector.lists.items():
        texts[key] = " ".join(hypotheses[0].text.split()) if hypotheses else ""
    return texts


def recognised_texts(lines: Sequence[str], file_name: str, side: Side) -> dict[str, str] | None:
    """Return each utterance's reference or first choice, or None if the lines are neither JSON nor icefall's.

    `lines` are all the lines of a file. `file_name` gives the id where the file holds none.
    """
    if _is_json(lines, file_name):
        collector = Collector()
        _add_side(collector, parse_records("\n".join(lines), file_name), side)
        return _first_texts(collector, file_name)
    if _is_icefall(lines):
        return _icefall_texts(lines, file_name, side)
    return None


def read_json_records(path: FilePath, encoding: str) -> Iterable[Record]:
    """Return the utterances in a JSON or JSON Lines file."""
    return parse_records(read_whole_text(path, encoding), display_name(path))


def recognised_folder(folder: FilePath, encoding: str, side: Side) -> dict[str, str] | None:
    """Return the texts of a folder's JSON files, as Whisper writes one for each recording, or None if it has none."""
    files = find_files(folder, ".json")
    if not files:
        return None
    collector = Collector()
    for path in files:
        _add_side(collector, read_json_records(path, encoding), side)
    return _first_texts(collector, display_name(folder))
