"""Name the words in recordings with a model from `hmm train`, after the voice detector has found them."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike

from manystream.hmm.words.recognizer import Word, WordRecognizer, load_words
from manystream.runtime.channels import Mixer
from manystream.runtime.errors import require_range
from manystream.runtime.files import FilePath
from manystream.vad.detection import Stream, open_in_blocks

# These were chosen on the training takes of the Free Spoken Digit Dataset, joined with pauses.
MIN_SILENCE = 0.15
_MIN_SPEECH = 0.05
_PADDING = 0.07
_MAX_CONTEXT = 0.15  # seconds on each side of a segment, in which the word's own ends are looked for
_MAX_WORD_LENGTHS = 3  # speech that is longer than so many of the longest word is cut
_CLIPS_PER_BATCH = 256
_MIN_LEVEL_RANGE_DB = 8  # of a word that the detector missed; steady noise has less
_LEVEL_SECONDS = 0.025

_Clip = tuple[float, np.ndarray]  # its start in seconds, and its samples


def _rises_and_falls(samples: np.ndarray, rate: float) -> bool:
    size = max(1, int(_LEVEL_SECONDS * rate))
    powers = samples[: len(samples) // size * size].reshape(-1, size).var(axis=1)
    return bool(len(powers)) and bool(powers.max() > powers.min() * 10 ** (_MIN_LEVEL_RANGE_DB / 10))


def _clips(
    blocks: Iterable[np.ndarray], rate: float, longest_seconds: float, min_silence: float, channel: int | None
) -> Iterator[_Clip]:
    """Yield each stretch of speech, with a little of the pauses around it. Only the latest audio is kept."""
    max_speech = max(1.0, _MAX_WORD_LENGTHS * longest_seconds)
    stream = Stream(
        rate, min_speech=_MIN_SPEECH, min_silence=min_silence, max_speech=max_speech,
        padding=min(_PADDING, min_silence / 2),
    )  # fmt: skip
    mixer = Mixer(rate, channel)
    kept_samples = int((max_speech + min_silence + 3) * rate)
    recent = np.zeros(0, np.float32)
    first_sample = 0  # of `recent`
    has_found_speech = False
    remaining = iter(blocks)
    block = next(remaining, None)
    while block is not None:
        mono = mixer.push(block)
        first_sample += max(0, len(recent) - kept_samples)
        recent = np.concatenate([recent[-kept_samples:], mono])
        block = next(remaining, None)
        segments = stream.push(mono) + (stream.finish() if block is None else [])
        is_short = block is None and not first_sample and len(recent) <= (longest_seconds + _MAX_CONTEXT) * rate
        if is_short and not has_found_speech and len(segments) < 2:  # a cropped word gives the detector no context
            if segments or _rises_and_falls(recent, rate):
                yield 0.0, recent
            return
        for start, end in segments:
            has_found_speech = True
            yield start, recent[max(0, int(start * rate) - first_sample) : int(end * rate) - first_sample]


def recognize_words(
    model: WordRecognizer | FilePath, audio: FilePath | ArrayLike, rate: float | None = None, *,
    min_silence: float = MIN_SILENCE, channel: int | None = None, device: str = "auto", threads: int | None = None,
) -> list[Word]:  # fmt: skip
    """Return the words in a file, or in an array with `rate` samples a second. They must have pauses between them.

    A pause shorter than `min_silence` lies inside a word. `device` and `threads` apply to a model given by its path.
    """
    require_range("--min-silence", min_silence, 0, 3600)
    require_range("--channel", channel, 1, 1024)
    if not isinstance(model, WordRecognizer):
        model = load_words(model, device=device, threads=threads)
    words = []
    with open_in_blocks(audio, rate) as (blocks, audio_rate):
        clips = _clips(blocks, audio_rate, model.longest_seconds, min_silence, channel)
        while batch := list(islice(clips, _CLIPS_PER_BATCH)):
            for (offset, _), word in zip(batch, model.name_clips([clip for _, clip in batch], audio_rate), strict=True):
                if word:
                    words.append(word._replace(start=round(offset + word.start, 3), end=round(offset + word.end, 3)))
    return words
