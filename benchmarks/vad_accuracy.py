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
from typing import Any, get_args

import numpy as np
import soxr
from threadpoolctl import threadpool_limits

from manystream import vad
from manystream.runtime.audio import read_audio
from manystream.vad.evaluation import compare
from manystream.vad.labels.formats import read_labels
from manystream.vad.labels.references import is_speech_at
from manystream.vad.options import MethodName
from manystream.vad.smoothing import Smoother

from common import manystream, parser, save

RATE, TALKERS, RATIOS = 16_000, 8, (10, 0, -5)

arguments = parser(__doc__)
arguments.add_argument("--music", type=Path, default=Path("/usr/share/scummvm/drascula/audio"))
options = arguments.parse_args()
for archive, name in (("vad/testset.tar.xz", "vad"), ("mandarin/audio.tar", "talkers")):
    with tarfile.open(options.data / archive) as file:
        file.extractall(options.work / name, filter="data")


def samples(path: Path, seconds: int = 60) -> np.ndarray:
    x, rate = read_audio(path)
    return soxr.resample(x[: rate * seconds].mean(axis=1), rate, RATE)


def ten_hours(clean: list[np.ndarray]) -> None:
    rows, path, whole = [], options.work / "long.wav", np.concatenate(clean)
    for hours in (1, 10):
        with wave.open(str(path), "wb") as file:
            file.setparams((1, 2, RATE, 0, "NONE", ""))
            for at in range(0, hours * 3600 * RATE, len(whole)):
                file.writeframes((32768 * whole[: hours * 3600 * RATE - at]).astype("<i2"))
        for method in ("network", "hmm"):
            done = manystream("vad", path, "--method", method, "--threads", 1)
            rows.append({"hours": hours, "method": f"`{method}`", "seconds": done.seconds, "peak MB": done.megabytes})
    path.unlink()
    save("vad_memory", rows)


paths = sorted((options.work / "vad").rglob("*.wav"))
clean, labels = (
    [samples(path) for path in paths],
    [next(iter(read_labels(p.with_suffix(".scv")).values())) for p in paths],
)
ten_hours(clean)  # first, because a child's peak memory starts from its parent's

import onnxruntime  # noqa: E402
import webrtcvad  # noqa: E402

random = np.random.default_rng(0)
voices = [samples(path) for path in sorted((options.work / "talkers").rglob("*.ogg"))[::4]]
talk = np.concatenate([x / x.std() for x in (voices[n] for n in random.permutation(len(voices)))])
music = np.concatenate([samples(path, 30) for path in sorted(options.music.glob("*.ogg"))])


def stretch(x: np.ndarray, size: int) -> np.ndarray:
    return x[random.integers(len(x) - size) :][:size]


def mixed(x: np.ndarray, spans: list[vad.Segment], noise: np.ndarray, ratio: float) -> np.ndarray:
    """The ratio is of the power during speech to the noise's. All detectors get the same 16-bit samples."""
    x = x + noise / noise.std() * x[is_speech_at(np.arange(len(x)) / RATE, spans)].std() * 10 ** (-ratio / 20)
    return (np.round(x / max(1, 1.001 * np.abs(x).max()) * 32768) / 32768).astype(np.float32)


NOISES = {
    "white": lambda size: random.standard_normal(size),
    "babble": lambda size: sum(stretch(talk, size) for _ in range(TALKERS)),
    "music": partial(stretch, music),
}
conditions = {"as is": clean}
for name, noise in NOISES.items():
    own = [noise(len(x)) for x in clean]
    conditions |= {
        f"{name} {db}": [mixed(*parts, db) for parts in zip(clean, labels, own, strict=True)] for db in RATIOS
    }


def as_detections(scores: np.ndarray, frame: float, duration: float) -> list[vad.Detection]:
    """A peer's decisions as they are, and after our smoothing."""
    raw = np.flatnonzero(np.diff(scores >= 0.5, prepend=False, append=False)).reshape(-1, 2) * frame
    ours = scores.take(((np.arange(duration / 0.016) + 0.5) * 0.016 / frame).astype(int), mode="clip")
    return [vad.Detection(own, duration, scores, frame) for own in (raw, Smoother().push(ours, duration, True))]


def webrtc(mode: int, x: np.ndarray) -> np.ndarray:
    detector, raw = webrtcvad.Vad(mode), (x * 32768).astype("<i2").tobytes()
    return np.array([detector.is_speech(raw[at : at + 960], RATE) for at in range(0, len(raw) - 959, 960)], float)


settings = onnxruntime.SessionOptions()
settings.intra_op_num_threads = settings.inter_op_num_threads = 1
session = onnxruntime.InferenceSession(
    metadata.distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx"), settings
)


def silero(x: np.ndarray) -> np.ndarray:
    """Each call takes 512 samples and the 64 before them."""
    x, state, rate, scores = np.pad(x, (64, -len(x) % 512)), np.zeros((2, 1, 128), "f"), np.array(RATE), []
    for at in range(0, len(x) - 64, 512):
        score, state = session.run(None, {"input": x[None, at : at + 576], "state": state, "sr": rate})
        scores.append(score[0, 0])
    return np.array(scores)


def judged(variants: list[list[np.ndarray]], frame: float, audio: list[np.ndarray]) -> tuple[float, float]:
    """A peer's best F1 over its settings, and its area. The area of several settings is that of their votes."""
    results = []
    for scores in [*variants, [np.mean(own, axis=0) for own in zip(*variants, strict=True)]]:
        both = zip(
            *(as_detections(own, frame, len(x) / RATE) for own, x in zip(scores, audio, strict=True)), strict=True
        )
        results += [compare(zip(detections, labels, strict=True)) for detections in both]
    return max(own.f1 for own in results[:-2]), max(own.auc for own in results)


def speed(detector: Callable[[np.ndarray], Any]) -> float:
    times = []
    for _ in range(5):
        started = time.perf_counter()
        for x in clean:
            detector(x)
        times.append(time.perf_counter() - started)
    return sum(map(len, clean)) / RATE / float(np.median(times))


with threadpool_limits(1):
    figures, speeds = {}, {}
    for method in get_args(MethodName):
        name, detect = f"`{method}`", partial(vad.detect, rate=RATE, scores=True, method=method)
        results = (compare(zip(map(detect, audio), labels, strict=True)) for audio in conditions.values())
        figures[name], speeds[name] = [(own.f1, own.auc) for own in results], speed(detect)
    peers = {"WebRTC": ([partial(webrtc, mode) for mode in range(4)], 0.03), "Silero": ([silero], 0.032)}
    for name, (ways, frame) in peers.items():
        figures[name] = [judged([list(map(way, own)) for way in ways], frame, own) for own in conditions.values()]
        speeds[name] = speed(ways[-1])
figures["all is speech"] = [judged([[np.ones(1 + len(x) // 512) for x in clean]], 0.032, clean)] * len(conditions)
versions = {package: metadata.version(package) for package in ("webrtcvad-wheels", "silero-vad", "onnxruntime")}
for place, table in enumerate(("vad_f1", "vad_area")):
    rows = [
        {"method": name} | {condition: f"{pair[place]:.3f}" for condition, pair in zip(conditions, own, strict=True)}
        for name, own in figures.items()
    ]
    save(table, rows, peers=versions)
save(
    "vad_speed", [{"method": n, "times real time": s, "times Silero": s / speeds["Silero"]} for n, s in speeds.items()]
)
