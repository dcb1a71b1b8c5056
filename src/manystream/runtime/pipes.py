"""Text from a pipe or a terminal as it arrives, for commands that answer before their input ends."""

import codecs
import io
import os
import select
from collections.abc import Iterator

from manystream.runtime.errors import InputError
from manystream.runtime.files import (
    LONGEST_LINE,
    FilePath,
    _check_text,
    _naming_failure,
    check_encoding,
    codec_of,
    display_name,
    reading,
)

_BURST_BYTES = 1 << 22
_PAUSE_SECONDS = 0.002  # a writer that is quicker than this still gets large blocks


def is_pipe(path: FilePath) -> bool:
    """Say whether a read of `path` may have to wait for its writer."""
    return os.name == "posix" and not os.path.isfile(0 if path == "-" else path)


def _bursts(path: FilePath) -> Iterator[bytes]:
    """Yield whatever has been written, whenever the writer pauses. The last burst is empty."""
    with _naming_failure(display_name(path)):
        raw = io.FileIO(0 if path == "-" else path, closefd=path != "-")
    with raw, reading(path, raw) as file:
        burst = bytearray()
        while piece := file.read1(1 << 16):
            burst += piece
            if len(burst) >= _BURST_BYTES or not select.select([raw], [], [], _PAUSE_SECONDS)[0]:
                yield bytes(burst)
                burst.clear()
        if burst:
            yield bytes(burst)
        yield b""


def read_arriving(path: FilePath, encoding: str) -> Iterator[str]:
    """Yield the text that `read_text` would, without waiting for a block to fill."""
    check_encoding(encoding)
    name, line, line_length = display_name(path), 1, 0
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(codec_of(encoding))("surrogateescape"), True)
    for burst in _bursts(path):
        try:
            block = decoder.decode(burst, final=not burst)
        except UnicodeError as error:
            cause = f"not valid {encoding} text ({error})"
            raise InputError(f"{name}: {cause}; name its encoding with --encoding") from None
        _check_text(block, name, line, encoding)
        if line_length + len(block.partition("\n")[0]) > LONGEST_LINE:
            raise InputError(
                f"{name}, line {line}: longer than the limit of {LONGEST_LINE:,} characters; cut it into lines"
            )
        _, line_break, rest = block.rpartition("\n")
        line_length = len(rest) if line_break else line_length + len(rest)
        line += block.count("\n")
        yield block.replace("\ufeff", "")
