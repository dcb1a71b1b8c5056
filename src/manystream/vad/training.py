"""Fit the network to a user's labelled recordings."""

import math
import time
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from manystream.runtime.batches import OnError, skipping_bad_file
from manystream.runtime.devices import pick_device, pick_threads
from manystream.runtime.errors import InputError, OptionError
from manystream.runtime.families import VAD
from manystream.runtime.files import FilePath
from manystream.runtime.modelfile import ModelFile
from manystream.runtime.options import checked_against
from manystream.runtime.outputs import check_outputs
from manystream.runtime.progress import Progress
from manystream.vad.channels import Mixer
from manystream.vad.detection import in_blocks
from manystream.vad.framing import FRAME_SECONDS, Framer
from manystream.vad.labels.references import checked, is_speech_at, references
from manystream.vad.methods import network
from manystream.vad.options import TRAINING, TrainOptions
from manystream.vad.recordings import Paths, recordings

_HELD_OUT, _FEWEST_STEPS = 8, 100  # one clip in so many


@dataclass(frozen=True)
class TrainingResult:
    """Losses are cross-entropies a frame, on the audio that was held out."""

    loss_before: float
    loss: float
    audio_seconds: float
    seconds: float


def features_of(audio: Any, rate: float | None = None, channel: int | None = None) -> np.ndarray:
    with in_blocks(audio, rate) as (blocks, own_rate):
        framer, stages = Framer(own_rate), network.features()
        mixer = Mixer(own_rate, channel)
        parts = [stages.push(framer.push(mixer.push(block), False), False) for block in blocks]
        parts.append(stages.push(framer.push(np.zeros(0, np.float32), True), True))
    return np.concatenate(
        [np.zeros((0, network.FEATURES)), *(own for own in parts if own is not None)], dtype=np.float16
    )


def _in_clips(rows: np.ndarray, size: int) -> list[tuple[np.ndarray, tuple[int, int]]]:
    """Return parts of about equal length, so that none is a mere stub, each with the padding that fills a clip."""
    parts = np.array_split(rows, math.ceil(len(rows) / size)) if len(rows) else []
    return [(part, (0, size - len(part))) for part in parts]


def _held_out(labels: np.ndarray) -> np.ndarray:
    """Choose one clip in eight, evenly over their shares of speech, so that they are like those that are trained on."""
    shares = (labels == 1).sum(axis=1) / (labels >= 0).sum(axis=1)
    count = math.ceil(len(labels) / _HELD_OUT)
    ranks = ((np.arange(count) + 0.5) * len(labels) / count).astype(int)
    held = np.zeros(len(labels), bool)
    held[np.argsort(shares, kind="stable")[ranks]] = True
    return held


def save(weights: network.Weights, path: FilePath, summary: dict[str, Any]) -> None:
    ModelFile("vad", network.VERSIONS["vad"], {"summary": summary}, weights).save(path)


def train(
    audio: Paths,
    path: FilePath,
    *,
    labels: FilePath | None = None,
    verbose: bool = False,
    on_error: OnError = None,
    **options: Unpack[TrainOptions],
) -> TrainingResult:
    """`labels` and `on_error` are as for `evaluate`. Give the saved network to `detect` as its `model`."""
    started, given, files = time.monotonic(), checked_against(TRAINING, options), recordings(audio)
    if given.get("from_scratch") and "start_from" in given:
        raise OptionError("--from-scratch cannot go with --start-from; drop one of them")
    check_outputs([path], [*files.values(), labels], VAD)
    device = pick_device(given.get("device", "auto"))
    on_error = on_error if len(files) > 1 else None
    wanted = references(files, labels, given.get("speech_labels"), given.get("encoding", "utf-8"), on_error)
    start, seed = network.load(given.get("start_from", network.BUILT_IN)), given.get("seed", 0)
    import torch

    from manystream.vad import learning

    inputs, targets = [], []
    channel = given.get("channel")
    for name, reference in wanted.items():
        with skipping_bad_file(on_error):
            features = features_of(files[name], channel=channel)
            segments = checked(reference, files[name], len(features) * FRAME_SECONDS, {"channel": channel})
            truth = is_speech_at((np.arange(len(features)) + 0.5) * FRAME_SECONDS, segments).astype(np.int8)
            inputs += [np.pad(part, (pad, (0, 0)), "edge") for part, pad in _in_clips(features, learning.CLIP)]
            targets += [
                np.pad(part, pad, constant_values=learning.UNKNOWN) for part, pad in _in_clips(truth, learning.CLIP)
            ]
    clips = learning.Clips(np.array(inputs), np.array(targets))
    if len(inputs) < 2 or not ((clips.labels == 0).any() and (clips.labels == 1).any()):
        raise InputError("training needs 10 seconds or more, with both speech and other sound; label more audio")
    held = _held_out(clips.labels)
    steps = given.get("epochs", 20) * max(1, (~held).sum() / learning.BATCH)
    steps = max(round(steps), 1 if "epochs" in given else _FEWEST_STEPS)
    heard = (clips.labels >= 0).sum() * FRAME_SECONDS
    held_seconds = (clips.labels[held] >= 0).sum() * FRAME_SECONDS
    start, rate = (learning.first_weights(seed), 4e-3) if given.get("from_scratch") else (start, 5e-4)
    parts, threads = [learning.Clips(*(own[mask] for own in clips)) for mask in (~held, held)], torch.get_num_threads()
    with Progress(verbose) as progress:
        progress.say(f"{heard:,.0f} s of audio, {held_seconds:,.0f} s of it held out; {steps:,} steps on {device}")
        try:
            torch.set_num_threads(pick_threads(given.get("threads")))
            weights, before, after = learning.fit(
                start, parts[0], parts[1], steps, given.get("learning_rate", rate), seed, device, progress
            )
        finally:
            torch.set_num_threads(threads)
        if after >= before and given.get("from_scratch"):
            raise InputError("training learned nothing that holds for the held-out audio; drop --from-scratch")
        if after >= before:
            progress.say("the network that training started from does best on the held-out audio, so it is saved")
    save(weights, path, {"audio_seconds": float(heard), "valid_loss": after})
    return TrainingResult(before, after, float(heard), time.monotonic() - started)
