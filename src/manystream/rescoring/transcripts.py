"""Read and write files with one text for each utterance: `id words...` lines, trn, CTM, subtitles and JSON."""

import os
import re
from collections.abc import Mapping, Sequence, Sized
from pathlib import Path
from typing import NamedTuple

from manystream.rescoring.fields import id_of_file
from manystream.rescoring.kaldi_tables import KeyedLine, archive_path, index_by_key, split_key
from manystream.rescoring.nbest_files import read_nbest
from manystream.rescoring.recognised import Side, find_files, read_whole_text, recognised_folder, recognised_texts
from manystream.rescoring.sclite import TrnTranscripts
from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath, display_name
from manystream.runtime.outputs import write_lines
from manystream.runtime.subtitles import is_subtitles, read_cues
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
_SAMPLE_LINES = 20
_INSPECTED_CHARACTERS = 500  # at the start of a line

_TimedWord = tuple[float | None, str]  # a start in seconds, or None for CTM's "*", and a word


class Transcript(NamedTuple):
    """The contents of a file of transcripts.

    `texts` holds them by id if the file has a format that gives ids. Otherwise it is None, and there are only the
    `lines`, which may or may not start with ids.
    """

    name: str
    texts: dict[str, str] | None
    lines: Sequence[str] = ()
    is_one_recording: bool = False  # then its id is only the file's name

    def texts_by_id(self) -> dict[str, str]:
        """Return the texts by id, taking the first word of each plain line for its id."""
        if self.texts is not None:
            return self.texts
        lines = [(number, line) for number, line in _content_lines(self.lines) if not line.startswith("# ")]
        if lines and _HEADER.fullmatch(lines[0][1]):
            del lines[0]
        return _texts_by_id([split_key(number, line) for number, line in lines], self.name)


def looks_like_id(word: str) -> bool:
    """Return whether a word has a digit, an underscore, a slash or a file's ending."""
    return _ID_MARK.search(word) is not None


def _content_lines(lines: Sequence[str]) -> list[Line]:
    """Return the stripped lines with their numbers, without blank ones and sclite's comments, which start with ;;."""
    stripped = enumerate(map(str.strip, lines), 1)
    return [(number, line) for number, line in stripped if line and not line.startswith(";;")]


def _texts_by_id(entries: list[KeyedLine], file_name: str) -> dict[str, str]:
    return {key: entry.text for key, entry in index_by_key(entries, file_name).items()}


def _is_majority(count: int, lines: Sized) -> bool:
    return 2 * count > len(lines)


def _is_trn(lines: list[Line], bracketed: list[str], file_name: str) -> bool:
    """Return whether the bracketed words that end lines are ids, and not remarks as in `talk1 thanks (applause)`."""
    if not bracketed:
        return False
    if ".trn" in Path(file_name.lower()).suffixes:
        return True
    starts_with_ids = _is_majority(sum(looks_like_id(line.split(None, 1)[0]) for _, line in lines), lines)
    ends_with_ids = _is_majority(sum(map(looks_like_id, bracketed)), lines)
    if ends_with_ids and not starts_with_ids:
        return True
    all_lines_differ = len(set(bracketed)) == len(lines)
    return all_lines_differ and (any(map(looks_like_id, bracketed)) or not starts_with_ids)


def _parse_trn(lines: list[Line], file_name: str) -> TrnTranscripts | None:
    """Return the texts of `words (id)` lines, or None if the file is not trn."""
    matches = [_TRN_ID.search(line) for _, line in lines]
    if not _is_trn(lines, [match[1] for match in matches if match], file_name):
        return None
    entries = []
    for (number, line), match in zip(lines, matches, strict=True):
        if match is None:
            raise InputError(f"{file_name}, line {number}: lacks the id that ends the other lines; add it in brackets")
        entries.append(KeyedLine(number, match[1], line[: match.start()].rstrip()))
    return TrnTranscripts(_texts_by_id(entries, file_name))


def _join_in_time_order(words: list[_TimedWord]) -> str:
    # Alternatives are marked by words with no time, and their order is not that of time.
    if all(start is not None for start, _ in words):
        words.sort(key=lambda timed_word: timed_word[0] or 0)
    return " ".join(word for _, word in words if word)


def _parse_ctm(lines: list[Line], file_name: str) -> dict[str, str] | None:
    """Return each recording's text, or None if the file is not CTM. Several channels are named as in `7654-A`."""
    matches = [_CTM_LINE.fullmatch(line) for _, line in lines]
    times = [match[0][match.start(3) : match.start(4)] for match in matches if match]
    if not _is_majority(sum("." in start_and_duration for start_and_duration in times), lines):
        return None
    recordings: dict[str, dict[str, list[_TimedWord]]] = {}
    for (number, _), match in zip(lines, matches, strict=True):
        if match is None:
            raise InputError(
                f"{file_name}, line {number}: expected 'recording channel start duration word'; correct it"
            )
        recording, channel, start, word = match.groups()
        words = recordings.setdefault(recording, {}).setdefault(channel, [])
        words.append((None if start == "*" else float(start), _CTM_MARKS.get(word, word)))
    texts = {}
    for recording, channels in recordings.items():
        for channel, words in channels.items():
            key = recording if len(channels) == 1 else f"{recording}-{channel}"
            texts[key] = _join_in_time_order(words)
    return texts


def _unsupported_format(lines: list[Line]) -> str | None:
    """Return the name of a format that the first lines show and that is not read, if there is one."""
    starts = [line[:_INSPECTED_CHARACTERS] for _, line in lines[:_SAMPLE_LINES]]
    for format_name, pattern in _OTHER_HEADERS.items():
        if starts and re.match(pattern, starts[0]):
            return format_name
    for format_name, pattern in _OTHER_LINES.items():
        if _is_majority(sum(re.match(pattern, start) is not None for start in starts), starts):
            return format_name
    return None


def _read_folder(folder: FilePath, encoding: str, side: Side) -> dict[str, str]:
    """Read a folder in which each file is one recording, with its name for an id, or else a folder of n-best lists."""
    texts = recognised_folder(folder, encoding, side)
    if texts is not None:
        return texts
    for ending in (".txt", ".srt", ".vtt"):
        if files := find_files(folder, ending):
            texts = {id_of_file(str(path)): whole_text(read_transcript(path, encoding, side)) for path in files}
            if len(texts) < len(files):
                raise InputError(f"{display_name(folder)}: two {ending} files give the same id; rename or remove one")
            return texts
    if side == "hypothesis":
        return read_nbest(folder, encoding=encoding).best()
    raise InputError(f"{display_name(folder)}: has no .json, .txt, .srt or .vtt files; give a file of {FORMATS}")


def whole_text(transcript: Transcript) -> str:
    """Return all the words of a file as one text."""
    parts = transcript.lines if transcript.texts is None else transcript.texts.values()
    return " ".join(" ".join(parts).split())


def read_transcript(path: FilePath, encoding: str, side: Side) -> Transcript:
    """Read a file or a folder in whichever format it shows. Whether plain lines start with ids is left open."""
    path = archive_path(path)
    file_name = display_name(path)
    if os.path.isdir(path):
        return Transcript(file_name, _read_folder(path, encoding, side))
    content = read_whole_text(path, encoding)
    lines = content.removesuffix("\n").split("\n") if content else []
    texts = recognised_texts(lines, file_name, side)
    if texts is not None:
        return Transcript(file_name, texts, is_one_recording=list(texts) == [id_of_file(file_name)])
    content_lines = _content_lines(lines)
    if is_subtitles([line for _, line in content_lines[:2]]):
        text = " ".join(cue.text for cue in read_cues(enumerate(lines, 1), file_name))
        return Transcript(file_name, {id_of_file(file_name): text}, is_one_recording=True)
    texts = _parse_ctm(content_lines, file_name) or _parse_trn(content_lines, file_name)
    if texts is None and (format_name := _unsupported_format(content_lines)):
        raise InputError(f"{file_name}: looks like {format_name}, which is not read; give {FORMATS}")
    return Transcript(file_name, texts, lines)


def read_transcripts(path: FilePath, *, encoding: str = "utf-8", side: Side = "reference") -> dict[str, str]:
    """Return each utterance's text by its id. Plain lines must start with their ids.

    From a file that holds both references and hypotheses, it takes those of the given `side`.
    """
    return read_transcript(path, encoding, side).texts_by_id()


def write_transcripts(path: FilePath, transcripts: Mapping[str, str]) -> None:
    """Write an `id words...` line for each utterance."""
    write_lines(path, (" ".join([key, *text.split()]) for key, text in transcripts.items()))
