"""Find the utterances in JSON: our own forms, and those of ESPnet 1, NeMo, Vosk and Whisper."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

from manystream.rescoring.fields import ID_KEYS, TEXT_KEYS, id_of_file, id_of_path
from manystream.runtime.errors import InputError

LIST_KEYS = ("hypotheses", "hyps", "nbest", "n_best", "alternatives", "beams", "output")
FORMS = (
    'JSON is read as {"id": ..., "hypotheses": [...]}, as {"ID": [...]}, or as ESPnet, NeMo, Vosk or Whisper write it'
)
AUDIO_KEYS = ("audio_filepath", "audio_path", "audio", "file", "file_name", "path", "wav")
_VOSK_KEYS = {"text", "result", "alternatives", "partial", "partial_result", "spk", "spk_frames"}
_SPACE = re.compile(r"\s*")
_OPENING = re.compile(r"""\s*(\{\s*(["'}]|$)|\[\s*([\[\]{"']|$))""")
_HALF_CHARACTER = re.compile(r"\\u[dD][89a-fA-F]")


class Record(NamedTuple):
    """What JSON says of one utterance."""

    key: str
    entry: Any
    place: str
    kind: str  # "list"; "row" for one hypothesis of several; "espnet"; "manifest"; "piece" for a part of a recording


def opens_json(line: str) -> bool:
    """Return whether JSON starts here. Transcripts may start with `[noise]` or `{ um / uh }`, and those do not."""
    return _OPENING.match(line) is not None


def json_values(text: str, name: str) -> Iterator[tuple[Any, str]]:
    """Yield any number of JSON values that follow one another, each with its place."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = dict(pairs)
        if len(found) < len(pairs):
            repeated = next(key for key, _ in pairs if found.pop(key, found) is found)
            raise InputError(f"{name}, line {line}: the key {repeated!r:.60} comes twice in this object; keep one")
        return found

    decoder, end, line = json.JSONDecoder(object_pairs_hook=without_repeats), 0, 1
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", end, start)
        try:
            data, end = decoder.raw_decode(text, start)
            if _HALF_CHARACTER.search(text, start, end):
                json.dumps(data, ensure_ascii=False).encode()  # fails on an escape that is half of a character
        except (ValueError, RecursionError) as error:
            number, cause = getattr(error, "lineno", line), getattr(error, "msg", error)
            raise InputError(f"{name}, line {number}: not valid JSON ({cause}); repair or finish the file") from None
        yield data, f"{name}, line {line}"
        line += text.count("\n", start, end)


@lru_cache(256)
def _first_key(keys: tuple[Any, ...], names: tuple[str, ...]) -> Any:
    lowered = {str(key).lower(): key for key in keys}
    return next((lowered[name] for name in names if name in lowered), None)


def field(entry: Mapping[Any, Any], names: tuple[str, ...]) -> Any:
    """Return the value under the first of these names that the entry has, in any letter case."""
    return entry.get(_first_key(tuple(entry), names))


def _segment_texts(segments: Any) -> list[str] | None:
    if isinstance(segments, list) and all(isinstance(segment, Mapping) for segment in segments):
        texts = [segment.get("text") for segment in segments]
        return texts if all(isinstance(text, str) for text in texts) else None
    return None


def whole_transcript(data: Mapping[Any, Any]) -> str | None:
    """Return the text of a recording that Whisper, one of its relatives or vosk-transcriber wrote in segments."""
    text = data.get("text")
    if isinstance(text, str) and ("segments" in data or "chunks" in data):
        return text
    if (texts := _segment_texts(data.get("transcription"))) is not None:
        return "".join(texts)  # whisper.cpp keeps each token's leading space, and may cut inside a word
    if (texts := _segment_texts(data.get("segments"))) is not None:
        return " ".join(texts)  # WhisperX strips its segments
    if "monologues" in data and isinstance(text, list):
        return " ".join(map(str, text))
    return None


def _records(data: Any, place: str, file_id: str | None) -> Iterator[Record]:
    """`file_id` names a result that has no id of its own."""
    if isinstance(data, list | tuple) and all(isinstance(entry, Mapping) for entry in data):
        for index, entry in enumerate(data, 1):
            yield from _records(entry, f"{place}, entry {index}", file_id)
    elif not isinstance(data, Mapping):
        raise InputError(f"{place}: no utterance id; {FORMS}")
    elif isinstance(key := field(data, ID_KEYS), str | int):
        is_list = isinstance(field(data, LIST_KEYS), list | tuple)
        yield Record(str(key), data, place, "list" if is_list else "row")
    elif isinstance(audio := field(data, AUDIO_KEYS), str):
        yield Record(audio, data, place, "manifest")
    elif file_id and (text := whole_transcript(data)) is not None:
        yield Record(file_id, text, place, "list")
    elif file_id and data and data.keys() <= _VOSK_KEYS:
        if "text" in data or "alternatives" in data:  # the others are partial results
            yield Record(file_id, data, place, "piece")
    elif isinstance(field(data, LIST_KEYS + TEXT_KEYS), str | list):
        raise InputError(f"{place}: no utterance id; {FORMS}")
    else:
        is_espnet = isinstance(data.get("utts"), Mapping)
        for key, entry in (data["utts"] if is_espnet else data).items():
            yield Record(str(key), entry, f"{place}, utterance {key!s:.60}", "espnet" if is_espnet else "list")


def _with_ids(manifest: list[Record]) -> Iterator[Record]:
    """Name each entry for its audio file, with as much of the path as tells the files apart, and any offset."""
    paths = {record.key: id_of_path(record.key) for record in manifest}
    names = {audio: id_of_file(audio) for audio in paths}
    if len(set(names.values())) < len(set(paths.values())):
        folders = [path.split("/")[:-1] for path in paths.values()]
        shared = len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*folders, strict=False))))
        names = {audio: path.split("/", shared)[-1] for audio, path in paths.items()}
    for record in manifest:
        offset = record.entry.get("offset")
        suffix = f"@{offset}".removesuffix(".0") if offset else ""
        yield record._replace(key=names[record.key] + suffix)


def records(values: Iterable[tuple[Any, str]], file_id: str | None) -> Iterator[Record]:
    """Yield the utterances of one file."""
    manifest = []
    for data, place in values:
        for record in _records(data, place, file_id):
            if record.kind == "manifest":
                manifest.append(record)
            else:
                yield record
    yield from _with_ids(manifest)


def file_records(text: str, name: str) -> Iterator[Record]:
    return records(json_values(text, name), id_of_file(name))
