"""The network's training data: features and labels, cut into clips of equal length."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from manystream.runtime.channels import Mixer
from manystream.runtime.files import FilePath
from manystream.vad.detection import open_in_blocks
from manystream.vad.framing import FRAME_SECONDS, Framer
from manystream.vad.methods import network

CLIP_FRAMES = 512
SPEECH = 1
NOT_SPEECH = 0
UNLABELLED = -1  # the label of the frames that pad a clip
_CLIPS_PER_HELD_OUT_CLIP = 8


class Clips(NamedTuple):
    """Clips of `CLIP_FRAMES` frames each."""

    features: np.ndarray  # float16 [clip, frame, feature]
    labels: np.ndarray  # int8 [clip, frame]

    def select(self, index: slice | np.ndarray) -> "Clips":
        """Return the clips that a slice, an array of indices or a mask picks."""
        return Clips(self.features[index], self.labels[index])

    def labelled_seconds(self) -> float:
        """Return the duration of the audio, without the padding."""
        return float((self.labels != UNLABELLED).sum() * FRAME_SECONDS)


def features_of(audio: FilePath | ArrayLike, rate: float | None = None, channel: int | None = None) -> np.ndarray:
    """Return the network's input [frame, feature] in float16. `audio` and `rate` are as for `detect`."""
    with open_in_blocks(audio, rate) as (blocks, audio_rate):
        framer = Framer(audio_rate)
        mixer = Mixer(audio_rate, channel)
        pipeline = network.feature_pipeline()
        parts = []
        for block in blocks:
            frames = framer.push(mixer.push(block), is_last=False)
            parts.append(pipeline.push(frames, is_last=False))
        last_frames = framer.push(np.zeros(0, np.float32), is_last=True)
        parts.append(pipeline.push(last_frames, is_last=True))
    no_frames = np.zeros((0, network.FEATURES))
    return np.concatenate([no_frames, *(part for part in parts if part is not None)], dtype=np.float16)


def split_evenly(rows: np.ndarray, max_rows: int) -> list[np.ndarray]:
    """Return the fewest parts of at most `max_rows` rows. They are about equally long, so that none is a mere stub."""
    if not len(rows):
        return []
    return np.array_split(rows, math.ceil(len(rows) / max_rows))


def feature_clips(features: np.ndarray) -> list[np.ndarray]:
    """Return one recording's features as clips, each padded by repeating its last frame."""
    return [
        np.pad(part, ((0, CLIP_FRAMES - len(part)), (0, 0)), "edge") for part in split_evenly(features, CLIP_FRAMES)
    ]


def label_clips(labels: np.ndarray) -> list[np.ndarray]:
    """Return one recording's labels as clips that match `feature_clips`, each padded with `UNLABELLED`."""
    parts = split_evenly(labels, CLIP_FRAMES)
    return [np.pad(part, (0, CLIP_FRAMES - len(part)), constant_values=UNLABELLED) for part in parts]


def held_out_mask(labels: np.ndarray) -> np.ndarray:
    """Return a mask that picks one clip in eight for validation, given the labels [clip, frame].

    The clips are ranked by their share of speech and picked at even intervals, so that they resemble the others.
    """
    speech_shares = (labels == SPEECH).sum(axis=1) / (labels != UNLABELLED).sum(axis=1)
    count = math.ceil(len(labels) / _CLIPS_PER_HELD_OUT_CLIP)
    ranks = ((np.arange(count) + 0.5) * len(labels) / count).astype(int)
    is_held_out = np.zeros(len(labels), bool)
    is_held_out[np.argsort(speech_shares, kind="stable")[ranks]] = True
    return is_held_out
