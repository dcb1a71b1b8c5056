"""Every method beside WebRTC VAD and Silero VAD on the TEN VAD test set, as it is and in noise; and ten hours' memory.

The music is Debian's drascula-music.
"""

import tarfile
import time
import wave
from collections.abc import Callable
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view
from threadpoolctl import threadpool_limits

from manystream import vad
from manystream.runtime.audio import read_audio
from manystream.vad.evaluation import compare
from manystream.vad.labels.formats import read_labels
from manystream.vad.labels.references import is_speech_at
from manystream.vad.options import MethodName
from manystream.vad.smoothing import Smoother

from common import manystream, parser, save

RATE = 16_000
TALKERS = 8  # in babble
SIGNAL_TO_NOISE_DB = (10, 0, -5)
OUR_FRAME_SECONDS = 0.016
WEBRTC_FRAME = 480  # samples
SILERO_FRAME = 512
SILERO_CONTEXT = 64  # the samples before a frame that Silero also reads
WHOLE_SILERO = "Silero, a recording at once"  # the same network, in another graph
Audio = list[np.ndarray]  # the samples of each recording
Labels = list[list[vad.Segment]]  # the speech in each recording


class Quality(NamedTuple):
    f1: float
    auc: float | None  # the area under the ROC curve


class Peer(NamedTuple):
    """Another project's detector. Each of its settings is a function from samples to a score for each frame."""

    settings: list[Callable[[np.ndarray], np.ndarray]]
    frame_seconds: float


def read_samples(path: Path, max_seconds: int = 60) -> np.ndarray:
    """Return the start of a recording, in mono at `RATE`."""
    x, rate = read_audio(path)
    return soxr.resample(x[: rate * max_seconds].mean(axis=1), rate, RATE)


def measure_long_files(clean: Audio, work: Path) -> None:
    """Save the time and memory of `vad` on one hour and on ten."""
    path = work / "long.wav"
    whole = np.concatenate(clean)
    rows = []
    for hours in (1, 10):
        length = hours * 3600 * RATE
        with wave.open(str(path), "wb") as file:
            file.setparams((1, 2, RATE, 0, "NONE", ""))
            for written in range(0, length, len(whole)):
                file.writeframes((32768 * whole[: length - written]).astype("<i2"))
        for method in ("network", "hmm"):
            done = manystream("vad", path, "--method", method, "--threads", 1)
            rows.append({"hours": hours, "method": f"`{method}`", "seconds": done.seconds, "peak MB": done.megabytes})
    path.unlink()
    save("vad_memory", rows)


def add_noise(x: np.ndarray, speech: list[vad.Segment], noise: np.ndarray, decibels: float) -> np.ndarray:
    """Add noise that is `decibels` below the power during speech. All detectors get the same 16-bit samples."""
    speech_level = x[is_speech_at(np.arange(len(x)) / RATE, speech)].std()
    x = x + noise / noise.std() * speech_level * 10 ** (-decibels / 20)
    return (np.round(x / max(1, 1.001 * np.abs(x).max()) * 32768) / 32768).astype(np.float32)


def noisy_conditions(clean: Audio, labels: Labels, talkers: Path, music_folder: Path) -> dict[str, Audio]:
    """Return the recordings as they are, and in each kind and level of noise."""
    rng = np.random.default_rng(0)
    voices = [read_samples(path) for path in sorted(talkers.rglob("*.ogg"))[::4]]
    talk = np.concatenate([voices[index] / voices[index].std() for index in rng.permutation(len(voices))])
    music = np.concatenate([read_samples(path, 30) for path in sorted(music_folder.glob("*.ogg"))])

    def excerpt(x: np.ndarray, size: int) -> np.ndarray:
        return x[rng.integers(len(x) - size) :][:size]

    noise_makers: dict[str, Callable[[int], Any]] = {
        "white": rng.standard_normal,
        "babble": lambda size: sum(excerpt(talk, size) for _ in range(TALKERS)),
        "music": partial(excerpt, music),
    }
    conditions = {"as is": clean}
    for name, make_noise in noise_makers.items():
        noises = [make_noise(len(x)) for x in clean]
        for decibels in SIGNAL_TO_NOISE_DB:
            conditions[f"{name} {decibels}"] = [
                add_noise(x, speech, noise, decibels) for x, speech, noise in zip(clean, labels, noises, strict=True)
            ]
    return conditions


def load_peers() -> dict[str, Peer]:
    import onnxruntime
    import webrtcvad

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    silero_file = metadata.distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")
    session = onnxruntime.InferenceSession(silero_file, options)

    whole_session = onnxruntime.InferenceSession(silero_file.with_name("silero_vad_16k_sequence.onnx"), options)

    def webrtc(mode: int, x: np.ndarray) -> np.ndarray:
        detector = webrtcvad.Vad(mode)
        pcm = (x * 32768).astype("<i2").tobytes()
        frame_bytes = 2 * WEBRTC_FRAME
        starts = range(0, len(pcm) - frame_bytes + 1, frame_bytes)
        return np.array([detector.is_speech(pcm[start : start + frame_bytes], RATE) for start in starts], float)

    def silero(x: np.ndarray) -> np.ndarray:
        x = np.pad(x, (SILERO_CONTEXT, -len(x) % SILERO_FRAME))
        width = SILERO_CONTEXT + SILERO_FRAME
        state = np.zeros((2, 1, 128), np.float32)
        rate = np.array(RATE)
        scores = []
        for start in range(0, len(x) - SILERO_CONTEXT, SILERO_FRAME):
            score, state = session.run(None, {"input": x[None, start : start + width], "state": state, "sr": rate})
            scores.append(score[0, 0])
        return np.array(scores)

    def silero_at_once(x: np.ndarray) -> np.ndarray:
        x = np.pad(x, (SILERO_CONTEXT, -len(x) % SILERO_FRAME))
        frames = np.ascontiguousarray(sliding_window_view(x, SILERO_CONTEXT + SILERO_FRAME)[::SILERO_FRAME])
        state = np.zeros((1, 1, 128), np.float32)
        return whole_session.run(None, {"input": frames, "h": state, "c": state})[0]

    return {
        "WebRTC": Peer([partial(webrtc, mode) for mode in range(4)], WEBRTC_FRAME / RATE),
        "Silero": Peer([silero], SILERO_FRAME / RATE),
        WHOLE_SILERO: Peer([silero_at_once], SILERO_FRAME / RATE),
    }


def raw_detection(scores: np.ndarray, frame_seconds: float, duration: float) -> vad.Detection:
    """Return a peer's decisions as they are."""
    edges = np.flatnonzero(np.diff(scores >= 0.5, prepend=False, append=False))
    segments = [vad.Segment(start, end) for start, end in edges.reshape(-1, 2) * frame_seconds]
    return vad.Detection(segments, duration, scores, frame_seconds)


def smoothed_detection(scores: np.ndarray, frame_seconds: float, duration: float) -> vad.Detection:
    """Return a peer's decisions after our smoothing."""
    our_centres = (np.arange(duration / OUR_FRAME_SECONDS) + 0.5) * OUR_FRAME_SECONDS
    at_our_frames = scores.take((our_centres / frame_seconds).astype(int), mode="clip")
    return vad.Detection(Smoother().push(at_our_frames, duration, is_last=True), duration, scores, frame_seconds)


def peer_quality(peer: Peer, audio: Audio, labels: Labels) -> Quality:
    """Return a peer's best F1 and area over its settings, raw or smoothed. The settings' votes count for the area."""

    def evaluate(scores_by_recording: list[np.ndarray]) -> list[Any]:
        results = []
        for to_detection in (raw_detection, smoothed_detection):
            detections = [
                to_detection(scores, peer.frame_seconds, len(x) / RATE)
                for scores, x in zip(scores_by_recording, audio, strict=True)
            ]
            results.append(compare(zip(detections, labels, strict=True)))
        return results

    by_setting = [list(map(detect, audio)) for detect in peer.settings]
    votes = [np.mean(scores, axis=0) for scores in zip(*by_setting, strict=True)]
    results = [result for scores in by_setting for result in evaluate(scores)]
    return Quality(max(result.f1 for result in results), max(result.auc for result in results + evaluate(votes)))


def all_is_speech(x: np.ndarray) -> np.ndarray:
    return np.ones(1 + len(x) // SILERO_FRAME)


def times_real_time(detect: Callable[[np.ndarray], Any], audio: Audio) -> float:
    times = []
    for _ in range(5):
        started = time.perf_counter()
        for x in audio:
            detect(x)
        times.append(time.perf_counter() - started)
    return sum(map(len, audio)) / RATE / float(np.median(times))


def compare_detectors(conditions: dict[str, Audio], labels: Labels) -> None:
    """Save every detector's F1 and area in each condition, and its speed on one thread."""
    clean = conditions["as is"]
    peers = load_peers()
    qualities = {}
    speeds = {}
    with threadpool_limits(1):
        for method in get_args(MethodName):
            detect = partial(vad.detect, rate=RATE, scores=True, method=method)
            results = [compare(zip(map(detect, audio), labels, strict=True)) for audio in conditions.values()]
            qualities[f"`{method}`"] = [Quality(result.f1, result.auc) for result in results]
            speeds[f"`{method}`"] = times_real_time(detect, clean)
        for name, peer in peers.items():
            if name != WHOLE_SILERO:
                qualities[name] = [peer_quality(peer, audio, labels) for audio in conditions.values()]
            speeds[name] = times_real_time(peer.settings[-1], clean)
    baseline = peer_quality(Peer([all_is_speech], SILERO_FRAME / RATE), clean, labels)
    qualities["all is speech"] = [baseline] * len(conditions)
    versions = {package: metadata.version(package) for package in ("webrtcvad-wheels", "silero-vad", "onnxruntime")}
    for table, measure in (("vad_f1", "f1"), ("vad_area", "auc")):
        rows = []
        for name, by_condition in qualities.items():
            cells = [f"{getattr(quality, measure):.3f}" for quality in by_condition]
            rows.append({"method": name} | dict(zip(conditions, cells, strict=True)))
        save(table, rows, peers=versions)
    speed_rows = [
        {"method": name, "times real time": speed, "times Silero": speed / speeds["Silero"]}
        for name, speed in speeds.items()
    ]
    save("vad_speed", speed_rows)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--music", type=Path, default=Path("/usr/share/scummvm/drascula/audio"))
    options = arguments.parse_args()
    for archive, name in (("vad/testset.tar.xz", "vad"), ("mandarin/audio.tar", "talkers")):
        with tarfile.open(options.data / archive) as file:
            file.extractall(options.work / name, filter="data")
    paths = sorted((options.work / "vad").rglob("*.wav"))
    clean = [read_samples(path) for path in paths]
    labels = [next(iter(read_labels(path.with_suffix(".scv")).values())) for path in paths]
    measure_long_files(clean, options.work)  # first, because a child's peak memory starts from its parent's
    compare_detectors(noisy_conditions(clean, labels, options.work / "talkers", options.music), labels)


if __name__ == "__main__":
    main()
