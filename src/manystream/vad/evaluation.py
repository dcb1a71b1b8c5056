"""Score detections against reference labels, every 10 ms."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from manystream.runtime.batches import OnError, skipping_bad_file
from manystream.runtime.devices import pick_threads
from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath
from manystream.runtime.options import checked_against
from manystream.vad.detection import Detection, Stream, detect
from manystream.vad.framing import RATE
from manystream.vad.labels.references import checked, is_speech_at, references
from manystream.vad.options import EVALUATING, EvaluateOptions
from manystream.vad.recordings import Paths, recordings
from manystream.vad.smoothing import Segment

_STEP = 0.01


@dataclass(frozen=True)
class Evaluation:
    """`auc` is of the scores, and None unless the labels have both classes. The rest is of the segments."""

    f1: float
    precision: float
    recall: float
    accuracy: float
    false_alarm_rate: float
    auc: float | None
    audio_seconds: float


def area_under_curve(scores: np.ndarray, truth: np.ndarray) -> float | None:
    """The chance that speech outscores the rest. A tie counts half."""
    speech, others = scores[truth], np.sort(scores[~truth])
    if not (len(speech) and len(others)):
        return None
    return float(sum(np.searchsorted(others, speech, side).mean() for side in ("left", "right")) / 2 / len(others))


def compare(pairs: Iterable[tuple[Detection, list[Segment]]]) -> Evaluation:
    parts = []
    for detection, reference in pairs:
        assert detection.scores is not None
        times = np.arange(min(_STEP, detection.duration) / 2, detection.duration, _STEP)
        scores = np.append(detection.scores, 0).take((times / detection.frame_seconds).astype(int), mode="clip")
        parts.append((scores, is_speech_at(times, detection.segments), is_speech_at(times, reference)))
    scores, found, truth = map(np.concatenate, zip(*parts, strict=True))
    hits, claimed, wanted = (int(own.sum()) for own in (found & truth, found, truth))
    return Evaluation(
        f1=2 * hits / (claimed + wanted) if claimed + wanted else 1.0,
        precision=hits / claimed if claimed else 1.0,
        recall=hits / wanted if wanted else 1.0,
        accuracy=float((found == truth).mean()),
        false_alarm_rate=(claimed - hits) / max(1, len(truth) - wanted),
        auc=area_under_curve(scores, truth),
        audio_seconds=len(truth) * _STEP,
    )


def evaluate(
    audio: Paths,
    labels: FilePath | None = None,
    *,
    threads: int | None = None,
    on_error: OnError = None,
    **options: Unpack[EvaluateOptions],
) -> Evaluation:
    """`labels` is a file or a folder. By default each recording's labels lie beside it, under the same name.

    With `on_error`, a recording that cannot be used is left out, and that function is given its error.
    """
    given = checked_against(EVALUATING, options)
    speech_labels, encoding = given.pop("speech_labels", None), given.pop("encoding", "utf-8")
    Stream(RATE, **given)  # a bad option or model is one error, not one for each file
    files = recordings(audio)
    on_error = on_error if len(files) > 1 else None
    wanted = references(files, labels, speech_labels, encoding, on_error)

    def pair(name: str) -> tuple[Detection, list[Segment]] | None:
        with skipping_bad_file(on_error):
            detection = detect(files[name], scores=True, **given)
            return detection, checked(wanted[name], files[name], detection.duration, given)
        return None

    with ThreadPoolExecutor(pick_threads(threads)) as pool:
        pairs = [found for found in pool.map(pair, wanted) if found]
    if not pairs:
        raise InputError("none of the recordings can be scored; mend those named above")
    return compare(pairs)
