"""The options of transcribing and decoding. `Transcriber` and the command line both take them from here."""

from typing import Annotated, TypedDict

from manystream.runtime import options as common
from manystream.runtime.files import FilePath
from manystream.runtime.options import declarations

DEFAULT_RECOGNISER = "openai/whisper-small"


class SearchOptions(TypedDict, total=False):
    """The options that the commands `transcribe` and `decode` have in common."""

    hotwords: Annotated[FilePath, "A file of words and phrases to favour, one a line."]
    beam: Annotated[int, "Number of hypotheses that the search keeps. Default: 8 for Whisper, 64 for CTC.", 1, 100_000]
    encoding: common.Encoding
    device: common.DeviceForAnyJob
    threads: common.Threads


class TranscribeOptions(SearchOptions, total=False):
    """Keyword arguments of `Transcriber` and `transcribe`. `hotwords` may also be a list."""

    asr: Annotated[
        str,
        "The speech recogniser, a Whisper or CTC model: its name on the Hugging Face hub, or a folder. "
        f"Default: {DEFAULT_RECOGNISER}.",
    ]
    language: Annotated[str, "The language that is spoken, such as en, zh or zh-TW. Default: detected."]
    channel: common.Channel


SEARCHING = declarations(SearchOptions)
TRANSCRIBING = declarations(TranscribeOptions)
