"""Files that hold one text for each utterance: `id words...` lines, trn, CTM, subtitles and recognisers' own."""

import os
import re
from collections.abc import Mapping, Sequence, Sized
from pathlib import Path
from typing import NamedTuple

from manystream.rescoring.fields import id_of_file
from manystream.rescoring.kaldi_tables import Keyed, archive_path, by_key, keyed
from manystream.rescoring.nbest_files import read_nbest
from manystream.rescoring.recognised import (
    Side,
    files_ending,
    held_text,
    recognised_folder,
    recognised_texts,
)
from manystream.rescoring.sclite import TrnTranscripts
from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath, display_name
from manystream.runtime.outputs import write_lines
from manystream.runtime.subtitles import cues, is_subtitles
from manystream.runtime.tables import Line

FORMATS = "lines of 'id words...' or of words alone, trn, CTM, SRT, VTT, or a recogniser's JSON"

_NUMBER = r"\d+(?:\.\d+)?"
_ID_MARK = re.compile(r"[\d_/]|\.[a-zA-Z]{3,4}$")
_TRN_ID = re.compile(r"\(([^()\s]+)(?: +-?\d+)?\)$")  # pocketsphinx puts the score after the id
_CTM_LINE = re.compile(
    rf"(\S+)\s+(\S+)\s+({_NUMBER}|\*)\s+(?:-?{_NUMBER}|\*)\s+(\S+)"  # recording, channel, start, duration and word
    r"(?:\s+(?:[-+.\de]+|NA)(?:\s+\S+){0,2})?"  # perhaps a confidence, and then a type and a speaker
)
_CTM_MARKS = {"<ALT_BEGIN>": "{", "<ALT>": "/", "<ALT_END>": "}", "<eps>": ""}
_HEADER = re.compile(r"(?i)(id|key|utt(erance)?([_-]?id)?)\s+(text|words|sentence|transcript(ion)?)")
# Formats that are not read, by their first line or else by most of their lines.
_OTHER_HEADERS = {"a TextGrid": "File type = ", "XML": r"<\?xml|<!DOCTYPE", "a table with times": "start\tend\t"}
_OTHER_LINES = {
    "STM": r"\S+\s+\S+\s+\S+\s+\d+\.\d+\s+\d+\.\d+(\s|$)",
    "RTTM": rf"(SPEAKER|LEXEME|SPKR-INFO)\s+\S+\s+\d+\s+({_NUMBER}|<NA>)",
    "a log with times": r"\[[\d:.]+ --> ",
    "a table with times": r"(\S+\s+){0,2}\d+\.\d+\s+\d+\.\d+\s",
    "a table": r'(?a)"?(?=[\w./-]*[\d_])[\w./-]+"?[,;|][^\s\d]|(?=.* )[^\t]*\t[^\t]+\t|(id|file\w*|path)[,;|]\w+',
}


class Transcript(NamedTuple):
    """A file's texts by id, or if it shows no format its `lines`, which may or may not start with ids."""

    name: str
    texts: dict[str, str] | None
    lines: Sequence[str] = ()
    is_one_recording: bool = False  # then its id is only the file's name

    def keyed(self) -> dict[str, str]:
        if self.texts is not None:
            return self.texts
        filled = [(number, line) for number, line in _filled(self.lines) if not line.startswith("# ")]
        if filled and _HEADER.fullmatch(filled[0][1]):
            del filled[0]
        return _texts([keyed(number, line) for number, line in filled], self.name)


def looks_like_id(word: str) -> bool:
    return _ID_MARK.search(word) is not None


def _filled(lines: Sequence[str]) -> list[Line]:
    """Lines that start with ;; are comments in sclite's formats."""
    stripped = enumerate(map(str.strip, lines), 1)
    return [(number, line) for number, line in stripped if line and not line.startswith(";;")]


def _texts(entries: list[Keyed], name: str) -> dict[str, str]:
    return {key: entry.text for key, entry in by_key(entries, name).items()}


def _is_most(count: int, lines: Sized) -> bool:
    return 2 * count > len(lines)


def _trn_texts(lines: list[Line], name: str) -> TrnTranscripts | None:
    """Return None if the words in brackets are more likely remarks, as in `talk1 thank you (applause)`."""
    matches = [_TRN_ID.search(line) for _, line in lines]
    ids = [match[1] for match in matches if match]
    starts_with_ids = _is_most(sum(looks_like_id(line.split(None, 1)[0]) for _, line in lines), lines)
    ends_with_ids = _is_most(sum(map(looks_like_id, ids)), lines)
    is_certain = ".trn" in Path(name.lower()).suffixes or (ends_with_ids and not starts_with_ids)
    is_likely = len(set(ids)) == len(lines) and (any(map(looks_like_id, ids)) or not starts_with_ids)
    if not (ids and (is_certain or is_likely)):
        return None
    entries = []
    for (number, line), match in zip(lines, matches, strict=True):
        if match is None:
            raise InputError(f"{name}, line {number}: lacks the id that ends the other lines; add it in brackets")
        entries.append(Keyed(number, match[1], line[: match.start()].rstrip()))
    return TrnTranscripts(_texts(entries, name))


def _ctm_texts(lines: list[Line], name: str) -> dict[str, str] | None:
    """A recording's words go in order of time. With several channels, each is an utterance, named as in `7654-A`."""
    matches = [_CTM_LINE.fullmatch(line) for _, line in lines]
    times = [match[0][match.start(3) : match.start(4)] for match in matches if match]
    if not _is_most(sum("." in start_and_duration for start_and_duration in times), lines):
        return None
    recordings: dict[str, dict[str, list[tuple[float | None, str]]]] = {}
    for (number, _), match in zip(lines, matches, strict=True):
        if match is None:
            raise InputError(f"{name}, line {number}: expected 'recording channel start duration word'; correct it")
        recording, channel, start, word = match.groups()
        words = recordings.setdefault(recording, {}).setdefault(channel, [])
        words.append((None if start == "*" else float(start), _CTM_MARKS.get(word, word)))
    texts = {}
    for recording, channels in recordings.items():
        for channel, words in channels.items():
            if all(start is not None for start, _ in words):  # the order of alternatives is not that of time
                words.sort(key=lambda timed: timed[0] or 0)
            key = recording if len(channels) == 1 else f"{recording}-{channel}"
            texts[key] = " ".join(word for _, word in words if word)
    return texts


def _refuse_other_formats(lines: list[Line], name: str) -> None:
    starts = [line[:500] for _, line in lines[:20]]
    kinds = [kind for kind, pattern in _OTHER_HEADERS.items() if starts and re.match(pattern, starts[0])]
    for kind, pattern in _OTHER_LINES.items():
        if _is_most(sum(re.match(pattern, start) is not None for start in starts), starts):
            kinds.append(kind)
    if kinds:
        raise InputError(f"{name}: looks like {kinds[0]}, which is not read; give {FORMATS}")


def _folder_texts(folder: FilePath, encoding: str, side: Side) -> dict[str, str]:
    """Each file is one recording, with its name for an id."""
    if (texts := recognised_folder(folder, encoding, side)) is not None:
        return texts
    for ending in (".txt", ".srt", ".vtt"):
        if files := files_ending(folder, ending):
            texts = {id_of_file(str(path)): whole_text(read_transcript(path, encoding, side)) for path in files}
            if len(texts) < len(files):
                raise InputError(f"{display_name(folder)}: two {ending} files give the same id; rename or remove one")
            return texts
    if side == "hypothesis":
        return read_nbest(folder, encoding=encoding).best()
    raise InputError(f"{display_name(folder)}: has no .json, .txt, .srt or .vtt files; give a file of {FORMATS}")


def whole_text(transcript: Transcript) -> str:
    parts = transcript.lines if transcript.texts is None else transcript.texts.values()
    return " ".join(" ".join(parts).split())


def read_transcript(path: FilePath, encoding: str, side: Side) -> Transcript:
    path = archive_path(path)
    name = display_name(path)
    if os.path.isdir(path):
        return Transcript(name, _folder_texts(path, encoding, side))
    content = held_text(path, encoding)
    lines = content.removesuffix("\n").split("\n") if content else []
    if (texts := recognised_texts(lines, name, side)) is not None:
        return Transcript(name, texts, is_one_recording=list(texts) == [id_of_file(name)])
    filled = _filled(lines)
    if is_subtitles([line for _, line in filled[:2]]):
        text = " ".join(cue.text for cue in cues(enumerate(lines, 1), name))
        return Transcript(name, {id_of_file(name): text}, is_one_recording=True)
    texts = _ctm_texts(filled, name) or _trn_texts(filled, name)
    if texts is None:
        _refuse_other_formats(filled, name)
    return Transcript(name, texts, lines)


def read_transcripts(path: FilePath, *, encoding: str = "utf-8", side: Side = "reference") -> dict[str, str]:
    """Return each utterance's text by its id. Plain lines must start with their ids.

    From a file that holds both references and hypotheses, it takes those of the given `side`.
    """
    return read_transcript(path, encoding, side).keyed()


def write_transcripts(path: FilePath, transcripts: Mapping[str, str]) -> None:
    write_lines(path, (" ".join([key, *text.split()]) for key, text in transcripts.items()))
