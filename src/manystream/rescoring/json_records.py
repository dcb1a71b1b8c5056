"""Find the utterances in JSON: our own formats, and those of ESPnet 1, NeMo, Vosk and Whisper."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from manystream.rescoring.fields import ID_KEYS, TEXT_KEYS, id_of_file, id_of_path
from manystream.runtime.errors import InputError

LIST_KEYS = ("hypotheses", "hyps", "nbest", "n_best", "alternatives", "beams", "output")
JSON_FORMATS = (
    'JSON is read as {"id": ..., "hypotheses": [...]}, as {"ID": [...]}, or as ESPnet, NeMo, Vosk or Whisper write it'
)
_AUDIO_KEYS = ("audio_filepath", "audio_path", "audio", "file", "file_name", "path", "wav")
_VOSK_KEYS = {"text", "result", "alternatives", "partial", "partial_result", "spk", "spk_frames"}
_NOT_SPACE = re.compile(r"\S")
_OPENING = re.compile(r"""\s*(\{\s*(["'}]|$)|\[\s*([\[\]{"']|$))""")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")

RecordKind = Literal[
    "list",  # all the hypotheses of an utterance
    "row",  # one hypothesis, which others with the same id may follow
    "espnet",  # an entry of ESPnet 1's "utts"
    "manifest",  # an entry that names its audio file and has no id
    "piece",  # Vosk's result for one part of a recording
]


class Record(NamedTuple):
    """The JSON value that describes one utterance, with that utterance's id."""

    key: str
    entry: Any
    location: str
    kind: RecordKind


def opens_json(line: str) -> bool:
    """Return whether JSON starts here. Transcripts may start with `[noise]` or `{ um / uh }`, and those do not."""
    return _OPENING.match(line) is not None


def _first_repeated_key(pairs: list[tuple[str, Any]]) -> str | None:
    seen = set()
    for key, _ in pairs:
        if key in seen:
            return key
        seen.add(key)
    return None


def _json_values(text: str, file_name: str) -> Iterator[tuple[Any, str]]:
    """Yield any number of JSON values that follow one another, each with its location."""
    line = 1
    end = 0

    def dict_without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members = dict(pairs)
        if len(members) < len(pairs):
            repeated = _first_repeated_key(pairs)
            raise InputError(f"{file_name}, line {line}: the key {repeated!r:.60} comes twice in this object; keep one")
        return members

    decoder = json.JSONDecoder(object_pairs_hook=dict_without_repeats)
    while opening := _NOT_SPACE.search(text, end):
        start = opening.start()
        line += text.count("\n", end, start)
        try:
            value, end = decoder.raw_decode(text, start)
            if _SURROGATE_ESCAPE.search(text, start, end):
                json.dumps(value, ensure_ascii=False).encode()  # fails on half of a surrogate pair
        except (ValueError, RecursionError) as error:
            bad_line = getattr(error, "lineno", line)
            cause = getattr(error, "msg", error)
            raise InputError(
                f"{file_name}, line {bad_line}: not valid JSON ({cause}); repair or finish the file"
            ) from None
        yield value, f"{file_name}, line {line}"
        line += text.count("\n", start, end)


@lru_cache(256)
def find_key(keys: tuple[Any, ...], names: tuple[str, ...]) -> Any:
    """Return the key that equals the earliest of these names in any letter case, or None."""
    by_lower_case = {str(key).lower(): key for key in keys}
    return next((by_lower_case[name] for name in names if name in by_lower_case), None)


def get_field(entry: Mapping[Any, Any], names: tuple[str, ...]) -> Any:
    """Return the value under the first of these names that the entry has, in any letter case, or None."""
    return entry.get(find_key(tuple(entry), names))


def _segment_texts(segments: object) -> list[str] | None:
    """Return the text of each segment, or None if this is not a list of segments that all have one."""
    if not isinstance(segments, list) or not all(isinstance(segment, Mapping) for segment in segments):
        return None
    texts = [segment.get("text") for segment in segments]
    return texts if all(isinstance(text, str) for text in texts) else None


def whole_transcript(result: Mapping[Any, Any]) -> str | None:
    """Return the text of a recording that Whisper, one of its relatives or vosk-transcriber wrote in segments."""
    text = result.get("text")
    if isinstance(text, str) and ("segments" in result or "chunks" in result):
        return text
    if (texts := _segment_texts(result.get("transcription"))) is not None:
        return "".join(texts)  # whisper.cpp keeps each token's leading space, and may cut inside a word
    if (texts := _segment_texts(result.get("segments"))) is not None:
        return " ".join(texts)  # WhisperX strips its segments
    if "monologues" in result and isinstance(text, list):
        return " ".join(map(str, text))
    return None


def _no_id_error(location: str) -> InputError:
    return InputError(f"{location}: no utterance id; {JSON_FORMATS}")


def _records_in(value: object, location: str, file_id: str | None) -> Iterator[Record]:
    """Yield the utterances in one JSON value. A result that has no id in it takes `file_id`."""
    if isinstance(value, list | tuple) and all(isinstance(entry, Mapping) for entry in value):
        for number, entry in enumerate(value, 1):
            yield from _records_in(entry, f"{location}, entry {number}", file_id)
    elif not isinstance(value, Mapping):
        raise _no_id_error(location)
    elif isinstance(key := get_field(value, ID_KEYS), str | int):
        is_list = isinstance(get_field(value, LIST_KEYS), list | tuple)
        yield Record(str(key), value, location, "list" if is_list else "row")
    elif isinstance(audio_path := get_field(value, _AUDIO_KEYS), str):
        yield Record(audio_path, value, location, "manifest")
    elif file_id and (text := whole_transcript(value)) is not None:
        yield Record(file_id, text, location, "list")
    elif file_id and value and value.keys() <= _VOSK_KEYS:
        if "text" in value or "alternatives" in value:  # the others are partial results
            yield Record(file_id, value, location, "piece")
    elif isinstance(get_field(value, LIST_KEYS + TEXT_KEYS), str | list):
        raise _no_id_error(location)
    elif isinstance(value.get("utts"), Mapping):
        yield from _records_by_id(value["utts"], location, "espnet")
    else:
        yield from _records_by_id(value, location, "list")


def _records_by_id(entries: Mapping[Any, Any], location: str, kind: RecordKind) -> Iterator[Record]:
    for key, entry in entries.items():
        yield Record(str(key), entry, f"{location}, utterance {key!s:.60}", kind)


def _count_shared_folders(paths: Iterable[str]) -> int:
    """Return how many leading folders all these paths have in common."""
    count = 0
    for folders in zip(*(path.split("/")[:-1] for path in paths), strict=False):
        if len(set(folders)) > 1:
            break
        count += 1
    return count


def _with_audio_ids(manifest: Sequence[Record]) -> Iterator[Record]:
    """Name each entry for its audio file, with as much of the path as tells the files apart, and any offset."""
    paths = {record.key: id_of_path(record.key) for record in manifest}
    ids = {audio: id_of_file(audio) for audio in paths}
    if len(set(ids.values())) < len(set(paths.values())):
        shared = _count_shared_folders(paths.values())
        ids = {audio: path.split("/", shared)[-1] for audio, path in paths.items()}
    for record in manifest:
        offset = record.entry.get("offset")
        suffix = f"@{offset}".removesuffix(".0") if offset else ""
        yield record._replace(key=ids[record.key] + suffix)


def find_records(values: Iterable[tuple[Any, str]], file_id: str | None) -> Iterator[Record]:
    """Yield the utterances in the JSON values of one file. Each value comes with its location."""
    manifest = []  # its ids depend on all its paths, so its entries come last
    for value, location in values:
        for record in _records_in(value, location, file_id):
            if record.kind == "manifest":
                manifest.append(record)
            else:
                yield record
    yield from _with_audio_ids(manifest)


def parse_records(text: str, file_name: str) -> Iterator[Record]:
    """Yield the utterances in the text of a JSON or JSON Lines file."""
    return find_records(_json_values(text, file_name), id_of_file(file_name))
