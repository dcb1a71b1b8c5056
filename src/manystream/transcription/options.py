"""Every option, declared once: type, help text and range feed both `Transcriber` and the command line."""

from typing import Annotated, Literal, TypedDict

from manystream.runtime.files import FilePath
from manystream.runtime.options import declarations

DEFAULT_RECOGNISER = "openai/whisper-small"


class SearchOptions(TypedDict, total=False):
    hotwords: Annotated[FilePath, "Words and phrases to favour, one a line."]
    beam: Annotated[int, "Texts that the search keeps. Default: 8 for Whisper, 64 for CTC.", 1, 100_000]
    encoding: Annotated[str, "Encoding of the text files. Default: utf-8."]
    device: Annotated[Literal["auto", "cpu", "cuda"], "Default: auto, a GPU if there is one."]
    threads: Annotated[int, "CPU threads. Default: the cores, up to 16.", 1, 1024]


class TranscribeOptions(SearchOptions, total=False):
    """Keyword arguments of `Transcriber` and `transcribe`. `hotwords` may also be a list."""

    asr: Annotated[str, f"A Whisper or CTC model: its name on the hub, or a folder. Default: {DEFAULT_RECOGNISER}."]
    language: Annotated[str, "The speech's language, such as en, zh or zh-TW. Default: told from the speech."]
    channel: Annotated[int, "Listen to this channel alone, counting from 1. Default: their mean.", 1, 1024]


SEARCHING, TRANSCRIBING = declarations(SearchOptions), declarations(TranscribeOptions)
