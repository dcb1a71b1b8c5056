"""Label clean recordings for training, with Silero VAD (MIT licence) and with the level of each frame."""

from functools import cache
from importlib import metadata
from typing import NamedTuple

import numpy as np
import onnxruntime
from numpy.lib.stride_tricks import sliding_window_view

from manystream.vad.framing import HOP, RATE, Framer


class Utterance(NamedTuple):
    """Audio at `RATE` that is a whole number of frames, and for each frame, the probability that it is speech."""

    samples: np.ndarray
    labels: np.ndarray


_SILERO_FILE = "silero_vad/data/silero_vad_16k_sequence.onnx"
_SILERO_HOP = 512
_SILERO_CONTEXT = 64  # the samples before a hop that Silero also reads
_SILERO_GAIN = np.float32(0.05)  # for sounds with a power of 1
_SETTLING_SAMPLES = 4 * _SILERO_HOP  # of silence, before and after a sound
# On clean read speech, Silero's score rises one frame after the level does, and falls three frames after it.
_ONSET_LAG_FRAMES = 1
_OFFSET_LAG_FRAMES = 3

# The rule by which frames are labelled from their level.
_SPEECH_RANGE_DB = 32  # below the loud frames
_MIN_DB_ABOVE_QUIET = 8
_MIN_CLEAN_RANGE_DB = 28  # between the quiet and the loud frames
_MAX_GAP_FRAMES = 10  # loud frames that are at most 0.16 s apart belong to one run of speech
_MIN_RUN_FRAMES = 4

_MIN_SPEECH_FRAMES = 8
_MIN_AGREEMENT = 0.6  # Silero's mean score on the loud frames of an utterance that is kept


@cache
def _session() -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(metadata.distribution("silero-vad").locate_file(_SILERO_FILE), options)


def silero_scores(samples: np.ndarray) -> np.ndarray:
    """Return Silero's score for each of our frames, without its lag."""
    padded = np.pad(samples * _SILERO_GAIN, (_SILERO_CONTEXT + _SETTLING_SAMPLES, _SETTLING_SAMPLES))
    windows = sliding_window_view(padded, _SILERO_CONTEXT + _SILERO_HOP)[::_SILERO_HOP]
    state = np.zeros((1, 1, 128), np.float32)
    scores = _session().run(None, {"input": np.ascontiguousarray(windows), "h": state, "c": state})[0]
    hop_ends = (np.arange(len(scores)) + 1) * _SILERO_HOP - _SETTLING_SAMPLES
    frame_ends = (np.arange(len(samples) // HOP) + 1) * HOP
    at_onset_lag = np.interp(frame_ends + _ONSET_LAG_FRAMES * HOP, hop_ends, scores)
    at_offset_lag = np.interp(frame_ends + _OFFSET_LAG_FRAMES * HOP, hop_ends, scores)
    return np.minimum(at_onset_lag, at_offset_lag)


def _loud_runs(samples: np.ndarray) -> np.ndarray | None:
    """Return a mask of the loud frames and the short pauses between them, or None if the noise is too loud for that."""
    levels = Framer(RATE).push(samples, is_last=True).level
    quiet_level, loud_level = np.quantile(levels, [0.03, 0.95])
    if loud_level - quiet_level < _MIN_CLEAN_RANGE_DB:
        return None
    loud_frames = np.flatnonzero(levels > max(loud_level - _SPEECH_RANGE_DB, quiet_level + _MIN_DB_ABOVE_QUIET))
    is_in_run = np.zeros(len(levels), bool)
    run_starts = np.flatnonzero(np.diff(loud_frames) > _MAX_GAP_FRAMES) + 1
    for run in np.split(loud_frames, run_starts):
        if len(run) >= _MIN_RUN_FRAMES:
            is_in_run[run[0] : run[-1] + 1] = True
    return is_in_run


def label(samples: np.ndarray) -> Utterance | None:
    """Return the labelled sound with its speech at a power of 1, or None if its labels are in doubt.

    Silero knows breaths and clicks from speech, but runs on through short pauses. So its score is halved where the
    level shows a pause.
    """
    samples = np.pad(samples, (0, -len(samples) % HOP))
    labels = silero_scores(samples)
    is_in_run = _loud_runs(samples)
    if is_in_run is not None:
        if not is_in_run.any() or labels[is_in_run].mean() < _MIN_AGREEMENT:
            return None
        labels[~is_in_run] /= 2
    is_speech = labels > 0.5
    if is_speech.sum() < _MIN_SPEECH_FRAMES:
        return None
    return Utterance(samples / samples.reshape(-1, HOP)[is_speech].std(), labels.astype(np.float32))
