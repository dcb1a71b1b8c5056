"""Save the speech of a recording as audio. FFmpeg encodes it, through PyAV."""

import os
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from manystream.runtime.audio import AudioFile, open_audio
from manystream.runtime.errors import InputError, OptionError, OutputError
from manystream.runtime.files import FilePath
from manystream.runtime.outputs import replacing, writing
from manystream.runtime.recordings import is_audio_name, segment_id
from manystream.runtime.wording import counted
from manystream.vad.smoothing import Segment


class _Encoding(NamedTuple):
    """FFmpeg's names for a container and a codec. In a PCM codec, {} stands for the sample format."""

    container: str
    codec: str


_ENCODING_BY_SUFFIX = {
    ".wav": _Encoding("wav", "pcm_{}le"),
    ".rf64": _Encoding("wav", "pcm_{}le"),
    ".w64": _Encoding("w64", "pcm_{}le"),
    ".caf": _Encoding("caf", "pcm_{}le"),
    ".aif": _Encoding("aiff", "pcm_{}be"),
    ".aiff": _Encoding("aiff", "pcm_{}be"),
    ".au": _Encoding("au", "pcm_{}be"),
    ".flac": _Encoding("flac", "flac"),
    ".ogg": _Encoding("ogg", "libopus"),
    ".oga": _Encoding("ogg", "libopus"),
    ".opus": _Encoding("ogg", "libopus"),
    ".mp3": _Encoding("mp3", "libmp3lame"),
    ".m4a": _Encoding("ipod", "aac"),
}
_MAX_DEFAULT_LAYOUT_CHANNELS = 8  # FFmpeg has a default layout for up to so many channels


def check_target(target: FilePath) -> None:
    """Refuse the name of an audio file whose format can be read but not written."""
    if is_audio_name(target) and Path(target).suffix.lower() not in _ENCODING_BY_SUFFIX:
        suffixes = ", ".join(_ENCODING_BY_SUFFIX)
        raise OptionError(f"--cut {os.fspath(target)}: cannot write that format; end it in {suffixes}")


def _lossless_sample_format(audio: AudioFile) -> str:
    """Return the PCM sample format that keeps every bit of a lossless recording."""
    for sample_format in ("s32", "f32", "f64"):
        if audio.codec.startswith(f"pcm_{sample_format}"):
            return sample_format
    return "s24" if audio.sample_format == "s32" else "s16"  # FFmpeg decodes 24 bits into 32


def _output_rate(codec: str, input_rate: int) -> int:
    """Return the lowest rate of the codec that is not below the input's, or else its highest."""
    import av

    rates = sorted(av.Codec(codec, "w").audio_rates or [input_rate])
    return next((rate for rate in rates if rate >= input_rate), rates[-1])


def _channel_layout(channels: int) -> str:
    return f"{channels}c" if channels <= _MAX_DEFAULT_LAYOUT_CHANNELS else f"{channels} channels"


def _container_options(container: str, suffix: str) -> dict[str, str]:
    if container != "wav":
        return {}
    return {"rf64": "always" if suffix == ".rf64" else "auto"}


def _encode(blocks: Iterable[np.ndarray], audio: AudioFile, suffix: str, path: FilePath) -> None:
    """Write float64 blocks [sample, channel] to `path`, in the format that `suffix` stands for."""
    import av

    container, codec = _ENCODING_BY_SUFFIX[suffix]
    sample_format = _lossless_sample_format(audio)
    codec = codec.format(sample_format)
    layout = _channel_layout(audio.channels)
    with av.open(f"file:{path}", "w", container, container_options=_container_options(container, suffix)) as output:
        stream: Any = output.add_stream(codec, _output_rate(codec, audio.rate), layout=layout)
        if codec == "flac":
            stream.format = "s16" if sample_format == "s16" else "s32"
        output.start_encoding()
        samples_written = 0
        for block in blocks:
            interleaved = np.ascontiguousarray(block).reshape(1, -1)
            frame = av.AudioFrame.from_ndarray(interleaved, "dbl", layout)
            frame.sample_rate = audio.rate
            frame.pts = samples_written
            output.mux(stream.encode(frame))
            samples_written += len(block)
        output.mux(stream.encode(None))  # flushes the encoder


def _write(blocks: Iterable[np.ndarray], audio: AudioFile, path: FilePath) -> None:
    """Save blocks of `audio` as `path`. If that fails, an existing file is left as it was."""
    import av

    with replacing(path) as temporary:
        try:
            _encode(blocks, audio, Path(path).suffix.lower(), temporary)
        except av.FFmpegError as error:
            if isinstance(error, OSError):
                raise
            channels = counted(audio.channels, "channel")
            raise OutputError(
                f"{os.fspath(path)}: cannot hold {channels} at {audio.rate} Hz; end the name in .wav"
            ) from None


def _segment_pieces(audio: AudioFile, segments: list[Segment]) -> Iterator[tuple[Segment, np.ndarray]]:
    """Yield each segment with its samples. A segment that spans several blocks of the file comes in several pieces."""
    blocks = audio.blocks(dtype=np.float64)
    no_samples = np.zeros((0, audio.channels))
    block = no_samples
    block_start = 0
    for segment in segments:
        start = round(segment.start * audio.rate)
        end = round(segment.end * audio.rate)
        while True:
            piece = block[max(0, start - block_start) : max(0, end - block_start)]
            if len(piece):
                yield segment, piece
            if block_start + len(block) >= end:
                break
            block_start += len(block)
            block = next(blocks, no_samples)
            if not len(block):
                raise InputError("a recording became shorter while it was cut; give the command again")


def cut(name: str, path: FilePath, segments: list[Segment], target: FilePath) -> None:
    """Save the segments of the recording at `path`, whose name is `name`.

    If `target` names an audio file, they are joined in it. Otherwise it is a folder, and gets a WAV file for each.
    """
    with open_audio(path) as audio:
        pieces = _segment_pieces(audio, segments)
        if is_audio_name(target):
            _write((samples for _, samples in pieces), audio, target)
            return
        with writing(target):
            Path(target).mkdir(parents=True, exist_ok=True)
        for (start, end), pieces_of_segment in groupby(pieces, key=itemgetter(0)):
            file_name = segment_id(name.replace("/", "_"), start, end) + ".wav"
            _write((samples for _, samples in pieces_of_segment), audio, Path(target, file_name))
