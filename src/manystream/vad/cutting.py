"""Save the speech of a recording as audio. FFmpeg encodes it, through PyAV."""

import os
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from manystream.runtime.audio import AudioFile, open_audio
from manystream.runtime.errors import InputError, OptionError, OutputError
from manystream.runtime.files import FilePath
from manystream.runtime.outputs import replacing, writing
from manystream.vad.recordings import is_audio_name
from manystream.vad.smoothing import Segment

_ENCODINGS = {  # by ending: FFmpeg's container and codec. "le" and "be" are plain samples in that byte order
    ".wav": ("wav", "le"),
    ".rf64": ("wav", "le"),
    ".w64": ("w64", "le"),
    ".caf": ("caf", "le"),
    ".aif": ("aiff", "be"),
    ".aiff": ("aiff", "be"),
    ".au": ("au", "be"),
    ".flac": ("flac", "flac"),
    ".ogg": ("ogg", "libopus"),
    ".oga": ("ogg", "libopus"),
    ".opus": ("ogg", "libopus"),
    ".mp3": ("mp3", "libmp3lame"),
    ".m4a": ("ipod", "aac"),
}


def check_target(target: FilePath) -> None:
    if is_audio_name(target) and Path(target).suffix.lower() not in _ENCODINGS:
        raise OptionError(f"--cut {os.fspath(target)}: cannot write that format; end it in {', '.join(_ENCODINGS)}")


def _sample_type(audio: AudioFile) -> str:
    """Return the type of plain samples that keeps every bit of a lossless recording."""
    if audio.codec.startswith(("pcm_s32", "pcm_f32", "pcm_f64")):
        return audio.codec[4:7]
    return "s24" if audio.sample_format == "s32" else "s16"


def _write(blocks: Iterable[np.ndarray], audio: AudioFile, path: FilePath) -> None:
    import av

    ending = Path(path).suffix.lower()
    container, codec = _ENCODINGS[ending]
    codec = f"pcm_{_sample_type(audio)}{codec}" if codec in ("le", "be") else codec
    rates = sorted(av.Codec(codec, "w").audio_rates or [audio.rate])
    rate = next((rate for rate in rates if rate >= audio.rate), rates[-1])
    layout = f"{audio.channels}c" if audio.channels <= 8 else f"{audio.channels} channels"
    options = {"rf64": "always" if ending == ".rf64" else "auto"} if container == "wav" else {}
    with replacing(path) as temporary:
        try:
            with av.open(f"file:{temporary}", "w", container, container_options=options) as output:
                stream: Any = output.add_stream(codec, rate, layout=layout)
                if codec == "flac":
                    stream.format = "s16" if _sample_type(audio) == "s16" else "s32"
                output.start_encoding()
                written = 0
                for block in blocks:
                    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(block).reshape(1, -1), "dbl", layout)
                    frame.sample_rate = audio.rate
                    frame.pts = written
                    written += len(block)
                    output.mux(stream.encode(frame))
                output.mux(stream.encode(None))
        except av.FFmpegError as error:
            if isinstance(error, OSError):
                raise
            raise OutputError(
                f"{os.fspath(path)}: cannot hold {audio.channels} channels at {audio.rate} Hz; end the name in .wav"
            ) from None


def _pieces(audio: AudioFile, segments: list[Segment]) -> Iterator[tuple[Segment, np.ndarray]]:
    """Yield the samples of each segment in turn, in one piece or several."""
    blocks = audio.blocks(dtype=np.float64)
    block = np.zeros((0, audio.channels))
    block_start = 0
    for segment in segments:
        first, last = round(segment.start * audio.rate), round(segment.end * audio.rate)
        while True:
            if len(piece := block[max(0, first - block_start) : max(0, last - block_start)]):
                yield segment, piece
            if block_start + len(block) >= last:
                break
            block_start += len(block)
            if not len(block := next(blocks, block[:0])):
                raise InputError("a recording became shorter while it was cut; give the command again")


def cut(name: str, path: FilePath, segments: list[Segment], target: FilePath) -> None:
    """Save all the speech in one file, or in a folder a WAV file for each segment."""
    with open_audio(path) as audio:
        pieces = _pieces(audio, segments)
        if is_audio_name(target):
            _write((samples for _, samples in pieces), audio, target)
            return
        with writing(target):
            Path(target).mkdir(parents=True, exist_ok=True)
        for (start, end), run in groupby(pieces, lambda piece: piece[0]):
            file_name = f"{name.replace('/', '_')}-{1000 * start:09.0f}-{1000 * end:09.0f}.wav"
            _write((samples for _, samples in run), audio, Path(target, file_name))
