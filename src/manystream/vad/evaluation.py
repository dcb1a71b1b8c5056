"""Score detections against reference labels, every 10 ms."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, Unpack

import numpy as np

from manystream.runtime.batches import OnError, skipping_bad_file
from manystream.runtime.devices import pick_threads
from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath
from manystream.runtime.options import validate_options
from manystream.runtime.recordings import Paths, recordings
from manystream.vad.detection import Detection, Stream, detect
from manystream.vad.framing import RATE
from manystream.vad.labels.references import find_references, is_speech_at, validated_speech
from manystream.vad.options import EVALUATING, EvaluateOptions
from manystream.vad.smoothing import Segment

_STEP_SECONDS = 0.01


@dataclass(frozen=True)
class Evaluation:
    """How well the detected segments agree with the labels.

    `auc` alone measures the frames' scores. It is the area under the ROC curve, or None if the labels have no speech
    or nothing but speech.
    """

    f1: float
    precision: float
    recall: float
    accuracy: float
    false_alarm_rate: float
    auc: float | None
    audio_seconds: float


class _Steps(NamedTuple):
    """The detection and the labels at the middle of each 10 ms."""

    scores: np.ndarray
    is_detected: np.ndarray
    is_speech: np.ndarray


def area_under_curve(scores: np.ndarray, is_speech: np.ndarray) -> float | None:
    """Return the chance that a step of speech scores higher than a step of other sound. A tie counts half."""
    speech_scores = scores[is_speech]
    other_scores = np.sort(scores[~is_speech])
    if not len(speech_scores) or not len(other_scores):
        return None
    mean_beaten = np.searchsorted(other_scores, speech_scores, "left").mean()
    mean_beaten_or_tied = np.searchsorted(other_scores, speech_scores, "right").mean()
    return float((mean_beaten + mean_beaten_or_tied) / 2 / len(other_scores))


def _steps(detection: Detection, reference: list[Segment]) -> _Steps:
    assert detection.scores is not None
    first_time = min(_STEP_SECONDS, detection.duration) / 2
    times = np.arange(first_time, detection.duration, _STEP_SECONDS)
    frames = (times / detection.frame_seconds).astype(int)
    scores = np.append(detection.scores, 0).take(frames, mode="clip")  # a time after the last frame scores 0
    return _Steps(scores, is_speech_at(times, detection.segments), is_speech_at(times, reference))


def compare(pairs: Iterable[tuple[Detection, list[Segment]]]) -> Evaluation:
    """Return the figures over all recordings. Each pair is a detection with scores, and the speech in the labels."""
    steps_by_recording = [_steps(detection, reference) for detection, reference in pairs]
    scores, is_detected, is_speech = map(np.concatenate, zip(*steps_by_recording, strict=True))
    hits = int((is_detected & is_speech).sum())
    detected = int(is_detected.sum())
    speech = int(is_speech.sum())
    return Evaluation(
        f1=2 * hits / (detected + speech) if detected + speech else 1.0,
        precision=hits / detected if detected else 1.0,
        recall=hits / speech if speech else 1.0,
        accuracy=float((is_detected == is_speech).mean()),
        false_alarm_rate=(detected - hits) / max(1, len(is_speech) - speech),
        auc=area_under_curve(scores, is_speech),
        audio_seconds=len(is_speech) * _STEP_SECONDS,
    )


def evaluate(
    audio: Paths,
    labels: FilePath | None = None,
    *,
    on_error: OnError = None,
    **options: Unpack[EvaluateOptions],
) -> Evaluation:
    """Detect the speech in recordings, and return how well it agrees with their labels.

    `labels` is a file or a folder. By default, each recording's labels lie beside it, under the same name. With
    `on_error`, a recording that cannot be used is left out, and that function is given its error.
    """
    detect_options = validate_options(EVALUATING, options)
    speech_labels = detect_options.pop("speech_labels", None)
    encoding = detect_options.pop("encoding", "utf-8")
    Stream(RATE, **detect_options)  # so that a bad option or model is one error, and not one for each file
    files = recordings(audio)
    if len(files) == 1:
        on_error = None
    references = find_references(files, labels, speech_labels, encoding, on_error)

    def detection_and_speech(name: str) -> tuple[Detection, list[Segment]] | None:
        with skipping_bad_file(on_error):
            detection = detect(files[name], scores=True, **detect_options)
            return detection, validated_speech(references[name], files[name], detection.duration, detect_options)
        return None

    with ThreadPoolExecutor(pick_threads(detect_options.get("threads"))) as pool:
        pairs = [pair for pair in pool.map(detection_and_speech, references) if pair is not None]
    if not pairs:
        raise InputError("none of the recordings can be scored; mend those named above")
    return compare(pairs)
