"""Notice when part of a recording is missing. FFmpeg skips what it cannot read, as a player should, and goes on."""

from __future__ import annotations

import mmap
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from manystream.runtime.errors import DataError

if TYPE_CHECKING:
    from av import AudioFrame, AudioStream, Packet
    from av.container import InputContainer

_REPAIR = "fetch it again, or keep what is left with `ffmpeg -i FILE whole.wav`"
_GLITCH_SECONDS = 0.1  # a frame or two, as are lost where MP3s were cut or joined
_PADDING_SECONDS = 0.5  # a stated length may count an encoder's padding, or a picture's last frame
_LONGEST_PAUSE_SECONDS = 3600
_FRAMING_BYTES = 512  # more than this between two packets is not the container's own
_UNKNOWN_SIZE = 0x7F00_0000  # a program that writes to a pipe states a size from here up
_UNKNOWN_FRAME_COUNT = 1 << 30  # and in an AVI, this number of frames
_MAX_WAV_CHUNKS = 1000  # before the samples
_FORMATS_WITH_LENGTH = ("aiff", "au", "nistsphere", "flac", "wv", "ape", "mov", "matroska", "avi", "flv")
_BARE_STREAMS = ("mp3", "aac")  # tags and padding lie among their frames
_FRAME_SYNC = 0xFF  # the first byte of each of those frames
_FILE_START = re.compile(
    rb"(?:RIFF|RF64)....(?:WAVE|AVI )|riff\x2e\x91|FORM....AIF[FC]|\0\0\0.ftyp|NIST_1A|caff\0\x01|FLV\x01.\0\0\0\x09"
    rb"|\x30\x26\xb2\x75\x8e\x66\xcf\x11",  # the last is ASF's
    re.DOTALL,
)
_TAG = re.compile(  # an APE tag ends as it begins, but only its header has the flags A0
    rb"ID3[\x02-\x04]\0.(?P<id3>[\0-\x7f]{4})|APETAGEX(?:....(?P<ape>....).......\xa0)?|^TAG", re.DOTALL
)


def _size_at(content: mmap.mmap, offset: int, byte_count: int = 4) -> int:
    return int.from_bytes(content[offset : offset + byte_count], "little")


def _find_wav_data_chunk(content: mmap.mmap) -> int | None:
    """Return the offset of the chunk that holds a WAV's samples, or None if it is no WAV or has no such chunk."""
    if content[:4] not in (b"RIFF", b"RF64") or content[8:12] != b"WAVE":
        return None
    offset = 12
    for _ in range(_MAX_WAV_CHUNKS):
        if content[offset : offset + 4] == b"data":
            return offset
        size = _size_at(content, offset + 4)
        offset += 8 + size + size % 2  # a name, a size, the content, and padding to an even length
    return None


def _starts_something_else(content: mmap.mmap, offset: int) -> bool:
    """Return whether a tag, another file, or a chunk with a name and a size that fits, starts at `offset`."""
    following = content[offset : offset + 32]
    is_chunk = re.match(rb"[\w ]{4}", following) and offset + _size_at(content, offset + 4) < len(content)
    return bool(is_chunk or _TAG.match(following) or _FILE_START.match(following))


def wav_outgrew_header(content: mmap.mmap) -> bool:
    """Return whether a WAV's samples go on past their stated size, as when its recorder was never closed.

    A WAV that ends before that size is refused. Any other format gives False.
    """
    chunk = _find_wav_data_chunk(content)
    if chunk is None:
        return False
    is_rf64 = content[12:16] == b"ds64"  # which keeps the size in a chunk of its own
    size = _size_at(content, 28, 8) if is_rf64 else _size_at(content, chunk + 4)
    is_size_known = is_rf64 or size < _UNKNOWN_SIZE
    end = chunk + 8 + size
    if is_size_known and end > len(content) + _FRAMING_BYTES:  # some programs count the header in
        raise DataError(f"cut short: it has {len(content):,} of its {end:,} bytes; {_REPAIR}")
    if _starts_something_else(content, end) or _starts_something_else(content, end + size % 2):
        return False
    return end + 8 < len(content)


def _tag_ends(packet: Packet) -> Iterator[int]:
    """Yield where in the file each tag ends that begins in this packet."""
    for tag in _TAG.finditer(bytes(packet)):
        if tag["id3"]:  # its size has seven bits to a byte
            size = sum(byte << (7 * index) for index, byte in enumerate(reversed(tag["id3"])))
        else:
            size = int.from_bytes(tag["ape"] or b"", "little")
        yield (packet.pos or 0) + tag.end() + size


class LossCheck:
    """Watches each packet and frame of a file, and raises a `DataError` if sound has been lost."""

    def __init__(self, container: InputContainer, stream: AudioStream, content: mmap.mmap) -> None:
        self._container = container
        self._stream = stream
        self._content = content
        self._format = container.format.name.split(",")[0]

        # Times, in seconds.
        self._tolerance = 0.001 if self._format == "flac" else _GLITCH_SECONDS  # FLAC counts its samples exactly
        self._sound_end = (container.start_time or 0) / 1e6  # when the last frame ended
        self._other_streams_end = 0.0
        self._seconds = 0.0  # of sound so far, pauses included
        self._first_loss: float | None = None

        # Offsets in the file.
        self._position = 0  # of the last packet
        self._next_position = 0  # where the next packet is expected
        self._tag_end = 0

        self._sound_bytes = 0
        self._lost_bytes = 0  # undecodable, and followed by sound
        self._pending_bytes = 0  # undecodable, since the last good frame
        self._has_skipped_bytes = False
        self._ends_inside_packet = False

    def admit(self, packet: Packet) -> bool:
        """Take note of any stream's packet, and return whether it is sound to decode."""
        size = packet.size
        position = packet.pos
        if position is not None and position != self._position:  # the packets of an Ogg page share its position
            if 0 < self._next_position < position - _FRAMING_BYTES:
                self._has_skipped_bytes = True
            self._position = position
            self._next_position = position
        self._next_position += size
        if packet.stream is not self._stream:
            if packet.pts is not None:
                end = (packet.pts + (packet.duration or 0)) * packet.time_base
                self._other_streams_end = max(self._other_streams_end, float(end))
            return False
        if size and self._format in _BARE_STREAMS and memoryview(packet)[0] != _FRAME_SYNC:
            self._note_bytes_between_frames(packet)
        if size and self._position < self._tag_end:
            return False
        self._sound_bytes += size
        self._ends_inside_packet |= packet.is_corrupt
        return True

    def _note_bytes_between_frames(self, packet: Packet) -> None:
        """Take note of a bare stream's packet that does not begin as a frame does. It holds a tag, or a hole."""
        for end in _tag_ends(packet):
            if end <= len(self._content):
                self._tag_end = max(self._tag_end, end)
        if self._position >= self._tag_end:  # the decoder passes over zeros without an error
            leading_zeros = packet.size - len(bytes(packet).lstrip(b"\0"))
            self._note_loss(leading_zeros)

    def _note_loss(self, size: int) -> None:
        self._sound_bytes -= size
        self._pending_bytes += size
        if self._first_loss is None:
            self._first_loss = self._seconds

    def note_undecodable(self, packet: Packet) -> None:
        self._note_loss(packet.size)

    def pause_before(self, frame: AudioFrame) -> float:
        """Take note of a decoded frame, and return the seconds for which nothing was recorded before it."""
        start = self._sound_end if frame.time is None else frame.time
        pause = start - self._sound_end
        if pause <= self._tolerance or self._format in _BARE_STREAMS:
            pause = 0.0
        elif self._seconds and self._is_pause_a_loss():
            raise self._damaged(self._seconds)
        elif pause > _LONGEST_PAUSE_SECONDS:
            raise DataError(f"its times jump by {pause:,.0f} s at {self._seconds:.1f} s; {_REPAIR}")
        frame_seconds = frame.samples / frame.sample_rate
        self._sound_end = start + frame_seconds
        self._seconds += pause + frame_seconds
        self._lost_bytes += self._pending_bytes
        self._pending_bytes = 0
        return pause

    def _is_pause_a_loss(self) -> bool:
        # MP4 is read by its index, so bytes between its packets mean nothing.
        has_hole = self._has_skipped_bytes and self._format != "mov"
        return has_hole or self._format in ("flac", "asf") or self._pending_bytes > 0

    def _damaged(self, seconds: float) -> DataError:
        return DataError(f"damaged at {seconds:.1f} s; {_REPAIR}")

    def _cut_short(self) -> DataError:
        return DataError(f"cut short at {self._seconds:.1f} s; {_REPAIR}")

    def _stated_seconds(self) -> float:
        """Return the length in the header, or 0. FFmpeg's guess from the size and the bit rate is not wanted."""
        stream = self._stream
        seconds = float(stream.duration * stream.time_base) if stream.duration and stream.time_base else 0.0
        stated_bytes = seconds * (stream.codec_context.bit_rate or 0) / 8
        if self._format == "mp3":  # a length that fits the file's size may be that guess
            return seconds if stated_bytes > 1.01 * len(self._content) else 0.0
        is_placeholder = stated_bytes >= 0.99 * _UNKNOWN_SIZE or stream.frames == _UNKNOWN_FRAME_COUNT
        if self._format not in _FORMATS_WITH_LENGTH or (is_placeholder and self._format in ("aiff", "au", "avi")):
            return 0.0
        return seconds or (self._container.duration or 0) / 1e6

    def _check_decoded(self) -> None:
        """Refuse a file whose undecodable bytes, at the rate of the others, would last longer than the tolerance."""
        lost_bytes = self._lost_bytes
        if self._format not in _BARE_STREAMS:  # which may end in tags or padding
            lost_bytes += self._pending_bytes
        if lost_bytes and self._format == "aac":  # after a bad frame, FFmpeg hides how far it had to search
            lost_bytes += len(self._content) - self._next_position
        if lost_bytes * self._seconds > self._tolerance * self._sound_bytes or (lost_bytes and not self._seconds):
            raise self._damaged(self._first_loss or 0)

    def _check_length(self) -> None:
        """Refuse a file that is shorter than its header says."""
        reached = max(self._seconds, self._sound_end)
        if not self._stream.duration:  # then the stated length is that of all the streams
            reached = max(reached, self._other_streams_end)
        stated = self._stated_seconds()
        allowance = self._tolerance if self._format == "flac" else _PADDING_SECONDS
        if reached < stated - allowance:
            raise DataError(f"cut short or damaged: it has {reached:.1f} of its {stated:.1f} s; {_REPAIR}")
        if self._ends_inside_packet and self._format in ("w64", "caf"):
            raise self._cut_short()

    def _check_unread_bytes(self) -> None:
        """Refuse a file in which another one follows the last packet."""
        if self._format == "avi":  # FFmpeg may stray past the size that it states
            stated_end = 8 + _size_at(self._content, 4)
            if len(self._content) < stated_end < _UNKNOWN_SIZE:
                raise self._cut_short()
            is_joined = _FILE_START.match(self._content, stated_end) is not None
        else:
            is_joined = self._position != 0 and _FILE_START.search(self._content, self._next_position) is not None
        if is_joined:
            raise DataError("is several files joined, of which only the first can be read; give each of them")

    def finish(self) -> None:
        """Make the checks that need the whole file to have been read."""
        self._check_decoded()
        self._check_length()
        self._check_unread_bytes()
