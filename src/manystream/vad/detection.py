"""Find speech, by taking audio through each stage: one channel, frames, scores, and segments."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from itertools import chain, pairwise
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from manystream.runtime.audio import open_audio
from manystream.runtime.channels import Mixer
from manystream.runtime.devices import pick_device
from manystream.runtime.errors import DataError, OptionError
from manystream.runtime.files import FilePath
from manystream.runtime.options import validate_options
from manystream.runtime.settings import setting
from manystream.vad.framing import FRAME_SECONDS, SILENT_DB, Framer
from manystream.vad.methods import Method, network
from manystream.vad.options import DETECTING, DetectOptions
from manystream.vad.smoothing import Segment, Smoother

_MIN_BLOCK_SAMPLES = 1024


def _make_method(name: str, model: FilePath | None) -> Method:
    if model is None:
        module_name = name.replace("-", "_")
        return import_module(f"manystream.vad.methods.{module_name}").method()
    if name != "network":
        raise OptionError(f"--model is a network, so it cannot go with --method {name}; drop one of them")
    return network.method(network.load(model))


class Stream:
    """Takes audio with `rate` samples a second in chunks of any size, and finds the same segments as `detect`.

    After each call of `push` or `finish`, `scores` holds the scores of the frames that the call completed.
    """

    frame_seconds = FRAME_SECONDS

    def __init__(self, rate: float, **options: Unpack[DetectOptions]) -> None:
        remaining_options = validate_options(DETECTING, options)
        remaining_options.pop("threads", None)  # a stream takes one, which is within any limit
        if remaining_options.pop("device", "auto") == "cuda":
            pick_device("cuda")  # if there is no GPU, that is the error to report
            raise OptionError("detection runs on the CPU, where decoding the audio is much of the work; drop --device")
        self._framer = Framer(rate)
        self._mixer = Mixer(rate, remaining_options.pop("channel", None))
        self._method = _make_method(remaining_options.pop("method", "network"), remaining_options.pop("model", None))
        self._smoother = Smoother(**remaining_options)
        self._is_audible = np.zeros(0, bool)  # for each frame whose score is still to come
        self._leftover_byte = b""  # the first half of a sample, if the last chunk of bytes ended inside one
        self._is_finished = False
        self.scores = np.zeros(0, np.float32)

    @cached_property
    def score_delay(self) -> float:
        """The most seconds of audio from a frame's end until its score is known."""
        return self._framer.delay() + self._method.lookahead * FRAME_SECONDS

    @property
    def delay(self) -> float:
        """The most seconds of audio from the end of speech until its segment is returned."""
        return self.score_delay + self._smoother.delay

    @property
    def is_speaking(self) -> bool:
        """Whether a segment has begun and not yet been returned."""
        return self._smoother.is_speaking

    def push(self, samples: ArrayLike | bytes | bytearray) -> list[Segment]:
        """Add a chunk of audio, and return the segments that have ended.

        An array is [sample] or [sample, channel]. Bytes are one channel of 16-bit little-endian samples.
        """
        if isinstance(samples, bytes | bytearray):
            samples = self._decode_bytes(samples)
        return self._advance(self._mixer.push(samples), is_last=False)

    def finish(self) -> list[Segment]:
        """End the stream, and return its remaining segments."""
        return self._advance(np.zeros(0, np.float32), is_last=True)

    def _decode_bytes(self, chunk: bytes | bytearray) -> np.ndarray:
        data = self._leftover_byte + chunk
        sample_count = len(data) // 2
        self._leftover_byte = data[2 * sample_count :]
        return np.frombuffer(data, "<i2", sample_count)

    def _advance(self, mono: np.ndarray, is_last: bool) -> list[Segment]:
        """Take mixed samples through the other stages, and return the segments that have ended."""
        if self._is_finished:
            raise DataError("this stream has finished; make a new one")
        frames = self._framer.push(mono, is_last)
        self._is_finished = is_last
        self.scores = self.scores[:0]
        if not len(frames) and not is_last:
            return []
        self._is_audible = np.concatenate([self._is_audible, frames.level > SILENT_DB])
        scores = self._method.push(frames, is_last)
        if scores is not None:
            self.scores = scores.astype(np.float32)
            self.scores[~self._is_audible[: len(scores)]] = 0
            self._is_audible = self._is_audible[len(scores) :]
        return self._smoother.push(self.scores, self._framer.seconds, is_last)


@dataclass(frozen=True)
class Detection:
    """The speech in one recording. All times are in seconds."""

    segments: list[Segment]
    duration: float
    scores: np.ndarray | None = None  # if they were asked for: one from 0 to 1 for each `frame_seconds`
    frame_seconds: float = FRAME_SECONDS


@contextmanager
def open_in_blocks(audio: FilePath | ArrayLike, rate: float | None) -> Iterator[tuple[Iterable[np.ndarray], float]]:
    """Open a file, or take an array with `rate` samples a second. Give its blocks of samples, and its rate."""
    block_seconds = setting("vad.block-seconds")
    if isinstance(audio, str | os.PathLike):
        with open_audio(audio) as file:
            yield file.blocks(block_seconds), file.rate
        return
    if rate is None:
        raise OptionError("samples need their rate; call detect(samples, 16000) or the like")
    samples = np.asarray(audio)
    if not samples.ndim or not samples.size:
        raise DataError("there are no samples; give an array of them")
    block_size = max(_MIN_BLOCK_SAMPLES, int(block_seconds * rate))
    # Blocks of equal size, since a short last one would cost a pass through every stage.
    yield np.array_split(samples, max(1, round(len(samples) / block_size))), rate


def detect(
    audio: FilePath | ArrayLike, rate: float | None = None, *, scores: bool = False, **options: Unpack[DetectOptions]
) -> Detection:
    """Return the speech in a file, or in an array [sample] or [sample, channel] with `rate` samples a second.

    With `scores`, the result also keeps each frame's score.
    """
    segments = []
    scores_by_block = []
    with open_in_blocks(audio, rate) as (blocks, audio_rate):
        stream = Stream(audio_rate, **options)
        # The last block also finishes the stream, which spares a short recording a second pass through every stage.
        for block, next_block in pairwise(chain(blocks, [None])):
            assert block is not None
            segments += stream._advance(stream._mixer.push(block), is_last=next_block is None)
            if scores:
                scores_by_block.append(stream.scores)
    return Detection(segments, stream._framer.seconds, np.concatenate(scores_by_block) if scores else None)
