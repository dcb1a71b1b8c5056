"""The stages in a row: samples, frames, scores, segments."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from itertools import chain, pairwise
from typing import Any, Unpack

import numpy as np

from manystream.runtime.audio import open_audio
from manystream.runtime.errors import DataError, OptionError
from manystream.runtime.options import checked_against
from manystream.runtime.settings import setting
from manystream.vad.channels import Mixer
from manystream.vad.framing import FRAME_SECONDS, SILENT_DB, Framer
from manystream.vad.methods import Method, network
from manystream.vad.options import DETECTING, DetectOptions
from manystream.vad.smoothing import Segment, Smoother


def _method(name: str, model: Any) -> Method:
    if model is None:
        return import_module(f"manystream.vad.methods.{name.replace('-', '_')}").method()
    if name != "network":
        raise OptionError(f"--model is a network, so it cannot go with --method {name}; drop one of them")
    return network.method(network.load(model))


class Stream:
    """Takes audio in chunks of any size, and finds what `detect` would."""

    frame_seconds = FRAME_SECONDS

    def __init__(self, rate: float, **options: Unpack[DetectOptions]) -> None:
        given = checked_against(DETECTING, options)
        self._framer = Framer(rate)
        self._mixer = Mixer(rate, given.pop("channel", None))
        self._method = _method(given.pop("method", "network"), given.pop("model", None))
        self._smoother, self._is_heard = Smoother(**given), np.zeros(0, bool)
        self._is_finished, self._odd_byte = False, b""
        self.scores = np.zeros(0, np.float32)  # of the frames that the last call completed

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

    def push(self, samples: Any) -> list[Segment]:
        """Returns the segments that have ended. Bytes are taken for one channel of 16-bit little-endian samples."""
        if isinstance(samples, bytes | bytearray):
            whole = self._odd_byte + samples
            samples, self._odd_byte = np.frombuffer(whole, "<i2", len(whole) // 2), whole[len(whole) // 2 * 2 :]
        return self._advance(self._mixer.push(samples), False)

    def finish(self) -> list[Segment]:
        return self._advance(np.zeros(0, np.float32), True)

    def _advance(self, x: np.ndarray, is_last: bool) -> list[Segment]:
        if self._is_finished:
            raise DataError("this stream has finished; make a new one")
        frames, self._is_finished = self._framer.push(x, is_last), is_last
        self.scores = self.scores[:0]
        if not (len(frames) or is_last):
            return []
        self._is_heard = np.concatenate([self._is_heard, frames.level > SILENT_DB])
        if (scores := self._method.push(frames, is_last)) is not None:
            self.scores = scores.astype(np.float32) * self._is_heard[: len(scores)]
            self._is_heard = self._is_heard[len(scores) :]
        return self._smoother.push(self.scores, self._framer.seconds, is_last)


@dataclass(frozen=True)
class Detection:
    segments: list[Segment]
    duration: float
    scores: np.ndarray | None = None  # if asked for: one for each `frame_seconds`
    frame_seconds: float = FRAME_SECONDS


@contextmanager
def in_blocks(audio: Any, rate: float | None) -> Iterator[tuple[Iterable[np.ndarray], float]]:
    if isinstance(audio, str | os.PathLike):
        with open_audio(audio) as file:
            yield file.blocks(setting("vad.block-seconds")), file.rate
        return
    if rate is None:
        raise OptionError("samples need their rate; call detect(samples, 16000) or the like")
    samples, size = np.asarray(audio), max(1024, int(setting("vad.block-seconds") * rate))
    if not (samples.ndim and samples.size):
        raise DataError("there are no samples; give an array of them")
    yield (samples[at : at + size] for at in range(0, len(samples), size)), rate


def detect(
    audio: Any, rate: float | None = None, *, scores: bool = False, **options: Unpack[DetectOptions]
) -> Detection:
    """`audio` is a file, or an array with a column for each channel and `rate` samples a second."""
    with in_blocks(audio, rate) as (blocks, own_rate):
        stream, segments, kept = Stream(own_rate, **options), [], []
        # The last block also finishes the stream, which spares a short recording a pass through every stage.
        for block, following in pairwise(chain(blocks, [None])):
            segments += stream._advance(stream._mixer.push(block), following is None)
            kept += [stream.scores] * scores
    return Detection(segments, stream._framer.seconds, np.concatenate(kept) if scores else None)
