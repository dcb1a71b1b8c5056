"""Reading audio, and the sound of video, a block at a time. FFmpeg decodes it, through PyAV."""

import math
import mmap
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, groupby
from typing import IO, Any

import numpy as np

from manystream.runtime.audio_losses import LossCheck, wav_outgrew_header
from manystream.runtime.errors import DataError, InputError
from manystream.runtime.files import FilePath, check_readable, display_name

FORMAT_NAMES = "WAV, FLAC, Ogg, MP3, M4A, AAC or video"
SUFFIXES = (
    *(".wav", ".w64", ".rf64", ".aif", ".aiff", ".aifc", ".au", ".caf", ".sph", ".flac", ".wv", ".ape"),
    *(".ogg", ".oga", ".opus", ".mp2", ".mp3", ".m4a", ".m4b", ".aac", ".ac3", ".amr", ".wma", ".mka"),
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".ogv", ".avi", ".wmv", ".flv", ".mpg", ".mpeg", ".mts"),
)
# These hold their own sound. FFmpeg's playlists and scripts, which name other files and URLs, are not among them.
_DEMUXERS = (
    "wav,w64,aiff,au,caf,nistsphere,voc,ircam,flac,wv,ape,ogg,mp3,aac,ac3,eac3,amr,"
    "mov,matroska,avi,asf,flv,mpeg,mpegts,mxf"
)
_DTYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
_MOST_BLOCK_VALUES = 1 << 22


class AudioFile:
    """An open recording. It keeps the rate and the channels that it starts with, even if later parts differ."""

    def __init__(self, container: Any, content: mmap.mmap) -> None:
        stream = container.streams.best("audio")
        if stream is None or stream.codec_context is None:
            raise DataError(f"has no sound that can be decoded; give {FORMAT_NAMES} with a sound track")
        frames = _decoded(container, stream, content)
        if (first := next(frames, None)) is None:
            raise DataError("holds no samples; record or convert it again")
        self.rate: int = first.sample_rate
        self.channels: int = first.layout.nb_channels
        self.stated_seconds: float | None = container.duration and container.duration / 1e6
        self.codec: str = stream.codec_context.name
        self.sample_format: str = first.format.packed.name  # in which it is decoded, such as "s16" or "flt"
        self._frames = _converted_like(first, chain([first], frames))

    def blocks(self, seconds: float = 8, dtype: type = np.float32) -> Iterator[np.ndarray]:
        """Yield all the samples, with a column for each channel and 1 for full scale. This can be done once."""
        import av

        size = max(1, min(int(seconds * self.rate), _MOST_BLOCK_VALUES // self.channels))
        queue = av.AudioFifo()
        for frame in self._frames:
            frame.pts = None  # or the queue insists on times without any jitter
            queue.write(frame)
            while queue.samples >= size:
                yield _as_floats(queue.read(size), dtype)
        if queue.samples:
            yield _as_floats(queue.read(), dtype)


def _as_floats(frame: Any, dtype: type) -> np.ndarray:
    if frame.format.is_planar:
        samples = frame.to_ndarray().T
    else:  # which needs no copy
        count = frame.samples * frame.layout.nb_channels
        samples = np.frombuffer(frame.planes[0], _DTYPES[frame.format.name], count).reshape(frame.samples, -1)
    if samples.dtype.kind == "f":
        with np.errstate(over="ignore"):
            return samples.astype(dtype, copy=False)
    floats: np.ndarray = np.multiply(samples, 2.0 ** (1 - frame.format.bits), dtype=dtype)
    return floats - 1 if samples.dtype.kind == "u" else floats


def _silence_like(frame: Any, seconds: float) -> Iterator[Any]:
    import av

    count = round(seconds * frame.sample_rate)
    for done in range(0, count, 4096):
        silence = av.AudioFrame(frame.format, frame.layout, min(4096, count - done))
        silence.sample_rate = frame.sample_rate
        for plane in silence.planes:
            plane.update((b"\x80" if frame.format.bits == 8 else b"\0") * plane.buffer_size)
        yield silence


def _decoder_of(stream: Any, content: mmap.mmap) -> Any:
    import av

    decoder = stream.codec_context
    if decoder.name == "flac":
        decoder.options = {"err_detect": "crccheck+explode"}
    if content[:4] == b"RIFX" and decoder.name.endswith("le"):  # FFmpeg overlooks that such a WAV is big-endian
        swapped: Any = av.CodecContext.create(decoder.name.removesuffix("le") + "be", "r")
        swapped.sample_rate, swapped.layout = decoder.sample_rate, decoder.layout
        return swapped
    return decoder


def _decoded(container: Any, stream: Any, content: mmap.mmap) -> Iterator[Any]:
    """Yield a stream's frames. Where a recorder paused, silence keeps the later times as a player shows them."""
    import av

    losses = LossCheck(container, stream, content)
    decoder = _decoder_of(stream, content)
    for packet in container.demux():
        if not losses.admit(packet):
            continue
        try:
            frames = decoder.decode(packet)
        except av.FFmpegError:
            losses.note_undecodable(packet)
            continue
        for frame in frames:
            if pause := losses.pause_before(frame):
                yield from _silence_like(frame, pause)
            yield frame
    losses.finish()


def _converted_like(first: Any, frames: Iterator[Any]) -> Iterator[Any]:
    """Joined files and broadcasts change their rate or their channels on the way."""
    import av

    def form_of(frame: Any) -> tuple[int, Any, str]:
        return frame.sample_rate, frame.layout, frame.format.name

    wanted = form_of(first)
    for form, run in groupby(frames, form_of):
        if form == wanted:
            yield from run
            continue
        resampler = av.AudioResampler(first.format, first.layout, first.sample_rate)
        for frame in chain(run, [None]):
            for converted in resampler.resample(frame):
                converted.time_base = first.time_base or converted.time_base  # the queue wants them alike
                yield converted


@contextmanager
def _seekable(path: FilePath) -> Iterator[IO[bytes]]:
    """A pipe is copied to a temporary file, since many formats keep their index at the end."""
    with ExitStack() as stack:
        try:
            file: IO[bytes] = stack.enter_context(open(0 if path == "-" else path, "rb", closefd=path != "-"))
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode) or file.tell():
                pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, file)
                file.seek(0)
        except OSError as error:
            raise DataError(
                f"cannot be read ({error.strerror}); give a file, or for a pipe a TMPDIR with room"
            ) from None
        yield file


def _open_container(file: IO[bytes], content: mmap.mmap) -> Any:
    import av

    # FFmpeg gets a descriptor and no name, so that the content alone decides the format.
    options = {"fd": str(file.fileno()), "protocol_whitelist": "fd", "format_whitelist": _DEMUXERS}
    # FFmpeg searches a WAV's packets for hidden codecs, slowly. One is enough, of a size that balances the cost of
    # that search against the cost of many small packets.
    options |= {"max_probe_packets": "1", "max_size": str(min(1 << 17, max(4096, 20 * math.isqrt(len(content)))))}
    options["ignore_length"] = str(int(wav_outgrew_header(content)))
    try:
        return av.open("fd:", container_options=options, metadata_errors="replace")
    except av.FFmpegError:
        raise DataError(f"not audio, or damaged; give a whole file of {FORMAT_NAMES}") from None


@contextmanager
def open_audio(path: FilePath) -> Iterator[AudioFile]:
    """Open a recording; "-" is standard input. A `DataError` in the body of the `with` gets the file's name."""
    import av

    check_readable(path)
    try:
        with _seekable(path) as file:
            if not os.fstat(file.fileno()).st_size:
                raise DataError(f"the file is empty; give {FORMAT_NAMES}")
            with (
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
                _open_container(file, content) as container,
            ):
                yield AudioFile(container, content)
    except DataError as error:
        raise InputError(f"{display_name(path)}: {error}") from None
    except av.FFmpegError:
        raise InputError(
            f"{display_name(path)}: damaged, or joined from unlike files; fetch it again, or give each of its parts"
        ) from None


def read_audio(path: FilePath) -> tuple[np.ndarray, int]:
    """Return a whole recording, with a column for each channel, and its rate."""
    with open_audio(path) as audio:
        return np.concatenate(list(audio.blocks())), audio.rate
