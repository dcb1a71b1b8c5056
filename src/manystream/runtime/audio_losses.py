"""Notice when part of a recording is missing. FFmpeg skips what it cannot read, as a player should, and goes on."""

import mmap
import re
from collections.abc import Iterator
from typing import Any

from manystream.runtime.errors import DataError

_REPAIR = "fetch it again, or keep what is left with `ffmpeg -i FILE whole.wav`"
_GLITCH_SECONDS = 0.1  # a frame or two, as are lost where MP3s were cut or joined
_PADDING_SECONDS = 0.5  # a stated length may count an encoder's padding, or a picture's last frame
_LONGEST_PAUSE_SECONDS = 3600
_FRAMING_BYTES = 512  # more than this between two packets is not the container's own
_UNKNOWN_SIZE = 0x7F00_0000  # a program that writes to a pipe states a size from here up
_STATING_A_LENGTH = ("aiff", "au", "nistsphere", "flac", "wv", "ape", "mov", "matroska", "avi", "flv")
_BARE_STREAMS = ("mp3", "aac")  # tags and padding lie among their frames
_FILE_START = re.compile(
    rb"(?:RIFF|RF64)....(?:WAVE|AVI )|riff\x2e\x91|FORM....AIF[FC]|\0\0\0.ftyp|NIST_1A|caff\0\x01|FLV\x01.\0\0\0\x09"
    rb"|\x30\x26\xb2\x75\x8e\x66\xcf\x11",  # the last is ASF's
    re.DOTALL,
)
_TAG = re.compile(  # an APE tag ends as it begins, but only its header has the flags A0
    rb"ID3[\x02-\x04]\0.(?P<id3>[\0-\x7f]{4})|APETAGEX(?:....(?P<ape>....).......\xa0)?|^TAG", re.DOTALL
)


def _size_at(content: mmap.mmap, offset: int, width: int = 4) -> int:
    return int.from_bytes(content[offset : offset + width], "little")


def wav_outgrew_header(content: mmap.mmap) -> bool:
    """Say whether a WAV's samples go on past their stated size, as when its recorder was never closed.

    A WAV that ends before that size is refused. Any other format gives False.
    """
    if content[:4] not in (b"RIFF", b"RF64") or content[8:12] != b"WAVE":
        return False
    chunk = 12
    for _ in range(1000):
        size = _size_at(content, chunk + 4)
        if content[chunk : chunk + 4] == b"data":
            break
        chunk += 8 + size + size % 2
    else:
        return False
    is_stated = size < _UNKNOWN_SIZE
    if content[12:16] == b"ds64":  # RF64 keeps the size here
        size, is_stated = _size_at(content, 28, 8), True
    end = chunk + 8 + size
    if is_stated and end > len(content) + _FRAMING_BYTES:  # some programs count the header in
        raise DataError(f"cut short: it has {len(content):,} of its {end:,} bytes; {_REPAIR}")
    # What follows whole samples is a tag, another file, or a chunk with a name and a size that fits.
    for after in (end, end + size % 2):
        following = content[after : after + 32]
        is_chunk = re.match(rb"[\w ]{4}", following) and after + _size_at(content, after + 4) < len(content)
        if is_chunk or _TAG.match(following) or _FILE_START.match(following):
            return False
    return end + 8 < len(content)


def _tag_ends(packet: Any) -> Iterator[int]:
    """Yield where in the file each tag ends that begins in this packet."""
    for tag in _TAG.finditer(bytes(packet)):
        if tag["id3"]:  # seven bits to a byte
            size = sum(byte << 7 * place for place, byte in enumerate(reversed(tag["id3"])))
        else:
            size = int.from_bytes(tag["ape"] or b"", "little")
        yield (packet.pos or 0) + tag.end() + size


class LossCheck:
    """It is shown each packet and frame of a file, and raises a `DataError` if sound has been lost."""

    def __init__(self, container: Any, stream: Any, content: mmap.mmap) -> None:
        self._container, self._stream, self._content = container, stream, content
        self._format = container.format.name.split(",")[0]
        self._tolerance = 0.001 if self._format == "flac" else _GLITCH_SECONDS  # FLAC counts its samples exactly
        self._sound_end = (container.start_time or 0) / 1e6  # the time at which the last frame ended
        self._packets_end = 0.0  # the latest time of any stream
        self._seconds = 0.0  # of sound so far
        self._position = self._next_position = self._tag_end = 0  # in bytes
        self._sound_bytes = self._lost_bytes = self._pending_bytes = 0
        self._first_loss: float | None = None
        self._has_skipped_bytes = self._ends_inside_packet = False

    def admit(self, packet: Any) -> bool:
        """Take note of any stream's packet, and say whether it is sound to decode."""
        size, position = packet.size, packet.pos
        if position is not None and position != self._position:  # the packets of an Ogg page share its position
            self._has_skipped_bytes |= 0 < self._next_position < position - _FRAMING_BYTES
            self._position = self._next_position = position
        self._next_position += size
        if packet.stream is not self._stream:
            if packet.pts is not None:
                end = (packet.pts + (packet.duration or 0)) * packet.time_base
                self._packets_end = max(self._packets_end, float(end))
            return False
        if size and self._format in _BARE_STREAMS and memoryview(packet)[0] != 0xFF:  # with which each frame begins
            self._tag_end = max([self._tag_end, *(end for end in _tag_ends(packet) if end <= len(self._content))])
            if self._position >= self._tag_end:  # the decoder passes over zeros without a word
                self._note_loss(size - len(bytes(packet).lstrip(b"\0")))
        if size and self._position < self._tag_end:
            return False
        self._sound_bytes += size
        self._ends_inside_packet |= packet.is_corrupt
        return True

    def _note_loss(self, size: int) -> None:
        self._sound_bytes -= size
        self._pending_bytes += size
        if self._first_loss is None:
            self._first_loss = self._seconds

    def note_undecodable(self, packet: Any) -> None:
        self._note_loss(packet.size)

    def pause_before(self, frame: Any) -> float:
        """Return the seconds for which nothing was recorded before this frame."""
        start = self._sound_end if frame.time is None else frame.time
        pause = start - self._sound_end
        if pause <= self._tolerance or self._format in _BARE_STREAMS:
            pause = 0.0
        elif self._seconds and self._is_pause_a_loss():
            raise self._damaged(self._seconds)
        elif pause > _LONGEST_PAUSE_SECONDS:
            raise DataError(f"its times jump by {pause:,.0f} s at {self._seconds:.1f} s; {_REPAIR}")
        length = frame.samples / frame.sample_rate
        self._sound_end = start + length
        self._seconds += pause + length
        self._lost_bytes += self._pending_bytes
        self._pending_bytes = 0
        return pause

    def _is_pause_a_loss(self) -> bool:
        # MP4 is read by its index, so bytes between its packets mean nothing.
        has_hole = self._has_skipped_bytes and self._format != "mov"
        return has_hole or self._format in ("flac", "asf") or self._pending_bytes > 0

    def _damaged(self, seconds: float) -> DataError:
        return DataError(f"damaged at {seconds:.1f} s; {_REPAIR}")

    def _stated_seconds(self) -> float:
        """Return the length in the header, or 0. FFmpeg's guess from the size and the bit rate is not wanted."""
        stream = self._stream
        seconds = float(stream.duration * stream.time_base) if stream.duration else 0.0
        stated_bytes = seconds * (stream.codec_context.bit_rate or 0) / 8
        if self._format == "mp3":
            return seconds if stated_bytes > 1.01 * len(self._content) else 0.0
        is_placeholder = stated_bytes >= 0.99 * _UNKNOWN_SIZE or stream.frames == 1 << 30
        if self._format not in _STATING_A_LENGTH or (is_placeholder and self._format in ("aiff", "au", "avi")):
            return 0.0
        return seconds or (self._container.duration or 0) / 1e6

    def _check_decoded(self) -> None:
        lost_bytes = self._lost_bytes + (0 if self._format in _BARE_STREAMS else self._pending_bytes)
        if lost_bytes and self._format == "aac":  # after a bad frame, FFmpeg hides how far it had to search
            lost_bytes += len(self._content) - self._next_position
        if lost_bytes * self._seconds > self._tolerance * self._sound_bytes or (lost_bytes and not self._seconds):
            raise self._damaged(self._first_loss or 0)

    def _check_length(self) -> None:
        reached = max(self._seconds, self._sound_end, 0 if self._stream.duration else self._packets_end)
        stated = self._stated_seconds()
        if reached < stated - (self._tolerance if self._format == "flac" else _PADDING_SECONDS):
            raise DataError(f"cut short or damaged: it has {reached:.1f} of its {stated:.1f} s; {_REPAIR}")
        if self._ends_inside_packet and self._format in ("w64", "caf"):
            raise DataError(f"cut short at {self._seconds:.1f} s; {_REPAIR}")

    def _check_unread_bytes(self) -> None:
        next_file = self._position and _FILE_START.search(self._content, self._next_position)
        if self._format == "avi":  # FFmpeg may stray past the size that it states
            end = 8 + _size_at(self._content, 4)
            next_file = _FILE_START.match(self._content, end)
            if len(self._content) < end < _UNKNOWN_SIZE:
                raise DataError(f"cut short at {self._seconds:.1f} s; {_REPAIR}")
        if next_file:
            raise DataError("is several files joined, of which only the first can be read; give each of them")

    def finish(self) -> None:
        self._check_decoded()
        self._check_length()
        self._check_unread_bytes()
